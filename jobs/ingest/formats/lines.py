"""The lines of a text file, in blocks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass

from evenfeed.jobs.config.settings import Input
from evenfeed.jobs.ingest.formats import limits
from evenfeed.jobs.ingest.formats.sources import Source
from evenfeed.lake.errors import EvenfeedError


@dataclass(frozen=True)
class Block:
    first: int
    """The number of its first line, from 1."""
    lines: list[str]
    last: bool = False
    """The last block holds what follows the last line break: one line, or none."""


def blocks(source: Source, settings: Input) -> Iterator[Block]:
    number, rest = 1, ""
    for text in source.blocks(settings):
        # Files joined end to end have a byte-order mark at the start of each part.
        lines = (rest + text).replace("\n\ufeff", "\n").removeprefix("\ufeff").split("\n")
        if len(lines[0]) > limits.LINE:  # a block is shorter than the limit, so no later line can be past it
            raise EvenfeedError(f"Line {number} of {source} has over {limits.LINE:,} characters. Fix or remove it.")
        rest = lines.pop()
        yield Block(number, lines)
        number += len(lines)
    yield Block(number, [rest] if rest else [], last=True)


def cut_short(source: Source, line: int) -> EvenfeedError:
    return EvenfeedError(
        f"{source} is cut short: it stops in the middle of line {line}. Deliver it again. If it is whole, end "
        "that line with a line break."
    )


def empty(source: Source) -> EvenfeedError:
    return EvenfeedError(f"{source} is empty: it has no rows. Deliver it again, or remove it.")
