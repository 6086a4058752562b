"""A time zone's offsets from UTC as Spark expressions, taken from Python's `zoneinfo`.

Java has time zone data of its own, which may be older or newer. A row's day must agree with `Workspace.end_of`, so
Spark is never given a zone's name.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

_EPOCH = datetime(1970, 1, 1)
_DAY = 86_400
# 1900 to 2100, in seconds. Only an article's times can lie outside, and they take the offset at the nearer end.
_FIRST, _LAST = -25_567 * _DAY, 47_482 * _DAY
# No zone has changed its offset and changed it back within this time.
_STEP = 3 * _DAY


def instant(clock: str, timezone: str) -> str:
    """SQL for the instant at which the zone's clocks show the column `clock`.

    A time that occurs twice or never takes the offset from before the change, as in Python.
    """
    return f"timestamp_micros(unix_micros({clock}) - 1000000 * {_offset(clock, timezone, on_clock=True)})"


def day(time: str, timezone: str) -> str:
    """SQL for the zone's date at the instant in the column `time`."""
    seconds = f"unix_seconds({time}) + {_offset(time, timezone, on_clock=False)}"
    return f"date_from_unix_date(CAST(floor(({seconds}) / {_DAY}) AS INT))"


def _offset(column: str, timezone: str, on_clock: bool) -> str:
    """SQL for the offset in seconds. Time is cut into spans with at most one change each, so a row needs no search."""
    width, offsets, changes = _spans(ZoneInfo(timezone), on_clock)
    if len(set(offsets)) == 1:
        return f"{offsets[0]}L"
    seconds = f"(least(greatest(unix_seconds({column}), {_FIRST}L), {_LAST}L) - {_FIRST}L)"
    span = f"CAST({seconds} DIV {width} AS INT)"
    return f"get({_array(offsets)}, {span} + if({seconds} < get({_array(changes)}, {span}), 0, 1))"


def _array(values: list[int]) -> str:
    """SQL for a constant array, in a form that Spark parses far sooner than a call of `array`."""
    return f"CAST(split('{','.join(map(str, values))}', ',') AS ARRAY<BIGINT>)"


@cache
def _spans(zone: ZoneInfo, on_clock: bool) -> tuple[int, list[int], list[int]]:
    """The spans' width, the offset as each begins, and when it changes (0 for never), in seconds since `_FIRST`."""

    def offset(seconds: int) -> int:
        if on_clock:
            found = zone.utcoffset(_EPOCH + timedelta(seconds=_FIRST + seconds))
        else:
            found = zone.fromutc((_EPOCH + timedelta(seconds=_FIRST + seconds)).replace(tzinfo=zone)).utcoffset()
        return int(found.total_seconds()) if found else 0

    length = _LAST - _FIRST
    samples = [(at, offset(at)) for at in range(0, length, _STEP)]
    moments = [_change(offset, start, end) for (start, old), (end, new) in pairwise(samples) if old != new]
    width = min((later - earlier for earlier, later in pairwise(moments)), default=length)
    changes = {at // width: at for at in moments}
    spans = range(length // width + 2)
    return width, [offset(span * width - 1) for span in spans], [changes.get(span, 0) for span in spans]


def _change(offset: Callable[[int], int], start: int, end: int) -> int:
    """The first second after `start` that has another offset."""
    old = offset(start)
    while end - start > 1:
        middle = (start + end) // 2
        start, end = (middle, end) if offset(middle) == old else (start, middle)
    return end
