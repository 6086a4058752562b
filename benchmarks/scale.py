"""Each step's time and peak memory, from a week of simulated text to one night's lists, with default settings.

python -m benchmarks.scale tenth large
"""

import argparse
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.logs import BUILD, SHAPES, Logs
from evenfeed.cli.output import show

EVENFEED = Path(sys.executable).with_name("evenfeed")


def measured(*arguments: object) -> tuple[float, float]:
    """The command's seconds, and the peak GB of all its processes together, with shared pages counted once."""
    started, peak = time.perf_counter(), 0
    with psutil.Popen([EVENFEED, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(
                    peak, sum(one.memory_full_info().pss for one in [process, *process.children(recursive=True)])
                )
            with suppress(psutil.TimeoutExpired):
                process.wait(1)
    if process.returncode:
        sys.exit(f"evenfeed {arguments[0]} failed")
    return time.perf_counter() - started, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="+", choices=SHAPES)
    rows = []
    for shape in parser.parse_args().shapes:
        logs, home = Logs.shaped(shape).folder, BUILD / "scale" / shape
        shutil.rmtree(home, ignore_errors=True)
        steps = {
            "ingest, 7 days": [["ingest", logs]],
            "check, 7 days": [["check", "--day", day.name] for day in sorted(logs.iterdir())],
            "samples, 7 days": [["samples"]],
            "train": [["train"]],
            "promote, with 7 backtests": [["promote"]],
            "score": [["score"]],
            "report": [["report"]],
            "query most-exposed": [["query", "most-exposed"]],
            "recommend": [["recommend", "U1000"]],
            "--help": [["run", "--help"]],
        }
        for step, commands in steps.items():
            times, peaks = zip(*(measured(*command, "--home", home) for command in commands), strict=True)
            rows.append([shape, step, round(sum(times), 2), round(max(peaks), 2)])
            print(*rows[-1], file=sys.stderr, flush=True)
    show(["shape", "step", "seconds", "peak GB"], rows)


if __name__ == "__main__":
    main()
