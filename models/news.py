"""News encoders: from articles to vectors [articles, size]."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.config import NetworkConfig
from evenfeed.models.data import Articles
from evenfeed.models.layers import ConvolutionPool, Dropout, SelfAttentionPool, lookup_table, tensor
from evenfeed.models.precision import Linear


@dataclass(frozen=True)
class Sizes:
    """The sizes that the training data decides. Each count includes the unknown entry."""

    words: int
    """0 where titles come as sentence vectors."""
    title_size: int
    """The size of a word's vector, or of a sentence's."""
    categories: int
    subcategories: int
    users: int


class WordTitles(nn.Module):
    """Word vectors, then a layer that pools each title's words into one vector."""

    def __init__(self, sizes: Sizes, pool: SelfAttentionPool | ConvolutionPool, dropout: float) -> None:
        super().__init__()
        self.words = nn.Embedding(sizes.words, sizes.title_size, sparse=True)
        nn.init.normal_(self.words.weight, std=0.1)
        self.dropout = Dropout(dropout)
        self.pool = pool
        self.size = pool.size

    def forward(self, articles: Articles) -> Tensor:
        distinct, word = np.unique(articles.tokens.values, return_inverse=True)
        vectors = self.dropout(self.words(tensor(distinct, self.words.weight)))
        return self.pool(self.pool.project(vectors), articles.tokens.with_values(word))


class WithTopics(nn.Module):
    """A title's vector, joined with those of its category and subcategory."""

    def __init__(self, titles: WordTitles, sizes: Sizes, topic_size: int, dropout: float) -> None:
        super().__init__()
        self.titles = titles
        self.categories = lookup_table(sizes.categories, topic_size, std=0.1)
        self.subcategories = lookup_table(sizes.subcategories, topic_size, std=0.1)
        self.dropout = Dropout(dropout)
        self.size = titles.size + 2 * topic_size

    def forward(self, articles: Articles) -> Tensor:
        title = self.titles(articles)
        category = self.categories(tensor(articles.category, title))
        subcategory = self.subcategories(tensor(articles.subcategory, title))
        return torch.cat([title, self.dropout(category), self.dropout(subcategory)], dim=1)


class SentenceTitles(nn.Module):
    """A frozen sentence vector, with learned corrections that start at zero. The result has length 1.

    What all of a site's headlines share is subtracted first: it would favour bland headlines for every reader.
    """

    centre: Tensor

    def __init__(self, sizes: Sizes, config: NetworkConfig) -> None:
        super().__init__()
        self.size = sizes.title_size
        self.register_buffer("centre", torch.zeros(self.size))
        self.categories = lookup_table(sizes.categories, self.size, std=0)
        self.subcategories = lookup_table(sizes.subcategories, self.size, std=0)
        last = Linear(config.adapter_size, self.size, bias=False)
        nn.init.zeros_(last.weight)
        self.adapter = nn.Sequential(Linear(self.size, config.adapter_size), nn.GELU(), Dropout(config.dropout), last)

    def forward(self, articles: Articles) -> Tensor:
        vector = F.normalize(tensor(articles.vectors, self.centre) - self.centre, dim=1)
        vector = vector + self.categories(tensor(articles.category, vector))
        vector = vector + self.subcategories(tensor(articles.subcategory, vector))
        scale = self.size**0.5  # gives the adapter inputs of about unit variance
        return F.normalize(vector + self.adapter(vector * scale) / scale, dim=1)
