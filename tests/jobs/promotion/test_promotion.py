"""A challenger is measured as it would be served, against the list that it would replace."""

import numpy as np
import pytest
from support import DAYS, FLAGS, article, cli, reopen, rows, write

from evenfeed.jobs.evaluation.backtest import backtest
from evenfeed.jobs.promotion import calibration
from evenfeed.jobs.promotion.job import promote

# The AUC of a backtest's ranker on the impressions that judged the night's challenger.
_AUC = """
    WITH later AS (
        SELECT * FROM backtest SEMI JOIN (FROM impressions WHERE time > $seen::TIMESTAMPTZ) USING (impression_key)
        WHERE ranker = $ranker AND day = $day
    )
    SELECT avg(auc) FROM (
        SELECT avg((sign(a.score - b.score) + 1) / 2) AS auc FROM later a JOIN later b USING (impression_key)
        WHERE a.clicked AND NOT b.clicked GROUP BY impression_key
    )
"""


def decision(site, day):
    return site.lake.read("promotions", [day]).to_pylist()[0]


def backtested(site, day, ranker):
    seen = site.registry.card(decision(site, day)["version"])["seen_until"]
    return rows(site, _AUC, seen=seen, ranker=ranker, day=day)[0][0]


def test_the_champion_is_judged_as_it_is_replayed_even_for_readers_with_no_history(copy):
    row = decision(copy, DAYS[2])
    cold = "SELECT count(*) FROM samples WHERE time > $seen::TIMESTAMPTZ AND len(history) = 0"
    assert rows(copy, cold, seen=copy.registry.card(row["version"])["seen_until"])[0][0] > 0
    backtest(reopen(copy, "balance.max_list_loss=0"), DAYS[2])  # it is judged before balancing
    assert row["auc"] - row["gain"] == pytest.approx(backtested(copy, DAYS[2], "refreshed"), abs=1e-6)


def test_a_champion_that_cannot_rank_leaves_the_popular_articles_as_the_rival(copy):
    (copy.registry.folder(copy.registry.champion(DAYS[1])) / "blend.json").write_text("{")
    copy.lake.drop("promotions", DAYS[2])
    assert cli("promote", "--home", copy.home, *FLAGS).code == 0
    row = decision(copy, DAYS[2])
    assert (row["promoted"], row["champion_before"]) == (True, None)
    assert row["auc"] - row["gain"] == pytest.approx(backtested(copy, DAYS[2], "popular"), abs=1e-6)


def test_a_model_whose_lists_lose_to_most_read_is_kept_back(copy, monkeypatch):
    """It ranks logged impressions as well as before, but its lists hold the worst articles."""
    fit = calibration.fit_weights

    def perverse(*arguments):
        pages, lists = fit(*arguments)
        return pages, {name: -weight for name, weight in lists.items()}

    monkeypatch.setattr(calibration, "fit_weights", perverse)
    before = decision(copy, DAYS[2])
    copy.lake.drop("promotions", DAYS[2])
    assert promote(copy, DAYS[2]) == copy.registry.champion(DAYS[1])
    row = decision(copy, DAYS[2])
    assert row["reason"] == "its lists are clearly worse than Most read"
    assert row["auc"] == before["auc"] and row["list_gain"] < 0 < before["list_gain"]


@pytest.mark.parametrize(
    ("history", "reason"),
    [("N20", "its lists are no better than Most read"), ("", "fewer than 10 readers with a history are held out")],
)
def test_where_all_click_the_same_articles_most_read_stays(workspace, tmp_path, spark, history, reason):
    rng = np.random.default_rng(0)

    def impression(at):
        """Ten seconds apart, so that a refresh comes before those that are held out."""
        shown = f"N{rng.integers(5)}-1 " + " ".join(f"N{5 + other}-0" for other in rng.permutation(15)[:5])
        return at, f"U{at}", f"3/3/2025 {9 + at // 360}:{at // 6 % 60:02}:{at % 6}0 AM", history, shown

    write(tmp_path / "logs/behaviors.tsv", map(impression, range(400)))
    news = [article(f"N{at}", f"Council meets on day {at}", "sports" if at < 5 else "news") for at in range(21)]
    write(tmp_path / "logs/news.tsv", news)
    result = cli("run", tmp_path / "logs", "--home", workspace.home, *FLAGS, "--set", "train.models=lstur-ini")
    assert result.code == 0, result.err
    row = decision(workspace, DAYS[0])
    assert row["reason"].startswith(reason)
    assert rows(workspace, "SELECT DISTINCT model_version FROM recommendations") == [("fallback",)]
    if history:
        assert (row["auc_low"] > 0.5, row["list_merit"] - row["list_gain"]) == (True, pytest.approx(1))
