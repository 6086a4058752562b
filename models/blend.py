"""The linear models around the networks: the blend of signals, and the appeal of a headline."""

from collections.abc import Mapping

import numpy as np

from evenfeed.models.ragged import Ragged

# The default weights count as much as this many impressions, so a few days of noise cannot move them far.
_PRIOR_IMPRESSIONS = 1000
_APPEAL_RIDGE = 10.0


def fit_blend(
    signals: Mapping[str, np.ndarray], shown: Ragged, clicked: np.ndarray, defaults: Mapping[str, float]
) -> dict[str, float]:
    """Fit signal weights by maximum likelihood, a click being a softmax choice among an impression's candidates.

    Each impression weighs the same. The weights are shrunk towards `defaults`, and none is negative.
    """
    if not len(shown):
        return dict(defaults)
    x = np.column_stack([signals[name] for name in defaults]).astype(np.float64)
    target = clicked / shown.sum(clicked)[shown.rows]
    starts, prior = shown.offsets[:-1], np.array(list(defaults.values()))
    centred = x - (np.add.reduceat(x, starts) / shown.lengths[:, None])[shown.rows]
    prior_precision = _PRIOR_IMPRESSIONS * (centred**2).mean(axis=0) + 1e-6

    def objective(weights: np.ndarray) -> tuple[float, np.ndarray]:
        scores = centred @ weights
        scores -= np.maximum.reduceat(scores, starts)[shown.rows]
        log_chance = scores - np.log(shown.sum(np.exp(scores)))[shown.rows]
        prior_gradient = prior_precision * (weights - prior)
        loss = prior_gradient @ (weights - prior) / 2 - target @ log_chance
        return loss, prior_gradient + (np.exp(log_chance) - target) @ centred

    from scipy.optimize import minimize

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
