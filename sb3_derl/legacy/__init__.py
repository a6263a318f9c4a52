"""The rules of versions 1.0 and 1.1. Only a model or a plugin's state that one of those saved goes on with them."""
