"""What Airflow adds to a night: `evenfeed demo` against `evenfeed run`, on the same simulated logs and settings.

Run it on a quiet machine, as `python -m benchmarks.airflow_overhead`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import command_seconds
from evenfeed.jobs.config.workspace import SETTINGS_FILE, Workspace


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        scheduled, plain = Path(folder, "demo"), Path(folder, "run")
        demo = command_seconds("demo", "--home", scheduled, "--port", "0")
        plain.mkdir()
        shutil.copy(scheduled / SETTINGS_FILE, plain)
        run = command_seconds("run", scheduled / "landing", "--home", plain)
        lakes = [Workspace.open(home).lake for home in (scheduled, plain)]
        first, second = (
            lake.read("recommendations").sort_by([(key, "ascending") for key in ("day", "user_id", "rank")])
            for lake in lakes
        )
        nights = len(lakes[0].days("recommendations"))
    print(f"{nights} simulated nights on {os.cpu_count()} cores")
    print(f"evenfeed demo      {demo:6.1f} s")
    print(f"evenfeed run       {run:6.1f} s")
    print(f"overhead a night   {(demo - run) / nights:6.1f} s, with its share of starting and stopping Airflow")
    if not first.equals(second):
        sys.exit("The two runs wrote different lists.")


if __name__ == "__main__":
    main()
