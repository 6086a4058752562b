"""Training in several processes under torchrun. In a single process each of these does nothing."""

import os
from typing import TypeVar

import numpy as np
import torch.distributed as dist
from torch import nn

Value = TypeVar("Value")


def join() -> None:
    """Join torchrun's process group. It uses Gloo even on GPUs, since NCCL cannot sum sparse gradients."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
        dist.init_process_group("gloo")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def share(rows: np.ndarray) -> np.ndarray:
    """This process's part of a batch. Rows repeat where that is needed to make the parts equal."""
    if not dist.is_initialized():
        return rows
    processes = dist.get_world_size()
    return np.resize(rows, (processes, -(-len(rows) // processes)))[rank()]


def agree(value: Value) -> Value:
    """Broadcast the first process's value, and return it in all of them."""
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box)
    return box[0]


def data_parallel(module: nn.Module) -> nn.Module:
    """Wrap the module so that its gradients are averaged over the processes."""
    if not dist.is_initialized():
        return module
    return nn.parallel.DistributedDataParallel(module, find_unused_parameters=True)
