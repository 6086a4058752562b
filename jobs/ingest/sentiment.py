"""VADER's compound score of a headline."""

import functools
import unicodedata
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from evenfeed.jobs.ingest.language import leaning

# VADER's time grows with the square of the length. MIND's longest title has 251 characters.
_SCORED_CHARACTERS = 400
# VADER knows "isn't" as a negation, but not with a curly apostrophe, and it strips only ASCII punctuation.
_PLAIN = str.maketrans(
    dict.fromkeys("‘’‚‛ʼ′´`", "'")
    | dict.fromkeys("“”„‟«»″", '"')
    | dict.fromkeys("‐‑‒−", "-")
    | dict.fromkeys("–—―", " - ")
    | dict.fromkeys("\u00ad\u200b\u2060\ufeff", "")
)


@functools.cache
def _analyser() -> SentimentIntensityAnalyzer:
    return SentimentIntensityAnalyzer()


def compound(title: str) -> float | None:
    """From -1 to 1. None for an empty title, which is unscored and not neutral."""
    plain = unicodedata.normalize("NFKC", title[:_SCORED_CHARACTERS].translate(_PLAIN))
    return _analyser().polarity_scores(plain)["compound"] if plain.strip() else None


def score_titles(titles: DataFrame) -> DataFrame:
    """Adds a `score` to each `title` that is said to be `english`, or does not look otherwise."""

    def score(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            pairs = zip(batch["title"].to_pylist(), batch["english"].to_pylist(), strict=True)
            scores = [compound(title) if english or leaning(title) >= 0 else None for title, english in pairs]
            yield batch.append_column("score", pa.array(scores, pa.float64()))

    return titles.mapInArrow(score, "title string, english boolean, score double")
