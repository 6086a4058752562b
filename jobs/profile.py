"""The figures that the quality gate judges a day by."""

import statistics
from datetime import date

from evenfeed.jobs import catalogue
from evenfeed.jobs.workspace import Workspace
from evenfeed.sql.engine import select

Profile = dict[str, float | None]

# Below these counts a rate or a mean moves too much by chance to be compared with other days.
_STEADY_SHOWINGS = 1000
_STEADY_ARTICLES = 30

_ARTICLES = """
    SELECT
        sum(labelled)::DOUBLE AS labelled,
        sum(labelled) / sum(shown) AS labelled_share,
        sum(clicks) / nullif(sum(labelled), 0) AS click_rate,
        sum(if(title IS NULL, shown, 0)) / sum(shown) AS unknown_shown_share,
        sum(if(title IS NULL, clicks, 0)) / nullif(sum(clicks), 0) AS unknown_clicked_share,
        avg((title = '')::INT) AS empty_title_share,
        avg((sentiment IS NULL)::INT) FILTER (title <> '') AS unscored_share,
        count(sentiment) AS scored,
        min(sentiment) AS sentiment_min,
        max(sentiment) AS sentiment_max,
        round(avg(sentiment), 9) AS sentiment_mean
    FROM exposures LEFT JOIN articles USING (news_id)
"""

# A line with no readable day counts against its file's days in proportion. A file delivered again under the
# same name supersedes the earlier one, so that mending it clears the day. A forgotten reader's lines are no fault.
_LINES = """
    WITH counted AS (
        SELECT * REPLACE (lines - forgotten AS lines, rejected - forgotten AS rejected)
        FROM deliveries WHERE kind IN ('behaviors', 'events', 'clicks') AND lines > forgotten
    ), totals AS (
        SELECT delivery, sum(if(day IS NULL, lines, 0)) / sum(lines) FILTER (day IS NOT NULL) AS undated_per_line
        FROM counted GROUP BY delivery
    ), newest AS (
        SELECT *, lines * undated_per_line AS undated FROM counted JOIN totals USING (delivery)
        WHERE day = $day QUALIFY sequence = max(sequence) OVER (PARTITION BY source)
    ), kinds AS (
        SELECT kind, sum(rejected + undated) / sum(lines + undated) AS rejected, sum(repeats) / sum(lines) AS repeated
        FROM newest GROUP BY kind
    )
    SELECT round(max(rejected), 9) AS reject_share, max(repeated) FILTER (kind <> 'clicks') AS duplicate_share
    FROM kinds
"""


def own_figures(workspace: Workspace, day: date) -> Profile:
    """What the day's logs say by themselves. A figure is None where there is nothing to compute it from."""
    lake = workspace.lake
    articles = select(
        _ARTICLES, exposures=lake.dataset("exposures", [day]), articles=catalogue.articles(workspace, day)
    )
    lines = select(_LINES, deliveries=lake.dataset("deliveries"), day=day)
    impressions = lake.dataset("impressions", [day]).count_rows()
    return {"impressions": impressions, **articles.to_pylist()[0], **lines.to_pylist()[0]}


def comparisons(today: Profile, earlier: list[Profile]) -> Profile:
    """The day against the median of earlier days. A site's first day has none of these."""

    def pair(figure: str, count: str, steady: int) -> tuple[float, float] | None:
        values = [day[figure] if (day[count] or 0) >= steady else None for day in (today, *earlier)]
        before = [value for value in values[1:] if value is not None]
        return (values[0], statistics.median_low(before)) if before and values[0] is not None else None

    volume = pair("impressions", "impressions", 0)
    rate = pair("click_rate", "labelled", _STEADY_SHOWINGS)
    tone = pair("sentiment_mean", "scored", _STEADY_ARTICLES)
    volume_ratio = volume[0] / volume[1] if volume and volume[1] else None
    return {
        "volume_drop": volume_ratio,
        "volume_rise": volume_ratio,
        "click_rate_change": rate[0] / rate[1] if rate and rate[1] else None,
        "sentiment_drift": tone[0] - tone[1] if tone else None,
    }
