"""The backtest: a day's logged impressions, ranked with only what the night before knew."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs import calibration, catalogue, curves, gate, measure, ordering, pool, progress
from evenfeed.jobs.arrays import Impressions, as_lists, mix, numbers
from evenfeed.jobs.ordering import Ordered
from evenfeed.jobs.ranker import Ranker, blend, try_signals
from evenfeed.jobs.recall import recall_rows
from evenfeed.jobs.workspace import ONE_DAY, Workspace, window
from evenfeed.lake import steps
from evenfeed.lake.store import write_part


@dataclass(frozen=True)
class _Eve:
    """What the night before the day knew."""

    night: date
    counts: pa.Table
    champion: str | None
    newest: str | None
    """The last challenger, promoted or not. Its networks are ranked by name, and its signals are stored."""
    strength: float


def backtest(workspace: Workspace, day: date) -> steps.Result:
    """Write the day's `backtest`, `metrics` and `signals`. A blocked day is ranked, but its clicks give no figures."""
    lake, settings, night = workspace.lake, workspace.settings, day - ONE_DAY
    passed = gate.ensure(workspace, day).passed
    published = steps.result(lake, "score", night)
    promotions = (steps.result(lake, "promote", one) for one in reversed(window(night, settings.train.window_days)))
    newest = next((found["challenger"] for found in promotions if found and found["challenger"]), None)
    if published:
        eve = _Eve(night, lake.read("popularity", [night]), published["champion"], newest, published["strength"])
    else:
        champion = workspace.registry.champion(night)
        strength = curves.strength_of(workspace, champion, night)
        eve = _Eve(night, pool.popularity(workspace, night), champion, newest, strength)
    articles, logs = catalogue.articles(workspace, night), lake.stamp("impressions", [day])

    def work() -> steps.Result:
        logged = lake.read("impressions", [day]).sort_by([("time", "ascending"), ("impression_key", "ascending")])
        shown = Impressions.of(logged, articles, settings.samples.history)
        rows = recall_rows(workspace, day, published["k"]) if published else []
        with lake.scratch() as folder, progress.working(f"Backtesting {day}"):
            rankings, signals = _rank(workspace, shown, eve)
            for ranker, ordered in rankings.items():
                write_part("backtest", _rows(ranker, shown, ordered), folder)
                rows += measure.metric_rows(ranker, shown, measure.figures(shown, ordered.score, ordered.rank))
            lake.publish("backtest", folder, day)
        finite = signals and all(np.isfinite(values).all() for values in signals.values())
        lake.write("signals", calibration.signal_rows(shown, signals) if passed and finite else [], day)
        lake.write("metrics", rows if passed else [], day)
        return {"champion": eve.champion, "newest": newest, "impressions": len(shown), "logs": logs, "passed": passed}

    inputs = {
        "logs": logs,
        "passed": passed,
        "lists": lake.stamp("recommendations", [day]),
        "popularity": catalogue.fingerprint(eve.counts),
        "articles": catalogue.fingerprint(articles.filter(pc.field("dated") <= day)),
        "versions": [eve.champion, newest],
        "history": settings.samples.history,
        **settings.model_dump(include={"seed", "balance", "editorial"}),
    }
    outputs = [(table, day) for table in ("backtest", "signals", "metrics")]
    return steps.run(lake, "backtest", day, work, inputs=inputs, outputs=outputs)


def ensure(workspace: Workspace, day: date) -> None:
    """Backtest a passed day, unless its logs have been backtested as they stand."""
    done = steps.result(workspace.lake, "backtest", day)
    if not done or not done["passed"] or done["logs"] != workspace.lake.stamp("impressions", [day]):
        backtest(workspace, day)


def _rank(workspace: Workspace, shown: Impressions, eve: _Eve) -> tuple[dict[str, Ordered], dict[str, np.ndarray]]:
    settings = workspace.settings
    versions = dict.fromkeys(filter(None, (eve.champion, eve.newest)))
    able: dict[str | None, tuple[Ranker, dict[str, np.ndarray]] | None] = {
        version: try_signals(workspace, version, shown, eve.night, eve.counts) for version in versions
    }
    popular = pool.rates(eve.counts, shown.catalogue.table["news_id"])[shown.candidates.values].astype(np.float32)
    scores = {"popular": popular, "random": (mix(shown.lot, settings.seed) >> 40).astype(np.float32) / 2**24}
    stored: dict[str, np.ndarray] = {}
    if newest := able.get(eve.newest):
        stored |= newest[1]
        scores |= {name: stored[name] for name in newest[0].models}
    relevance, strength = popular, 0.0
    if eve.champion and (found := able[eve.champion]):
        champion, signals = found
        # As in the lists, a reader with no history gets the popular articles.
        relevance = np.where(shown.cold[shown.candidates.rows], popular, blend(signals, champion.weights))
        stored[calibration.SERVING] = relevance
        strength = eve.strength
    ranks, traits = measure.ranks(shown, relevance), ordering.traits(settings, shown.catalogue.table)
    served = {
        ranker: ordering.order(shown.candidates, relevance, ranks, traits, shown.mood, ordering.rules(settings, value))
        for ranker, value in (("served", strength), ("unbalanced", 0.0))
    }
    others = {ranker: Ordered(measure.ranks(shown, values), values) for ranker, values in scores.items()}
    return served | others, stored


def _rows(ranker: str, shown: Impressions, ordered: Ordered) -> pa.Table:
    unlabelled = numbers(shown.table["clicks"].is_null())[shown.candidates.rows]
    columns = {
        "ranker": pa.repeat(ranker, len(shown)),
        **{name: shown.table[name] for name in ("impression_key", "impression_id", "user_id")},
        "news_id": shown.table["candidates"],
        "rank": as_lists(shown.candidates, ordered.rank),
        "score": as_lists(shown.candidates, ordered.score),
        "clicked": as_lists(shown.candidates, pa.array(shown.clicked, mask=unlabelled)),
    }
    return pa.table(columns)
