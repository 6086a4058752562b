"""Headlines and sentences that people rated, read from a folder of the published files, with ratings from -1 to 1."""

import csv
import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

DARK = -0.3
"""A rating at or below this is dark."""
HALVES = ("choose", "report")

# GoodNewsEveryone gives an emotion and no rating. These values for its emotions are model-written, not fitted.
EMOTIONS = {
    "joy": 0.8,
    "love_including_like": 0.7,
    "pride": 0.6,
    "positive_anticipation_including_optimism": 0.5,
    "positive_surprise": 0.4,
    "trust": 0.3,
    "annoyance": -0.4,
    "negative_surprise": -0.4,
    "guilt": -0.5,
    "shame": -0.5,
    "negative_anticipation_including_pessimism": -0.5,
    "anger": -0.7,
    "disgust": -0.7,
    "fear": -0.7,
    "sadness": -0.8,
}
# The factor for each intensity. All but ten headlines are "medium".
INTENSITIES = {"weak": 0.5, "low": 0.5, "medium": 1.0, "": 1.0, "high": 1.25}


class Rated(NamedTuple):
    titles: list[str]
    ratings: np.ndarray


def semeval(folder: Path) -> Rated:
    """The 250 trial headlines of SemEval-2007 task 14 (Strapparava and Mihalcea)."""
    corpus = ElementTree.parse(folder / "affectivetext_trial.xml")
    return _with_valence(folder, ((one.attrib["id"], one.text or "") for one in corpus.iter("instance")))


def semeval_spanish(folder: Path) -> Rated:
    """Those headlines model-translated, from lines of id and headline. The ratings are of the English originals."""
    return _with_valence(folder, _rows(folder / "trial_es.tsv"))


def gne(folder: Path, half: str, size: int | None = 1000) -> Rated:
    """Headlines of GoodNewsEveryone (Bostan, Kim and Klinger, 2020), from one of two halves that share none.

    Choose settings on one half and report on the other. Half of the `size` are bright and half dark.
    With no `size` it is the whole half, in which seven in ten are dark.
    """
    with (folder / "gne-release-v1.0.tsv").open(encoding="utf-8", newline="") as file:
        rating = {
            row["headline"].strip(): EMOTIONS[row["dominant_emotion"]] * INTENSITIES[row["intensity"]]
            for row in csv.DictReader(file, delimiter="\t")
        }
    titles = sorted((title for title in rating if _hash(title) % 2 == HALVES.index(half)), key=_hash)
    if size is not None:
        bright, dark = ([title for title in titles if sign * rating[title] > 0][: size // 2] for sign in (1, -1))
        titles = sorted(bright + dark, key=_hash)
    return _rated((title, rating[title]) for title in titles)


def nyt(folder: Path) -> Rated:
    """Sentences of New York Times editorials (Hutto and Gilbert, 2014)."""
    rows = _rows(folder / "nytEditorialSnippets_GroundTruth.txt")
    return _rated((sentence, float(rating) / 4) for _, rating, sentence in rows)


def _with_valence(folder: Path, headlines: Iterable[Iterable[str]]) -> Rated:
    valence = dict(_rows(folder / "affectivetext_trial.valence.gold", separator=" "))
    return _rated((title, int(valence[number]) / 100) for number, title in headlines)


def _rated(pairs: Iterable[tuple[str, float]]) -> Rated:
    titles, ratings = zip(*pairs, strict=True)
    return Rated([title.strip() for title in titles], np.array(ratings))


def _rows(path: Path, separator: str = "\t") -> list[list[str]]:
    return [line.strip().split(separator) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]


def _hash(title: str) -> int:
    return int.from_bytes(hashlib.sha256(title.encode()).digest()[:8])
