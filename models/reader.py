"""Reader encoders: from news vectors and readers to vectors [readers, size].

Each also takes what its own `project` made of the news vectors, which serves any number of readers.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evenfeed.models.data import UNKNOWN, Readers
from evenfeed.models.layers import SelfAttentionPool, lookup_table, tensor
from evenfeed.models.recurrence import Recurrence

# Scores are this many times a cosine. Chosen with the pre-training loss, whose temperature it is.
_COSINE_SCALE = 5.0


class Attentive(nn.Module):
    """Self-attention over the history. A reader with none is all zeros."""

    def __init__(self, pool: SelfAttentionPool) -> None:
        super().__init__()
        self.pool = pool
        self.size = pool.size

    def project(self, news: Tensor) -> Tensor:
        return self.pool.project(news)

    def forward(self, news: Tensor, projected: Tensor, readers: Readers) -> Tensor:
        return self.pool(projected, readers.history)


class LongAndShort(nn.Module):
    """A GRU over the history, and a vector for the reader's id. It starts the GRU, or is `joined` to its result."""

    def __init__(self, news_size: int, size: int, users: int, masking: float, joined: bool) -> None:
        super().__init__()
        self.size, self.masking, self.joined = size, masking, joined
        self.history = Recurrence(news_size, size // 2 if joined else size)
        # A reader with few clicks should stay near the unknown reader, who is all zeros.
        self.users = lookup_table(users, self.history.size, std=0.001, sparse=True)

    def long_term(self, readers: Readers) -> Tensor:
        """The id vectors. Training zeroes whole vectors at random, without rescaling the rest (LSTUR, eq. 6)."""
        user = tensor(readers.user, self.users.weight)
        if self.training:
            user = user.masked_fill(torch.rand(len(user), device=user.device) < self.masking, UNKNOWN)
        return self.users(user)

    def project(self, news: Tensor) -> Tensor:
        return self.history.project(news)

    def forward(self, news: Tensor, projected: Tensor, readers: Readers) -> Tensor:
        long_term = self.long_term(readers)
        if not self.joined:
            return self.history(projected, readers.history, long_term)
        return torch.cat([self.history(projected, readers.history, torch.zeros_like(long_term)), long_term], dim=1)


class Anchored(nn.Module):
    """The mean of the history, corrected by another reader encoder. The correction starts at zero.

    So an untrained network already ranks by similarity of sentence vectors, and few clicks cannot spoil that.
    """

    def __init__(self, inner: Attentive | LongAndShort, size: int) -> None:
        super().__init__()
        self.inner = inner
        self.size = size
        self.correction = nn.Linear(inner.size, size, bias=False)
        nn.init.zeros_(self.correction.weight)

    def project(self, news: Tensor) -> Tensor:
        return self.inner.project(news * self.size**0.5)

    def forward(self, news: Tensor, projected: Tensor, readers: Readers) -> Tensor:
        history = readers.history
        mean = F.embedding_bag(tensor(history.values, news), news, tensor(history.offsets[:-1], news), mode="mean")
        vector = mean + self.correction(self.inner(news, projected, readers)) / self.size**0.5
        # The floor keeps the vector of a reader with no history short, and its gradient finite.
        return _COSINE_SCALE * F.normalize(vector, dim=1, eps=0.1)


ReaderEncoder = Attentive | LongAndShort | Anchored
