"""Putting the lake's articles and readers to a model."""

import numpy as np

from evenfeed.jobs.arrays import Catalogue, Impressions, Visitors
from evenfeed.jobs.workspace import Workspace
from evenfeed.models.data import Readers, Slates
from evenfeed.models.model import Model, Texts
from evenfeed.models.training import pick_device


def load(workspace: Workspace, version: str) -> Model:
    """On a GPU if this machine has one, wherever the model was trained."""
    device = pick_device("cpu" if workspace.settings.train.device == "cpu" else "auto")
    return Model.load(workspace.registry.folder(version), device)


def texts(catalogue: Catalogue) -> Texts:
    title, category, subcategory = (catalogue.table[name].to_pylist() for name in ("title", "category", "subcategory"))
    return Texts(title, category, subcategory, catalogue.sentiment)


def readers(model: Model, visitors: Visitors) -> Readers:
    return Readers(model.users.index(visitors.user_id), visitors.history)


def slates(model: Model, shown: Impressions) -> Slates:
    articles = model.articles(texts(shown.catalogue))
    return Slates(articles, readers(model, shown.visitors), shown.visitors.of_row, shown.candidates)


def scores(model: Model, shown: Impressions) -> np.ndarray:
    """Each candidate's score."""
    return model.network.score(slates(model, shown)).values
