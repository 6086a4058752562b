-- How accurate and how balanced was each ranker over a span of days?
-- $since: the first day. Default: all days
-- $segment = all: or cold (readers with no history), negative or positive (by the reader's mood)
-- Each day is weighted by its number of impressions, or of reads. Days before the first model are left out.
WITH pooled AS (
    SELECT ranker, metric, weighted_avg(value, n) AS value, sum(n) AS n
    FROM metrics
    WHERE segment = $segment AND day >= coalesce($since::DATE, day) AND n > 0
        AND day > (SELECT min(day) FROM promotions WHERE promoted)
    GROUP BY ranker, metric
)
SELECT
    ranker,
    max(n) FILTER (metric = 'auc') AS pages,
    max(value) FILTER (metric = 'auc') AS auc,
    max(value) FILTER (metric = 'mrr') AS mrr,
    max(value) FILTER (metric = 'ndcg@10') AS "ndcg@10",
    max(value) FILTER (metric = 'senti@10') AS "senti@10",
    max(value) FILTER (metric = 'signed_senti@10') AS "signed_senti@10",
    max(value) FILTER (metric = 'list_recall') AS list_recall
FROM pooled GROUP BY ranker ORDER BY auc DESC, list_recall DESC, ranker
