-- What would a larger or smaller budget buy?
-- $day: the night that measured the curve. Default: the last one
-- The strength used is the last one before `budget_needed` first exceeds the budget.
-- `ndcg_loss` is the share of predicted clicks given up, and `dark_share` that of dark headlines in dark readers' lists.
SELECT
    version, strength, chosen, ndcg_loss,
    greatest(0, max(ndcg_loss + 3 * stderr) OVER curve) AS budget_needed,
    1 - senti_10 / first(senti_10) OVER curve AS senti_10_removed,
    1 - senti_mrr / first(senti_mrr) OVER curve AS senti_mrr_removed,
    dark_share
FROM balance_curve
WHERE day = (SELECT coalesce($day::DATE, max(day)) FROM balance_curve)
WINDOW curve AS (PARTITION BY version ORDER BY strength)
ORDER BY version, strength
