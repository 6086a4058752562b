"""The one training loop."""

import copy
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from evenfeed.models import pretraining
from evenfeed.models.data import Articles, Clicks
from evenfeed.models.errors import ModelError
from evenfeed.models.network import Network
from evenfeed.models.ragged import Ragged

Watch = Callable[[Iterable[Any], str, int], Iterable[Any]]
"""Wraps an epoch's batches, given a description and their number, to show progress."""


def _unwatched(batches: Iterable[Any], description: str, steps: int) -> Iterable[Any]:
    return batches


def pick_device(choice: str = "auto") -> torch.device:
    if choice == "cuda" and not torch.cuda.is_available():
        raise ModelError('train.device is "cuda", but PyTorch finds no GPU. Set it to "auto" or "cpu".')
    return torch.device("cuda" if choice != "cpu" and torch.cuda.is_available() else "cpu")


class Trainer:
    """Adam. In the word and reader tables, it moves only the rows that a batch touched."""

    def __init__(self, network: Network, rate: float) -> None:
        self.network = network
        tables = [layer.weight for layer in network.modules() if isinstance(layer, nn.Embedding) and layer.sparse]
        rest = [weight for weight in network.parameters() if all(weight is not table for table in tables)]
        self.optimisers: list[torch.optim.Optimizer] = [torch.optim.Adam(rest, lr=rate, fused=True)]
        if tables:
            self.optimisers.append(torch.optim.SparseAdam(tables, lr=max(rate, network.config.learning_rate)))

    def epoch(self, batches: Iterable[Any], loss_of: Callable[[Any], Tensor] | None = None) -> float:
        """One step on each batch, by default on the network's own loss. Returns the mean loss."""
        self.network.train()
        losses = []
        for batch in batches:
            loss = loss_of(batch) if loss_of else self.network(batch)[1]
            loss.backward()
            for optimiser in self.optimisers:
                optimiser.step()
                optimiser.zero_grad()
            losses.append(loss.detach())
        return torch.stack(losses).mean().item()


def pretrain(
    network: Network,
    articles: Articles,
    histories: Ragged,
    limit: int,
    epochs: int,
    seed: int,
    watch: Watch = _unwatched,
) -> list[float]:
    """Learn to tell which articles belong in a history. Returns each epoch's loss."""
    histories = histories.take(np.flatnonzero(histories.lengths > 1))
    rng, trainer = np.random.default_rng(seed), Trainer(network, network.config.pretraining_rate)
    steps = math.ceil(len(histories) / pretraining.READERS_A_BATCH)
    return [
        trainer.epoch(
            watch(pretraining.batches(articles, histories, limit, rng), f"pre-training epoch {epoch + 1}", steps),
            partial(pretraining.loss, network),
        )
        for epoch in range(epochs if steps else 0)
    ]


@dataclass(frozen=True)
class Epoch:
    loss: float
    holdout: float | None


def fit(
    network: Network, clicks: Clicks, holdout: Callable[[], float | None], seed: int, watch: Watch = _unwatched
) -> list[Epoch]:
    """Train until `holdout`, a figure to raise, stops improving, and keep the best epoch's weights.

    Where `holdout` gives None, the last epoch is kept.
    """
    config = network.config
    rng = np.random.default_rng(seed)
    trainer = Trainer(network, config.learning_rate if network.reads_words else config.fine_tuning_rate)
    steps = math.ceil(len(clicks) / config.batch_size)
    epochs: list[Epoch] = []
    best, best_epoch, best_weights = -math.inf, 0, None
    for epoch in range(1, config.epochs + 1):
        loss = trainer.epoch(watch(clicks.batches(config.batch_size, rng), f"epoch {epoch}", steps))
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
