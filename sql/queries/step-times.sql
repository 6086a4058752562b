-- Where does a night's time go?
-- $since: the first night. Default: all nights
SELECT
    step, count(*) AS nights, arg_max(seconds, day) AS last_seconds, median(seconds) AS median_seconds,
    max(seconds) AS most_seconds
FROM steps
WHERE day >= coalesce($since::DATE, day)
GROUP BY step ORDER BY median_seconds DESC
