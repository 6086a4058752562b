"""Each active reader's history as it stands at the night's midnight."""

from datetime import date

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from evenfeed.jobs import spark


def readers(impressions: DataFrame, passed: list[date], active_since: date, limit: int) -> DataFrame:
    """`history` is the latest `limit` clicks, and `read` is everything that a list must leave out.

    The history that an impression carries stops before that impression, and in MIND it never advances. So the
    newest carried history is taken, with the clicks made since it last changed after it, and any older clicks
    that it lacks before it. A blocked day's clicks are left out of lists, but shape no history.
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
        impressions.groupBy("user_id")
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
    return dated.select(
        "user_id",
        spark.latest(whole, limit).alias("history"),
        F.array_union("carried", F.flatten(F.col("visits")["clicks"])).alias("read"),
    )
