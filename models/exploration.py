"""Varying some lists at random, so that their clicks show what positions are worth and how good new articles are.

A list that is varied gets one of three changes to its top k, each as likely as the others:

- the articles at positions 1 and 2 change places, and those at 3 and 4, and so on;
- the same from position 2;
- a new article, drawn evenly from all of them, enters in the middle, and those below it move down.

An article that may not rise is left out of all three.
"""

from dataclasses import dataclass

import numpy as np
import torch

from evenfeed.models.balance import Shortlists


@dataclass(frozen=True)
class Explored:
    lists: Shortlists
    planned: np.ndarray
    """For each position, from 0, that of its article by relevance alone. The shortlist's last stands for any later."""
    probability: np.ndarray
    """The chance that the article would stand at this position."""


def explore(
    lists: Shortlists,
    scores: np.ndarray,
    may_rise: np.ndarray,
    new: np.ndarray,
    k: int,
    share: np.ndarray,
    draws: np.ndarray,
) -> Explored:
    """Vary each list with the chance `share`. `scores` are [lists, pool], and `new` has columns that may rise.

    `draws` are two even draws from 0 to 1 for each list.
    """
    columns, best = lists.columns.numpy().copy(), lists.scores.numpy().copy()
    (count, width), each = best.shape, share[:, None] / 3
    position, change = np.arange(width), np.floor(draws[:, :1] / np.maximum(each, 1e-12))
    can_rise = (position > 0) & (position < k) & np.isfinite(best) & may_rise[columns]
    can_fall = np.roll(can_rise, -1, axis=1)
    rises = can_rise & (change == (position + 1) % 2)
    planned = position - rises + np.roll(rises, -1, axis=1)

    middle, pushed, enters = k // 2, np.zeros((count, width)), np.zeros((count, width))
    entering, stops = np.zeros(0, int), np.zeros(0, int)
    if len(new) and width > k > 1:
        usable, shortlisted = np.isfinite(scores[:, new]), np.isin(columns, new) & np.isfinite(best)
        # An article moves down when the one that is drawn stood below it, and below the top k.
        below = usable.sum(axis=1, keepdims=True) - shortlisted.cumsum(axis=1)[:, position.clip(min=k - 1)]
        pushed = each / len(new) * below * (position >= middle)
        enters = each / len(new) * shortlisted * (position >= k)
        drawn = (draws[:, 1] * len(new)).astype(int)
        listed = (columns[:, :k] == new[drawn, None]).any(axis=1)
        entering = np.flatnonzero((change[:, 0] == 2) & usable[np.arange(count), drawn] & ~listed)
        article = new[drawn[entering]]
        found = columns[entering] == article[:, None]
        stops = np.where(found.any(axis=1), found.argmax(axis=1), width - 1)
        columns[entering, stops], best[entering, stops] = article, scores[entering, article]
        planned[entering] -= (position > middle) & (position <= stops[:, None])
        planned[entering, middle] = stops

    def of_article(values: np.ndarray) -> np.ndarray:
        return np.take_along_axis(values, planned, axis=1)

    up, down = of_article(each * can_rise + enters), of_article(each * can_fall + pushed)
    probability = np.select([planned > position, planned < position], [up, down], 1 - up - down)
    if len(entering):
        probability[entering, middle] = each[entering, 0] / len(new)
    return Explored(Shortlists(*(torch.from_numpy(of_article(one)) for one in (columns, best))), planned, probability)
