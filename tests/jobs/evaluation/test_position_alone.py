"""Sites whose readers click by position alone. No ranking of their impressions is better than any other."""

import json
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import DAYS, FLAGS, SMALL, cli, rows, write

from evenfeed import api
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.results import PROMOTE
from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import examination
from evenfeed.jobs.schedule.night import retrain

ARTICLES, IMPRESSIONS, LOOKS = 24, 1500, 0.8 * 0.7 ** np.arange(8)
BRIEFLY = ["train.models=lstur-ini", "train.max_clicks=600", "lstur.pretraining_epochs=0", "lists.refresh_minutes=240"]


def events(day, noise, rng):
    """An article's number is its prominence, and with no noise each has a position of its own."""
    yield "impression_id,user_id,time,news_id,clicked,position"
    for at in range(IMPRESSIONS):
        if noise:
            chosen = rng.permutation(ARTICLES)[: len(LOOKS)]
            shown = chosen[np.argsort(chosen + noise * rng.normal(size=len(LOOKS)))]
        else:
            shown = 3 * np.arange(len(LOOKS)) + rng.integers(3, size=len(LOOKS))
        impression = f"{at},U{rng.integers(600)},{day} {at * 24 // IMPRESSIONS:02}:{rng.integers(60):02}"
        for place, (one, look) in enumerate(zip(shown, LOOKS, strict=True), start=1):
            yield f"{impression},N{one},{int(rng.random() < look)},{place}"


@pytest.fixture(scope="module", params=[6, 0], ids=["noisy order", "fixed order"])
def placed(request, tmp_path_factory, spark):
    """A night has trained on the first day, and the second is backtested."""
    folder, rng = tmp_path_factory.mktemp("placed"), np.random.default_rng(0)
    for day in DAYS[:2]:
        write(folder / f"in/{day}/events.csv", events(day, request.param, rng))
    write(folder / "in/articles.csv", ["news_id,title", *(f"N{n},The council opens park {n}" for n in range(ARTICLES))])
    site = Workspace.open_or_create(folder / "site", [*SMALL, *BRIEFLY])
    ingest(site, [folder / "in"])
    assert all(gate.check(site, day).passed for day in DAYS[:2])
    retrain(site, DAYS[0])
    backtest(site, DAYS[1])
    return SimpleNamespace(site=site, logs=folder / "in", separable=bool(request.param))


def by_chance(placed):
    return pytest.approx(0.5, abs=0.04) if placed.separable else None


def test_the_curve_is_found_where_articles_change_places(placed):
    found = examination.stored(placed.site.lake, DAYS[1])
    assert found.separable == placed.separable
    assert not found.separable or found.measured == pytest.approx(LOOKS / LOOKS[0], rel=0.25)


def test_every_rankers_auc_is_a_half_or_is_not_given(placed):
    reported = "SELECT ranker, value FROM metrics WHERE day = $day AND segment = 'all' AND metric = 'auc'"
    found = dict(rows(placed.site, reported, day=DAYS[1]))
    assert found.keys() >= {"served", "refreshed", "most_read", "popular", "lstur-ini"}
    assert found == dict.fromkeys(found, by_chance(placed))
    as_logged = """
        SELECT avg((a.rank < b.rank)::INT) FROM backtest a JOIN backtest b USING (day, ranker, impression_key)
        WHERE ranker = 'most_read' AND a.clicked AND NOT b.clicked
    """
    assert rows(placed.site, as_logged)[0][0] > 0.65
    assert cli("query", "compare-rankers", "--format", "json", "--home", placed.site.home).out.strip() == "[]"


def test_no_model_is_promoted(placed):
    ((promoted, reason),) = rows(placed.site, "SELECT promoted, reason FROM promotions")
    assert not promoted and ("better than random" if placed.separable else "told from position") in reason


def test_the_api_allows_for_position(placed):
    site = placed.site
    model = api.load(site.home, PROMOTE.result(site.lake, DAYS[0]).challenger)
    ranked = model.rank_impressions(pd.read_parquet(site.lake.folder("impressions", DAYS[1])))
    as_shown = ranked.assign(rank=ranked.position).sample(frac=1, random_state=0)
    auc = api.metrics(as_shown).value["auc"]
    assert (None if np.isnan(auc) else auc) == by_chance(placed)
    assert api.metrics(as_shown.drop(columns="position")).value["auc"] > 0.75


def test_a_study_allows_for_position(placed, tmp_path):
    (file := tmp_path / "own.toml").write_text('variant = [{ name = "Unranked", ranker = "popular" }]')
    result = cli("experiment", file, placed.logs, "--seeds", 1, "--home", tmp_path / "site", "--format", "json", *FLAGS)
    if placed.separable:
        stored = "SELECT metric, value FROM metrics WHERE day = $day AND segment = 'all' AND ranker = 'popular'"
        found = {row["metric"]: row["value"] for row in json.loads(result.out)}
        assert found["auc"] == by_chance(placed)
        assert found["mrr"] == pytest.approx(dict(rows(placed.site, stored, day=DAYS[1]))["mrr"], abs=0.02)
    else:
        assert result.code and "cannot tell the effect of position" in result.err
