"""Times as people write them, parsed by Spark. Its session is in UTC, whatever the machine's zone."""

from pyspark.sql import DataFrame

from evenfeed.jobs.ingest.parse import zones

FORMS = "2025-03-31 13:05:00, 2025-03-31T13:05:00+02:00, 3/31/2025 1:05:00 PM or seconds since 1970"

_MIND = r"^\d\d?/\d\d?/\d{4} \d\d?:\d\d:\d\d [AP]M$"
_EPOCH = r"^\d{9,19}(\.\d{1,18})?$"
_COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)T?(\d\d)(\d\d)(\d\d)?(Z?)$"
_CLOCK = r"[T ]\d\d?:\d\d:\d\d(\.\d{1,9})?"
_ZONE = r"(Z|[+-]\d\d(:?\d\d)?)"
_ISO = rf"^\d{{4}}-\d\d?-\d\d?{_CLOCK}{_ZONE}?$"
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
# Each rewrites some form towards 2025-3-31 1:05:00+02:00 PM. The second of a pair is an SQL expression.
_DATE_STEPS = [
    (r"[\s\u00a0\u202f]+", "' '"),
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", "''"),
    (r"^(\d{8}T?\d{4})(Z?)$", "'$100$2'"),
    (_COMPACT, "'$1-$2-$3 $4:$5:$6$7'"),
    (r"^(\d{4})[/.](\d\d?)[/.](\d\d?)", "'$1-$2-$3'"),
    (r"^(\d\d?[/.-](?:\d\d?|[A-Z]{3})[/.-])(\d\d)\b", "'$120$2'"),
    (r"^(\d\d?)[/.-](\d\d?)[/.-](\d{4}),?", "if(day_first, '$3-$2-$1', '$3-$1-$2')"),
    (r"^(\d\d?)(?:ST|ND|RD|TH)?[ -]([A-Z]{3})[A-Z]*\.?[ -](\d{4}),?", "'$3-$2-$1'"),
    (r"^([A-Z]{3})[A-Z]*\.? (\d\d?)(?:ST|ND|RD|TH)?,? (\d{4}),?", "'$3-$1-$2'"),
    (r"^([^T ]+(?:T-\d+)?[T ]\d\d?:\d\d)(?![:\d])", "'$1:00'"),
    (r"(:\d\d),(\d)", "'$1.$2'"),
    (r" ?(UTC|GMT)$", "'Z'"),
    (r" ?(?:UTC|GMT)?([+-]\d\d:?\d\d|Z)$", "'$1'"),
    (r" ?([AP])\.?M\.?(.*)$", "'$2 $1M'"),
    (r"([T ])12(:.*) AM$", "'$100$2'"),
    (r"([T ](?:0?\d|1[01]):.*) AM$", "'$1'"),
    (r"([T ](?:1[2-9]|2\d):.*) PM$", "'$1'"),
]


def parsed(frame: DataFrame, column: str, timezone: str, dates_too: bool = False) -> DataFrame:
    """Adds `<column>_at`: the instant that the text names, or null. The frame has the flag `day_first`."""
    mind = f"NOT day_first AND {column} RLIKE r'{_MIND}'"
    epoch = f"{column} RLIKE r'{_EPOCH}' AND {column} NOT RLIKE r'{_COMPACT}'"
    plain = f"upper({column})"
    for pattern, replacement in _DATE_STEPS:
        plain = f"regexp_replace({plain}, r'{pattern}', {replacement})"
    for index, month in enumerate(_MONTHS, start=1):
        plain = f"replace({plain}, '-{month}-', '-{index}-')"
    # The common forms skip the rewriting.
    frame = frame.selectExpr(
        "*",
        f"""CASE WHEN {mind} THEN NULL WHEN {column} RLIKE r'{_ISO}' THEN {column} WHEN {epoch} THEN NULL
            ELSE {plain} END AS plain""",
    )
    clock = """try_cast(replace(plain, ' PM', '') AS TIMESTAMP)
        + if(endswith(plain, ' PM'), INTERVAL 12 HOURS, INTERVAL 0 HOURS)"""
    # From 1973 to 5138 the size of the number tells seconds from milli-, micro- and nanoseconds.
    number = f"CAST({column} AS DECIMAL(25, 6))"
    scale = f"""CASE WHEN {number} < 1e11 THEN 1000000 WHEN {number} < 1e14 THEN 1000 WHEN {number} < 1e17 THEN 1
        ELSE 0.001 END"""
    local = rf"^\d{{4}}-\d\d?-\d\d?({_CLOCK}( PM)?){'?' if dates_too else ''}$"
    # `written` is the time as if it were in UTC, which it is unless it is `local`.
    written = f"""CASE
        WHEN local AND plain IS NOT NULL OR plain RLIKE r'{_ISO[:-2]}( PM)?$' THEN {clock}
        WHEN plain IS NOT NULL THEN NULL
        WHEN local THEN try_to_timestamp({column}, 'M/d/yyyy h:mm:ss a')
        ELSE timestamp_micros(try_cast({number} * {scale} AS BIGINT))
    END"""
    frame = frame.selectExpr("*", f"coalesce(plain RLIKE r'{local}', contains({column}, '/')) AS local")
    frame = frame.selectExpr("* EXCEPT (plain)", f"{written} AS written")
    instant = f"if(local, {zones.instant('written', timezone)}, written)"
    return frame.selectExpr("* EXCEPT (local, written)", f"{instant} AS {column}_at")
