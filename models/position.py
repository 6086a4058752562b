"""How much each position of a list is looked at, from clicks on the same thing at different positions.

    clicks(cell, position) ~ Poisson(showings · appeal(cell) · examination(position)),  examination(1) = 1

A cell holds showings that are equally relevant. Its appeal drops out once its clicks are given, so a cell that only
ever stood at one position says nothing. The prior is a power law of unknown exponent, with small departures from it.
It may also bend, as it does where a fixed share of readers leaves at each position.
"""

import numpy as np

_EXPONENT, _EXPONENT_SPREAD, _BEND, _DEPARTURE = 0.6, 1.0, 0.15, 0.1
_STEPS = 50


def usual_examination(positions: int) -> np.ndarray:
    """Give the curve that is assumed until logs show another."""
    return np.arange(1.0, positions + 1) ** -_EXPONENT


def fit_examination(showings: np.ndarray, clicks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From [cells, positions] counts, estimate each position's examination, and the standard error of its logarithm."""
    from scipy.optimize import minimize

    positions, total = showings.shape[1], clicks.sum(axis=1, keepdims=True)
    if positions < 2:
        return np.ones(positions), np.zeros(positions)
    depth = np.log(np.arange(2, positions + 1))
    shapes = np.column_stack([_EXPONENT_SPREAD * depth, _BEND * depth**2, _DEPARTURE * np.eye(len(depth))])
    precision = np.linalg.inv(shapes @ shapes.T)
    prior = np.log(usual_examination(positions))[1:]

    def examined(logs: np.ndarray) -> np.ndarray:
        return showings * np.exp(np.append(0, logs))

    def shares(logs: np.ndarray) -> np.ndarray:
        return (examined(logs) / examined(logs).sum(axis=1, keepdims=True))[:, 1:]

    def objective(logs: np.ndarray) -> tuple[float, np.ndarray]:
        pull = precision @ (logs - prior)
        loss = total[:, 0] @ np.log(examined(logs).sum(axis=1)) - clicks[:, 1:].sum(axis=0) @ logs
        return loss + pull @ (logs - prior) / 2, (total * shares(logs) - clicks[:, 1:]).sum(axis=0) + pull

    def hessian(logs: np.ndarray) -> np.ndarray:
        expected = total * shares(logs)
        return np.diag(expected.sum(axis=0)) - expected.T @ shares(logs) + precision

    logs = minimize(objective, prior, jac=True, hess=hessian, method="trust-exact", options={"maxiter": _STEPS}).x
    return np.exp(np.append(0, logs)), np.append(0, np.sqrt(np.diag(np.linalg.inv(hessian(logs)))))
