"""The readers who have been forgotten. The lake keeps only the SHA-256 of each id.

A click may name only its impression, so `forgotten` also has marks: hashes by which such a click is known again.
"""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime

from evenfeed.lake.store import Lake

# An id may hold one of these separators itself, so a text is cut at ever more of them.
_CUTS = (r"\t", r'[\t"]', r'[\t",;|]', r'[\s",;|]', r"""[\s",;|':={}\[\]]""", r"[^\w@.-]")

FORGOTTEN = "the reader has been forgotten"
"""The reason with which such a reader's lines are rejected."""
CLICK_MARK = "'click:' || sha256(concat_ws(chr(9), impression_id, epoch_us(time), news_id))"
"""DuckDB's expression for the mark of one click."""


def impression_mark(day: str) -> str:
    """DuckDB's expression for the mark of an `impression_id` on the day in that column."""
    return f"'impression:' || sha256(concat_ws(chr(9), {day}, impression_id))"


def digest(user_id: str) -> str:
    return hashlib.sha256(user_id.encode()).hexdigest()


def digests(lake: Lake) -> list[str]:
    return [one for one in _hashes(lake) if ":" not in one]


def marks(lake: Lake) -> list[str]:
    return [one for one in _hashes(lake) if ":" in one]


def add(lake: Lake, hashes: Iterable[str]) -> None:
    """Record readers' digests or marks."""
    if new := sorted(set(hashes) - set(_hashes(lake))):
        rows = [{"user_sha256": one, "made_at": datetime.now(UTC)} for one in new]
        lake.write("forgotten", [*lake.read("forgotten").to_pylist(), *rows])


def _hashes(lake: Lake) -> list[str]:
    return lake.read("forgotten")["user_sha256"].to_pylist()


def mentioned(column: str) -> str:
    """DuckDB's test of whether a text that could not be parsed holds the id of a reader among `$digests`."""
    words = " || ".join(f"""regexp_split_to_array({column}, '{cut.replace("'", "''")}')""" for cut in _CUTS)
    found = f"list_has_any([sha256(trim(word)) FOR word IN list_distinct({words})], $digests::TEXT[])"
    return f"(CASE WHEN len($digests::TEXT[]) > 0 THEN {found} ELSE false END)"
