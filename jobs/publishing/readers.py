"""Each active reader's history as it stands at the night's midnight."""

from datetime import date
from pathlib import Path

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from evenfeed.jobs.config.workspace import Workspace, window
from evenfeed.jobs.runtime import spark
from evenfeed.lake.schemas import ANONYMOUS


def active_readers(workspace: Workspace, night: date, passed: list[date], scratch: Path) -> DataFrame:
    """Give the `user_id`, `history` and `read` of each reader who gets a list. `passed` are the trusted days."""
    lists = workspace.settings.lists
    days = window(night, max(lists.history_days, lists.active_days))
    impressions, reads = (spark.read(workspace, table, days) for table in ("impressions", "reads"))
    return readers(impressions, passed, window(night, lists.active_days)[0], workspace.settings.samples.history, reads)


def readers(
    impressions: DataFrame, passed: list[date], active_since: date, limit: int, reads: DataFrame | None = None
) -> DataFrame:
    """`history` is the latest `limit` clicks, and `read` is everything that a list must leave out.

    The history that an impression carries stops before that impression, and in MIND it never advances. So the
    newest carried history is taken, with the clicks made since it last changed after it, and any older clicks
    that it lacks before it. A blocked day's clicks are left out of lists, but shape no history.

    `reads` are rows of that table, for the page views since a reader's last impression. Anonymous readers get no row.
    """
    trusted = F.col("day").isin(passed) if passed else F.lit(False)
    moment = F.struct("time", "impression_key")
    visit = F.struct(
        "time",
        "impression_key",
        F.xxhash64("history").alias("carried"),
        trusted.alias("trusted"),
        F.coalesce("clicks", F.array()).alias("clicks"),
    )
    grouped = (
        impressions.where(~F.col("user_id").startswith(ANONYMOUS))
        .groupBy("user_id")
        .agg(
            F.max("day").alias("last_day"),
            F.max_by("history", F.struct(F.size("history") > 0, trusted, moment)).alias("carried"),
            F.sort_array(F.collect_list(visit)).alias("visits"),
        )
        .where(F.col("last_day") >= active_since)
    )
    same_history = F.filter("visits", lambda one: one["carried"] == F.col("carried_hash"))
    dated = grouped.withColumn("carried_hash", F.xxhash64("carried")).withColumn(
        "since", F.get(same_history, 0)["time"]
    )

    def clicks(newer: bool) -> Column:
        visits = F.filter("visits", lambda one: one["trusted"] & ((one["time"] >= F.col("since")) == newer))
        return F.array_except(F.flatten(visits["clicks"]), "carried")

    whole = F.concat(F.array_except(clicks(newer=False), clicks(newer=True)), "carried", clicks(newer=True))
    read = F.array_union("carried", F.flatten(F.col("visits")["clicks"]))
    if reads is not None:
        dated = dated.join(_in_order(reads, trusted), "user_id", "left")
        timed = F.coalesce("timed", F.array())
        whole = F.when(F.size(timed) > 0, F.concat(F.array_except(whole, timed), timed)).otherwise(whole)
        read = F.array_union(read, F.coalesce("opened", F.array()))
    return dated.select("user_id", spark.latest(whole, limit).alias("history"), read.alias("read"))


def _in_order(reads: DataFrame, trusted: Column) -> DataFrame:
    """For each reader, the articles `opened`, and those of trusted days `timed` by when each was last read."""
    last = reads.groupBy("user_id", "news_id").agg(F.max(F.when(trusted, F.col("time"))).alias("time"))
    entry = F.when(F.col("time").isNotNull(), F.struct("time", "news_id"))
    return last.groupBy("user_id").agg(
        F.sort_array(F.collect_list(entry))["news_id"].alias("timed"),
        F.sort_array(F.collect_list("news_id")).alias("opened"),
    )
