"""The scoring step: tomorrow's list for every active reader, from the night's champion."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from pathlib import Path

import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, on_snapshot, window
from evenfeed.jobs.data import catalogue, tones
from evenfeed.jobs.data.arrays import Catalogue
from evenfeed.jobs.data.results import SCORE, Published
from evenfeed.jobs.publishing import readers, takedown, workers
from evenfeed.jobs.publishing.export import export
from evenfeed.jobs.publishing.list_checks import check_lists
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.untrusted_reads import rebuild_histories
from evenfeed.jobs.ranking import curves, pool
from evenfeed.jobs.ranking.policy import Policy
from evenfeed.jobs.runtime import progress, spark
from evenfeed.lake.draft import drafting
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import FALLBACK
from evenfeed.lake.store import Lake, Rows
from evenfeed.models.errors import ModelError
from evenfeed.sql.engine import select

log = logging.getLogger(__name__)


class EmptyPoolError(EvenfeedError):
    """The night has no article that it may recommend."""


def score(workspace: Workspace, day: date) -> Published:
    """Publish the lists for the day after `day`, with the readers, pool and popularity that they came from."""
    rebuild_histories(workspace, day)
    with workspace.lake.scratch() as folder:
        published = _score(workspace, day, folder)
    export(workspace)
    if stale := pool.staleness(workspace, day):
        log.warning("%s: the lists are stale: %s.", day, stale)
    return published


@on_snapshot
def _score(workspace: Workspace, day: date, folder: Path) -> Published:
    gate.update(workspace, day)  # new histories have changed the logs that it checked
    lake, settings, caps = workspace.lake, workspace.settings, pool.caps(workspace.settings)
    days = window(day, max(settings.lists.history_days, settings.lists.active_days))
    passed, articles = gate.passed_days(lake, days), catalogue.articles(workspace, day)
    chosen = Policy.as_of(workspace, workspace.end_of(day), workspace.registry.champion(day))
    recent = pool.pool(workspace, day, articles, chosen.counts)
    if not len(recent):
        raise EmptyPoolError(
            f"There is nothing to recommend on the night of {day}: no article with a title was shown by then. "
            "Ingest the logs and their news.tsv."
        )

    tables: dict[str, Rows] = {"popularity": chosen.counts}

    def work() -> Published:
        with progress.working(f"Ranking the lists for {day + ONE_DAY}"):
            active = spark.checkpoint(readers.active_readers(workspace, day, passed, folder), folder / "active")
            written = ds.dataset(folder / "active")
            needed, count, trouble = workers.needed_articles(articles, recent, written), written.count_rows(), None
            try:
                policy = chosen.with_articles(workspace, Catalogue(needed))
            except ModelError as error:  # it cannot read the new titles
                log.warning("%s: the lists are the popular articles, as %s cannot rank: %s", day, chosen.version, error)
                policy, trouble = chosen.without_version().with_articles(workspace, Catalogue(needed)), str(error)
            assert policy.toned
            tones.record(lake, policy.toned.table)
            workers.write_with_mood(written, policy.toned, folder / "readers")
            tables["pool"] = policy.toned_pool(recent)
            sample = select(f"FROM readers ORDER BY hash(user_id) LIMIT {curves.MOST_LISTS}", readers=written)
            curve = policy.curve(tables["pool"], sample, count)
            policy = replace(policy, strength=curves.strength(curve, settings.balance.budget) if curve else 0.0)
            tables["balance_curve"] = curves.rows(curve, policy.version, policy.strength)
            version_folder = workspace.registry.path(policy.version) if policy.version else None
            saved = workers.SavedPolicy.save(policy, recent, folder, version_folder)
            policy = saved.policy  # the workers need the memory that the encoded articles took
            check_lists(workers.rank(active, count, saved), written, recent, needed, caps, settings.lists.k)
        log.info("%s: published lists for %d readers from %s", day, count, policy.version or FALLBACK)
        limits = settings.balance.model_dump(exclude={"classifier"}) | settings.lists.model_dump(
            include={"k", "spares"}
        )
        return Published(count, len(recent), policy.version, trouble, policy.strength, **limits)

    @contextmanager
    def publishing() -> Iterator[Lake]:
        """Commit all the tables at once, to the live lake, where an editor may have blocked a story meanwhile."""
        with lake.lock("export"), drafting(lake.live) as draft:
            for table, rows in tables.items():
                draft.write(table, rows, day)
            draft.publish("readers", folder / "readers", day)
            draft.publish("spares", folder / workers.SPARES, day + ONE_DAY)
            draft.publish("recommendations", folder / workers.LISTS, day + ONE_DAY)
            takedown.withdraw(draft, day, settings.lists.k, settings.lists.spares, caps)
            yield draft

    inputs = {
        "logs": lake.stamp("impressions", days),
        "reads": lake.stamp("reads", days),
        "passed_days": passed,
        "articles": catalogue.fingerprint_by(articles, day),
        "pool": catalogue.fingerprint(recent),
        "blocks": lake.stamp("blocks"),
        "champion": chosen.version,
        "tones": lake.stamp("tone_corrections"),
        "history": settings.samples.history,
        **settings.model_dump(include={"lists", "balance", "editorial"}),
    }
    outputs = [("popularity", day), ("pool", day), ("readers", day)]
    outputs += [("recommendations", day + ONE_DAY), ("spares", day + ONE_DAY)]
    troubled = bool((before := SCORE.result(lake, day)) and before.trouble)
    return SCORE.run(lake, day, work, inputs=inputs, outputs=outputs, force=troubled, publishing=publishing)
