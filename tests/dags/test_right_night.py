"""Which night the DAGs and the commands publish, and what they do with a day that came in part or late."""

import gzip
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from airflow_support import DAYS, dag_runs, deliver, new_site, simulated_days
from saved import exported, next_day, unpack
from support import cli, rows, write

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.data import published
from evenfeed.jobs.ingest import landing
from evenfeed.jobs.publishing import export
from evenfeed.jobs.quality import gate, profile
from evenfeed.jobs.schedule import night

pytestmark = pytest.mark.airflow

LAST, NEXT = DAYS[2], DAYS[3]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("right-night")
    with dag_runs(folder, new_site(folder / "unused")) as run:
        yield run


@pytest.fixture
def site(tmp_path):
    """The nights up to `LAST` have run."""
    return unpack(tmp_path / "site")


def land_next_day(site):
    folder = next_day(site, site.landing / str(NEXT))
    (folder / "_SUCCESS").touch()
    return folder


def test_a_night_ahead_of_its_turn_is_refused(site, run):
    before, ahead = export.current(site), LAST + 5 * ONE_DAY
    ingest, score = run("ingest", ahead, on=site), run("score", ahead, on=site)
    assert (ingest.state, ingest.events, score.state, score.events) == ("failed", {}, "failed", {})
    assert "There are no logs for or just before" in cli("score", "--day", ahead, "--home", site.home).err
    assert (export.current(site), site.lake.days("quality")[-1]) == (before, LAST)


def test_scoring_with_no_day_publishes_the_current_lists_again_and_with_one_reads_its_files_first(site, run):
    land_next_day(site)
    again = run("score", on=site)
    assert (again.state, again.events["evenfeed_lists"]["day"]) == ("success", str(NEXT))
    assert "have not been read" in cli("score", "--day", NEXT, "--home", site.home).err

    assert run("score", NEXT, on=site).events["evenfeed_lists"]["night"] == str(NEXT)
    assert gate.verdict(site.lake, NEXT).passed


def test_half_a_day_is_blocked_until_its_other_half_can_be_read(site, run):
    folder = land_next_day(site)
    lines = (folder / "behaviors.tsv").read_text().splitlines()
    write(folder / "behaviors.tsv", lines[::2])
    packed = gzip.compress("".join(f"{line}\n" for line in lines[1::2]).encode())
    (folder / "behaviors-2.tsv.gz").write_bytes(packed[: len(packed) // 2])
    (folder / "_SUCCESS").touch()
    half = run("ingest", NEXT, on=site)
    assert (half.state, half.tasks["quality_gate"], list(half.events)) == ("failed", "failed", ["evenfeed_champion"])
    assert "behaviors-2.tsv.gz" in half.alerts[-1]
    assert "could not be read" in (site.reports / cli("report", "--home", site.home).out.strip()).read_text()

    (folder / "behaviors-2.tsv.gz").write_bytes(packed)
    (folder / "_SUCCESS").touch()
    whole = run("ingest", NEXT, on=site)
    assert (whole.state, list(whole.events)) == ("success", ["evenfeed_samples"])


def test_a_file_that_failed_for_want_of_a_setting_is_read_once_it_is_given(site, run):
    write(site.landing / "more-events.csv", ["impression_id,cookie,time,news_id,clicked", f"7,zed,{LAST} 09:00,N1,1"])
    quiet = "airflow.settle_seconds=0"
    assert run("ingest", LAST, quiet, on=site).tasks["store"] == "failed"
    assert not gate.verdict(site.lake, LAST).passed
    assert run("ingest", LAST, quiet, "columns.user_id=cookie,user_id", on=site).state == "success"
    assert rows(site, "SELECT day FROM impressions WHERE user_id = 'zed'") == [(LAST,)]


def test_articles_that_come_a_day_after_their_logs_still_give_a_model(tmp_path, run):
    site, logs = new_site(tmp_path / "site", "train.models=sentirec"), simulated_days(tmp_path / "logs", 2)
    for day in DAYS[:2]:
        (deliver(logs, site, day) / "news.tsv").unlink()
    assert run("ingest", DAYS[0], on=site).tasks["quality_gate"] == "failed"
    shutil.copy(logs / str(DAYS[0]) / "news.tsv", site.landing / str(DAYS[1]))
    (site.landing / str(DAYS[1]) / "_SUCCESS").touch()
    second = run("ingest", DAYS[1], on=site)
    assert second.tasks["quality_gate"] == "failed"
    assert second.events == {"evenfeed_samples": {"day": str(DAYS[0]), "night": str(DAYS[1]), "backfill": False}}
    assert run("retrain", DAYS[0], on=site).state == "success"
    assert site.lake.days("promotions") == [DAYS[0]]


def test_a_refresh_waits_for_a_night_announces_each_change_once_and_is_red_once_for_a_bad_file(tmp_path, run, spark):
    site, today = new_site(tmp_path / "site", "airflow.settle_seconds=0"), datetime.now(UTC).date()

    def land(day):
        shown = [f"{day},U{day},{day} 00:00:00,N{n},{n % 2}" for n in range(4)]
        write(site.landing / f"events-{day}.csv", ["impression_id,user_id,time,news_id,clicked", *shown])

    def refresh():
        found = run("refresh", on=site)
        return found.tasks["refresh_lists"], found.events, len(found.alerts)

    land(today - ONE_DAY)
    write(site.landing / "articles.csv", ["news_id,title", *(f"N{n},The park opens gate {n}" for n in range(4))])
    assert refresh() == ("skipped", {}, 0)
    assert site.lake.days("impressions") == []
    assert cli("ingest", site.landing, "--home", site.home).code == 0
    night.publish(site, today - ONE_DAY)
    land(today)
    assert refresh() == ("success", {"evenfeed_lists": export.current(site) | {"night": str(today - ONE_DAY)}}, 0)
    assert f"U{today}" in exported(site) and not export.unannounced(site)
    (site.landing / f"more-{today}.csv.gz").write_bytes(b"not gzip")
    assert [refresh(), refresh()] == [("failed", {}, 1), ("skipped", {}, 0)]


def test_lists_written_before_their_day_ended_give_way_and_are_written_again(workspace, tmp_path, spark, monkeypatch):
    today = datetime.now(UTC).date()
    days = [today - ONE_DAY, today]
    shown = [f"{day},U{n},{day} 00:00:00,N{n},{n % 2}" for day in days for n in range(4)]
    logs = write(tmp_path / "events.csv", ["impression_id,user_id,time,news_id,clicked", *shown])
    news = write(tmp_path / "articles.csv", ["news_id,title", *(f"N{n},The park opens gate {n}" for n in range(4))])
    flags = ["--home", workspace.home, "--set", "train.title_encoder=words", "--set", "train.word_vectors=none"]
    assert cli("run", logs, news, *flags).code == cli("score", *flags).code == 0
    assert export.current(workspace)["day"] == str(today), "a day that has not ended is no default"
    assert cli("score", "--day", today, *flags).code == 0
    assert (export.current(workspace)["day"], published.is_published(workspace, today)) == (str(today + ONE_DAY), True)
    assert cli("score", "--day", days[0], "--set", "lists.k=2", *flags).code == 0
    assert export.current(workspace)["day"] == str(today)

    class Tomorrow(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=1)

    monkeypatch.setattr(published, "datetime", Tomorrow)
    assert [published.is_published(workspace, day) for day in days] == [True, False]


@pytest.mark.parametrize("stray", ["3/6/2025 12:00:01 AM", "3/11/2025 9:00:00 AM"])
def test_a_stray_line_starts_no_night(site, tmp_path, spark, stray):
    line, home = write(tmp_path / "behaviors.tsv", [(1, "U1", stray, "", "N1-1 N2-0")]), ["--home", site.home]
    assert cli("run", line, *home).code == 0
    land_next_day(site)
    assert cli("score", *home).code == 0
    assert "have not been read" in cli("score", "--day", NEXT, *home).err
    assert export.current(site)["day"] == str(NEXT)


def test_under_a_reused_name_an_unreadable_file_blocks_its_day_until_that_day_comes(site, spark):
    site, path = Workspace.open(site.home, ["airflow.settle_seconds=0"]), site.landing / "app-events.csv.gz"

    def land(night, days, cut=None):
        lines = [f"{night}{n},U{n},{day} 00:00,N1,1" for n, day in enumerate(days)]
        path.write_bytes(
            gzip.compress("\n".join(["impression_id,user_id,time,news_id,clicked", *lines]).encode())[:cut]
        )
        landing.take(site, night, datetime.now(UTC))
        return profile.unreadable_files(site.lake, NEXT)

    assert land(LAST, [LAST, LAST, NEXT]) == []
    assert land(NEXT, [NEXT] * 3, cut=40) == [str(path)]
    assert land(DAYS[4], [NEXT, DAYS[4], DAYS[4]]) == [str(path)]
    assert land(DAYS[4], [NEXT] * 3) == []


@pytest.mark.parametrize("relocate", [shutil.move, shutil.copytree])
def test_a_correction_replaces_its_day_in_a_workspace_that_was_moved(workspace, tmp_path, spark, relocate):
    def deliver_at(home, hour):
        lines = [f"{n},U{n},{LAST} {hour}:00,N1,1" for n in range(20)]
        write(home / f"landing/{LAST}/events.csv", ["impression_id,user_id,time,news_id,clicked", *lines])
        assert cli("ingest", home / "landing", "--home", home).code == 0

    deliver_at(workspace.home, 10)
    relocate(workspace.home, tmp_path / "new")
    for hour in (10, 11):
        deliver_at(tmp_path / "new", hour)
    assert rows(Workspace.open(tmp_path / "new"), "SELECT count(*), min(hour(time)) FROM impressions") == [(20, 11)]
