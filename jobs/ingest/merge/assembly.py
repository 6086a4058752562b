"""From a day's `events` to its impressions and its `reads`. The result does not depend on when each file came."""

from datetime import date

from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.config.workspace import window
from evenfeed.jobs.ingest.formats import limits
from evenfeed.jobs.ingest.merge import histories
from evenfeed.jobs.ingest.merge.database import Database
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import ANONYMOUS

# The articles of one page may be logged as they scroll into view. After a longer gap, the id has been used again.
_PAGE_GAP = "INTERVAL 30 MINUTES"
# Clicks and impressions are often timed by different clocks.
_CLOCK_SKEW = "INTERVAL 1 MINUTE"

# A later file corrects a label. In a file that marks only its clicks, a blank means not clicked. A click that is
# logged as a second row for its article opens no new page, however late it comes.
_SHOWN = f"""
    WITH marking AS (SELECT delivery, bool_and(clicked) AS only_clicks FROM logged WHERE kind = 'shown' GROUP BY ALL),
    showings AS (
        SELECT impression_id, user_id, time, news_id,
            arg_max(coalesce(clicked, if(only_clicks, false, NULL)), 2 * sequence + coalesce(clicked::INT, 0))
            AS clicked,
            min((sequence::HUGEINT << 64) + (line::HUGEINT << 20) + place) AS place
        FROM logged JOIN sequences USING (delivery) JOIN marking USING (delivery) WHERE kind = 'shown' GROUP BY ALL
    ), late_clicks AS (
        SELECT impression_id, user_id, time,
            coalesce(clicked, false) AND time > min(time) OVER (PARTITION BY impression_id, user_id, news_id) AS late
        FROM showings
    ), moments AS (
        SELECT *, coalesce(time - lag(time) OVER same_id > {_PAGE_GAP}, true) AND NOT only_late AS opens
        FROM (SELECT impression_id, user_id, time, bool_and(late) AS only_late FROM late_clicks GROUP BY ALL)
        WINDOW same_id AS (PARTITION BY impression_id, user_id ORDER BY time)
    ), pages AS (
        SELECT *, max(time) FILTER (opens) OVER (PARTITION BY impression_id, user_id ORDER BY time) AS page_time,
            md5(concat_ws(chr(9), impression_id, coalesce(user_id, ''), epoch_us(page_time))) AS impression_key
        FROM moments
    )
    SELECT showings.*, page_time, impression_key FROM showings JOIN pages
    ON showings.impression_id = pages.impression_id AND showings.time = pages.time
        AND showings.user_id IS NOT DISTINCT FROM pages.user_id
"""

# A click belongs to the last page before it that showed its article, among those with its id, or else its reader's.
# A page of the click's own reader comes before one whose reader is not named.
_MATCHED = f"""
    WITH clicks AS MATERIALIZED (
        SELECT *, row_number() OVER () AS click
        FROM (SELECT DISTINCT impression_id, user_id, time, news_id FROM logged WHERE kind = 'click')
    ), fits AS (
        SELECT click, clicks.time, page_time, impression_key, s.user_id,
            clicks.user_id IS DISTINCT FROM s.user_id AS loose
        FROM clicks JOIN showings s USING (impression_id, news_id)
        WHERE clicks.user_id IS NULL OR s.user_id IS NULL OR clicks.user_id = s.user_id
        UNION ALL
        SELECT click, clicks.time, page_time, impression_key, user_id, false
        FROM clicks JOIN showings USING (user_id, news_id) WHERE clicks.impression_id IS NULL
    ), best AS (
        FROM fits WHERE page_time <= time + {_CLOCK_SKEW}
        QUALIFY 1 = row_number() OVER (
            PARTITION BY click
            ORDER BY loose, page_time > time, abs(epoch_us(time) - epoch_us(page_time)), impression_key
        )
    )
    SELECT impression_key, news_id, coalesce(clicks.user_id, best.user_id) AS user_id,
        greatest(clicks.time, page_time) AS time
    FROM clicks LEFT JOIN best USING (click)
"""

# A view timed just before the page that led to it must not stand in that page's history.
_READS = f"""
    SELECT DISTINCT * FROM (
        SELECT user_id, time, news_id FROM showings WHERE clicked
        UNION ALL SELECT user_id, time, news_id FROM matched
        UNION ALL
        SELECT views.user_id, greatest(views.time, max(showings.time)), views.news_id
        FROM (FROM logged WHERE kind = 'view') AS views LEFT JOIN showings
        ON showings.user_id = views.user_id AND showings.news_id = views.news_id
            AND showings.time BETWEEN views.time AND views.time + {_CLOCK_SKEW}
        GROUP BY views.user_id, views.time, views.news_id
    ) WHERE user_id IS NOT NULL
"""

# With no labels and no click file for the day, the clicks are unknown, which is not the same as none.
_PAGES = f"""
    WITH entries AS (
        SELECT impression_key, impression_id, user_id, page_time, news_id, min(time) AS time, min(place) AS place,
            bool_or(clicked) AS clicked, bool_or(clicked) AND count(clicked) < count(*) AS clicked_apart
        FROM showings GROUP BY ALL
    ), hits AS (SELECT DISTINCT impression_key, news_id, true AS hit FROM matched WHERE impression_key IS NOT NULL),
    pages AS (
        SELECT impression_key, impression_id, user_id, page_time, min(place) >> 64 AS sequence,
            count(clicked) AS labels,
            list_sort(list({{'time': time, 'place': place, 'id': news_id, 'hit': clicked OR hit}})) AS shown
        FROM entries LEFT JOIN hits USING (impression_key, news_id) GROUP BY ALL
    )
    SELECT impression_key, impression_id, coalesce(user_id, '{ANONYMOUS}' || impression_key) AS user_id,
        page_time AS time, [entry.id FOR entry IN shown] AS candidates,
        CASE WHEN labels > 0 OR EXISTS (FROM hits) OR EXISTS (FROM entries WHERE clicked_apart)
            THEN [entry.id FOR entry IN shown IF entry.hit] END AS clicks,
        delivery, NULL::BIGINT AS line
    FROM pages JOIN sequences USING (sequence)
"""

# The same impression may also have come as one of MIND's lines, which then stands.
_IMPRESSIONS = """
    SELECT * EXCLUDE (day) FROM standing WHERE line IS NOT NULL
    UNION ALL BY NAME
    FROM built JOIN built_histories USING (impression_key)
    ANTI JOIN (FROM standing WHERE line IS NOT NULL) USING (impression_key)
"""


def assemble(db: Database, day: date) -> tuple[bool, int]:
    """Write the day's `reads`. Returns whether they changed, and how many clicks fit no impression."""
    db.keep("showings", _SHOWN, logged=db.lake.dataset("events", [day]))
    query = "SELECT min(impression_id) FROM (SELECT impression_id FROM showings GROUP BY impression_id, impression_key"
    if crowded := db.value(f"{query} HAVING count(DISTINCT news_id) > {limits.CANDIDATES})"):
        raise EvenfeedError(
            f"Impression {crowded!r} of {day} shows over {limits.CANDIDATES:,} articles. Check that "
            "columns.impression_id names the column that tells one page from another. Nothing was stored."
        )
    db.keep("matched", _MATCHED)
    db.keep("built", _PAGES)
    unmatched = db.value("SELECT count(*) FROM matched WHERE impression_key IS NULL")
    return db.write_if_changed("reads", day, _READS), unmatched


def reuse(db: Database, day: date) -> None:
    """In place of `assemble`, for a day whose own events stand, but whose readers' earlier reads have changed."""
    query = "SELECT * EXCLUDE (day, history) FROM standing WHERE line IS NULL"
    db.keep("built", query, standing=db.lake.dataset("impressions", [day]))


def write_impressions(db: Database, day: date, settings: Settings) -> bool:
    """Give the pages just put together their histories. True if the day's impressions changed."""
    untrusted = {*db.lake.read("untrusted_reads")["day"].to_pylist()} - {day}
    reads = db.lake.dataset("reads", sorted({*window(day, settings.lists.history_days + 1)} - untrusted))
    found = histories.build(db, reads, settings.samples.history)
    standing = db.lake.dataset("impressions", [day])
    return db.write_if_changed("impressions", day, _IMPRESSIONS, standing=standing, built_histories=found)
