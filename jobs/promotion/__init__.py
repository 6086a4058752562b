"""Blending the night's networks into a challenger, and deciding whether it serves. `job.py` is the step."""
