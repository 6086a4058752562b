"""One `rank` call as the stored articles grow, and ranking 100,000 impressions beside their backtest."""

import shutil
import tempfile
from collections.abc import Iterator
from datetime import date
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.commands import evenfeed, python
from benchmarks.logs import BUILD, Row, seconds
from benchmarks.training import both
from evenfeed import api
from evenfeed.jobs.admin import controls
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, create
from evenfeed.jobs.data import catalogue, titles
from evenfeed.jobs.data.actions import Author
from evenfeed.jobs.simulate import simulate
from evenfeed.lake.vectors import TitleVectors

_FOLDER = BUILD / "predicting"
_IMPRESSIONS, _STORED, _CALLS, _CANDIDATES = 100_000, 100_000, 200, 30

_BACKTEST = """
import datetime, pathlib, sys
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.evaluation.backtest import backtest
backtest(Workspace.open(pathlib.Path(sys.argv[1])), datetime.date.fromisoformat(sys.argv[2]))
"""
_RANK_IMPRESSIONS = """
import sys, pandas
from evenfeed import api
api.load(sys.argv[1]).rank_impressions(pandas.read_parquet(sys.argv[2]))
"""


def _trained() -> tuple[Workspace, date, Path]:
    """Give a site with the default networks and every title encoded, its one night, and the next day's log."""
    home, logs = _FOLDER / "site", _FOLDER / "logs"
    if not (_FOLDER / "done").exists():
        shutil.rmtree(_FOLDER, ignore_errors=True)
        simulate(logs, days=2, impressions=2 * _IMPRESSIONS, readers=50_000, articles=1000)
        first, second = sorted(logs.iterdir())
        lines = (first / "behaviors.tsv").read_text(encoding="utf-8").splitlines(keepends=True)
        (first / "behaviors.tsv").write_text("".join(lines[::100]), encoding="utf-8")
        shutil.move(second / "news.tsv", first / "news-ahead.tsv")
        create(home, both("epochs=1", "pretraining_epochs=0"))
        evenfeed("run", first, "--home", home)
        site = Workspace.open(home)
        controls.pin(site.lake, site.registry.versions()[-1], Author("benchmark"))
        api.load(home).rank(site.lake.read("articles")["news_id"].to_pylist(), [])
        (_FOLDER / "done").touch()
    site = Workspace.open(home)
    return site, site.lake.days("impressions")[0], max(logs.iterdir()) / "behaviors.tsv"


def _calls(sites: list[Workspace], ids: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Time each site's median call whose articles are all new to the process, and that whose articles it has met.

    The sites take turns, so that a slow spell of the machine falls on all of them.
    """
    models, rng = [api.load(site.home) for site in sites], np.random.default_rng(0)
    history = sites[0].settings.samples.history
    size = _CANDIDATES + history

    def medians(draws: list[np.ndarray]) -> np.ndarray:
        calls = [(one[history:].tolist(), one[:history].tolist(), "U1") for one in draws]
        return np.median([[seconds(partial(model.rank, *call)) for model in models] for call in calls], axis=0)

    met = rng.permutation(ids)[: len(ids) // size * size]
    return medians(list(met.reshape(-1, size))), medians([rng.choice(met, size, replace=False) for _ in range(_CALLS)])


def one_call() -> Iterator[Row]:
    site, night, _ = _trained()
    ids = catalogue.articles(site, night)["news_id"].to_pylist()
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        large = Workspace.open(shutil.copytree(site.home, Path(folder, "site")))
        names = [f"Story {number} of the archive" for number in range(_STORED - len(ids))]
        lines = (f"A{number},{title},0\n" for number, title in enumerate(names))
        Path(folder, "articles.csv").write_text("news_id,title,sentiment\n" + "".join(lines), encoding="utf-8")
        evenfeed("ingest", Path(folder, "articles.csv"), "--home", large.home)
        encoder = titles.configured_encoder(large)
        assert encoder
        # No call names these articles, so any vectors will do.
        TitleVectors(large.lake, encoder.digests[0]).add(pa.array(names), np.zeros((len(names), 384), np.float16))
        first, again = 1000 * np.array(_calls([large, site], ids))
    note = f"1,000 calls with {_STORED:,} articles stored; the baseline has {len(ids):,}"
    yield Row("rank", again[0], again[1], "s", note)
    yield Row("rank-first", first[0], first[1], "s", "the same, where no call has named the articles before")


def many_impressions() -> Iterator[Row]:
    site, night, log = _trained()
    day = night + ONE_DAY
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        later = Workspace.open(shutil.copytree(site.home, Path(folder, "site")))
        predicted = evenfeed("predict", log, "--home", later.home, "--out", Path(folder, "ranked.parquet"))
        evenfeed("ingest", log, "--home", later.home)
        evenfeed("check", "--day", day, "--accept", "a hundred times the day before", "--home", later.home)
        backtest = python("-c", _BACKTEST, later.home, day)
        ranked = python("-c", _RANK_IMPRESSIONS, site.home, later.lake.folder("impressions", day))
    note = f"CPU time of a whole process on {_IMPRESSIONS:,} impressions; the baseline is their backtest"
    yield Row("rank-impressions", ranked.cpu_seconds, backtest.cpu_seconds, "s", note)
    yield Row("predict", predicted.cpu_seconds, backtest.cpu_seconds, "s", "the same; ours also parses them")
