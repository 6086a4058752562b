"""The functions behind `samples` and `readers`."""

import random
from collections import Counter
from datetime import UTC, date, datetime

import pyarrow as pa
import pytest

from evenfeed.jobs.config.settings import Samples
from evenfeed.jobs.publishing.readers import readers
from evenfeed.jobs.ranking.examination import Examination
from evenfeed.jobs.training.samples import draw
from evenfeed.lake.schemas import TABLES

NAMES = "day", "impression_key", "user_id", "time", "history", "candidates", "clicks", "line", "positions"


def table(visits):
    def row(at, user, day, hour, history, candidates, clicks, positions=None):
        moment = datetime(2025, 3, day, hour, tzinfo=UTC)
        lists = list(history), list(candidates), clicks and list(clicks)
        return dict(zip(NAMES, (moment.date(), f"k{at}", user, moment, *lists, at, positions), strict=True))

    return pa.Table.from_pylist([row(at, *visit) for at, visit in enumerate(visits)], TABLES["impressions"].full_schema)


def test_samples_follow_the_rules_whatever_the_partitioning():
    rng, visits = random.Random(0), []
    for _ in range(300):
        shown = rng.sample("abcdefghijkl", rng.randint(1, 12))
        visits.append(("U", 1, 9, "", shown, rng.choice([None, rng.sample(shown, rng.randint(1, min(3, len(shown))))])))
    logs = table(visits)
    drawn = draw(logs, Samples(), seed=1).to_pylist()
    assert drawn == [row for at in range(0, 300, 7) for row in draw(logs.slice(at, 7), Samples(), seed=1).to_pylist()]
    assert drawn != draw(logs, Samples(), seed=2).to_pylist()

    expected = [
        (f"k{at}", click)
        for at, (*_, shown, clicks) in enumerate(visits)
        for click in clicks or []
        if len(clicks) < len(shown)
    ]
    assert sorted((row["impression_key"], row["clicked"]) for row in drawn) == sorted(expected)
    places = []
    for row in drawn:
        *_, shown, clicks = visits[int(row["impression_key"][1:])]
        passed_over = [item for item in shown if item not in clicks]
        assert len(row["negatives"]) == 4
        assert set(row["negatives"]) <= set(passed_over)
        assert len(set(row["negatives"])) == min(4, len(passed_over))
        places += [(passed_over.index(item) + 0.5) / len(passed_over) for item in row["negatives"]]
    assert 0.47 < sum(places) / len(places) < 0.53


def test_negatives_are_drawn_as_often_as_their_positions_are_looked_at():
    logs = table([("U", 1, 9, "", "abcd", "b", [1, 2, 3, 5])] * 1000)
    drawn = draw(logs, Samples(), 0, Examination((1, 0.8, 0.6, 0.5, 0.4))).to_pylist()
    counts = Counter(one for row in drawn for one in row["negatives"])
    assert {one: count / 4000 for one, count in counts.items()} == pytest.approx(
        {"a": 0.5, "c": 0.3, "d": 0.2}, abs=0.025
    )


def test_every_set_of_negatives_is_as_likely_as_the_next():
    drawn = draw(table([("U", 1, 9, "", "abcdef", "c")] * 5000), Samples(negatives=3), 0)
    counts = Counter("".join(sorted(one)) for one in drawn["negatives"].to_pylist())
    assert len(counts) == 10
    assert all(430 < count < 570 for count in counts.values())


def test_impressions_with_and_without_positions_are_drawn_alike_together_and_apart():
    rng = random.Random(0)
    logs = table(
        [("U", 1, 9, "", "abcdefg", "bf", rng.choice([None, rng.sample(range(1, 400), 7)])) for _ in range(60)]
    )
    drawn = draw(logs, Samples(), 0).to_pylist()
    assert drawn == [row for at in range(60) for row in draw(logs.slice(at, 1), Samples(), 0).to_pylist()]
    assert {one for row in drawn for one in row["negatives"]} == set("acdeg")


@pytest.mark.parametrize("visits", [[], [("U", 1, 9, "", "ab", None)], [("U", 1, 9, "", "ab", "ab")]])
def test_impressions_with_nothing_to_learn_give_no_samples(visits):
    assert not len(draw(table(visits), Samples(), 0))


def test_samples_keep_the_latest_history_and_readers_with_none():
    logs = table([(user, 1, 9, history, "xy", "x") for user, history in {"1": "ABCDE", "2": "AB", "3": ""}.items()])
    found = {row["user_id"]: "".join(row["history"]) for row in draw(logs, Samples(history=3), seed=0).to_pylist()}
    assert found == {"1": "CDE", "2": "AB", "3": ""}


def test_tonights_history_has_the_days_clicks_in_order():
    visits = [
        ("frozen", 1, 9, "AB", "xy", "x"),
        ("frozen", 2, 9, "AB", "yz", "y"),
        ("advancing", 1, 9, "AB", "xy", "x"),
        ("advancing", 2, 9, "ABx", "yz", "y"),
        ("truncated", 1, 8, "A", "xy", "x"),
        ("truncated", 2, 9, "CD", "yz", "y"),
        ("long", 2, 9, "ABCDEF", "xy", "x"),
        ("new", 2, 9, "", "xy", None),
        ("blocked", 2, 9, "A", "xy", "x"),
        ("blocked", 3, 9, "AQ", "yz", "z"),
        ("gone", 1, 9, "A", "xy", "x"),
    ]
    passed = [date(2025, 3, 1), date(2025, 3, 2)]
    found = readers(table(visits), passed, active_since=passed[1], limit=5).to_pylist()
    assert {row["user_id"]: ("".join(row["history"]), "".join(row["read"])) for row in found} == {
        "frozen": ("ABxy", "ABxy"),
        "advancing": ("ABxy", "ABxy"),
        "truncated": ("xCDy", "CDxy"),
        "long": ("CDEFx", "ABCDEFx"),
        "new": ("", ""),
        "blocked": ("Ax", "Axz"),
    }
