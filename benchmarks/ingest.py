"""From text to `impressions`, beside DuckDB doing the same parse and write."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import duckdb

from benchmarks.logs import BUILD, Logs, Row, seconds
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.runtime import spark

_PARSE = r"""
    WITH lines AS (
        SELECT *, strptime(clock, '%m/%d/%Y %I:%M:%S %p') AS time, string_split(shown, ' ') AS tokens
        FROM read_csv($files, delim = '\t', quote = '', header = false, columns = {
            impression_id: 'TEXT', user_id: 'TEXT', clock: 'TEXT', read: 'TEXT', shown: 'TEXT'
        })
    )
    SELECT
        time::DATE AS day, md5(concat_ws(chr(9), impression_id, user_id, epoch_us(time))) AS impression_key,
        impression_id, user_id, time, coalesce(string_split(read, ' '), []) AS history,
        [token[:-3] FOR token IN tokens] AS candidates,
        [token[:-3] FOR token IN tokens IF ends_with(token, '-1')] AS clicks
    FROM lines
"""


def ingestion(logs: Logs) -> Iterator[Row]:
    files = sorted(logs.folder.rglob("behaviors.tsv"))
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        site = Workspace.open_or_create(Path(folder) / "site")
        spark.session(site)
        ours = seconds(lambda: ingest(site, files))
        copy = f"COPY ({_PARSE}) TO '{folder}/duckdb' (FORMAT parquet, PARTITION_BY (day))"
        theirs = seconds(lambda: duckdb.connect().execute(copy, {"files": [str(file) for file in files]}))
        count = site.lake.dataset("impressions").count_rows()
    yield Row(
        "ingest",
        ours,
        theirs,
        "s",
        f"{count:,} lines; Spark is running; ours also checks, deduplicates and counts exposures",
    )
