"""Where each candidate stood in its list, from the file to `events` and `impressions`."""

from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
from saved import unpack
from support import rows, write

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.sources import Source
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.runtime import spark as spark_jobs

HEADER = "impression_id,user_id,time,news_id,clicked"
SHOWN = "SELECT impression_id, candidates, positions, clicks FROM impressions WHERE user_id = $user ORDER BY 1"


def log(path, column, user, lines, day="2025-03-03"):
    """Lines of an impression id, a second, and the rest of the row."""
    return write(path, [f"{HEADER},{column}", *(f"{one},{user},{day} 09:00:0{at},{rest}" for one, at, rest in lines)])


def test_candidates_are_in_order_of_position_however_a_file_counts(workspace, spark, tmp_path):
    def lines(top):
        return [
            *((1, 0, f"C,0,{top + 4}"), (1, 1, f"A,0,{top}"), (1, 0, f"B,0,{top + 1}.0")),
            *((1, 5, "B,1,"), (1, 6, "C,1,0"), (1, 1, f"A,0,{top + 7}")),
            *((2, 0, f"B,0,{top + 1}"), (2, 0, "A,1,top"), (2, 0, "C,0"), (2, 0, "D,0,-1"), (2, 0, "E,0,1e99")),
        ]

    files = [log(tmp_path / "a.csv", "Rank", "ann", lines(1)), log(tmp_path / "b.csv", "pos", "bob", lines(0)[::-1])]
    assert [one.rejected for one in ingest(workspace, files)] == [0, 0]
    first = ("1", [*"ABC"], [1, 2, 5], [*"BC"])
    assert rows(workspace, SHOWN, user="ann") == [first, ("2", [*"BACDE"], None, ["A"])]
    assert rows(workspace, SHOWN, user="bob") == [first, ("2", [*"EDCAB"], None, ["A"])]
    assert rows(workspace, "SELECT DISTINCT news_id, position FROM events WHERE impression_id = '2' ORDER BY 1") == [
        (one, 2 if one == "B" else None) for one in "ABCDE"
    ]
    (receipt,) = ingest(workspace, [log(tmp_path / "c.csv", "slot", "ann", [(1, 1, "A,0,9"), (1, 0, "B,0,2")])])
    assert (receipt.stored, receipt.duplicates) == (1, 1)
    assert rows(workspace, SHOWN, user="ann")[0] == ("1", [*"BCA"], [2, 5, 9], [*"BC"])


def test_no_column_of_positions_refuses_a_file_or_changes_its_identity(tmp_path):
    row = dict(zip(HEADER.split(","), ["1", "ann", "2025-03-03 09:00:00", "A", "1"], strict=True))
    files = [log(tmp_path / "one.csv", "rank", "ann", [(1, 0, "A,1,1")])]
    files += [log(tmp_path / "two.csv", "rank,rank", "ann", [(1, 0, "A,1,1,2")]), tmp_path / "none.parquet"]
    pq.write_table(pa.Table.from_pylist([row]), files[-1])
    for at, odd in enumerate([b"\xff", [{"a": 1}], True]):
        files.append(tmp_path / f"{at}.parquet")
        pq.write_table(pa.Table.from_pylist([row | {"slot": odd}]), files[-1])
    assert len({staging.examine(Source(path), Settings()).id for path in files}) == 1


def test_stored_files_that_lack_the_columns_read_as_null_beside_new_ones(spark, tmp_path):
    site, day = unpack(tmp_path / "site"), date(2025, 3, 5)
    stored = site.lake.dataset("impressions", [day]).count_rows()
    shown = log(tmp_path / "a.csv", "position", "ann", [(1, 0, "N2,0,2"), (1, 0, "N1,1,1")], "2025-03-04")
    ingest(site, [shown, write(tmp_path / "behaviors.tsv", [(1, "bob", "3/5/2025 9:00:00 AM", "", "N1-1 N2-0")])])
    assert len({len(pq.read_schema(path)) for path in site.lake.paths("impressions", [day])}) == 2
    assert site.lake.read("impressions", [day])["positions"].null_count == stored + 1
    assert rows(site, "SELECT user_id, positions FROM impressions WHERE positions NOT NULL") == [("ann", [1, 2])]
    placed = spark_jobs.read(site, "impressions").where("positions IS NOT NULL").collect()
    assert [(row.user_id, row.positions) for row in placed] == [("ann", [1, 2])]
