"""Storing deliveries and retracting earlier ones. Every table changes together, or none does."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs import catalogue, forgotten, progress
from evenfeed.jobs.ingest import articles, assembly, events, exposures, pages, staging
from evenfeed.jobs.ingest.database import Database, database
from evenfeed.jobs.ingest.ledger import FORGOTTEN, Ledger
from evenfeed.jobs.ingest.staging import Delivery
from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake.draft import drafting
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import COUNT, DATE, TEXT

if TYPE_CHECKING:
    from evenfeed.jobs.ingest.spark_jobs import Parsed

log = logging.getLogger(__name__)

Row = dict[str, Any]

_REFUSED = """
    SELECT delivery, line, max(day) AS day, ($reasons::TEXT[])[min(reason) + 1] AS reason
    FROM parsed WHERE reason > 0 GROUP BY delivery, line
"""
_UNSCORED = """
    SELECT delivery, count(*) AS titles, count_if(sentiment IS NULL) AS unscored FROM revisions
    WHERE title <> '' AND list_contains($ids, delivery) GROUP BY ALL HAVING unscored > $allowed * titles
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
        notes = _store_logs(drafted, db, ledger, new, parsed, gone)
        notes += _store_articles(drafted, db, ledger, new, parsed, gone, sequence, scratch)
        draft.write("articles", catalogue.articles(drafted, date.max))
        rows = ledger.rows(new, sequence)
        _require_replacements(new, rows, gone)
        _store_rejects(db, ledger, new, scratch, dropping=bool(gone))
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


def _days(rows: Sequence[Row], family: str) -> set[date]:
    return {row["day"] for row in rows if staging.family(row["kind"]) == family and row["day"]}


def _store_logs(
    workspace: Workspace,
    db: Database,
    ledger: Ledger,
    new: list[Delivery],
    parsed: dict[str, "Parsed"],
    gone: list[Row],
) -> list[str]:
    lake, span = workspace.lake, workspace.settings.lists.history_days
    usable = parsed["behaviors"].folder / "reason=0" if "behaviors" in parsed else None
    folders = {date.fromisoformat(path.name[4:]): path for path in usable.glob("day=*")} if usable else {}
    emptied = _days(gone, "behaviors")
    merged = {
        day for day in sorted({*folders, *emptied}) if pages.merge(db, ledger, day, folders.get(day), day in emptied)
    }

    touched = _days(gone, "events")
    for day in touched:
        events.retract(db, day)
    if "events" in parsed:
        named = [{"delivery": one.id, "named_day": one.source.named_day} for one in new]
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
        exposures.write(db, day)
    return notes + _unlabelled(workspace, ledger, new)


def _unlabelled(workspace: Workspace, ledger: Ledger, new: list[Delivery]) -> list[str]:
    def labelled(days: list[date]) -> bool:
        return any(workspace.lake.read("exposures", days, ["labelled"])["labelled"].to_pylist())

    return [
        f"{one.source} names no clicks, so it is ranked but not trained on. Deliver its click file, or name the "
        "column with --set columns.clicked=NAME and add --replace."
        for one in new
        if one.kind == "events" and (days := ledger.days(one.id)) and not labelled(days)
    ]


def _revision_date(workspace: Workspace, news: Delivery, new: list[Delivery], ledger: Ledger) -> date:
    """The first night that may know an edit. MIND's news.tsv has no dates, so its surroundings tell."""
    folder = Path(str(news.source)).parent
    beside = [day for one in new if Path(str(one.source)).parent == folder for day in ledger.days(one.id)]
    dated = news.source.named_day or max(beside or workspace.lake.days("impressions"), default=date(1990, 1, 1))
    return max([dated, *(night + ONE_DAY for night in workspace.lake.days("pool")[-1:])])


def _store_articles(
    workspace: Workspace,
    db: Database,
    ledger: Ledger,
    new: list[Delivery],
    parsed: dict[str, "Parsed"],
    gone: list[Row],
    sequence: dict[str, int],
    scratch: Path,
) -> list[str]:
    if withdrawn := [row["delivery"] for row in gone if row["kind"] == "news"]:
        articles.retract(db, withdrawn)
    if "news" not in parsed:
        return []
    from evenfeed.jobs.ingest.spark_jobs import score

    tables = {one.id: one for one in new if one.kind == "news"}
    files = pa.Table.from_pylist(
        [
            {
                "delivery": key,
                "dated": _revision_date(workspace, one, new, ledger),
                "sequence": sequence[key],
                "language": one.language,
            }
            for key, one in tables.items()
        ],
        pa.schema({"delivery": TEXT, "dated": DATE, "sequence": COUNT, "language": TEXT}),
    )
    articles.add(db, ledger, parsed["news"].rows, files, partial(score, workspace, scratch))
    revisions, allowed = workspace.lake.dataset("article_revisions"), workspace.settings.quality.max_unscored_share
    return [
        f"{row['unscored']} of the {row['titles']} new titles in {tables[row['delivery']].source} are not in English, "
        "so they have no sentiment, and the quality gate may block their days. Add a column `sentiment` with scores "
        "from -1 to 1. If they are English, add --set input.language=en. Then ingest the file with --replace."
        for row in db.select(_UNSCORED, revisions=revisions, ids=list(tables), allowed=allowed).to_pylist()
    ]


def _require_replacements(new: list[Delivery], rows: list[Row], gone: list[Row]) -> None:
    """A file that cannot be read must not take the place of one that could."""
    usable = {row["delivery"] for row in rows if row["lines"] > row["rejected"] - row["forgotten"]}
    losing = {text for row in gone if row["lines"] > row["rejected"] for text in (row["delivery"], row["source"])}
    for one in new:
        if one.id not in usable and losing & {one.id, str(one.source)}:
            raise EvenfeedError(f"No line of {one.source} could be used, so nothing was replaced or stored.")


def _store_rejects(db: Database, ledger: Ledger, new: list[Delivery], scratch: Path, dropping: bool) -> None:
    lake = db.lake
    if dropping or not lake.paths("rejects"):
        db.write("rejects", None, "FROM kept WHERE delivery NOT IN (FROM retracted)", kept=lake.dataset("rejects"))
    refused = set(ledger.refused["delivery"].unique().to_pylist())
    for one in (one for one in new if one.id in refused):
        from evenfeed.jobs.ingest.spark_jobs import staged_path

        columns = ", ".join(f'"{name}"' for name in staging.COLUMNS[staging.family(one.kind)])
        query = f"""
            SELECT $source AS source, line, coalesce(reason, fault) AS reason, delivery,
                coalesce(text, concat_ws(chr(9), {columns})) AS whole,
                if(reason = $erased OR {forgotten.mentioned("whole")}, NULL, whole) AS text
            FROM (FROM refused WHERE delivery = $id) JOIN staged USING (line) ORDER BY line
        """
        db.write(
            "rejects",
            None,
            query,
            append=True,
            refused=ledger.refused,
            staged=ds.dataset(staged_path(scratch, one)),
            source=str(one.source),
            id=one.id,
            erased=FORGOTTEN,
            digests=forgotten.digests(lake),
        )


def _note_retractions(workspace: Workspace, new: list[Delivery], gone: list[Row]) -> None:
    """A retracted file may still lie in `landing/`, where the next run must not take it for new."""
    back, now = {one.id for one in new}, datetime.now(UTC)
    rows = {row["delivery"]: row for row in workspace.lake.read("retractions").to_pylist()}
    after = rows | {row["delivery"]: row | {"made_at": now} for row in gone}
    if (after := {key: row for key, row in after.items() if key not in back}) != rows:
        workspace.lake.write("retractions", list(after.values()))
