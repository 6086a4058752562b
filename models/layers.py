"""The embedding table that the encoders share."""

import torch
from torch import nn

from evenfeed.models.data import UNKNOWN


def lookup_table(count: int, size: int, std: float, sparse: bool = False) -> nn.Embedding:
    """Make an embedding table of random vectors. The `UNKNOWN` row is zeros and never learns."""
    weight = torch.randn(count, size) * std
    weight[UNKNOWN] = 0
    return nn.Embedding.from_pretrained(weight, freeze=False, padding_idx=UNKNOWN, sparse=sparse)
