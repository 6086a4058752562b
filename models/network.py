"""What every network shares: dot-product scores, the click loss and encoding in blocks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.config import NetworkConfig
from evenfeed.models.data import Articles, Clicks, Readers, Slates
from evenfeed.models.layers import Dropout, gather, tensor
from evenfeed.models.ragged import Ragged

# Rows encoded at once outside training: few enough that a block's activations stay in the cache.
_BLOCK = 512


@dataclass(frozen=True)
class Sizes:
    """The sizes that the training data decides. Each count includes the unknown entry."""

    words: int
    word_size: int
    categories: int
    subcategories: int
    users: int


class Titles(nn.Module):
    """Word vectors, then a layer that pools each title's words into one vector."""

    def __init__(self, sizes: Sizes, pool: nn.Module, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(sizes.words, sizes.word_size, sparse=True)
        nn.init.normal_(self.words.weight, std=0.1)
        self.dropout = Dropout(dropout)
        self.pool = pool

    def forward(self, articles: Articles) -> Tensor:
        distinct, word = np.unique(articles.tokens.values, return_inverse=True)
        table = self.dropout(self.words(tensor(distinct, self.words.weight)))
        return self.pool(table, articles.tokens.with_values(word))


class Network(nn.Module):
    """A news encoder and a reader encoder. An article's score is the dot product of the two vectors."""

    titles: Titles
    users: nn.Embedding | None
    """One vector for each reader id, in the networks that have them."""

    def __init__(self, config: NetworkConfig, size: int) -> None:
        super().__init__()
        self.config = config
        self.size = size

    def encode_articles(self, articles: Articles) -> Tensor:  # -> [articles, size]
        raise NotImplementedError

    def encode_readers(self, news: Tensor, readers: Readers) -> Tensor:  # -> [readers, size]
        raise NotImplementedError

    def extra_loss(self, batch: Clicks, news: Tensor, scores: Tensor) -> Tensor | float:
        """What a network adds to the click loss."""
        return 0.0

    def forward(self, batch: Clicks) -> tuple[Tensor, Tensor]:
        """The scores [clicks, 1 + K] and the loss: cross-entropy over the raw dot products, plus any extra."""
        news = self.encode_articles(batch.articles)
        readers = self.encode_readers(news, batch.readers)
        scores = (gather(news, batch.candidates) * gather(readers, batch.reader)[:, None]).sum(dim=2)
        click_loss = -F.log_softmax(scores, dim=1)[:, 0].mean()
        return scores, click_loss + self.extra_loss(batch, news, scores)

    @torch.no_grad()
    def article_vectors(self, articles: Articles, needed: np.ndarray) -> Tensor:
        """A vector for every article, of which only the `needed` are encoded, each once."""
        self.eval()
        vectors = next(self.parameters()).new_zeros(len(articles), self.size)
        needed = np.flatnonzero(np.bincount(needed))
        for block in _blocks(needed, articles.tokens.lengths[needed]):
            vectors[tensor(block, vectors)] = self.encode_articles(articles.take(block))
        return vectors

    @torch.no_grad()
    def reader_vectors(self, news: Tensor, readers: Readers) -> Tensor:
        self.eval()
        vectors = news.new_zeros(len(readers), self.size)
        for block in _blocks(np.arange(len(readers)), readers.history.lengths):
            some = readers.take(block)
            distinct, article = np.unique(some.history.values, return_inverse=True)
            some = Readers(some.user, some.history.with_values(article))
            vectors[tensor(block, news)] = self.encode_readers(gather(news, distinct), some)
        return vectors

    def score(self, slates: Slates) -> Ragged:
        """Every candidate's score."""
        shown = slates.candidates
        news = self.article_vectors(slates.articles, np.append(shown.values, slates.readers.history.values))
        readers = self.reader_vectors(news, slates.readers)
        return shown.with_values(pair_products(readers, slates.reader[shown.rows], news, shown.values))


def pair_products(left: Tensor, left_rows: np.ndarray, right: Tensor, right_rows: np.ndarray) -> np.ndarray:
    """The dot product of each pair of rows."""
    products = left.new_empty(len(left_rows))
    for start in range(0, len(left_rows), 8 * _BLOCK):
        part = slice(start, start + 8 * _BLOCK)
        products[part] = (gather(left, left_rows[part]) * gather(right, right_rows[part])).sum(dim=1)
    return products.cpu().numpy()


def _blocks(rows: np.ndarray, lengths: np.ndarray) -> list[np.ndarray]:
    ordered = rows[np.argsort(lengths, kind="stable")]
    return [ordered[start : start + _BLOCK] for start in range(0, len(ordered), _BLOCK)]
