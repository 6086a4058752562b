"""LSTUR (An et al., ACL 2019): a GRU over recent clicks, and a vector of lasting interests for each reader.

Its settings choose each part, which gives the paper's ablations. The papers' baselines are other choices of parts.
"""

from dataclasses import replace

from torch import nn

from evenfeed.models.config import LsturConfig
from evenfeed.models.kernels.pooling import ConvolutionPooling, LstmPooling, Pooling
from evenfeed.models.kernels.precision import Linear
from evenfeed.models.kernels.recurrence import Gru, Lstm
from evenfeed.models.network import Network
from evenfeed.models.news import SentenceTitles, Sizes, Views, WithTopics, WordTitles
from evenfeed.models.reader import CorrectedMean, History, LongAndShort, ShortTerm


def lstur_ini(config: LsturConfig, sizes: Sizes) -> Network:
    """Build the LSTUR whose id vector is the first state of its GRU."""
    return _assemble(config, sizes)


def lstur_con(config: LsturConfig, sizes: Sizes) -> Network:
    """Build the LSTUR whose id vector is concatenated with the last state of its GRU."""
    return _assemble(config, sizes, joined=True)


def cnn(config: LsturConfig, sizes: Sizes) -> Network:
    """Build the CNN of Kim (2014): max pooling over a title's convolution, and then over the history."""
    titles = replace(config, title_layer="cnn", title_pooling="max", category=False, subcategory=False)
    return _assemble(replace(titles, history="max", long_term=False), sizes)


def gru(config: LsturConfig, sizes: Sizes) -> Network:
    """Build a GRU over bags of words, after Okura et al. (2017). Clicks train them, in place of an autoencoder."""
    titles = replace(config, title_layer="cnn", window=1, title_pooling="mean", category=False, subcategory=False)
    return _assemble(replace(titles, history="gru", long_term=False), sizes)


def naml(config: LsturConfig, sizes: Sizes) -> Network:
    """Build NAML (Wu et al., IJCAI 2019) without the body: attention over words, views and the history."""
    parts = replace(config, title_layer="cnn", title_pooling="additive", history="attention", long_term=False)
    return _assemble(parts, sizes, topics=Views)


def _assemble(
    config: LsturConfig, sizes: Sizes, joined: bool = False, topics: type[WithTopics] = WithTopics
) -> Network:
    def reader(news_size: int, size: int) -> LongAndShort | ShortTerm:
        history = _history(config, news_size, size // 2 if joined and config.long_term else size)
        if history and not config.long_term:
            return ShortTerm(history)
        return LongAndShort(history, size, sizes.users, config.user_masking)

    if not sizes.words:
        news = SentenceTitles(sizes, config)
        return Network(
            config, news, CorrectedMean(reader(news.size, config.filters + sum(config.topic_sizes)), news.size)
        )
    shape = sizes.title_size, config.filters, config.title_pooling, config.attention_size, config.dropout
    layer = ConvolutionPooling(*shape, config.window) if config.title_layer == "cnn" else LstmPooling(*shape)
    articles = topics(WordTitles(sizes, layer, config.dropout), sizes, config)
    return Network(config, articles, reader(articles.size, articles.size))


def _history(config: LsturConfig, news_size: int, size: int) -> History | None:
    if config.history == "none":
        return None
    if config.history in ("gru", "lstm"):
        return (Gru if config.history == "gru" else Lstm)(news_size, size)
    project = nn.Identity() if news_size == size else Linear(news_size, size, bias=False)
    return Pooling(
        project, size, "additive" if config.history == "attention" else config.history, config.attention_size
    )
