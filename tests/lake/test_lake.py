import json
import threading
from datetime import date

import pyarrow.parquet as pq
import pytest

from evenfeed.lake import files, steps
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import Lake, write_part

DAY, NEXT = date(2025, 1, 1), date(2025, 1, 2)


def publish(lake, n, day=DAY):
    with lake.scratch() as folder:
        for _ in range(3):
            write_part("metrics", [{"n": n}], folder)
        lake.publish("metrics", folder, day)


@pytest.mark.parametrize("can_exchange", [True, False])
def test_publishing_replaces_one_day_even_with_no_rows(workspace, monkeypatch, can_exchange):
    if not can_exchange:
        monkeypatch.setattr(files, "_exchange", lambda *_: False)
    lake = workspace.lake
    publish(lake, 1)
    publish(lake, 2, NEXT)
    lake.write("metrics", [], DAY)
    assert lake.read("metrics", columns=["day", "n"]).to_pylist() == [{"day": NEXT, "n": 2}] * 3


def test_a_reader_gets_a_whole_day_or_a_missing_file_error(workspace):
    lake, seen = workspace.lake, []
    publish(lake, 0)
    writer = threading.Thread(target=lambda: [publish(lake, n) for n in range(1, 60)])
    writer.start()
    while writer.is_alive() or not seen:
        try:
            seen.append([pq.read_table(path)["n"][0].as_py() for path in lake.paths("metrics")])
        except FileNotFoundError:
            continue
    assert all(len(day) == 3 and len(set(day)) == 1 for day in seen)


def test_files_with_other_columns_leave_the_old_day_in_place(workspace):
    lake = workspace.lake
    publish(lake, 1)
    with lake.scratch() as folder, pytest.raises(ValueError, match="needs the columns"):
        write_part("quality", [], folder)
        lake.publish("metrics", folder, DAY)
    assert len(lake.read("metrics")) == 3


def test_a_dead_writers_scratch_folder_is_cleared_and_a_live_one_is_not(tmp_path):
    (tmp_path / "dead").mkdir()
    (tmp_path / "dead.lock").touch()
    with files.scratch(tmp_path) as live, files.scratch(tmp_path):
        assert live.exists()
        assert not (tmp_path / "dead").exists()


def test_opening_a_lake_clears_what_a_dead_writer_left(tmp_path):
    (tmp_path / "_staging/dead").mkdir(parents=True)
    (tmp_path / "_staging/dead.lock").touch()
    Lake(tmp_path)
    assert not list(tmp_path.glob("_staging/dead*"))


def test_a_dead_writers_draft_is_cleared_and_a_live_one_is_not(tmp_path):
    dead = tmp_path / f".old.{'0' * 32}"
    dead.touch()
    with files.replacing(tmp_path / "first") as live:
        files.write_text(tmp_path / "second", "")
        assert (dead.exists(), live.exists()) == (False, True)


def test_a_step_is_skipped_only_while_its_inputs_and_outputs_stand(workspace):
    lake, runs = workspace.lake, []

    def run(setting, fail=False):
        def work():
            runs.append(setting)
            publish(lake, setting)
            assert not fail
            return {"setting": setting}

        return steps.Step("step", dict).run(lake, DAY, work, inputs={"setting": setting}, outputs=[("metrics", DAY)])

    assert run(1) == run(1) == {"setting": 1}
    run(2)
    with pytest.raises(AssertionError):
        run(3, fail=True)
    run(2)
    assert runs == [1, 2, 3, 2]


def test_a_newer_format_is_refused(workspace):
    (workspace.lake.root / "format.json").write_text(json.dumps({"version": 99, "timezone": "UTC"}))
    with pytest.raises(EvenfeedError, match="Upgrade"):
        Lake(workspace.lake.root)


def test_a_damaged_model_file_is_named(workspace):
    with workspace.lake.scratch() as folder:
        (folder / "model").mkdir()
        (folder / "model/weights.safetensors").write_text("weights")
        version = workspace.registry.add(folder / "model", "nrms", DAY, {})
    (workspace.registry.folder(version) / "weights.safetensors").write_text("weigh")
    with pytest.raises(EvenfeedError, match=r"weights\.safetensors is damaged"):
        workspace.registry.folder(version)
