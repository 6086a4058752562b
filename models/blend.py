"""The linear models around the networks: the blend of signals, and the appeal of a headline."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from evenfeed.models.ragged import Ragged

_APPEAL_RIDGE = 10.0


@dataclass(frozen=True)
class Evidence:
    """Choices among candidates. The arrays have an entry for each candidate."""

    shown: Ragged
    signals: Mapping[str, np.ndarray]
    clicked: np.ndarray
    offset: np.ndarray | float = 0.0
    """What is known to add to the log-odds of a click, such as the position."""


def fit_blend(evidence: Evidence, defaults: Mapping[str, float], prior_choices: int) -> dict[str, float]:
    """Fit signal weights by maximum likelihood, a click being a softmax choice among an impression's candidates.

    Each impression weighs the same. The weights are shrunk towards `defaults`, which count as much as `prior_choices`
    impressions, and none is negative. A signal that the evidence lacks keeps its default.
    """
    shown, clicked = evidence.shown, evidence.clicked
    if not len(shown):
        return dict(defaults)
    x = np.column_stack([evidence.signals.get(name, np.zeros(len(clicked))) for name in defaults]).astype(np.float64)
    target = clicked / shown.sum(clicked)[shown.rows]
    starts, prior = shown.offsets[:-1], np.array(list(defaults.values()))
    centred = x - (np.add.reduceat(x, starts) / shown.lengths[:, None])[shown.rows]
    prior_precision = prior_choices * (centred**2).mean(axis=0) + 1e-6

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = centred @ weights + evidence.offset
        scores -= np.maximum.reduceat(scores, starts)[shown.rows]
        log_chance = scores - np.log(shown.sum(np.exp(scores)))[shown.rows]
        prior_gradient = prior_precision * (weights - prior)
        loss = prior_gradient @ (weights - prior) / 2 - target @ log_chance
        return loss, prior_gradient + (np.exp(log_chance) - target) @ centred

    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    # NumPy's threads and SciPy's wait for each other at every one of these small products.
    with threadpool_limits(1, "blas"):
        found = minimize(objective, prior, jac=True, method="L-BFGS-B", bounds=[(0, None)] * len(prior))
    return {name: round(float(weight), 4) for name, weight in zip(defaults, found.x, strict=True)}


def fit_appeal(vectors: np.ndarray, seen: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Fit a direction in which articles draw more readers than expected: a ridge regression of seen / expected - 1.

    It gives a new article, which has no counts, the record of headlines like it.
    """
    x = vectors.astype(np.float64)
    x -= expected @ x / max(expected.sum(), 1e-9)
    hessian = (x.T * expected) @ x + _APPEAL_RIDGE * np.eye(x.shape[1])
    return np.linalg.solve(hessian, x.T @ (seen - expected)).astype(np.float32)
