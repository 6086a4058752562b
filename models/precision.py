"""Matrix products in bfloat16, which are about four times as fast where the processor has it."""

import functools

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Smaller products are not worth the conversion.
_FEWEST_ROWS = 128


@functools.cache
def has_bfloat16(device: torch.device) -> bool:
    """In hardware. PyTorch's own test for a CPU also accepts emulation, which is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def product(x: Tensor, weight: Tensor, rough: bool) -> Tensor:
    """`x @ weight.T` for matrices. Training can afford a `rough` one. Weights and results stay in float32."""
    rows = len(x)
    if not rough or x.dtype != torch.float32 or rows < _FEWEST_ROWS or not has_bfloat16(x.device):
        return F.linear(x, weight)
    # A kernel is compiled for each shape, so the rows are padded to one of a few counts.
    padding = -rows % (1 << (rows.bit_length() - 4))
    return F.linear(F.pad(x.bfloat16(), (0, 0, 0, padding)), weight.bfloat16())[:rows].float()


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        result = product(input, self.weight, rough=self.training)
        return result if self.bias is None else result + self.bias
