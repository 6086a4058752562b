"""Layers over ragged rows.

Each takes a table of distinct vectors and rows of indexes into it. Its first linear map runs on the table,
so a word or an article that occurs many times in a batch is multiplied once.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.data import UNKNOWN
from evenfeed.models.ragged import Ragged

# On a CPU, one more attention call costs about as much as this many padded places.
_PADDING_WORTH_A_CALL = 192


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
    """Dropout that draws 16 bits a value. On a CPU that is several times faster than `nn.Dropout`."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.share or x.is_cuda:
            return F.dropout(x, self.share, self.training)
        bits = torch.empty(x.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: x.numel()].view(x.shape) >= int(self.share * 2**16) - 2**15
        return x * kept.to(x.dtype).mul_(1 / (1 - self.share))


def attend(vectors: Tensor, logits: Tensor, row: np.ndarray, rows: int) -> Tensor:
    """Per row, the mean of its vectors weighted by the softmax of their logits. Zeros for an empty row."""
    index = tensor(row, vectors)
    peak = logits.new_zeros(rows).scatter_reduce(0, index, logits.detach(), "amax", include_self=False)
    weights = (logits - peak[index]).exp()
    weights = weights / logits.new_zeros(rows).index_add(0, index, weights).index_select(0, index)
    return vectors.new_zeros(rows, vectors.shape[1]).index_add(0, index, vectors * weights[:, None])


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
        self.query_key_value = nn.Linear(input_size, 3 * self.size, bias=False)
        nn.init.normal_(self.query_key_value.weight, std=input_size**-0.5)
        self.dropout = Dropout(dropout)
        self.attention = nn.Sequential(
            nn.Linear(self.size, attention_size), nn.Tanh(), nn.Linear(attention_size, 1, bias=False)
        )

    def forward(self, table: Tensor, rows: Ragged) -> Tensor:  # [distinct, input] -> [rows, size]
        groups = buckets(rows.lengths, split=not table.is_cuda)
        if not groups:
            return table.new_zeros(len(rows), self.size)
        real = [np.arange(rows.lengths[group[0]]) < rows.lengths[group, None] for group in groups]
        places = [
            (rows.offsets[group, None] + np.arange(mask.shape[1]) * mask).ravel()
            for group, mask in zip(groups, real, strict=True)
        ]
        place = np.concatenate(places)
        sizes = [mask.size for mask in real]
        parts = [
            gather(F.linear(table, weight), rows.values[place]).split(sizes)
            for weight in self.query_key_value.weight.chunk(3)
        ]
        context = torch.cat([self._attend_within(mask, *qkv) for mask, *qkv in zip(real, *parts, strict=True)])
        context = self.dropout(context)  # [padded places, size]
        padding = tensor(~np.concatenate([mask.ravel() for mask in real]), table)
        logits = self.attention(context).squeeze(1).masked_fill(padding, -torch.inf)
        return attend(context, logits, rows.rows[place], len(rows))

    def _attend_within(self, real: np.ndarray, *query_key_value: Tensor) -> Tensor:
        query, key, value = (x.view(*real.shape, self.heads, -1).transpose(1, 2) for x in query_key_value)
        mask = None if real.all() else tensor(real, query)[:, None, None, :]
        context = F.scaled_dot_product_attention(query, key, value, attn_mask=mask)
        return context.transpose(1, 2).reshape(real.size, self.size)


class ConvolutionPool(nn.Module):
    """LSTUR's title encoder: a convolution with ReLU, then attention by the scalar tanh(v · c + b)."""

    def __init__(self, input_size: int, filters: int, window: int, dropout: float) -> None:
        super().__init__()
        self.window = window
        self.size = filters
        self.taps = nn.Linear(input_size, window * filters, bias=False)
        self.bias = nn.Parameter(torch.zeros(filters))
        self.dropout = Dropout(dropout)
        self.attention = nn.Sequential(nn.Linear(filters, 1), nn.Tanh())

    def forward(self, table: Tensor, rows: Ragged) -> Tensor:  # [distinct, input] -> [rows, filters]
        # A convolution at one word is the sum, over its window, of each neighbour's product with one tap.
        products = self.taps(table).view(-1, self.size)  # [distinct * window, filters]
        shift = np.arange(self.window) - self.window // 2
        position = rows.positions[:, None] + shift
        inside = (position >= 0) & (position < rows.lengths[rows.rows, None])
        word, tap = np.nonzero(inside)
        terms = Ragged.from_lengths(rows.values[word + shift[tap]] * self.window + tap, inside.sum(axis=1))
        sums = F.embedding_bag(tensor(terms.values, table), products, tensor(terms.offsets[:-1], table), mode="sum")
        context = self.dropout(F.relu(sums + self.bias))  # [words, filters]
        return attend(context, self.attention(context).squeeze(1), rows.rows, len(rows))


class Recurrence(nn.Module):
    """A GRU that reads each row oldest to newest and stops at its true length."""

    def __init__(self, input_size: int, size: int) -> None:
        super().__init__()
        self.size = size
        self.gru = nn.GRU(input_size, size)

    def forward(self, table: Tensor, rows: Ragged, start: Tensor) -> Tensor:  # -> [rows, size]
        """The last state of each row. An empty row keeps its `start`."""
        if not len(rows.values):
            return start
        (order,) = buckets(rows.lengths, split=False)
        ordered = rows.take(order)
        by_step = ordered.values[np.argsort(ordered.positions, kind="stable")]
        packed = nn.utils.rnn.PackedSequence(gather(table, by_step), torch.from_numpy(np.bincount(ordered.positions)))
        _, last = self.gru(packed, gather(start, order)[None])
        return start.index_copy(0, tensor(order, table), last[0])
