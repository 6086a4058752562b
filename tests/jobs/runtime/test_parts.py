"""Several parts in Spark's workers give what one part in the driver gives."""

import shutil
from dataclasses import asdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyspark import TaskContext
from support import DAYS, reopen, write

from evenfeed.jobs.admin import stories
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import exports, logs
from evenfeed.jobs.data.actions import Author
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.ingest.merge import parts as merge_parts
from evenfeed.jobs.publishing import outgoing, readers
from evenfeed.jobs.runtime.parts import Parts
from evenfeed.jobs.schedule import night
from evenfeed.jobs.training import samples
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import write_part
from evenfeed.models.metrics import Sums, summarise

KEYS = {
    "readers": ["user_id"],
    "recommendations": ["user_id", "rank"],
    "spares": ["user_id", "rank"],
    "feed_lists": ["feed", "user_id"],
    "backtest": ["ranker", "impression_key"],
    "signals": ["signal", "impression_key"],
}


def stored(site, table):
    return site.lake.read(table).sort_by([(key, "ascending") for key in ("day", *KEYS[table])])


def agreement(one, other):
    """The share of two columns' values that are the same, numbers to within rounding."""
    if pa.types.is_list(one.type):
        one, other = pc.list_flatten(one), pc.list_flatten(other)
    ours, theirs = one.to_numpy(), other.to_numpy()
    return np.mean(np.isclose(ours, theirs, atol=1e-5, equal_nan=True) if ours.dtype.kind == "f" else ours == theirs)


def test_a_night_and_a_takedown_in_parts_equal_those_in_one(copy, tmp_path, monkeypatch):
    monkeypatch.setattr(outgoing, "_FEW_PARTS", 1)
    monkeypatch.setattr(outgoing, "_READERS_A_RANKED", 1)
    settings = ["feeds.box={k=3}", "lists.spares=1", "trial.arms={served=0.8,most_read=0.1,site=0.1}"]

    def clone(site, name, *more):
        return reopen(Workspace.open(shutil.copytree(site.home, tmp_path / name)), *settings, *more)

    whole, parted = reopen(copy, *settings), clone(copy, "parted", "spark.part_size=500")
    for site in (whole, parted):
        night.publish(site, DAYS[2], again=True)
        backtest(site, DAYS[2])
    assert [len(site.lake.paths("readers", [DAYS[2]])) for site in (whole, parted)] == [1, 2]
    # A network's last digit depends on which readers are encoded together, and now and then it decides a tie.
    for table in KEYS:
        ours, theirs = stored(whole, table), stored(parted, table)
        assert len(ours) == len(theirs) > 0
        assert min(map(agreement, ours.columns, theirs.columns, strict=True)) > 0.999, table
    for ours, theirs in zip(
        *(site.lake.read("metrics", [DAYS[2]]).to_pylist() for site in (whole, parted)), strict=True
    ):
        assert theirs == pytest.approx(ours, abs=1e-12 if ours["ranker"] in ("popular", "most_read") else 5e-3)

    sites = parted, clone(parted, "whole")
    popular = parted.lake.read("pool", [DAYS[2]]).sort_by("fallback_rank")["news_id"].to_pylist()
    for site in sites:
        stories.block(site, popular[:10], Author("ed"))
    assert [len(site.lake.paths("spares", [DAYS[3]])) for site in sites] == [2, 1]
    assert stored(sites[0], "recommendations") == stored(sites[1], "recommendations")
    ours, theirs = ({feed: one["sha256"] for feed, one in exports.manifests(site).items()} for site in sites)
    assert (ours, len(ours), exports.current(parted)["readers"]) == (
        theirs,
        3,
        len(parted.lake.read("readers", [DAYS[2]])),
    )


def test_histories_of_events_are_the_same_in_parts_and_from_reads_alone(workspace, spark, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)

    def lines(count):
        for _ in range(count):
            user, day = f"{rng.choice([*'aBé😀ｚ'])}{rng.integers(9)}", rng.choice(DAYS[:3])
            yield f"{user},{day} 09:{rng.integers(10, 60)},N{rng.integers(20)}"

    write(tmp_path / "in/views.csv", ["user_id,time,news_id", *lines(100)])
    shown = (f"{number},{line},{number % 2}" for number, line in enumerate(lines(100)))
    write(tmp_path / "in/events.csv", ["impression_id,user_id,time,news_id,clicked", *shown])
    ingest(workspace, [tmp_path / "in"])
    found = []
    for size, from_impressions_too in [(1000, False), (25, False), (1000, True)]:
        if from_impressions_too:
            monkeypatch.setattr(logs, "has_lines", lambda *_: True)
        with workspace.lake.scratch() as folder:
            active, _ = readers.write_active(reopen(workspace, f"spark.part_size={size}"), DAYS[2], DAYS, folder)
            found.append((len(active.files), active.to_table().to_pylist()))
    assert found == [(1, found[0][1]), (3, found[0][1]), (1, found[0][1])]
    assert len(found[0][1]) > 40


def test_samples_are_the_same_from_sparks_workers(copy, spark, monkeypatch):
    lake, day = copy.lake, DAYS[1]
    impressions, order = lake.read("impressions", [day]), [("impression_key", "ascending"), ("clicked", "ascending")]
    whole = lake.read("samples", [day]).sort_by(order)
    with lake.scratch() as folder:
        for some in np.array_split(np.arange(len(impressions)), 3):
            write_part("impressions", impressions.take(some), folder)
        lake.publish("impressions", folder, day)
    monkeypatch.setattr(merge_parts, "_ROWS_A_GB", 1)
    monkeypatch.setattr(merge_parts, "_FEW_PARTS_LOCALLY", 1)
    spark.sparkContext.setJobGroup("samples", "")
    samples.write_drawn(copy, day)
    assert spark.sparkContext.statusTracker().getJobIdsForGroup("samples")
    assert len(lake.paths("samples", [day])) == 3
    assert lake.read("samples", [day]).sort_by(order) == whole


@pytest.mark.parametrize("few", [1, 3])
def test_each_reader_is_in_one_part_and_a_message_comes_back_whole(workspace, spark, tmp_path, few):
    ids = pa.table({"user_id": [f"U{number * 7 % 30}" for number in range(30)]})
    parts, folder = Parts.of(workspace, [ds.dataset(ids)], 10, few), tmp_path / "parts"
    folder.mkdir()

    def work(part):
        (part.folder("ids") / "txt").write_text(" ".join(sorted(ids.filter(part.readers)["user_id"].to_pylist())))
        return TaskContext.get() is not None

    def refuse(part):
        (part.folder("ids") / "half").touch()
        raise EvenfeedError("Not so.")

    assert parts.run(work, folder) == [few == 1] * 3
    with pytest.raises(EvenfeedError, match=r"^Not so\.$"):
        parts.run(refuse, folder)
    written = [path.read_text().split() for path in sorted(folder.glob("*/*"))]
    assert written == np.reshape(sorted(ids["user_id"].to_pylist()), (3, 10)).tolist()


@given(st.integers(0, 2**32), st.integers(0, 40), st.integers(1, 5))
def test_sums_of_parts_give_the_mean_and_standard_error_of_the_whole(seed, count, parts):
    rng = np.random.default_rng(seed)
    reader, weights = rng.integers(8, size=count), rng.uniform(0.1, 3, count)
    values = np.where(rng.random(count) < 0.2, np.nan, rng.normal(reader, 1))
    shares = (reader % parts == part for part in range(parts))
    total = sum((Sums.of(values[one], reader[one], weights[one]) for one in shares), Sums())
    assert asdict(total.summary()) == pytest.approx(asdict(summarise(values, reader, weights)))
