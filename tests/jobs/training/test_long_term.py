"""LSTUR's vectors for readers, from one night to the next. The first parent is the saved workspace's champion."""

import dataclasses
import shutil
from datetime import timedelta

import numpy as np
import pytest
from saved import next_day, unpack
from support import DAYS, cli, rows
from tiny_models import make_model, score

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.training import one_network
from evenfeed.jobs.training.job import trained
from evenfeed.models.model import Model

NAME = "lstur-ini"


def run(site, *arguments):
    result = cli(*arguments, "--home", site.home, "--set", "train.max_clicks=60", "--set", f"train.models={NAME}")
    assert result.code == 0, result.err


def train(site):
    run(site, "train", "--day", DAYS[3])
    return Model.load(site.networks.folder(trained(site.lake, DAYS[3], NAME)))


def vectors(model):
    return dict(zip(model.users.names, model.network.reader.users.weight[1:].tolist(), strict=True))


def last_clicks(model):
    return dict(zip(model.users.names, model.last_clicks[1:].tolist(), strict=True))


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, spark):
    site = unpack(tmp_path_factory.mktemp("long-term") / "site")
    run(site, "ingest", next_day(site, site.home.parent / "logs"))
    run(site, "check")
    run(site, "samples")
    return site


@pytest.fixture
def site(sampled, tmp_path):
    return Workspace.open(shutil.copytree(sampled.home, tmp_path / "site"))


def parent_of(site):
    return Model.load(site.registry.folder(site.registry.champion(DAYS[2])) / NAME)


def test_readers_with_no_click_tonight_keep_their_vectors_exactly_and_can_be_forgotten(site):
    parent, model = parent_of(site), train(site)
    until = site.networks.card(trained(site.lake, DAYS[3], NAME))["trained_until"]
    latest = "SELECT user_id, epoch(max(time)) FROM samples WHERE time <= $until::TIMESTAMPTZ GROUP BY 1"
    times, before, after = last_clicks(model), vectors(parent), vectors(model)
    tonight = {user for user, time in times.items() if time > min(times.values())}
    assert {(user, times[user]) for user in tonight} <= set(rows(site, latest, until=until))
    absent = sorted(set(before) - tonight)
    assert len(absent) > len(tonight) > 10
    assert [after[user] for user in absent] == [before[user] for user in absent]
    assert any(after[user] != before[user] for user in tonight & set(before))

    run(site, "forget", absent[1])
    erased = Model.load(site.networks.folder(trained(site.lake, DAYS[3], NAME)))
    del after[absent[1]], times[absent[1]]
    assert (vectors(erased), last_clicks(erased)) == (after, times)
    assert not [
        path for path in site.home.rglob("readers.safetensors") if f'"{absent[1]}\\"'.encode() in path.read_bytes()
    ]


def test_a_vector_is_dropped_once_its_last_click_is_too_old(site, monkeypatch):
    monkeypatch.setattr(one_network, "_READER_LIFE", timedelta(hours=12))
    assert 10 < len(train(site).users.names) <= 60 < len(parent_of(site).users.names)


def model_of(seed, kind=NAME, **times):
    model = make_model(kind, seed, users=list(times))
    return dataclasses.replace(model, last_clicks=np.array([0, *times.values()]))


@pytest.mark.parametrize(
    ("since", "limit", "kept"), [(0, 9, "ABCDE"), (20, 9, "BCDE"), (0, 3, "BDE"), (0, 1, "BD"), (99, 9, "BD")]
)
def test_the_most_recent_readers_are_carried_and_stay_as_old_as_they_were(tmp_path, since, limit, kept):
    parent, own = model_of(0, A=10, B=15, C=20, E=30), model_of(1, B=40, D=50)
    wanted = vectors(parent) | vectors(own), last_clicks(parent) | last_clicks(own)
    own.with_readers_of(parent, since, limit).save(tmp_path)
    found = Model.load(tmp_path)
    assert [vectors(found), last_clicks(found)] == [{user: one[user] for user in kept} for one in wanted]


@pytest.mark.parametrize("kind", ["lstur-ini", "lstur-con on sentences"])
def test_a_carried_reader_is_scored_as_the_parent_scored_them(kind):
    parent, own = model_of(0, kind, A=1, C=1), model_of(0, kind, B=2)
    own.start_from(parent)
    case = (["A", "C", "stranger"], [[1, 2, 3], [7], [4, 5]])
    assert not np.allclose(score(own, *case), score(parent, *case))
    np.testing.assert_array_equal(score(own.with_readers_of(parent, 0, 9), *case), score(parent, *case))
