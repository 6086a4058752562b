"""Fitting one network to the lake's samples, for a night or for an experiment."""

from dataclasses import asdict, dataclass
from datetime import datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from evenfeed.jobs import measure, titles
from evenfeed.jobs.arrays import Catalogue, Impressions, Visitors, lengths
from evenfeed.jobs.split import USABLE, Split, between
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import ANONYMOUS
from evenfeed.models.data import Clicks, Readers, Slates
from evenfeed.models.model import Model
from evenfeed.models.ragged import Ragged
from evenfeed.models.sentences import Encoder
from evenfeed.models.training import Run, fit, pick_device, pretrain
from evenfeed.models.words import load_words
from evenfeed.sql.engine import select

WORDS = "words"
_PRETRAINING_HISTORY = 200
_PRETRAINING_READERS = 20_000
# Many histories need few passes.
_PRETRAINING_VISITS = 60_000
_HISTORIES = f"""
    WITH newest AS (
        SELECT max((time, impression_key))[2] AS impression_key FROM impressions
        WHERE {USABLE} AND len(history) > 1
        GROUP BY user_id ORDER BY max(time) DESC, user_id LIMIT {_PRETRAINING_READERS}
    )
    SELECT history[-{_PRETRAINING_HISTORY}:] AS history FROM impressions SEMI JOIN newest USING (impression_key)
    ORDER BY time DESC, user_id
"""


@dataclass(frozen=True)
class Prepared:
    model: Model
    clicks: Clicks
    histories: Ragged
    """To pre-train on."""


def prepare(
    workspace: Workspace, name: str, samples: pa.Table, histories: pa.ChunkedArray, articles: pa.Table
) -> Prepared:
    """An untrained model and its data. Its vocabularies know only the articles and readers given here."""
    settings = workspace.settings
    if len(np.unique(lengths(samples["negatives"]))) > 1:
        raise EvenfeedError("The samples were drawn with different samples.negatives. Run `evenfeed samples`.")
    known = Catalogue.of(articles, samples["history"], samples["clicked"], samples["negatives"], histories)
    visitors = Visitors.of(samples, known, settings.samples.history)
    source = settings.train.title_encoder
    encoder = None if source == WORDS else Encoder.named(titles.locate(workspace, source))
    texts = titles.texts(workspace, known, encoder)
    torch.manual_seed(settings.seed)
    reading = encoder or load_words(titles.locate(workspace, settings.train.word_vectors), texts.title)
    named = [user_id for user_id in visitors.user_id if not user_id.startswith(ANONYMOUS)]
    model = Model.create(name, settings.network(name), reading, texts, named)
    model.network.to(pick_device(settings.train.device))
    negatives = known.lists(samples["negatives"]).values.reshape(len(samples), -1)
    candidates = np.column_stack([known.rows(samples["clicked"]), negatives])
    readers = Readers(model.users.index(visitors.user_id), visitors.history)
    clicks = Clicks(model.articles(texts), readers, visitors.of_row, candidates)
    return Prepared(model, clicks, known.histories(histories, _PRETRAINING_HISTORY))


def title_sources(workspace: Workspace) -> list[str | None]:
    """The size and time of each local file that the title settings name, which change with its content."""
    train = workspace.settings.train
    paths = (Path(titles.locate(workspace, source)) for source in (train.title_encoder, train.word_vectors))
    weights = (path / "model.safetensors" if path.is_dir() else path for path in paths)
    return [f"{path.stat().st_size} {path.stat().st_mtime_ns}" if path.is_file() else None for path in weights]


def slates(workspace: Workspace, model: Model, shown: Impressions) -> Slates:
    articles = model.articles(titles.texts(workspace, shown.catalogue, model.encoder))
    readers = Readers(model.users.index(shown.visitors.user_id), shown.visitors.history)
    return Slates(articles, readers, shown.visitors.of_row, shown.candidates)


def fit_network(
    workspace: Workspace, name: str, parts: Split, articles: pa.Table, parent: str | None, run: Run
) -> tuple[Model, dict[str, Any]]:
    """The trained model, and its card."""
    lake, settings, config = workspace.lake, workspace.settings, workspace.settings.network(name)
    samples = lake.dataset("samples", parts.days).to_table(filter=parts.training)
    samples = samples.sort_by([("impression_key", "ascending"), ("clicked", "ascending")])
    impressions = lake.dataset("impressions", parts.days if config.pretraining_epochs else []).filter(parts.training)
    ready = prepare(workspace, name, samples, select(_HISTORIES, impressions=impressions)["history"], articles)
    model, network = ready.model, ready.model.network
    if parent and not model.start_from(Model.load(workspace.registry.folder(parent) / name)):
        parent = None

    later = between(workspace, parts.days, parts.train_until, parts.stop_until)
    held_out = Impressions.of(later, articles, settings.samples.history)
    to_rank = slates(workspace, model, held_out)

    def holdout_auc() -> float | None:
        return float(measure.figures(held_out, network.score(to_rank).values)["auc"].mean()) if len(held_out) else None

    # The champion has already met most of these histories.
    passes = -(-config.pretraining_epochs // 3) if parent else config.pretraining_epochs
    passes = min(passes, _PRETRAINING_VISITS // max(len(ready.histories), 1))
    losses = pretrain(network, ready.clicks.articles, ready.histories, settings.samples.history, passes, run)
    epochs = fit(network, ready.clicks, holdout_auc, run)
    inherited = [datetime.fromisoformat(workspace.registry.card(parent)["seen_until"])] if parent else []
    card = {
        "days": parts.days,
        "trained_until": parts.train_until,
        "seen_until": max([parts.stop_until, *inherited]),
        "started_from": parent,
        "encoder": model.encoder and asdict(model.encoder),
        "clicks": len(ready.clicks),
        "pretraining_losses": losses,
        "epochs": [asdict(epoch) for epoch in epochs],
        "settings": settings.model_dump(include={"seed", "preset", "samples", "train"}),
        "libraries": {
            library: metadata.version(library) for library in ("evenfeed", "torch", "tokenizers", "transformers")
        },
    }
    return model, card
