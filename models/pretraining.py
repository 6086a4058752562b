"""Pre-training on histories, which hold many more clicks than the logged impressions do."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from evenfeed.models import distributed
from evenfeed.models.data import UNKNOWN, Articles, Readers
from evenfeed.models.kernels.precision import product
from evenfeed.models.kernels.tensors import tensor
from evenfeed.models.network import Network
from evenfeed.models.ragged import Ragged

READERS_A_BATCH = 128
_HIDDEN_SHARE = 0.25


@dataclass(frozen=True)
class MaskedHistories:
    """Histories with some entries hidden."""

    articles: Articles
    shown: Ragged
    hidden: Ragged


def batches(articles: Articles, histories: Ragged, limit: int, rng: np.random.Generator) -> Iterator[MaskedHistories]:
    """Yield one epoch's batches. A reader encoder is shown the latest `limit` of the entries not hidden."""
    order = rng.permutation(len(histories))
    for start in range(0, len(order), READERS_A_BATCH):
        some = histories.take(distributed.share(order[start : start + READERS_A_BATCH]))
        hide = rng.random(len(some.values)) < _HIDDEN_SHARE
        shown, hidden = some.keep(~hide).latest(limit), some.keep(hide)
        needed, shown_rows, hidden_rows = articles.renumbered(shown.values, hidden.values)
        yield MaskedHistories(needed, shown.with_values(shown_rows), hidden.with_values(hidden_rows))


def loss(network: Network, batch: MaskedHistories) -> Tensor:
    """Cross-entropy of each hidden entry among the batch's articles that its reader was not shown.

    Each article weighs as often as it occurs, so the network learns what sets a reader apart and not which old
    articles were popular. Reader ids are left out: an id vector would only memorise the hidden entries.
    """
    shown, hidden = batch.shown, batch.hidden
    news = network.news(batch.articles)
    readers = network.reader(news, network.reader.project(news), Readers(np.full(len(shown), UNKNOWN), shown))
    occurrences = np.bincount(np.append(shown.values, hidden.values)).astype(np.float32)
    eligible = np.ones((len(shown), len(news)), dtype=bool)
    eligible[shown.rows, shown.values] = False
    targets = hidden.keep(eligible[hidden.rows, hidden.values] & (shown.lengths[hidden.rows] > 0))
    logits = product(news, readers, network.training).T + tensor(np.where(eligible, np.log(occurrences), -1e4), news)
    chosen = (
        logits.log_softmax(dim=1).flatten().index_select(0, tensor(targets.rows * len(news) + targets.values, news))
    )
    return -chosen.sum() / max(len(chosen), 1)
