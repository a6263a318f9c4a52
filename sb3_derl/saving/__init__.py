"""The stored formats, and the migrations from older ones."""
