"""The settings, and the workspace that every step works from."""
