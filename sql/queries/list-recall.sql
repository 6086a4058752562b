-- How many of each day's clicks were in the lists from the night before?
-- $segment = returning: only readers who had a list. Use all for every reader
SELECT
    day,
    max(n) AS clicks,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'served') AS in_list,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'popular') AS in_popular_list,
    max(value) FILTER (metric = 'pool_share') AS in_pool
FROM metrics
WHERE segment = $segment AND metric IN ('list_recall', 'pool_share')
GROUP BY day ORDER BY day
