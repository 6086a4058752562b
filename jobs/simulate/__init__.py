"""Simulated news logs in MIND's format, with planted structure. See docs/simulator.md."""

from evenfeed.jobs.simulate.headlines import true_tone
from evenfeed.jobs.simulate.run import simulate

__all__ = ["simulate", "true_tone"]
