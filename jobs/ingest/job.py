"""The ingest step: every line read is stored, recognised as a duplicate, or kept in `rejects`."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from evenfeed.jobs import progress
from evenfeed.jobs.ingest import sources
from evenfeed.jobs.ingest.sources import Delivery
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select


@dataclass(frozen=True)
class Receipt:
    """What became of one file. `lines` = `stored` + `duplicates` + `rejected`."""

    source: str
    kind: str
    lines: int
    stored: int
    duplicates: int
    rejected: int
    days: list[date]
    """The days that its lines fall on. Empty for a file that was delivered before."""
    first_reject: str | None

    @property
    def unusable(self) -> bool:
        return self.rejected == self.lines > 0


def ingest(workspace: Workspace, paths: Sequence[Path]) -> list[Receipt]:
    """Store the logs and articles in these files and folders. A file delivered before changes nothing."""
    lake, encoding = workspace.lake, workspace.settings.input.encoding
    found = [source for source in sources.find(paths) if not source.path.is_relative_to(lake.root)]
    if not found:
        raise EvenfeedError(f"There is no behaviors.tsv or news.tsv in {', '.join(map(str, paths))}.")
    with lake.lock("ingest"), lake.scratch() as scratch:
        # A file with no usable line is read again, because a setting may have been the cause.
        known = {row["delivery"] for row in lake.read("deliveries").to_pylist() if row["lines"] > row["rejected"]}
        delivered: list[Delivery] = []
        new: dict[str, Delivery] = {}
        for source in progress.track(found, "Reading files", len(found)):
            delivery, layout = sources.examine(source, encoding)
            delivered.append(delivery)
            if delivery.lines and delivery.id not in known and delivery.id not in new:
                sources.stage(delivery, encoding, layout, scratch / delivery.kind)
                new[delivery.id] = delivery
        counts: list[dict[str, Any]] = []
        if new:
            from evenfeed.jobs.ingest.store import store  # Spark starts only when there is something new

            counts = store(workspace, list(new.values()), scratch)
    return [
        _receipt(workspace, delivery, [row for row in counts if new.get(row["delivery"]) is delivery])
        for delivery in delivered
    ]


def _receipt(workspace: Workspace, delivery: Delivery, counts: list[dict[str, Any]]) -> Receipt:
    stored, rejected = (sum(row[column] for row in counts) for column in ("stored", "rejected"))
    days = sorted(row["day"] for row in counts if row["day"])
    duplicates = delivery.lines - stored - rejected
    first = None
    if rejected:
        query = "SELECT arg_min('Line ' || line || ': ' || reason, line) FROM rejects WHERE delivery = $id"
        first = select(query, rejects=workspace.lake.dataset("rejects"), id=delivery.id)[0][0].as_py()
    return Receipt(str(delivery.source), delivery.kind, delivery.lines, stored, duplicates, rejected, days, first)
