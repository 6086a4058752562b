"""Files that change after they were delivered: what replaces what, and what must not be lost."""

import gzip
import os
import random
import zipfile
from datetime import date, datetime, timedelta
from pathlib import Path

import pytest
from saved import unpack
from support import FLAGS, SMALL, cli, rows, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.ingest.formats.day_paths import path_day
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.schedule import night
from evenfeed.lake.errors import EvenfeedError

pytestmark = pytest.mark.usefixtures("spark")

DAY, NEXT = date(2025, 3, 3), date(2025, 3, 4)
HEADER = "impression_id,user_id,time,news_id,clicked"
IMPRESSIONS = "SELECT day, impression_id, user_id, time, history, candidates, clicks FROM impressions ORDER BY ALL"


def events(start, ids=range(3), prefix="N"):
    """An impression a minute, of two articles."""
    first = datetime.fromisoformat(start)
    lines = (f"{n},U{n},{first + timedelta(minutes=n)},{prefix}{n + k},{1 - k}" for n in ids for k in (0, 1))
    return [HEADER, *lines]


def behaviors(start):
    first = datetime.fromisoformat(start)
    return [(n, f"M{n}", first + timedelta(minutes=n), "", "N1-1 N2-0") for n in range(3)]


def deliver(workspace, *arguments):
    result = cli("ingest", *arguments, "--home", workspace.home, *FLAGS)
    assert result.code == 0, result.err
    return result.err


def hours(workspace):
    """How many impressions each day and hour has."""
    query = "SELECT day(day), hour(time), count(*) FROM impressions GROUP BY ALL ORDER BY ALL"
    return rows(workspace, query)


def store(workspace, day=DAY):
    """Airflow's `store` task, once the files have settled."""
    for path in workspace.landing.rglob("*.*"):
        if (modified := path.stat().st_mtime) > datetime.now().timestamp() - 600:
            os.utime(path, (modified - 3600,) * 2)
    night.store(workspace, day)


def test_the_store_task_takes_a_corrected_day_in_place_of_the_first(workspace):
    path = workspace.landing / f"{DAY}/events.csv"
    write(path, events(f"{DAY} 09:00", prefix="wrong"))
    store(workspace)
    write(path, events(f"{DAY} 10:00"))
    store(workspace)
    corrected = rows(workspace, IMPRESSIONS)
    assert hours(workspace) == [(3, 10, 3)]
    assert rows(workspace, "SELECT min(news_id), sum(shown) FROM exposures") == [("N0", 6)]
    assert rows(workspace, "SELECT sum(lines) FROM deliveries") == [(6,)]

    write(path, [HEADER, "1,U1,never,N1,1"])
    with pytest.raises(EvenfeedError, match=r"nothing was replaced.*Line 2: the time"):
        store(workspace)
    path.write_text(f"{HEADER}\n1,U1,2025-03")
    with pytest.raises(EvenfeedError, match="cut short"):
        store(workspace)
    assert rows(workspace, IMPRESSIONS) == corrected

    write(path, events(f"{DAY} 09:00", prefix="wrong"))
    store(workspace)
    assert hours(workspace) == [(3, 9, 3)]


def test_minds_lines_zip_files_and_deep_folders_are_corrected_across_midnight(workspace, tmp_path):
    for start, part in ((f"{DAY} 23:30", "a"), (f"{NEXT} 00:30", "b")):
        write(tmp_path / "in/year=2025/month=3/day=3/web/behaviors.tsv", behaviors(start))
        with zipfile.ZipFile(tmp_path / "in/logs-20250303.zip", "w") as archive:
            archive.writestr("x/events.csv", "\n".join(events(start)) + "\n")
            archive.writestr(f"x/part-{part}.csv.gz", gzip.compress("\n".join(events(start, range(3, 5))).encode()))
        warned = deliver(workspace, tmp_path / "in")
    assert hours(workspace) == [(4, 0, 8)]
    assert workspace.lake.days("exposures") == workspace.lake.days("events") == [NEXT]
    assert "lacks" not in warned


@pytest.mark.parametrize(
    ("path", "day"),
    [
        ("/srv/site/landing/2025-03-03/a/b/events.csv", DAY),
        ("/srv/site/landing/2025-03-04/events_2025_03_03.csv", DAY),
        ("/logs/dt=2025-03-03/hour=04/part-0.parquet", DAY),
        ("/logs/2025/03/03/events.csv", DAY),
        ("/logs/2025-03-03.zip/x/y/events.csv", DAY),
        ("/logs/part-ab20250303cd.csv", None),
        ("/logs/2025-13-45/events.csv", None),
    ],
)
def test_the_day_that_a_path_names(path, day):
    assert path_day(path, Path("/srv/site")) == day


def test_a_name_reused_for_each_new_day_loses_nothing(tmp_path):
    """One folder's date is that of the workspace, and the other's that of the first export."""
    workspace = Workspace.open_or_create(tmp_path / f"{DAY}/site", SMALL)
    export = tmp_path / f"export-{DAY}"
    for number, (start, other) in enumerate([(f"{DAY} 09:00", f"{DAY} 05:00"), (f"{NEXT} 09:00", f"{DAY} 06:00")]):
        write(workspace.landing / "events.csv", events(other, range(10, 12)))
        write(export / "shown.csv", [line.rpartition(",")[0] for line in events(start, prefix=f"D{number}-")])
        write(export / "clicks.csv", ["impression_id,news_id", f"0,D{number}-0"])
        write(export / "articles.csv", ["news_id,title,sentiment", f"unshown{number},Title,0"])
        deliver(workspace, workspace.landing, export)
    assert hours(workspace) == [(3, 5, 2), (3, 6, 2), (3, 9, 3), (4, 9, 3)]
    assert rows(workspace, "SELECT news_id FROM reads WHERE user_id = 'U0' ORDER BY 1") == [("D0-0",), ("D1-0",)]
    assert rows(workspace, "SELECT count(*) FROM articles") == [(2,)]


def test_a_dated_name_reused_for_another_part_of_the_day_replaces_with_a_warning(workspace):
    deliver(workspace, write(path := workspace.landing / f"{DAY}.csv", events(f"{DAY} 09:00")))
    warned = deliver(workspace, write(path, events(f"{DAY} 15:00", range(3, 6))))
    assert hours(workspace) == [(3, 15, 3)]
    assert "lacks some of its rows" in warned


@pytest.mark.parametrize("folder", [".", str(DAY)])
def test_a_file_cut_in_its_last_value_loses_its_false_click_when_the_rest_comes(workspace, folder):
    path = write(workspace.landing / folder / "clicks.csv", [])
    text = f"user_id,time,news_id\nann,{DAY} 09:00,N7\nann,{DAY} 09:01,N123\nann,{NEXT} 09:00,N8\n"
    for end in (text.index("N123") + 2, text.index("N123") + 5):
        path.write_text(text[:end])
        deliver(workspace, path)
    assert rows(workspace, "SELECT news_id FROM reads ORDER BY time") == [("N7",), ("N123",)]
    if folder == ".":
        stamp = workspace.lake.stamp("reads", [DAY])
        path.write_text(text)
        deliver(workspace, path)
        assert rows(workspace, "SELECT news_id FROM reads ORDER BY time") == [("N7",), ("N123",), ("N8",)]
        assert workspace.lake.stamp("reads", [DAY]) == stamp


def test_content_at_two_paths_stays_until_both_have_changed(workspace):
    first, second = (write(workspace.landing / f"{DAY}/{name}.csv", events(f"{DAY} 09:00")) for name in "ab")
    deliver(workspace, first, second)
    assert "b.csv has it" in deliver(workspace, write(first, events(f"{DAY} 10:00")))
    assert hours(workspace) == [(3, 9, 3), (3, 10, 3)]
    deliver(workspace, write(second, events(f"{DAY} 10:00")))
    assert hours(workspace) == [(3, 10, 3)]


def test_clicks_with_no_time_follow_their_corrected_impressions(workspace):
    folder = workspace.landing / str(DAY)
    write(folder / "clicks.csv", ["impression_id,news_id", "1,N2"])
    for hour, paths in (("09", folder), ("10", folder / "shown.csv")):
        write(folder / "shown.csv", [line.rpartition(",")[0] for line in events(f"{DAY} {hour}:00")])
        deliver(workspace, paths)
    assert [row[-1] for row in rows(workspace, IMPRESSIONS)] == [[], ["N2"], []]
    assert rows(workspace, "SELECT user_id, hour(time) FROM reads") == [("U1", 10)]


def test_replace_fixes_a_workspace_that_holds_both_versions(workspace, tmp_path):
    dated, undated = workspace.landing / f"{DAY}/events.csv", workspace.landing / "behaviors.tsv"
    # Both versions of the dated file are stored under another path, which the record then calls the dated one.
    other = tmp_path / "events.csv"
    deliver(workspace, write(undated, behaviors("2025-03-02 09:00")))
    for hour in ("09", "10"):
        warned = deliver(
            workspace, write(other, events(f"{DAY} {hour}:00")), write(undated, behaviors(f"{DAY} {hour}:00"))
        )
    assert "what it held before stays too" in warned
    stored = workspace.lake.read("deliveries").to_pylist()
    workspace.lake.write("deliveries", [r | {"source": r["source"].replace(str(other), str(dated))} for r in stored])
    write(dated, events(f"{DAY} 10:00"))
    deliver(workspace, workspace.landing)
    assert hours(workspace) == [(2, 9, 3), (3, 9, 6), (3, 10, 6)]
    deliver(workspace, "--replace", workspace.landing)
    assert hours(workspace) == [(2, 9, 3), (3, 10, 6)]


def test_a_closed_day_keeps_its_rows_while_the_open_one_is_corrected(workspace):
    late = workspace.landing / f"{NEXT}/events.csv"
    early = write(workspace.landing / f"{DAY}/events.csv", events(f"{DAY} 09:00"))
    deliver(workspace, early, write(late, events(f"{DAY} 23:59")))
    workspace.lake.close_before(NEXT)
    write(early, events(f"{DAY} 10:00"))
    write(late, events(f"{DAY} 23:59", prefix="X"))
    warned = cli("ingest", workspace.landing, "--home", workspace.home).err
    assert "so they stay as stored" in warned
    assert f"corrects no day before {NEXT}" in warned
    assert hours(workspace) == [(3, 9, 3), (3, 23, 1), (4, 0, 2)]
    assert [row[5] for row in rows(workspace, IMPRESSIONS) if row[0] == NEXT] == [["X1", "X2"], ["X2", "X3"]]


def test_a_replaced_table_of_articles_keeps_those_that_logs_name(workspace):
    folder, header = workspace.landing / str(DAY), "news_id,title,sentiment"
    write(folder / "events.csv", events(f"{DAY} 09:00"))
    write(folder / "articles.csv", [header, "N0,Typo,0", "N1,Shown,0", "wrong,Never shown,0"])
    deliver(workspace, folder)
    deliver(workspace, write(folder / "articles.csv", [header, "N0,Fixed,0", "right,Never shown,0"]))
    assert rows(workspace, "SELECT news_id, title FROM article_revisions ORDER BY 1") == [
        ("N0", "Fixed"),
        ("N1", "Shown"),
        ("right", "Never shown"),
    ]


@pytest.mark.parametrize("flags", [[], ["--replace"]])
def test_a_replaced_table_of_articles_leaves_what_earlier_nights_knew(tmp_path, flags):
    site, last = unpack(tmp_path / "site"), date(2025, 3, 5)
    table = next(path for path in (site.landing / str(DAY)).iterdir() if path.stem in ("news", "articles"))
    stored = site.lake.read("deliveries").to_pylist()
    site.lake.write(
        "deliveries", [r | {"source": str(table)} if r["source"].endswith(f"{DAY}/{table.name}") else r for r in stored]
    )
    known = [catalogue.articles(site, day) for day in (DAY, last)]
    edited = known[0]["news_id"][0].as_py()
    deliver(site, *flags, write(table, ["news_id\ttitle\tsentiment", f"{edited}\tEdited\t0"]))
    assert rows(site, "SELECT count(*) FROM deliveries WHERE source = $path", path=str(table)) == [(1,)]
    assert [catalogue.articles(site, day) for day in (DAY, last)] == known
    assert rows(site, "SELECT title FROM articles WHERE news_id = $id", id=edited) == [("Edited",)]


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))])
def test_any_sequence_of_corrections_ends_as_the_final_files_would(workspace, tmp_path, seed):
    chance = random.Random(seed)

    def version(day, name):
        start = f"{day} {chance.choice(['00:10', '09:00', '23:58'])}"
        if name == "clicks":
            return ["user_id,time,news_id", *(f"U{n},{start},N{n + 1}" for n in range(chance.randint(1, 3)))]
        return events(start, range(chance.choice([3, 5])), prefix=chance.choice("NX") if name == "a" else "N")

    def tables(site):
        queries = ("reads", "exposures", "(SELECT DISTINCT * EXCLUDE (delivery, line) FROM events)")
        shown = IMPRESSIONS.replace("candidates, clicks", "list_sort(candidates), list_sort(clicks)")
        return [rows(site, shown), *(rows(site, f"FROM {query} ORDER BY ALL") for query in queries)]

    names = [(day, name) for day in (DAY, NEXT) for name in ("a", "b", "clicks")]
    for _ in range(6):
        changed = [
            write(workspace.landing / f"{day}/{name}.csv", version(day, name)) for day, name in chance.sample(names, 4)
        ]
        ingest(workspace, chance.choice([changed, [workspace.landing]]))
    fresh = Workspace.open_or_create(tmp_path / "fresh", SMALL)
    ingest(fresh, [workspace.landing])
    assert tables(workspace) == tables(fresh)
