-- What would a larger or smaller accuracy budget buy?
-- $day: the night that measured the curve. Default: the last one
-- The strength used is the last one before `budget_needed` first exceeds the budget.
-- If impressions have ten candidates or fewer, re-ranking cannot change Senti@10, so read Senti_MRR.
SELECT
    version, strength, chosen, ndcg_loss,
    greatest(0, max(ndcg_loss + 1.28 * stderr) OVER curve) AS budget_needed,
    1 - senti_10 / first(senti_10) OVER curve AS senti_10_removed,
    1 - senti_mrr / first(senti_mrr) OVER curve AS senti_mrr_removed
FROM balance_curve
WHERE day = (SELECT coalesce($day::DATE, max(day)) FROM balance_curve)
WINDOW curve AS (PARTITION BY version ORDER BY strength)
ORDER BY version, strength
