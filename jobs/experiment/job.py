"""Running a study: every variant under every seed, then its Parquet files and its page."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from evenfeed.jobs import progress
from evenfeed.jobs.arrays import Impressions
from evenfeed.jobs.experiment import charts, logs, trials
from evenfeed.jobs.experiment.results import Results
from evenfeed.jobs.experiment.study import Study, Variant
from evenfeed.jobs.report.pages import render
from evenfeed.jobs.settings import Settings
from evenfeed.jobs.workspace import Workspace
from evenfeed.lake import files
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.zoo import NETWORKS

# A network learns from all of the earlier days, unless the study or its user says otherwise.
_UNLIMITED = ["train.window_days=3650", "train.max_clicks=1000000000"]


def experiment(
    workspace: Workspace,
    overrides: Sequence[str],
    file: Path,
    plan: Study,
    paths: Sequence[Path],
    seeds: int,
    test_days: int | None,
    out: Path,
) -> dict[str, pa.Table]:
    """Write the study's tables and page into `out`, and return the tables. Seeds count up from the setting `seed`."""
    variants = [(one, _settings(workspace, overrides, file, plan, one)) for one in plan.variants]
    out.mkdir(parents=True, exist_ok=True)
    with workspace.lake.in_use():
        data = logs.prepare(workspace, paths, test_days)
        shown = Impressions.of(data.tested, data.articles, workspace.settings.samples.history)
        results = Results(plan, shown.reader)
        # Seeds come first, because each draws its own negatives.
        runs = [(number, *pair) for number in range(seeds) for pair in variants]
        for number, variant, settings in progress.track(runs, file.stem, len(runs)):
            seed = settings.seed + number
            outcome = trials.run(data, shown, variant, settings.model_copy(update={"seed": seed}))
            results.add(variant.name, seed, outcome.figures, outcome.notes)

    simulated = bool(pc.any(data.articles["simulated"]).as_py())
    tables = results.tables(simulated)
    for table, rows in tables.items():
        with files.replacing(out / f"{table}.parquet") as draft:
            pq.write_table(rows, draft)
    figures = {(row["variant"], row["metric"]): row for row in tables["results"].to_pylist()}
    page = render(
        "study.html",
        title=plan.title or file.stem,
        study=plan,
        logs=data,
        readers=int(shown.reader.max()) + 1,
        seeds=seeds,
        simulated=simulated,
        overrides=[one for one in overrides if not one.strip().startswith(("airflow.", "spark."))],
        results=results,
        figures=figures,
        claims=tables["claims"].to_pylist(),
        charts=charts.charts(plan.variants, figures, results.baseline),
        metrics=charts.LABELS,
    )
    files.write_text(out / "index.html", page)
    return tables


def _settings(workspace: Workspace, overrides: Sequence[str], file: Path, plan: Study, variant: Variant) -> Settings:
    """The workspace's file, under the study's settings, under the user's overrides, under the variant's own."""
    shared = [*_UNLIMITED, *plan.set] if variant.ranker in NETWORKS else []
    for override in [*plan.set, *variant.overrides]:
        if override.strip().startswith(("timezone", "input.", "columns.", "quality.", "spark.")):
            raise EvenfeedError(f"{file}: every variant reads the same logs, so give {override} with --set instead.")
    try:
        return Workspace.open(workspace.home, [*shared, *overrides, *variant.overrides]).settings
    except EvenfeedError as error:
        raise EvenfeedError(f"{file}: variant {variant.name!r}: {error}") from None
