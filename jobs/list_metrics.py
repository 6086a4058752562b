"""The figures of a night's published lists, beside the same lists before balancing."""

from datetime import date

import pyarrow as pa

from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.sql.engine import select

# A score is a log-odds of a click, so exp(score), discounted by place as in nDCG, is the relevance of a place.
_FIGURES = """
    WITH places AS (FROM lists UNION ALL FROM spares),
    both_orders AS (
        SELECT 'served' AS ranker, * FROM places WHERE rank <= $k
        UNION ALL BY NAME
        SELECT 'unbalanced' AS ranker, * REPLACE (rank_before AS rank) FROM places WHERE rank_before <= $k
    ), each_list AS (
        SELECT
            ranker, user_id,
            fsum(coalesce(sentiment, 0)) FILTER (rank <= 10) AS top_10,
            fsum(coalesce(sentiment, 0)) FILTER (rank <= 5) AS top_5,
            favg(sentiment) AS tone,
            avg((coalesce(sentiment, 0) = 0)::INT) AS toneless_share,
            avg((coalesce(sentiment, 0) <= -0.5)::INT) AS grim_share,
            avg((ranker = 'served' AND rank_before > $k)::INT) AS replaced_share,
            fsum(exp(least(score, 80)) / log2(rank + 1)) AS relevance
        FROM both_orders GROUP BY ALL
    ), figures AS (
        SELECT
            ranker, unnest(['all', CASE WHEN len(history) = 0 THEN 'cold' WHEN mood < 0 THEN 'negative'
                WHEN mood > 0 THEN 'positive' END]) AS segment,
            greatest(mood * top_5, 0) AS "senti@5", greatest(mood * top_10, 0) AS "senti@10",
            mood * top_10 AS "signed_senti@10", tone, toneless_share, grim_share, replaced_share,
            1 - relevance / max(relevance) FILTER (ranker = 'unbalanced') OVER (PARTITION BY user_id) AS relevance_loss
        FROM each_list JOIN readers USING (user_id)
    )
    SELECT ranker, segment, metric, round(favg(value), 9) AS value, count(*) AS n
    FROM (UNPIVOT figures ON COLUMNS(* EXCLUDE (ranker, segment)) INTO NAME metric VALUE value)
    WHERE segment IS NOT NULL GROUP BY ALL ORDER BY ALL
"""


def list_metrics(workspace: Workspace, night: date, k: int) -> pa.Table:
    """Rows of `list_metrics`: each is the mean over lists of a figure of one list."""
    lake, day = workspace.lake, [night + ONE_DAY]
    tables = {"lists": lake.dataset("recommendations", day), "spares": lake.dataset("spares", day)}
    return select(_FIGURES, **tables, readers=lake.dataset("readers", [night]), k=k)
