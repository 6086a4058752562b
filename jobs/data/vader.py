"""VADER's compound score of a headline."""

import functools
import unicodedata

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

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
_analyser = functools.cache(SentimentIntensityAnalyzer)


def compound(title: str) -> float | None:
    """VADER's score, from -1 to 1. None for an empty title, which is unscored and not neutral."""
    plain = unicodedata.normalize("NFKC", title[:_SCORED_CHARACTERS].translate(_PLAIN))
    return _analyser().polarity_scores(plain)["compound"] if plain.strip() else None
