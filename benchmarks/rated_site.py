"""Logs of a simulated site with real headlines. Its readers are drawn to people's ratings, which the logs leave out."""

from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.rated import Rated
from evenfeed.jobs.simulate.impressions import draw_seconds
from evenfeed.jobs.simulate.tsv import URL_PREFIX

START, DAYS = date(2025, 6, 2), 3
READERS, IMPRESSIONS_A_DAY, CANDIDATES, TOPICS = 600, 2000, 15, 8
CURRENT_HOURS = 48
# In logits: per unit of rating, for each of a reader's two topics, and per standard deviation of quality.
TONE_MEAN, TONE_SPREAD, TOPIC_PULL, QUALITY_PULL = -1.5, 2.0, 1.5, 0.4
SECOND_CLICK = 0.4


def news_ids(rated: Rated) -> np.ndarray:
    return np.array([f"N{number}" for number in range(len(rated.titles))])


def write_logs(rated: Rated, folder: Path, seed: int) -> list[Path]:
    """Write `articles.csv` and `events.csv`. An article's topic is drawn at random, and shows only in its category."""
    rng, ids = np.random.default_rng(seed), news_ids(rated)
    published = rng.integers(-86_400, DAYS * 86_400, len(ids))
    topic, quality = rng.integers(TOPICS, size=len(ids)), rng.standard_normal(len(ids))
    liked = rng.integers(TOPICS, size=(READERS, 2, 1))
    appeal = (  # [readers, articles]
        np.outer(rng.normal(TONE_MEAN, TONE_SPREAD, READERS), rated.ratings)
        + TOPIC_PULL * (liked == topic).any(axis=1)
        + QUALITY_PULL * quality
    )
    seconds = np.concatenate([day * 86_400 + draw_seconds(IMPRESSIONS_A_DAY, rng) for day in range(DAYS)])
    activity = rng.lognormal(0, 0.5, READERS)
    who = rng.choice(READERS, len(seconds), p=activity / activity.sum())

    shown, clicked = np.zeros((len(who), CANDIDATES), int), np.zeros((len(who), CANDIDATES), int)
    read = np.zeros(appeal.shape, bool)
    for row, (reader, second) in enumerate(zip(who, seconds, strict=True)):
        current = (published <= second) & (published > second - 3600 * CURRENT_HOURS)
        shown[row] = rng.choice(np.flatnonzero(current & ~read[reader]), CANDIDATES, replace=False)
        best_first = np.argsort(-appeal[reader, shown[row]] - rng.gumbel(size=CANDIDATES))
        chosen = best_first[: 1 + (rng.random() < SECOND_CLICK)]
        clicked[row, chosen] = read[reader, shown[row, chosen]] = 1

    midnight = np.datetime64(START, "s")
    tables = {
        folder / "articles.csv": {
            "news_id": ids,
            "title": rated.titles,
            "category": [f"topic{number}" for number in topic],
            "url": [URL_PREFIX + news_id for news_id in ids],
            "published_at": midnight + published,
        },
        folder / "events.csv": {
            "impression_id": np.arange(len(who)).repeat(CANDIDATES),
            "user_id": [f"U{reader}" for reader in who.repeat(CANDIDATES)],
            "time": midnight + seconds.repeat(CANDIDATES),
            "news_id": ids[shown.ravel()],
            "clicked": clicked.ravel(),
        },
    }
    folder.mkdir(parents=True, exist_ok=True)
    for path, columns in tables.items():
        pyarrow.csv.write_csv(pa.table(columns), path)
    return list(tables)
