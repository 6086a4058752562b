"""The blend's fit, on arrays."""

from dataclasses import replace

import numpy as np
import pytest

from evenfeed.models.blend import Evidence, fit_appeal, fit_blend
from evenfeed.models.ragged import Ragged


def evidence(impressions, width, seed=0):
    """Readers who click what scores best, give or take, and scores that favour each reader's mood."""
    rng = np.random.default_rng(seed)
    mood, tone = rng.uniform(-0.5, 0.5, impressions), rng.uniform(-1, 1, (impressions, width))
    scores = (rng.normal(size=tone.shape) + 2 * mood[:, None] * tone).astype(np.float32)
    clicked = np.eye(width, dtype=bool)[(scores + rng.gumbel(size=tone.shape)).argmax(axis=1)]
    shown = Ragged.from_lengths(np.arange(tone.size), np.full(impressions, width))
    signals = {"good": scores.ravel(), "noise": rng.normal(size=tone.size).astype(np.float32)}
    return Evidence(shown, signals, clicked.ravel())


def test_the_blend_learns_a_signals_worth_and_drops_noise():
    def weights(impressions):
        return fit_blend(evidence(impressions, 10), {"good": 0.5, "noise": 0.5}, prior_choices=1000)

    assert weights(30_000) == pytest.approx({"good": 1, "noise": 0}, abs=0.05)
    assert weights(20) == pytest.approx({"good": 0.5, "noise": 0.5}, abs=0.03)


def test_a_signal_gets_no_credit_for_what_the_offset_explains():
    past = evidence(3000, 10)
    found = fit_blend(replace(past, offset=past.signals["good"]), {"good": 0.5, "absent": 0.3}, prior_choices=10)
    assert found == pytest.approx({"good": 0, "absent": 0.3}, abs=0.05)


def test_appeal_carries_over_to_articles_with_no_counts():
    rng = np.random.default_rng(0)
    vectors, expected = rng.normal(size=(2000, 5)) / 4, rng.uniform(1, 9, 2000)
    seen = rng.poisson(expected * np.exp(vectors[:, 0]))
    assert fit_appeal(vectors, seen, expected) == pytest.approx([1, 0, 0, 0, 0], abs=0.15)
