"""The editors' rules and balancing, applied to the lake's articles and to logged impressions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.data.arrays import Catalogue, Impressions, numbers
from evenfeed.models import balance
from evenfeed.models.ragged import Ragged

# A logged impression's candidates below this place keep their order.
_WIDEST = 400
_BLOCK = 4096
# An article is surely bright if its tone is this share of its uncertainty above zero.
_SURE = 1 / 3


def rules(settings: Settings, strength: float) -> balance.Rules:
    caps = dict(enumerate(settings.editorial.category_caps.values()))
    return balance.Rules(settings.lists.k, strength, settings.balance.max_list_loss, caps)


def traits(settings: Settings, articles: pa.Table) -> balance.Traits:
    """Read the traits of articles that have tones. Case is ignored in categories, and a subcategory can be exempt."""
    editorial = settings.editorial

    def place(column: str, names: list[str]) -> np.ndarray:
        names_ = pa.array([name.lower() for name in names], pa.string())
        return numbers(pc.index_in(pc.utf8_lower(articles[column]), names_).fill_null(-1))

    exempt = numbers(pc.is_in(articles["news_id"], pa.array(editorial.exempt_articles, pa.string())))
    for column in ("category", "subcategory"):
        exempt = exempt | (place(column, editorial.exempt_categories) >= 0)
    tone, liftable = numbers(articles["tone"]), numbers(articles["liftable"].fill_null(False))
    bright = tone >= _SURE * numbers(articles["uncertainty"])
    flags = (torch.tensor(one) for one in (liftable, bright, exempt, place("category", list(editorial.category_caps))))
    return balance.Traits(torch.tensor(np.nan_to_num(tone), dtype=torch.float32), *flags)


@dataclass(frozen=True)
class Ordered:
    """For each candidate. A score belongs to a place, so that scores never disagree with ranks."""

    rank: np.ndarray
    score: np.ndarray


def by_score(shown: Impressions, scores: np.ndarray) -> Ordered:
    return Ordered(shown.ranks(scores), scores)


def balanced(settings: Settings, shown: Impressions, toned: Catalogue, before: Ordered, by: balance.Rules) -> Ordered:
    """Apply the editors' rules and balancing. `toned` is the impressions' catalogue, with tones."""
    mood = toned.mood(shown.visitors.history)[shown.visitors.of_row]
    return order(shown.candidates, before.score, before.rank, traits(settings, toned.table), mood, by)


def order(
    shown: Ragged, scores: np.ndarray, ranks: np.ndarray, of: balance.Traits, mood: np.ndarray, by: balance.Rules
) -> Ordered:
    """Reorder logged candidates with the code that orders the nightly lists. `shown` holds rows of `of`."""
    if not by.strength and not by.caps:
        return Ordered(ranks, scores)
    candidate_at = np.empty(len(ranks), dtype=np.int64)
    candidate_at[shown.offsets[shown.rows] + ranks - 1] = np.arange(len(ranks))
    key = ranks + _WIDEST * 1000.0
    by_length = np.argsort(shown.lengths, kind="stable")
    for start in range(0, len(shown), _BLOCK):
        rows = by_length[start : start + _BLOCK]
        places = np.arange(min(shown.lengths[rows].max(), _WIDEST))
        real = places < shown.lengths[rows, None]
        cell = candidate_at[shown.offsets[rows, None] + places * real]
        article = torch.from_numpy(shown.values[cell])
        dense = torch.from_numpy(np.where(real, scores[cell], -np.inf)).float()
        each = of.take(article)
        lists = balance.shortlist(dense, each, by)
        after = balance.balance(lists, each, torch.from_numpy(mood[rows]).float(), by)
        # What leaves the top k goes just below it, since a site shows these too. Exempt ones must keep their place.
        free = ~each.exempt.any(dim=1)
        after[free, by.k :] = after[free, by.k :].sort(dim=1).values
        row, place = np.nonzero(lists.scores.gather(1, after).isfinite().numpy())
        key[cell[row, lists.columns.gather(1, after).numpy()[row, place]]] = place
    rank = shown.ranks(key)
    return Ordered(rank, scores[candidate_at[shown.offsets[shown.rows] + rank - 1]])
