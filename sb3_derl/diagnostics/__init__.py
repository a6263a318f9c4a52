"""What exploration is doing, and what to try next."""
