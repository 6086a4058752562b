"""The backtest: a day's logged impressions, ranked with only what the night before knew."""

from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs import catalogue, gate, measure, pool, progress, serving
from evenfeed.jobs.arrays import Impressions, as_lists, mix, numbers
from evenfeed.jobs.recall import recall_rows
from evenfeed.jobs.train import trained
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
from evenfeed.lake import steps
from evenfeed.lake.store import write_part


def backtest(workspace: Workspace, day: date) -> steps.Result:
    """Write the day's `backtest` and `metrics`. A blocked day is ranked, but its clicks give no figures."""
    lake, settings, night = workspace.lake, workspace.settings, day - ONE_DAY
    passed = gate.ensure(workspace, day).passed
    published = steps.result(lake, "score", night)
    champion = published["champion"] if published else workspace.registry.champion(night)
    counts = lake.read("popularity", [night]) if published else pool.popularity(workspace, night)
    versions = {name: version for name in settings.train.models if (version := _newest(workspace, night, name))}
    articles = catalogue.articles(workspace, night)

    def work() -> steps.Result:
        logged = lake.read("impressions", [day]).sort_by([("time", "ascending"), ("impression_key", "ascending")])
        shown = Impressions.of(logged, articles, settings.samples.history)
        rows = recall_rows(workspace, day, published["k"]) if published else []
        with lake.scratch() as folder, progress.working(f"Backtesting {day}"):
            for ranker, scores in _scores(workspace, shown, counts, champion, versions).items():
                ranks = measure.ranks(shown, scores)
                write_part("backtest", _ranked(ranker, shown, scores, ranks), folder)
                rows += measure.metric_rows(ranker, shown, measure.figures(shown, scores, ranks))
            lake.publish("backtest", folder, day)
        lake.write("metrics", rows if passed else [], day)
        return {"champion": champion, "models": versions, "impressions": len(shown)}

    inputs = {
        "logs": lake.stamp("impressions", [day]),
        "passed": passed,
        "lists": lake.stamp("recommendations", [day]),
        "popularity": catalogue.fingerprint(counts),
        "articles": catalogue.fingerprint(articles.filter(pc.field("dated") <= day)),
        "champion": champion,
        "models": versions,
        "history": settings.samples.history,
        "seed": settings.seed,
    }
    return steps.run(lake, "backtest", day, work, inputs=inputs, outputs=[("backtest", day), ("metrics", day)])


def _newest(workspace: Workspace, night: date, name: str) -> str | None:
    nights = reversed(window(night, workspace.settings.train.window_days))
    return next(filter(None, (trained(workspace, one, name) for one in nights)), None)


def _scores(
    workspace: Workspace, shown: Impressions, counts: pa.Table, champion: str | None, versions: dict[str, str]
) -> dict[str, np.ndarray]:
    counted = pc.index_in(pc.list_flatten(shown.table["candidates"]), counts["news_id"])
    popular = numbers(counts["popularity"].take(counted).fill_null(pool.site_rate(counts))).astype(np.float32)
    random = (mix(shown.lot, workspace.settings.seed) >> 40).astype(np.float32) / 2**24
    by_version = {
        version: serving.scores(serving.load(workspace, version), shown)
        for version in {champion, *versions.values()}
        if version
    }
    # As in the lists, a reader with no history gets the popular articles.
    served = np.where(shown.cold[shown.candidates.rows], popular, by_version[champion]) if champion else popular
    models = {name: by_version[version] for name, version in versions.items()}
    return {"served": served, "unbalanced": served, "popular": popular, "random": random, **models}


def _ranked(ranker: str, shown: Impressions, scores: np.ndarray, ranks: np.ndarray) -> pa.Table:
    unlabelled = numbers(shown.table["clicks"].is_null())[shown.candidates.rows]
    columns = {
        "ranker": pa.repeat(ranker, len(shown)),
        **{name: shown.table[name] for name in ("impression_key", "impression_id", "user_id")},
        "news_id": shown.table["candidates"],
        "rank": as_lists(shown.candidates, ranks),
        "score": as_lists(shown.candidates, scores),
        "clicked": as_lists(shown.candidates, pa.array(shown.clicked, mask=unlabelled)),
    }
    return pa.table(columns)
