"""For each article of a day: when it was first shown, and how often and to how many readers."""

from datetime import date

from evenfeed.jobs.ingest.database import Database

# Counting distinct readers is the costly part, and only a reader with several pages can meet an article twice.
_EXPOSURES = """
    WITH returning_readers AS (SELECT user_id FROM shown WHERE clicks IS NOT NULL GROUP BY ALL HAVING count(*) > 1),
    showings AS (
        SELECT news_id, min(time) AS first_shown_at, count(*) AS shown, count_if(is_labelled) AS labelled
        FROM (SELECT unnest(candidates) AS news_id, time, clicks IS NOT NULL AS is_labelled FROM shown) GROUP BY ALL
    ), repeats AS (
        SELECT news_id, count(*) - count(DISTINCT reader) AS repeated FROM (
            SELECT unnest(candidates) AS news_id, hash(user_id) AS reader
            FROM shown SEMI JOIN returning_readers USING (user_id) WHERE clicks IS NOT NULL
        ) GROUP BY ALL
    ), clicked AS (
        SELECT news_id, count(*) AS clicks, count(DISTINCT user_id) AS clickers
        FROM (SELECT unnest(clicks) AS news_id, user_id FROM shown) GROUP BY ALL
    )
    SELECT showings.*, coalesce(clicks, 0) AS clicks, labelled - coalesce(repeated, 0) AS readers,
        coalesce(clickers, 0) AS clickers
    FROM showings LEFT JOIN repeats USING (news_id) LEFT JOIN clicked USING (news_id) ORDER BY news_id
"""


def write(db: Database, day: date) -> None:
    db.write("exposures", day, _EXPOSURES, shown=db.lake.dataset("impressions", [day]))
