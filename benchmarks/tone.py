"""How well `tone` and VADER agree with people's ratings: Pearson's r, with its 95% interval.

python -m benchmarks.tone RATED_FOLDER --home DIR

The scorers and their thresholds were chosen on SemEval's trial headlines, every 3rd row of GoodNewsEveryone and every
8th of the New York Times sentences. The samples of the last two come from the other rows.
"""

import argparse
import csv
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy.stats import pearsonr

from benchmarks import rated
from benchmarks.rated import Rated
from evenfeed.cli.output import show
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import tones
from evenfeed.jobs.data.arrays import numbers
from evenfeed.jobs.data.titles import configured_encoder
from evenfeed.jobs.data.vader import compound
from evenfeed.lake.schemas import TABLES

SAMPLE = 800
ESTIMATES = {
    "tone, words only": ["train.title_encoder=words"],
    "tone, no classifier": ["balance.classifier=none"],
    "tone, default": [],
}
MULTILINGUAL = ["train.title_encoder=sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"]


def held_back(whole: Rated, chosen_on: list[str]) -> Rated:
    """A fixed sample of the titles that no setting was chosen on."""
    rating = dict(zip(whole.titles, whole.ratings, strict=True))
    others = sorted(rating.keys() - set(chosen_on))
    sample = [others[row] for row in np.random.default_rng(0).permutation(len(others))[:SAMPLE]]
    return Rated(sample, np.array([rating[title] for title in sample]))


def english_sets(folder: Path) -> dict[str, Rated]:
    with (folder / "gne-release-v1.0.tsv").open(encoding="utf-8", newline="") as file:
        gne_rows = [row["headline"].strip() for row in csv.DictReader(file, delimiter="\t")]
    first, second = (rated.gne(folder, half, size=None) for half in rated.HALVES)
    gne, nyt = Rated(first.titles + second.titles, np.append(first.ratings, second.ratings)), rated.nyt(folder)
    return {
        "SemEval-2007 trial": rated.semeval(folder),
        "GoodNewsEveryone": held_back(gne, gne_rows[::3]),
        "NYT sentences": held_back(nyt, nyt.titles[::8]),
    }


def tone(home: Path, settings: list[str], titles: list[str], english: bool = True) -> np.ndarray:
    """Judge the titles as a night with these settings would. VADER scores only English ones."""
    workspace = Workspace.open(home, settings)
    rows = [
        {"news_id": str(number), "title": title, "sentiment": compound(title) if english else None}
        for number, title in enumerate(titles)
    ]
    articles = pa.Table.from_pylist(rows, TABLES["articles"].schema)
    return numbers(tones.with_tones(workspace, articles, date.max, configured_encoder(workspace))["tone"])


def row(name: str, headlines: Rated, estimate: str, scores: np.ndarray) -> list[object]:
    found = pearsonr(scores, headlines.ratings)
    low, high = found.confidence_interval(0.95)
    return [name, len(scores), estimate, f"{found.statistic:.3f}", f"{low:.3f} to {high:.3f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="the rated files")
    parser.add_argument("--home", type=Path, required=True, help="a workspace, which keeps the titles' vectors")
    given = parser.parse_args()

    Workspace.open_or_create(given.home, [])
    rows = []
    for name, headlines in english_sets(given.folder).items():
        scores = {"VADER": np.array([compound(title) for title in headlines.titles])}
        scores |= {estimate: tone(given.home, settings, headlines.titles) for estimate, settings in ESTIMATES.items()}
        rows += [row(name, headlines, estimate, found) for estimate, found in scores.items()]
    spanish = rated.semeval_spanish(given.folder)
    found = tone(given.home, MULTILINGUAL, spanish.titles, english=False)
    rows.append(row("SemEval-2007 trial, model-translated to Spanish", spanish, "tone, multilingual encoder", found))
    show(["set", "n", "estimate", "r", "95% interval"], rows)


if __name__ == "__main__":
    main()
