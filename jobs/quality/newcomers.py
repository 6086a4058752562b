"""Limiting what readers with no past add to an article's counts, since anyone can make such readers up."""

from datetime import date

from evenfeed.jobs.config.workspace import ONE_DAY, window
from evenfeed.jobs.data.results import NEWCOMERS, NewcomersCounted
from evenfeed.lake.schemas import ANONYMOUS
from evenfeed.lake.store import Lake
from evenfeed.sql.engine import select, select_by_reader

PRIOR_READERS = 50
"""An article's rate starts as if this many readers had clicked it at the site's average rate."""
# With fewer clicks than this from readers who have a past, as on a site's first day, there is nothing to judge by.
_FEWEST_CLICKS = 30

# A history that was built from events may hold only that day's reads, so it is no past. One that the log carries is.
_KNOWN = f"""
    SELECT user_id, sum(len(clicks)) AS clicks FROM impressions WHERE NOT starts_with(user_id, '{ANONYMOUS}')
    GROUP BY user_id
    HAVING bool_or(line IS NOT NULL AND len(history) > 0)
        OR user_id IN (SELECT user_id FROM earlier UNION ALL SELECT user_id FROM earlier_reads)
"""
_COUNTS = """
    SELECT news_id, count(*) AS readers, count_if(clicked) AS clickers FROM (
        SELECT news_id, bool_or(list_contains(clicks, news_id)) AS clicked FROM (
            SELECT user_id, unnest(candidates) AS news_id, clicks FROM impressions ANTI JOIN known USING (user_id)
            WHERE clicks IS NOT NULL
        ) GROUP BY user_id, news_id
    ) GROUP BY news_id
"""
_LIMITED = """
    WITH new AS (SELECT news_id, sum(readers) AS readers, sum(clickers) AS clickers FROM counts GROUP BY news_id),
    both_kinds AS (
        SELECT news_id, new.readers, new.clickers,
            exposures.readers - coalesce(new.readers, 0) AS known_readers,
            exposures.clickers - coalesce(new.clickers, 0) AS known_clickers,
            (known_clickers + $prior * sum(known_clickers) OVER () / sum(known_readers) OVER ())
            / (known_readers + $prior) AS rate
        FROM exposures LEFT JOIN new USING (news_id)
    )
    SELECT news_id, readers::BIGINT AS readers, clickers::BIGINT AS clickers,
        ceil(2 * rate * readers)::BIGINT AS most_clickers,
        least(readers, known_readers + $prior)::BIGINT AS counted_readers,
        round(least(clickers, most_clickers) * counted_readers / readers)::BIGINT AS counted_clickers
    FROM both_kinds WHERE readers > 0 ORDER BY news_id
"""
_BURST = "SELECT coalesce(max(clickers - most_clickers), 0) AS burst FROM limited WHERE clickers > 2 * most_clickers"


def count(lake: Lake, day: date, history_days: int) -> int:
    """Write the day's `newcomers`. Returns the most clicks left out for one article, of those far over their limit.

    On one article, newcomers' click rate counts up to twice that of the other readers, and their number up to that
    of the others and the prior. So however many they are, they raise its rate by about half at most.
    """
    before = window(day - ONE_DAY, history_days)

    def work() -> NewcomersCounted:
        impressions = lake.dataset("impressions", [day])
        past = {"earlier": lake.dataset("impressions", before), "earlier_reads": lake.dataset("reads", before)}
        known = select(_KNOWN, impressions=impressions, **past)
        if select("SELECT coalesce(sum(clicks), 0) FROM known", known=known)[0][0].as_py() < _FEWEST_CLICKS:
            lake.write("newcomers", [], day)
            return NewcomersCounted(0)
        counts = select_by_reader(_COUNTS, impressions.count_rows() - len(known), impressions=impressions, known=known)
        limited = select(_LIMITED, counts=counts, exposures=lake.dataset("exposures", [day]), prior=PRIOR_READERS)
        lake.write("newcomers", limited, day)
        return NewcomersCounted(select(_BURST, limited=limited)[0][0].as_py())

    inputs = {"logs": lake.stamp("impressions", [*before, day]), "reads": lake.stamp("reads", before)}
    return NEWCOMERS.run(lake, day, work, inputs=inputs, outputs=[("newcomers", day)]).burst
