"""Naming the cause when storage fails: a damaged file or a full disk."""

import errno
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from evenfeed.lake.errors import EvenfeedError

_FULL = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)]
_LIBRARIES = ("pyarrow", "duckdb", "_duckdb", "py4j", "pyspark")
# The files that this process has set out to read, with their size when last found whole.
_opened: dict[Path, int] = {}


def damaged(path: Path) -> EvenfeedError:
    return EvenfeedError(
        f"{path} is damaged. Restore it from a backup. If it is in a day's folder, you can also delete that folder "
        "and run its step again: for logs, `evenfeed ingest --replace` on the day's files."
    )


def require_whole(path: Path, known_as: Path | None = None) -> Path:
    """Check a Parquet file's footer, which is quick. Damage further in shows when the rows are read.

    For a link in a snapshot, `known_as` is the published file, which an error must name.
    """
    size, known_as = path.stat().st_size, known_as or path
    if _opened.get(known_as) != size:
        _read(path, known_as, rows=False)
        _opened[known_as] = size
    return path


def _read(path: Path, known_as: Path, rows: bool) -> None:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            for _ in file.iter_batches() if rows else ():
                pass
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if getattr(error, "errno", None):  # the system's refusal, such as a missing file, and not its content
            raise
        raise damaged(known_as) from None


def explain(error: BaseException) -> EvenfeedError | None:
    """The storage fault behind an error, if there is one. Spark and DuckDB pass on little but their own text."""
    if any(text in str(error) for text in _FULL):
        return EvenfeedError(
            "The disk is full. What was published before stands. Free some room in the workspace or the "
            "temporary folder, for example with `evenfeed prune`, and run the command again."
        )
    if type(error).__module__.startswith(_LIBRARIES) or (isinstance(error, OSError) and not error.errno):
        try:
            for path in filter(Path.exists, reversed(list(_opened))):
                _read(path, path, rows=True)
        except EvenfeedError as found:
            return found
    return None
