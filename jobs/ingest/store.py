"""Parsing staged lines with Spark, and publishing the tables. `deliveries` goes last, and marks the end."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from evenfeed.jobs import catalogue, progress, spark
from evenfeed.jobs.ingest import articles, impressions
from evenfeed.jobs.ingest.sources import LINES, Delivery
from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake.errors import EvenfeedError

_CONFLICT = "an earlier line of this file has the same impression id, reader and time, but other content"
_USABLE = "reason IS NULL"


@dataclass(frozen=True)
class _Outcome:
    verdicts: Counter[tuple[str, date | None, str]]
    """Lines by delivery, day and verdict."""
    rejects: DataFrame


def store(workspace: Workspace, deliveries: list[Delivery], scratch: Path) -> list[dict[str, Any]]:
    """Returns the new rows of `deliveries`. Rows that an interrupted attempt left behind are replaced."""
    lake = workspace.lake
    by_id = {delivery.id: delivery for delivery in deliveries}
    earlier = [row for row in lake.read("deliveries").to_pylist() if row["delivery"] not in by_id]
    first = max((row["sequence"] for row in earlier), default=0) + 1
    sequence = {delivery.id: number for number, delivery in enumerate(deliveries, start=first)}

    outcomes = []
    if (scratch / "behaviors").exists():
        with progress.working("Storing impressions"):
            outcomes.append(_store_impressions(workspace, by_id, sequence, scratch))
    if (scratch / "news").exists():
        logged = [(by_id[key], day) for outcome in outcomes for key, day, _ in outcome.verdicts if day]
        dates = {one.id: _revision_date(workspace, one, logged) for one in deliveries if one.kind == "news"}
        with progress.working("Storing articles and their sentiment"):
            outcomes.append(_store_articles(workspace, dates, sequence, scratch))
    lake.fix_timezone(workspace.settings.timezone)
    lake.write("articles", catalogue.articles(workspace, date.max))

    verdicts = sum((outcome.verdicts for outcome in outcomes), Counter())
    rows = _count(by_id, sequence, verdicts)
    if any(row["rejected"] for row in rows) or lake.dataset("rejects").count_rows():
        rejects = spark.read(workspace, "rejects").where(~F.col("delivery").isin(*by_id))
        source = _by_delivery({key: str(delivery.source) for key, delivery in by_id.items()})
        for outcome in outcomes:
            rejects = rejects.unionByName(outcome.rejects.withColumn("source", source))
        spark.publish(workspace, "rejects", rejects)
    else:
        lake.write("rejects", [])
    lake.write("deliveries", earlier + rows)
    return rows


def _by_delivery(values: dict[str, Any]) -> Column:
    return F.create_map(*(F.lit(item) for pair in values.items() for item in pair))[F.col("delivery")]


def _tally(frame: DataFrame) -> Counter[tuple[str, date | None, str]]:
    return Counter({tuple(row[:3]): row[3] for row in frame.groupBy("delivery", "day", "verdict").count().collect()})


def _store_impressions(
    workspace: Workspace, by_id: dict[str, Delivery], sequence: dict[str, int], scratch: Path
) -> _Outcome:
    lines = spark.read_staged(workspace, scratch / "behaviors", LINES)
    parsed = spark.checkpoint(impressions.parse(lines, workspace.settings).drop("text"), scratch / "parsed")
    seen = _tally(parsed.withColumn("verdict", F.col("reason")))
    _refuse_day_first(by_id, seen)
    workspace.lake.fix_timezone(workspace.settings.timezone)
    days = sorted({day for _, day, reason in seen if day and not reason})

    stored = spark.read(workspace, "impressions", days).where(~F.col("delivery").isin(*sequence))
    usable = parsed.where(_USABLE).drop("reason")
    settled = impressions.settle(
        stored.withColumn("sequence", F.lit(0)), usable.withColumn("sequence", _by_delivery(sequence))
    )
    settled = spark.checkpoint(settled, scratch / "settled")
    verdicts = _tally(settled.where(F.col("line").isNotNull()))

    losers = settled.where(~F.col("wins"))
    winners = usable.join(losers, ["delivery", "line"], "left_anti").drop("line")
    kept = stored.join(losers, ["delivery", "impression_key"], "left_anti")
    changed = sorted({day for _, day, verdict in verdicts if day and verdict == "stored"})
    if changed:
        rows = winners.unionByName(kept).where(F.col("day").isin(changed))
        spark.publish_days(workspace, "impressions", rows, changed)
        exposures = impressions.exposures(spark.read(workspace, "impressions", changed))
        spark.publish_days(workspace, "exposures", exposures, changed)

    for (key, day, reason), count in seen.items():
        if reason:
            verdicts[key, day if day in days else None, "rejected"] += count
    conflicts = settled.where(F.col("verdict") == "conflict").select(
        "delivery", "line", F.lit(_CONFLICT).alias("reason")
    )
    refused = parsed.where(f"NOT ({_USABLE})").select("delivery", "line", "reason").unionByName(conflicts)
    return _Outcome(verdicts, refused.join(lines, ["delivery", "line"], "inner"))


def _refuse_day_first(by_id: dict[str, Delivery], seen: Counter[tuple[str, date | None, str]]) -> None:
    """In a file with 13/3/2025 and nothing like 3/13/2025, a date such as 12/3/2025 would be misread."""
    for key in sorted({key for key, _, reason in seen if reason == impressions.DAY_FIRST}):
        if not any(day and day.day > 12 for other, day, _ in seen if other == key):
            raise EvenfeedError(
                f"{by_id[key].source} has dates with the day first, but MIND's have the month first. "
                'Set input.date_order to "day-first", or to "month-first" to reject those lines.'
            )


def _revision_date(workspace: Workspace, news: Delivery, logged: list[tuple[Delivery, date]]) -> date:
    """The first night that may know an edit. MIND's news.tsv has no dates, so its surroundings tell."""
    folder = Path(str(news.source)).parent
    beside = [day for delivery, day in logged if Path(str(delivery.source)).parent == folder]
    dated = news.source.named_day or max(beside or workspace.lake.days("impressions"), default=date(1990, 1, 1))
    return max([dated, *(night + ONE_DAY for night in workspace.lake.days("pool")[-1:])])


def _store_articles(workspace: Workspace, dates: dict[str, date], sequence: dict[str, int], scratch: Path) -> _Outcome:
    parsed = articles.parse(spark.read_staged(workspace, scratch / "news", LINES))
    stored = spark.read(workspace, "article_revisions").where(~F.col("delivery").isin(*sequence))
    usable = parsed.where(_USABLE).drop("reason", "text")
    usable = usable.withColumns({"dated": _by_delivery(dates), "sequence": _by_delivery(sequence)})
    settled = spark.checkpoint(articles.settle(stored, usable), scratch / "revisions")
    refused = parsed.where(f"NOT ({_USABLE})").select("delivery", "line", "reason", "text")
    every_line = settled.select("delivery", "verdict").union(refused.select("delivery", F.lit("rejected")))
    verdicts = _tally(every_line.withColumn("day", F.lit(None).cast("date")))
    if any(verdict == "stored" for _, _, verdict in verdicts):
        revisions = articles.with_sentiment(settled.where(F.col("verdict") == "stored").drop("verdict"), stored)
        spark.publish(workspace, "article_revisions", stored.unionByName(revisions))
    return _Outcome(verdicts, refused)


def _count(
    by_id: dict[str, Delivery], sequence: dict[str, int], verdicts: Counter[tuple[str, date | None, str]]
) -> list[dict[str, Any]]:
    """One row for each delivery and day. Lines with no readable day have a row of their own."""
    grouped: dict[tuple[str, date | None], Counter[str]] = defaultdict(Counter)
    dated = {key for key, day, _ in verdicts if day}
    for (key, day, verdict), count in verdicts.items():
        lost = by_id[key].kind == "behaviors" and key not in dated
        grouped[key, by_id[key].source.named_day if lost else day][verdict] += count
    return [
        {
            "delivery": key,
            "sequence": sequence[key],
            "source": str(by_id[key].source),
            "kind": by_id[key].kind,
            "day": day,
            "lines": count.total(),
            "stored": count["stored"],
            "duplicates": count["duplicate"] + count["repeat"],
            "repeats": count["repeat"],
            "rejected": count["rejected"] + count["conflict"],
        }
        for (key, day), count in sorted(grouped.items(), key=lambda item: (sequence[item[0][0]], str(item[0][1])))
    ]
