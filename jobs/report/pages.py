"""What every page shares: its templates, and charts as inline SVG."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BLUE, ORANGE, GREEN, GREY, INK = "#0072b2", "#d55e00", "#009e73", "#737b88", "#1c2330"

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=jinja2.StrictUndefined
)
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9.5,
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e3e6eb",
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "lines.markersize": 5,
}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(**values)


def chart(name: str, draw: Callable[["Axes"], object], width: float = 3.9, height: float = 3.1) -> Markup | None:
    """By default as wide as a phone. None if `draw` returns False, for nothing to show."""
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE | {"svg.hashsalt": name}):
        figure = Figure(figsize=(width, height), layout="constrained")
        if draw(figure.add_subplot()) is False:
            return None
        figure.savefig(
            svg := io.StringIO(), format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"])
        )
    return Markup("<svg" + svg.getvalue().partition("<svg")[2])
