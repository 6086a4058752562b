"""A GRU over ragged rows.

`nn.GRU` multiplies every entry by its input weights, and adds to its weights' gradient at each step. This one
multiplies each distinct article once, and takes that gradient in one product.
"""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenfeed.models.layers import gather, tensor
from evenfeed.models.precision import Linear
from evenfeed.models.ragged import Ragged


class Recurrence(nn.Module):
    """Reads each row oldest to newest, and stops at its true length. The gates are those of `nn.GRU`."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.project = Linear(input_size, 3 * size)
        self.hidden = nn.Linear(size, 3 * size)

    def forward(self, projected: Tensor, rows: Ragged, start: Tensor) -> Tensor:  # -> [rows, size]
        """The last state of each row. An empty row keeps its `start`."""
        if not len(rows.values):
            return start
        order = np.argsort(-rows.lengths, kind="stable")
        ordered = rows.take(order)
        by_step = ordered.values[np.argsort(ordered.positions, kind="stable")]
        counts = np.bincount(ordered.positions).tolist()
        arguments = gather(start, order), self.hidden.weight, self.hidden.bias
        if torch.is_grad_enabled():
            last = _Steps.apply(gather(projected, by_step), counts, *arguments)
        else:
            last = arguments[0]
            for entries in np.split(by_step, np.cumsum(counts)[:-1]):
                _step(gather(projected, entries), last[: len(entries)], *arguments[1:])
        return start.index_copy(0, tensor(order, start), last)


def _step(inputs: Tensor, state: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """Advance `state` in place. Returns the reset gate, the keep gate and the hidden share of the proposal side
    by side, and the proposal.
    """
    size = state.shape[1]
    gates = torch.addmm(bias, state, weight.T)
    reset, keep = gates[:, : 2 * size].add_(inputs[:, : 2 * size]).sigmoid_().split(size, dim=1)
    proposal = torch.addcmul(inputs[:, 2 * size :], reset, gates[:, 2 * size :]).tanh_()
    torch.lerp(proposal, state, keep, out=state)
    return gates, proposal


class _Steps(torch.autograd.Function):
    """Step t reads the next `counts[t]` rows of `inputs`, for the first `counts[t]` states."""

    @staticmethod
    def forward(context: Any, inputs: Tensor, counts: list[int], start: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        state, trace = start.clone(), []
        for entries in inputs.split(counts):
            live = state[: len(entries)]
            trace.append((live.clone(), *_step(entries, live, weight, bias)))
        context.save_for_backward(weight, *map(torch.cat, zip(*trace, strict=True)))
        context.counts = counts
        return state

    @staticmethod
    def backward(context: Any, last: Tensor) -> tuple[Tensor | None, ...]:
        weight, before, gates, proposal = context.saved_tensors
        reset, keep, hidden = gates.chunk(3, dim=1)
        # How the new state moves with each sum before its sigmoid or tanh: [entries, 3, size].
        to_proposal = (1 - keep) * (1 - proposal * proposal)
        to_keep = (before - proposal) * keep * (1 - keep)
        slopes = torch.stack([to_proposal * hidden * reset * (1 - reset), to_keep, to_proposal * reset], dim=1)
        flowing = last.clone()
        for begin, end in reversed(list(itertools.pairwise(itertools.accumulate(context.counts, initial=0)))):
            live = flowing[: end - begin]
            to_proposal[begin:end] *= live
            sums = slopes[begin:end].mul_(live[:, None]).flatten(1)
            live.mul_(keep[begin:end]).addmm_(sums, weight)
        of_hidden = slopes.flatten(1)
        of_inputs = torch.cat([slopes[:, :2].flatten(1), to_proposal], dim=1)
        return of_inputs, None, flowing, of_hidden.T @ before, of_hidden.sum(dim=0)
