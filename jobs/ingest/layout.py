"""Telling MIND's two files apart, and undoing what a spreadsheet or an editor did to them."""

import csv
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from evenfeed.lake.errors import EvenfeedError

Kind = Literal["behaviors", "news"]

# MIND's columns in their order, each with the names that a header may give it.
_COLUMNS: dict[Kind, list[set[str]]] = {
    "behaviors": [
        {"impressionid", "impression", "impid", "imprid", "id"},
        {"userid", "user", "uid"},
        {"time", "timestamp", "datetime"},
        {"history", "clickhistory", "userclickhistory"},
        {"impressions", "candidates", "impressionnews", "impressionlog"},
    ],
    "news": [
        {"newsid", "id", "nid", "itemid", "articleid"},
        {"category", "vertical"},
        {"subcategory", "subvertical"},
        {"title", "headline"},
        {"abstract"},
        {"url"},
    ],
}
_NEEDED: dict[Kind, tuple[int, ...]] = {"behaviors": (0, 1, 2, 3, 4), "news": (0, 3)}
_TIME = re.compile(r"\s*\d{1,4}[/.-]\d{1,2}[/.-]\d{1,4}[ T]+\d{1,2}:\d\d")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')
_BREAKS = str.maketrans("\t\n", "  ")
_TITLE_LINES = 10

csv.field_size_limit(2**24)


@dataclass(frozen=True)
class Layout:
    kind: Kind
    separator: str
    quoted: bool
    header_line: int = 0
    """How many lines that are not blank come before the data."""
    columns: tuple[int | None, ...] | None = None
    """Where each of MIND's columns stands, if a header puts them in another order."""

    def lines(self, stream: Iterable[str]) -> Iterator[tuple[int, str]]:
        """Each record's line number, and its text in MIND's form: tab-separated and unquoted."""
        records = ((number, text) for number, text in self._records(stream) if text and not text.isspace())
        above = [next(records, (0, ""))[1] for _ in range(self.header_line)]
        for number, text in records:
            if above and text == above[-1]:  # files joined end to end repeat their header
                continue
            fields = text.split("\t") if self.columns else []
            if self.columns and len(fields) > max(column or 0 for column in self.columns):
                text = "\t".join("" if column is None else fields[column] for column in self.columns)
            yield number, text

    def _records(self, stream: Iterable[str]) -> Iterator[tuple[int, str]]:
        lines = (line.removeprefix("\ufeff") for line in stream)
        if not self.quoted:
            yield from enumerate((line.rstrip("\n") for line in lines), start=1)
            return
        reader = csv.reader(lines, delimiter=self.separator)
        number = 1
        for fields in reader:
            yield number, "\t".join(field.translate(_BREAKS) for field in fields)
            number = reader.line_num + 1


def detect(name: str, head: list[str], stream: Iterable[str]) -> Layout:
    """The layout of a file, from its first lines that are not blank and, for quoting, from all of them."""
    if not head:
        raise EvenfeedError(f"{name} is empty. Deliver it again, or remove it.")
    if "\0" in head[0]:
        raise EvenfeedError(f"{name} is not text. If it is UTF-16, add --set input.encoding=utf-16-le.")
    separator = max("\t,;|", key=lambda mark: (sum(line.count(mark) >= 3 for line in head), mark == "\t"))
    if 2 * sum(line.count("\t") >= 3 for line in head) >= len(head):
        separator = "\t"
    rows = [text.split("\t") for _, text in Layout("news", separator, quoted=True).lines(head)]
    kind = _kind(name, rows)
    quoted = separator != "\t" or _is_quoted(stream if kind == "news" else head)
    for number, row in enumerate(rows[:_TITLE_LINES], start=1):
        if columns := _header(kind, row):
            in_order = columns == tuple(range(len(columns))) and (kind == "news" or len(row) == len(columns))
            return Layout(kind, separator, quoted, number, None if in_order else columns)
    return Layout(kind, separator, quoted)


def _header(kind: Kind, row: list[str]) -> tuple[int | None, ...] | None:
    names = [re.sub(r"[^a-z]", "", field.lower()) for field in row]
    columns = tuple(next((at for at, name in enumerate(names) if name in known), None) for known in _COLUMNS[kind])
    return columns if all(columns[needed] is not None for needed in _NEEDED[kind]) else None


def _kind(name: str, rows: list[list[str]]) -> Kind:
    for kind in _COLUMNS:
        if any(_header(kind, row) for row in rows[:_TITLE_LINES]):
            return kind
    if any(len(row) >= 5 and _TIME.match(row[2]) for row in rows) or "behavio" in Path(name).name.lower():
        return "behaviors"
    wide = sum(len(row) == 8 for row in rows)
    if 2 * wide > len(rows) or "news" in Path(name).name.lower():
        return "news"
    raise EvenfeedError(
        f"{name} is neither MIND's behaviors.tsv (impression id, reader, time, history, candidates) nor its "
        "news.tsv (id, category, subcategory, title and four more columns). Move it away, or give it a header."
    )


def _is_quoted(lines: Iterable[str]) -> bool:
    """MIND has no quoting. A file has it only if every quote fits CSV's rules, and some field needed them."""
    needed = False
    for line in lines:
        if '"' in line:
            for at, field in enumerate(line.rstrip("\n").split("\t")):
                if '"' in field:
                    if not _QUOTED.fullmatch(field):
                        return False
                    needed = needed or at == 0 or '"' in field[1:-1]
    return needed
