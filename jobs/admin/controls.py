"""What an operator or an editor can decide by hand: which version serves, which articles may not, and their tone."""

import logging
from datetime import UTC, date, datetime
from typing import Any

import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.published import current_edition, current_night
from evenfeed.jobs.publishing.export import export
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.registry import Registry
from evenfeed.lake.store import Lake

log = logging.getLogger(__name__)


def versions(lake: Lake) -> list[dict[str, Any]]:
    """Every version that could serve, oldest first, with the decision on it."""
    registry = Registry(lake)
    champion, pinned = registry.champion(date.max), registry.pinned(date.max)
    decisions = {row["version"]: row for row in lake.read("promotions").to_pylist()}
    strengths = {row["version"]: row["strength"] for row in lake.read("balance_curve").to_pylist() if row["chosen"]}
    return [
        {
            "version": version,
            "status": ("pinned" if pinned else "champion") if version == champion else "",
            "networks": ",".join(registry.card(version)["networks"]),
            "strength": strengths.get(version),
            **{key: decisions.get(version, {}).get(key) for key in ("auc", "gain", "promoted", "reason")},
        }
        for version in registry.versions()
    ]


def pin(lake: Lake, version: str | None, by: str) -> str:
    """Make a version the champion, by default the present one, and keep it so until `unpin`."""
    version = version or _champion(lake)
    Registry(lake).folder(version)
    return _override(lake, "pin", version, by)


def unpin(lake: Lake, by: str) -> str:
    """The champion stays, and the next challenger may replace it."""
    return _override(lake, "unpin", _champion(lake), by)


def rollback(lake: Lake, by: str) -> str:
    """Return to the champion before the present one."""
    line = Registry(lake).succession(date.max)
    if len(line) < 2:
        raise EvenfeedError("There is no earlier champion to roll back to.")
    Registry(lake).folder(line[-2])
    return _override(lake, "rollback", line[-2], by)


def _champion(lake: Lake) -> str:
    if champion := Registry(lake).champion(date.max):
        return champion
    raise EvenfeedError("There is no champion yet. `evenfeed models list` shows the versions.")


def _override(lake: Lake, action: str, version: str, by: str) -> str:
    # It follows the last decision, so a night that has yet to judge its challenger sees the override.
    night = lake.days("promotions")[-1:] or [date.min]
    _record(lake, "overrides", [{"action": action, "version": version, "night": night[0]}], by)
    return version


def block(workspace: Workspace, news_ids: list[str], by: str) -> None:
    """Keep these articles, and any other with one of their headlines, out of the current lists and all later ones."""
    lake = workspace.lake
    with lake.in_use(), lake.lock("export"):
        night = current_night(workspace)
        edition = current_edition(workspace)
        offered = {*edition.pool(lake).to_table(["news_id"])["news_id"].to_pylist()} if edition else set()
        if offered and offered <= {*news_ids}:
            raise EvenfeedError("That would leave no article to recommend. Nothing was changed.")
        _record(workspace.lake, "blocks", [{"news_id": one, "blocked": True, "night": night} for one in news_ids], by)
        export(workspace)
    for news_id in sorted({*news_ids} - {*lake.read("articles", columns=["news_id"])["news_id"].to_pylist()}):
        log.warning("No article %r has been ingested. If that is its id, it will be kept out when it comes.", news_id)


def unblock(workspace: Workspace, news_ids: list[str], by: str) -> None:
    """Allow these articles again, and rank the current lists anew."""
    from evenfeed.jobs.schedule.night import publish, review

    known = {one for table in ("articles", "blocks") for one in workspace.lake.read(table)["news_id"].to_pylist()}
    if unknown := [news_id for news_id in news_ids if news_id not in known]:
        raise EvenfeedError(f"There is no article {unknown[0]!r}. Nothing was changed.")
    night = current_night(workspace)
    _record(workspace.lake, "blocks", [{"news_id": one, "blocked": False, "night": night} for one in news_ids], by)
    if night:
        publish(workspace, night, again=True)
        review(workspace, night)


def correct_tone(workspace: Workspace, news_id: str, tone: float | None, by: str) -> str:
    """Give a headline this tone from the next publication on, or with None its estimate again. Returns its title."""
    if tone is not None and not -1 <= tone <= 1:
        raise EvenfeedError(f"A tone is from -1 (dark) to 1 (bright), not {tone:g}. Nothing was changed.")
    found = workspace.lake.dataset("articles").to_table(["title"], ds.field("news_id") == news_id).to_pylist()
    if not found:
        raise EvenfeedError(f"There is no article {news_id!r}. Nothing was changed.")
    row = found[0] | {"news_id": news_id, "tone": tone, "night": current_night(workspace)}
    _record(workspace.lake, "tone_corrections", [row], by)
    return row["title"]


def _record(lake: Lake, table: str, rows: list[dict[str, Any]], by: str) -> None:
    made = {"made_by": by, "made_at": datetime.now(UTC)}
    lake.update(table, lambda earlier: [*earlier, *(row | made for row in rows)])
