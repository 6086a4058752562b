"""Where the workspace is, for processes that Airflow starts."""

import json
import os
from pathlib import Path

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import Workspace, read_settings
from evenfeed.lake.errors import EvenfeedError


def home() -> Path:
    if not os.environ.get("EVENFEED_HOME"):
        raise EvenfeedError("Set EVENFEED_HOME to the workspace's folder, in every Airflow process.")
    return Path(os.environ["EVENFEED_HOME"]).expanduser().resolve()


def workspace() -> Workspace:
    """Open the workspace, for a task."""
    return Workspace.open(home(), _overrides())


def site_settings() -> Settings:
    """Read the settings alone. A DAG file is parsed every minute, and must not touch the lake."""
    return read_settings(home(), _overrides())


def _overrides() -> list[str]:
    """EVENFEED_SET may hold a JSON list of KEY=VALUE settings."""
    return json.loads(os.environ.get("EVENFEED_SET", "[]"))
