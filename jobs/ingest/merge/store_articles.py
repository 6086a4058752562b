"""Dating new tables of articles, and storing or retracting their revisions."""

from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.jobs.ingest.merge import revisions
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.jobs.ingest.merge.ledger import Ledger, Row
from evenfeed.jobs.ingest.parse.parsed_files import Parsed
from evenfeed.lake.schemas import COUNT, DATE, TEXT

_UNSCORED = """
    SELECT delivery, count(*) AS titles, count_if(sentiment IS NULL) AS unscored FROM revisions
    WHERE title <> '' AND list_contains($ids, delivery) GROUP BY ALL HAVING unscored > $allowed * titles
"""


def _revision_date(workspace: Workspace, news: Delivery, new: list[Delivery], ledger: Ledger) -> date:
    """The first night that may know an edit. MIND's news.tsv has no dates, so its surroundings tell."""
    folder = Path(str(news.source)).parent
    beside = [day for one in new if Path(str(one.source)).parent == folder for day in ledger.days(one.id)]
    dated = news.source.named_day or max(beside or workspace.lake.days("impressions"), default=date(1990, 1, 1))
    return max([dated, *(night + ONE_DAY for night in workspace.lake.days("pool")[-1:])])


def retract_articles(
    workspace: Workspace,
    db: Database,
    parsed: dict[str, Parsed],
    withdrawn: list[Row],
    replaced: list[Row],
    asked: bool,
) -> None:
    """Take out the revisions of these rows of `deliveries`. `asked` is true under --replace."""
    if keys := [row["delivery"] for row in withdrawn if row["kind"] == "news"]:
        revisions.retract(db, keys)
    keys = [row["delivery"] for row in replaced if row["kind"] == "news"]
    if keys or (asked and "news" in parsed):
        usable = parsed["news"].rows.filter(ds.field("reason") == 0) if "news" in parsed else None
        delivered = usable.to_table(["news_id"]) if usable else pa.table({"news_id": pa.array([], TEXT)})
        last_night = max(workspace.lake.days("pool"), default=date.min)
        revisions.replace(db, keys, delivered, last_night, rescoring=asked)


def store_articles(
    workspace: Workspace,
    db: Database,
    ledger: Ledger,
    new: list[Delivery],
    parsed: dict[str, Parsed],
    sequence: dict[str, int],
    scratch: Path,
) -> list[str]:
    """Add the new tables' revisions, and return what the user should be told."""
    if "news" not in parsed:
        return []
    from evenfeed.jobs.ingest.parse.spark_jobs import score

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
    revisions.add(db, ledger, parsed["news"].rows, files, partial(score, workspace, scratch))
    stored, allowed = workspace.lake.dataset("article_revisions"), workspace.settings.quality.max_unscored_share
    return [
        f"{row['unscored']} of the {row['titles']} new titles in {tables[row['delivery']].source} are not in English, "
        "so they have no sentiment, and the quality gate may block their days. Add a column `sentiment` with scores "
        "from -1 to 1. If they are English, add --set input.language=en. Then ingest the file with --replace."
        for row in db.select(_UNSCORED, revisions=stored, ids=list(tables), allowed=allowed).to_pylist()
    ]
