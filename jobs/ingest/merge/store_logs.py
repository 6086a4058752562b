"""Bringing up to date each day that new or retracted logs touch, oldest first."""

from collections.abc import Sequence
from datetime import date

import pyarrow as pa

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.day_paths import path_day
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.jobs.ingest.merge import assembly, events, exposures, mind_lines
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger, Row
from evenfeed.jobs.ingest.parse.parsed_files import Parsed
from evenfeed.lake.schemas import DATE, TEXT


def _days(rows: Sequence[Row], family: str) -> set[date]:
    return {row["day"] for row in rows if staging.family(row["kind"]) == family and row["day"]}


def _named_day(workspace: Workspace, file: Delivery) -> date | None:
    return file.source.named_day or path_day(str(file.source), workspace.home)


def store_logs(
    workspace: Workspace,
    db: Database,
    ledger: Ledger,
    new: list[Delivery],
    parsed: dict[str, Parsed],
    gone: list[Row],
) -> list[str]:
    """Returns what the user should be told. `gone` are the rows of `deliveries` being retracted."""
    lake, span = workspace.lake, workspace.settings.lists.history_days
    usable = parsed["behaviors"].folder / "reason=0" if "behaviors" in parsed else None
    folders = {date.fromisoformat(path.name[4:]): path for path in usable.glob("day=*")} if usable else {}
    emptied = _days(gone, "behaviors")
    merged = {
        day
        for day in sorted({*folders, *emptied})
        if mind_lines.merge(db, ledger, day, folders.get(day), day in emptied)
    }

    touched = _days(gone, "events")
    for day in touched:
        events.retract(db, day)
    if "events" in parsed:
        named = [{"delivery": one.id, "named_day": _named_day(workspace, one)} for one in new]
        named_days = pa.Table.from_pylist(named, pa.schema({"delivery": TEXT, "named_day": DATE}))
        touched.update(events.add(db, ledger, parsed["events"].rows, named_days, span))

    # Reads that changed reach the histories of the following days.
    logged, changed, notes, reach = set(lake.days("events")), set(merged), [], date.min
    for day in sorted(logged | touched):
        if day in touched or day in merged:
            reads_changed, unmatched = assembly.assemble(db, day)
            reach = day + span * ONE_DAY if reads_changed else reach
            if unmatched:
                notes.append(f"{unmatched} clicks of {day} fit no impression of that day so far, and label none.")
        elif day <= reach:
            assembly.reuse(db, day)
        else:
            continue
        if assembly.write_impressions(db, day, workspace.settings):
            changed.add(day)
    lost = touched & set(lake.days("impressions")) - set(lake.days("exposures"))
    for day in sorted(changed | lost):
        exposures.write(lake, day)
    return notes + _unlabelled(workspace, ledger, new)


def _unlabelled(workspace: Workspace, ledger: Ledger, new: list[Delivery]) -> list[str]:
    return [
        f"{one.source} names no clicks, so it is ranked but not trained on. Deliver its click file, or name the "
        "column with --set columns.clicked=NAME and add --replace."
        for one in new
        if one.kind == "events" and (days := ledger.days(one.id)) and not exposures.has_labels(workspace.lake, days)
    ]
