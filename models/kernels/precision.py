"""Matrix products by the fastest kernel that is precise enough. Weights and results are always float32."""

import functools
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Smaller products are not worth the conversion to bfloat16.
_FEWEST_ROWS = 128
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. PyTorch's own test for a CPU also accepts emulation, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False)


def product(x: Tensor, weight: Tensor, rough: bool = False) -> Tensor:
    """`x @ weight.T` for matrices. Training can afford a `rough` one, in bfloat16, which is four times as fast."""
    if x.dtype != torch.float32 or not x.numel():
        return F.linear(x, weight)
    if rough and _gains_by_bfloat16(x):
        return _Rough.apply(x, weight)
    if _HAS_ONEDNN and x.is_cpu and not (torch.is_grad_enabled() and (x.requires_grad or weight.requires_grad)):
        # PyTorch would choose MKL, which runs at half this speed on AMD's processors. This kernel has no gradient.
        # It is private to PyTorch, so pyproject.toml admits no release newer than those it was tested on.
        return torch.ops.mkldnn._linear_pointwise(_padded(x, x.dtype), weight, None, "none", [], "")[: len(x)]
    return F.linear(x, weight)


def transposed_product(left: Tensor, right: Tensor) -> Tensor:
    """`left.T @ right`, roughly: the gradient of a weight."""
    if not _gains_by_bfloat16(left):
        return left.T @ right
    return (_padded(left).T @ _padded(right)).float()


def _gains_by_bfloat16(x: Tensor) -> bool:
    return x.dtype == torch.float32 and len(x) >= _FEWEST_ROWS and has_bfloat16(x.device)


def _padded(x: Tensor, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """A kernel is compiled for each shape, so rows of zeros bring their number to one of a few counts."""
    rows = len(x)
    padding = -rows % (1 << max(rows.bit_length() - 4, 0))
    if not padding:
        return x.to(dtype)
    padded = x.new_empty(rows + padding, x.shape[1], dtype=dtype)
    padded[:rows], padded[rows:] = x, 0
    return padded


class _Rough(torch.autograd.Function):
    """Autograd would copy each side once to convert it, and again to pad it."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor) -> Tensor:
        sides = _padded(x), weight.bfloat16()
        context.save_for_backward(*sides)
        return F.linear(*sides)[: len(x)].float()

    @staticmethod
    def backward(context: Any, flowing: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padded = context.saved_tensors, _padded(flowing)
        of_x = (padded @ weight)[: len(flowing)].float() if context.needs_input_grad[0] else None
        return of_x, (padded.T @ x).float()


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        result = product(input, self.weight, rough=self.training)
        return result if self.bias is None else result.add_(self.bias)
