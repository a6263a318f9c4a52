"""Steps, and the places that keep them."""
