"""Airflow's folder in a workspace that was copied or moved."""

import shutil
import stat
import subprocess
import sys

import pytest
from airflow_support import DAYS, deliver, new_site, simulated_days
from live_airflow import finish, runs, up

from evenfeed.cli import airflow_local


def airflow_config(site):
    """Let Airflow write its configuration, and return the file."""
    (site.home / "airflow").mkdir(exist_ok=True)
    subprocess.run(
        [sys.executable, "-m", "airflow", "config", "get-value", "logging", "base_log_folder"],
        env=airflow_local._environment(site, [], 8080, None),
        check=True,
    )
    return site.home / "airflow/airflow.cfg"


def test_every_path_follows_the_workspace_and_what_was_set_by_hand_stays(tmp_path):
    old, new = tmp_path / "site [it's] {1}", tmp_path / "site [it's] {1}" / "copy\\1 of it"
    config = airflow_config(new_site(old))
    written = config.read_text()
    assert f"base_log_folder = {old}/airflow/logs\n" in written
    by_hand = f"\n[mine]\n# Ours\nlogs = /var/log/airflow/logs\nbeside = {old}-2/logs\nmount = /mnt{old}/logs\n"
    inside = '[inside]\nhome = HOME\nlist = a,HOME/x\njson = {"path": "HOME/dags"}\n'
    config.write_text(written + by_hand + inside.replace("HOME", str(old)))
    for _ in range(2):
        airflow_local._follow_workspace(config, new)
        assert config.read_text() == written.replace(str(old), str(new)) + by_hand + inside.replace("HOME", str(new))
    assert stat.S_IMODE(config.stat().st_mode) == 0o600


def test_a_file_written_by_hand_is_left_alone(tmp_path):
    text = "[core]\nplugins_folder = /opt/airflow/plugins\n[logging]\nbase_log_folder = /opt/airflow/logs\n"
    (config := tmp_path / "airflow.cfg").write_text(text)
    airflow_local._follow_workspace(config, tmp_path)
    assert config.read_text() == text


@pytest.mark.slow
def test_a_moved_workspace_runs_a_night_and_writes_nothing_to_its_old_path(tmp_path):
    old = new_site(tmp_path / "old")
    with up(old):
        pass
    site = new_site(shutil.move(old.home, tmp_path / "new\\place"))
    deliver(simulated_days(tmp_path / "logs", 1), site, DAYS[0])
    with up(site) as live:
        live.api.trigger("evenfeed_ingest", DAYS[0])
        finish(live.api, scored=1)
        assert [run["state"] for dag in ("ingest", "retrain", "score") for run in runs(live.api, dag)] == [
            "success"
        ] * 3
    assert not old.home.exists()
    assert any("published lists" in log.read_text() for log in (site.home / "airflow/logs").rglob("task_id=*/*.log"))
