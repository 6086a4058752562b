"""The backtest: a day's logged impressions, ranked with only what the night before knew."""

from dataclasses import replace
from datetime import date

import numpy as np
import pyarrow as pa

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot, window
from evenfeed.jobs.data import catalogue, logs, tones
from evenfeed.jobs.data.arrays import BY_TIME, Catalogue, Impressions, as_lists
from evenfeed.jobs.data.results import BACKTEST, PROMOTE, SCORE, Backtested
from evenfeed.jobs.evaluation import measure, signal_samples
from evenfeed.jobs.evaluation.recall import recall_rows
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking.balancing import Ordered
from evenfeed.jobs.ranking.policy import POPULAR, RANDOM, SERVED, UNBALANCED, Policy, Signals
from evenfeed.jobs.runtime import progress
from evenfeed.lake.store import write_part
from evenfeed.models.kernels import heap


@on_snapshot
def backtest(workspace: Workspace, day: date) -> Backtested:
    """Write the day's `backtest`, `metrics` and `signals`. A blocked day is ranked, but its clicks give no figures."""
    lake, settings, night = workspace.lake, workspace.settings, day - ONE_DAY
    passed, midnight = gate.update(workspace, day).passed, workspace.end_of(night)
    if published := SCORE.result(lake, night):
        policy = Policy(midnight, settings, lake.read("popularity", [night]), published.champion, published.strength)
    else:
        policy = Policy.as_of(workspace, midnight, workspace.registry.champion(night))
    promotions = (PROMOTE.result(lake, one) for one in reversed(window(night, settings.train.window_days)))
    newest = next((found.challenger for found in promotions if found and found.challenger), None)
    articles, stamp = catalogue.articles(workspace, night), logs.stamp(lake, day)

    def work() -> Backtested:
        rows = recall_rows(lake, day, published.k) if published else []
        logged, tally, kept, finite = lake.read("impressions", [day]).sort_by(BY_TIME), measure.Tally(), [], True
        with lake.scratch() as folder, progress.working(f"Backtesting {day}"):
            known = Catalogue.shown_in(logged, articles)
            champion = challenger = policy.with_articles_if_able(workspace, known) if len(logged) else policy
            if len(logged) and newest != policy.version:
                challenger = replace(policy, version=newest).with_articles_if_able(workspace, known)
            if champion.toned:
                tones.record(lake, champion.toned.table, replace=False)
            for shown in heap.bounded(Impressions.blocks(logged, known, settings.samples.history)):
                ranked, signals = _rank(shown, champion, challenger)
                for ranker, ordered in ranked.items():
                    write_part("backtest", _rows(ranker, shown, ordered), folder)
                tally.add(shown, {name: measure.figures(shown, one.score, one.rank) for name, one in ranked.items()})
                kept += [signal_samples.of_block(shown, signals)] if signals else []
                finite &= all(np.isfinite(values).all() for values in signals.values())
            lake.publish("backtest", folder, day)
        lake.write("signals", signal_samples.of_day(kept) if passed and kept and finite else [], day)
        lake.write("metrics", rows + tally.rows() if passed else [], day)
        return Backtested(policy.version, newest, len(logged), stamp, passed)

    inputs = {
        "logs": stamp,
        "passed": passed,
        "lists": lake.stamp("recommendations", [day]),
        "popularity": catalogue.fingerprint(policy.counts),
        "articles": catalogue.fingerprint_by(articles, day),
        "versions": [policy.version, newest],
        "history": settings.samples.history,
        **settings.model_dump(include={"seed", "balance", "editorial"}),
    }
    outputs = [(table, day) for table in ("backtest", "signals", "metrics")]
    return BACKTEST.run(lake, day, work, inputs=inputs, outputs=outputs)


def ensure(workspace: Workspace, day: date) -> None:
    """Backtest a passed day, unless its logs have been backtested as they stand."""
    done = BACKTEST.result(workspace.lake, day)
    if not done or not done.passed or done.logs != logs.stamp(workspace.lake, day):
        backtest(workspace, day)


def _rank(shown: Impressions, champion: Policy, challenger: Policy) -> tuple[dict[str, Ordered], Signals]:
    """Rank by the champion and by the challenger's networks. Also return the signals for fitting later blends."""
    own = champion.signals(shown)
    signals = own if challenger is champion else challenger.signals(shown)
    ranked = champion.rank_candidates(shown, [SERVED, UNBALANCED, POPULAR, RANDOM], own)
    ranked |= challenger.rank_candidates(shown, challenger.blend.models if challenger.blend else (), signals)
    return ranked, signals | ({UNBALANCED: champion.relevance(shown, own)} if own else {})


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
