"""Re-ranking a list by the least change that stops it echoing its reader's mood.

For one list, balancing chooses the articles S that stand above a cut, to minimise

    cost(S) + price · penalty(echo(S))    while loss ≤ max_loss

    echo(S)     Σ over S of lean, where lean = sign(mood) · tone
    penalty(e)  max(e, −0.3 e), since leaning the other way is a fault too
    price       strength · |mood|, halved at each later cut
    cost(S)     Σ worth of the articles that leave S − Σ worth of those that enter it
    worth(i)    Σ over positions j ≥ i of (chance(j) − chance(j + 1)) · discount(j)
    chance      the softmax of the shortlist's scores: the chance of a click, as the model sees it
    discount(j) 1 / log2(min(j, k) + 1), as in nDCG, with positions from 1
    loss        1 − relevance after / relevance before, where relevance = Σ over the top k of chance · discount

The search is greedy: where echo > 0, it makes the best swap across the cut until none lowers the objective. The first
cut is at min(k, 50). It is then halved until it is 5 or less, so that short lists and the first screen are balanced
too. The last cut is at most halfway down the list. Exempt articles never move, and strongly negative ones never rise.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from evenfeed.models.config import STRONGLY_NEGATIVE

_SHORTLIST = 100
_LONGEST_BALANCED = 50
_FIRST_SCREEN = 5
_OVERSHOOT = 0.3  # the slope of the penalty below zero
# The top positions hold most of a list's relevance, so each later cut has this share of the price before it.
_INNER_PRICE = 0.5
_BLOCK_PAIRS = 500_000


@dataclass(frozen=True)
class Rules:
    k: int
    strength: float
    max_loss: float
    """The largest share of its relevance that any one list may give up."""
    caps: Mapping[int, int] = field(default_factory=dict)
    """The most articles of a category in a list, by the category's number."""


@dataclass(frozen=True)
class Traits:
    """What balancing knows of each candidate: [columns], or [lists, columns] where lists have their own candidates."""

    tone: Tensor
    exempt: Tensor
    category: Tensor


@dataclass(frozen=True)
class Arranged:
    columns: Tensor
    """[lists, shortlist]: the best columns, most relevant first."""
    scores: Tensor
    """Their scores. Minus infinity fills a list that has run out."""
    order: Tensor
    """For each position after balancing, its position before."""
    loss: Tensor
    """[lists]: the share of relevance given up."""


def arrange(scores: Tensor, traits: Traits, mood: Tensor, rules: Rules, length: int = 0) -> Arranged:
    """Cap, rank and balance at least `length` candidates in each row of `scores`. Minus infinity rules one out."""
    for category, cap in rules.caps.items():
        in_category = traits.category == category
        kept = _best(scores.masked_fill(~in_category, -torch.inf), cap)[1]
        allowed = torch.zeros_like(scores, dtype=torch.bool).scatter_(1, kept, True)
        scores = scores.masked_fill(in_category & ~allowed, -torch.inf)
    best, columns = _best(scores, max(_SHORTLIST, length, 2 * rules.k))
    tone, exempt = (trait.expand_as(scores).gather(1, columns) for trait in (traits.tone, traits.exempt))
    order = torch.arange(best.shape[1]).repeat(len(best), 1)
    chance = best.softmax(dim=1).nan_to_num()
    if rules.strength and mood.any():
        block = _BLOCK_PAIRS // (best.shape[1] * min(rules.k, _LONGEST_BALANCED) + 1) + 1
        for rows in mood.nonzero()[:, 0].split(block):
            order[rows] = _balance(chance[rows], best[rows].isfinite(), tone[rows], exempt[rows], mood[rows], rules)
    return Arranged(columns, best, order, _loss(chance, order, rules.k))


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    if scores.shape[1] <= 4 * _SHORTLIST:
        values, columns = scores.sort(descending=True, stable=True)
        return values[:, :count], columns[:, :count]
    if not _SHORTLIST <= count < scores.shape[1]:
        return scores.topk(min(count, scores.shape[1]))
    # For this many, NumPy's vectorised selection takes a third of the time of PyTorch's heap.
    columns = torch.from_numpy(np.argpartition(scores.numpy(), -count)[:, -count:])
    values, order = scores.gather(1, columns).sort(descending=True, stable=True)
    return values, columns.gather(1, order)


def _discount(positions: int, k: int) -> Tensor:
    return 1 / torch.log2(torch.arange(positions).clamp(max=k - 1) + 2.0)


def _relevance(chance: Tensor, k: int) -> Tensor:
    return (chance[:, :k] * _discount(chance.shape[1], k)[:k]).sum(dim=1)


def _loss(chance: Tensor, order: Tensor, k: int) -> Tensor:
    return (1 - _relevance(chance.gather(1, order), k) / _relevance(chance, k)).nan_to_num()


def _balance(chance: Tensor, present: Tensor, tone: Tensor, exempt: Tensor, mood: Tensor, rules: Rules) -> Tensor:
    """Return each list's order after balancing at every cut. `present` is false where a list has run out."""
    lists, width = chance.shape
    steps = (chance - torch.nn.functional.pad(chance[:, 1:], (0, 1))) * _discount(width, rules.k)
    worth = steps.flip(1).cumsum(dim=1).flip(1)
    order = torch.arange(width).repeat(lists, 1)
    cut, price = min(rules.k, _LONGEST_BALANCED), rules.strength * mood.abs()
    lean, negative = tone * mood.sign()[:, None], tone <= STRONGLY_NEGATIVE
    while True:
        last = cut <= _FIRST_SCREEN
        cuts = ((present.sum(dim=1) + 1) // 2).clamp(max=cut) if last else torch.full((lists,), cut)
        allowance = (rules.max_loss - _loss(chance, order, rules.k)) * _relevance(chance, rules.k)
        rows = torch.arange(lists)
        # `worth` overlooks the articles that keep their position, so a list that loses too much tries again with less.
        for share in (1, 0.75, 0.5, 0.25):
            before = order[rows, :width]
            worths, leans, negatives, fixed, filled = (
                trait[rows].gather(1, before) for trait in (worth, lean, negative, exempt, present)
            )
            movable = filled & ~fixed
            inside = _choose(worths, leans, negatives, movable, cuts[rows], price[rows], share * allowance[rows])
            changed = order[rows]
            changed[:, :width] = before.gather(1, _reorder(inside, cuts[rows], pinned=fixed | negatives))
            within = _loss(chance[rows], changed, rules.k) <= rules.max_loss
            order[rows[within]], rows = changed[within], rows[~within]
            if not len(rows):
                break
        if last:
            return order
        width, cut, price = min(cut, width), math.ceil(cut / 2), price * _INNER_PRICE


def _choose(
    worth: Tensor, lean: Tensor, negative: Tensor, movable: Tensor, cuts: Tensor, prices: Tensor, allowance: Tensor
) -> Tensor:
    """Return S, as a mask of each list's articles. No list's swaps may cost more than its `allowance` in all."""
    inside = torch.arange(worth.shape[1]) < cuts[:, None]
    may_rise = movable & (inside | ~negative)
    chosen = torch.arange(min(int(cuts.max()), worth.shape[1])).repeat(len(worth), 1)  # the columns of S
    may_fall = (movable & inside)[:, : chosen.shape[1]]
    echo, allowance = (lean * inside).sum(dim=1), allowance.clone()
    rows = (echo > 0).nonzero()[:, 0]

    def penalty(echo: Tensor) -> Tensor:
        return torch.nn.functional.leaky_relu(echo, -_OVERSHOOT)

    for _ in range(2 * chosen.shape[1]):
        if not len(rows):
            break
        leans, worths, members = lean[rows], worth[rows], chosen[rows]
        leaving = worths.gather(1, members).masked_fill(~may_fall[rows], torch.inf)
        entering = worths.masked_fill(inside[rows] | ~may_rise[rows], -torch.inf)
        cost = (leaving[:, :, None] - entering[:, None, :]).flatten(1)  # [rows, positions * columns]
        echo_after = ((echo[rows, None] - leans.gather(1, members))[:, :, None] + leans[:, None, :]).flatten(1)
        price = prices[rows]
        objective = torch.addcmul(cost, penalty(echo_after), price[:, None])
        least, swap = objective.masked_fill_(cost > allowance[rows, None], torch.inf).min(dim=1)
        improves = (least < penalty(echo[rows]) * price - 1e-7).nonzero()[:, 0]
        rows, swap = rows[improves], swap[improves]
        position, column = swap // worth.shape[1], swap % worth.shape[1]
        inside[rows, chosen[rows, position]] = False
        inside[rows, column] = True
        chosen[rows, position] = column
        echo[rows] = echo_after[improves, swap]
        allowance[rows] -= cost[improves, swap]
    return inside


def _reorder(inside: Tensor, cuts: Tensor, pinned: Tensor) -> Tensor:
    """Return the order that puts the articles `inside` first and then the rest, each in their old order.

    A `pinned` article that stays on its side of the cut keeps its position, even when one above it leaves.
    """
    width = inside.shape[1]
    position = torch.arange(width).expand_as(inside)
    pinned = pinned & (inside == (position < cuts[:, None]))
    queue = (position + width * ~inside + 2 * width * pinned).argsort(dim=1)
    order = position.clone()
    order[~pinned] = queue[position < (~pinned).sum(dim=1, keepdim=True)]
    return order
