"""First, on the driver: finding files, and reading each format into numbered rows of text."""
