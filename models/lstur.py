"""LSTUR (An et al., ACL 2019): a GRU over recent clicks, and a vector of lasting interests for each reader."""

import torch
from torch import Tensor, nn

from evenfeed.models.config import LsturConfig
from evenfeed.models.data import UNKNOWN, Articles, Readers
from evenfeed.models.layers import ConvolutionPool, Dropout, Recurrence, tensor
from evenfeed.models.network import Network, Sizes, Titles


class Lstur(Network):
    config: LsturConfig
    users: nn.Embedding

    def __init__(self, config: LsturConfig, sizes: Sizes, parts: int) -> None:
        """`parts` is how many vectors are joined into the reader's."""
        super().__init__(config, config.filters + 2 * config.topic_size)
        pool = ConvolutionPool(sizes.word_size, config.filters, config.window, config.dropout)
        self.titles = Titles(sizes, pool, config.dropout)
        self.categories = _embedding(sizes.categories, config.topic_size, std=0.1)
        self.subcategories = _embedding(sizes.subcategories, config.topic_size, std=0.1)
        self.dropout = Dropout(config.dropout)
        self.history = Recurrence(self.size, self.size // parts)
        # A reader with few clicks should stay near the unknown reader, who is all zeros.
        self.users = _embedding(sizes.users, self.size // parts, std=0.001, sparse=True)

    def encode_articles(self, articles: Articles) -> Tensor:
        title = self.titles(articles)
        category = self.categories(tensor(articles.category, title))
        subcategory = self.subcategories(tensor(articles.subcategory, title))
        return torch.cat([title, self.dropout(category), self.dropout(subcategory)], dim=1)

    def long_term(self, readers: Readers) -> Tensor:
        """The id vectors. Training zeroes whole vectors at random, without rescaling the rest (eq. 6)."""
        user = tensor(readers.user, self.users.weight)
        if self.training:
            user = user.masked_fill(torch.rand(len(user), device=user.device) < self.config.user_masking, UNKNOWN)
        return self.users(user)


class LsturIni(Lstur):
    """The id vector is the GRU's first state."""

    def __init__(self, config: LsturConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, parts=1)

    def encode_readers(self, news: Tensor, readers: Readers) -> Tensor:
        return self.history(news, readers.history, self.long_term(readers))


class LsturCon(Lstur):
    """The GRU's last state and the id vector are joined."""

    def __init__(self, config: LsturConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes, parts=2)

    def encode_readers(self, news: Tensor, readers: Readers) -> Tensor:
        long_term = self.long_term(readers)
        return torch.cat([self.history(news, readers.history, torch.zeros_like(long_term)), long_term], dim=1)


def _embedding(count: int, size: int, std: float, sparse: bool = False) -> nn.Embedding:
    """A table whose `UNKNOWN` row is zeros and never learns."""
    weight = torch.randn(count, size) * std
    weight[UNKNOWN] = 0
    return nn.Embedding.from_pretrained(weight, freeze=False, padding_idx=UNKNOWN, sparse=sparse)
