"""Time Evenfeed and each baseline in one run. Prints a table, and writes build/bench.json."""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import delivery, ingest, nights, predicting, refresh, scoring, takedown, training
from benchmarks.logs import BUILD, Logs
from evenfeed.cli.output import show
from evenfeed.jobs.simulate import simulate


def _sample(mind: Path | None) -> Logs:
    """Without MIND, as many simulated impressions over as many articles."""
    if mind:
        return Logs("mind", mind.absolute())
    folder = BUILD / "logs" / "sample"
    if not folder.exists():
        simulate(folder, days=6, impressions=5000, readers=4700, articles=51_000)
    return Logs("simulated", folder)


def main() -> None:
    groups = {
        "b32": lambda: training.at_batch_32(_sample(given.mind)),
        "train": lambda: training.at_our_batching(Logs.shaped("small"), given.against_32),
        "evaluate": lambda: training.evaluation(Logs.shaped("small")),
        "score": lambda: scoring.scoring(Logs.shaped("small")),
        "ingest": lambda: ingest.mind_lines(Logs.shaped("large")),
        "events": lambda: ingest.event_rows(*given.size),
        "refresh": lambda: refresh.refreshes(*given.size),
        "takedown": lambda: takedown.takedowns(*given.size),
        "redis": lambda: delivery.deliveries(*given.size),
        "night": nights.small_night,
        "run": lambda: nights.first_run(_sample(given.mind)),
        "demo": nights.demo,
        "rank": predicting.one_call,
        "predict": predicting.many_impressions,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mind", type=Path, help="a folder of MIND's files, for `b32` and `run`")
    parser.add_argument("--only", nargs="+", choices=groups, default=list(groups))
    parser.add_argument("--against-32", action="store_true", help="also train at batch 32, to compare the AUC")
    parser.add_argument(
        "--size",
        type=int,
        nargs=1,
        default=[],
        help="the rows of events, or the readers of refresh, takedown and redis",
    )
    given = parser.parse_args()

    rows = []
    for name in given.only:
        for row in groups[name]():
            print(f"{row.name}: {row.ratio:.2f}x", file=sys.stderr, flush=True)
            rows.append(asdict(row) | {"ratio": row.ratio})
    columns = ["name", "ours", "baseline", "unit", "ratio", "note"]
    show(
        columns,
        ([round(row[name], 2) if isinstance(row[name], float) else row[name] for name in columns] for row in rows),
    )
    BUILD.with_suffix(".json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
