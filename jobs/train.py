"""The training step: one model, from the samples of the night's window to a version in the registry."""

import logging
from dataclasses import asdict
from datetime import date
from importlib import metadata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import torch

from evenfeed.jobs import catalogue, gate, measure, progress, serving
from evenfeed.jobs.arrays import Catalogue, Impressions, Visitors, lengths
from evenfeed.jobs.split import Split, between, split
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake import steps
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.data import Clicks
from evenfeed.models.model import Model
from evenfeed.models.training import fit, pick_device
from evenfeed.models.words import load_words

log = logging.getLogger(__name__)


def train(workspace: Workspace, day: date, name: str) -> str | None:
    """Returns the new version, or None if there is no labelled click to learn from."""
    gate.require_checked(workspace, day).require()
    lake, settings = workspace.lake, workspace.settings
    parts = split(workspace, day)
    days = parts.days if parts else []
    for one in days:
        if steps.result(lake, "samples", one) is None:
            raise EvenfeedError(f"{one} has no samples yet. Run `evenfeed samples --day {day}`.")
    articles = catalogue.articles(workspace, day)
    inputs = {
        "samples": lake.stamp("samples", days),
        "split": parts and asdict(parts),
        "articles": catalogue.fingerprint(articles.filter(ds.field("dated") <= day)),
        "network": asdict(settings.network(name)),
        "word_vectors": _word_vectors(workspace),
        "seed": settings.seed,
    }

    def work() -> steps.Result:
        return {"version": parts and _train(workspace, day, name, parts, articles)}

    earlier = trained(workspace, day, name)
    lost = earlier is not None and not workspace.registry.has(earlier)
    return steps.run(lake, f"train-{name}", day, work, inputs=inputs, force=lost)["version"]


def trained(workspace: Workspace, day: date, name: str) -> str | None:
    """The version of that model that the night trained, if it did."""
    return (steps.result(workspace.lake, f"train-{name}", day) or {}).get("version")


def prepare(workspace: Workspace, name: str, samples: pa.Table, articles: pa.Table) -> tuple[Model, Clicks]:
    """An untrained model and its clicks. Its vocabularies know only the articles and readers in `samples`."""
    settings = workspace.settings
    if len(np.unique(lengths(samples["negatives"]))) > 1:
        raise EvenfeedError("The samples were drawn with different samples.negatives. Run `evenfeed samples`.")
    known = Catalogue.of(articles, samples["history"], samples["clicked"], samples["negatives"])
    visitors = Visitors.of(samples, known, settings.samples.history)
    texts = serving.texts(known)
    torch.manual_seed(settings.seed)
    words = load_words(_word_vectors(workspace), texts.title)
    model = Model.create(name, settings.network(name), words, texts, visitors.user_id)
    model.network.to(pick_device(settings.train.device))
    negatives = known.lists(samples["negatives"]).values.reshape(len(samples), -1)
    candidates = np.column_stack([known.rows(samples["clicked"]), negatives])
    return model, Clicks(model.articles(texts), serving.readers(model, visitors), visitors.of_row, candidates)


def _word_vectors(workspace: Workspace) -> str:
    """A relative path is looked for in the workspace first, so that it means the same from any folder."""
    source = workspace.settings.train.word_vectors
    in_workspace = workspace.home / Path(source).expanduser()
    return str(in_workspace) if in_workspace.exists() else source


def _train(workspace: Workspace, day: date, name: str, parts: Split, articles: pa.Table) -> str:
    settings = workspace.settings
    samples = workspace.lake.dataset("samples", parts.days).to_table(filter=ds.field("time") <= parts.train_until)
    samples = samples.sort_by([("impression_key", "ascending"), ("clicked", "ascending")])
    model, clicks = prepare(workspace, name, samples, articles)
    later = between(workspace, parts.days, parts.train_until, parts.stop_until)
    held_out = Impressions.of(later, articles, settings.samples.history)
    slates = serving.slates(model, held_out)

    def holdout_auc() -> float | None:
        if not len(held_out):
            return None
        return float(measure.figures(held_out, model.network.score(slates).values)["auc"].mean())

    epochs = fit(
        model.network,
        clicks,
        holdout_auc,
        settings.seed,
        watch=lambda batches, epoch, total: progress.track(batches, f"Training {name}, epoch {epoch}", total),
    )
    card = {
        "days": parts.days,
        "trained_until": parts.train_until,
        "seen_until": parts.stop_until,
        "clicks": len(clicks),
        "epochs": [asdict(epoch) for epoch in epochs],
        "settings": settings.model_dump(include={"seed", "preset", "samples", "train"}),
        "libraries": {library: metadata.version(library) for library in ("evenfeed", "torch", "tokenizers")},
    }
    with workspace.lake.scratch() as folder:
        model.save(folder / name)
        version = workspace.registry.add(folder / name, name, day, card)
    log.info("%s: trained %s on %d clicks in %d epochs", day, version, len(clicks), len(epochs))
    return version
