"""From lines of `behaviors.tsv` to impressions, and what each article was shown and clicked on a day."""

from datetime import UTC, datetime, timedelta

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from evenfeed.jobs.export import FALLBACK_KEY
from evenfeed.jobs.settings import Settings

DAY_FIRST = "the time can only be day-first: set input.date_order"
_LONGEST_LIST = 100_000
_ISO = r"^\d{4}-\d\d-\d\d[T ]\d\d?:\d\d"
_ZONED = r":\d\d(\.\d+)? ?(Z|UTC|[+-]\d\d(:?\d\d)?)$"


def stripped(text: Column) -> Column:
    return F.btrim(text, F.lit(" \u00a0"))


def _ids(text: Column) -> Column:
    return F.array_remove(F.split(text, " "), "")


def _slashed(text: Column, day_first: bool, needs_am_pm: bool) -> Column:
    text = F.upper(F.regexp_replace(F.translate(text, ".-", "//"), r"[\s\u00a0\u202f]+", " "))
    day = "d/M/yyyy" if day_first else "M/d/yyyy"
    clocks = ["h:mm[:ss] a"] if needs_am_pm else ["h:mm[:ss] a", "H:mm[:ss]"]
    return F.coalesce(*(F.try_to_timestamp(text, F.lit(f"{day} {clock}")) for clock in clocks))


def _time(text: Column, settings: Settings) -> Column:
    """The instant that a text names, or null. Spark's session is in UTC, whatever the machine's zone."""
    order = settings.input.date_order
    iso = text.rlike(_ISO)
    clock = F.when(iso, F.try_to_timestamp(text)).otherwise(_slashed(text, order == "day-first", order == "mind"))
    return F.when(iso & text.rlike(_ZONED), clock).otherwise(F.to_utc_timestamp(clock, settings.timezone))


def parse(lines: DataFrame, settings: Settings) -> DataFrame:
    """Each line as an impression, or with the `reason` that it cannot be one and its `text`."""
    fields, shown, time, clock = F.col("fields"), F.col("shown"), F.col("time"), F.col("clock")
    named = lines.withColumn("fields", F.split("text", "\t")).select(
        "delivery",
        "line",
        "text",
        # Spreadsheets pad lines with empty columns.
        F.greatest(F.size(F.split(F.rtrim("text", F.lit("\t ")), "\t")), F.least(F.size(fields), F.lit(5))).alias(
            "width"
        ),
        *(
            stripped(F.get(fields, at)).alias(name)
            for at, name in enumerate(["impression_id", "user_id", "clock", "history", "shown"])
        ),
    )
    labelled = shown.contains("-")
    typed = named.withColumns(
        {
            "time": _time(clock, settings),
            "history": _ids(F.col("history")),
            "tokens": _ids(shown),
        }
    )
    tokens = F.col("tokens")

    def bare(ids: Column) -> Column:
        return F.array_distinct(F.transform(ids, lambda token: F.left(token, F.length(token) - 2)))

    def has_label(token: Column) -> Column:
        return (token.endswith("-0") | token.endswith("-1")) & (F.octet_length(token) > 2)

    reason = (
        F.when(F.col("width") != 5, F.format_string("expected 5 columns, found %d", "width"))
        .when(F.col("impression_id") == "", "no impression id")
        .when(F.col("user_id") == "", "no reader id")
        .when(F.col("user_id") == FALLBACK_KEY, "the reader id is the export's key for the fallback list")
        .when(time.isNull(), _why_no_time(clock, settings))
        .when(F.year(time) < 1990, "the time is before 1990")
        .when(time > datetime.now(UTC) + timedelta(days=2), "the time is in the future")
        .when(F.size(tokens) == 0, "no candidates")
        .when(
            F.greatest(F.size(tokens), F.size("history")) > _LONGEST_LIST,
            f"over {_LONGEST_LIST} ids in a list",
        )
        .when(labelled & ~F.forall(tokens, has_label), "every candidate must end in -0 or -1, or none may")
    )
    return typed.withColumn("reason", reason).select(
        "delivery",
        "line",
        "reason",
        "text",
        F.to_date(F.from_utc_timestamp(time, settings.timezone)).alias("day"),
        F.md5(F.concat_ws("\t", "impression_id", "user_id", F.unix_micros(time))).alias("impression_key"),
        "impression_id",
        "user_id",
        "time",
        "history",
        F.when(labelled, bare(tokens)).otherwise(F.array_distinct(tokens)).alias("candidates"),
        F.when(labelled, bare(F.filter(tokens, lambda token: token.endswith("-1")))).alias("clicks"),
    )


def _why_no_time(clock: Column, settings: Settings) -> Column:
    invalid = F.lit("the time is not a real one in the form 11/9/2019 1:05:00 PM or 2019-11-09 13:05:00")
    if settings.input.date_order != "mind":
        return invalid
    return (
        F.when(_slashed(clock, True, needs_am_pm=True).isNotNull(), DAY_FIRST)
        .when(
            F.coalesce(_slashed(clock, True, False), _slashed(clock, False, False)).isNotNull(),
            "the time is not in MIND's form, so the day or the month could be first: set input.date_order",
        )
        .otherwise(invalid)
    )


def settle(stored: DataFrame, parsed: DataFrame) -> DataFrame:
    """A `verdict` on each usable line and stored row, and whether it `wins` its impression key.

    In one file the first line with a key stands: an equal line is a `repeat`, and another a `conflict`. Between
    files the later one corrects the earlier, unless it says the same or lacks its labels: a `duplicate`.
    """
    narrow = stored.unionByName(parsed, allowMissingColumns=True).select(
        "delivery",
        "sequence",
        "line",
        "day",
        "impression_key",
        F.xxhash64("history", F.size("history"), "candidates", F.size("candidates"), "clicks").alias("content"),
        F.col("clicks").isNotNull().alias("labelled"),
    )
    in_order = Window.partitionBy("impression_key").orderBy("sequence", "line")
    so_far = in_order.rowsBetween(Window.unboundedPreceding, Window.currentRow)
    earlier = in_order.rowsBetween(Window.unboundedPreceding, -1)
    later = in_order.rowsBetween(1, Window.unboundedFollowing)
    first, content = F.col("first"), F.struct("content", "labelled")
    marked = narrow.withColumn("first", ~F.lag("sequence").over(in_order).eqNullSafe(F.col("sequence")))
    previous = F.coalesce(
        F.last(F.when(first & F.col("labelled"), content), ignorenulls=True).over(earlier),
        F.last(F.when(first, content), ignorenulls=True).over(earlier),
    )
    verdict = (
        F.when(~first & (content == F.last(F.when(first, content), ignorenulls=True).over(so_far)), "repeat")
        .when(~first, "conflict")
        .when((content == previous) | (previous["labelled"] & ~F.col("labelled")), "duplicate")
        .otherwise("stored")
    )
    kept = F.col("verdict") == "stored"
    return marked.withColumn("verdict", verdict).select(
        "delivery",
        "line",
        "day",
        "impression_key",
        "verdict",
        (kept & (F.count(F.when(kept, 1)).over(later) == 0)).alias("wins"),
    )


def exposures(impressions: DataFrame) -> DataFrame:
    """Per day and article: when it was first shown, and how often and to how many readers."""
    labelled = F.col("clicks").isNotNull()
    shown = impressions.select("day", "time", labelled.alias("labelled"), F.explode("candidates").alias("news_id"))
    showings = shown.groupBy("day", "news_id").agg(
        F.min("time").alias("first_shown_at"),
        F.count("*").alias("shown"),
        F.count_if("labelled").alias("labelled"),
    )
    by_reader = (
        impressions.where(labelled)
        .groupBy("day", "user_id")
        .agg(
            F.array_distinct(F.flatten(F.collect_list("candidates"))).alias("seen"),
            F.flatten(F.collect_list("clicks")).alias("clicked"),
        )
        .select("day", "clicked", F.explode("seen").alias("news_id"))
        .select(
            "day",
            "news_id",
            (F.size("clicked") - F.size(F.array_remove("clicked", F.col("news_id")))).alias("clicks"),
        )
    )
    reach = by_reader.groupBy("day", "news_id").agg(
        F.sum("clicks").alias("clicks"),
        F.count("*").alias("readers"),
        F.count_if(F.col("clicks") > 0).alias("clickers"),
    )
    return showings.join(reach, ["day", "news_id"], "left").fillna(0, ["clicks", "readers", "clickers"])
