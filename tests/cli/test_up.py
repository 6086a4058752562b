"""`evenfeed up` with its live scheduler: a good day, a corrupt one and another good one, and a person at the UI."""

import os
import shutil
import socket
import stat
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest
from airflow_support import DAYS, deliver, differences, new_site, outcomes, simulated_days
from live_airflow import finish, hosts, listening, logged_in, runs, up, wait_for
from saved import exported
from support import cli

from evenfeed.cli.airflow_api import DAGS
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.publishing import export

pytestmark = [pytest.mark.airflow, pytest.mark.slow]
IN_SPARK = "spark.part_size=100"


def trigger_in_browser(api, day):
    with logged_in(api) as page:
        page.goto("/dags/evenfeed_ingest")
        page.get_by_test_id("trigger-dag-button").click()
        page.locator("#element_day").fill(str(day))
        page.get_by_test_id("trigger-dag-submit").click()
        page.wait_for_url("**/runs/**")


def read_report_in_browser(api, day):
    """Open that day's report and go back. Returns the text of the list of reports, and of the report."""
    with logged_in(api) as page:
        page.get_by_role("link", name="Reports").click()
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name=str(day)).click()
        frame.locator("svg").first.wait_for()
        report = frame.locator("body").inner_text()
        frame.get_by_role("link", name="All nights").click()
        frame.get_by_role("heading", name="Nightly reports").wait_for()
        return frame.locator("body").inner_text(), report


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    folder = tmp_path_factory.mktemp("up")
    site, logs = new_site(folder / "site [it's] {1}", IN_SPARK), simulated_days(folder / "logs", 3)
    seen = SimpleNamespace(site=site, addresses=set())
    with up(site) as live:
        api = live.api
        seen.empty = httpx.get(f"{api.url}/evenfeed/", headers=api._http.headers, trust_env=False)
        for number, day in enumerate(DAYS[:3]):
            deliver(logs, site, day, corrupt=number == 1)
            if number == 0:
                trigger_in_browser(api, day)
            else:
                api.trigger("evenfeed_ingest", day)

            def scoring_has_begun(number=number):
                seen.addresses |= listening([live.process, *live.process.children(recursive=True)])
                return len(runs(api, "score")) > number

            wait_for(scoring_has_begun)
            finish(api, scored=number + 1)

        seen.runs = {
            dag: [run | {"tasks": api.tasks(run)} for run in runs(api, dag)] for dag in ("ingest", "retrain", "score")
        }
        blocked = seen.runs["ingest"][1]["dag_run_id"]
        seen.gate_log = str(api.get(f"dags/evenfeed_ingest/dagRuns/{blocked}/taskInstances/quality_gate/logs/1"))

        seen.published = shutil.copytree(site.lake.root, folder / "before the takedown/lake").parent
        assert cli("block", exported(site)["__fallback__"]["items"][0], "--home", site.home).code == 0
        finish(api, scored=4, seconds=120)
        seen.takedown = api.tasks(runs(api, "score")[-1])
        events = api.get("assets/events", order_by="timestamp", limit=100)["asset_events"]
        seen.deliveries = [event["extra"] for event in events if event["name"] == "evenfeed_lists"]
        seen.dags = {dag["dag_id"]: dag["is_paused"] for dag in api.get("dags")["dags"]}
        seen.index, seen.report = read_report_in_browser(api, DAYS[2])
        paths = ["/evenfeed/", "/evenfeed/index.html", f"/evenfeed/{DAYS[2]}.html", "/api/v2/dags"]
        seen.anonymous = [httpx.get(api.url + path, trust_env=False).status_code for path in paths]

        secret_files = [site.home / "airflow" / name for name in ("", "keys.json", "passwords.json")]
        seen.modes = [stat.S_IMODE(path.stat().st_mode) for path in secret_files]
        seen.second = cli("up", "--home", site.home, "--port", "0")

        seen.family = live.process.children(recursive=True)
        live.process.terminate()
        seen.code = live.process.wait(60)
    return seen


def test_retraining_runs_is_blocked_and_runs_again(story):
    assert [run["state"] for run in story.runs["ingest"]] == ["success", "failed", "success"]
    assert [(run["run_type"], run["state"]) for run in story.runs["retrain"]] == [("asset_triggered", "success")] * 2
    assert story.site.lake.days("promotions") == [DAYS[0], DAYS[2]]


def test_lists_go_out_on_all_three_nights(story):
    assert [set(run["tasks"].values()) for run in story.runs["score"]] == [{"success"}] * 3
    assert story.site.lake.days("recommendations") == DAYS[1:4]
    assert outcomes(story.site) == {DAYS[0]: "finished", DAYS[1]: "blocked", DAYS[2]: "finished"}
    assert export.current(story.site)["day"] == str(DAYS[3])


def test_the_red_gate_logs_the_expectation_its_value_and_its_threshold(story):
    assert story.runs["ingest"][1]["tasks"]["quality_gate"] == "failed"
    assert "of the lines were rejected; at most 5% allowed (quality.max_reject_share)" in story.gate_log
    assert "error_detail" not in story.gate_log and "Traceback" not in story.gate_log


def test_a_takedown_reaches_the_delivery_dag(story):
    assert story.takedown == {"publish_lists": "success", "report": "skipped", "check_fresh": "skipped"}
    assert len({extra["sha256"] for extra in story.deliveries}) == len(story.deliveries) == 4
    assert story.deliveries[-1] == export.current(story.site) | {"night": str(DAYS[2])}


def test_task_logs_are_free_of_library_chatter(story):
    logs = [path.read_text() for path in (story.site.home / "airflow" / "logs").rglob("task_id=*/*.log")]
    assert any("published lists" in text for text in logs)
    # It sets the level of one logger itself, which writes one line.
    assert max(text.count('"great_expectations.') for text in logs) <= 1


def test_the_tables_are_those_of_evenfeed_run(story, spark, tmp_path):
    plain = new_site(tmp_path / "plain", IN_SPARK)
    assert cli("run", story.site.landing, "--home", plain.home).code == 0
    assert differences(Workspace.open(story.published), plain) == {}


def test_a_browser_triggers_a_run_and_opens_a_report(story):
    first = story.runs["ingest"][0]
    assert (first["triggered_by"], first["conf"]["day"]) == ("ui", str(DAYS[0]))
    assert all(str(day) in story.index for day in DAYS[:3]) and "blocked" in story.index
    assert str(DAYS[2]) in story.report


def test_the_menu_works_before_the_first_night_and_allows_no_script(story):
    assert "There is no report yet" in story.empty.text
    assert "default-src 'none'" in story.empty.headers["Content-Security-Policy"]


def test_reports_are_refused_without_a_login(story):
    assert story.anonymous == [307, 307, 307, 401]


def test_only_our_dags_are_loaded_and_none_is_paused(story):
    assert story.dags == dict.fromkeys(DAGS, False)


def test_everything_listens_on_loopback(story):
    assert len(story.addresses) > 2, "the UI, the JVM's gateway, and a Spark driver at work"
    assert hosts(story.addresses) == {"127.0.0.1"}


def test_secrets_are_for_their_owner_alone(story):
    assert story.modes == [0o700, 0o600, 0o600]


def test_a_workspace_has_one_airflow(story):
    assert story.second.code == 1 and "Airflow is already running" in story.second.err


def test_sigterm_leaves_no_process(story):
    assert story.code == 0 and len(story.family) >= 4
    assert [one for one in story.family if one.is_running() and one.status() != psutil.STATUS_ZOMBIE] == []
    # This finds a process that had lost its parent before the family was listed.
    folders = [one.info["cwd"] for one in psutil.process_iter(["cwd"]) if one.pid != os.getpid()]
    assert not any(Path(folder).is_relative_to(story.site.home) for folder in folders if folder)


def test_a_busy_port_gets_a_clear_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = cli("up", "--home", tmp_path, "--port", port)
    assert result.code == 1 and f"Port {port} is in use" in result.err
