"""What only a live scheduler shows: a backfill, the clock's own night on PostgreSQL, and the demo."""

import signal
import subprocess
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import psycopg
import pytest
from airflow_support import DAYS, deliver, new_site, outcomes, simulated_days
from live_airflow import EVENFEED, finish, runs, up, wait_for
from servers import postgres
from support import cli

from evenfeed.jobs.config.workspace import ONE_DAY
from evenfeed.jobs.publishing import export
from evenfeed.jobs.simulate import simulate

pytestmark = pytest.mark.slow


def test_a_backfill_retrains_once(tmp_path):
    # Before the deadline's hour, the clock's own run would still be waiting for yesterday's logs.
    site = new_site(tmp_path / "site", "airflow.logs_deadline_hour=0")
    logs = simulated_days(tmp_path / "logs", len(DAYS))
    for day in DAYS:
        deliver(logs, site, day)
    with up(site) as live:
        api = live.api
        # SQLite refuses a backfill while the clock's own runs, which have nothing to do, are writing to it.
        wait_for(lambda: len(found := api.runs()) >= 2 and all(run["state"] == "success" for run in found))
        api.post("backfills", dag_id="evenfeed_ingest", from_date=f"{DAYS[0]}T00:00Z", to_date=f"{DAYS[-1]}T00:00Z")
        finish(api, scored=1, seconds=900)
        ingests = [(run["run_type"], run["state"]) for run in runs(api, "ingest")]
        trained = [api.tasks(run)["train_sentirec"] for run in runs(api, "retrain")]
    assert ingests == [("backfill", "success")] * len(DAYS)
    assert site.lake.days("samples") == DAYS
    assert [state for state in trained if state != "skipped"] == ["success"]
    assert site.lake.days("promotions") == [DAYS[-1]]
    assert export.current(site)["day"] == str(DAYS[-1] + ONE_DAY)


def test_on_postgresql_the_clock_starts_a_night_that_waits_for_its_marker(tmp_path):
    # A zone in which it is just past one in the morning, so that yesterday is over and its deadline is ahead.
    zone = f"Etc/GMT{(datetime.now(UTC).hour + 11) % 24 - 12:+d}"
    yesterday = datetime.now(ZoneInfo(zone)).date() - ONE_DAY
    site = new_site(tmp_path / "site", f"timezone={zone}")
    simulate(tmp_path / "logs", days=1, impressions=500, readers=200, articles=100, start=yesterday)
    with postgres() as (port, password):
        database = f"postgresql://airflow:{password}@127.0.0.1:{port}/airflow"
        with up(site, "--database", database) as live:
            api = live.api
            (run,) = wait_for(lambda: api.runs("evenfeed_ingest"))
            folder = deliver(tmp_path / "logs", site, yesterday, marker=False)
            wait_for(lambda: api.tasks(run)["wait_for_logs"] == "up_for_reschedule")
            assert site.lake.days("impressions") == []
            (folder / "_SUCCESS").touch()
            finish(api, scored=1)
        with psycopg.connect(database) as connection:
            ended = connection.execute("SELECT dag_id, run_type FROM dag_run WHERE state = 'success'").fetchall()
    assert {
        ("evenfeed_ingest", "scheduled"),
        ("evenfeed_retrain", "asset_triggered"),
        ("evenfeed_score", "asset_triggered"),
    } <= set(ended)
    assert not (site.home / "airflow" / "airflow.db").exists()
    assert outcomes(site) == {yesterday: "finished"}
    assert cli("status", "--home", site.home).out == f"The lists are for {yesterday + ONE_DAY}.\n"


def test_a_demo_stopped_in_training_goes_on_to_figures_a_list_and_a_report(tmp_path):
    command = [EVENFEED, "demo", "--home", tmp_path, "--port", "0"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as first:
        try:
            wait_for(lambda: list(tmp_path.glob("airflow/logs/*/*/task_id=train_*")))
        finally:
            first.send_signal(signal.SIGINT)
    assert first.returncode == 130
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("evenfeed_retrain success") == done.stdout.count("evenfeed_score success") == 3
    assert "ndcg@10" in done.stdout and "Refresh at 2025-03-06 12:00" in done.stdout
    report = tmp_path / "reports" / "2025-03-05.html"
    assert report.is_file() and done.stdout.endswith(f"Report: {report}\n")
