"""Judging how dark or bright a headline is. `estimate.py` combines the scorers."""
