"""Re-ranking, the blend and the choice of a strength, on arrays."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.promotion import calibration
from evenfeed.jobs.promotion.job import judge
from evenfeed.jobs.ranking import balancing, curves
from evenfeed.models import metrics
from evenfeed.models.balance import Rules, Traits, arrange
from evenfeed.models.blend import fit_appeal, fit_blend
from evenfeed.models.config import STRONGLY_NEGATIVE
from evenfeed.models.ragged import Ragged


def one_list(tones, mood, k, strength=1.0, max_loss=1.0, exempt=(), categories=None, caps=None):
    """The articles in their order after balancing, numbered by relevance."""
    positions = torch.arange(len(tones))
    traits = Traits(torch.tensor(tones), torch.isin(positions, torch.tensor(exempt)), torch.tensor(categories or [-1]))
    found = arrange(-0.1 * positions[None], traits, torch.tensor([mood]), Rules(k, strength, max_loss, caps or {}))
    return found.columns.gather(1, found.order)[found.scores.gather(1, found.order).isfinite()].tolist()


def test_the_cheapest_swap_that_ends_the_echo_is_made():
    assert one_list([0.3, -0.4, -0.3, 0.0, 0.1, 0.9, 0.1, 0.0], mood=-0.5, k=3) == [0, 1, 4, 2, 3, 5, 6, 7]


def test_a_list_that_does_not_echo_is_left_alone():
    assert one_list([0.5, 0.2, -0.3, 0.9, -0.9, 0.0], mood=-0.5, k=3) == list(range(6))
    assert one_list([-0.5, -0.2, -0.3, 0.9, 0.9, 0.0], mood=0.0, k=3) == list(range(6))


def test_a_strongly_negative_headline_is_no_cure_for_a_cheerful_list():
    assert one_list([0.4, 0.4, -0.8, -0.4], mood=0.5, k=2)[:2] == [0, 3]


def test_an_exempt_warning_keeps_its_position():
    tones = [-0.1, -0.9, 0.1, 0.1]
    assert 1 not in one_list(tones, mood=-0.5, k=2)[:2]
    assert one_list(tones, mood=-0.5, k=2, exempt=[1])[1] == 1


def test_a_cap_keeps_the_best_of_its_category():
    assert one_list([0.0] * 6, 0.0, k=3, categories=[0, 0, 0, -1, 0, -1], caps={0: 2}) == [0, 1, 3, 5]


def random_lists(seed, lists=60, width=130):
    rng = torch.Generator().manual_seed(seed)
    mood = torch.rand(lists, generator=rng) - 0.6
    tone = ((2 * torch.rand(width, generator=rng) - 1) * (torch.rand(width, generator=rng) < 0.65)).round(decimals=2)
    scores = torch.randn(lists, width, generator=rng) + 1.5 * mood[:, None] * tone
    return scores, Traits(tone, torch.rand(width, generator=rng) < 0.05, torch.full((width,), -1)), mood


@given(
    seed=st.integers(0, 10_000),
    width=st.sampled_from([1, 2, 6, 10, 37, 130, 600]),
    k=st.sampled_from([1, 3, 10, 25, 200]),
    strength=st.sampled_from([0, 0.02, 0.5, 5]),
    max_loss=st.sampled_from([0, 0.05, 0.25]),
)
def test_balancing_does_no_harm(seed, width, k, strength, max_loss):
    scores, traits, mood = random_lists(seed, width=width)
    scores[scores < -1.5] = -torch.inf
    found = arrange(scores, traits, mood, Rules(k, strength, max_loss))
    position = torch.arange(found.order.shape[1]).expand_as(found.order)
    article, real = found.columns.gather(1, found.order), found.scores.isfinite()
    assert (found.order.sort().values == position).all()
    assert (real.gather(1, found.order) == real).all()
    assert not ((traits.tone[article] <= STRONGLY_NEGATIVE) & (position < found.order)).any()
    assert not (traits.exempt[article] & (position != found.order)).any()
    assert (found.loss <= max_loss + 1e-6).all()
    assert strength or (found.order == position).all()
    if 5 < k <= 50:
        before, after = (mood * (traits.tone[one] * real)[:, :k].sum(dim=1) for one in (found.columns, article))
        assert (after.relu() <= before.relu() + 1e-6).all()


def test_lists_from_a_pool_lose_their_echo_without_overshooting_or_going_toneless():
    scores, traits, mood = random_lists(0, lists=300, width=2000)
    found = arrange(scores, traits, mood, Rules(10, 0.5, 0.25))
    before, after = (traits.tone[one][:, :10] for one in (found.columns, found.columns.gather(1, found.order)))
    echo_before, echo_after = mood * before.sum(dim=1), mood * after.sum(dim=1)
    assert echo_after.relu().mean() < echo_before.relu().mean() / 10
    assert echo_after.mean().abs() < echo_before.mean() / 4
    assert (after == 0).float().mean() < (traits.tone == 0).float().mean()


def evidence(impressions, width, seed=0):
    """Readers who click what scores best, give or take, and scores that favour each reader's mood."""
    rng = np.random.default_rng(seed)
    mood, tone = rng.uniform(-0.5, 0.5, impressions), rng.uniform(-1, 1, (impressions, width))
    scores = (rng.normal(size=tone.shape) + 2 * mood[:, None] * tone).astype(np.float32)
    clicked = np.eye(width, dtype=bool)[(scores + rng.gumbel(size=tone.shape)).argmax(axis=1)]
    shown = Ragged.from_lengths(np.arange(tone.size), np.full(impressions, width))
    signals = {"good": scores.ravel(), "noise": rng.normal(size=tone.size).astype(np.float32)}
    return calibration.Evidence(shown, signals, clicked.ravel(), tone.ravel(), mood, np.arange(impressions))


@pytest.mark.parametrize(("width", "measure"), [(30, "senti_10"), (8, "senti_5")])
def test_the_chosen_strength_keeps_to_the_budget_on_new_impressions(width, measure):
    """With eight articles shown, every order has the same Senti@10, and the top of the list is balanced."""
    past, future = evidence(3000, width), evidence(3000, width, seed=1)
    curve = calibration.curve(past, past.signals["good"], Settings())
    chosen = [curves.strength(curve, budget) for budget in (0, 0.005, 0.02)]
    assert 0 == chosen[0] <= chosen[1] < chosen[2]
    later = {point["strength"]: point for point in calibration.curve(future, future.signals["good"], Settings())}
    assert later[chosen[2]]["ndcg_loss"] < 0.025
    assert later[chosen[2]][measure] < 0.75 * later[0][measure]


def test_with_few_impressions_the_budget_buys_a_fixed_strength():
    few = evidence(50, 30)
    assert curves.strength(calibration.curve(few, few.signals["good"], Settings()), 0.02) == 0.2
    assert (curves.strength([], 0.02), curves.strength([], 0)) == (0.2, 0)


def test_logged_impressions_are_ordered_as_lists_are():
    scores, traits, mood = random_lists(3, width=40)
    shown = Ragged.from_lists([range(40)] * len(mood))
    flat, rules = scores.numpy().ravel(), Rules(10, 0.5, 0.25)
    ranks = metrics.rank(shown.with_values(flat), np.zeros(len(flat))).values
    logged = balancing.order(shown, flat, ranks, traits, mood.numpy(), rules).rank.reshape(-1, 40).argsort(axis=1)
    found = arrange(scores, traits, mood, rules)
    assert logged.tolist() == found.columns.gather(1, found.order).tolist() != found.columns.tolist()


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


@pytest.mark.parametrize(("columns", "k"), [(400, 10), (401, 10), (3000, 10), (3000, 700), (500, 250), (500, 700)])
@pytest.mark.parametrize("ruled_out", [0, 0.5, 0.99])
def test_the_shortlist_holds_the_best_scores_of_a_pool_of_any_size(columns, k, ruled_out):
    torch.manual_seed(columns)
    scores = torch.randn(9, columns).round(decimals=2).masked_fill(torch.rand(9, columns) < ruled_out, -torch.inf)
    traits = Traits(torch.zeros(columns), torch.zeros(columns, dtype=torch.bool), torch.full((columns,), -1))
    found = arrange(scores, traits, torch.zeros(9), Rules(k, 0.0, 1.0))
    assert found.scores.equal(scores.sort(descending=True).values[:, : max(100, 2 * k)])
    assert found.scores.equal(scores.gather(1, found.columns))
    assert found.columns.sort().values.diff().all()
