"""What a night's report says, read from the lake's tables."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import pyarrow.compute as pc

from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, window
from evenfeed.jobs.data.results import BACKTEST, RETRAINING, SCORE, Backtested, Published, Retraining
from evenfeed.jobs.quality import gate
from evenfeed.jobs.ranking import pool
from evenfeed.jobs.report.examples import examples
from evenfeed.lake import steps
from evenfeed.sql.engine import select

Row = dict[str, Any]

_TREND_NIGHTS = 30
_LAUNCHED_SHARE = 0.05
_REJECTS = """
    SELECT reason, count(*) FILTER (delivery IN (SELECT delivery FROM deliveries WHERE day = $day)) AS today,
        count(*) AS ever
    FROM rejects GROUP BY reason ORDER BY today DESC, ever DESC, reason LIMIT 12
"""


@dataclass(frozen=True)
class Facts:
    day: date
    simulated: bool
    verdict: gate.Verdict
    retraining: Retraining | None
    lists: Published | None
    stale: str | None
    """What is wrong with a pool that has no recent article."""
    backtest: Backtested | None
    refreshes: int
    """How many times the lists were refreshed during the day."""
    refresh_minutes: int
    examination: list[Row]
    metrics: dict[tuple[str, str, str], Row]
    """By ranker, segment and metric."""
    list_metrics: dict[tuple[str, str, str], float]
    trend: list[Row]
    distributions: list[Row]
    curve: list[Row]
    """What other strengths of balancing would have done to the lists."""
    blend: list[Row]
    examples: list[Row]
    quality: list[Row]
    rejects: list[Row]
    promotions: list[Row]
    steps: list[Row]

    @property
    def tomorrow(self) -> date:
        return self.day + ONE_DAY

    @property
    def rankers(self) -> list[str]:
        first, last = ["served", "unbalanced", "refreshed"], ["most_read", "popular", "random"]
        present = {ranker for ranker, _, metric in self.metrics if metric == "auc"}
        return [ranker for ranker in [*first, *sorted(present - {*first, *last}), *last] if ranker in present]

    def recall(self, ranker: str) -> float | None:
        """The share of the day's reads that were in that ranker's lists, of the reads that our lists did not cause."""
        return self.metrics.get((ranker, "uncaused", "list_recall"), {}).get("value")

    @property
    def caused_share(self) -> float:
        """The share of the day's reads that were clicks on our own lists."""
        every, uncaused = (
            self.metrics.get(("most_read", one, "list_recall"), {}).get("n") for one in ("all", "uncaused")
        )
        return 1 - (uncaused or 0) / every if every else 0.0

    @property
    def launched(self) -> bool:
        return self.caused_share > _LAUNCHED_SHARE

    def shares(self, segment: str, metric: str) -> tuple[float, float] | None:
        """Give a figure of these readers' lists before balancing and after it."""
        before, after = (self.list_metrics.get((ranker, segment, metric)) for ranker in ("unbalanced", "served"))
        return None if before is None or after is None else (before, after)

    @property
    def dark_removed(self) -> float | None:
        """The share of the dark headlines that balancing took out of dark readers' lists."""
        shares = self.shares("negative", "dark_share")
        return 1 - shares[1] / shares[0] if shares and shares[0] else None

    @property
    def cost(self) -> float | None:
        """The mean share of their predicted clicks that the lists gave up."""
        return self.list_metrics.get(("served", "all", "relevance_loss"))


def _trend_segment(row: Row) -> str:
    return "uncaused" if row["metric"] == "list_recall" else "all"


def gather(workspace: Workspace, day: date) -> Facts:
    lake = workspace.lake
    lists = SCORE.result(lake, day)
    champion = lists.champion if lists else None
    built = [date.fromisoformat(workspace.registry.card(champion)["day"])] if champion else []

    def key(row: Row) -> tuple[str, str, str]:
        return row["ranker"], row["segment"], row["metric"]

    recent = lake.read("metrics", window(day, _TREND_NIGHTS)).to_pylist()
    timed = steps.records(lake, day).values()
    return Facts(
        day=day,
        simulated=bool(pc.any(lake.read("articles", columns=["simulated"])["simulated"]).as_py()),
        verdict=gate.require_checked(lake, day),
        retraining=ended.outcome if (ended := RETRAINING.result(lake, day)) else None,
        lists=lists,
        stale=pool.staleness(workspace, day),
        backtest=BACKTEST.result(lake, day),
        refreshes=len({time for time in lake.read("refreshes")["time"].to_pylist() if workspace.day_of(time) == day}),
        refresh_minutes=workspace.settings.lists.refresh_minutes,
        examination=lake.read("examination", [day]).to_pylist(),
        metrics={key(row): row for row in recent if row["day"] == day},
        list_metrics={key(row): row["value"] for row in lake.read("list_metrics", [day + ONE_DAY]).to_pylist()},
        trend=[row for row in recent if row["value"] is not None and row["segment"] == _trend_segment(row)],
        distributions=lake.read("distributions", [day]).to_pylist(),
        curve=[row for row in lake.read("balance_curve", [day]).to_pylist() if row["dark_share"] is not None],
        blend=[row for row in lake.read("blend", built).to_pylist() if row["version"] == champion],
        examples=examples(workspace, day, lists.k) if lists else [],
        quality=lake.read("quality", [day]).to_pylist(),
        rejects=select(
            _REJECTS, rejects=lake.dataset("rejects"), deliveries=lake.dataset("deliveries"), day=day
        ).to_pylist(),
        promotions=lake.read("promotions", [day]).to_pylist(),
        steps=[row for row in timed if row["step"] not in ("report", "retraining")],
    )
