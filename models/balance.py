"""Re-ranking a list by the least change that stops it echoing its reader's mood.

A list echoes when the tones of its top k, summed, have the sign of the reader's mood. Balancing swaps an article
of the top k for one below it whenever the echo removed is worth more than the relevance lost, and then does the
same for the top half, so that short lists and the first screen are balanced too. `strength` is the exchange rate.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from evenfeed.models.tone import GRIM

_SHORTLIST = 100
_LONGEST_BALANCED = 50
_FIRST_SCREEN = 5
# Leaning the other way is a fault too, at this share of an echo's price.
_OVERSHOOT = 0.3
# The top places hold most of a list's relevance, so their echo is bought off at this share of the whole list's price.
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
    """Of each column of the scores: [columns], or [lists, columns] where lists have their own candidates."""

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
    """For each place after balancing, its place before."""
    loss: Tensor
    """[lists]: the share of relevance given up."""


def arrange(scores: Tensor, traits: Traits, mood: Tensor, rules: Rules, length: int = 0) -> Arranged:
    """Order at least `length` of the candidates in each row of `scores`, where minus infinity rules one out."""
    for category, cap in rules.caps.items():
        inside = traits.category == category
        allowed = _best(scores.masked_fill(~inside, -torch.inf), cap)[1]
        scores = scores.masked_fill(
            inside & ~torch.zeros_like(scores, dtype=torch.bool).scatter_(1, allowed, True), -torch.inf
        )
    best, columns = _best(scores, max(_SHORTLIST, length, 2 * rules.k))
    tone, exempt = (trait.expand_as(scores).gather(1, columns) for trait in (traits.tone, traits.exempt))
    order = torch.arange(best.shape[1]).repeat(len(best), 1)
    # The chance of a click, as the model sees it, discounted by place as nDCG is.
    chance = best.softmax(dim=1).nan_to_num()
    if rules.strength and mood.any():
        for rows in mood.nonzero()[:, 0].split(
            _BLOCK_PAIRS // (best.shape[1] * min(rules.k, _LONGEST_BALANCED) + 1) + 1
        ):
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


def _discount(places: int, k: int) -> Tensor:
    return 1 / torch.log2(torch.arange(places).clamp(max=k - 1) + 2.0)


def _relevance(chance: Tensor, k: int) -> Tensor:
    return (chance[:, :k] * _discount(chance.shape[1], k)[:k]).sum(dim=1)


def _loss(chance: Tensor, order: Tensor, k: int) -> Tensor:
    return (1 - _relevance(chance.gather(1, order), k) / _relevance(chance, k)).nan_to_num()


def _balance(chance: Tensor, real: Tensor, tone: Tensor, exempt: Tensor, mood: Tensor, rules: Rules) -> Tensor:
    lists, width = chance.shape
    # Swapping two articles across place k costs the difference of their worth.
    steps = (chance - torch.nn.functional.pad(chance[:, 1:], (0, 1))) * _discount(width, rules.k)
    worth = steps.flip(1).cumsum(dim=1).flip(1)
    order = torch.arange(width).repeat(lists, 1)
    cut, price = min(rules.k, _LONGEST_BALANCED), rules.strength * mood.abs()
    lean = tone * mood.sign()[:, None]
    while True:
        last = cut <= _FIRST_SCREEN
        cuts = ((real.sum(dim=1) + 1) // 2).clamp(max=cut) if last else torch.full((lists,), cut)
        allowance = (rules.max_loss - _loss(chance, order, rules.k)) * _relevance(chance, rules.k)
        rows = torch.arange(lists)
        # `worth` overlooks the articles that keep their place, so a list that overspends tries again with less.
        for share in (1, 0.75, 0.5, 0.25):
            before = order[rows, :width]
            values, leans, grim, fixed, reals = (
                trait[rows].gather(1, before) for trait in (worth, lean, tone <= GRIM, exempt, real)
            )
            inside = _choose(values, leans, grim, reals & ~fixed, cuts[rows], price[rows], share * allowance[rows])
            changed = order[rows]
            changed[:, :width] = before.gather(1, _seat(inside, cuts[rows], held=fixed | grim))
            within = _loss(chance[rows], changed, rules.k) <= rules.max_loss
            order[rows[within]], rows = changed[within], rows[~within]
            if not len(rows):
                break
        if last:
            return order
        width, cut, price = min(cut, width), math.ceil(cut / 2), price * _INNER_PRICE


def _choose(
    worth: Tensor, lean: Tensor, grim: Tensor, movable: Tensor, cuts: Tensor, prices: Tensor, allowance: Tensor
) -> Tensor:
    """Which articles stand above each list's cut. Each round makes every list's best swap, until none pays."""
    inside = torch.arange(worth.shape[1]) < cuts[:, None]
    may_rise = movable & (inside | ~grim)
    seats = torch.arange(min(int(cuts.max()), worth.shape[1])).repeat(len(worth), 1)
    may_fall = (movable & inside)[:, : seats.shape[1]]
    echo, allowance = (lean * inside).sum(dim=1), allowance.clone()
    rows = (echo > 0).nonzero()[:, 0]

    def penalty(echo: Tensor) -> Tensor:
        return torch.nn.functional.leaky_relu(echo, -_OVERSHOOT)

    for _ in range(2 * seats.shape[1]):
        if not len(rows):
            break
        leans, worths, seated = lean[rows], worth[rows], seats[rows]
        leaving = worths.gather(1, seated).masked_fill(~may_fall[rows], torch.inf)
        entering = worths.masked_fill(inside[rows] | ~may_rise[rows], -torch.inf)
        cost = (leaving[:, :, None] - entering[:, None, :]).flatten(1)  # [rows, seats * columns]
        after = ((echo[rows, None] - leans.gather(1, seated))[:, :, None] + leans[:, None, :]).flatten(1)
        price = prices[rows]
        total = torch.addcmul(cost, penalty(after), price[:, None]).masked_fill_(
            cost > allowance[rows, None], torch.inf
        )
        least, swap = total.min(dim=1)
        pays = (least < penalty(echo[rows]) * price - 1e-7).nonzero()[:, 0]
        rows, swap = rows[pays], swap[pays]
        seat, column = swap // worth.shape[1], swap % worth.shape[1]
        inside[rows, seats[rows, seat]] = False
        inside[rows, column] = True
        seats[rows, seat] = column
        echo[rows] = after[pays, swap]
        allowance[rows] -= cost[pays, swap]
    return inside


def _seat(inside: Tensor, cuts: Tensor, held: Tensor) -> Tensor:
    """The chosen articles first and then the rest, each in their old order.

    A `held` article that stays on its side of the cut keeps its very place, so that it does not rise when one
    above it leaves.
    """
    width = inside.shape[1]
    place = torch.arange(width).expand_as(inside)
    held = held & (inside == (place < cuts[:, None]))
    queue = (place + width * ~inside + 2 * width * held).argsort(dim=1)
    order = place.clone()
    order[~held] = queue[place < (~held).sum(dim=1, keepdim=True)]
    return order
