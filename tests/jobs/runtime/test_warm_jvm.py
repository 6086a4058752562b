"""The JVM that `evenfeed up` lends to its tasks."""

import json
import os
import subprocess
import sys

import pytest
from airflow_support import new_site

from evenfeed.cli.processes import supervised
from evenfeed.jobs.runtime import warm_jvm

pytestmark = pytest.mark.slow

_TASK = """
import os, sys
from evenfeed.dags.home import workspace
from evenfeed.jobs import spark
print(spark.session(workspace())._jvm.ProcessHandle.current().pid(), flush=True)
if sys.argv[1] == "dies":
    os._exit(1)
"""


def test_a_jvm_is_shared_until_a_task_dies_with_it_and_never_across_settings(tmp_path):
    address = tmp_path / "jvm.json"
    variables = os.environ | {"EVENFEED_HOME": str(new_site(tmp_path / "site").home), warm_jvm.VARIABLE: str(address)}
    with supervised(tmp_path, variables) as processes:
        processes.start("keeper", [sys.executable, "-m", "evenfeed.cli.keep_jvm"])

        def jvm_of_a_task(that, *overrides):
            processes.wait_until(address.exists, "a JVM", 120)
            environment = variables | {"EVENFEED_SET": json.dumps(overrides)}
            done = subprocess.run([sys.executable, "-c", _TASK, that], env=environment, capture_output=True, text=True)
            assert done.stderr == "", "Spark starts without a word"
            return int(done.stdout)

        first = jvm_of_a_task("ends")
        assert jvm_of_a_task("ends", "spark.conf.spark.driver.memory=1g") != first
        assert jvm_of_a_task("dies") == first
        assert jvm_of_a_task("ends") != first
