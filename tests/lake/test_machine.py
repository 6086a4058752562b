"""Power cuts, other processes at work on the same lake, and the machine's other accounts."""

import itertools
import os
import stat
import threading
from datetime import date
from pathlib import Path

import pytest
from make_fixture import READER
from saved import contents, exported, next_day, unpack
from support import cli, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.results import SCORE
from evenfeed.jobs.publishing import export
from evenfeed.jobs.report import job as report_job
from evenfeed.lake import files, pending
from evenfeed.lake.snapshot import snapshot
from evenfeed.lake.store import write_part

LAST, NEXT = date(2025, 3, 5), date(2025, 3, 6)


@pytest.fixture
def site(tmp_path):
    return unpack(tmp_path / "site [1]")


def run(site, *arguments):
    result = cli(*arguments, "--home", site.home)
    assert result.code == 0, result.err
    return result


def test_all_that_a_night_publishes_is_flushed_before_it_is_named_and_its_name_after(
    site, tmp_path, spark, monkeypatch
):
    flushed, unflushed, new_names = set(), [], set()
    fsync, rename, exchange = os.fsync, Path.rename, files._exchange

    def identity(status):
        return status.st_ino, status.st_size if stat.S_ISREG(status.st_mode) else None

    def watch_fsync(descriptor):
        flushed.add(identity(os.fstat(descriptor)))
        new_names.discard(os.fstat(descriptor).st_ino)
        fsync(descriptor)

    def watched(move):
        def watch(source, target):
            if target.is_relative_to(site.home) and "_staging" not in target.parts:
                unflushed.extend(one for one in [source, *source.rglob("*")] if identity(one.stat()) not in flushed)
                new_names.add(target.parent.stat().st_ino)
                published.append(target.name)
            return move(source, target)

        return watch

    logs, published = next_day(site, tmp_path / "in"), []
    monkeypatch.setattr(os, "fsync", watch_fsync)
    monkeypatch.setattr(Path, "rename", watched(rename))
    monkeypatch.setattr(files, "_exchange", watched(exchange))
    run(site, "run", logs)
    assert {"current.json", "_pending", f"day={NEXT}", site.registry.versions()[-1]} <= {*published}
    assert (unflushed, new_names) == ([], set())


@pytest.mark.parametrize("name", ["current.json", "lists-*", "../lake/spares/day=2025-03-06/*"])
def test_an_emptied_file_of_the_lists_is_written_again(site, spark, name):
    run(site, "score")
    before = exported(site)
    for path in site.export.glob(name):
        path.write_bytes(b"")
    assert "stale" in cli("status", "--home", site.home).err
    run(site, "score")
    assert exported(site) == before


def test_a_commit_whose_plan_was_emptied_is_finished_or_named(site):
    staged = site.lake.pending / pending.name("metrics", LAST)
    staged.mkdir(parents=True)
    (site.lake.pending / pending.PLAN).touch()
    part = write_part("metrics", [{"n": 7}], staged)
    whole = part.read_bytes()
    part.write_bytes(b"")
    assert "plan.json is damaged" in cli("query", "metrics", "--home", site.home).err
    part.write_bytes(whole)
    assert run(site, "query", f"SELECT n FROM metrics WHERE day = '{LAST}'", "--format", "csv").out.split() == [
        "n",
        "7",
    ]


class Killed(BaseException):
    pass


def test_a_nights_lists_and_their_record_change_in_one_commit(site, tmp_path, spark, monkeypatch):
    tables, swap_in = ("pool", "readers", "recommendations", "spares"), files.swap_in

    def state():
        lake = Workspace.open(site.home).lake
        return [lake.stamp(table) for table in tables], SCORE.result(lake, LAST).k

    for stop, k in ((2, 4), (5, 5)):
        before, swaps = state(), itertools.count()

        def stopping(new, *rest, swaps=swaps, stop=stop):
            if new.parent == site.lake.pending and next(swaps) == stop:
                raise Killed
            return swap_in(new, *rest)

        with monkeypatch.context() as patch, pytest.raises(Killed):
            patch.setattr(files, "swap_in", stopping)
            cli("score", "--home", site.home, "--set", f"lists.k={k}")
        run(site, "forget", f"nobody-{k}")
        assert not {*state()[0]} & {*before[0]} and state()[1] == export.current(site)["k"] == k
        assert all(len({*line["items"], *line["spares"]}) == k + 1 for line in exported(site).values())


def test_a_report_reads_one_state_while_an_ingest_changes_its_day(site, tmp_path, spark, monkeypatch):
    gather, late = report_job.gather, write(tmp_path / "behaviors.tsv", [(1, "U1", "3/5/2025 9:00:00 AM", "", "N1-1")])

    def ingest_meanwhile(workspace, day):
        opened = workspace.lake.dataset("deliveries")
        before = opened.count_rows()
        run(site, "ingest", late)
        site.lake.sweep(at_once=True)
        assert len(opened.to_table()) == before < site.lake.dataset("deliveries").count_rows()
        return gather(workspace, day)

    monkeypatch.setattr(report_job, "gather", ingest_meanwhile)
    assert "checks of the day's logs passed" in Path(run(site, "report").out.strip()).read_text()


def test_a_snapshot_has_its_own_writes_and_nobody_elses(workspace):
    lake, later = workspace.lake, date(2025, 3, 7)

    def seen(view):
        return [(row["day"], row["n"]) for row in view.read("metrics").to_pylist()]

    for day in (LAST, NEXT):
        lake.write("metrics", [{"n": 1}], day)
    with snapshot(lake) as view:
        lake.write("metrics", [{"n": 2}], LAST)
        lake.drop("metrics", NEXT)
        lake.write("metrics", [{"n": 2}], later)
        lake.sweep(at_once=True)
        assert seen(view) == [(LAST, 1), (NEXT, 1)]
        view.write("metrics", [{"n": 3}], NEXT)
        view.update("metrics", lambda rows: [*rows, {"n": 4}], LAST)
        assert seen(view) == [(LAST, 1), (LAST, 4), (NEXT, 3)]
    assert seen(lake) == [(LAST, 2), (LAST, 4), (NEXT, 3), (later, 2)]


@pytest.mark.parametrize("command", [["forget", READER], ["prune", "--yes", "--set", "retention.days=1"]])
def test_ingests_and_takedowns_go_on_while_a_removal_waits_for_an_experiment(site, command, monkeypatch):
    from evenfeed.cli.main import app

    waiting, before = threading.Event(), contents(site.home)
    monkeypatch.setattr(files.log, "info", lambda *_: waiting.set())
    removal = threading.Thread(
        target=app, args=([*command, "--home", str(site.home)],), kwargs={"standalone_mode": False}
    )
    with site.lake.in_use():
        removal.start()
        assert waiting.wait(60)
        assert not site.lake.is_locked("ingest") and not site.lake.is_locked("export")
        assert contents(site.home) == before
    removal.join()
    assert contents(site.home) != before


def open_to_others(home):
    """The files that another account could reach and read."""
    found = []
    for path in home.iterdir():
        if path.stat().st_mode & (stat.S_IXOTH if path.is_dir() else stat.S_IROTH):
            found += open_to_others(path) if path.is_dir() else [path]
    return found


def test_a_workspace_is_closed_to_others_and_its_export_is_open_to_its_group(site, tmp_path):
    (home := tmp_path / "made by hand").mkdir(mode=0o755)
    assert cli("init", "--home", home).code == 0
    assert [path for path in home.iterdir() if path.stat().st_mode & stat.S_IRWXO] == []

    for path in [site.home, *site.home.rglob("*")]:
        path.chmod(0o755 if path.is_dir() else 0o644)
    assert open_to_others(site.home)
    run(site, "block", exported(site)[READER]["items"][0])
    assert open_to_others(site.home) == []
    assert all(path.stat().st_mode & stat.S_IRGRP for path in [site.export, *site.export.iterdir()])
    assert stat.S_IMODE(site.home.stat().st_mode) == 0o755
