"""What counts as strongly negative. It stands apart from `balance` so that reports need no PyTorch."""

STRONGLY_NEGATIVE = -0.5
"""A headline with this sentiment or less is never moved up."""
