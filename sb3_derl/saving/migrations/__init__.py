"""All that is known of older formats: each function takes stored plain data, and returns it in today's format."""
