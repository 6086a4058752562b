"""What the tests of the DAGs share: simulated days to deliver, a notifier, and a comparison of two lakes."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import date, timedelta
from importlib.resources import files
from pathlib import Path
from types import SimpleNamespace

from support import SMALL, rows

from evenfeed.jobs.config.workspace import Workspace, create
from evenfeed.jobs.simulate import simulate
from evenfeed.lake.schemas import TABLES

DAYS = [date(2025, 3, 3) + timedelta(days=number) for number in range(5)]
QUICK = [*SMALL, "airflow.retry_seconds=0", "airflow.poll_seconds=2"]

# These say when and from which path, which differ between any two workspaces.
_AUDIT_TABLES = {"steps", "landed", "acceptances"}
_AUDIT_COLUMNS = {"source", "sequence"}


def new_site(home, *overrides):
    """A workspace whose settings file has the quick settings, so that every process finds them."""
    create(home, [*QUICK, *overrides])
    return Workspace.open(home)


def simulated_days(folder, days):
    simulate(folder, days=days, impressions=500 * days, readers=200, articles=100 * days, start=DAYS[0])
    return folder


def deliver(logs, workspace, day, corrupt=False, marker=True):
    """Copy a day's folder into landing/. In a corrupt day every second line is cut short."""
    folder = Path(shutil.copytree(logs / str(day), workspace.landing / str(day), copy_function=shutil.copy))
    if corrupt:
        lines = (folder / "behaviors.tsv").read_text().splitlines()
        (folder / "behaviors.tsv").write_text("".join(f"{x[:30] if n % 2 else x}\n" for n, x in enumerate(lines)))
    if marker:
        (folder / "_SUCCESS").touch()
    return folder


def tables(workspace):
    """Every table's rows in a fixed order, without the audit columns."""
    return {
        name: sorted(
            map(
                repr, workspace.lake.read(name, columns=sorted({*table.full_schema.names} - _AUDIT_COLUMNS)).to_pylist()
            )
        )
        for name, table in TABLES.items()
        if name not in _AUDIT_TABLES
    }


def differences(workspace, other):
    """For each table that differs, a few rows that only one side has."""
    ours, theirs = tables(workspace), tables(other)
    return {name: sorted({*ours[name]} ^ {*theirs[name]})[:4] for name in ours if ours[name] != theirs[name]}


def outcomes(workspace):
    found = rows(workspace, "SELECT day, result FROM steps WHERE step = 'retraining' ORDER BY day")
    return {day: json.loads(result)["outcome"] for day, result in found}


def notifier_settings(path):
    return ["airflow.notifier=file_notifier.FileNotifier", f"airflow.notifier_args.path={path}"]


def environment(folder, home):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
    return inherited | {
        "AIRFLOW_HOME": str(folder),
        "AIRFLOW__CORE__DAGS_FOLDER": str(files("evenfeed.dags")),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "EVENFEED_HOME": str(home),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])),
    }


@contextmanager
def dag_runs(folder, site):
    """A function that runs one DAG under `dag.test()`, on that site or on another, and returns how it went."""
    alerts, command = folder / "alerts.txt", [sys.executable, Path(__file__).with_name("dag_runner.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=environment(folder / "airflow", site.home), **pipes) as runner:

        def run(dag, day=None, *overrides, dated=None, on=site, **conf):
            alerts.write_text("")
            settings = json.dumps([*QUICK, *notifier_settings(alerts), *overrides])
            request = {
                "dag": f"evenfeed_{dag}",
                "logical_date": dated,
                "conf": conf | ({"day": str(day)} if day else {}),
                "environment": {"EVENFEED_SET": settings, "EVENFEED_HOME": str(on.home)},
            }
            print(json.dumps(request), file=runner.stdin, flush=True)
            return SimpleNamespace(**json.loads(runner.stdout.readline()), alerts=alerts.read_text().splitlines())

        yield run
