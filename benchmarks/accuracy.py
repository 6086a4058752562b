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

from evenfeed.cli.output import show
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data import catalogue, titles
from evenfeed.jobs.data.arrays import BY_TIME, Impressions, codes, numbers
from evenfeed.jobs.evaluation import measure
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.evaluation.measure import Figures
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.schedule.night import retrain
from evenfeed.jobs.training.samples import build_samples
from evenfeed.lake.branches import branch
from evenfeed.lake.schemas import TABLES
from evenfeed.models.metrics import summarise
from evenfeed.models.sentences import Encoder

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


def prepared(logs: Path, folder: Path, until: date) -> Workspace:
    """A workspace with the logs checked and sampled, which every variant starts from."""
    base = Workspace.open_or_create(folder / "base")
    ingest(base, [logs])
    for day in base.lake.days("impressions"):
        if day <= until and gate.check(base, day).passed:
            build_samples(base, day)
    return base


def replay(base: Workspace, name: str, overrides: list[str], until: date) -> Workspace:
    """The nights' training, promotion and backtests with other settings. Steps that are done are skipped."""
    site = replace(Workspace.open(base.home, overrides), lake=branch(base.lake, base.home.with_name(name), TABLES))
    for day in gate.passed_days(site.lake, (day for day in site.lake.days("impressions") if day < until)):
        retrain(site, day)
        backtest(site, day + ONE_DAY)
    return site


def logged(site: Workspace, day: date) -> Impressions:
    rows = site.lake.read("impressions", [day]).sort_by(BY_TIME)
    return Impressions.of(rows, catalogue.articles(site, day - ONE_DAY), site.settings.samples.history)


def stored_rankings(site: Workspace, day: date, shown: Impressions) -> dict[str, Figures]:
    stored, found = site.lake.read("backtest", [day]), {}
    for ranker in pc.unique(stored["ranker"]).to_pylist():
        rows = stored.filter(pc.field("ranker") == ranker)
        found[ranker] = measure.figures(shown, *(numbers(pc.list_flatten(rows[name])) for name in ("score", "rank")))
    return found


def other_scores(site: Workspace, day: date, shown: Impressions) -> dict[str, np.ndarray]:
    """Untrained rankings by sentence vectors, the least echo possible, and the blend without each signal."""
    encoder = Encoder.named(titles.locate(site, site.settings.train.title_encoder))
    vectors = titles.texts(site, shown.catalogue, encoder).vectors.astype(np.float32)
    history, cosines = shown.visitors.history.take(shown.visitors.of_row), []
    for candidates, read in zip(
        *(np.split(r.values, r.offsets[1:-1]) for r in (shown.candidates, history)), strict=True
    ):
        nearest = np.sort(vectors[candidates] @ vectors[read].T, axis=1)[:, -3:]
        cosines.append(nearest.sum(axis=1) / max(nearest.shape[1], 1))
    scores = {
        "untrained cosine": np.concatenate(cosines),
        "least echo": -shown.sentiment_mood[shown.candidates.rows] * np.nan_to_num(shown.sentiment),
    }
    night = day - ONE_DAY
    if champion := site.registry.champion(night):
        policy = Policy.as_of(site, site.end_of(night), champion).with_articles(site, shown.catalogue)
        signals = policy.signals(shown)
        for name, values in signals.items():
            scores[f"blend without {name}"] = policy.relevance(shown, signals | {name: np.zeros_like(values)})
    return scores


def interval(values: np.ndarray, readers: np.ndarray) -> str:
    found = summarise(values, readers)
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
    for variant in dict.fromkeys(["default", *given.variants]):
        site = replay(base, variant.replace("/", "-"), VARIANTS.get(variant, variant.split()), given.until)
        for day in days:
            found = stored_rankings(site, day, shown[day])
            if variant == "default":
                others = other_scores(site, day, shown[day])
                found |= {name: measure.figures(shown[day], scores) for name, scores in others.items()}
            for ranker, figures in found.items():
                if variant == "default" or ranker not in ("popular", "random"):
                    parts.setdefault((variant, ranker), []).append(figures)

    joined = {key: measure.joined(by_day) for key, by_day in parts.items()}
    readers = codes(pa.concat_tables(one.table for one in shown.values())["user_id"])
    reference = joined["default", "unbalanced"]
    paired = ["auc", "ndcg@10"]
    show(
        ["variant", "ranker", *_MEASURES, *(f"{name} less default unbalanced" for name in paired)],
        (
            [*key, *(interval(found[name], readers) for name in _MEASURES)]
            + [interval(found[name] - reference[name], readers) for name in paired]
            for key, found in joined.items()
        ),
    )
    cold, mood = (np.concatenate([getattr(one, name) for one in shown.values()]) for name in ("cold", "sentiment_mood"))
    print()
    show(
        ["segment", "impressions", "ranker", *_MEASURES],
        (
            [segment, int(member.sum()), ranker]
            + [interval(joined["default", ranker][name][member], readers[member]) for name in _MEASURES]
            for segment, member in measure.segments(cold, mood).items()
            for ranker in ("unbalanced", "served")
        ),
    )


if __name__ == "__main__":
    main()
