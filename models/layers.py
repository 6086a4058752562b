"""Layers over ragged rows.

Each takes a table of distinct vectors and rows of indexes into it. Its first linear map, `project`, runs on the
table, so a word or an article that occurs many times is multiplied once.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.attention import self_attention
from evenfeed.models.data import UNKNOWN
from evenfeed.models.precision import Linear
from evenfeed.models.ragged import Ragged

# On a CPU, one more attention call costs about as much as this many padded places.
_PADDING_WORTH_A_CALL = 48


def tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """The array on the device of `like`, and in its precision if it holds fractions."""
    return torch.as_tensor(array, device=like.device, dtype=like.dtype if array.dtype.kind == "f" else None)


def gather(table: Tensor, index: np.ndarray) -> Tensor:
    """`table[index]`, with a backward pass that is faster and, on a CPU, repeatable."""
    return table.index_select(0, tensor(index.ravel(), table)).view(*index.shape, *table.shape[1:])


def lookup_table(count: int, size: int, std: float, sparse: bool = False) -> nn.Embedding:
    """Vectors by number. The `UNKNOWN` row is zeros and never learns."""
    weight = torch.randn(count, size) * std
    weight[UNKNOWN] = 0
    return nn.Embedding.from_pretrained(weight, freeze=False, padding_idx=UNKNOWN, sparse=sparse)


class Dropout(nn.Module):
    """On a CPU it draws a byte a value, which is several times faster, so the share is rounded to 256ths."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.share or x.is_cuda:
            return F.dropout(x, self.share, self.training)
        dropped = min(round(self.share * 256), 255)
        draws = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
        kept = draws[: x.numel()].view(x.shape) >= dropped
        return x * kept.view(torch.uint8).to(x.dtype).mul_(256 / (256 - dropped))


def attend(vectors: Tensor, logits: Tensor, rows: Ragged) -> Tensor:
    """Per row, the mean of its vectors weighted by the softmax of their logits. Zeros for an empty row."""
    place, row = tensor(rows.values, vectors), tensor(rows.rows, vectors)
    logits = logits.index_select(0, place)
    peak = logits.new_zeros(len(rows)).scatter_reduce(0, row, logits.detach(), "amax", include_self=False)
    weights = (logits - peak[row]).exp()
    weights = weights / logits.new_zeros(len(rows)).index_add(0, row, weights).index_select(0, row)
    return F.embedding_bag(place, vectors, tensor(rows.offsets[:-1], vectors), mode="sum", per_sample_weights=weights)


def buckets(lengths: np.ndarray, split: bool) -> list[np.ndarray]:
    """The rows that are not empty, in groups of similar length, longest first."""
    order = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)]
    ordered = lengths[order]
    cuts = [0]
    if split:
        steps = np.flatnonzero(np.diff(ordered)) + 1
        for step, end in zip(steps, [*steps[1:], len(order)], strict=False):
            padding = (ordered[cuts[-1]] - ordered[cuts[-1] : end]).sum()
            if padding > _PADDING_WORTH_A_CALL:
                cuts.append(int(step))
    return np.split(order, cuts[1:]) if len(order) else []


class SelfAttentionPool(nn.Module):
    """NRMS's encoder: multi-head self-attention within each row, then additive attention over it."""

    def __init__(self, input_size: int, heads: int, head_size: int, attention_size: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.size = heads * head_size
        self.project = Linear(input_size, 3 * self.size, bias=False)  # to queries, keys and values
        nn.init.normal_(self.project.weight, std=input_size**-0.5)
        self.dropout = Dropout(dropout)
        self.attention = nn.Sequential(
            Linear(self.size, attention_size), nn.Tanh(), nn.Linear(attention_size, 1, bias=False)
        )

    def forward(self, projected: Tensor, rows: Ragged) -> Tensor:  # -> [rows, size]
        groups = buckets(rows.lengths, split=not projected.is_cuda)
        if not groups:
            return projected.new_zeros(len(rows), self.size)
        real = [np.arange(rows.lengths[group[0]]) < rows.lengths[group, None] for group in groups]
        places = [
            (rows.offsets[group, None] + np.arange(mask.shape[1]) * mask).ravel()
            for group, mask in zip(groups, real, strict=True)
        ]
        place = np.concatenate(places)
        context = self_attention(gather(projected, rows.values[place]), real, self.heads)
        context = self.dropout(context)  # [padded places, size]
        unpadded = np.flatnonzero(np.concatenate([mask.ravel() for mask in real]))
        in_order = np.empty_like(unpadded)
        in_order[place[unpadded]] = unpadded
        return attend(context, self.attention(context).squeeze(1), rows.with_values(in_order))


class ConvolutionPool(nn.Module):
    """LSTUR's title encoder: a convolution with ReLU, then attention by the scalar tanh(v · c + b)."""

    def __init__(self, input_size: int, filters: int, window: int, dropout: float) -> None:
        super().__init__()
        self.window = window
        self.size = filters
        self.project = Linear(input_size, window * filters, bias=False)  # to each tap's product
        self.bias = nn.Parameter(torch.zeros(filters))
        self.dropout = Dropout(dropout)
        self.attention = nn.Sequential(nn.Linear(filters, 1), nn.Tanh())

    def forward(self, projected: Tensor, rows: Ragged) -> Tensor:  # -> [rows, filters]
        # A convolution at one word is the sum, over its window, of each neighbour's product with one tap.
        products = projected.view(-1, self.size)  # [distinct * window, filters]
        shift = np.arange(self.window) - self.window // 2
        position = rows.positions[:, None] + shift
        inside = (position >= 0) & (position < rows.lengths[rows.rows, None])
        word, tap = np.nonzero(inside)
        terms = Ragged.from_lengths(rows.values[word + shift[tap]] * self.window + tap, inside.sum(axis=1))
        sums = F.embedding_bag(
            tensor(terms.values, products), products, tensor(terms.offsets[:-1], products), mode="sum"
        )
        context = self.dropout(sums + self.bias).relu_()  # [words, filters]
        return attend(context, self.attention(context).squeeze(1), rows.with_values(np.arange(len(context))))
