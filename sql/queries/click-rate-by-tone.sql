-- How often is each tone of headline clicked, in each category?
-- $since: the first day. Default: all days
-- $showings = 100: groups with fewer candidates (articles shown) than this are left out
-- VADER's authors call a score within 0.05 of zero neutral. The rates do not allow for position.
SELECT
    category,
    CASE
        WHEN sentiment IS NULL THEN 'unscored'
        WHEN sentiment <= -0.5 THEN 'strongly negative'
        WHEN sentiment <= -0.05 THEN 'negative'
        WHEN sentiment < 0.05 THEN 'neutral'
        ELSE 'positive'
    END AS tone,
    sum(labelled) AS showings,
    sum(clicks) AS clicks,
    sum(clicks) / sum(labelled) AS click_rate
FROM exposures JOIN articles USING (news_id)
WHERE day >= coalesce($since::DATE, day)
GROUP BY category, tone HAVING showings >= greatest($showings::INT, 1)
ORDER BY category, min(sentiment)
