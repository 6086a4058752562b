"""How the published lists fared against the next day's clicks."""

from dataclasses import asdict
from datetime import date
from typing import Any

from evenfeed.jobs.config.workspace import ONE_DAY
from evenfeed.jobs.data.arrays import codes, numbers
from evenfeed.lake.store import Lake
from evenfeed.models.metrics import summarise
from evenfeed.sql.engine import select_by_reader

# A click's place in its reader's popular list is its place in the pool, less the read articles above it.
_CLICKS = """
    WITH clicks AS (SELECT DISTINCT user_id, unnest(clicks) AS news_id FROM impressions),
    placed AS (SELECT user_id, news_id, fallback_rank FROM clicks LEFT JOIN pool USING (news_id)),
    seen AS (
        SELECT user_id, list(fallback_rank) AS places
        FROM (SELECT user_id, unnest(read) AS news_id FROM readers) JOIN pool USING (news_id) GROUP BY user_id
    ), judged AS (
        SELECT *, user_id IN (SELECT user_id FROM readers) AS has_list, coalesce(
            NOT list_contains(coalesce(places, []), fallback_rank)
            AND fallback_rank - len(list_filter(coalesce(places, []), lambda place: place < fallback_rank)) <= $k, false
        ) AS in_popular
        FROM placed LEFT JOIN seen USING (user_id)
    )
    SELECT
        user_id,
        has_list,
        (fallback_rank IS NOT NULL)::DOUBLE AS in_pool,
        in_popular::DOUBLE AS popular,
        if(has_list, lists.rank IS NOT NULL, in_popular)::DOUBLE AS served
    FROM judged LEFT JOIN lists USING (user_id, news_id)
    ORDER BY user_id, news_id
"""


def recall_rows(lake: Lake, day: date, k: int) -> list[dict[str, Any]]:
    """Rows of `metrics` over the day's distinct pairs of reader and clicked article.

    list_recall  the share that were in the reader's list. A reader without one has the fallback list.
    pool_share   the share that were in the pool at all, which no list can exceed
    """
    night = [day - ONE_DAY]
    clicks = select_by_reader(
        _CLICKS,
        lake.dataset("readers", night).count_rows(),
        impressions=lake.dataset("impressions", [day]),
        lists=lake.dataset("recommendations", [day]),
        readers=lake.dataset("readers", night),
        pool=lake.dataset("pool", night),
        k=k,
    )
    reader = codes(clicks["user_id"])
    measures = [
        ("served", "list_recall", "served"),
        ("popular", "list_recall", "popular"),
        ("served", "pool_share", "in_pool"),
    ]
    return [
        {"ranker": ranker, "segment": segment, "metric": metric}
        | asdict(summarise(numbers(clicks[column])[member], reader[member]))
        for segment, member in (("all", slice(None)), ("returning", numbers(clicks["has_list"])))
        for ranker, metric, column in measures
    ]
