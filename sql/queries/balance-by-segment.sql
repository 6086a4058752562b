-- How balanced were the published lists for each kind of reader, day by day?
-- $since: the first day. Default: all days
SELECT
    day,
    segment,
    max(n) AS readers,
    max(value) FILTER (metric = 'senti@10' AND ranker = 'unbalanced') AS echo_before,
    max(value) FILTER (metric = 'senti@10' AND ranker = 'served') AS echo_after,
    max(value) FILTER (metric = 'tone' AND ranker = 'unbalanced') AS tone_before,
    max(value) FILTER (metric = 'tone' AND ranker = 'served') AS tone_after,
    max(value) FILTER (metric = 'relevance_loss' AND ranker = 'served') AS relevance_loss,
    max(value) FILTER (metric = 'dark_share' AND ranker = 'unbalanced') AS dark_before,
    max(value) FILTER (metric = 'dark_share' AND ranker = 'served') AS dark_after
FROM list_metrics
WHERE metric IN ('senti@10', 'tone', 'relevance_loss', 'dark_share') AND day >= coalesce($since::DATE, day)
GROUP BY day, segment ORDER BY day, segment
