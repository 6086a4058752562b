"""Linear scorers on a sentence encoder's vectors. They are fitted on fixed texts, so they suit any encoder.

    word list  VADER's rated words
    headlines  the model-written, model-labelled headlines of `headlines.tsv`
    grim       which of those are about death, violence or abuse

No title of a site is fitted on, so a title's scores never depend on what else the site has published.
"""

import functools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

SPREAD = 0.35
"""The standard deviation that each scorer of tone is scaled to, which is about that of VADER's scores."""
# So strong a ridge keeps only the main direction from dark to bright, which carries over to real headlines best.
_RIDGES = (60.0, 30.0, 3.0)
_EVERY_NTH_WORD = 3
# An encoder on which the word list's head cannot even tell the headlines apart has no sense of tone.
_LEAST_CORRELATION = 0.2
# Between a sentence and its translations, the cosine is about 0.3 for an English encoder, and 0.9 for others.
_LEAST_COSINE = 0.65
_TRANSLATED = [
    "The children went home because the school was closed",
    "Los niños se fueron a casa porque la escuela estaba cerrada",
    "Die Kinder gingen nach Hause, weil die Schule geschlossen war",
    "Les enfants sont rentrés chez eux parce que l'école était fermée",
    "Дети пошли домой, потому что школа была закрыта",
]


@dataclass(frozen=True)
class Examples:
    words: list[str]
    valence: np.ndarray
    headlines: list[str]
    tone: np.ndarray
    grim: np.ndarray

    @property
    def texts(self) -> list[str]:
        """All that `fit` needs the vectors of."""
        return [*self.words, *self.headlines, *_TRANSLATED]


@functools.cache
def examples() -> Examples:
    vader = SentimentIntensityAnalyzer()
    words = [word for word in vader.lexicon if word.isalpha() and len(word) > 2][::_EVERY_NTH_WORD]
    lines = Path(__file__).with_name("headlines.tsv").read_text(encoding="utf-8").splitlines()[1:]
    tones, grim, headlines = zip(*(line.split("\t") for line in lines), strict=True)
    # Many of the headlines are worded to mislead, far more than in real news, so their wording counts for half.
    tone = (np.array(tones, float) / 10 + [vader.polarity_scores(one)["compound"] for one in headlines]) / 2
    return Examples(
        words, np.array([vader.lexicon[word] / 4 for word in words]), [*headlines], tone, np.array(grim, float)
    )


@dataclass(frozen=True)
class Heads:
    directions: np.ndarray
    """[size of a vector, 3]"""
    offsets: np.ndarray
    multilingual: bool

    def scores(self, vectors: np.ndarray) -> np.ndarray:
        """Give each title its tone by the word list, its tone by the headlines, and about its chance of being grim."""
        return vectors.astype(np.float64) @ self.directions + self.offsets


def fit(vectors: np.ndarray) -> Heads | None:
    """Fit the heads on the vectors of `examples().texts`. None if the encoder has no sense of tone."""
    known = examples()
    words, headlines, translated = np.split(vectors.astype(np.float64), [len(known.words), -len(_TRANSLATED)])
    targets = ((words, known.valence), (headlines, known.tone), (headlines, known.grim))
    directions = np.column_stack([_ridge(*one, ridge) for one, ridge in zip(targets, _RIDGES, strict=True)])
    scores = headlines @ directions
    if not scores[:, 0].std() or np.corrcoef(scores[:, 0], known.tone)[0, 1] < _LEAST_CORRELATION:
        return None
    directions[:, :2] *= SPREAD / scores[:, :2].std(axis=0)
    neutral = headlines[np.abs(known.tone) <= 0.05].mean(axis=0)
    offsets = np.append(-neutral @ directions[:, :2], known.grim.mean() - scores[:, 2].mean())
    translated -= headlines.mean(axis=0)  # some encoders put all texts close together
    translated /= np.linalg.norm(translated, axis=1, keepdims=True)
    return Heads(directions, offsets, bool((translated[1:] @ translated[0]).mean() >= _LEAST_COSINE))


def _ridge(x: np.ndarray, y: np.ndarray, ridge: float) -> np.ndarray:
    x = x - x.mean(axis=0)
    return np.linalg.solve(x.T @ x + ridge * np.eye(x.shape[1]), x.T @ y)
