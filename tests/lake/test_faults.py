"""Interruptions, rival writers, a full disk, damaged files and newer formats."""

import hashlib
import itertools
import json
import logging
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
from datetime import date
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from make_fixture import FIXTURES, READER
from saved import contents, debris, next_day, unpack
from support import cli, rows, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.ingest.moved import follow_move
from evenfeed.jobs.publishing import export
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import examination
from evenfeed.jobs.schedule import night
from evenfeed.lake import files
from evenfeed.lake.draft import drafting
from evenfeed.lake.store import Lake

LAST, NEXT = date(2025, 3, 5), date(2025, 3, 6)
HEADER = "impression_id,user_id,time,news_id,clicked"


@pytest.fixture
def site(tmp_path):
    return unpack(tmp_path / "site [1]")


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_workspace_saved_by_any_version_opens_and_ranks(tmp_path, archive):
    from evenfeed.jobs.evaluation.backtest import backtest

    site = unpack(tmp_path, archive.name.split("-v")[-1].split(".")[0])
    for table in (path.name for path in site.lake.root.iterdir() if any(path.rglob("*.parquet"))):
        assert rows(site, f"SELECT count(*) >= 0 FROM (FROM {table})") == [(True,)]
    listed = json.loads(cli("recommend", READER, "--format", "json", "--home", site.home).out)
    assert (listed["model_version"], len(listed["list"]), listed["simulated"]) == (
        site.registry.champion(LAST),
        3,
        True,
    )
    # The saved model must score as it did. How its lists are balanced may change between versions.
    query = "SELECT value FROM metrics WHERE day = $day AND (ranker, segment, metric) = ('unbalanced', 'all', 'auc')"
    ((saved,),) = rows(site, query, day=LAST)
    site.lake.drop("metrics", LAST)
    assert backtest(site, LAST).champion
    assert rows(site, query, day=LAST)[0][0] == pytest.approx(saved, abs=1e-3)


class Killed(BaseException):
    pass


@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_draft_that_stops_at_any_rename_is_published_whole_or_not_at_all(tmp_path, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    rename, outcomes = Path.rename, []
    for stop in itertools.count():
        lake, renames = Lake(tmp_path / str(stop)), itertools.count()
        for day in (LAST, NEXT):
            lake.write("metrics", [{"n": 1}], day)

        def stopping(path, target, renames=renames, stop=stop):
            if next(renames) == stop:
                raise Killed
            return rename(path, target)

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Path, "rename", stopping)
                with drafting(lake) as draft:
                    draft.write("metrics", [{"n": 2}], LAST)
                    draft.drop("metrics", NEXT)
                    draft.write("rejects", [{"line": 2}])
            break
        except Killed:
            lake = Lake(lake.root)
            outcomes.append((lake.read("metrics")["n"].to_pylist(), lake.read("rejects")["line"].to_pylist()))
            assert not lake.pending.exists()
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [([1, 1], []), ([2], [2])]


def test_two_writers_of_one_day_take_turns_and_say_so(workspace, tmp_path, spark):
    waiting, handler = threading.Semaphore(0), logging.Handler()
    handler.emit = lambda record: "Waiting for another" in record.getMessage() and waiting.release()
    logs = [write(tmp_path / f"{user}.csv", [HEADER, f"1,{user},1741000000,N1,1"]) for user in ("ann", "bob")]
    writers = [threading.Thread(target=ingest, args=(workspace, [path])) for path in logs]
    files.log.addHandler(handler)
    files.log.setLevel(logging.INFO)
    try:
        with workspace.lake.lock("ingest"):
            for writer in writers:
                writer.start()
            assert all(waiting.acquire(timeout=60) for _ in writers)
    finally:
        for writer in writers:
            writer.join()
        files.log.removeHandler(handler)
    assert rows(workspace, "SELECT user_id FROM impressions ORDER BY 1") == [("ann",), ("bob",)]
    assert rows(workspace, "SELECT readers FROM exposures") == [(2,)]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_a_full_disk_at_any_write_of_an_ingest_is_named_and_changes_nothing(site, monkeypatch):
    follow_move(site.lake, site.landing)  # the saved workspace was made elsewhere
    before, writer = contents(site.home), pq.ParquetWriter
    ((delivery,),) = rows(site, "SELECT delivery FROM deliveries WHERE kind = 'clicks' AND day = $day", day=LAST)
    for room in itertools.count():

        def filling(path, *arguments, writes=itertools.count(), room=room, **options):  # noqa: B008
            if next(writes) >= room:
                path.symlink_to("/dev/full")
            return writer(path, *arguments, **options)

        monkeypatch.setattr(pq, "ParquetWriter", filling)
        result = cli("ingest", "--retract", delivery, "--home", site.home)
        if not result.code:
            break
        assert "The disk is full" in result.err
        assert (contents(site.home), debris(site.home)) == (before, [])
    assert room > 5
    assert rows(site, "SELECT clicks FROM impressions WHERE user_id = $user AND day = $day", user=READER, day=LAST) == [
        (None,)
    ]


def flip_a_byte(data):
    return data[:200] + bytes([data[200] ^ 1]) + data[201:]


@pytest.mark.parametrize("damage", [lambda data: data[:-20], flip_a_byte], ids=["cut", "flipped"])
@pytest.mark.parametrize(("table", "command"), [("article_revisions", "check"), ("impressions", "promote")])
def test_a_damaged_parquet_file_is_named(site, damage, table, command):
    site.lake.drop("promotions", LAST)
    path = max(site.lake.paths(table, [LAST]), key=lambda path: path.stat().st_size)
    published = export.current(site), site.lake.stamp("recommendations")
    data = path.read_bytes()
    if damage is flip_a_byte:  # in the column that every reader of the table needs
        column = pq.read_metadata(path).row_group(0).column(0)
        start = column.dictionary_page_offset or column.data_page_offset
        path.write_bytes(data[:start] + damage(data[start:]))
    else:
        path.write_bytes(damage(data))
    result = cli(command, "--home", site.home)
    assert result.code == 1
    assert f"{path} is damaged" in result.err
    assert (export.current(site), site.lake.stamp("recommendations")) == published


def test_a_day_that_was_lost_comes_back_from_its_files(site, spark):
    before = contents(site.home)
    shutil.rmtree(site.lake.folder("impressions", LAST))
    ingest(site, [site.landing / str(LAST)], replace=True)
    after = contents(site.home)
    assert [after[key] == before[key] for key in before if key[0] in ("impressions", "exposures")] == [True] * 6


@pytest.mark.parametrize("name", ["lstur-ini/weights.safetensors", "card.json"])
def test_a_damaged_model_file_is_named_and_the_lists_stay(site, name, spark):
    examination.measure(site, LAST)  # the saved night has none, and scoring measures it before it opens the model
    path = site.registry.folder(site.registry.champion(LAST)) / name
    path.write_bytes(path.read_bytes()[:100])
    before = contents(site.home), export.current(site)
    result = cli("score", "--home", site.home, "--set", "lists.k=4")
    assert (result.code, f"{path} is damaged" in result.err) == (1, True)
    assert (contents(site.home), export.current(site)) == before


@pytest.mark.parametrize(
    "command", [["run"], ["ingest", "."], ["prune", "--yes"], ["forget", READER], ["query", "FROM pool"]]
)
def test_no_command_touches_a_lake_of_a_newer_format(site, command):
    (site.lake.root / "format.json").write_text(json.dumps({"version": 99}))
    before = sorted(site.home.rglob("*"))
    result = cli(*command, "--home", site.home)
    assert (result.code, "format version 99" in result.err, "Upgrade" in result.err) == (1, True, True)
    assert sorted(site.home.rglob("*")) == before


def work(stage, home, logs):
    from evenfeed.jobs.promotion.job import promote
    from evenfeed.jobs.training.job import train
    from evenfeed.jobs.training.samples import build_samples

    workspace = Workspace.open(home, [f"spark.conf.spark.local.dir={logs.parent / 'spark'}"])
    if stage == "ingest":
        ingest(workspace, [logs])
    elif stage == "samples":
        gate.check(workspace, NEXT)
        build_samples(workspace, NEXT)
    elif stage == "train":
        for name in workspace.settings.train.models:
            train(workspace, NEXT, name)
    elif stage == "promote":
        promote(workspace, NEXT)
    else:
        night.publish(workspace, NEXT)


def work_until_killed(stage, home, logs, changes, fatal, delay):
    """Dies, with its JVM, `delay` seconds after its `fatal`-th change to a folder of the workspace."""
    os.setsid()

    def watch(event, arguments):
        if event in ("os.rename", "os.mkdir", "shutil.rmtree") and str(home) in str(arguments[0]):
            if event == "os.mkdir" and Path(arguments[0]).exists():
                return
            changes.value += 1
            if changes.value == fatal:
                threading.Timer(delay, os.killpg, [os.getpid(), signal.SIGKILL]).start()

    sys.addaudithook(watch)
    work(stage, home, logs)


STAGES = ["ingest", "samples", "train", "promote", "publish"]


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "kills"), [("ingest", 8), ("train", 18), ("promote", 16), ("publish", 8)])
def test_fifty_kills_lose_nothing(site, tmp_path, stage, kills):
    home, logs, rng = site.home, next_day(site, tmp_path / "in"), random.Random(0)
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        [f"evenfeed.jobs.{name}" for name in ("promotion.job", "publishing.job", "ingest.parse.spark_jobs")]
    )

    def attempt(stage, fatal=0):
        """The number of changes made if the stage ran to its end, or None if it was killed."""
        changes, delay = processes.RawValue("i", 0), rng.choice([0, 0.002, 0.02, 0.2]) * rng.random()
        process = processes.Process(target=work_until_killed, args=(stage, home, logs, changes, fatal, delay))
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return changes.value if process.exitcode == 0 else None

    def exported():
        manifest = export.current(site)
        assert hashlib.sha256((site.export / manifest["file"]).read_bytes()).hexdigest() == manifest["sha256"]
        return manifest["sha256"]

    def state():
        return contents(home), exported(), site.networks.versions() + site.registry.versions(), debris(home)

    def restore():
        shutil.rmtree(home)
        shutil.copytree(start, home)

    follow_move(site.lake, site.landing)  # the saved workspace was made elsewhere
    for earlier in STAGES[: STAGES.index(stage)]:
        attempt(earlier)
    start, before = shutil.copytree(home, tmp_path / "start"), state()
    changes, undisturbed = attempt(stage), state()
    old, new = before[0], undisturbed[0]
    assert undisturbed != before
    assert undisturbed[3] == []
    restore()
    while kills:
        # Each attempt is also the rerun of the one before it. One that gets to its end starts the stage afresh.
        if attempt(stage, rng.randint(1, changes)) is not None:
            assert state() == undisturbed
            restore()
            continue
        kills -= 1
        seen = contents(home)
        assert all(seen.get(key) in (old.get(key), new.get(key)) for key in {*seen, *old})
        assert exported() in (before[1], undisturbed[1])
        if stage == "ingest":
            assert contents(Workspace.open(home).home) in (old, new)
    attempt(stage)
    assert state() == undisturbed
