"""Keeping each rejected line with its text, unless that names a forgotten reader."""

from pathlib import Path

import pyarrow.dataset as ds

from evenfeed.jobs import forgotten
from evenfeed.jobs.ingest import staging
from evenfeed.jobs.ingest.database import Database
from evenfeed.jobs.ingest.ledger import FORGOTTEN, Ledger
from evenfeed.jobs.ingest.staging import Delivery


def store_rejects(db: Database, ledger: Ledger, new: list[Delivery], scratch: Path, dropping: bool) -> None:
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
