"""Tuned forms of layers and of the optimiser, and control of memory. `tests/plain.py` has the plain forms."""
