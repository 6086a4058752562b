"""Where the workspace is, for processes that Airflow starts."""

import json
import os
from pathlib import Path

from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.errors import EvenfeedError


def workspace() -> Workspace:
    """The one named by EVENFEED_HOME. EVENFEED_SET may hold a JSON list of KEY=VALUE settings."""
    if not os.environ.get("EVENFEED_HOME"):
        raise EvenfeedError("Set EVENFEED_HOME to the workspace's folder, in every Airflow process.")
    return Workspace.open(Path(os.environ["EVENFEED_HOME"]), json.loads(os.environ.get("EVENFEED_SET", "[]")))
