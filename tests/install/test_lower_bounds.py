"""The oldest version of each dependency that `pyproject.toml` admits, all installed together and put to work.

On Linux the oldest PyTorch is a CUDA build of several GB. uv installs it, since uv's cache makes later runs quick.
"""

import os
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from evenfeed.jobs.runtime.java import java_home

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
PROJECT = PYPROJECT["project"]

TESTS = [
    # An event CSV, from ingest to lists.
    "jobs/ingest/test_own_logs.py::test_the_numbers_add_up",
    "jobs/ingest/test_own_logs.py::test_rows_become_impressions_whose_histories_stop_before_them",
    "jobs/ingest/test_input_files.py::test_every_form_gives_the_rows_of_the_clean_file",
    # Three nights on MIND's format with their trainings and reports, then every ready query.
    "sql/test_sql.py",
    "jobs/runtime/test_worker_files.py",
    "dags/test_dags.py::test_dag_files_parse_without_the_heavy_libraries",
    # Nights on a tiny sentence encoder.
    "jobs/publishing/test_serving.py::test_a_title_is_encoded_once_and_only_when_needed",
    # These reach PyTorch's private functions.
    "models/test_networks.py::test_training_in_bfloat16_follows_the_exact_gradient",
    "models/test_networks.py::test_every_kernel_gives_the_product_and_its_gradients",
]


def lower_bound(specifiers):
    (version,) = [one.version for one in specifiers if one.operator == ">="]
    return version


def pinned(requirements):
    """Each requirement at exactly its lower bound. One that has none is an error."""
    parsed = [Requirement(text) for text in requirements]
    for one in parsed:
        one.specifier = SpecifierSet(f"=={lower_bound(one.specifier)}")
    return [str(one) for one in parsed]


@pytest.mark.slow
def test_the_product_works_on_the_lower_bounds(tmp_path):
    oldest = lower_bound(SpecifierSet(PROJECT["requires-python"]))
    if oldest != f"{sys.version_info.major}.{sys.version_info.minor}":
        pytest.skip(f"needs Python {oldest}: the oldest releases have no builds for later ones")
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment["JAVA_HOME"] = str(java_home())
    # On a busy machine PyTorch's threads spin waiting for each other, which makes these tiny trainings take minutes.
    environment["OMP_NUM_THREADS"] = "1"

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]

    # A build leaves files beside its source, so it is given a copy.
    source = tmp_path / "source"
    shutil.copytree(ROOT / "evenfeed", source / "evenfeed")
    for name in ("pyproject.toml", PROJECT["readme"]):
        shutil.copy(ROOT / name, source)
    (tmp_path / "build.txt").write_text("\n".join(pinned(PYPROJECT["build-system"]["requires"])))
    extras = [one for name, some in PROJECT["optional-dependencies"].items() if name != "dev" for one in some]
    tools = [f"{name}=={metadata.version(name)}" for name in ("hypothesis", "playwright", "pytest")]

    python = tmp_path / "venv/bin/python"
    try:
        run(sys.executable, "-m", "venv", "venv")
        run(python, "-m", "pip", "install", "uv")
        wanted = [*pinned(PROJECT["dependencies"] + extras), *tools]
        run(python, "-m", "uv", "pip", "install", "--build-constraints", "build.txt", source, *wanted)
        run(python, "-c", "import psycopg")
        tests = [ROOT / "tests" / test for test in TESTS]
        run(python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", "inner", *tests)
    finally:
        shutil.rmtree(tmp_path / "venv", ignore_errors=True)
