"""The sentiment of a headline whose file gives none."""

from evenfeed.jobs.data.vader import compound
from evenfeed.jobs.ingest.formats.language import leaning


def tone(title: str, english: bool = False) -> float | None:
    """The score of a title that is said to be English, or does not look otherwise."""
    return compound(title) if english or leaning(title) >= 0 else None
