"""Varying lists at random: the chances that are recorded must be the true ones."""

from collections import Counter

import numpy as np
import pytest
import torch

from evenfeed.models.balance import Shortlists
from evenfeed.models.exploration import explore

POOL, SHORTLIST, STEPS = 20, 14, 60


def explored(k, share, new=(), grim=(), read=()):
    """One reader's list under an even grid of draws. Articles are numbered by relevance."""
    grid = (np.arange(STEPS) + 0.5) / STEPS
    draws = np.stack(np.meshgrid(grid, grid), axis=-1).reshape(-1, 2)
    scores = -torch.arange(float(POOL)).repeat(len(draws), 1)
    scores[:, list(read)] = -torch.inf
    best, columns = (one[:, :SHORTLIST] for one in scores.sort(descending=True, stable=True))
    may_rise, shares = ~np.isin(np.arange(POOL), grim), np.full(len(draws), share)
    found = explore(Shortlists(columns, best), scores.numpy(), may_rise, np.array(new, int), k, shares, draws)
    assert found.lists.scores.equal(scores.gather(1, found.lists.columns))
    return found, columns[0].tolist()


@pytest.mark.parametrize("k", [1, 2, 5, 10])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"new": [2, 8, 11, 13, 17], "grim": [3, 4, 9]},
        {"new": [12, 15, 19], "read": [0, 15]},
        {"new": [1, 6], "read": range(7, POOL)},
    ],
)
def test_a_recorded_probability_is_how_often_the_article_stands_there(k, case):
    found, planned = explored(k, 0.6, **case)
    columns, present = found.lists.columns.numpy(), found.lists.scores.isfinite().numpy()
    places = list(zip(np.nonzero(present)[1].tolist(), columns[present].tolist(), strict=True))
    times = Counter(places)
    np.testing.assert_allclose(found.probability[present], [times[place] / len(columns) for place in places])
    assert all(len({*row}) == SHORTLIST for row in columns.tolist())
    origins = [planned.index(one) if one in planned else SHORTLIST - 1 for _, one in places]
    assert found.planned[present].tolist() == origins


def test_every_position_is_varied_and_every_new_article_shown_but_no_grim_one_rises():
    found, _ = explored(10, 1.0, new=[12, 18], grim=[3, 6, 10])
    columns = found.lists.columns.numpy()
    risen = {*columns[columns > np.arange(SHORTLIST)].tolist()}
    assert risen == {1, 2, 4, 5, 7, 8, 9, 12, 18}


def test_with_no_share_nothing_moves():
    found, planned = explored(10, 0.0, new=[12])
    assert (found.lists.columns.numpy() == planned).all() and (found.probability == 1).all()
