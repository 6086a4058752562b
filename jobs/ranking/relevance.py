"""Relevance: the night's networks and a few plain signals, blended into one score.

Every signal belongs to an article alone, or is the dot product of a reader's vector and an article's. So the same
two encodings give the scores of logged candidates and of a whole pool.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn import functional as F

from evenfeed.jobs.data.arrays import Catalogue, Impressions, codes, numbers
from evenfeed.jobs.ranking import popularity
from evenfeed.models.data import Readers
from evenfeed.models.kernels.tensors import gather, tensor
from evenfeed.models.model import Model, Texts
from evenfeed.models.network import pair_products
from evenfeed.models.ragged import Ragged
from evenfeed.models.sentences import Encoder

BLEND, APPEAL = "blend.json", "appeal.safetensors"
_CATEGORIES = 64

Encoded = dict[str, Tensor]
"""By signal: a vector for each article, or a number for each where the signal needs no reader."""


@dataclass(frozen=True)
class Blend:
    models: dict[str, Model]
    appeal: dict[str, np.ndarray]
    """By signal, a direction among sentence vectors. Empty where the networks read words."""
    weights: dict[str, float]

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu") -> "Blend":
        blend = json.loads((folder / BLEND).read_text(encoding="utf-8"))
        models = {name: Model.load(folder / name, device) for name in blend["networks"]}
        return cls(models, load_file(folder / APPEAL), blend["weights"])

    def encode(
        self, catalogue: Catalogue, read: dict[Encoder | None, Texts], moment: datetime, counts: pa.Table
    ) -> "EncodedArticles":
        """Encode the articles' side of each signal as of a moment, from their texts by encoder and their popularity."""
        # An encoder can change between the trainings of one night. The appeals were fitted on the first network's.
        texts = next(iter(read.values()))
        encoded = {
            name: model.network.article_vectors(model.articles(read[model.encoder]))
            for name, model in self.models.items()
        }
        table, like = catalogue.table, next(iter(encoded.values()))
        rate = popularity.site_rate(counts)
        entered = numbers(pc.coalesce(table["published_at"], table["first_seen_at"]).cast(pa.int64()))
        age_days = np.nan_to_num((moment.timestamp() - entered / 1e6) / 86_400).clip(min=0)
        plain = {
            "click_rate": np.log((popularity.rates(counts, table["news_id"]) + 1e-9) / (rate + 1e-9)),
            "freshness": -np.log1p(age_days),
            "category": _categories(table["category"]),
            **{name: texts.vectors @ way for name, way in self.appeal.items()},
        }
        projected = {name: model.network.project(encoded[name]) for name, model in self.models.items()}
        return EncodedArticles(
            self, encoded | {name: tensor(values, like) for name, values in plain.items()}, projected
        )


@dataclass(frozen=True)
class EncodedArticles:
    """A catalogue as a blend has encoded it, ready for any number of readers."""

    blend: Blend
    articles: Encoded
    projected: Encoded
    """By network, what encoding any reader needs of each article."""

    def encode_readers(self, user_ids: list[str], history: Ragged) -> Encoded:
        """The readers' side of the signals that have one."""
        encoded = {
            name: model.network.reader_vectors(
                self.articles[name], self.projected[name], Readers(model.users.index(user_ids), history)
            )
            for name, model in self.blend.models.items()
        }
        categories = self.articles["category"]
        shares = F.embedding_bag(
            tensor(history.values, categories), categories, tensor(history.offsets[:-1], categories), mode="mean"
        )
        return encoded | {"category": shares}

    def signals(self, shown: Impressions) -> dict[str, np.ndarray]:
        """Each signal's value for each candidate."""
        readers = self.encode_readers(shown.visitors.user_id, shown.visitors.history)
        reader, article = shown.visitors.of_row[shown.candidates.rows], shown.candidates.values
        return {
            name: pair_products(readers[name], reader, side, article)
            if name in readers
            else side.cpu().numpy()[article]
            for name, side in self.articles.items()
        }

    def pool_matrix(self, rows: np.ndarray) -> Tensor:
        """These articles' weighted sides, joined so that one product gives the blend. The last column is their own."""
        weighted = {name: self.blend.weights[name] * gather(side, rows) for name, side in self.articles.items()}
        own = torch.stack([side for side in weighted.values() if side.ndim == 1]).sum(dim=0)
        return torch.column_stack([*(weighted[name] for name in [*self.blend.models, "category"]), own])

    def reader_matrix(self, user_ids: list[str], history: Ragged) -> Tensor:
        """The other factor of that product."""
        sides = list(self.encode_readers(user_ids, history).values())
        return torch.column_stack([*sides, sides[0].new_ones(len(history))])


def weighted_sum(signals: dict[str, np.ndarray], weights: dict[str, float]) -> np.ndarray:
    return np.sum([np.float32(weight) * signals[name] for name, weight in weights.items()], axis=0)


def _categories(category: pa.ChunkedArray) -> np.ndarray:
    """One column for each of the commonest categories, so that the mean over a history is the reader's shares."""
    code = codes(category)
    common = np.argsort(-np.bincount(code), kind="stable")[:_CATEGORIES]
    return ((code[:, None] == common) & numbers(category.is_valid())[:, None]).astype(np.float32)
