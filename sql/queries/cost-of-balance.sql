-- What would a larger or smaller accuracy budget buy?
-- $day: the night that measured the curve. Default: the last one
-- A budget buys the greatest strength up to which `budget_needed` stays within it.
SELECT
    strength, chosen, ndcg_loss,
    greatest(0, max(ndcg_loss + 1.28 * stderr) OVER (ORDER BY strength)) AS budget_needed,
    senti_10,
    1 - senti_10 / first(senti_10) OVER (ORDER BY strength) AS echo_removed
FROM balance_curve
WHERE day = (SELECT coalesce($day::DATE, max(day)) FROM balance_curve)
ORDER BY strength
