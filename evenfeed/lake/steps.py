"""The record of finished steps: what each one read, wrote and concluded."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import UTC, date, datetime
from typing import Any

from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import Lake

Result = dict[str, Any]


def records(lake: Lake, day: date) -> dict[str, dict[str, Any]]:
    """The night's rows of the `steps` table, by step."""
    with lake.held_still():
        return {row["step"]: row for row in lake.read("steps", [day]).to_pylist()}


def result(lake: Lake, step: str, day: date) -> Result | None:
    """What a step concluded, or None if it has not finished for that day."""
    record = records(lake, day).get(step)
    return json.loads(record["result"]) if record else None


def run(
    lake: Lake,
    step: str,
    day: date,
    work: Callable[[], Result],
    *,
    inputs: Mapping[str, Any],
    outputs: Sequence[tuple[str, date]] = (),
    force: bool = False,
    publishing: Callable[[], AbstractContextManager[Lake]] | None = None,
) -> Result:
    """Do `work` unless it is already done with the same `inputs`, and its `outputs` stand as it left them.

    A step has one runner at a time, and counts as done only after its last table is published. A step whose tables
    and record must change together gives `publishing`, which makes the draft that holds those tables.
    """
    described = json.dumps(inputs, sort_keys=True, default=str)
    with lake.in_use(), lake.lock(f"step-{step}-{day}"):
        done = records(lake, day).get(step)
        if done and not force and (done["inputs"], done["outputs"]) == (described, _written(lake, outputs)):
            return json.loads(done["result"])
        started = time.perf_counter()
        record: dict[str, Any] = {"step": step, "inputs": described, "result": json.dumps(work(), default=str)}
        with publishing() if publishing else nullcontext(lake) as target:
            record["outputs"] = _written(target, outputs)
            record["seconds"] = time.perf_counter() - started
            record["finished_at"] = datetime.now(UTC)
            target.update("steps", lambda rows: [*{row["step"]: row for row in [*rows, record]}.values()], day)
        return json.loads(record["result"])


def _written(lake: Lake, outputs: Sequence[tuple[str, date]]) -> str | None:
    """A short text that changes whenever these days are published again. None if a file of theirs is damaged."""
    try:
        for table, day in outputs:
            lake.paths(table, [day])
    except EvenfeedError:
        return None
    stamps = " ".join(lake.stamp(table, [day]) for table, day in outputs)
    return hashlib.sha256(stamps.encode()).hexdigest()[:16]
