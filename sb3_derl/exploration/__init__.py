"""Who acts, and how."""
