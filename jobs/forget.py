"""Removing one reader from a workspace, for good. Each part can be run again, so a rerun finishes a broken one."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from evenfeed.jobs import export, forgotten, progress
from evenfeed.jobs.ingest import sources, staging
from evenfeed.jobs.ingest.sources import Source
from evenfeed.jobs.report.examples import remove_example
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake import files
from evenfeed.lake.erasure import erase_reader
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select

# The columns that may quote an input line.
_FREE_TEXT = {"rejects": "text", "landed": "error"}


@dataclass(frozen=True)
class Forgetting:
    rows: dict[str, int]
    """By table, the rows removed or blanked."""
    versions: list[str]
    sources: dict[str, str]
    """The input files that hold the reader or may, each with what is known."""


def forget(workspace: Workspace, user_id: str) -> Forgetting:
    lake, user_id = workspace.lake, user_id.strip()
    if not user_id or user_id == export.FALLBACK_KEY:
        raise EvenfeedError("Give a reader's id, as it stands in the logs.")
    with lake.lock("ingest"), lake.in_use(alone=True), progress.working("Forgetting"):
        lake.finish_pending()
        # This comes first, so that no ingest brings the reader back even if the rest is interrupted.
        if forgotten.digest(user_id) not in forgotten.digests(lake):
            row = {"user_sha256": forgotten.digest(user_id), "made_at": datetime.now(UTC)}
            lake.write("forgotten", [*lake.read("forgotten").to_pylist(), row])
        remove_example(workspace, user_id)
        deliveries: set[str] = set()
        rows = {table: count for table in TABLES if (count := _remove(lake, table, user_id, deliveries))}
        _renew_export(workspace)
        for working in (lake.checkpoints, lake.experiments):
            lake.replace_folder(working, None)
        try:
            versions = erase_reader(lake, user_id)
        finally:
            lake.sweep(at_once=True)
    return Forgetting(rows, versions, _holders(workspace, user_id, deliveries))


def _mentions(texts: pa.Array | pa.ChunkedArray, user_id: str) -> pa.Array:
    query = f"SELECT coalesce({forgotten.mentioned('text')}, false) AS found FROM texts"
    found = select(query, texts=pa.table({"text": texts}), digests=[forgotten.digest(user_id)])
    return found["found"].combine_chunks()


def _remove(lake: Lake, table: str, user_id: str, deliveries: set[str]) -> int:
    """Take the reader out of any table that has readers, and note which `deliveries` had brought them."""
    names = TABLES[table].schema.names
    column = "user_id" if "user_id" in names else _FREE_TEXT.get(table)
    if not column:
        return 0
    count = 0
    for day in lake.units(table):
        rows = lake.dataset(table, [day] if day else None)
        columns = [column, *({"delivery"} & set(names))]
        if column == "user_id":
            theirs = rows.to_table(columns=columns, filter=pc.field(column) == user_id)
        else:
            quoting = rows.to_table(columns=columns, filter=pc.match_substring(pc.field(column), user_id))
            theirs = quoting.filter(_mentions(quoting[column], user_id))
        if len(theirs):
            lake.amend(table, day, partial(_without, column, user_id))
            deliveries.update(theirs["delivery"].to_pylist() if "delivery" in names else ())
            count += len(theirs)
    return count


def _without(column: str, user_id: str, rows: pa.RecordBatch) -> pa.RecordBatch:
    """A rejected line loses only its text, so that the counts still add up."""
    if column == "user_id":
        return rows.filter(pc.not_equal(rows[column], user_id).fill_null(True))
    blanked = pc.if_else(_mentions(rows[column], user_id), None, rows[column])
    return rows.set_column(rows.schema.get_field_index(column), column, blanked)


def _renew_export(workspace: Workspace) -> None:
    """Write the current lists again from the lake, and delete the earlier ones and any half-written file."""
    with workspace.lake.lock("export"):
        if manifest := export.current(workspace):
            files.write_text(workspace.export / export.MANIFEST, json.dumps(manifest | {"stamp": None}))
            export.export(workspace)
        keep = (export.current(workspace) or {}).get("file")
        for path in [*workspace.export.glob("lists-*"), *workspace.export.glob(".lists-*")]:
            if path.name != keep:
                path.unlink()


def _holders(workspace: Workspace, user_id: str, deliveries: set[str]) -> dict[str, str]:
    """Read every file that was ever delivered or now lies in `landing/`. They are the site's, and are not changed."""
    lake, found = workspace.lake, {}
    rows = lake.read("deliveries").to_pylist() + lake.read("retractions").to_pylist()
    known = {row["source"] for row in rows if row.get("kind") != "news"}
    # A file inside a zip file is named by both.
    paths = {next((part for part in [Path(name), *Path(name).parents] if part.is_file()), None) for name in known}
    landed = {path for path in workspace.landing.rglob("*") if path.is_file() and sources.is_data(Path(path.name))}
    present = set()
    for path in sorted(path for path in paths | landed if path):
        try:
            for source in sources.find([path]):
                present.add(str(source))
                if _holds(source, workspace, user_id):
                    found[str(source)] = "holds the reader"
        except (EvenfeedError, OSError):
            found[str(Source(path))] = "could not be read, and may hold the reader"
    moved = {row["source"] for row in rows if row["delivery"] in deliveries} - present
    return dict.fromkeys(sorted(moved), "held the reader, and is no longer there") | found


def _holds(source: Source, workspace: Workspace, user_id: str) -> bool:
    layout, batches = staging.open_rows(source, workspace.settings)
    return layout.kind != "news" and any(
        ("user_id" in rows.column_names and pc.any(pc.equal(rows["user_id"], user_id)).as_py())
        or (rows["text"].null_count < len(rows) and pc.any(_mentions(rows["text"].drop_null(), user_id)).as_py())
        for rows in batches
    )
