"""The one training loop."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from evenfeed.models.data import Clicks
from evenfeed.models.errors import ModelError
from evenfeed.models.network import Network


def pick_device(choice: str = "auto") -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise ModelError('train.device is "cuda", but PyTorch finds no GPU. Set it to "auto" or "cpu".')
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


def optimisers(network: Network) -> list[torch.optim.Optimizer]:
    """Adam. In the word and reader tables, it moves only the rows that a batch touched."""
    tables = [layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding) and layer.sparse]
    rest = [weight for weight in network.parameters() if all(weight is not table for table in tables)]
    rate = network.config.learning_rate
    dense = torch.optim.Adam(rest, lr=rate, fused=True)
    return [dense, torch.optim.SparseAdam(tables, lr=rate)] if tables else [dense]


def train_epoch(network: Network, steppers: list[torch.optim.Optimizer], batches: Iterable[Clicks]) -> float:
    """One step on each batch. Returns the mean loss."""
    network.train()
    losses = []
    for batch in batches:
        _, loss = network(batch)
        loss.backward()
        for optimiser in steppers:
            optimiser.step()
            optimiser.zero_grad()
        losses.append(loss.detach())
    return torch.stack(losses).mean().item()


@dataclass(frozen=True)
class Epoch:
    loss: float
    holdout: float | None


def fit(
    network: Network,
    clicks: Clicks,
    holdout: Callable[[], float | None],
    seed: int,
    watch: Callable[[Iterable[Clicks], int, int], Iterable[Clicks]] = lambda batches, epoch, steps: batches,
) -> list[Epoch]:
    """Train until `holdout`, a figure to raise, stops improving, and keep the best epoch's weights.

    Where `holdout` gives None, the last epoch is kept. `watch` may wrap each epoch's batches to show progress.
    """
    config = network.config
    rng = np.random.default_rng(seed)
    steppers = optimisers(network)
    epochs: list[Epoch] = []
    best, best_epoch, best_weights = -math.inf, 0, None
    for epoch in range(1, config.epochs + 1):
        steps = math.ceil(len(clicks) / config.batch_size)
        loss = train_epoch(network, steppers, watch(clicks.batches(config.batch_size, rng), epoch, steps))
        if not math.isfinite(loss):
            break
        figure = holdout()
        epochs.append(Epoch(loss, figure))
        if figure is None or figure > best:
            best = best if figure is None else figure
            best_epoch, best_weights = epoch, copy.deepcopy(network.state_dict())
        elif epoch - best_epoch >= config.patience:
            break
    if best_weights is None:
        raise ModelError("The loss was not finite in the first epoch. Lower the model's learning_rate.")
    network.load_state_dict(best_weights)
    network.eval()
    return epochs
