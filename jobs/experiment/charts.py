"""A study's charts. Every point carries its 95% interval."""

import itertools
import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from evenfeed.jobs.experiment.results import Row
from evenfeed.jobs.experiment.study import Variant
from evenfeed.jobs.report.pages import BLUE, GREEN, GREY, INK, ORANGE, chart

LABELS = {
    "auc": "AUC",
    "mrr": "MRR",
    "ndcg@5": "nDCG@5",
    "ndcg@10": "nDCG@10",
    "senti_mrr": "Senti_MRR",
    "senti@5": "Senti@5",
    "senti@10": "Senti@10",
    "signed_senti@10": "Signed Senti@10",
}
_LOOKS: list[dict[str, Any]] = [
    {"color": BLUE, "marker": "o", "linestyle": "-"},
    {"color": ORANGE, "marker": "s", "linestyle": "--"},
    {"color": GREEN, "marker": "^", "linestyle": "-."},
    {"color": INK, "marker": "D", "linestyle": ":"},
]

Figures = dict[tuple[str, str], Row]
Sweeps = dict[str, list[Variant]]


def _points(variants: Sequence[Variant], figures: Figures, metric: str, gain: bool = False) -> list[list[float]]:
    """The values, and how far their intervals reach."""
    value, high = ("gain", "gain_high") if gain else ("value", "high")
    rows = [figures[one.name, metric] for one in variants]
    return [[row[value] for row in rows], [0 if row[high] is None else row[high] - row[value] for row in rows]]


def _dots(variants: list[Variant], figures: Figures, metric: str, gain: bool, axes: Axes) -> None:
    values, reach = _points(variants, figures, metric, gain)
    axes.errorbar(values, range(len(values)), xerr=reach, color=BLUE, marker="o", linestyle="")
    if gain:
        axes.axvline(0, color=INK, linewidth=0.8)
    axes.set_yticks(range(len(values)), [textwrap.fill(one.name, 20) for one in variants], fontsize=8.5)
    axes.set_ylim(len(values) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=3, borderaxespad=0.2, columnspacing=1)


def _lines(sweeps: Sweeps, figures: Figures, metric: str, axes: Axes) -> None:
    """The swept values are spaced evenly, since most sweeps grow by a factor and start at zero."""
    swept = sorted({one.at or 0 for points in sweeps.values() for one in points})
    for number, (name, points) in enumerate(sweeps.items()):
        places = [swept.index(one.at or 0) + 0.12 * (number - (len(sweeps) - 1) / 2) for one in points]
        axes.errorbar(places, *_points(points, figures, metric), label=name, elinewidth=0.8, **_LOOKS[number % 4])
    axes.set_xticks(range(len(swept)), [f"{at:g}" for at in swept], fontsize=8.5)
    axes.set(xlabel=points[0].setting, ylabel=LABELS[metric])
    axes.grid(axis="y")
    _legend(axes)


def _trade(sweeps: Sweeps, figures: Figures, axes: Axes) -> None:
    for (name, points), look in zip(sweeps.items(), itertools.cycle(_LOOKS)):
        x, across = _points(points, figures, "senti@10")
        y, up = _points(points, figures, "ndcg@10", gain=True)
        axes.errorbar(x, y, up, across, label=name, ecolor="#c9ced6", elinewidth=0.8, **look)
        for end, shift in ((0, 5), (-1, -12)):
            where = (x[end], y[end]), (3, shift)
            axes.annotate(f"{points[end].at:g}", *where, textcoords="offset points", color=look["color"], fontsize=8.5)
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="Echo of readers' moods (Senti@10)", ylabel="Change in nDCG@10")
    axes.set_xlim(left=0)
    _legend(axes)


def charts(variants: list[Variant], figures: Figures, baseline: str) -> list[tuple[str, Markup | None]]:
    """Draw the study's charts, each with its caption."""
    found = []
    if single := [one for one in variants if not one.sweep]:
        for caption, metric, gain in (
            ("Accuracy: AUC. Chance is 0.5.", "auc", False),
            (f"AUC less that of {baseline}, paired.", "auc", True),
            ("Echo: Senti@10. Lower is more diverse.", "senti@10", False),
        ):
            draw = partial(_dots, single, figures, metric, gain)
            found.append((caption, chart(caption, draw, height=0.8 + 0.3 * len(single))))
    by_setting: dict[str, Sweeps] = {}
    for one in variants:
        if one.sweep and one.setting:
            by_setting.setdefault(one.setting, {}).setdefault(one.sweep, []).append(one)
    if every := {name: points for sweeps in by_setting.values() for name, points in sweeps.items()}:
        caption = f"Accuracy against echo. The change is from {baseline}, paired. A sweep's ends bear their values."
        found.append((caption, chart(caption, partial(_trade, every, figures))))
    for (setting, sweeps), metric in itertools.product(by_setting.items(), ("auc", "senti@10")):
        caption = f"{LABELS[metric]} by {setting}."
        found.append((caption, chart(caption, partial(_lines, sweeps, figures, metric))))
    return found
