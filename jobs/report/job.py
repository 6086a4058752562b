"""The report step: one self-contained HTML file for a night, from the lake's tables."""

from datetime import date
from pathlib import Path
from typing import Any

import jinja2
import pyarrow.compute as pc

from evenfeed.jobs import gate
from evenfeed.jobs.workspace import ONE_DAY, Workspace
from evenfeed.lake import files, steps

_RANKERS = ["served", "unbalanced", "popular", "random"]


def report(workspace: Workspace, day: date) -> Path:
    path = workspace.reports / f"{day}.html"

    def work() -> steps.Result:
        pages = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
        )
        files.write_text(path, pages.get_template("night.html").render(_facts(workspace, day)))
        return {}

    steps.run(workspace.lake, "report", day, work, inputs={}, force=True)
    return path


def _facts(workspace: Workspace, day: date) -> dict[str, Any]:
    lake = workspace.lake
    rows = lake.read("metrics", [day]).to_pylist()
    models = sorted({row["ranker"] for row in rows} - set(_RANKERS))
    return {
        "day": day,
        "tomorrow": day + ONE_DAY,
        "simulated": pc.any(lake.read("articles", columns=["simulated"])["simulated"]).as_py(),
        "verdict": gate.require_checked(workspace, day),
        "lists": steps.result(lake, "score", day),
        "backtest": steps.result(lake, "backtest", day),
        "metrics": {(row["ranker"], row["segment"], row["metric"]): row for row in rows},
        "rankers": [*_RANKERS[:2], *models, *_RANKERS[2:]],
        "quality": lake.read("quality", [day]).to_pylist(),
        "promotions": lake.read("promotions", [day]).to_pylist(),
        "steps": [row for row in steps.records(lake, day).values() if row["step"] != "report"],
    }
