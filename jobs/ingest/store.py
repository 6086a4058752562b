"""Storing deliveries and retracting earlier ones. Every table changes together, or none does."""

import logging
from dataclasses import replace
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from evenfeed.jobs import catalogue, progress
from evenfeed.jobs.ingest import staging
from evenfeed.jobs.ingest.database import database
from evenfeed.jobs.ingest.ledger import Ledger, Row
from evenfeed.jobs.ingest.staging import Delivery
from evenfeed.jobs.ingest.store_articles import store_articles
from evenfeed.jobs.ingest.store_logs import store_logs
from evenfeed.jobs.ingest.store_rejects import store_rejects
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.draft import drafting
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import COUNT, TEXT

if TYPE_CHECKING:
    from evenfeed.jobs.ingest.spark_jobs import Parsed

log = logging.getLogger(__name__)


_REFUSED = """
    SELECT delivery, line, max(day) AS day, ($reasons::TEXT[])[min(reason) + 1] AS reason
    FROM parsed WHERE reason > 0 GROUP BY delivery, line
"""


def store(workspace: Workspace, new: list[Delivery], retracted: set[str], scratch: Path) -> list[Row]:
    """Returns the new rows of `deliveries`. A delivery that is both new and retracted is read afresh."""
    before = workspace.lake.read("deliveries").to_pylist()
    gone = [row for row in before if row["delivery"] in retracted]
    _require_open(workspace, gone)
    sequence = {row["delivery"]: row["sequence"] for row in before if row["lines"] > row["rejected"]}
    first = max((row["sequence"] for row in before), default=0) + 1
    sequence = {one.id: number for number, one in enumerate(new, start=first)} | sequence
    parsed = _parse(workspace, new, scratch)

    ledger = Ledger()
    with (
        drafting(workspace.lake) as draft,
        database(draft, workspace.settings.input.memory_gb) as db,
        progress.working("Storing"),
    ):
        drafted = replace(workspace, lake=draft)
        sequences = pa.table(
            [list(sequence), list(sequence.values())], pa.schema({"delivery": TEXT, "sequence": COUNT})
        )
        db.define(sequences=sequences, retracted=pa.table({"delivery": pa.array(retracted, TEXT)}))
        for one in parsed.values():
            ledger.refuse(db.select(_REFUSED, parsed=one.rows, reasons=one.reasons))
        notes = store_logs(drafted, db, ledger, new, parsed, gone)
        notes += store_articles(drafted, db, ledger, new, parsed, gone, sequence, scratch)
        draft.write("articles", catalogue.articles(drafted, date.max))
        rows = ledger.rows(new, sequence)
        _require_replacements(new, rows, gone)
        store_rejects(db, ledger, new, scratch, dropping=bool(gone))
        _note_retractions(drafted, new, gone)
        draft.write("deliveries", [row for row in before if row["delivery"] not in retracted] + rows)
        if draft.days("impressions") or draft.days("events") or any(row["stored"] for row in rows):
            workspace.lake.fix_timezone(workspace.settings.timezone)
    for note in notes:
        log.warning("%s", note)
    return rows


def _require_open(workspace: Workspace, gone: list[Row]) -> None:
    """A closed day takes no lines, so it must lose none either."""
    for row in gone:
        if row["day"] and row["day"] < workspace.lake.open_from and row["lines"] > row["rejected"]:
            raise EvenfeedError(
                f"{row['source']} has lines of {row['day']}, a day that `prune` has closed, so it can no longer be "
                "replaced or retracted. To correct its later days, ingest the new file without --replace."
            )


def _parse(workspace: Workspace, new: list[Delivery], scratch: Path) -> dict[str, "Parsed"]:
    parsed = {}
    for family in staging.COLUMNS:
        if files := [one for one in new if staging.family(one.kind) == family]:
            from evenfeed.jobs.ingest import spark_jobs  # Spark starts only when there is something new

            with progress.working(f"Parsing {family}"):
                parsed[family] = spark_jobs.parse_family(workspace, family, files, scratch)
    return parsed


def _require_replacements(new: list[Delivery], rows: list[Row], gone: list[Row]) -> None:
    """A file that cannot be read must not take the place of one that could."""
    usable = {row["delivery"] for row in rows if row["lines"] > row["rejected"] - row["forgotten"]}
    losing = {text for row in gone if row["lines"] > row["rejected"] for text in (row["delivery"], row["source"])}
    for one in new:
        if one.id not in usable and losing & {one.id, str(one.source)}:
            raise EvenfeedError(f"No line of {one.source} could be used, so nothing was replaced or stored.")


def _note_retractions(workspace: Workspace, new: list[Delivery], gone: list[Row]) -> None:
    """A retracted file may still lie in `landing/`, where the next run must not take it for new."""
    back, now = {one.id for one in new}, datetime.now(UTC)
    rows = {row["delivery"]: row for row in workspace.lake.read("retractions").to_pylist()}
    after = rows | {row["delivery"]: row | {"made_at": now} for row in gone}
    if (after := {key: row for key, row in after.items() if key not in back}) != rows:
        workspace.lake.write("retractions", list(after.values()))
