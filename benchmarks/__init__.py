"""Measurements of speed, scale and accuracy. `docs/performance.md` and `docs/accuracy.md` give their commands."""
