"""The process in which `evenfeed up` keeps a JVM for its tasks."""

import os
from pathlib import Path

from evenfeed.dags.home import workspace
from evenfeed.jobs.runtime import spark, warm_jvm

if __name__ == "__main__":
    warm_jvm.keep(Path(os.environ[warm_jvm.VARIABLE]), spark.configure(workspace()))
