"""Finding delivered files, and opening them whether they are packed or not."""

import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import IO, Any

from evenfeed.jobs.config.settings import Input
from evenfeed.jobs.ingest.formats import limits
from evenfeed.lake.errors import EvenfeedError

_DATA_NAME = re.compile(r"\.(tsv|tab|csv|txt|jsonl|ndjson|json|parquet|pq)(\.gz)?$|\.zip$", re.IGNORECASE)
# Notes and manifests have these endings too, so the rest of the name must speak for the file.
_MAY_BE_A_NOTE = re.compile(r"\.(txt|json)$", re.IGNORECASE)
_NAMED_KIND = re.compile(r"behaviou?rs|news|article|event|impression|click|view|^part-", re.IGNORECASE)
_NEVER_DATA = re.compile(r"\.(vec|md|done|toml|html)$|^(readme|licen[cs]e|_)", re.IGNORECASE)
_SIGNATURES = {
    b"PAR1": "Parquet",
    b"\x1f\x8b": "gzip",
    b"PK\x03\x04": "a zip file or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"%PDF": "a PDF",
    b"<!doctype": "a web page",
    b"<html": "a web page",
    b"<?xml": "XML",
    b"version https://git-lfs": "a Git LFS pointer",
}
_BLOCK = 2**21


@dataclass(frozen=True)
class Source:
    path: Path
    member: str | None = None
    """The name inside a zip file."""

    def __str__(self) -> str:
        # A file name need not be valid text, and the lake's columns must be.
        return (f"{self.path}/{self.member}" if self.member else str(self.path)).encode(errors="replace").decode()

    @property
    def named_day(self) -> date | None:
        """A YYYY-MM-DD in the name of the file, or else of its folder."""
        for name in reversed(Path(str(self)).parts[-2:]):
            if found := re.search(r"\d{4}-\d\d-\d\d", name):
                with suppress(ValueError):
                    return date.fromisoformat(found[0])
        return None

    @property
    def suffix(self) -> str:
        """The ending that names the format, under any .gz."""
        return Path(str(self).lower().removesuffix(".gz")).suffix

    @property
    def packed(self) -> bool:
        return self.member is not None or str(self).lower().endswith(".gz")

    def damaged(self, cause: object) -> EvenfeedError:
        return EvenfeedError(f"{self} is damaged or cut short ({cause}). Deliver it again.")

    def require_size(self, unpacked: int, settings: Input) -> None:
        if unpacked > settings.max_file_gb * 1e9:
            raise EvenfeedError(f"{self} holds over {settings.max_file_gb:g} GB. Split it, or raise input.max_file_gb.")
        self.require_plausible(unpacked)

    def require_plausible(self, unpacked: int) -> None:
        if unpacked > max(limits.ALWAYS_UNPACKED, limits.UNPACKING * self.path.stat().st_size):
            raise EvenfeedError(
                f"{self} unpacks to over {limits.UNPACKING} times its size, which logs do not. "
                "If it is sound, deliver it unpacked."
            )

    @contextmanager
    def open(self, settings: Input) -> Iterator[IO[bytes]]:
        """The file's bytes, unpacked."""
        try:
            with ExitStack() as stack:
                stream: Any = self._open_member(stack, settings) if self.member else self.path.open("rb")
                stack.enter_context(stream)
                self.require_size(self.path.stat().st_size, settings)
                if str(self).lower().endswith(".gz"):
                    stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
                yield stream
        except (EOFError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            raise self.damaged(str(error) or "it ends early") from None

    def _open_member(self, stack: ExitStack, settings: Input) -> IO[bytes]:
        archive = stack.enter_context(zipfile.ZipFile(self.path))
        member = archive.getinfo(str(self.member))
        self.require_size(member.file_size, settings)
        try:
            return archive.open(member)
        except (RuntimeError, ValueError, OSError):
            raise EvenfeedError(f"{self} is damaged, has a password or is packed in a rare way. Unpack it.") from None

    def blocks(self, settings: Input) -> Iterator[str]:
        """The text, a few megabytes at a time, with every line ending as a line feed."""
        encoding, size = settings.encoding, 0
        with self.open(settings) as stream:
            self._require_text(stream.read(32))
            stream.seek(0)
            text = io.TextIOWrapper(stream, encoding)
            try:
                while block := text.read(_BLOCK):
                    size += len(block)
                    self.require_size(size, settings)
                    if "\0" in block:
                        raise EvenfeedError(
                            f"{self} is damaged or is not text: it holds zero bytes. "
                            "If it is UTF-16, add --set input.encoding=utf-16-le."
                        )
                    yield block
            except UnicodeError as error:
                raise EvenfeedError(
                    f"{self} is not {encoding} text ({getattr(error, 'reason', error)}). "
                    "Name its encoding, as in --set input.encoding=cp1252 or utf-16."
                ) from None

    def _require_text(self, start: bytes) -> None:
        for signature, what in _SIGNATURES.items():
            if start.lower().startswith(signature.lower()):
                raise EvenfeedError(
                    f"{self} is {what}, not what its name says. Give it the right ending, or save it as CSV."
                )


def full_path(path: Path) -> Path:
    """The absolute path, the same from any working folder. A link to a file keeps its own name."""
    path = path.expanduser()
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def file_of(source: str) -> Path | None:
    """The file that a delivery's `source` names, if it is there. A member of a zip file is named by both."""
    return next((part for part in [Path(source), *Path(source).parents] if part.is_file()), None)


def find(paths: Sequence[Path]) -> list[Source]:
    """The files named, and the data files under the folders named, in a fixed order."""
    found: list[Source] = []
    for path in map(full_path, paths):
        if not path.exists():
            raise EvenfeedError(f"{path} does not exist.")
        if not (path.is_dir() or path.is_file()):
            raise EvenfeedError(f"{path} is not a file or a folder. Save it as a file first.")
        inside = sorted(file for file in path.rglob("*") if file.is_file() and is_data(file.relative_to(path)))
        for file in inside if path.is_dir() else [path]:
            found += _members(file) if file.suffix.lower() == ".zip" else [Source(file)]
    return list(dict.fromkeys(found))


def passed_over(paths: Sequence[Path]) -> list[Path]:
    """The files under these folders that `find` leaves out, though they could be meant as data."""
    return [
        file
        for path in map(full_path, paths)
        for file in sorted(path.rglob("*"))
        if file.is_file()
        and not (is_data(relative := file.relative_to(path)) or _is_hidden(relative) or _NEVER_DATA.search(file.name))
    ]


def _is_hidden(relative: Path) -> bool:
    return any(part.startswith((".", "__MACOSX", "_temporary", "~$")) for part in relative.parts)


def is_data(relative: Path) -> bool:
    note = _MAY_BE_A_NOTE.search(relative.name) and not _NAMED_KIND.search(relative.name)
    return bool(_DATA_NAME.search(relative.name)) and not _is_hidden(relative) and not note


def _members(path: Path) -> list[Source]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in sorted(archive.namelist()) if is_data(Path(name)) and not name.endswith("/")]
            Source(path).require_plausible(sum(archive.getinfo(name).file_size for name in names))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        raise EvenfeedError(f"{path} is not a zip file, or is cut short. Deliver it again.") from None
    if not names:
        raise EvenfeedError(f"{path} holds no CSV, TSV, JSON Lines or Parquet file. Deliver it again, or remove it.")
    return [Source(path, name) for name in names]
