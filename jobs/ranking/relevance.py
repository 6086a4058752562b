"""What serves: the night's networks and a few plain signals, blended into one score.

Every signal belongs to an article alone, or is the dot product of a reader's vector and an article's. So the same
two encodings give the scores of logged candidates and of a whole pool.
"""

import json
import logging
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from safetensors.numpy import load_file
from torch import Tensor
from torch.nn import functional as F

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import titles
from evenfeed.jobs.data.arrays import Catalogue, Impressions, codes, numbers
from evenfeed.jobs.ranking import pool
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.data import Readers
from evenfeed.models.errors import ModelError
from evenfeed.models.layers import gather, tensor
from evenfeed.models.model import Model
from evenfeed.models.network import pair_products
from evenfeed.models.ragged import Ragged

log = logging.getLogger(__name__)

BLEND, APPEAL = "blend.json", "appeal.safetensors"
_CATEGORIES = 64

Encoded = dict[str, Tensor]
"""By signal: a vector for each article, or a number for each where the signal needs no reader."""


@dataclass(frozen=True)
class Ranker:
    models: dict[str, Model]
    appeal: dict[str, np.ndarray]
    """By signal, a direction among sentence vectors. Empty where the networks read words."""
    weights: dict[str, float]

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu") -> "Ranker":
        blend = json.loads((folder / BLEND).read_text(encoding="utf-8"))
        models = {name: Model.load(folder / name, device) for name in blend["networks"]}
        return cls(models, load_file(folder / APPEAL), blend["weights"])

    @classmethod
    def of(cls, workspace: Workspace, version: str) -> "Ranker":
        return cls.load(workspace.registry.folder(version), titles.device(workspace))

    def prime(self, workspace: Workspace, catalogue: Catalogue, night: date, counts: pa.Table) -> "Primed":
        """Encode the articles' side of each signal, from what `night` knew: `counts` is its popularity."""
        # An encoder can change between the trainings of one night. The appeals were fitted on the first network's.
        encoders = dict.fromkeys(model.encoder for model in self.models.values())
        read = {encoder: titles.texts(workspace, catalogue, encoder) for encoder in encoders}
        texts = next(iter(read.values()))
        encoded = {
            name: model.network.article_vectors(model.articles(read[model.encoder]))
            for name, model in self.models.items()
        }
        table, like = catalogue.table, next(iter(encoded.values()))
        rate = pool.site_rate(counts)
        entered = numbers(pc.coalesce(table["published_at"], table["first_seen_at"]).cast(pa.int64()))
        age_days = np.nan_to_num((workspace.end_of(night).timestamp() - entered / 1e6) / 86_400).clip(min=0)
        plain = {
            "click_rate": np.log((pool.rates(counts, table["news_id"]) + 1e-9) / (rate + 1e-9)),
            "freshness": -np.log1p(age_days),
            "category": _categories(table["category"]),
            **{name: texts.vectors @ way for name, way in self.appeal.items()},
        }
        projected = {name: model.network.project(encoded[name]) for name, model in self.models.items()}
        return Primed(self, encoded | {name: tensor(values, like) for name, values in plain.items()}, projected)


@dataclass(frozen=True)
class Primed:
    """A ranker that has encoded a catalogue, and is ready for any number of readers."""

    ranker: Ranker
    articles: Encoded
    projected: Encoded
    """By network, what encoding any reader needs of each article."""

    def encode_readers(self, user_ids: list[str], history: Ragged) -> Encoded:
        """The readers' side of the signals that have one."""
        encoded = {
            name: model.network.reader_vectors(
                self.articles[name], self.projected[name], Readers(model.users.index(user_ids), history)
            )
            for name, model in self.ranker.models.items()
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
        weighted = {name: self.ranker.weights[name] * gather(side, rows) for name, side in self.articles.items()}
        own = torch.stack([side for side in weighted.values() if side.ndim == 1]).sum(dim=0)
        return torch.column_stack([*(weighted[name] for name in [*self.ranker.models, "category"]), own])

    def reader_matrix(self, user_ids: list[str], history: Ragged) -> Tensor:
        """The other factor of that product."""
        sides = list(self.encode_readers(user_ids, history).values())
        return torch.column_stack([*sides, sides[0].new_ones(len(history))])


def try_priming(
    workspace: Workspace, version: str, catalogue: Catalogue, night: date, counts: pa.Table
) -> Primed | None:
    """None if the version is damaged or has lost its encoder. That must not stop the versions after it."""
    try:
        return Ranker.of(workspace, version).prime(workspace, catalogue, night, counts)
    except (EvenfeedError, ModelError) as error:
        log.warning("%s is left out, because it cannot rank: %s", version, error)
        return None


def blend(signals: dict[str, np.ndarray], weights: dict[str, float]) -> np.ndarray:
    return np.sum([np.float32(weight) * signals[name] for name, weight in weights.items()], axis=0)


def _categories(category: pa.ChunkedArray) -> np.ndarray:
    """One column for each of the commonest categories, so that the mean over a history is the reader's shares."""
    code = codes(category)
    common = np.argsort(-np.bincount(code), kind="stable")[:_CATEGORIES]
    return ((code[:, None] == common) & numbers(category.is_valid())[:, None]).astype(np.float32)
