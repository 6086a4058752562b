"""Training samples: each click with K negatives from its own impression, or on a day with no labels each read."""

from datetime import date
from functools import partial

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from evenfeed.jobs.config.settings import Samples
from evenfeed.jobs.config.workspace import Workspace, on_snapshot, window
from evenfeed.jobs.data import logs
from evenfeed.jobs.data.results import SAMPLES, Sampled
from evenfeed.jobs.ingest.merge import histories
from evenfeed.jobs.quality import gate
from evenfeed.jobs.quality.untrusted_reads import rebuild_histories
from evenfeed.jobs.ranking import examination
from evenfeed.jobs.ranking.examination import LAST_POSITION, Examination
from evenfeed.jobs.runtime import progress, spark
from evenfeed.jobs.training import view_samples
from evenfeed.sql.engine import select

_COUNTS = """
    SELECT
        coalesce(sum(len(clicks)) FILTER (len(clicks) < len(candidates)), 0)::BIGINT AS samples,
        count(*) FILTER (len(clicks) = len(candidates)) AS without_negatives
    FROM impressions
"""


def draw(impressions: DataFrame, settings: Samples, seed: int, examined: Examination | None = None) -> DataFrame:
    """Draw K negatives for each click, in an order hashed from the seed and the row, so partitioning cannot matter.

    They repeat only when the impression has fewer than K. But where it has positions, each is drawn on its own, in
    proportion to how much its position is looked at. So negatives lean to the top as clicks do.
    """
    clicks = impressions.select(
        "impression_key",
        "user_id",
        "time",
        spark.latest(F.col("history"), settings.history).alias("history"),
        F.array_except("candidates", "clicks").alias("passed_over"),
        F.filter(
            F.arrays_zip("candidates", "positions"), lambda one: ~F.array_contains("clicks", one["candidates"])
        ).alias("placed"),
        F.col("positions").isNotNull().alias("has_positions"),
        F.explode("clicks").alias("clicked"),
    ).where(F.size("passed_over") > 0)
    salt = F.xxhash64(F.lit(seed), "impression_key", "clicked")

    def keyed(news_id: Column) -> Column:
        return F.struct(F.xxhash64("salt", news_id).alias("key"), news_id.alias("news_id"))

    shuffled = clicks.withColumn("salt", salt).withColumn(
        "shuffled", F.slice(F.sort_array(F.transform("passed_over", keyed)), 1, settings.negatives)["news_id"]
    )
    repeated = F.flatten(F.array_repeat("shuffled", F.ceil(settings.negatives / F.size("shuffled")).cast("int")))
    weights = F.lit((examined or Examination()).weights.tolist())

    def by_position(draw: int) -> Column:
        """Pick the negative that wins a race, in which each one's time is exponential, at the rate of its weight."""

        def timed(one: Column) -> Column:
            even = (F.pmod(F.xxhash64("salt", F.lit(draw), one["candidates"]), F.lit(2**30)) + 0.5) / 2**30
            rate = F.element_at(weights, F.least(F.greatest(one["positions"], F.lit(1)), F.lit(LAST_POSITION)))
            return F.struct((-F.log(even) / rate).alias("time"), one["candidates"].alias("news_id"))

        return F.array_min(F.transform("placed", timed))["news_id"]

    looked_at = F.array(*map(by_position, range(settings.negatives)))
    return shuffled.select(
        "impression_key",
        "user_id",
        "time",
        "history",
        "clicked",
        F.when(F.col("has_positions"), looked_at)
        .otherwise(F.slice(repeated, 1, settings.negatives))
        .alias("negatives"),
    )


def build_samples(workspace: Workspace, day: date) -> Sampled:
    """Write the day's samples, and renew those of the training window that late data or a setting outdated."""
    rebuild_histories(workspace, day)
    return _renew(workspace, day)


@on_snapshot
def _renew(workspace: Workspace, day: date) -> Sampled:
    gate.update(workspace, day).require()
    lake, settings = workspace.lake, workspace.settings
    for one in gate.passed_days(lake, window(day, settings.train.window_days)):
        if view_samples.days_of_views(lake, [one]):
            write, read = view_samples.write, lake.stamp("reads", histories.source_days(lake, one, settings))
        else:
            write, read = _write, logs.stamp(lake, one)
        inputs = {"logs": read, "seed": settings.seed, **settings.samples.model_dump()}
        result = SAMPLES.run(lake, one, partial(write, workspace, one), inputs=inputs, outputs=[("samples", one)])
    return result


def _write(workspace: Workspace, day: date) -> Sampled:
    settings, examined = workspace.settings, examination.measure(workspace, day)
    with progress.working(f"Drawing the samples of {day}"):
        drawn = draw(spark.read(workspace, "impressions", [day]), settings.samples, settings.seed, examined)
        spark.publish(workspace, "samples", drawn, day)
    return Sampled(**select(_COUNTS, impressions=workspace.lake.dataset("impressions", [day])).to_pylist()[0])
