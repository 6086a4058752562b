"""Ranking and its metrics. Each metric is computed per impression."""

from dataclasses import dataclass

import numpy as np

from evenfeed.models.ragged import Ragged


def rank(scores: Ragged, tie_break: np.ndarray) -> Ragged:
    """Each candidate's rank in its row, from 1. Equal scores go by `tie_break`, and NaN goes last."""
    return scores.with_values(scores.ranks(-scores.values, tie_break))


def accuracy(scores: Ragged, ranks: Ragged, clicked: np.ndarray) -> dict[str, np.ndarray]:
    """Each impression's AUC, MRR and nDCG, as MIND's scorer defines them.

    auc     the share of (clicked, unclicked) pairs in the right order, a tie counting half
    mrr     the mean of 1 / rank over all clicks
    ndcg@k  the sum of 1 / log2(rank + 1) over clicks in the top k, over its largest possible value

    Each is NaN for an impression with no click, only clicks or no candidates.
    """
    clicks = scores.sum(clicked)
    clicks[(clicks == 0) | (clicks == scores.lengths)] = np.nan
    others = scores.lengths - clicks
    # Rank sums give the pair count (Mann-Whitney), once equal scores share their mean rank.
    wrong_pairs = scores.sum(clicked * _mean_ranks(scores, ranks)) - clicks * (clicks + 1) / 2
    figures = {"auc": 1 - wrong_pairs / (clicks * others), "mrr": scores.sum(clicked / ranks.values) / clicks}
    gain = clicked / np.log2(ranks.values + 1.0)
    for k in (5, 10):
        best = np.interp(clicks, np.arange(1, k + 1), np.cumsum(1 / np.log2(np.arange(2, k + 2))))
        figures[f"ndcg@{k}"] = scores.sum(gain * (ranks.values <= k)) / best
    return figures


def accuracy_by_position(scores: Ragged, ranks: Ragged, weights: np.ndarray) -> dict[str, np.ndarray]:
    """Each impression's figures where a click weighs 1 / the chance that its position was looked at, and others 0.

    Each is the weighted mean, over the impression's clicks, of the figure that the click would have had alone. A mean
    over impressions must weigh each by the sum of its weights. Then clicks that depend only on position give 0.5.
    """
    total, others = scores.sum(weights), np.maximum(scores.lengths - 1, 1)[scores.rows]
    total[(total == 0) | (scores.lengths < 2)] = np.nan
    gain = 1 / np.log2(ranks.values + 1.0)
    alone = {"auc": 1 - (_mean_ranks(scores, ranks) - 1) / others, "mrr": 1 / ranks.values}
    alone |= {f"ndcg@{k}": gain * (ranks.values <= k) for k in (5, 10)}
    return {name: scores.sum(weights * values) / total for name, values in alone.items()}


def _mean_ranks(scores: Ragged, ranks: Ragged) -> np.ndarray:
    """Each candidate's rank, where equal scores share the mean of theirs."""
    position = scores.offsets[scores.rows] + ranks.values - 1
    ordered = np.empty_like(scores.values)
    ordered[position] = scores.values
    tie = np.cumsum((scores.positions == 0) | (ordered != np.roll(ordered, 1))) - 1
    return (np.bincount(tie, weights=scores.positions + 1) / np.bincount(tie))[tie][position]


def echo(ranks: Ragged, sentiment: np.ndarray, mood: np.ndarray) -> dict[str, np.ndarray]:
    """How far each ranking repeats its reader's mood (SentiRec, eq. 8). An unscored headline adds nothing.

    senti_mrr  max(0, mood · Σ sentiment / rank)
    senti@k    max(0, mood · Σ sentiment over the top k)
    signed_*   the same without the clip at zero, so a list of the opposite mood shows as negative

    Each is 0 for an impression with no scored candidate, or with a mood of 0.
    """
    tone = np.nan_to_num(sentiment)
    weights = {"senti_mrr": 1 / ranks.values, "senti@5": ranks.values <= 5, "senti@10": ranks.values <= 10}
    signed = {name: mood * ranks.sum(tone * weight) for name, weight in weights.items()}
    clipped = {name: np.maximum(value, 0) for name, value in signed.items()}
    return clipped | {f"signed_{name}": value for name, value in signed.items()}


@dataclass(frozen=True)
class Summary:
    value: float | None
    stderr: float | None
    n: int


@dataclass(frozen=True)
class Sums:
    """What `summarise` needs of some readers' values. Adding two is right if they share no reader.

    For each reader, w is the sum of their weights, and r that of weight · (value − mean).
    """

    n: int = 0
    readers: int = 0
    mean: float = 0.0
    w: float = 0.0
    ww: float = 0.0
    rw: float = 0.0
    rr: float = 0.0

    @classmethod
    def of(cls, values: np.ndarray, readers: np.ndarray, weights: np.ndarray) -> "Sums":
        if not (defined := ~np.isnan(values)).any():
            return cls()
        values, readers, weights = values[defined], readers[defined], weights[defined]
        mean = np.average(values, weights=weights)
        w, r = np.bincount(readers, weights), np.bincount(readers, weights * (values - mean))
        sums = map(float, (mean, w.sum(), (w * w).sum(), (r * w).sum(), (r * r).sum()))
        return cls(len(values), int(np.count_nonzero(np.bincount(readers))), *sums)

    def __add__(self, other: "Sums") -> "Sums":
        if not self.n or not other.n:
            return self if self.n else other
        w = self.w + other.w
        mean, rw, rr = (self.mean * self.w + other.mean * other.w) / w, 0.0, 0.0
        for one in (self, other):
            shift = one.mean - mean  # about the new mean, each r becomes r + shift · w
            rw += one.rw + shift * one.ww
            rr += one.rr + 2 * shift * one.rw + shift**2 * one.ww
        return Sums(self.n + other.n, self.readers + other.readers, mean, w, self.ww + other.ww, rw, max(rr, 0.0))

    def summary(self) -> Summary:
        stderr = (self.rr * self.readers / (self.readers - 1)) ** 0.5 / self.w if self.readers > 1 else None
        return Summary(self.mean if self.n else None, stderr, self.n)


def summarise(values: np.ndarray, readers: np.ndarray, weights: np.ndarray | None = None) -> Summary:
    """The weighted mean of the n values that are not NaN, and its standard error, clustered by their G readers.

    stderr = √(G / (G − 1) · Σ over readers of (Σ over their values of weight · (value − mean))²) / Σ weights

    Both are None with no value, and the standard error is None with one reader.
    """
    return Sums.of(values, readers, np.ones(len(values)) if weights is None else weights).summary()


def bootstrap(
    values: np.ndarray, readers: np.ndarray, seed: int, draws: int = 1000, weights: np.ndarray | None = None
) -> np.ndarray:
    """The mean of `values` in each of `draws` resamples of the readers, with replacement.

    Each is Σ totals / Σ counts over the readers drawn, and NaN with no values.
    """
    _, reader = np.unique(readers, return_inverse=True)
    totals, counts = np.bincount(reader, values * (1 if weights is None else weights)), np.bincount(reader, weights)
    rng = np.random.default_rng(seed)
    picks = (rng.integers(len(totals), size=len(totals)) for _ in range(draws))
    return np.array([totals[pick].sum() / counts[pick].sum() for pick in picks])
