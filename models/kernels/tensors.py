"""Arrays as tensors, and faster forms of indexing, tanh and dropout."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.ragged import Ragged


def tensor(array: np.ndarray, like: Tensor) -> Tensor:
    """The array on the device of `like`, and in its precision if it holds fractions."""
    return torch.as_tensor(array, device=like.device, dtype=like.dtype if array.dtype.kind == "f" else None)


def gather(table: Tensor, index: np.ndarray) -> Tensor:
    """Return `table[index]`, with a backward pass that is faster and, on a CPU, repeatable."""
    return table.index_select(0, tensor(index.ravel(), table)).view(*index.shape, *table.shape[1:])


def reduce_rows(table: Tensor, rows: Ragged, mode: str, weights: Tensor | None = None) -> Tensor:
    """The "sum", "mean" or "max" of the table's vectors that each row names. An empty row gives zeros."""
    index, starts = tensor(rows.values, table), tensor(rows.offsets[:-1], table)
    return F.embedding_bag(index, table, starts, mode=mode, per_sample_weights=weights)


def tanh(x: Tensor) -> Tensor:
    """Compute tanh by way of the sigmoid, which a CPU computes up to ten times as fast."""
    return (2 * x).sigmoid_().mul(2).sub_(1)


class Tanh(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return tanh(x)


class Dropout(nn.Module):
    """Dropout that is several times faster on a CPU, where it draws a byte a value and so rounds `share` to 256ths."""

    def __init__(self, share: float) -> None:
        super().__init__()
        self.share = share

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.share or x.is_cuda:
            return F.dropout(x, self.share, self.training)
        dropped = min(round(self.share * 256), 255)
        draws = torch.empty(x.numel() // 8 + 1, dtype=torch.int64).random_(-(2**63), None).view(torch.uint8)
        return x * draws[: x.numel()].view(x.shape).to(x.dtype).ge_(dropped).mul_(256 / (256 - dropped))
