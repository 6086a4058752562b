"""Reading logs with the pipeline's own ingest, into a lake of their own."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from evenfeed.jobs.ingest.job import ingest, require_usable
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.branches import branch
from evenfeed.lake.errors import EvenfeedError

log = logging.getLogger(__name__)


def ingest_aside(workspace: Workspace, paths: Sequence[Path], root: Path, *shared: str) -> Workspace:
    """The workspace, on a lake at `root` that holds these files and the `shared` tables. The forgotten stay out."""
    side = replace(workspace, lake=branch(workspace.lake, root, ["forgotten", *shared]))
    receipts = ingest(side, paths)
    require_usable(receipts)
    for one in receipts:
        if one.rejected:
            log.warning("%d lines of %s are left out. %s.", one.rejected, one.source, one.first_reject)
    if not side.lake.days("impressions"):
        raise EvenfeedError(f"There are no impressions in {', '.join(map(str, paths))}. Name the logs too.")
    return side
