"""The commands for running unattended."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from evenfeed.cli import options
from evenfeed.cli.options import DEFAULT_HOME, Home, Overrides
from evenfeed.cli.output import say

if TYPE_CHECKING:
    from evenfeed.cli.airflow_api import Api
    from evenfeed.cli.processes import Processes

app = typer.Typer()

PORT = 8080
Port = Annotated[
    int | None,
    typer.Option("--port", min=0, max=65535, metavar="PORT", help=f"The UI's port, or 0 for any. Default: {PORT}."),
]


@app.command()
def up(
    port: Port = None,
    database: Annotated[
        str | None,
        typer.Option(envvar="EVENFEED_DATABASE", metavar="URL", help="Airflow's database. Default: SQLite."),
    ] = None,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Run Airflow on this machine with the DAGs loaded, until Ctrl-C."""
    from evenfeed.cli.airflow_local import running

    workspace = options.workspace(home, overrides, create=True)
    port = PORT if port is None else port
    with suppress(KeyboardInterrupt), running(workspace, overrides or [], port, database) as (api, processes):
        say(f"Each night reads {workspace.landing}")
        stay_up(api, processes)


def print_login(api: "Api") -> None:
    from evenfeed.cli.airflow_api import USER

    say(f"Airflow: {api.url}  user: {USER}  password: {api.password}")


def stay_up(api: "Api", processes: "Processes") -> None:
    with suppress(KeyboardInterrupt):
        print_login(api)
        say("Ctrl-C stops it.")
        processes.wait_until(lambda: False, "Ctrl-C")


@app.command()
def status(home: Home = DEFAULT_HOME, overrides: Overrides = None) -> None:
    """Exit with 1 if the lists are stale. For a monitor outside Airflow, which also catches Airflow being down."""
    from evenfeed.jobs.data.published import refreshed_at
    from evenfeed.jobs.schedule import calendar

    workspace = options.workspace(home, overrides)
    say(f"The lists are for {calendar.require_fresh(workspace, calendar.due_night(workspace, datetime.now(UTC)))}.")
    if moment := refreshed_at(workspace):
        say(f"They were refreshed as of {moment:%Y-%m-%d %H:%M} UTC.")
