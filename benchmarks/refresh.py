"""A refresh beside the night's scoring, for many readers of whom a few have come since.

python -m benchmarks.refresh --home DIR --readers 1000000
"""

import argparse
from datetime import timedelta
from functools import partial
from pathlib import Path

from benchmarks.logs import seconds
from evenfeed.cli.output import show
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.quality import gate
from evenfeed.jobs.schedule import night
from evenfeed.jobs.schedule.refresh import refresh
from evenfeed.jobs.simulate import simulate

_BRIEFLY = ["train.max_clicks=5000", "train.max_holdout=1000", "balance.classifier=none"] + [
    f"{section}.{setting}" for section in ("sentirec", "lstur") for setting in ("epochs=1", "pretraining_epochs=0")
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, required=True, help="a new workspace")
    parser.add_argument("--readers", type=int, default=1_000_000, help="about how many get a list")
    given = parser.parse_args()

    # The last of three days gives the refreshes their logs, so a third of the simulated readers come only then.
    site, everyone = Workspace.open_or_create(given.home, _BRIEFLY), int(1.4 * given.readers)
    simulate(given.home / "logs", days=3, impressions=int(1.2 * everyone), readers=everyone, articles=13_000)
    ingest(site, [given.home / "logs"])
    first, day, _ = site.lake.days("impressions")
    for one in (first, day):
        gate.check(site, one)
    night.retrain(site, day)
    assert site.registry.champion(day)
    night.publish(site, day)  # so that no title is left to encode, on either side
    site = Workspace.open(site.home, [*_BRIEFLY, "seed=1"])
    nightly = seconds(partial(night.publish, site, day, again=True))
    rows = [["night", site.lake.dataset("readers", [day]).count_rows(), round(nightly, 1), 1]]
    for hour in (6, 7, 8):
        taken = seconds(partial(refresh, site, at=site.end_of(day) + timedelta(hours=hour)))
        rows.append(
            [f"{hour}:00", site.lake.read("refreshes")["readers"][-1], round(taken, 1), round(taken / nightly, 2)]
        )
    show(["lists as of", "readers", "seconds", "share of the night's"], rows)
    tables = (["recommendations", "spares"], ["offers"])
    sizes = [
        sum(path.stat().st_size for table in some for path in site.lake.paths(table, [day + ONE_DAY]))
        for some in tables
    ]
    print(f"One refresh stores {sizes[1] / 3 / sizes[0]:.0%} of the bytes of the night's lists.")


if __name__ == "__main__":
    main()
