import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import ndcg_score, roc_auc_score

from evenfeed.models import metrics
from evenfeed.models.ragged import Ragged


def ragged(rows):
    values = np.array([value for row in rows for value in row], dtype=float)
    return Ragged.from_lengths(values, np.array([len(row) for row in rows], dtype=int))


def measure(scores, labels):
    scores = ragged(scores)
    ranks = metrics.rank(scores, np.arange(len(scores.values)))
    return metrics.accuracy(scores, ranks, ragged(labels).values.astype(bool)), ranks


impressions = st.lists(
    st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=2, max_size=25).filter(
        lambda row: len({label for _, label in row}) == 2
    ),
    min_size=1,
    max_size=5,
)


@given(impressions)
def test_auc_and_ndcg_agree_with_scikit_learn(rows):
    scores, labels = ([[pair[side] for pair in row] for row in rows] for side in (0, 1))
    found, ranks = measure(scores, labels)
    for at, label in enumerate(labels):
        assert found["auc"][at] == pytest.approx(roc_auc_score(label, scores[at]))
        order = -ranks.take(np.array([at])).values
        for k in (5, 10):
            assert found[f"ndcg@{k}"][at] == pytest.approx(ndcg_score([label], [order], k=k))


def test_mrr_averages_over_all_clicks_and_ndcg_by_hand():
    found, _ = measure([[9, 8, 7, 6, 5]], [[1, 0, 0, 1, 0]])
    assert found["mrr"][0] == 0.625
    assert found["auc"][0] == pytest.approx(4 / 6)
    assert found["ndcg@5"][0] == pytest.approx((1 + 1 / math.log2(5)) / (1 + 1 / math.log2(3)))


def test_auc_is_per_impression_not_pooled():
    found, _ = measure([[11, 10], [1, 0]], [[1, 0], [1, 0]])
    assert found["auc"].tolist() == [1, 1]


def test_ties_count_half_in_auc():
    assert measure([[1, 1, 1], [1, 1, 0]], [[1, 0, 0], [0, 1, 0]])[0]["auc"].tolist() == [0.5, 0.75]


def test_one_class_impressions_are_left_out_and_none_usable_gives_null():
    found, _ = measure([[2, 1], [2, 1], [2, 1]], [[1, 1], [0, 0], [0, 1]])
    for values in found.values():
        assert np.isnan(values).tolist() == [True, True, False]
    assert metrics.summarise(found["mrr"], np.arange(3)) == metrics.Summary(0.5, None, 1)
    assert metrics.summarise(found["auc"][:2], np.arange(2)) == metrics.Summary(None, None, 0)


def test_nan_ranks_last():
    assert metrics.rank(ragged([[np.nan, -5, 2]]), np.zeros(3)).values.tolist() == [3, 2, 1]


def test_senti_figures_by_hand():
    tone = [-0.5, 0.2, np.nan, 0, -0.4, 0.9]
    ranks = ragged([[1, 2, 3, 4, 5, 6]] * 2)
    found = metrics.echo(ranks, np.array(tone * 2), mood=np.array([-0.5, 0.5]))
    assert found["senti@5"] == pytest.approx([0.35, 0])
    assert found["senti@10"] == pytest.approx([0, 0.1])
    assert found["signed_senti@10"] == pytest.approx([-0.1, 0.1])
    assert found["senti_mrr"] == pytest.approx([0.5 * (0.5 - 0.1 + 0.08 - 0.15), 0])


def test_repeating_a_readers_impressions_does_not_shrink_the_error():
    values = np.random.default_rng(0).random(50)
    once = metrics.summarise(values, np.arange(50))
    assert once.stderr == pytest.approx(values.std(ddof=1) / math.sqrt(50))
    assert metrics.summarise(np.repeat(values, 9), np.repeat(np.arange(50), 9)).stderr == pytest.approx(once.stderr)
    spread = metrics.bootstrap(np.repeat(values, 9), np.repeat(np.arange(50), 9), seed=0).std()
    assert spread == pytest.approx(once.stderr, rel=0.1)


@given(st.lists(st.lists(st.integers(0, 99), max_size=8), max_size=6), st.integers(1, 9))
def test_a_history_keeps_its_latest_entries(rows, limit):
    latest = Ragged.from_lists(rows).latest(limit)
    assert latest.values.tolist() == [value for row in rows for value in row[-limit:]]
    assert latest.lengths.tolist() == [len(row[-limit:]) for row in rows]
