-- How many of each day's reads were in the reader's list at the time?
-- $segment = all: or returning (readers who had a list), or uncaused (reads that our own lists did not cause)
-- `served` is what the site got. `refreshed` and `most_read` are replayed every lists.refresh_minutes.
SELECT
    day,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'served') AS served,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'refreshed') AS refreshed,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'most_read') AS most_read,
    max(value) FILTER (metric = 'list_recall' AND ranker = 'popular') AS popular,
    max(value) FILTER (metric = 'pool_share' AND ranker = 'served') AS in_nightly_pool,
    max(value) FILTER (metric = 'pool_share' AND ranker = 'refreshed') AS in_refreshed_pool,
    max(n) AS reads
FROM metrics
WHERE segment = $segment AND metric IN ('list_recall', 'pool_share')
GROUP BY day ORDER BY day
