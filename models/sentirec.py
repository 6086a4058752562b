"""NRMS (Wu et al., EMNLP 2019), and SentiRec (Wu et al., AACL 2020), which adds two losses to it."""

import numpy as np
from torch import Tensor, nn

from evenfeed.models.config import NrmsConfig, SentiRecConfig
from evenfeed.models.data import Clicks
from evenfeed.models.kernels.pooling import SelfAttentionPooling
from evenfeed.models.kernels.tensors import tensor
from evenfeed.models.network import Network
from evenfeed.models.news import SentenceTitles, Sizes, WordTitles
from evenfeed.models.reader import CorrectedMean, ShortTerm


class Nrms(Network):
    def __init__(self, config: NrmsConfig, sizes: Sizes) -> None:
        def pooling(input_size: int, dropout: float) -> SelfAttentionPooling:
            return SelfAttentionPooling(input_size, config.heads, config.head_size, config.attention_size, dropout)

        if sizes.words:
            titles = WordTitles(sizes, pooling(sizes.title_size, config.dropout), config.dropout)
            super().__init__(config, titles, ShortTerm(pooling(titles.size, 0.0)))
        else:
            reader = CorrectedMean(ShortTerm(pooling(sizes.title_size, 0.0)), sizes.title_size)
            super().__init__(config, SentenceTitles(sizes, config), reader)


class SentiRec(Nrms):
    config: SentiRecConfig

    def __init__(self, config: SentiRecConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.sentiment = nn.Linear(self.size, 1)

    def extra_loss(self, batch: Clicks, news: Tensor, scores: Tensor) -> Tensor:
        sentiment = self.sentiment_loss(batch, news)
        diversity = self.diversity_loss(batch, scores)
        return self.config.sentiment_weight * sentiment + self.config.diversity_weight * diversity

    def sentiment_loss(self, batch: Clicks, news: Tensor) -> Tensor:
        """The mean of |predicted - labelled sentiment| over the batch's distinct scored articles (eq. 2)."""
        scored = ~np.isnan(batch.articles.sentiment)
        error = self.sentiment(news).squeeze(1) - tensor(np.nan_to_num(batch.articles.sentiment), news)
        return (error.abs() * tensor(scored, news)).sum() / max(int(scored.sum()), 1)

    def diversity_loss(self, batch: Clicks, scores: Tensor) -> Tensor:
        """The mean of max(0, mood · sentiment · score) over all candidates (eqs. 4 and 5)."""
        mood = batch.readers.mood(batch.articles.sentiment)[batch.reader]
        agreement = mood[:, None] * np.nan_to_num(batch.articles.sentiment[batch.candidates])
        return (tensor(agreement, scores) * scores).relu().mean()
