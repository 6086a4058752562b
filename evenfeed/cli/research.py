"""The commands that try models on logs, and leave the workspace's tables as they are."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from evenfeed.cli import options
from evenfeed.cli.options import DEFAULT_HOME, Format, Home, OutputFormat, Overrides
from evenfeed.cli.output import say, show, show_tables
from evenfeed.lake.errors import EvenfeedError

log = logging.getLogger(__name__)
app = typer.Typer()


@app.command()
def experiment(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="A built-in study, or your own .toml file. Omit it to list them."),
    ] = None,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH...", help="Logs and articles. Default: landing/.")
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="How many times each variant is trained.")] = 3,
    test_days: Annotated[
        int | None, typer.Option(min=1, help="Test on the last so many days. Default: a dev folder, or else 1.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", file_okay=False, help="For the results. Default: experiments/NAME in the workspace."
        ),
    ] = None,
    form: OutputFormat = Format.TABLE,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Compare rankers on some logs, and judge the papers' claims. Run it again to resume."""
    from evenfeed.jobs.experiment import study

    if name is None:
        listed = ([key, study.read(path).title, str(path)] for key, path in study.built_in().items())
        show(["study", "compares", "file"], listed, form)
        return
    file = study.find(name)
    plan = study.read(file)
    _require_output(out, paths or [home / "landing"])

    from evenfeed.jobs.experiment.job import experiment

    workspace = options.workspace(home, overrides, create=bool(paths))
    out = out or workspace.experiments / file.stem
    tables = experiment(workspace, overrides or [], file, plan, paths or [workspace.landing], seeds, test_days, out)
    if form is not Format.TABLE:
        show_tables([tables["results"]], form)
        log.info("%s", out / "index.html")
        return
    cells = {
        (row["variant"], row["metric"]): f"{row['value']:.4f}"
        + ("" if row["high"] is None else f" ± {row['high'] - row['value']:.4f}")
        for row in tables["results"].to_pylist()
    }
    columns = ["auc", "mrr", "ndcg@10", "senti@10"]
    show(["variant", *columns], ([one.name, *(cells[one.name, key] for key in columns)] for one in plan.variants))
    say(f"± is a 95% interval over readers{f' and {seeds} seeds' if seeds > 1 else ' only, since there is one seed'}.")
    if verdicts := {row["claim"]: row["verdict"] for row in tables["claims"].to_pylist()}:
        say("")
        show(["claim", "verdict"], verdicts.items())
    simulated = "These figures come from simulated logs. " * tables["results"]["simulated"][0].as_py()
    say(f"\n{simulated}Tables and plots: {out / 'index.html'}")


@app.command()
def predict(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Impressions, and any articles that the workspace lacks.")
    ],
    model: Annotated[str | None, typer.Option(metavar="VERSION", help="Default: the champion.")] = None,
    ranker: Annotated[
        str, typer.Option(metavar="NAME", help='"served", "unbalanced" or one of the version\'s networks.')
    ] = "served",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", dir_okay=False, help="Write the rows to a .parquet file.")
    ] = None,
    submission: Annotated[
        Path | None,
        typer.Option(metavar="FILE", dir_okay=False, help="Write MIND's leaderboard file, as .zip or .txt."),
    ] = None,
    metrics: Annotated[bool, typer.Option("--metrics", help="Print the figures in place of the rows.")] = False,
    form: OutputFormat = Format.TABLE,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Rank impressions with a saved model. Prints a row for each candidate, or the figures if it writes a file."""
    _require_output(out, paths, ".parquet")
    _require_output(submission, paths, ".zip", ".txt")
    workspace = options.workspace(home, overrides)

    from evenfeed.jobs.evaluation import predict as job
    from evenfeed.jobs.evaluation import submission as leaderboard

    version = job.choose(workspace, model, ranker)
    source = submission and leaderboard.source_of(workspace, paths)
    ranked = job.predict(workspace, paths, version, ranker)
    log.info("Ranked %d impressions with %s", len(ranked), version)
    if submission and source:
        leaderboard.write(workspace, source, ranked, submission)
    if out:
        job.write(ranked, out)
    if metrics or out or submission:
        columns = ["segment", "metric", "value", "stderr", "n"]
        show(columns, ([row[key] for key in columns] for row in job.metric_rows(workspace, ranked, version)), form)
    else:
        show_tables(job.candidates(ranked), form)


def _require_output(path: Path | None, inputs: list[Path], *endings: str) -> None:
    """Checked first, so that no work is lost to a wrong name and no input to a slip."""
    if not path:
        return
    if endings and path.suffix.lower() not in endings:
        raise EvenfeedError(f"The name {path} must end in {' or '.join(endings)}.")
    if any(path.resolve().is_relative_to(one.expanduser().resolve()) for one in inputs):
        raise EvenfeedError(f"{path} is among the files to read. Write it somewhere else.")
