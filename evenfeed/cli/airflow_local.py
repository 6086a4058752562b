"""Airflow on this machine: its secrets, its configuration and its processes, all under WORKSPACE/airflow."""

import base64
import json
import os
import re
import secrets
import socket
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from importlib.resources import files as package_files
from pathlib import Path

from filelock import Timeout

from evenfeed.cli.airflow_api import USER, Api
from evenfeed.cli.processes import Processes, supervised
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.runtime import progress
from evenfeed.jobs.runtime.java import java_home
from evenfeed.lake import files
from evenfeed.lake.errors import EvenfeedError

HOST = "127.0.0.1"
_AIRFLOW = [sys.executable, "-m", "airflow"]
_START_SECONDS = 300
# Airflow writes its folder into these at its first start. The log folders are no evidence: people do move those.
_FIRST_FOLDER = [
    re.compile(rb"^dags_folder *= *(/.*)/airflow/dags\s*$", re.MULTILINE),
    re.compile(rb"^plugins_folder *= *(/.*)/airflow/plugins\s*$", re.MULTILINE),
    re.compile(rb"^sql_alchemy_conn *= *sqlite:///(/.*)/airflow/airflow\.db\s*$", re.MULTILINE),
]


@contextmanager
def running(
    workspace: Workspace, overrides: Sequence[str], port: int, database: str | None = None
) -> Iterator[tuple[Api, Processes]]:
    """Airflow with the DAGs loaded and the pool created, until the block ends."""
    folder = workspace.home / "airflow"
    folder.mkdir(mode=0o700, exist_ok=True)
    java_home()
    with ExitStack() as stack:
        try:
            stack.enter_context(files.lock(folder / "up.lock").acquire(timeout=0))
        except Timeout:
            raise EvenfeedError(f"Airflow is already running for {workspace.home}. Stop it first.") from None
        if (free := free_port(port)) is None:
            raise EvenfeedError(f"Port {port} is in use, or needs privileges. Name another with --port.")
        _follow_workspace(folder / "airflow.cfg", workspace.home)
        api = Api(f"http://{HOST}:{free}", _secrets(folder / "passwords.json", USER)[USER])
        processes = stack.enter_context(supervised(folder, _environment(workspace, overrides, free, database)))
        started = datetime.now(UTC)
        with progress.working("Starting Airflow"):
            processes.run("migrate", [*_AIRFLOW, "db", "migrate"])
            processes.start("api-server", [*_AIRFLOW, "api-server"])
            processes.start("dag-processor", [*_AIRFLOW, "dag-processor"])
            # Their log servers would listen on every interface. Here the logs are read from disk.
            for name in ("scheduler", "triggerer"):
                processes.start(name, [*_AIRFLOW, name, "--skip-serve-logs"])
            processes.wait_until(api.log_in, "Airflow's API", _START_SECONDS)
            api.ensure_pool(workspace.settings.airflow.gpu_pool)
            processes.wait_until(lambda: _is_ready(api, started), "the DAGs and the scheduler", _START_SECONDS)
        yield api, processes


def free_port(wanted: int) -> int | None:
    """That port, or any for 0. None if it cannot be had."""
    try:
        with socket.create_server((HOST, wanted)) as probe:
            return probe.getsockname()[1]
    except OSError:
        return None


def _is_ready(api: Api, started: datetime) -> bool:
    """Tell whether the DAGs and the scheduler are ready. What an earlier start left in the database does not count."""
    for error in api.get("importErrors")["import_errors"]:
        if datetime.fromisoformat(error["timestamp"]) > started:
            raise EvenfeedError(f"{error['filename']} does not load: {error['stack_trace'].strip().splitlines()[-1]}")
    return api.has_dags(parsed_after=started) and api.get("monitor/health")["scheduler"]["status"] == "healthy"


def _secrets(path: Path, *names: str) -> dict[str, str]:
    """Made on first use, and readable by the owner alone."""
    if not path.exists():
        sizes = {USER: 15, "fernet": 32}
        made = {name: base64.urlsafe_b64encode(secrets.token_bytes(sizes.get(name, 64))).decode() for name in names}
        files.write_text(path, json.dumps(made) + "\n", mode=0o600)
    return json.loads(path.read_text(encoding="utf-8"))


def _follow_workspace(config: Path, home: Path) -> None:
    """Point each path that `config` has inside the workspace's former folder at `home`. All else stays as it is."""
    if not config.exists():
        return
    text = config.read_bytes()
    former, current = _former_home(text), os.fsencode(home).replace(b"%", b"%%")
    if former is None or former == current:
        return
    # A path stands alone, in a list, in quotes or in a URL. `/srv/site-2` and `/mnt/srv/site` are not in `/srv/site`.
    path = re.compile(rb"""(?:(?<=[\s=,"'])|(?<=://)|(?<=:///))""" + re.escape(former) + rb"""(?=[/,"']|\s*$)""", re.M)
    with files.replacing(config, 0o600) as draft:
        draft.write_bytes(path.sub(lambda _: current, text))


def _former_home(text: bytes) -> bytes | None:
    """Return the workspace that Airflow wrote this file for. Two options must agree, since one may be set by hand."""
    homes = Counter(found[1] for pattern in _FIRST_FOLDER if (found := pattern.search(text)))
    return next((home for home, count in homes.items() if count > 1), None)


def _environment(workspace: Workspace, overrides: Sequence[str], port: int, database: str | None) -> dict[str, str]:
    folder = workspace.home / "airflow"
    keys = _secrets(folder / "keys.json", "fernet", "jwt", "api")
    options = {
        "core.dags_folder": package_files("evenfeed.dags"),
        "core.load_examples": False,
        "core.dags_are_paused_at_creation": False,
        "core.default_timezone": workspace.settings.timezone,
        "core.parallelism": 4,
        "core.fernet_key": keys["fernet"],
        "core.simple_auth_manager_passwords_file": folder / "passwords.json",
        "database.sql_alchemy_conn": database or f"sqlite:///{folder / 'airflow.db'}",
        "api.host": HOST,
        "api.port": port,
        "api.base_url": f"http://{HOST}:{port}",
        "api.instance_name": "Evenfeed",
        "api.secret_key": keys["api"],
        "api.enable_swagger_ui": False,  # it loads scripts from the network
        "api_auth.jwt_secret": keys["jwt"],
        "dag_processor.parsing_processes": 1,
        "dag_processor.min_file_process_interval": 60,
        # A night is a dozen tasks in a row, and each would wait out this sleep twice.
        "scheduler.scheduler_idle_sleep_time": 0.3,
        # Tasks that a stop cut short are picked up soon after the next start.
        "scheduler.orphaned_tasks_check_interval": 30,
    }
    # The shell may be set up for another Airflow, whose database must not be touched.
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW__", "AIRFLOW_CONFIG"))}
    direct = ",".join(filter(None, [HOST, os.environ.get("no_proxy") or os.environ.get("NO_PROXY")]))
    return {
        **kept,
        **{f"AIRFLOW__{name.upper().replace('.', '__')}": str(value) for name, value in options.items()},
        "AIRFLOW_HOME": str(folder),
        "EVENFEED_HOME": str(workspace.home),
        "EVENFEED_SET": json.dumps(list(overrides)),
        "no_proxy": direct,
    }
