"""The saved simulated workspace, which spares the tests of faults and retention three nights of training."""

import hashlib
import json
import tarfile

import pyarrow.dataset as ds
from make_fixture import FIXTURES
from support import write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.lake.schemas import TABLES, TIME
from evenfeed.lake.store import FORMAT_VERSION


def unpack(home, version=FORMAT_VERSION):
    with tarfile.open(FIXTURES / f"simulated-workspace-v{version}.tar.xz") as archive:
        archive.extractall(home, filter="data")
    return Workspace.open(home)


def next_day(workspace, folder):
    """The logs of the workspace's last day, 5 March, moved to the 6th."""
    for path in (workspace.landing / "2025-03-05").iterdir():
        text = path.read_text().replace("3/5/2025", "3/6/2025").replace("2025-03-05", "2025-03-06")
        write(folder / path.name, text.splitlines())
    return folder


def contents(home):
    """The rows of each folder of each table, read as plain Parquet, without the times and names of the run."""
    found = {}
    for name, table in TABLES.items():
        columns = [field.name for field in table.schema if (field.name, field.type) != ("made_at", TIME)]
        for folder in (home / "lake").glob(f"{name}/day=*" if table.daily else name) if name != "steps" else ():
            parts = [ds.dataset(path, table.schema).to_table(columns) for path in folder.glob("*.parquet")]
            found[name, folder.name] = sorted(repr(row) for part in parts for row in part.to_pylist())
    return found


def debris(home):
    """What a dead process can leave. A folder that was just replaced waits a few seconds for its readers."""
    staged = [path for path in home.glob("lake/_staging/*") if not path.name.startswith(("sweep", "retired-"))]
    return [*staged, *home.glob("lake/_pending"), *home.glob("*/.*")]


def exported(workspace):
    """The export's lines by reader, as a site reads them."""
    manifest = json.loads((workspace.export / "current.json").read_text())
    content = (workspace.export / manifest["file"]).read_bytes()
    assert hashlib.sha256(content).hexdigest() == manifest["sha256"]
    return {line["user_id"]: line for line in map(json.loads, content.splitlines())}
