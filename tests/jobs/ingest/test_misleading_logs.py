"""Event logs that could be taken for something else without any error."""

import pytest
from support import cli, rows, write

from evenfeed.jobs.ingest.job import ingest
from evenfeed.lake.errors import EvenfeedError

pytestmark = pytest.mark.usefixtures("spark")

HEADER = "impression_id,user_id,time,news_id"


def stored(workspace, folder, columns, **files):
    receipts = ingest(workspace, [write(folder / f"{name}.csv", lines) for name, lines in files.items()])
    assert not any(one.rejected for one in receipts)
    return rows(workspace, f"SELECT {columns} FROM impressions ORDER BY time")


@pytest.mark.parametrize("name", ["review/events.csv", "clickhouse_export/events.csv", "overview.csv"])
def test_part_of_a_word_in_a_name_does_not_tell_the_kind(workspace, tmp_path, name):
    with pytest.raises(EvenfeedError, match="no column for clicked"):
        ingest(workspace, [write(tmp_path / name, [f"{HEADER},opened", "1,ann,2025-03-03 09:00,N1,0"])])


def test_count_columns_are_not_lists_and_a_databases_null_is_anonymous(workspace, tmp_path):
    lines = [f"{HEADER},clicked,impressions,clicks", *(rf"1,\N,202503030900,N{n},{n % 2},1,{n % 2}" for n in (1, 2))]
    found = stored(workspace, tmp_path, "candidates, clicks, left(user_id, 13), hour(time)", events=lines)
    assert found == [(["N1", "N2"], ["N1"], "__anonymous__", 9)]


def test_a_click_logged_as_an_event_labels_its_page_however_late(workspace, tmp_path):
    shown = [HEADER, "1,ann,2025-03-03 09:00,N1", "1,ann,2025-03-03 09:00,N2", "2,bob,2025-03-03 09:01,N1"]
    clicks = [f"{HEADER},event", "1,ann,2025-03-03 09:40,N2,click"]
    found = stored(workspace, tmp_path, "candidates, clicks", shown=shown, clicks=clicks)
    assert found == [(["N1", "N2"], ["N2"]), (["N1"], [])]


def test_a_view_on_a_slow_clock_is_not_in_the_history_of_its_own_page(workspace, tmp_path):
    events = [f"{HEADER},clicked", "1,ann,2025-03-03 09:00:20,N7,1", "2,ann,2025-03-03 10:00:00,N8,0"]
    views = ["user_id,time,news_id", "ann,2025-03-03 08:59:50,N6", "ann,2025-03-03 09:00:00,N7"]
    assert stored(workspace, tmp_path, "history", events=events, views=views) == [(["N6"],), (["N6", "N7"],)]


def test_a_forgotten_id_is_found_inside_a_url(workspace, tmp_path):
    lines = [f"{HEADER},clicked", "1,ann,2025-03-03 09:00,N1,1", "32,https://site.example/?u=zelda77&a=1"]
    ingest(workspace, [write(tmp_path / "events.csv", lines)])
    assert cli("forget", "zelda77", "--home", workspace.home).code == 0
    assert rows(workspace, "SELECT text FROM rejects") == [(None,)]
