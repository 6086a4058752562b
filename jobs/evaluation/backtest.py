"""The backtest: a day's logged impressions, ranked with only what the night before knew."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pyarrow as pa

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot, window
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.data.arrays import BY_TIME, Catalogue, Impressions, as_lists
from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.evaluation.recall import recall_rows
from evenfeed.jobs.promotion import calibration
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import curves, policy, pool
from evenfeed.jobs.ranking.balancing import Ordered
from evenfeed.jobs.ranking.relevance import Primed, try_priming
from evenfeed.jobs.runtime import progress
from evenfeed.lake import steps
from evenfeed.lake.store import write_part
from evenfeed.models.kernels import heap


@dataclass(frozen=True)
class _Eve:
    """What the night before the day knew."""

    night: date
    counts: pa.Table
    champion: str | None
    newest: str | None
    """The last challenger, promoted or not. Its networks are ranked by name, and its signals are stored."""
    strength: float


@on_snapshot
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
        rows = recall_rows(workspace, day, published["k"]) if published else []
        logged, tally, kept, finite = lake.read("impressions", [day]).sort_by(BY_TIME), measure.Tally(), [], True
        with lake.scratch() as folder, progress.working(f"Backtesting {day}"):
            known = Catalogue.shown_in(logged, articles)
            versions = dict.fromkeys(filter(None, (eve.champion, newest)) if len(logged) else ())
            able = {one: found for one in versions if (found := try_priming(workspace, one, known, night, eve.counts))}
            for shown in heap.bounded(Impressions.blocks(logged, known, settings.samples.history)):
                ranked, signals = _rank(settings, shown, eve, able)
                for ranker, ordered in ranked.items():
                    write_part("backtest", _rows(ranker, shown, ordered), folder)
                tally.add(shown, {name: measure.figures(shown, one.score, one.rank) for name, one in ranked.items()})
                kept += [calibration.signal_rows(shown, signals)] if signals else []
                finite &= all(np.isfinite(values).all() for values in signals.values())
            lake.publish("backtest", folder, day)
        lake.write("signals", calibration.one_day(kept) if passed and kept and finite else [], day)
        lake.write("metrics", rows + tally.rows() if passed else [], day)
        return {"champion": eve.champion, "newest": newest, "impressions": len(logged), "logs": logs, "passed": passed}

    inputs = {
        "logs": logs,
        "passed": passed,
        "lists": lake.stamp("recommendations", [day]),
        "popularity": catalogue.fingerprint(eve.counts),
        "articles": catalogue.fingerprint_by(articles, day),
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


def _rank(
    settings: Settings, shown: Impressions, eve: _Eve, able: dict[str, Primed]
) -> tuple[dict[str, Ordered], dict[str, np.ndarray]]:
    signals = {version: primed.signals(shown) for version, primed in able.items()}
    scores = {
        policy.POPULAR: policy.popular(shown, eve.counts),
        policy.RANDOM: policy.random(shown, settings.seed),
    }
    stored: dict[str, np.ndarray] = {}
    if eve.newest in able:
        stored |= signals[eve.newest]
        scores |= {name: stored[name] for name in able[eve.newest].ranker.models}
    relevance, strength = scores[policy.POPULAR], 0.0
    if eve.champion in able:
        relevance = policy.relevance(shown, eve.counts, able[eve.champion].ranker, signals[eve.champion])
        stored[policy.UNBALANCED] = relevance
        strength = eve.strength
    before = policy.plain(shown, relevance)
    return {
        policy.SERVED: policy.balanced(settings, shown, before, strength),
        policy.UNBALANCED: policy.balanced(settings, shown, before, 0.0),
        **{ranker: policy.plain(shown, values) for ranker, values in scores.items()},
    }, stored


def _rows(ranker: str, shown: Impressions, ordered: Ordered) -> pa.Table:
    columns = {
        "ranker": pa.repeat(ranker, len(shown)),
        **{name: shown.table[name] for name in ("impression_key", "impression_id", "user_id")},
        "news_id": shown.table["candidates"],
        "rank": as_lists(shown.candidates, ordered.rank),
        "score": as_lists(shown.candidates, ordered.score),
        "clicked": as_lists(shown.candidates, shown.labels),
    }
    return pa.table(columns)
