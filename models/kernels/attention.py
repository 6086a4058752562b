"""Multi-head self-attention within short rows.

For rows as short as titles, PyTorch's fused attention takes twice as long, and autograd spends a fifth of a step
copying the pieces of a gradient together. Here each piece is written straight into its place.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

_SAFE_LOGIT = 40


def self_attention(projected: Tensor, groups: list[np.ndarray], heads: int) -> Tensor:
    """From [places, 3 * size] queries, keys and values to [places, size].

    The places are those of each group in turn. A group is [rows, length], and false where a row is padded.
    """
    return _SelfAttention.apply(projected, groups, heads)


def _by_head(places: Tensor, groups: list[np.ndarray], parts: int, heads: int) -> Iterator[Tensor]:
    """Each group's places, seen as [parts, rows, heads, length, head size]."""
    for real, some in zip(groups, places.split([real.size for real in groups]), strict=True):
        yield some.view(*real.shape, parts, heads, -1).permute(2, 0, 3, 1, 4)


class _SelfAttention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, projected: Tensor, groups: list[np.ndarray], heads: int) -> Tensor:
        result, kept = projected.new_empty(len(projected), projected.shape[1] // 3), []
        views = _by_head(projected, groups, 3, heads), _by_head(result, groups, 1, heads)
        for real, given, wanted in zip(groups, *views, strict=True):
            query, key, value = given = given.clone(memory_format=torch.contiguous_format)
            weights = query.mul_(query.shape[3] ** -0.5) @ key.mT  # [rows, heads, length, length]
            # Finding each row's peak takes as long as the rest of the softmax, and small logits do not need it.
            small = not weights.is_cuda and all(abs(end) < _SAFE_LOGIT for end in weights.aminmax())
            if not real.all():
                weights += torch.from_numpy(np.where(real, 0.0, -np.inf)).to(weights)[:, None, None, :]
            if not small:
                weights -= weights.amax(dim=3, keepdim=True)
            weights.exp_().div_(weights.sum(dim=3, keepdim=True))
            wanted.copy_(weights @ value)
            kept += [given, weights]
        context.save_for_backward(*kept)
        context.groups, context.heads = groups, heads
        return result

    @staticmethod
    def backward(context: Any, flowing: Tensor) -> tuple[Tensor | None, ...]:
        groups, heads, kept = context.groups, context.heads, context.saved_tensors
        result = flowing.new_empty(len(flowing), 3 * flowing.shape[1])
        views = _by_head(flowing.contiguous(), groups, 1, heads), _by_head(result, groups, 3, heads)
        for (query, key, value), weights, given, wanted in zip(kept[::2], kept[1::2], *views, strict=True):
            of_result = given[0].contiguous()
            of_logits = (of_result @ value.mT).mul_(weights)
            of_logits.addcmul_(weights, of_logits.sum(dim=3, keepdim=True), value=-1)
            wanted[0].copy_((of_logits @ key).mul_(query.shape[3] ** -0.5))
            wanted[1].copy_(of_logits.mT @ query)
            wanted[2].copy_(weights.mT @ of_result)
        return result, None, None
