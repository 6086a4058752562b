"""Spark's parsing of values, on many texts in one job."""

import itertools
import re
from datetime import UTC, datetime

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.parse import checked_rows, times

# In Paris, an hour ahead of UTC in March.
TIMES = {
    "12:05": [
        "2025-03-04 13:05:00", "2025-03-04T13:05", "2025-03-04T12:05:00Z", "2025-03-04T12:05Z",
        "2025-03-04 12:05:00 UTC", "2025-03-04T07:05:00-05:00", "2025-03-04 14:05:00 +0200", "2025-03-04 12:05:00+00",
        "2025-03-04t12:05:00.000z", "2025/03/04 13:05:00", "2025-03-04 13:05:00,000", "20250304130500",
        "20250304T120500Z", "3/4/2025 1:05:00 PM", "03/04/2025 13:05", "3/4/25 1:05 pm", "3/4/2025, 1:05:00\u202fPM",
        "3-4-2025 1:05PM", "2025-03-04 01:05:00 PM", "Tue, 04 Mar 2025 12:05:00 GMT", "4 March 2025 13:05",
        "March 4th, 2025 1:05 p.m.", "04-Mar-25 13:05", "1741089900", "1741089900.0", "1741089900000",
        "1741089900000000", "1741089900000000000", "2025-03-04  13:05", "3/4/2025 1:05:00 PM +01:00",
    ],
    "11:05": ["3/4/2025 12:05:00 PM", "3/4/2025 12:05 PM"],
    "22:05": ["3/4/2025 11:05 PM"],
    "00:05": ["3/4/2025 1:05 AM", "2025-03-04 12:05:00 AM UTC"],
    None: [
        "2/30/2025 1:05:00 PM", "2025-13-04 13:05:00", "2025-03-04 25:05:00", "2025-03-04", "13:05", "45720.54", "now",
        "1.74109E+09", "2025-03-04 13:05:00 IST", "", "3/4/2025 13:05 AM", "2025-03-04 13:05:00+99:00",
    ],
}  # fmt: skip


def test_times_as_people_write_them(spark):
    expected = {(text, False): clock for clock, texts in TIMES.items() for text in texts}
    expected |= dict.fromkeys([("4/3/2025 1:05:00 PM", True), ("04.03.2025 13:05", True)], "12:05")
    frame = spark.createDataFrame(
        pa.table({"time": [key[0] for key in expected], "day_first": [key[1] for key in expected]})
    )
    found = times.parsed(frame, "time", "Europe/Paris").toArrow().to_pylist()
    assert {(row["time"], row["day_first"]): row["time_at"] for row in found} == {
        key: clock and datetime.fromisoformat(f"2025-03-04 {clock}").replace(tzinfo=UTC)
        for key, clock in expected.items()
    }


def staged(spark, family, rows):
    rows = [row | {"line": number} for number, row in enumerate(rows)]
    frame = spark.createDataFrame(pa.Table.from_pylist(rows, staging.schema(family)))
    return frame.selectExpr("*", "'d' AS delivery", "'events' AS kind", "false AS day_first")


def test_every_short_list_of_candidates_is_read_as_plain_python_reads_it(spark):
    pieces = ["A", "B", "-0", "-1", "-", " "]
    texts = sorted(
        {" ".join("".join(parts).split()) for size in range(6) for parts in itertools.product(pieces, repeat=size)}
    )
    impression = {"impression_id": "1", "user_id": "U", "time": "1741089900", "history": ""}
    parsed = checked_rows.behaviors(
        staged(spark, "behaviors", [impression | {"candidates": text} for text in texts]),
        checked_rows.ParseOptions("UTC"),
    )

    def plainly(tokens):
        if not any("-" in token for token in tokens):
            return ([*dict.fromkeys(tokens)], None) if tokens else None
        if not all(re.fullmatch(r".+-[01]", token) for token in tokens):
            return None
        clicks = [token[:-2] for token in tokens if token.endswith("1")]
        return [*dict.fromkeys(token[:-2] for token in tokens)], [*dict.fromkeys(clicks)]

    found = parsed.finish(parsed.rows.toArrow().sort_by("line").combine_chunks().to_batches()[0]).to_pylist()
    assert [None if row["reason"] else (row["candidates"], row["clicks"]) for row in found] == [
        plainly(text.split()) for text in texts
    ]


def test_any_values_end_as_a_row_or_a_reject(spark):
    near_times = st.from_regex(
        r"\d{1,5}[-/.]\d{1,2}[-/.]\d{1,5}[ T]\d\d?:\d\d(:\d\d)?( PM|Z|[+-]\d{2,4})?|\d{8,22}", fullmatch=True
    )
    values = st.one_of(
        st.text(max_size=12), near_times, st.sampled_from(["", "1", "1741089900", "1e999", "0000-01-01"])
    )
    drawn = []

    @settings(max_examples=200)
    @given(values, values)
    def collect(first, second):
        drawn.append((first, second))

    collect()
    for family, columns in staging.COLUMNS.items():
        plain = {
            "impression_id": "1",
            "user_id": "U",
            "time": "1741089900",
            "news_id": "N",
            "title": "",
            "history": "",
            "candidates": "N",
        }
        if family == "events":
            del plain["history"], plain["candidates"]
        rows = [plain | {one: pair[0], other: pair[1]} for pair in drawn for one, other in itertools.pairwise(columns)]
        parsed = getattr(checked_rows, family)(staged(spark, family, rows), checked_rows.ParseOptions("Asia/Kolkata"))
        found = pa.Table.from_batches(map(parsed.finish, parsed.rows.toArrow().to_batches()))
        assert set(found["line"].to_pylist()) == set(range(len(rows)))
        assert {0} < set(found["reason"].to_pylist()) <= set(range(len(parsed.reasons)))
        if family != "news":
            assert not found.filter(pa.compute.field("reason") == 0)["day"].null_count
