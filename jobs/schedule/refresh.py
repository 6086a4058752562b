"""A refresh: read what has landed, check it, and publish the lists again if anything is new."""

import logging
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data.published import current_edition
from evenfeed.jobs.data.results import SCORE, Published
from evenfeed.jobs.ingest import landing
from evenfeed.jobs.ingest.job import ingest, require_usable
from evenfeed.jobs.publishing.export import export
from evenfeed.jobs.quality.part_of_day import require_sound
from evenfeed.lake import files
from evenfeed.lake.errors import EvenfeedError

log = logging.getLogger(__name__)

# Two machines' clocks may differ by this much.
_CLOCK_SKEW = timedelta(minutes=5)


def last_night(workspace: Workspace, moment: datetime) -> date | None:
    """Find the last night that had ended by then and has published its lists."""
    nights = (day - ONE_DAY for day in reversed(workspace.lake.days("recommendations")))
    return next((one for one in nights if one < workspace.day_of(moment) and SCORE.result(workspace.lake, one)), None)


def refresh(
    workspace: Workspace, paths: Sequence[Path] = (), at: datetime | None = None, unattended: bool = False
) -> Published | None:
    """Ingest these files and what has landed, and publish as of `at`, by default now. None if nothing was new.

    An `unattended` refresh leaves files that may still be being copied for the next one.
    """
    now = datetime.now(UTC).replace(microsecond=0)
    moment = (at or now).astimezone(UTC)
    if moment > now + _CLOCK_SKEW:
        raise EvenfeedError(f"{at} is in the future. Times with no zone are read in {workspace.settings.timezone}.")
    if not (night := last_night(workspace, moment)):
        raise EvenfeedError(
            f"No night before {workspace.day_of(moment)} has published lists, so there are none to refresh. "
            "Run `evenfeed run` on the earlier days' logs."
        )
    with workspace.lake.in_use(), workspace.lake.lock("refresh"):
        receipts = ingest(workspace, paths) if paths else []
        waited = timedelta(seconds=0 if unattended else workspace.settings.airflow.settle_seconds + 1)
        unreadable = landing.take(workspace, workspace.day_of(moment), now + waited, reread=False)
        require_usable(receipts)
        if unreadable:
            raise EvenfeedError("\n".join(["The last lists stay. Every other file was stored, but:", *unreadable]))
        published = _publish_if_new(workspace, night, moment, asked=any(one.stored for one in receipts))
        export(workspace)
    return published


def catch_up_with(workspace: Workspace, moment: datetime | None) -> None:
    """After a night's lists: publish as of a later moment again, if that is where the site's lists had got to."""
    edition = current_edition(workspace)
    if moment and edition and not edition.refreshed_at and moment > workspace.end_of(edition.night):
        try:
            with workspace.lake.in_use(), workspace.lake.lock("refresh"):
                _publish_if_new(workspace, edition.night, moment, asked=True)
        except Exception as error:
            log.warning("The lists are those of midnight until the next refresh: %s", error)


def _publish_if_new(workspace: Workspace, night: date, moment: datetime, asked: bool) -> Published | None:
    lake, settings, today = workspace.lake, workspace.settings, workspace.day_of(moment)
    days = [day for day in window(today, settings.lists.popularity_days + 1) if day > night]
    before, midnight = ds.field("time") < moment, workspace.end_of(today - ONE_DAY)
    logged = [
        sum(lake.dataset(name, [day]).count_rows(filter=before) for name in ("impressions", "events")) for day in days
    ]
    articles, out = lake.dataset("articles"), ds.field("published_at") < moment
    expiring = ds.field("expires_at") < moment + timedelta(minutes=settings.lists.refresh_minutes)
    inputs = {
        "night": night,
        "champion": workspace.registry.champion(night),
        "logs": [sum(logged), *(lake.stamp(name, days) for name in ("impressions", "reads"))],
        "articles": [articles.count_rows(filter=out), articles.count_rows(filter=expiring)],
        **{name: lake.stamp(name) for name in ("article_revisions", "tone_corrections")},
        **settings.model_dump(include={"seed", "samples", "lists", "balance", "editorial"}),
    }
    edition, sequence = current_edition(workspace), pc.max(lake.read("deliveries")["sequence"]).as_py() or 0
    last = lake.read("refreshes").to_pylist()[-1] if edition and edition.refreshed_at else None
    # A site that delivers once a day has nothing of today, and keeps its night's lists.
    begun = logged[-1] or articles.count_rows(filter=out & (ds.field("published_at") >= midnight))
    if last["inputs"] == files.named_for(inputs) if last else not (begun or asked):
        return None
    checked = (last["time"], last["sequence"]) if last and last["time"] < moment else (workspace.end_of(night), 0)
    require_sound(workspace, days, checked[0], moment, checked[1])

    from evenfeed.jobs.publishing.refresh import publish  # a refresh with nothing new should not pay for PyTorch

    return publish(workspace, night, moment, {"inputs": files.named_for(inputs), "sequence": sequence})
