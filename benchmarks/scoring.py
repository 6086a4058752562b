"""Balanced lists for 200,000 readers from a pool of 5,000, beside the bare product and top-k."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.logs import Logs, Row, seconds
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data import catalogue
from evenfeed.jobs.data.arrays import Catalogue
from evenfeed.jobs.publishing import workers
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import pool
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.runtime import spark
from evenfeed.jobs.schedule.night import retrain
from evenfeed.lake.schemas import IDS, TEXT
from evenfeed.models.kernels.precision import product

_READERS, _ARTICLES, _BLOCKS = 200_000, 5000, (256, 512, 1024, 2048)
_BRIEFLY = ["train.window_days=1", "train.max_clicks=5000", "lists.pool_hours=1000"] + [
    f"{section}.{setting}=1" for section in ("sentirec", "lstur") for setting in ("epochs", "pretraining_epochs")
]


def _champion(site: Workspace, day: date) -> str:
    gate.check(site, day)
    retrain(site, day)
    champion = site.registry.champion(day)
    assert champion
    return champion


def _readers(site: Workspace, articles: pa.Table) -> pa.Table:
    """The logged histories, repeated under new ids."""
    read = site.lake.read("impressions", columns=["history"])["history"].combine_chunks()
    read = read.take(np.random.default_rng(0).integers(len(read), size=_READERS))
    known = Catalogue(articles)
    history = known.histories(read, site.settings.samples.history)
    columns = {
        "user_id": [f"U{number}" for number in range(_READERS)],
        "history": pa.LargeListArray.from_arrays(history.offsets, known.table["news_id"].take(history.values).chunk(0)),
        "read": read,
    }
    return pa.table(columns).cast(pa.schema({"user_id": TEXT, "history": IDS, "read": IDS}))


def scoring(logs: Logs) -> Iterator[Row]:
    site, day = logs.stored(*_BRIEFLY), logs.days[-1]
    version = _champion(site, day)
    policy = replace(Policy.as_of(site, site.end_of(day), version), strength=0.4).loaded(site)
    articles, counts = catalogue.articles(site, day), policy.counts
    recent, readers = pool.pool(site, day, articles, counts).slice(0, _ARTICLES), _readers(site, articles)
    needed = workers.needed_articles(articles, recent, readers)
    known = Catalogue(needed)
    encoded = policy.with_articles(site, known).encoded
    assert encoded

    with site.lake.scratch() as folder:
        pq.write_table(readers, folder / "readers.parquet", row_group_size=20_000)
        active = spark.read_staged(site, folder / "readers.parquet", readers.schema)
        active = spark.checkpoint(workers.with_mood(active, articles, folder), folder / "readers")  # as the step does

        def ours() -> None:
            ready, files = policy.with_articles(site, known), site.registry.path(version)
            saved = workers.SavedPolicy.save(ready, needed, recent, folder, files)
            assert workers.rank(active, _READERS, saved).count_rows() == _READERS * site.settings.lists.k

        taken = seconds(ours)

    some = readers.slice(0, max(_BLOCKS))
    history = known.histories(some["history"], site.settings.samples.history)
    sides = encoded.encode_readers(some["user_id"].to_pylist(), history)
    left = torch.cat([sides[name] for name in encoded.blend.models], dim=1)
    right = torch.cat([encoded.articles[name] for name in encoded.blend.models], dim=1)[known.rows(recent["news_id"])]

    def bare(multiply: Callable[[Tensor, Tensor], Tensor], block: int) -> None:
        for start in range(0, _READERS, block):
            multiply(left[: min(block, _READERS - start)], right).topk(site.settings.lists.k)

    fastest, plain = (min(seconds(partial(bare, one, block)) for block in _BLOCKS) for one in (product, F.linear))
    note = f"{left.shape[1]}-d vectors, which ours also encodes; by PyTorch's default kernel: {plain:.1f} s"
    assert len(recent) == _ARTICLES
    yield Row("score", taken, min(fastest, plain), "s", note)
