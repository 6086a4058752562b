"""The decision on a challenger, on arrays."""

import numpy as np
import pytest

from evenfeed.jobs.promotion.contest import Contest, Contests
from evenfeed.jobs.promotion.decision import decide


def contest(readers=400, **means):
    """Each ranker has exactly that mean merit. One with None cannot rank."""
    shared, own = (noise - noise.mean() for noise in np.random.default_rng(0).normal(size=(2, 400)) * [[0.3], [0.05]])
    merit = {name: mean + shared + own * (name == "challenger") for name, mean in means.items() if mean is not None}
    return Contest(merit, np.arange(400) % readers, np.ones(400))


NONE, AHEAD, BEHIND = Contest.of([]), contest(challenger=0.4, most_read=0.3), contest(challenger=0.3, most_read=0.4)


def decided(pages=NONE, own_pages=NONE, reads=AHEAD):
    return decide(Contests(pages, own_pages, reads, warm_readers=400), seed=0)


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
def test_the_decision_on_logged_impressions(challenger, champion, popular, reason):
    found = decided(pages=contest(challenger=challenger, champion=champion, popular=popular))
    assert found["reason"] == reason
    assert found.get("gain") == (challenger and pytest.approx(challenger - (champion or popular)))


@pytest.mark.parametrize(
    ("challenger", "champion", "reason"),
    [
        (0.301, None, None),
        (0.299, None, "its lists are no better than Most read"),
        (0.299, 0.2, None),
        (0.25, 0.2, None),
        (0.25, 0.251, "its lists are clearly worse than Most read"),
        (0.35, 0.351, None),
        (0.35, 0.4, "its lists are clearly worse than the champion's"),
    ],
)
def test_the_lists_must_hold_their_own_however_well_impressions_are_ranked(challenger, champion, reason):
    pages = contest(challenger=0.9, champion=champion, popular=0.5)
    found = decided(pages, reads=contest(challenger=challenger, champion=champion, most_read=0.3))
    assert (found["reason"], found["list_gain"]) == (reason, pytest.approx(challenger - 0.3))


def test_clicks_on_our_own_lists_decide_once_enough_readers_have_made_them():
    few = contest(readers=3, challenger=0.3, most_read=0.4)
    found = [decided(own_pages=BEHIND), decided(own_pages=AHEAD, reads=BEHIND), decided(own_pages=few)]
    outcomes = [(one["list_measure"], one["reason"] is None) for one in found]
    assert outcomes == [("auc", False), ("auc", True), ("list_recall", True)]


def test_with_no_read_to_judge_by_nothing_is_promoted():
    empty = Contest({name: np.zeros(0) for name in AHEAD.merit}, NONE.reader, NONE.weight)
    assert decided(reads=empty)["reason"].startswith("fewer than 10 readers")


def test_one_busy_reader_cannot_decide_a_promotion():
    gain, readers = np.append(np.full(500, -0.3), np.full(50, 0.02)), np.append(np.zeros(500), np.arange(1, 51))
    rivals = {name: np.full(550, 0.9) for name in ("champion", "popular", "most_read")}
    both = Contest(rivals | {"challenger": 0.9 + gain}, readers, np.ones(550))
    assert decided(pages=both, reads=both)["reason"] is None
