"""The demo's simulated logs: three days for its nights, and the next morning for a refresh."""

import re
import shutil
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.simulate import simulate

_START, _NIGHTS = date(2025, 3, 3), 3
_MORNING = _START + timedelta(days=_NIGHTS)


def morning(workspace: Workspace) -> tuple[Path, datetime]:
    """Give the morning's folder, and the time when it ends. In `landing/`, it would be taken for a night's logs."""
    noon = datetime.combine(_MORNING, time(12), ZoneInfo(workspace.settings.timezone))
    return workspace.home / "morning" / str(_MORNING), noon


def deliver(workspace: Workspace) -> None:
    *days, last = simulate(
        workspace.landing, days=_NIGHTS + 1, impressions=8000, readers=1200, articles=2000, start=_START
    )
    folder, _ = morning(workspace)
    shutil.rmtree(folder, ignore_errors=True)
    folder.parent.mkdir(exist_ok=True)
    _cut_at_noon(Path(shutil.move(last, folder)))
    for day in days:
        (day / "_SUCCESS").touch()


def _cut_at_noon(folder: Path) -> None:
    """Keep the impressions before noon, and the articles that they name."""
    logs, news = folder / "behaviors.tsv", folder / "news.tsv"
    shown = "".join(line for line in logs.read_text("utf-8").splitlines(keepends=True) if " AM\t" in line)
    named = {*re.findall(r"N\d+", shown)}
    articles = [line for line in news.read_text("utf-8").splitlines(keepends=True) if line.split("\t")[0] in named]
    logs.write_text(shown, "utf-8")
    news.write_text("".join(articles), "utf-8")
