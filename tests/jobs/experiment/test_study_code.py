"""A study reuses a training only while the code that made it is the same."""

import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from itertools import pairwise

import pytest
from live_airflow import EVENFEED
from support import FLAGS

from evenfeed.jobs.simulate import simulate

MINE = """
from evenfeed.models.lstur import lstur_ini
from .parts import SCALE

def build(config, sizes):
    network = lstur_ini(config, sizes)
    for weights in network.parameters():
        weights.data *= SCALE
    return network
"""
ENTRY = '\nNETWORKS["mine"] = Entry("mine.network:build", LsturConfig, "lstur")\n'
# Prints what identifies each ranker's code, at first and after each edit.
EDITING = """
import json, sys
from evenfeed.jobs.experiment import study, trials
from evenfeed.jobs.config.settings import Settings
variants = [study.Variant(name, name, [], 0, False) for name in ("mine", "nrms", "gru", "served")]
for path, text in [("mine/parts.py", ""), *json.loads(sys.argv[1])]:
    with open(path, "a") as file:
        file.write(text)
    print(json.dumps({variant.name: trials.code_of(variant, Settings()) for variant in variants}))
"""


@pytest.fixture
def source(tmp_path):
    """A copy of Evenfeed to edit, and beside it a user's package whose network is named in the zoo."""
    folder = tmp_path / "source"
    for package in ("api", "cli", "jobs", "lake", "models", "sql"):
        shutil.copytree(files(f"evenfeed.{package}"), folder / "evenfeed" / package)
    (folder / "evenfeed/__init__.py").touch()
    (folder / "mine").mkdir()
    (folder / "mine/network.py").write_text(MINE)
    (folder / "mine/parts.py").write_text("SCALE = 1\n")
    append(folder / "evenfeed/models/zoo.py", ENTRY)
    return folder


def append(path, text):
    path.write_text(path.read_text(encoding="utf-8") + text, encoding="utf-8")


def python(source, *arguments):
    command, environment = [sys.executable, *map(str, arguments)], os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, env=environment, cwd=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_an_edit_reaches_the_rankers_that_run_that_code_and_no_others(source):
    edits = {
        "mine/network.py": {"mine"},
        "mine/parts.py": {"mine"},
        "evenfeed/models/sentirec.py": {"nrms", "served"},
        "evenfeed/models/lstur.py": {"mine", "gru", "served"},
        "evenfeed/models/kernels/attention.py": {"mine", "nrms", "gru", "served"},
        "evenfeed/models/gradient_steps.py": {"mine", "nrms", "gru", "served"},
        "evenfeed/jobs/training/samples.py": {"mine", "nrms", "gru", "served"},
        "evenfeed/jobs/ingest/parse/sentiment.py": {"mine", "nrms", "gru", "served"},
        "evenfeed/jobs/experiment/charts.py": set(),
    }
    steps = [(path, "\nEDITED = 1\n") for path in edits] + [("mine/parts.py", "\n# Only a comment\n")]
    found = [json.loads(line) for line in python(source, "-c", EDITING, json.dumps(steps)).stdout.splitlines()]
    changed = [{name for name in new if new[name] != old[name]} for old, new in pairwise(found)]
    assert changed == [*edits.values(), set()]


@pytest.mark.slow
def test_a_study_trains_again_after_an_edit_to_a_users_model_or_to_sampling(source, tmp_path):
    simulate(tmp_path / "logs", days=2, impressions=120, readers=40, articles=60)
    (file := tmp_path / "own.toml").write_text('variant = [{ name = "Mine", ranker = "mine" }]')
    arguments = ["experiment", file, tmp_path / "logs", "--seeds", 1, "--home", tmp_path / "site", "--format", "json"]

    def study():
        return python(source, EVENFEED, *arguments, *FLAGS)

    first, again = study(), study()
    assert "Training Mine" in first.stderr and "Training Mine" not in again.stderr and again.stdout == first.stdout
    append(source / "mine/parts.py", "SCALE = -3\n")
    assert study().stdout != first.stdout
    append(source / "evenfeed/jobs/training/samples.py", "EDITED = 1\n")
    assert "Training Mine" in study().stderr
    assert len(list(tmp_path.glob("site/lake/experiments/*/samples"))) == 2
