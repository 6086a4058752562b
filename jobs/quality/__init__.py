"""Judging a day's logs. `gate.py` is the step."""
