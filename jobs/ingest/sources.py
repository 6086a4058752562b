"""Finding delivered files, and turning each into numbered lines that Spark's workers can read.

Spark's text reader knows no line numbers and silently replaces bad bytes, so the driver does this one pass.
"""

import csv
import gzip
import hashlib
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from evenfeed.jobs.ingest import layout
from evenfeed.lake.errors import EvenfeedError

LINES = pa.schema({"delivery": pa.string(), "line": pa.int64(), "text": pa.string()})
"""`text` is a line in MIND's own form, whatever form the file had."""

_DATA_NAME = re.compile(r"\.(tsv|csv|txt)(\.gz)?$|\.zip$", re.IGNORECASE)
_NAMED_KIND = re.compile(r"behaviou?rs|news", re.IGNORECASE)
_CHUNK_LINES = 20_000
_HEAD_LINES = 200


@dataclass(frozen=True)
class Source:
    path: Path
    member: str | None = None
    """The name inside a zip file."""

    def __str__(self) -> str:
        # A file name need not be valid text, and the lake's columns must be.
        return str(self.path / (self.member or "")).encode(errors="replace").decode()

    @property
    def named_day(self) -> date | None:
        """A YYYY-MM-DD in the name of the file, or else of its folder."""
        for name in reversed(Path(str(self)).parts[-2:]):
            if found := re.search(r"\d{4}-\d\d-\d\d", name):
                with suppress(ValueError):
                    return date.fromisoformat(found[0])
        return None

    @contextmanager
    def open(self, encoding: str) -> Iterator[IO[str]]:
        try:
            with ExitStack() as stack:
                stream: Any
                if self.member:
                    stream = stack.enter_context(zipfile.ZipFile(self.path)).open(self.member)
                else:
                    stream = gzip.open(self.path) if self.path.suffix.lower() == ".gz" else self.path.open("rb")  # noqa: SIM115
                yield stack.enter_context(io.TextIOWrapper(stream, "utf-8-sig" if encoding == "utf-8" else encoding))
        except UnicodeError as error:
            raise EvenfeedError(
                f"{self} is not {encoding} text ({getattr(error, 'reason', error)}). "
                "Name its encoding, as in --set input.encoding=cp1252 or utf-16."
            ) from None
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, csv.Error) as error:
            raise EvenfeedError(f"{self} is damaged or cut short ({error}). Deliver it again.") from None


@dataclass(frozen=True)
class Delivery:
    """A file's content, which has the same id under any name, encoding or line ending."""

    id: str
    source: Source
    kind: layout.Kind
    lines: int


def find(paths: Sequence[Path]) -> list[Source]:
    """The files named, and the data files under the folders named, in a fixed order."""
    found: list[Source] = []
    for path in (path.expanduser().absolute() for path in paths):
        if not path.exists():
            raise EvenfeedError(f"{path} does not exist.")
        inside = sorted(file for file in path.rglob("*") if file.is_file() and _is_data(file.relative_to(path)))
        for file in inside if path.is_dir() else [path]:
            found += _members(file) if file.suffix.lower() == ".zip" else [Source(file)]
    return list(dict.fromkeys(found))


def _is_data(relative: Path) -> bool:
    hidden = any(part.startswith((".", "__MACOSX")) for part in relative.parts)
    note = relative.suffix.lower() == ".txt" and not _NAMED_KIND.search(relative.name)
    return bool(_DATA_NAME.search(relative.name)) and not hidden and not note


def _members(path: Path) -> list[Source]:
    try:
        with zipfile.ZipFile(path) as archive:
            return [Source(path, name) for name in sorted(archive.namelist()) if _is_data(Path(name))]
    except zipfile.BadZipFile:
        raise EvenfeedError(f"{path} is not a zip file, or is cut short. Deliver it again.") from None


def examine(source: Source, encoding: str) -> tuple[Delivery, layout.Layout]:
    """Read a file once, to learn its layout and its id."""
    with source.open(encoding) as stream:
        head = list(itertools.islice(filter(str.strip, stream), _HEAD_LINES))
        stream.seek(0)
        found = layout.detect(str(source), head, stream)
    digest, lines = hashlib.sha256(), 0
    for _, texts in _chunks(source, encoding, found):
        digest.update(("\n".join(texts.to_pylist()) + "\n").encode())
        lines += len(texts)
    return Delivery(digest.hexdigest()[:20], source, found.kind, lines), found


def stage(delivery: Delivery, encoding: str, found: layout.Layout, folder: Path) -> None:
    """Write the delivery's lines to Parquet in `folder`."""
    folder.mkdir(exist_ok=True)
    with pq.ParquetWriter(folder / f"{delivery.id}.parquet", LINES, use_dictionary=["delivery"]) as writer:
        for numbers, texts in _chunks(delivery.source, encoding, found):
            writer.write_table(pa.table([pa.repeat(delivery.id, len(texts)), numbers, texts], schema=LINES))


def _chunks(source: Source, encoding: str, found: layout.Layout) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Line numbers and texts, without blank lines and headers."""
    with source.open(encoding) as stream:
        lines = found.lines(stream)
        while chunk := list(itertools.islice(lines, _CHUNK_LINES)):
            numbers, texts = zip(*chunk, strict=True)
            yield pa.array(numbers, pa.int64()), pa.array(texts, pa.string())
