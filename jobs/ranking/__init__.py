"""Deciding which articles a reader gets, and in what order. `policy.py` is what every other stage calls."""
