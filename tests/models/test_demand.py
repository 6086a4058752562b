"""Demand as of a moment, against plain loops over the reads."""

import math
import re
from collections import namedtuple

import numpy as np
import pytest

from evenfeed.models import demand as counting
from evenfeed.models.demand import Clicks, Reads, demand
from evenfeed.models.ragged import Ragged

HOUR, NOW, ARTICLES = 3600, 100 * 3600, 12
Read = namedtuple("Read", ["reader", "time", "article", "ours", "known"], defaults=[False, True])
Slot = namedtuple("Slot", ["time", "article", "known", "ours", "clicks", "expected"])
IDLE = Slot(0, 1, True, False, 0.0, 0.0)


def demand_of(reads, slots=(IDLE,), moment=NOW):
    columns = (map(np.array, zip(*rows, strict=True)) for rows in (sorted(reads), slots))
    return demand(Reads(*next(columns)), Clicks(*next(columns)), ARTICLES, moment)


def some_reads(seed=0):
    """On quarter hours, so that some fall on the moment itself. Nobody reads the last article."""
    rng = np.random.default_rng(seed)
    return [
        Read(reader, NOW + HOUR // 4 * int(rng.integers(-24, 6)), int(article), bool(rng.random() < 0.3))
        for reader in range(60)
        for article in 1 + rng.permutation(ARTICLES - 2)[: rng.integers(1, 7)]
    ]


def decayed(time, hours):
    return 0.5 ** ((NOW - time) / HOUR / hours)


def counted(reads, hours):
    past = [one for one in reads if one.time < NOW]
    return np.array([sum(decayed(one.time, hours) for one in past if one.article == at) for at in range(ARTICLES)])


def co_read(found, histories):
    return found.co_read(Ragged.from_lists(histories))[:, found.column]


def by_hours(found, kind):
    spans = {name: re.fullmatch(rf"{kind}(\d+)(h|min)", name) for name in found.signals}
    signals = {int(one[1]) / (1 if one[2] == "h" else 60): found.signals[name] for name, one in spans.items() if one}
    assert signals
    return signals.items()


def test_reads_count_by_their_age_and_ours_count_only_towards_most_read():
    reads = some_reads()
    found = demand_of(reads)
    assert any(one.time == NOW for one in reads)
    assert found.most_read == pytest.approx(counted(reads, 1))
    for hours, values in by_hours(found, "reads_"):
        assert np.exp(values) - np.exp(values[0]) == pytest.approx(
            counted([r for r in reads if not r.ours], hours), abs=1e-9
        )
    firsts = [min((r.time for r in reads if r.article == at and r.time < NOW), default=math.nan) for at in range(12)]
    np.testing.assert_array_equal(found.first_read, firsts)


def test_a_rate_is_clicks_over_those_expected_in_the_slots_that_have_ended():
    rng, prior = np.random.default_rng(0), counting._PRIOR_CLICKS
    slots = [
        Slot(NOW + HOUR * rng.integers(-9, 3), rng.integers(1, 9), *rng.random(2) < 0.7, rng.poisson(2), rng.random())
        for _ in range(200)
    ]
    for hours, values in by_hours(demand_of(some_reads(), slots), "rate_"):
        seen, expected = np.full((2, ARTICLES), prior)
        for one in (one for one in slots if one.known and one.time <= NOW):
            seen[one.article] += one.clicks * decayed(one.time, hours)
            expected[one.article] += one.expected * decayed(one.time, hours)
        assert values == pytest.approx(np.log(seen / expected))


def test_co_read_compares_the_readers_of_both_articles_with_chance():
    reads, prior = [one for one in some_reads() if one.time < NOW], counting._PRIOR_CLICKS
    both, lately = np.zeros((ARTICLES, ARTICLES)), counted([one for one in reads if not one.ours], 6)
    for arrival in (one for one in reads if not one.ours):
        theirs = [one.article for one in reads if one.reader == arrival.reader]
        for other in {*theirs} - {arrival.article}:
            both[other, arrival.article] += decayed(arrival.time, 6) / math.sqrt(len(theirs))

    def plain(history, article):
        weights = [counting._FADING**back for back in range(len(history))]
        chances = [both[one].sum() * lately[article] / lately.sum() for one in history]
        ratios = [(both[one, article] + prior) / (chance + prior) for one, chance in zip(history, chances, strict=True)]
        return np.log(ratios) @ weights[::-1] / math.sqrt(sum(weights) + 1)

    histories = [[], [3], [0, 11], [1, 2, 3, 4, 5, 6]]
    expected = [[plain(history, article) for article in range(ARTICLES)] for history in histories]
    np.testing.assert_allclose(co_read(demand_of(some_reads()), histories), expected, atol=1e-5)


def test_made_up_readers_lift_an_article_only_so_far():
    honest = [Read(100 * article + at, NOW - 60, article) for article in range(1, 11) for at in range(4 * article)]
    # An honest reader with no past comes for every four who have one.
    honest += [Read(2000 + one.reader, NOW - 60, one.article, known=False) for one in honest[::4]]

    def with_burst(count):
        burst = [
            Read(9000 + at, NOW - 30 + n, one, known=False) for at in range(count) for n, one in enumerate((11, 2))
        ]
        return demand_of(honest + burst)

    before, some, many = map(with_burst, (0, 1000, 5000))
    assert before.trusted_most_read == pytest.approx(before.most_read)
    assert many.most_read.argmax() in (2, 11)
    assert many.trusted_most_read == pytest.approx(some.trusted_most_read)
    assert many.trusted_most_read[11] < before.most_read[1] < many.trusted_most_read[2] < before.most_read[5]
    for name, values in many.signals.items():
        assert values == pytest.approx(some.signals[name]), name
    follows = (co_read(one, [[11], [2]]) for one in (some, many))
    assert next(follows) == pytest.approx(next(follows), abs=0.02)


def test_on_a_first_day_every_reader_counts():
    reads = [one._replace(known=False) for one in some_reads()]
    assert demand_of(reads).trusted_most_read == pytest.approx(counted(reads, 1))


def test_before_any_read_no_article_is_ahead():
    found = demand_of(some_reads(), moment=0)
    assert all(np.isfinite(values).all() and np.ptp(values) == 0 for values in found.signals.values())
    assert not found.most_read.any() and not found.co_read(Ragged.from_lists([[1, 2]])).any()
