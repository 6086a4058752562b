"""The scorers of tone, and how they are combined, on arrays."""

import numpy as np
import pytest

from evenfeed.models.tone import heads
from evenfeed.models.tone.estimate import chance_beyond, estimate
from evenfeed.models.tone.grim_words import has_grim_word

NAN = np.nan


@pytest.mark.parametrize(
    ("title", "grim"),
    [
        ("Beloved Justice of the Peace DIES suddenly", True),
        ("Singer passes away surrounded by friends", True),
        ("Hero loses brave battle with illness", True),
        ("Police shoot protester at peace rally", True),
        ("Star Wars actor is dead at 84", True),
        ("New Star Wars film delights fans", False),
        ("Trade war eases as talks resume", False),
        ("Die-hard fans cheer a dead heat", False),
        ("Rookie gets a shot at the title", False),
        ("Skilled diet advice wins an award before the deadline", False),
        ("", False),
    ],
)
def test_grim_words(title, grim):
    assert has_grim_word(title) == grim


def test_everyday_german_is_not_grim_but_a_shared_word_is():
    assert not has_grim_word("Die Ernte war dieses Jahr gut", english=False)
    assert has_grim_word("Massacre dans un village", english=False)


def one(vader=NAN, grim_word=False, by_heads=(NAN, NAN, NAN), log_odds=NAN):
    found = estimate(np.array([vader]), np.array([grim_word]), np.array([by_heads]), np.array([log_odds]))
    return {name: values[0] for name, values in vars(found).items()}


def test_tone_is_the_weighted_mean_of_the_scorers_that_can_read_the_title():
    every = one(0.5, by_heads=(0.25, -0.2, 0), log_odds=5)
    assert every["tone"] == pytest.approx(0.22 * 0.5 + 0.32 * 0.25 - 0.2 * 0.2 + 0.26 * 0.35)
    assert (every["lowest"], every["grim"]) == (-0.2, False)
    words, foreign = one(0.5), one(by_heads=(0.3, 0.3, 0))
    assert (words["tone"], foreign["tone"], one(log_odds=-99)["tone"]) == (0.5, 0.3, -1)
    assert words["uncertainty"] > foreign["uncertainty"] > every["uncertainty"]


def test_a_title_that_no_scorer_reads_has_no_tone():
    assert np.isnan([one(grim_word=True)[name] for name in ("tone", "uncertainty", "lowest")]).all()


def test_a_grim_word_overrules_pleasant_wording_and_the_head_can_find_what_the_words_miss():
    assert (one(0.8, grim_word=True)["tone"], one(-0.8, grim_word=True)["tone"]) == (-0.3, -0.8)
    assert [one(0.8, by_heads=(0.5, 0.5, chance))["grim"] for chance in (0.2, 0.4)] == [False, True]


def test_a_certain_tone_is_dark_or_not_whatever_the_mood():
    tone, certain, mood = np.array([-0.31, -0.3, -0.29, 0.3]), np.zeros(4), np.full(4, -0.5)
    assert chance_beyond(-1, tone, certain, mood).tolist() == [1, 1, 0, 0]
    assert chance_beyond(1, tone, certain, mood).tolist() == [0, 0, 0, 1]


def test_an_estimate_is_likelier_to_be_dark_in_a_dark_readers_list():
    dark, no_mood, cheerful = chance_beyond(-1, np.zeros(3), np.full(3, 0.3), np.array([-0.5, 0, 0.5]))
    assert dark > no_mood > cheerful
    assert no_mood == pytest.approx(0.1587, abs=1e-4)  # one standard deviation


def test_the_heads_find_a_planted_direction_and_refuse_noise():
    known = heads.examples()
    vectors = np.random.default_rng(0).normal(size=(len(known.texts), 8))
    assert heads.fit(vectors) is None
    assert heads.fit(np.ones_like(vectors)) is None
    headlines = slice(len(known.words), len(known.words) + len(known.headlines))
    vectors[: headlines.stop, 0] = 10 * np.append(known.valence, known.tone)
    vectors[headlines, 1] = 10 * known.grim
    scores = heads.fit(vectors).scores(vectors[headlines])
    assert scores[:, :2].std(axis=0) == pytest.approx([heads.SPREAD] * 2)
    assert np.corrcoef(scores[:, :2].T, known.tone)[2].min() > 0.99
    assert scores[:, 2] == pytest.approx(known.grim, abs=0.01)
