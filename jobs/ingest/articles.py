"""From lines of `news.tsv` to dated revisions of articles."""

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from evenfeed.jobs.ingest.impressions import stripped
from evenfeed.jobs.ingest.sentiment import score_titles

_CONTENT = ("title", "category", "subcategory", "published_at")


def parse(lines: DataFrame) -> DataFrame:
    """Each line as an article, or with the `reason` that it cannot be one."""
    fields = F.col("fields")
    news_id = stripped(F.get(fields, 0))
    # Editors strip the empty columns from the end of a line, so only the first four must be there.
    width = F.greatest(F.size(F.split(F.rtrim("text", F.lit("\t ")), "\t")), F.least(F.size(fields), F.lit(8)))
    reason = (
        F.when(~width.between(4, 8), F.format_string("expected 8 columns, found %d", width))
        .when(news_id == "", "no article id")
        .when(news_id.contains(" "), "the article id has a space in it")
    )
    return lines.withColumn("fields", F.split("text", "\t")).select(
        "delivery",
        "line",
        reason.alias("reason"),
        "text",
        news_id.alias("news_id"),
        stripped(F.get(fields, 3)).alias("title"),
        F.nullif(stripped(F.get(fields, 1)), F.lit("")).alias("category"),
        F.nullif(stripped(F.get(fields, 2)), F.lit("")).alias("subcategory"),
        F.lit(None).cast("timestamp").alias("published_at"),
        F.coalesce(F.get(fields, 5).startswith("simulated:"), F.lit(False)).alias("simulated"),
    )


def settle(stored: DataFrame, parsed: DataFrame) -> DataFrame:
    """The usable lines with a `verdict`: a `duplicate` says the same as the revision before it."""
    both = stored.withColumn("new", F.lit(False)).unionByName(
        parsed.withColumn("new", F.lit(True)), allowMissingColumns=True
    )
    content = F.struct(*_CONTENT)
    previous = F.lag(content).over(Window.partitionBy("news_id").orderBy("dated", "sequence", "line"))
    verdict = F.when(content.eqNullSafe(previous), "duplicate").otherwise("stored")
    return both.withColumn("verdict", verdict).where("new").select(*parsed.columns, "verdict")


def with_sentiment(revisions: DataFrame, stored: DataFrame) -> DataFrame:
    """Adds `sentiment`. VADER runs once for each title that no stored revision has."""
    known = stored.groupBy("title").agg(F.first("sentiment").alias("sentiment"))
    unscored = revisions.select("title").distinct().join(known, "title", "left_anti")
    workers = revisions.sparkSession.sparkContext.defaultParallelism
    return revisions.join(known.unionByName(score_titles(unscored.repartition(workers))), "title", "left")
