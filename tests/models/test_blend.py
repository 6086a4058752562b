"""The blend and the decision on a challenger, on arrays."""

from types import SimpleNamespace

import numpy as np
import pytest

from evenfeed.jobs.promotion.job import judge
from evenfeed.models.blend import fit_appeal, fit_blend
from evenfeed.models.ragged import Ragged


def evidence(impressions, width, seed=0):
    """Readers who click what scores best, give or take, and scores that favour each reader's mood."""
    rng = np.random.default_rng(seed)
    mood, tone = rng.uniform(-0.5, 0.5, impressions), rng.uniform(-1, 1, (impressions, width))
    scores = (rng.normal(size=tone.shape) + 2 * mood[:, None] * tone).astype(np.float32)
    clicked = np.eye(width, dtype=bool)[(scores + rng.gumbel(size=tone.shape)).argmax(axis=1)]
    shown = Ragged.from_lengths(np.arange(tone.size), np.full(impressions, width))
    signals = {"good": scores.ravel(), "noise": rng.normal(size=tone.size).astype(np.float32)}
    return SimpleNamespace(shown=shown, signals=signals, clicked=clicked.ravel())


def test_the_blend_learns_a_signals_worth_and_drops_noise():
    def weights(impressions):
        past = evidence(impressions, 10)
        return fit_blend(past.signals, past.shown, past.clicked, {"good": 0.5, "noise": 0.5})

    assert weights(30_000) == pytest.approx({"good": 1, "noise": 0}, abs=0.05)
    assert weights(20) == pytest.approx({"good": 0.5, "noise": 0.5}, abs=0.03)


def test_appeal_carries_over_to_articles_with_no_counts():
    rng = np.random.default_rng(0)
    vectors, expected = rng.normal(size=(2000, 5)) / 4, rng.uniform(1, 9, 2000)
    seen = rng.poisson(expected * np.exp(vectors[:, 0]))
    assert fit_appeal(vectors, seen, expected) == pytest.approx([1, 0, 0, 0, 0], abs=0.15)


@pytest.mark.parametrize(
    ("challenger", "champion", "popular", "reason"),
    [
        (0.65, 0.6, 0.55, None),
        (0.65, 0.651, 0.55, None),
        (0.65, None, 0.649, None),
        (0.65, None, 0.651, "no better than the popular articles"),
        (0.6, 0.65, 0.55, "clearly worse than the champion"),
        (0.5, 0.4, 0.55, "not clearly better than random"),
        (0.5, None, 0.4, "not clearly better than random"),
        (None, 0.6, 0.55, "its scores are not finite"),
    ],
)
def test_the_decision_on_a_challenger(challenger, champion, popular, reason):
    rng = np.random.default_rng(0)
    shared, own = (noise - noise.mean() for noise in rng.normal(size=(2, 400)) * [[0.3], [0.05]])
    rival = None if champion is None else champion + shared
    found = judge(challenger and challenger + shared + own, rival, popular + shared, np.arange(400), seed=0)
    assert found["reason"] == reason
    assert found.get("gain") == (challenger and pytest.approx(challenger - (champion or popular)))


def test_one_busy_reader_cannot_decide_a_promotion():
    gain, readers = np.append(np.full(500, -0.3), np.full(50, 0.02)), np.append(np.zeros(500), np.arange(1, 51))
    assert judge(0.9 + gain, np.full(550, 0.9), np.full(550, 0.5), readers, seed=0)["reason"] is None
