import os
import shutil

import pytest
from hypothesis import settings
from playwright.sync_api import sync_playwright
from support import DAYS, FLAGS, HOSTILE, SMALL, article, cli, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.runtime import spark as spark_jobs
from evenfeed.jobs.simulate import simulate

# No test may depend on the machine's zone or on the caller's workspace.
os.environ["TZ"] = "Pacific/Auckland"
os.environ.pop("EVENFEED_HOME", None)
# Jobs this small end before Java's optimising compiler has paid for itself.
os.environ["SPARK_SUBMIT_OPTS"] = "-XX:TieredStopAtLevel=1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the tests that need neither Spark nor Airflow")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        heavy = {"spark", "airflow", "thorough"}
        items[:] = [
            one for one in items if not heavy & {*one.fixturenames, *(mark.name for mark in one.iter_markers())}
        ]
        spark_jobs.session = lambda _: pytest.fail("A test that starts Spark must use the fixture `spark`")


@pytest.fixture
def workspace(tmp_path):
    """An empty workspace with small models, under a name that wildcards and quoting would get wrong."""
    return Workspace.open_or_create(tmp_path / "site [it's] {1}", SMALL)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session that all tests share."""
    return spark_jobs.session(Workspace.open_or_create(tmp_path_factory.mktemp("spark"), SMALL))


@pytest.fixture(scope="session")
def logs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    simulate(folder, days=3, impressions=3600, readers=700, articles=500, seed=1)
    last = folder / str(DAYS[2])
    twins = [article("T1", "Twin  story"), article("T2", "twin story"), article("H1", HOSTILE)]
    write(last / "news-extra.tsv", twins)
    visits = [
        (1, "cold", "3/5/2025 9:00:00 AM", "", "T1-0 T2-0 H1-0"),
        (2, "twin", "3/5/2025 9:00:00 AM", "N1 H1 missing", "T1-1 H1-0"),
        (3, "twin2", "3/5/2025 9:00:00 AM", "N1", "T2-1 missing-0"),
        (4, "unlabelled", "3/5/2025 9:00:00 AM", "N1", "T1 T2 H1"),
    ]
    write(last / "behaviors-extra.tsv", visits)
    return folder


@pytest.fixture(scope="session")
def site(tmp_path_factory, logs, spark):
    """Three simulated nights that have run. Tests that change anything take a `copy`."""
    home = tmp_path_factory.mktemp("nights") / "site [it's] {1}"
    result = cli("run", logs, "--home", home, *FLAGS)
    assert result.code == 0, result.err
    return Workspace.open(home, SMALL)


@pytest.fixture
def copy(site, tmp_path):
    return Workspace.open(shutil.copytree(site.home, tmp_path / "copy"), SMALL)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
