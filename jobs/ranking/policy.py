"""The policy: all that decides a ranking as of one moment. Lists, backtests, promotion, studies and the API call it.

    policy = Policy.as_of(workspace, moment, version).with_articles(workspace, catalogue)
    policy.rank_candidates(impressions, [SERVED])      # the candidates that were logged
    policy.rank_pool(pool, batches_of_readers)         # or every article of the pool

Both take the same three steps. The version's blend scores each article for a reader. A reader with no history, or any
reader where there is no version, gets the popular articles instead. Then the editors' rules and balancing apply.
"""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

import numpy as np
import pyarrow as pa
import torch

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace
from evenfeed.jobs.data import titles, tones
from evenfeed.jobs.data.arrays import Catalogue, Impressions, mix, numbers
from evenfeed.jobs.ranking import balancing, curves, popularity
from evenfeed.jobs.ranking.balancing import Ordered
from evenfeed.jobs.ranking.relevance import Blend, EncodedArticles, weighted_sum
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import FALLBACK
from evenfeed.models import balance
from evenfeed.models.errors import ModelError
from evenfeed.models.kernels.precision import product

log = logging.getLogger(__name__)

SERVED, UNBALANCED, POPULAR, RANDOM = "served", "unbalanced", "popular", "random"
# A block of readers has at most this many scores, whatever the size of the pool.
_BLOCK_SCORES = 4_000_000

Signals = dict[str, np.ndarray]


@dataclass(frozen=True)
class Policy:
    moment: datetime
    settings: Settings
    counts: pa.Table
    """Rows of `popularity`."""
    version: str | None
    strength: float = 0.0
    """Of balancing."""
    blend: Blend | None = None
    encoded: EncodedArticles | None = None
    toned: Catalogue | None = None
    """The articles, with their tones."""

    @classmethod
    def as_of(cls, workspace: Workspace, moment: datetime, version: str | None) -> "Policy":
        """Fetch the click counts and the strength of balancing, from the whole days before that moment."""
        night, settings = workspace.day_of(moment) - ONE_DAY, workspace.settings
        strength = curves.strength_of(workspace.lake, version, night, settings.balance.budget)
        counts = popularity.of_night(workspace.lake, night, settings.lists.popularity_days)
        return cls(moment, settings, counts, version, strength)

    def loaded(self, workspace: Workspace) -> "Policy":
        """Load the version's networks, unless they are loaded."""
        if self.blend or not self.version:
            return self
        return replace(self, blend=Blend.load(workspace.registry.folder(self.version), titles.device(workspace)))

    def with_articles(self, workspace: Workspace, catalogue: Catalogue) -> "Policy":
        """Encode the articles that will be ranked, or that readers' histories name, and judge their tone."""
        blend, encoded = self.loaded(workspace).blend, None
        if blend:
            encoders = dict.fromkeys(model.encoder for model in blend.models.values())
            texts = {encoder: titles.texts(workspace, catalogue, encoder) for encoder in encoders}
            encoded = blend.encode(catalogue, texts, self.moment, self.counts)
        encoder = next(iter(encoders)) if blend else tones.configured_encoder(workspace)
        toned = tones.with_tones(workspace, catalogue.table[1:], workspace.day_of(self.moment) - ONE_DAY, encoder)
        return replace(self, blend=blend, encoded=encoded, toned=Catalogue(toned))

    def with_articles_if_able(self, workspace: Workspace, catalogue: Catalogue) -> "Policy":
        """Encode the articles, or else drop a version that is damaged or has lost its encoder."""
        try:
            return self.with_articles(workspace, catalogue)
        except (EvenfeedError, ModelError) as error:
            log.warning("%s is left out, because it cannot rank: %s", self.version, error)
            return self.without_version().with_articles(workspace, catalogue)

    def without_version(self) -> "Policy":
        return Policy(self.moment, self.settings, self.counts, None)

    def signals(self, shown: Impressions) -> Signals:
        """Compute each of the blend's signals for each candidate. There are none without a version."""
        return self.encoded.signals(shown) if self.encoded else {}

    def relevance(self, shown: Impressions, signals: Signals) -> np.ndarray:
        """Score each candidate, before any rule or balancing."""
        if not self.blend:
            return self._popularity(shown)
        cold = shown.cold[shown.candidates.rows]
        return np.where(cold, self._popularity(shown), weighted_sum(signals, self.blend.weights))

    def rank_candidates(
        self, shown: Impressions, rankers: Iterable[str], signals: Signals | None = None
    ) -> dict[str, Ordered]:
        """Order each impression's candidates by each ranker: one of the four above, or the name of a network."""
        signals = self.signals(shown) if signals is None else signals
        ranked, by_relevance = {}, None
        for name in rankers:
            if name in (SERVED, UNBALANCED):
                by_relevance = by_relevance or balancing.by_score(shown, self.relevance(shown, signals))
                ranked[name] = self.balanced(shown, by_relevance, self.strength if name == SERVED else 0.0)
            elif name == RANDOM:
                draws = (mix(shown.tiebreak, self.settings.seed) >> 40).astype(np.float32) / 2**24
                ranked[name] = balancing.by_score(shown, draws)
            else:
                ranked[name] = balancing.by_score(shown, self._popularity(shown) if name == POPULAR else signals[name])
        return ranked

    def balanced(self, shown: Impressions, before: Ordered, strength: float) -> Ordered:
        """Apply the editors' rules, and balancing of that strength, to any order of the candidates."""
        assert self.toned
        return balancing.balanced(self.settings, shown, self.toned, before, balancing.rules(self.settings, strength))

    def curve(self, pool: pa.Table, readers: pa.Table, count: int) -> curves.Curve:
        """Measure what balancing costs the lists of these readers, who are a random sample of `count`."""
        assert self.toned
        if not self.encoded or not len(readers):
            return []
        known, traits = self.toned, self._traits(pool)
        _, _, lists, moods = zip(*self._shortlists(pool, readers.combine_chunks().to_batches()), strict=True)
        sample = curves.Sample(
            balance.Shortlists(torch.cat([one.columns for one in lists]), torch.cat([one.scores for one in lists])),
            *(traits, torch.cat(moods), len(readers) / count),
            known.sentiment_mood(known.histories(readers["history"], self.settings.samples.history)),
            pool,
        )
        return curves.measure(sample, balancing.rules(self.settings, 0.0), self.settings.balance.budget)

    def toned_pool(self, pool: pa.Table) -> pa.Table:
        assert self.toned
        articles = self.toned.table.take(self.toned.rows(pool["news_id"]))
        return pool.append_column("tone", articles["tone"]).append_column("uncertainty", articles["uncertainty"])

    def _traits(self, pool: pa.Table) -> balance.Traits:
        assert self.toned
        return balancing.traits(self.settings, self.toned.table.take(self.toned.rows(pool["news_id"])))

    def _shortlists(
        self, pool: pa.Table, readers: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[pa.RecordBatch, np.ndarray, balance.Shortlists, torch.Tensor]]:
        catalogue, lists = self.toned, self.settings.lists
        assert catalogue
        in_pool, place = catalogue.rows(pool["news_id"]), numbers(catalogue.table["place"].fill_null(-1))
        articles = self.encoded.pool_matrix(in_pool) if self.encoded else torch.empty(len(pool), 0)
        traits, rules = self._traits(pool), balancing.rules(self.settings, self.strength)
        size = max(_BLOCK_SCORES // len(pool), 1)
        for batch in filter(len, readers):
            # Readers are encoded together, since those with histories of one length share their steps.
            history = catalogue.histories(batch["history"], self.settings.samples.history)
            personal, ids = (history.lengths > 0) & (self.encoded is not None), batch["user_id"].to_pylist()
            side = self.encoded.reader_matrix(ids, history) if self.encoded else torch.empty(len(batch), 0)
            read, mood = catalogue.lists(batch["read"]), torch.from_numpy(catalogue.mood(history) * personal).float()
            read = read.with_values(place[read.values]).keep(place[read.values] >= 0)
            for rows in np.split(np.arange(len(batch)), range(size, len(batch), size)):
                scores, seen = product(side[rows], articles), read.take(rows)
                scores[torch.from_numpy(~personal[rows])] = -torch.arange(len(pool), dtype=scores.dtype)
                scores.numpy()[seen.rows, seen.values] = -np.inf
                best = balance.shortlist(scores, traits, rules, lists.k + lists.spares)
                yield batch.slice(rows[0], size), personal[rows], best, mood[rows]

    def rank_pool(self, pool: pa.Table, readers: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
        """Give rows of `readers` their places, as in `recommendations`, with the spares after each list."""
        k, length = self.settings.lists.k, self.settings.lists.k + self.settings.lists.spares
        traits, rules = self._traits(pool), balancing.rules(self.settings, self.strength)
        for block, personal, found, mood in self._shortlists(pool, readers):
            best, order = found.scores.numpy(), balance.balance(found, traits, mood, rules).numpy()
            reader, rank = np.nonzero((best != -np.inf) & ((np.arange(order.shape[1]) < length) | (order < k)))
            before = order[reader, rank]
            picks = pool.select(["news_id", "sentiment", "popularity"]).take(found.columns.numpy()[reader, before])
            columns = {
                "user_id": block["user_id"].take(reader),
                "rank": rank + 1,
                "rank_before": before + 1,
                "news_id": picks["news_id"],
                "score": np.where(personal[reader], best[reader, before], numbers(picks["popularity"])),
                "sentiment": picks["sentiment"],
                "model_version": pa.array([FALLBACK, self.version]).take(personal[reader].astype(np.int8)),
            }
            yield pa.table(columns)

    def _popularity(self, shown: Impressions) -> np.ndarray:
        rates = popularity.rates(self.counts, shown.catalogue.table["news_id"])
        return rates[shown.candidates.values].astype(np.float32)
