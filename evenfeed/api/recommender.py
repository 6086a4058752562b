"""A saved version that ranks candidates as the pipeline does."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.api.frames import column, require
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.arrays import lengths, numbers
from evenfeed.jobs.data.markup import plain_titles
from evenfeed.jobs.evaluation import predict
from evenfeed.jobs.ingest.formats.language import ENGLISH
from evenfeed.jobs.ingest.parse.sentiment import tone
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import IDS, NUMBER, RANK, TEXT


class Recommender:
    """Made by `load`. In each method, `ranker` is "served" (balanced), "unbalanced" or the name of a network.

    `articles` adds to the workspace's own, or takes their place. It has `news_id` and `title`, and may have
    `category`, `subcategory` and `sentiment`. An English title with no sentiment is scored by VADER.
    """

    def __init__(self, predictor: predict.Predictor, version: str) -> None:
        self._predictor = predictor
        self.version: str = version
        self.networks: list[str] = list(predictor.workspace.registry.card(version)["networks"])

    def __repr__(self) -> str:
        return f"<Recommender {self.version}>"

    def rank(
        self,
        candidates: Iterable[str],
        history: Iterable[str],
        user_id: str | None = None,
        *,
        ranker: str = "served",
        articles: pd.DataFrame | None = None,
    ) -> pd.DataFrame:
        """One reader's candidates, best first, with `rank`, `score` and `sentiment`. `history` is oldest first."""
        read, shown = (ids if isinstance(ids, str) else list(ids) for ids in (history, candidates))
        one = pd.DataFrame({"user_id": [user_id], "history": [read], "candidates": [shown]})
        ranked = self.rank_impressions(one, ranker=ranker, articles=articles)
        return ranked.sort_values("rank", ignore_index=True)[["news_id", "rank", "score", "sentiment"]]

    def rank_impressions(
        self, impressions: pd.DataFrame, *, ranker: str = "served", articles: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """A row for each candidate, in the order given, as `evenfeed predict` writes them and `metrics` reads them.

        `impressions` has the lists `candidates` and `history`. It may have `clicks`, `positions`, `user_id`,
        `impression_id` and `impression_key`, as the lake's table of that name does.
        """
        predictor = self._predictor
        predict.choose(predictor.workspace, self.version, ranker)
        language = predictor.workspace.settings.input.language
        table = _impressions(impressions)
        known = predictor.articles(None if articles is None else _articles(articles, language))
        shown, read = (pc.unique(pc.list_flatten(table[name])) for name in ("candidates", "history"))
        # A history may hold articles that are gone, but one that holds nothing else is a mistake.
        needed = shown if pc.any(pc.is_in(read, known["news_id"])).as_py() else pa.concat_arrays([shown, read])
        if len(unknown := needed.filter(pc.invert(pc.is_in(needed, known["news_id"])))):
            raise EvenfeedError(f"There is no article {unknown[0].as_py()!r}. Give its title in `articles`.")
        return pa.concat_tables(predict.candidates(predictor.rank(table, known, ranker))).to_pandas()


def load(home: str | os.PathLike[str] = "workspace", version: str | None = None) -> Recommender:
    """A workspace's champion, or another version, with the articles and counts of its last day of logs."""
    workspace = Workspace.open(Path(home))
    version = predict.choose(workspace, version)
    return Recommender(predict.Predictor.of(workspace, version), version)


def _impressions(frame: pd.DataFrame) -> pa.Table:
    require(frame, "impressions", "candidates", "history")
    texts = {name: column(frame, name, TEXT) for name in ("impression_key", "impression_id", "user_id")}
    lists = {name: column(frame, name, IDS) for name in ("history", "candidates", "clicks")}
    if "impression_key" not in frame:
        texts["impression_key"] = pa.array(range(len(frame))).cast(TEXT)
    if len(pc.unique(texts["impression_key"]).drop_null()) < len(frame):
        raise EvenfeedError("Each impression needs an impression_key of its own. Drop the column to number them.")
    if not pc.min(pc.list_value_length(lists["candidates"]).fill_null(0)).as_py():
        raise EvenfeedError("There must be an impression, and each needs at least one candidate.")
    for shown, clicks in zip(lists["candidates"].to_pylist(), lists["clicks"].to_pylist(), strict=True):
        if len(distinct := set(shown)) < len(shown):
            raise EvenfeedError("An impression lists a candidate twice.")
        if strays := set(clicks or ()) - distinct:
            raise EvenfeedError(
                f"clicks must hold ids of its impression's candidates, and {strays.pop()!r} is not one."
            )
    positions = column(frame, "positions", pa.list_(RANK))
    misfits = numbers(positions.is_valid()) & (lengths(positions) != lengths(lists["candidates"]))
    if misfits.any() or not (numbers(positions.flatten()) >= 1).all():
        raise EvenfeedError("positions must have a number from 1 for each of its impression's candidates.")
    empty = pa.scalar([], IDS)
    return pa.table(texts | lists | {"history": lists["history"].fill_null(empty), "positions": positions})


def _articles(frame: pd.DataFrame, language: str) -> pa.Table:
    require(frame, "articles", "news_id", "title")
    texts = {name: column(frame, name, TEXT) for name in ("news_id", "title", "category", "subcategory")}
    if len(pc.unique(texts["news_id"]).drop_null()) < len(frame):
        raise EvenfeedError("Each article needs a news_id of its own.")
    titles, supplied = plain_titles(texts["title"].fill_null("")), column(frame, "sentiment", NUMBER)
    if pc.any(pc.greater(pc.abs(supplied), 1)).as_py():
        raise EvenfeedError("A sentiment must be from -1 to 1.")
    english = bool(re.match(ENGLISH, language))
    scores = [tone(title, english) if english or language == "auto" else None for title in titles.to_pylist()]
    sentiment = pc.coalesce(supplied, pa.array(scores, NUMBER))
    source = pc.if_else(supplied.is_valid(), "supplied", "vader")
    return pa.table(texts | {"title": titles, "sentiment": sentiment, "sentiment_source": source})
