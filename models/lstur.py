"""LSTUR (An et al., ACL 2019): a GRU over recent clicks, and a vector of lasting interests for each reader."""

from evenfeed.models.config import LsturConfig
from evenfeed.models.layers import ConvolutionPool
from evenfeed.models.network import Network
from evenfeed.models.news import SentenceTitles, Sizes, WithTopics, WordTitles
from evenfeed.models.reader import Anchored, LongAndShort


def lstur_ini(config: LsturConfig, sizes: Sizes) -> Network:
    return _lstur(config, sizes, joined=False)


def lstur_con(config: LsturConfig, sizes: Sizes) -> Network:
    return _lstur(config, sizes, joined=True)


def _lstur(config: LsturConfig, sizes: Sizes, joined: bool) -> Network:
    def reader(news_size: int) -> LongAndShort:
        return LongAndShort(news_size, config.filters + 2 * config.topic_size, sizes.users, config.user_masking, joined)

    if not sizes.words:
        return Network(config, SentenceTitles(sizes, config), Anchored(reader(sizes.title_size), sizes.title_size))
    pool = ConvolutionPool(sizes.title_size, config.filters, config.window, config.dropout)
    news = WithTopics(WordTitles(sizes, pool, config.dropout), sizes, config.topic_size, config.dropout)
    return Network(config, news, reader(news.size))
