"""What an operator or an editor can decide by hand: which version serves, and which articles may not."""

from datetime import UTC, date, datetime
from typing import Any

from evenfeed.jobs.workspace import Workspace
from evenfeed.lake.errors import EvenfeedError


def versions(workspace: Workspace) -> list[dict[str, Any]]:
    """Every version that could serve, oldest first, with the decision on it."""
    registry = workspace.registry
    champion, pinned = registry.champion(date.max), registry.pinned(date.max)
    decisions = {row["version"]: row for row in workspace.lake.read("promotions").to_pylist()}
    return [
        {
            "version": version,
            "status": ("pinned" if pinned else "champion") if version == champion else "",
            "networks": ",".join(registry.card(version)["networks"]),
            "strength": registry.card(version)["strength"],
            **{key: decisions.get(version, {}).get(key) for key in ("auc", "gain", "promoted", "reason")},
        }
        for version in registry.versions()
    ]


def pin(workspace: Workspace, version: str | None, by: str) -> str:
    """Make a version the champion, by default the present one, and keep it so until `unpin`."""
    version = version or _champion(workspace)
    workspace.registry.folder(version)
    return _override(workspace, "pin", version, by)


def unpin(workspace: Workspace, by: str) -> str:
    """The champion stays, and the next challenger may replace it."""
    return _override(workspace, "unpin", _champion(workspace), by)


def rollback(workspace: Workspace, by: str) -> str:
    """Return to the champion before the present one."""
    line = workspace.registry.succession(date.max)
    if len(line) < 2:
        raise EvenfeedError("There is no earlier champion to roll back to.")
    workspace.registry.folder(line[-2])
    return _override(workspace, "rollback", line[-2], by)


def _champion(workspace: Workspace) -> str:
    if champion := workspace.registry.champion(date.max):
        return champion
    raise EvenfeedError("There is no champion yet. `evenfeed models list` shows the versions.")


def _override(workspace: Workspace, action: str, version: str, by: str) -> str:
    # It follows the last decision, so a night that has yet to judge its challenger sees the override.
    night = workspace.lake.days("promotions")[-1:] or [date.min]
    _record(workspace, "overrides", {"action": action, "version": version, "night": night[0]}, by)
    return version


def block(workspace: Workspace, news_ids: list[str], by: str, blocked: bool = True) -> None:
    """Keep these articles, and any other with the same title, out of every list from the present ones on."""
    known = set(workspace.lake.read("articles", columns=["news_id"])["news_id"].to_pylist())
    if unknown := [news_id for news_id in news_ids if news_id not in known]:
        raise EvenfeedError(f"There is no article {unknown[0]!r}. Nothing was changed.")
    nights = workspace.lake.days("pool")[-1:]
    if blocked and nights and {*workspace.lake.read("pool", nights)["news_id"].to_pylist()} <= {*news_ids}:
        raise EvenfeedError("That would leave no article to recommend. Nothing was changed.")
    for news_id in news_ids:
        _record(workspace, "blocks", {"news_id": news_id, "blocked": blocked, "night": max(nights, default=None)}, by)
    if nights:
        from evenfeed.jobs.report.job import report
        from evenfeed.jobs.score import score

        score(workspace, nights[-1])
        report(workspace, nights[-1])


def blocked_articles(workspace: Workspace) -> list[str]:
    latest = {row["news_id"]: row["blocked"] for row in workspace.lake.read("blocks").to_pylist()}
    return sorted(news_id for news_id, blocked in latest.items() if blocked)


def _record(workspace: Workspace, table: str, row: dict[str, Any], by: str) -> None:
    lake = workspace.lake
    with lake.lock(table):
        row |= {"made_by": by, "made_at": datetime.now(UTC)}
        lake.write(table, [*lake.read(table).to_pylist(), row])
