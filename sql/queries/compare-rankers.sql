-- Does one ranker beat another on the same impressions?
-- $a = served: a ranker of the backtest, such as sentirec or lstur-ini
-- $b = popular: the ranker to compare it with
-- $since: the first day. Default: all days
-- The gain is paired by impression. Its 95% margin treats readers as the independent units.
-- Blocked days are left out. So are impressions with positions, which only `accuracy` allows for.
WITH pages AS (
    SELECT
        ranker, day, impression_key, user_id,
        avg(1 / rank) FILTER (clicked) AS mrr,
        sum(if(clicked AND rank <= 10, 1 / log2(rank + 1), 0))
            / list_sum([1 / log2(place + 2) FOR place IN range(least(count_if(clicked), 10)::INT)]) AS "ndcg@10"
    FROM backtest
    ANTI JOIN (SELECT day, impression_key FROM impressions WHERE positions IS NOT NULL) USING (day, impression_key)
    WHERE ranker IN ($a, $b) AND day >= coalesce($since::DATE, day) AND day IN (SELECT day FROM metrics)
    GROUP BY ranker, day, impression_key, user_id
    HAVING count_if(clicked) BETWEEN 1 AND count(*) - 1
), pairs AS (
    SELECT metric, user_id, max(value) FILTER (ranker = $a) AS a, max(value) FILTER (ranker = $b) AS b
    FROM (UNPIVOT pages ON mrr, "ndcg@10" INTO NAME metric VALUE value)
    GROUP BY metric, day, impression_key, user_id
    HAVING a IS NOT NULL AND b IS NOT NULL
), by_reader AS (
    SELECT
        metric, count(*) AS pages, sum(a) AS a, sum(b) AS b,
        sum(sum(a - b)) OVER (PARTITION BY metric) / sum(count(*)) OVER (PARTITION BY metric) AS gain
    FROM pairs GROUP BY metric, user_id
)
SELECT
    metric, sum(pages) AS pages, sum(a) / sum(pages) AS a, sum(b) / sum(pages) AS b, any_value(gain) AS gain,
    1.96 * sqrt(sum((a - b - pages * gain) ^ 2)) / sum(pages) AS margin
FROM by_reader GROUP BY metric ORDER BY metric
