"""The report's charts, as SVG to put in the page. Each is as wide as a phone, and none relies on colour alone."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from evenfeed.jobs.report.facts import Facts, Row
from evenfeed.jobs.report.pages import BLUE, GREEN, GREY, INK, ORANGE, chart

NAMES = {
    "served": "As published",
    "unbalanced": "Before balancing",
    "refreshed": "If refreshed",
    "most_read": "Most read",
    "popular": "Best click rate",
    "random": "Random",
}
SEGMENTS = {"negative": "Dark mood", "positive": "Cheerful mood", "cold": "No history"}

_LOOKS: dict[str, dict[str, Any]] = {
    "served": {"color": BLUE, "marker": "o", "linestyle": "-"},
    "unbalanced": {"color": ORANGE, "marker": "s", "linestyle": "--", "markerfacecolor": "white"},
    "refreshed": {"color": BLUE, "marker": "o", "linestyle": ":", "markerfacecolor": "white"},
    "most_read": {"color": INK, "marker": "*", "linestyle": "-", "linewidth": 1},
    "popular": {"color": GREY, "marker": "^", "linestyle": "-."},
    "random": {"color": GREY, "marker": "x", "linestyle": ":"},
}
_NETWORK_MARKERS = "DvPh"
_LIST_RANKERS = ["served", "refreshed", "most_read"]
# A mean of fewer readers or showings than this is mostly noise, and is left out.
_FEWEST_READERS, _FEWEST_SHOWINGS = 5, 50

Draw = Callable[..., bool]
"""Takes the axes and the facts. Returns False if there is nothing to draw."""


def _margins(rows: Sequence[Row]) -> list[float]:
    return [1.96 * (row["stderr"] or 0) for row in rows]


def _look(facts: Facts, ranker: str) -> dict[str, Any]:
    networks = [name for name in facts.rankers if name not in _LOOKS]
    if ranker in _LOOKS:
        return _LOOKS[ranker]
    marker = _NETWORK_MARKERS[networks.index(ranker) % len(_NETWORK_MARKERS)]
    return {"color": GREEN, "marker": marker, "linestyle": "-", "linewidth": 0.7, "markersize": 4}


def _legend(axes: Axes) -> None:
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2, borderaxespad=0.2)


def _by_ranker(metric: str, axes: Axes, facts: Facts) -> bool:
    rows = [row for name in facts.rankers if (row := facts.metrics[name, "all", metric])["value"] is not None]
    for place, (row, margin) in enumerate(zip(rows, _margins(rows), strict=True)):
        axes.errorbar(row["value"], place, xerr=margin, **_look(facts, row["ranker"]) | {"markersize": 6})
        axes.annotate(f"{row['value']:.3f}", (row["value"], place), (0, 6), textcoords="offset points", ha="center")
    axes.set_yticks(range(len(rows)), [NAMES.get(row["ranker"], row["ranker"]) for row in rows])
    axes.set_ylim(len(rows) - 0.5, -0.8)
    axes.margins(x=0.12)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.grid(axis="x")
    return bool(rows)


def _trend(metric: str, axes: Axes, facts: Facts) -> bool:
    days = sorted({row["day"] for row in facts.trend if row["metric"] == metric})
    for ranker in reversed(_LIST_RANKERS if metric == "list_recall" else facts.rankers or list(_LOOKS)):
        rows = [row for row in facts.trend if (row["ranker"], row["metric"]) == (ranker, metric)]
        x, y = [row["day"].toordinal() for row in rows], [row["value"] for row in rows]
        axes.plot(x, y, label=NAMES.get(ranker, ranker), **_look(facts, ranker))
        if ranker == "served":
            low, high = ([v + sign * m for v, m in zip(y, _margins(rows), strict=True)] for sign in (-1, 1))
            axes.fill_between(x, low, high, color=BLUE, alpha=0.12, linewidth=0)
    marked = days[:: -(len(days) // 5 + 1)]
    axes.set_xticks([day.toordinal() for day in marked], [f"{day.day} {day:%b}" for day in marked])
    if metric == "list_recall":
        axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid(axis="y")
    axes.legend(loc="lower center", bbox_to_anchor=(0.45, 1), ncols=2, borderaxespad=0.2, reverse=True)
    return len(days) > 1


def _curve(axes: Axes, facts: Facts) -> bool:
    if not facts.lists or not facts.curve:
        return False
    x, y = ([point[name] for point in facts.curve] for name in ("dark_share", "ndcg_loss"))
    axes.errorbar(x, y, yerr=_margins(facts.curve), color=GREY, ecolor="#d3d7de", marker=".")
    axes.plot(
        x[0], y[0], label="No balancing", **_LOOKS["unbalanced"] | {"linestyle": "", "markersize": 7, "zorder": 3}
    )
    tonight = next((point["dark_share"], point["ndcg_loss"]) for point in facts.curve if point["chosen"])
    axes.plot(*tonight, label="Tonight", **_LOOKS["served"] | {"linestyle": "", "markersize": 9, "zorder": 3})
    axes.axhline(facts.lists.budget, color=INK, linestyle=":", linewidth=1, label="Budget")
    axes.set(xlabel="Dark headlines in dark readers' lists", ylabel="Predicted clicks given up")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.set_xlim(0, 1.1 * max(x))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend(loc="lower center", bbox_to_anchor=(0.42, 1), ncols=3, columnspacing=0.8, handletextpad=0.3)
    return True


def _series(facts: Facts, name: str, series: str = "all", fewest: int = 1) -> list[Row]:
    return [row for row in facts.distributions if (row["name"], row["series"]) == (name, series) and row["n"] >= fewest]


def _mood_and_tone(axes: Axes, facts: Facts) -> bool:
    for ranker in ("unbalanced", "served"):
        rows = _series(facts, "list_tone", ranker, _FEWEST_READERS)
        x, y = ([row[name] for row in rows] for name in ("bin", "value"))
        axes.errorbar(x, y, yerr=_margins(rows), label=NAMES[ranker], **_LOOKS[ranker])
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.set(xlabel="Reader's mood, from dark to bright", ylabel="Tone of the list")
    _legend(axes)
    return bool(rows)


def _segments(axes: Axes, facts: Facts) -> bool:
    segments = [segment for segment in SEGMENTS if ("served", segment, "tone") in facts.list_metrics]
    for shift, ranker, fill in (
        (-0.2, "unbalanced", {"color": "white", "hatch": "////"}),
        (0.2, "served", {"color": BLUE}),
    ):
        tones = [facts.list_metrics.get((ranker, segment, "tone"), 0) for segment in segments]
        places = [place + shift for place in range(len(segments))]
        bars = axes.bar(places, tones, 0.38, label=NAMES[ranker], edgecolor=_LOOKS[ranker]["color"], **fill)
        axes.bar_label(bars, [f"{tone:+z.2f}" for tone in tones], padding=2)
    axes.set_xticks(range(len(segments)), [SEGMENTS[segment].replace(" ", "\n") for segment in segments])
    axes.axhline(0, color=GREY, linewidth=0.8)
    axes.use_sticky_edges = False
    axes.margins(y=0.15)
    axes.set_ylabel("Tone of the list")
    _legend(axes)
    return bool(segments)


def _bars(name: str, width: float, x: str, y: str, axes: Axes, facts: Facts) -> bool:
    rows = _series(facts, name, fewest=_FEWEST_SHOWINGS if name == "click_rate" else 1)
    margins = _margins(rows) if name == "click_rate" else None
    axes.bar([row["bin"] for row in rows], [row["value"] for row in rows], 0.85 * width, yerr=margins, color=GREY)
    axes.set(xlim=(-1.1, 1.1), xlabel=f"{x}, from dark to bright", ylabel=y)
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter("{x:.0%}" if axes.get_ylim()[1] > 0.3 else "{x:.1%}")
    axes.grid(axis="y")
    return bool(rows)


_CHARTS: dict[str, Draw] = {
    "mood-and-tone": _mood_and_tone,
    "segments": _segments,
    "curve": _curve,
    **{metric: partial(_by_ranker, metric) for metric in ("auc", "ndcg@10", "senti@10")},
    **{f"trend-{metric}": partial(_trend, metric) for metric in ("list_recall", "auc", "ndcg@10", "senti@10")},
    "article-sentiment": partial(_bars, "article_sentiment", 0.2, "Headline's tone", "Share of articles"),
    "reader-mood": partial(_bars, "reader_mood", 0.1, "Reader's mood", "Share of readers"),
    "click-rate": partial(_bars, "click_rate", 0.2, "Headline's tone", "Clicks for each time shown"),
}


def charts(facts: Facts) -> dict[str, Markup]:
    """By name, those that have something to show. Their text is all ours: no headline or id is in a chart."""
    return {name: svg for name, draw in _CHARTS.items() if (svg := chart(name, partial(draw, facts=facts)))}
