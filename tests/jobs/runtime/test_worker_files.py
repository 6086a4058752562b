"""A task that Spark runs twice, as under `spark.speculation`, where the loser goes on after the job has returned."""

import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyarrow.dataset as ds
import pytest
from pyspark import cloudpickle

from evenfeed.jobs.runtime import worker_files

SCHEMA = pa.schema({"n": pa.int64(), "part": pa.string()})
PARTS = ds.partitioning(pa.schema({"part": pa.string()}), flavor="hive")
ROWS = [{"n": 1, "part": "a"}, {"n": 2, "part": "b"}, {"n": 3, "part": None}]

# It gets its rows one at a time, and waits to be let go before the row whose number is its argument.
LOSER = """
import pickle, sys
import pyarrow as pa
task, rows = pickle.load(sys.stdin.buffer)
def wait():
    print("waiting", flush=True)
    sys.stdin.buffer.read()
def batches():
    for number, row in enumerate(rows):
        if str(number) == sys.argv[1]:
            wait()
        yield pa.RecordBatch.from_pylist([row])
if sys.argv[1] == "start":
    wait()
list(task(batches()))
"""


class Speculated:
    """Stands in for a DataFrame of one task, since Spark starts a second attempt only on a second host."""

    def __init__(self, loser):
        self.loser = loser

    def mapInArrow(self, task, schema):
        self.loser.stdin.write(cloudpickle.dumps((task, ROWS)))
        self.loser.stdin.flush()
        assert self.loser.stdout.readline() == b"waiting\n"
        won = pa.Table.from_batches(task(iter([pa.RecordBatch.from_pylist(ROWS, SCHEMA)])))
        return SimpleNamespace(collect=lambda: [SimpleNamespace(**row) for row in won.to_pylist()])


def stored(folder):
    return ds.dataset(folder, SCHEMA, partitioning=PARTS).to_table().sort_by("n").to_pylist()


@pytest.mark.parametrize("waits_at", ["start", "0", "2"])
@pytest.mark.parametrize("scratch_is_gone", [False, True])
def test_a_losing_attempt_adds_no_rows_and_leaves_no_debris(tmp_path, waits_at, scratch_is_gone):
    scratch, before = tmp_path / "scratch", Path.cwd()
    with subprocess.Popen(
        [sys.executable, "-c", LOSER, waits_at], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as loser:
        worker_files.write(Speculated(loser), lambda batches: batches, scratch / "rows", SCHEMA, PARTS)
        assert stored(scratch / "rows") == ROWS
        if scratch_is_gone:
            shutil.rmtree(scratch)
    assert Path.cwd() == before
    if scratch_is_gone:
        assert not scratch.exists()
    else:
        assert stored(scratch / "rows") == ROWS


def test_a_spark_job_with_empty_tasks_writes_each_row_once(spark, tmp_path):
    frame = spark.createDataFrame(pa.Table.from_pylist(ROWS, SCHEMA)).repartition(5)
    worker_files.write(frame, lambda batches: batches, tmp_path / "rows", SCHEMA, PARTS)
    assert stored(tmp_path / "rows") == ROWS
    assert [path.name for path in tmp_path.iterdir()] == ["rows"]
