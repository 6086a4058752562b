"""Measurements of speed, scale and accuracy. `docs/performance.md` and `docs/accuracy.md` give their commands."""

import evenfeed.jobs  # noqa: F401  It must come before PyTorch, as it does in the product.
