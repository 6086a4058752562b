"""Whether a challenger may serve. Bounds are the 5th and 95th percentiles of a bootstrap over readers.

News ages, so where two models cannot be told apart the newer one serves. Most read does not age, so a model must be
ahead of it to take its place.
"""

from typing import Any

import numpy as np

from evenfeed.jobs.promotion.contest import CHALLENGER, CHAMPION, Contest, Contests
from evenfeed.jobs.ranking.policy import MOST_READ, POPULAR
from evenfeed.models.metrics import bootstrap

# With fewer readers than this, a bootstrap over them says little.
_FEWEST_READERS = 10


def decide(contests: Contests, seed: int) -> dict[str, Any]:
    """Give the figures of a row of `promotions`. `reason` says why the challenger may not serve, or is None."""
    # What our own lists showed decides which reads they did not cause, so their own clicks are the fairer test.
    own = contests.own_pages.readers >= _FEWEST_READERS
    lists, pages = contests.own_pages if own else contests.reads, contests.pages
    if contests.warm_readers < _FEWEST_READERS:
        return {"reason": f"fewer than {_FEWEST_READERS} readers with a history are held out to judge it"}
    if CHALLENGER not in lists.merit or (pages.readers and CHALLENGER not in pages.merit):
        return {"reason": "its scores are not finite"}
    if lists.readers < _FEWEST_READERS:
        return {"reason": f"fewer than {_FEWEST_READERS} readers made choices that can be told from position"}
    found = _judge_lists(lists, seed) | {"list_measure": "auc" if own else "list_recall"}
    on_pages = _judge_pages(pages, seed) if pages.readers >= _FEWEST_READERS else {"reason": None}
    return found | on_pages | {"reason": on_pages["reason"] or found["reason"], "rivalled": CHAMPION in lists.merit}


def _judge_lists(lists: Contest, seed: int) -> dict[str, Any]:
    gain, _, high = _gain(lists, lists.merit[MOST_READ], seed)
    found = {"list_merit": _gain(lists, 0, seed)[0], "list_gain": gain}
    if CHAMPION not in lists.merit:
        return found | {"reason": None if gain > 0 else "its lists are no better than Most read"}
    lead, _, most = _gain(lists, lists.merit[CHAMPION], seed)
    if high < 0 and lead <= 0:  # it must not keep a still worse champion in place
        return found | {"reason": "its lists are clearly worse than Most read"}
    return found | {"reason": "its lists are clearly worse than the champion's" if most < 0 else None}


def _judge_pages(pages: Contest, seed: int) -> dict[str, Any]:
    auc, auc_low, _ = _gain(pages, 0, seed)
    gain, low, high = _gain(pages, pages.merit.get(CHAMPION, pages.merit[POPULAR]), seed)
    found = {"auc": auc, "auc_low": auc_low, "gain": gain, "gain_low": low, "gain_high": high}
    if auc_low <= 0.5:
        return found | {"reason": "not clearly better than random"}
    if CHAMPION not in pages.merit:
        return found | {"reason": None if gain > 0 else "no better than the popular articles"}
    return found | {"reason": "clearly worse than the champion" if high < 0 else None}


def _gain(contest: Contest, rival: np.ndarray | float, seed: int) -> tuple[float, float, float]:
    """The challenger's mean lead, and its bounds."""
    lead = contest.merit[CHALLENGER] - rival
    low, high = np.quantile(bootstrap(lead, contest.reader, seed, weights=contest.weight), [0.05, 0.95])
    return float(np.average(lead, weights=contest.weight)), low, high
