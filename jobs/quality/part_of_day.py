"""The light checks of a refresh. They need no earlier days to compare with, so they suit an hour of logs."""

from datetime import date, datetime

import pyarrow.dataset as ds

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.quality import expectations
from evenfeed.lake.errors import EvenfeedError
from evenfeed.sql.engine import select

# With fewer candidates or reads than this, a share says too little.
_FEWEST = 50
# A file of articles often comes a little after the first clicks on them.
_UNKNOWN_SHARE = 0.5

_FIGURES = f"""
    WITH opened AS (SELECT unnest(clicks) AS news_id FROM impressions UNION ALL SELECT news_id FROM reads)
    SELECT
        (SELECT if(sum(len(candidates)) >= {_FEWEST}, sum(len(clicks)) / sum(len(candidates)), NULL)
            FROM impressions WHERE clicks IS NOT NULL) AS click_rate,
        (SELECT if(count(*) >= {_FEWEST}, avg((news_id NOT IN (SELECT news_id FROM articles))::INT), NULL)
            FROM opened) AS unknown_clicked_share,
        (SELECT if(sum(lines) >= {_FEWEST}, sum(rejected - forgotten) / sum(lines), NULL)
            FROM deliveries WHERE kind <> 'news' AND sequence > $read_before AND delivery IN (
                SELECT delivery FROM deliveries WHERE list_contains($days, day)
            )) AS reject_share
"""


def require_sound(workspace: Workspace, days: list[date], since: datetime, until: datetime, read_before: int) -> None:
    """Raise if the logs between these moments look broken. Files up to the sequence `read_before` have passed."""
    lake, limits = workspace.lake, workspace.settings.quality
    between = (ds.field("time") >= since) & (ds.field("time") < until)
    logs = {name: lake.dataset(name, days).filter(between) for name in ("impressions", "reads")}
    tables = {name: lake.dataset(name) for name in ("articles", "deliveries")}
    (figures,) = select(_FIGURES, **logs, **tables, days=days, read_before=read_before).to_pylist()
    most = {
        "click_rate": limits.max_click_rate,
        "unknown_clicked_share": max(limits.max_unknown_share, _UNKNOWN_SHARE),
        "reject_share": limits.max_reject_share,
    }
    if failures := [
        expectations.describe({"expectation": name, "observed": value, "minimum": None, "maximum": most[name]}, {})
        + "."
        for name, value in figures.items()
        if value is not None and value > most[name]
    ]:
        remedy = "Deliver corrected files, or take these out with `evenfeed ingest --retract`."
        raise EvenfeedError("\n".join(["The new logs failed their checks, so the last lists stay.", *failures, remedy]))
