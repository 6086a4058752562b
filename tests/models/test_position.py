"""How much each position is looked at, and accuracy that allows for it."""

import numpy as np
import pytest

from evenfeed.models import metrics
from evenfeed.models.position import fit_examination
from evenfeed.models.ragged import Ragged

POSITIONS = np.arange(1, 11)


def fitted(curve, spread, seed=0):
    """The better an article is, the higher it usually stands. It is shown up to `spread` places from there."""
    rng, usual = np.random.default_rng(seed), np.repeat(POSITIONS, 40)
    appeal = rng.uniform(0.2, 0.6, len(usual)) / usual**0.5
    showings = 500 * (np.abs(POSITIONS - usual[:, None]) <= spread)
    return fit_examination(showings, rng.binomial(showings, appeal[:, None] * curve))


@pytest.mark.parametrize("curve", [POSITIONS**-1.2, 0.85 ** (POSITIONS - 1), 0.75 ** (POSITIONS - 1), np.ones(10)])
def test_a_planted_curve_is_found_though_the_best_articles_stand_highest(curve):
    found, stderr = fitted(curve, spread=1)
    assert (np.abs(np.log(found / curve)) <= 3 * stderr).all() and stderr.max() < 0.15


def test_articles_that_never_move_say_nothing():
    (steep, stderr), (flat, _) = fitted(POSITIONS**-1.2, spread=0), fitted(np.ones(10), spread=0)
    assert steep == pytest.approx(flat) and stderr[1:].min() > 0.5


@pytest.mark.parametrize("positions", [0, 1])
def test_there_is_nothing_to_fit_below_two_positions(positions):
    found, stderr = fit_examination(*np.ones((2, positions, positions)))
    assert (found.tolist(), stderr.tolist()) == ([1] * positions, [0] * positions)


def test_weighted_accuracy_by_hand():
    scores = Ragged.from_lengths(np.array([9.0, 5, 5, 1, 3, 2, 1]), np.array([4, 2, 1]))
    found = metrics.accuracy_by_position(scores, metrics.rank(scores, np.arange(7)), np.array([1, 0, 3, 0, 0, 0, 1.0]))
    assert [found[name][0] for name in ("auc", "mrr", "ndcg@5")] == pytest.approx([2.5 / 4, 2 / 4, 2.5 / 4])
    assert all(np.isnan(values[1:]).all() for values in found.values())


def test_a_weight_counts_as_that_many_copies():
    rng = np.random.default_rng(0)
    values, readers, weights = rng.random(40), rng.integers(9, size=40), rng.integers(1, 5, size=40)
    copies = np.repeat(values, weights), np.repeat(readers, weights)
    weighted, copied = metrics.summarise(values, readers, weights), metrics.summarise(*copies)
    assert (weighted.value, weighted.stderr) == pytest.approx((copied.value, copied.stderr))
    assert metrics.bootstrap(values, readers, 0, weights=weights) == pytest.approx(metrics.bootstrap(*copies, 0))
