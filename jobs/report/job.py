"""The report step: one self-contained HTML file for a night, and the index over nights."""

from datetime import date
from pathlib import Path

from evenfeed.jobs.config.workspace import Workspace, on_snapshot
from evenfeed.jobs.data.results import REPORT, Reported
from evenfeed.jobs.report.diversity import measure_diversity
from evenfeed.jobs.report.facts import gather
from evenfeed.jobs.report.pages import render
from evenfeed.lake import files


def report(workspace: Workspace, day: date) -> Path:
    """Measure the night's lists, write its report and the index, and return the report's path."""
    path = _write_page(workspace, day)
    write_index(workspace)
    return path


@on_snapshot
def _write_page(workspace: Workspace, day: date) -> Path:
    path = workspace.reports / f"{day}.html"
    measure_diversity(workspace, day)

    def work() -> Reported:
        from evenfeed.jobs.report import charts

        facts = gather(workspace, day)
        names = {"names": charts.NAMES, "segments": charts.SEGMENTS}
        files.write_text(path, render("night.html", night=facts, charts=charts.charts(facts), **names))
        return Reported(
            logs=facts.backtest.logs if facts.backtest else None,
            simulated=facts.simulated,
            passed=facts.verdict.passed,
            retraining=facts.retraining,
            readers=facts.lists.readers if facts.lists else None,
            dark_removed=facts.dark_removed,
            auc=facts.metrics.get(("served", "all", "auc"), {}).get("value"),
        )

    REPORT.run(workspace.lake, day, work, inputs={}, force=True)
    return path


def write_index(workspace: Workspace) -> None:
    lake = workspace.lake
    with lake.lock("report-index"):
        done = [(day, REPORT.result(lake, day)) for day in reversed(lake.days("steps"))]
        nights = {day: summary for day, summary in done if summary and (workspace.reports / f"{day}.html").exists()}
        files.write_text(workspace.reports / "index.html", render("index.html", nights=nights))
