"""The newest lists as JSON Lines, with a manifest that a site can poll."""

import hashlib
import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa

from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake import files, steps
from evenfeed.sql.engine import select_by_reader

FALLBACK_KEY = "__fallback__"
MANIFEST = "current.json"

_LINES = """
    WITH places AS (
        FROM lists UNION ALL FROM spares
        UNION ALL BY NAME
        SELECT user_id, fallback_rank AS rank, news_id, 'fallback' AS model_version
        FROM pool, anyone WHERE fallback_rank <= $length
    )
    SELECT user_id <> $fallback AS personal, user_id, to_json({
        user_id: user_id,
        items: coalesce(list(news_id ORDER BY rank) FILTER (rank <= $k), []),
        spares: coalesce(list(news_id ORDER BY rank) FILTER (rank > $k), []),
        model_version: min(model_version)
    }) || chr(10) AS line
    FROM places WHERE rank <= $length GROUP BY user_id
"""


def current(workspace: Workspace) -> dict[str, Any] | None:
    """The manifest of the lists that the site should show. None before the first night."""
    path = workspace.export / MANIFEST
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else None


def export(workspace: Workspace) -> None:
    """Point the manifest at the newest lists. Scoring an older night again never moves it back."""
    lake = workspace.lake
    with lake.lock("export"):
        day, published = next(
            (day, found)
            for day in reversed(lake.days("recommendations"))
            if (found := steps.result(lake, "score", day - ONE_DAY))
        )
        before = current(workspace) or {}
        stamp = lake.stamp("recommendations", [day])
        if before.get("stamp") == stamp and (workspace.export / before["file"]).exists():
            return
        lines = select_by_reader(
            _LINES,
            published["readers"],
            anyone=pa.table({"user_id": [FALLBACK_KEY]}),
            lists=lake.dataset("recommendations", [day]),
            spares=lake.dataset("spares", [day]),
            pool=lake.dataset("pool", [day - ONE_DAY]),
            fallback=FALLBACK_KEY,
            k=published["k"],
            length=published["k"] + published["spares"],
        ).sort_by([("personal", "ascending"), ("user_id", "ascending")])["line"]
        name, digest = f"lists-{day}-{stamp[:8]}.jsonl", hashlib.sha256()
        with files.replacing(workspace.export / name) as draft, draft.open("wb") as stream:
            for start in range(0, len(lines), 50_000):
                block = "".join(lines.slice(start, 50_000).to_pylist()).encode()
                digest.update(block)
                stream.write(block)
        manifest = {
            "day": str(day),
            "file": name,
            "sha256": digest.hexdigest(),
            "readers": len(lines) - 1,
            "k": published["k"],
            "model_version": published["champion"] or "fallback",
            "fallback_key": FALLBACK_KEY,
            "published_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "stamp": stamp,
        }
        files.write_text(workspace.export / MANIFEST, json.dumps(manifest, indent=2) + "\n")
        _tidy(workspace.export, keep={name, before.get("file", "")})


def _tidy(folder: Path, keep: set[str]) -> None:
    """The previous file stays, for a site that read the old manifest a moment ago. The lake keeps every day."""
    for path in [*folder.glob("lists-*.jsonl"), *folder.glob(".lists-*")]:
        if path.name not in keep:
            path.unlink()
