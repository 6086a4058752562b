"""A headline's tone, from -1 to 1: the weighted mean of the scorers that can read it.

The uncertainty is about the standard deviation of people's ratings around such an estimate. It depends on which scorers
took part. How far they disagree says next to nothing about the error, but one dark score is a reason not to lift.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from evenfeed.models.config import DARK
from evenfeed.models.tone.heads import SPREAD

# Of VADER, the word list's head, the headlines' head and the classifier.
_WEIGHTS = np.array([0.22, 0.32, 0.2, 0.26])
# By the number of scorers.
_UNCERTAINTY = np.array([np.nan, 0.36, 0.32, 0.31, 0.29])
_LOG_ODDS_SPREAD = 5.0
_GRIM_CHANCE = 0.3
# How far the tone of a listed article lies from its estimate, per unit of mood and of the estimate's variance.
_SELECTION = 4.0


@dataclass(frozen=True)
class Estimate:
    """For each title. The numbers are NaN where no scorer can read it."""

    tone: np.ndarray
    uncertainty: np.ndarray
    lowest: np.ndarray
    """The darkest scorer's tone."""
    grim: np.ndarray
    """Whether it may be about death, violence or abuse."""


def estimate(vader: np.ndarray, grim_word: np.ndarray, heads: np.ndarray, log_odds: np.ndarray) -> Estimate:
    """Combine the scorers, each NaN where it has nothing to say. `heads` has the three columns of `Heads.scores`."""
    wording = np.where(grim_word, np.minimum(vader, DARK), vader)
    scores = np.column_stack([wording, heads[:, :2], log_odds * SPREAD / _LOG_ODDS_SPREAD])
    given = ~np.isnan(scores)
    weight = np.where(given.any(axis=1), given @ _WEIGHTS, np.nan)
    tone = (np.nan_to_num(scores) @ _WEIGHTS / weight).clip(-1, 1).round(4)
    grim = grim_word | (heads[:, 2] > _GRIM_CHANCE)
    return Estimate(tone, _UNCERTAINTY[given.sum(axis=1)], np.fmin.reduce(scores, axis=1), grim)


def chance_beyond(sign: int, tone: np.ndarray, uncertainty: np.ndarray, mood: np.ndarray) -> np.ndarray:
    """Estimate the chance that people would rate a headline in a reader's list as dark (-1) or as bright (1).

    A list is chosen for what its reader likes, so its articles lean further towards the reader's mood than their
    estimates say. Without that correction, the errors that balancing lifts would count as successes.
    """
    expected = tone + _SELECTION * uncertainty**2 * mood
    return ndtr((sign * expected + DARK + 1e-6) / (uncertainty + 1e-9))
