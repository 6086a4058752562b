"""Backtests of the default settings on a site's logs, beside baselines and with each ingredient taken away.

python -m benchmarks.accuracy LOGS --since 2019-11-12 --until 2019-11-14
"""

import argparse
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.cli.output import show, show_tables
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data import catalogue, titles
from evenfeed.jobs.data.arrays import BY_TIME, Impressions, codes, numbers
from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.evaluation.measure import Figures
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.publishing.job import score
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import balancing, examination
from evenfeed.jobs.ranking.balancing import Ordered
from evenfeed.jobs.ranking.policy import MOST_READ, POPULAR, RANDOM, Policy
from evenfeed.jobs.schedule.night import retrain
from evenfeed.jobs.training.samples import build_samples
from evenfeed.lake.branches import branch
from evenfeed.lake.schemas import TABLES
from evenfeed.models.metrics import summarise
from evenfeed.models.sentences import Encoder
from evenfeed.sql.engine import select

VARIANTS = {
    "default": [],
    "no-pretraining": ["sentirec.pretraining_epochs=0", "lstur.pretraining_epochs=0"],
    "no-warm-start": ["train.warm_start=false"],
    "mu-0": ["sentirec.diversity_weight=0"],
    "mu-1": ["sentirec.diversity_weight=1"],
    "mu-10": ["sentirec.diversity_weight=10"],
    "paper": ["preset=paper", "train.models=sentirec,nrms,lstur-ini,lstur-con"],
}
_MEASURES = ["auc", "ndcg@10", "senti@10", "signed_senti@10", "toneless_share"]
_LIST_RECALL = """
    SELECT $variant AS variant, ranker, sum(n) AS reads, round(weighted_avg(value, n), 4) AS list_recall
    FROM metrics WHERE metric = 'list_recall' AND segment = 'all' GROUP BY ranker ORDER BY list_recall DESC, ranker
"""


def prepared(logs: Path, folder: Path, until: date) -> Workspace:
    """A workspace with the logs checked and sampled, which every variant starts from."""
    base = Workspace.open_or_create(folder / "base")
    ingest(base, [logs])
    for day in base.lake.days("impressions"):
        if day <= until and gate.check(base, day).passed:
            build_samples(base, day)
    return base


def replay(base: Workspace, name: str, overrides: list[str], until: date) -> Workspace:
    """The nights' training, promotion, lists and backtests with other settings. Steps that are done are skipped."""
    site = replace(Workspace.open(base.home, overrides), lake=branch(base.lake, base.home.with_name(name), TABLES))
    for day in gate.passed_days(site.lake, (day for day in site.lake.days("impressions") if day < until)):
        retrain(site, day)
        score(site, day)
        backtest(site, day + ONE_DAY)
    return site


def logged(site: Workspace, day: date) -> Impressions:
    rows = site.lake.read("impressions", [day]).sort_by(BY_TIME)
    return Impressions.of(rows, catalogue.articles(site, day - ONE_DAY), site.settings.samples.history)


def stored_rankings(site: Workspace, day: date, shown: Impressions) -> dict[str, Figures]:
    stored, examined, found = site.lake.read("backtest", [day]), examination.stored(site.lake, day), {}
    for ranker in pc.unique(stored["ranker"]).to_pylist():
        rows = stored.filter(pc.field("ranker") == ranker)
        ordered = Ordered(*(numbers(pc.list_flatten(rows[name])) for name in ("rank", "score")))
        found[ranker] = measure.corrected(shown, ordered, examined)
    return found


def untrained_cosine(site: Workspace, shown: Impressions, encoder: Encoder) -> np.ndarray:
    """Each candidate's mean cosine with the three nearest headlines of its reader's history."""
    vectors = titles.texts(site, shown.catalogue, encoder).vectors.astype(np.float32)
    history, cosines = shown.visitors.history.take(shown.visitors.of_row), []
    for candidates, read in zip(
        *(np.split(r.values, r.offsets[1:-1]) for r in (shown.candidates, history)), strict=True
    ):
        nearest = np.sort(vectors[candidates] @ vectors[read].T, axis=1)[:, -3:]
        cosines.append(nearest.sum(axis=1) / max(nearest.shape[1], 1))
    return np.concatenate(cosines)


def other_scores(site: Workspace, day: date, shown: Impressions) -> dict[str, np.ndarray]:
    """An untrained ranking by sentence vectors, the least echo possible, and the blend without each signal."""
    encoder = titles.configured_encoder(site)
    scores = {"untrained cosine": untrained_cosine(site, shown, encoder)} if encoder else {}
    scores["least echo"] = -shown.sentiment_mood[shown.candidates.rows] * np.nan_to_num(shown.sentiment)
    night = day - ONE_DAY
    if champion := site.registry.champion(night):
        policy = Policy.as_of(site, site.end_of(night), champion).with_articles(site, shown.catalogue)
        signals = policy.signals(shown)
        for name in (name for name in signals if policy.blend and policy.blend.weights.get(name)):
            scores[f"blend without {name}"] = policy.relevance(shown, signals | {name: np.zeros_like(signals[name])})
    return scores


def interval(figures: Figures, name: str, readers: np.ndarray, less: np.ndarray | float = 0.0) -> str:
    """Give a measure's mean and margin. NaN in `less` leaves an impression out."""
    found = summarise(figures[name] - less, readers, measure.weights_of(figures, name))
    return "" if found.stderr is None else f"{found.value:.4f} ± {1.96 * found.stderr:.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", type=Path)
    parser.add_argument("--since", type=date.fromisoformat, required=True, help="the first day reported")
    parser.add_argument("--until", type=date.fromisoformat, required=True, help="the last")
    parser.add_argument("--folder", type=Path, default=Path("build/accuracy"))
    parser.add_argument(
        "--variants", nargs="*", default=list(VARIANTS), help=f"{', '.join(VARIANTS)}, or 'KEY=VALUE KEY=VALUE'"
    )
    given = parser.parse_args()

    base = prepared(given.logs, given.folder, given.until)
    days = gate.passed_days(base.lake, window(given.until, (given.until - given.since).days + 1))
    shown = {day: logged(base, day) for day in days}
    parts: dict[tuple[str, str], list[Figures]] = {}
    recalls = []
    for variant in dict.fromkeys(["default", *given.variants]):
        site = replay(base, variant.replace("/", "-"), VARIANTS.get(variant, variant.split()), given.until)
        recalls.append(select(_LIST_RECALL, metrics=site.lake.dataset("metrics", days), variant=variant))
        for day in days:
            found = stored_rankings(site, day, shown[day])
            if variant == "default":
                examined = examination.stored(site.lake, day)
                for name, scores in other_scores(site, day, shown[day]).items():
                    found[name] = measure.corrected(shown[day], balancing.by_score(shown[day], scores), examined)
            for ranker, figures in found.items():
                if variant == "default" or ranker not in (POPULAR, RANDOM, MOST_READ):
                    parts.setdefault((variant, ranker), []).append(figures)

    show_tables(recalls)
    print()
    joined = {key: measure.joined(by_day) for key, by_day in parts.items()}
    readers = codes(pa.concat_tables(one.table for one in shown.values())["user_id"])
    reference = joined["default", "unbalanced"]
    paired = ["auc", "ndcg@10"]
    show(
        ["variant", "ranker", *_MEASURES, *(f"{name} less default unbalanced" for name in paired)],
        (
            [*key, *(interval(found, name, readers) for name in _MEASURES)]
            + [interval(found, name, readers, reference[name]) for name in paired]
            for key, found in joined.items()
        ),
    )
    cold, mood = (np.concatenate([getattr(one, name) for one in shown.values()]) for name in ("cold", "sentiment_mood"))
    print()
    show(
        ["segment", "impressions", "ranker", *_MEASURES],
        (
            [segment, int(member.sum()), ranker]
            + [interval(joined["default", ranker], name, readers, np.where(member, 0, np.nan)) for name in _MEASURES]
            for segment, member in measure.segments(cold, mood).items()
            for ranker in ("unbalanced", "served")
        ),
    )


if __name__ == "__main__":
    main()
