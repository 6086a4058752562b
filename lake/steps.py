"""The record of finished steps: what each one read, wrote and concluded."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from typing import Any

from evenfeed.lake.store import Lake

Result = dict[str, Any]


def records(lake: Lake, day: date) -> dict[str, dict[str, Any]]:
    """The night's rows of the `steps` table, by step."""
    with lake.lock(f"steps-{day}"):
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
) -> Result:
    """Do `work` unless it is already done with the same `inputs`, and its `outputs` stand as it left them.

    A step has one runner at a time, and counts as done only after its last table is published.
    """
    described = json.dumps(inputs, sort_keys=True, default=str)

    def written() -> str:
        stamps = " ".join(lake.stamp(table, [when]) for table, when in outputs)
        return hashlib.sha256(stamps.encode()).hexdigest()[:16]

    with lake.in_use(), lake.lock(f"step-{step}-{day}"):
        record = records(lake, day).get(step)
        if force or not record or (record["inputs"], record["outputs"]) != (described, written()):
            started = time.perf_counter()
            record = {"step": step, "inputs": described, "result": json.dumps(work(), default=str)}
            record["outputs"] = written()
            record["seconds"] = time.perf_counter() - started
            record["finished_at"] = datetime.now(UTC)
            with lake.lock(f"steps-{day}"):
                lake.write("steps", list((records(lake, day) | {step: record}).values()), day)
        return json.loads(record["result"])
