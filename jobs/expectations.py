"""What a good day looks like, and Great Expectations' verdict on a day's profile."""

import os
from dataclasses import asdict, dataclass
from typing import Any

from evenfeed.jobs.profile import Profile
from evenfeed.jobs.settings import Quality


@dataclass(frozen=True)
class Expectation:
    expectation: str
    """The name of the figure in the profile."""
    minimum: float | None = None
    maximum: float | None = None
    severity: str = "critical"


def expectations(limits: Quality) -> list[Expectation]:
    change = limits.max_click_rate_change
    return [
        Expectation("impressions", minimum=limits.min_impressions),
        Expectation("volume_drop", minimum=limits.min_volume_ratio),
        Expectation("volume_rise", maximum=limits.max_volume_ratio, severity="warning"),
        Expectation("reject_share", maximum=limits.max_reject_share),
        Expectation("duplicate_share", maximum=limits.max_duplicate_share),
        Expectation("labelled_share", minimum=1, severity="warning"),
        Expectation("click_rate", limits.min_click_rate, limits.max_click_rate),
        Expectation("click_rate_change", 1 / change, change),
        Expectation("unknown_shown_share", maximum=limits.max_unknown_share),
        Expectation("unknown_clicked_share", maximum=limits.max_unknown_share),
        Expectation("empty_title_share", maximum=limits.max_empty_title_share),
        Expectation("unscored_share", maximum=limits.max_unscored_share),
        Expectation("sentiment_min", minimum=-1),
        Expectation("sentiment_max", maximum=1),
        Expectation("sentiment_drift", -limits.max_sentiment_drift, limits.max_sentiment_drift),
    ]


def validate(profile: Profile, limits: Quality) -> list[dict[str, Any]]:
    """Rows of the `quality` table, one for each expectation that has a figure to judge."""
    os.environ["GX_ANALYTICS_ENABLED"] = "false"
    import great_expectations as gx
    import pandas as pd

    applicable = [one for one in expectations(limits) if profile[one.expectation] is not None]
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    # The profile has one row, so a column's maximum is its value. Unlike a row check, this fails on a NaN.
    suite = gx.ExpectationSuite(
        name="day",
        expectations=[
            gx.expectations.ExpectColumnMaxToBeBetween(
                column=one.expectation, min_value=one.minimum, max_value=one.maximum, severity=one.severity
            )
            for one in applicable
        ],
    )
    batch = context.data_sources.pandas_default.read_dataframe(pd.DataFrame([profile], dtype=float))
    passed = {result.expectation_config.kwargs["column"]: result.success for result in batch.validate(suite).results}
    return [
        asdict(one) | {"passed": bool(passed.get(one.expectation)), "observed": profile[one.expectation]}
        for one in applicable
    ]


def describe(row: dict[str, Any]) -> str:
    """A row of `quality` in words."""
    limits = [
        f"{word} {row[key]:g}"
        for word, key in (("at least", "minimum"), ("at most", "maximum"))
        if row[key] is not None
    ]
    return f"{row['expectation']} is {row['observed']:.4g}, expected {' and '.join(limits)}"
