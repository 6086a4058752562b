"""Storing deliveries and retracting earlier ones. Every table changes together, or none does."""

import logging
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path

import pyarrow as pa

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.ingest import replacing
from evenfeed.jobs.ingest.changes import Change
from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.jobs.ingest.merge.database import database
from evenfeed.jobs.ingest.merge.ledger import NO_LINES, Ledger, Row
from evenfeed.jobs.ingest.merge.store_articles import retract_articles, store_articles
from evenfeed.jobs.ingest.merge.store_logs import store_logs
from evenfeed.jobs.ingest.merge.store_rejects import first_reject, store_rejects
from evenfeed.jobs.ingest.parse.parsed_files import Parsed
from evenfeed.jobs.runtime import progress
from evenfeed.lake.draft import drafting
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import COUNT, TEXT
from evenfeed.lake.store import Lake

log = logging.getLogger(__name__)


_REFUSED = """
    SELECT delivery, line, max(day) AS day, ($reasons::TEXT[])[min(reason) + 1] AS reason
    FROM parsed WHERE reason > 0 GROUP BY delivery, line
"""


@dataclass(frozen=True)
class Order:
    """What one ingest is to store and take out."""

    new: list[Delivery]
    retracted: set[str]
    """A delivery that is both new and retracted is read afresh."""
    changes: list[Change]
    copies: list[Row]
    replace: bool


def store(workspace: Workspace, order: Order, scratch: Path) -> list[Row]:
    """Carry out an order, and return the rows of `deliveries` for its new files."""
    new, before = order.new, workspace.lake.read("deliveries").to_pylist()
    withdrawn = [row for row in before if row["delivery"] in order.retracted]
    asked = {one.earlier for one in order.changes if one.asked and one.certain}
    _require_open(workspace, withdrawn + [row for row in before if row["delivery"] in asked])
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
        outcome = replacing.decide(workspace, db, order.changes, before + order.copies, new, parsed)
        replaced = {one.earlier for one in outcome.replaced} - order.retracted
        # A closed day takes no lines, so it keeps those of a replaced file.
        outdated = [row for row in before if row["delivery"] in replaced and not _is_closed(workspace, row)]
        gone = withdrawn + outdated
        sequences = pa.table(
            [list(sequence), list(sequence.values())], pa.schema({"delivery": TEXT, "sequence": COUNT})
        )
        db.define(sequences=sequences, retracted=pa.table({"delivery": pa.array(order.retracted | replaced, TEXT)}))
        for one in parsed.values():
            ledger.refuse(db.select(_REFUSED, parsed=one.rows, reasons=one.reasons))
        notes = store_logs(drafted, db, ledger, new, parsed, gone)
        retract_articles(drafted, db, parsed, withdrawn, outdated, order.replace)
        notes += store_articles(drafted, db, ledger, new, parsed, sequence, scratch)
        draft.write("articles", catalogue.articles(drafted, date.max))
        rows = ledger.rows(new, sequence)
        store_rejects(db, ledger, new, scratch, dropping=bool(gone))
        _require_replacements(draft, order, rows, before, outcome.replaced)
        # A day's file may be changed back, so what it replaces is not barred.
        barred = {one.earlier for one in outcome.replaced if one.asked and not one.day}
        _note_retractions(drafted, new, withdrawn + [row for row in outdated if row["delivery"] in barred])
        draft.write("deliveries", _deliveries(workspace, before, order, replaced, outcome.moved, rows))
        if draft.days("impressions") or draft.days("events") or any(row["stored"] for row in rows):
            workspace.lake.fix_timezone(workspace.settings.timezone)
    for change in outcome.replaced:
        log.info("%s replaces delivery %s", change.file.source, change.earlier)
    for note in dict.fromkeys(outcome.notes + notes):
        log.warning("%s", note)
    return rows


def _deliveries(
    workspace: Workspace,
    before: list[Row],
    order: Order,
    replaced: set[str],
    moved: dict[tuple[str, str], str],
    rows: list[Row],
) -> list[Row]:
    """The table as the ingest leaves it. A row with no lines and no day records a further path of its delivery."""
    counted = [
        row
        for row in before
        if not _is_copy(row)
        and row["delivery"] not in order.retracted
        and (row["delivery"] not in replaced or _is_closed(workspace, row))
    ]
    counted = [row | {"source": moved.get((row["delivery"], row["source"]), row["source"])} for row in counted + rows]
    main = {row["delivery"]: row for row in counted if row["delivery"] not in replaced}
    # A file that is read afresh from a further path is still at its first one too.
    reread = [row | NO_LINES for row in before if row["delivery"] in order.retracted]
    paths = {(row["delivery"], row["source"]): row for row in [*filter(_is_copy, before), *reread, *order.copies]}
    return counted + [
        row | {"sequence": main[key]["sequence"]}
        for (key, source), row in paths.items()
        if key in main and source != main[key]["source"] and (key, source) not in moved
    ]


def _is_copy(row: Row) -> bool:
    return not row["lines"] and not row["day"]


def _is_closed(workspace: Workspace, row: Row) -> bool:
    return bool(row["day"]) and row["day"] < workspace.lake.open_from


def _require_open(workspace: Workspace, gone: list[Row]) -> None:
    """A closed day takes no lines, so it must lose none either."""
    for row in gone:
        if _is_closed(workspace, row) and row["lines"] > row["rejected"]:
            raise EvenfeedError(
                f"{row['source']} has lines of {row['day']}, a day that `prune` has closed, so it can no longer be "
                "replaced or retracted. To correct its later days, ingest the new file without --replace."
            )


def _parse(workspace: Workspace, new: list[Delivery], scratch: Path) -> dict[str, Parsed]:
    parsed = {}
    for family in staging.COLUMNS:
        if files := [one for one in new if staging.family(one.kind) == family]:
            from evenfeed.jobs.ingest.parse import spark_jobs  # Spark starts only when there is something new

            with progress.working(f"Parsing {family}"):
                parsed[family] = spark_jobs.parse_family(workspace, family, files, scratch)
    return parsed


def _require_replacements(
    draft: Lake, order: Order, rows: list[Row], before: list[Row], replaced: list[Change]
) -> None:
    """A file that cannot be read must not take the place of one that could."""
    unusable = {one.id for one in order.new}
    unusable -= {row["delivery"] for row in rows if row["lines"] > row["rejected"] - row["forgotten"]}
    stored = [row for row in before if row["lines"] > row["rejected"]]
    losing = [change.file for change in replaced if any(row["delivery"] == change.earlier for row in stored)]
    fresh = {one.id for one in order.new}
    # Clicks that are only read again because their showings changed may rightly fit none of them.
    withdrawn = [row for row in stored if row["delivery"] in order.retracted]
    names = {
        name
        for row in withdrawn
        if order.replace or row["delivery"] not in fresh
        for name in (row["delivery"], row["source"])
    }
    for one in losing + [one for one in order.new if names & {one.id, str(one.source)}]:
        if one.id in unusable:
            raise EvenfeedError(
                f"No line of {one.source} could be used, so nothing was replaced or stored. "
                f"{first_reject(draft, one.id)}."
            )


def _note_retractions(workspace: Workspace, new: list[Delivery], gone: list[Row]) -> None:
    """A retracted file may still lie in `landing/`, where the next run must not take it for new."""
    back, now = {one.id for one in new}, datetime.now(UTC)
    rows = {row["delivery"]: row for row in workspace.lake.read("retractions").to_pylist()}
    after = rows | {row["delivery"]: row | {"made_at": now} for row in gone}
    if (after := {key: row for key, row in after.items() if key not in back}) != rows:
        workspace.lake.write("retractions", list(after.values()))
