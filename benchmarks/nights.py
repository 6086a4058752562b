"""Whole commands, each beside the same in version 0.1.0."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.age import BRIEFLY
from benchmarks.commands import CHECKOUT, Cost, evenfeed, release
from benchmarks.logs import BUILD, Logs, Row
from evenfeed.jobs.simulate import simulate

_NIGHTS = 3


def _beside_release(name: str, note: str, *commands: list[object]) -> Iterator[Row]:
    """Run these in a new workspace, and time the last."""

    def cost(code: Path) -> Cost:
        with tempfile.TemporaryDirectory(dir=BUILD) as home:
            return [evenfeed(*command, "--home", home, code=code) for command in commands][-1]

    ours, theirs = map(cost, (CHECKOUT, release()))
    yield Row(name, ours.seconds, theirs.seconds, "s", f"{note}; the baseline is 0.1.0")
    yield Row(f"{name}-cpu", ours.cpu_seconds, theirs.cpu_seconds, "s", "the same in CPU time, of all its processes")


def small_night() -> Iterator[Row]:
    """200 impressions, so nearly all fixed cost."""
    logs, flags = BUILD / "logs" / "small-night", [flag for setting in BRIEFLY for flag in ("--set", setting)]
    shutil.rmtree(logs, ignore_errors=True)
    *days, last = simulate(logs, days=_NIGHTS, impressions=_NIGHTS * 200, readers=600, articles=_NIGHTS * 100)
    return _beside_release("night", f"`evenfeed run` of night {_NIGHTS}", ["run", *days, *flags], ["run", last, *flags])


def first_run(logs: Logs) -> Iterator[Row]:
    return _beside_release("run", f"`evenfeed run` of the {logs.name} sample, with the defaults", ["run", logs.folder])


def demo() -> Iterator[Row]:
    return _beside_release("demo", "`evenfeed demo`", ["demo", "--port", 0])
