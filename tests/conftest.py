import os

import pytest
from hypothesis import settings
from support import SMALL

from evenfeed.jobs import spark as spark_jobs
from evenfeed.jobs.workspace import Workspace

# No test may depend on the machine's zone or on the caller's workspace.
os.environ["TZ"] = "Pacific/Auckland"
os.environ.pop("EVENFEED_HOME", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture
def workspace(tmp_path):
    """An empty workspace with small models, under a name that wildcards and quoting would get wrong."""
    return Workspace.open_or_create(tmp_path / "site [it's] {1}", SMALL)


@pytest.fixture(scope="session")
def spark(tmp_path_factory):
    """The one session that all tests share."""
    return spark_jobs.session(Workspace.open_or_create(tmp_path_factory.mktemp("spark"), SMALL))
