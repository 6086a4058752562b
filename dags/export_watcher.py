"""Noticing that something outside Airflow, such as `evenfeed block`, has changed the export."""

import asyncio
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from airflow.triggers.base import BaseEventTrigger, TriggerEvent

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.publishing import export

_POLL_SECONDS = 3


class ExportChanged(BaseEventTrigger):
    """Fires once for each manifest that no `evenfeed_lists` event has carried. It runs in Airflow's triggerer."""

    def __init__(self, home: str) -> None:
        super().__init__()
        self.home = home

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "evenfeed.dags.export_watcher.ExportChanged", {"home": self.home}

    async def run(self) -> AsyncIterator[TriggerEvent]:
        site, fired = await asyncio.to_thread(Workspace.open, Path(self.home)), None
        while True:
            manifest = await asyncio.to_thread(_unannounced, site)
            if manifest and manifest != fired:
                fired = manifest
                yield TriggerEvent({"stamp": manifest["stamp"]})
            await asyncio.sleep(_POLL_SECONDS)


def _unannounced(site: Workspace) -> dict[str, Any] | None:
    """A task that publishes holds the lock, and announces its own lists."""
    manifest = export.unannounced(site)
    return manifest if manifest and not site.lake.is_locked("announce") and export.unannounced(site) else None
