"""The readers who have been forgotten. The lake keeps only the SHA-256 of each id."""

import hashlib

from evenfeed.lake.store import Lake

# An id may hold one of these marks itself, so a text is cut at ever more of them.
_CUTS = (r"\t", r'[\t"]', r'[\t",;|]', r'[\s",;|]', r"""[\s",;|':={}\[\]]""", r"[^\w@.-]")


def digest(user_id: str) -> str:
    return hashlib.sha256(user_id.encode()).hexdigest()


def digests(lake: Lake) -> list[str]:
    return lake.read("forgotten")["user_sha256"].to_pylist()


def mentioned(column: str) -> str:
    """DuckDB's test of whether a text that could not be parsed holds the id of a reader among `$digests`."""
    words = " || ".join(f"""regexp_split_to_array({column}, '{cut.replace("'", "''")}')""" for cut in _CUTS)
    found = f"list_has_any([sha256(trim(word)) FOR word IN list_distinct({words})], $digests::TEXT[])"
    return f"(CASE WHEN len($digests::TEXT[]) > 0 THEN {found} ELSE false END)"
