"""`forget`, where a click names only its impression."""

import pytest
from support import cli, rows, write

from evenfeed.jobs.ingest.job import ingest

SHOWN = [
    "impression_id,user_id,time,news_id",
    *("1,ann,2025-03-03 09:00,A", "1,ann,2025-03-03 09:00,B", "2,ann,2025-03-03 23:59,A", "3,ann,2025-03-03 12:00,E"),
    # Bob has the same ids: earlier with one of her articles, later, and on the next day.
    *("1,bob,2025-03-03 08:00,A", "1,bob,2025-03-03 08:00,C", "2,bob,2025-03-04 09:00,D"),
]
ANNS = ["1,2025-03-03 09:01,A", "1,2025-03-03 09:02,B", "2,2025-03-04 00:01,A", "3,never,E"]
BOBS = ["1,2025-03-03 08:01,A", "1,2025-03-03 09:02,C", "2,2025-03-04 09:01,D", "1,never,C"]


def state(workspace):
    return (
        rows(workspace, "SELECT impression_id, hour(time), news_id FROM events WHERE kind = 'click' ORDER BY time"),
        rows(workspace, "SELECT user_id, news_id FROM reads ORDER BY time"),
        rows(workspace, "SELECT text FROM rejects WHERE text IS NOT NULL"),
    )


@pytest.mark.usefixtures("spark")
def test_forget_removes_them_for_good_and_leaves_other_readers_clicks(workspace):
    landing, header = workspace.landing, "impression_id,time,news_id"
    write(landing / "shown.csv", SHOWN)
    write(landing / "clicks.csv", [header, *ANNS, *BOBS])
    write(landing / "clicks-untimed.csv", ["impression_id,news_id", "3,E"])
    write(landing / "clicks-bob.csv", [header, BOBS[0]])
    ingest(workspace, [landing])
    late = write(landing / "clicks-late.csv", [header, "3,2025-03-03 12:30,E"])

    result = cli("forget", "ann", "--home", workspace.home)
    assert result.code == 0, result.err
    bobs = (
        [("1", 8, "A"), ("1", 8, "A"), ("1", 9, "C"), ("2", 9, "D")],
        [("bob", "A"), ("bob", "C"), ("bob", "D")],
        [("1\tnever\tC",)],
    )
    assert state(workspace) == bobs
    named = {line.split("landing/")[1].split()[0] for line in result.out.splitlines() if "the reader" in line}
    assert named == {"shown.csv", "clicks.csv", "clicks-untimed.csv", "clicks-late.csv"}

    assert [(one.stored, one.forgotten) for one in ingest(workspace, [late])] == [(0, 1)]
    receipts = ingest(workspace, [landing / "clicks.csv", landing / "clicks-untimed.csv"], replace=True)
    assert [one.forgotten for one in receipts] == [4, 1]
    assert state(workspace) == bobs

    # Her later impressions are refused, and so are the clicks that come with them.
    write(landing / "next/shown.csv", [SHOWN[0], "7,ann,2025-03-05 09:00,A"])
    write(landing / "next/clicks.csv", [header, "7,2025-03-05 09:01,A"])
    assert [one.forgotten for one in ingest(workspace, [landing / "next"])] == [1, 1]
    assert state(workspace) == bobs
