"""Articles as a model reads them, with each title's sentence vector computed only if the lake lacks it."""

import functools
import itertools
import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.arrays import Catalogue, numbers
from evenfeed.jobs.runtime import progress
from evenfeed.lake.vectors import TitleVectors
from evenfeed.models.encoding import LoadedEncoder
from evenfeed.models.epochs import pick_device
from evenfeed.models.model import Texts
from evenfeed.models.sentences import Encoder

log = logging.getLogger(__name__)

# Vectors are stored this many batches at a time, so that an interrupted run loses little.
_BATCHES_A_FILE = 300
# This many stored vectors show how they were pooled.
_EXAMPLES = 4


def device(workspace: Workspace) -> torch.device:
    """A GPU if this machine has one, wherever the model was trained."""
    return pick_device("cpu" if workspace.settings.train.device == "cpu" else "auto")


def locate(workspace: Workspace, source: str) -> str:
    """Find a model's folder. A relative path is tried in the workspace first, so it means the same anywhere."""
    places = [workspace.home / Path(source).expanduser(), Path(source).absolute()]
    return next((str(place) for place in places if place.exists()), source)


def texts(workspace: Workspace, catalogue: Catalogue, encoder: Encoder | None) -> Texts:
    title, category, subcategory = (catalogue.table[name] for name in ("title", "category", "subcategory"))
    distinct = pc.unique(title)
    vectors = _vectors(workspace, encoder, distinct) if encoder else np.zeros((len(distinct), 0), dtype=np.float16)
    vectors = vectors[numbers(pc.index_in(title, distinct))]
    return Texts(title.to_pylist(), category.to_pylist(), subcategory.to_pylist(), catalogue.sentiment, vectors)


@functools.lru_cache(maxsize=1)
def _loaded(encoder: Encoder, configured: str, on: torch.device) -> LoadedEncoder:
    """Load the encoder that a model was trained with, or a copy of it that the settings name."""
    return LoadedEncoder(encoder.copy_in(configured) or encoder, on)


def _vectors(workspace: Workspace, encoder: Encoder, titles: pa.Array) -> np.ndarray:
    store = TitleVectors(workspace.lake, encoder.digest)
    # Training tasks run side by side. The second waits for the first one's vectors.
    with workspace.lake.lock("title-vectors"):
        found = [batch for digest in encoder.digests for batch in TitleVectors(workspace.lake, digest).find(titles)]
        missing = np.setdiff1d(np.arange(len(titles)), np.concatenate([[], *(places for places, _ in found)]))
        if len(missing):
            log.info("Encoding %d new titles with %s", len(missing), encoder.source)
            configured = locate(workspace, workspace.settings.train.title_encoder)
            loaded = _loaded(encoder, configured, device(workspace))
            if found:
                places, vectors = max(found, key=lambda batch: len(batch[0]))
                loaded.pool_like(titles.take(places[:_EXAMPLES]).to_pylist(), vectors[:_EXAMPLES])
            with progress.working("Encoding titles", len(missing)) as task:
                batches = progress.counted(
                    loaded.encode(titles.take(missing).to_pylist()), task, lambda batch: len(batch[0])
                )
                while some := list(itertools.islice(batches, _BATCHES_A_FILE)):
                    places, vectors = map(np.concatenate, zip(*some, strict=True))
                    store.add(titles.take(missing[places]), vectors)
                    found.append((missing[places], vectors))
    places, vectors = map(np.concatenate, zip(*found, strict=True))
    return vectors[np.unique(places, return_index=True)[1]]
