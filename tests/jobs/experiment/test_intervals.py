import numpy as np
import pytest
from scipy import stats

from evenfeed.jobs.experiment.intervals import FAILED, HELD, UNCLEAR, Estimate, Measured, together, verdict


def measured(runs):
    first, *rest = map(Measured.of, runs)
    return sum(rest, first)


@pytest.mark.parametrize("seed_spread", [0, 0.05, 0.5])
def test_intervals_cover_the_truth_when_both_readers_and_seeds_vary(seed_spread):
    rng, reader, covered = np.random.default_rng(0), np.repeat(np.arange(60), 4), 0
    for _ in range(600):
        runs = 0.5 * rng.normal(size=60)[reader] + seed_spread * rng.normal(size=(3, 1)) + rng.normal(size=(3, 240))
        found = measured(runs).estimate(reader)
        covered += found.low <= 0 <= found.high
    assert 0.91 <= covered / 600 <= 0.995


def test_with_one_source_of_noise_it_is_students_interval():
    values, reader = np.array([0.1, 0.4, 0.5, 0.9]), np.arange(4)
    expected = stats.t.interval(0.95, 3, values.mean(), stats.sem(values))
    for runs in ([values] * 3, [values], values[:, None].repeat(4, axis=1)):
        found = measured(runs).estimate(reader)
        assert (found.low, found.high) == pytest.approx(expected)


def test_a_difference_is_paired_by_impression_and_by_seed():
    runs = np.random.default_rng(0).normal(size=(3, 50)) + np.array([[0], [5], [9]])
    gain = (measured(runs + 0.01) - measured(runs)).estimate(np.arange(50))
    assert (gain.value, gain.low, gain.high) == pytest.approx((0.01, 0.01, 0.01))


def test_one_reader_gives_no_interval():
    assert measured([np.array([0.2, 0.4])] * 2).estimate(np.zeros(2, int)).low is None


@pytest.mark.parametrize(
    ("low", "high", "margin", "seeds", "expected"),
    [
        (0.01, 0.03, 0, 3, HELD),
        (-0.01, 0.03, 0, 3, UNCLEAR),
        (-0.03, -0.01, 0, 3, FAILED),
        (0, 0, 0, 3, UNCLEAR),
        (-0.004, -0.001, 0.005, 3, HELD),
        (-0.009, -0.001, 0.005, 3, UNCLEAR),
        (0.01, 0.03, 0, 1, UNCLEAR),
        (None, None, 0, 3, UNCLEAR),
    ],
)
def test_verdicts(low, high, margin, seeds, expected):
    assert verdict(Estimate(0, low, high), margin, seeds) == expected


def test_a_claim_is_as_weak_as_its_weakest_pair():
    assert [together(some) for some in ([HELD, HELD], [HELD, UNCLEAR], [HELD, UNCLEAR, FAILED])] == [
        HELD,
        UNCLEAR,
        FAILED,
    ]
