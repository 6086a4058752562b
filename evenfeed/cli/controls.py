"""The commands that override the pipeline's own choices."""

import getpass
from typing import Annotated

import typer

from evenfeed.cli import options
from evenfeed.cli.options import DEFAULT_HOME, Format, Home, OutputFormat, Overrides
from evenfeed.cli.output import say, show
from evenfeed.lake.errors import EvenfeedError

app = typer.Typer()
models = typer.Typer(help="List the model versions, and choose which one serves.", no_args_is_help=True)
app.add_typer(models, name="models")

_REPUBLISH = "The next refresh or night uses it. To republish the current lists with it now, run `evenfeed score`."


@models.command("list")
def list_versions(form: OutputFormat = Format.TABLE, home: Home = DEFAULT_HOME, overrides: Overrides = None) -> None:
    """Show every version, with the decision on it."""
    from evenfeed.jobs.admin import controls

    columns = ["version", "status", "networks", "strength", "auc", "gain", "promoted", "reason"]
    found = controls.versions(options.workspace(home, overrides).lake)
    show(columns, ([row[column] for column in columns] for row in found), form)


@models.command()
def pin(
    version: Annotated[str | None, typer.Argument(metavar="[VERSION]", help="Default: the champion.")] = None,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Make a version the champion until `models unpin`."""
    from evenfeed.jobs.admin import controls

    say(f"Pinned {controls.pin(options.workspace(home, overrides).lake, version, getpass.getuser())}. {_REPUBLISH}")


@models.command()
def unpin(home: Home = DEFAULT_HOME, overrides: Overrides = None) -> None:
    """Let challengers replace the champion again."""
    from evenfeed.jobs.admin import controls

    champion = controls.unpin(options.workspace(home, overrides).lake, getpass.getuser())
    say(f"{champion} serves until a challenger is promoted.")


@models.command()
def rollback(home: Home = DEFAULT_HOME, overrides: Overrides = None) -> None:
    """Return to the champion before the present one."""
    from evenfeed.jobs.admin import controls

    say(
        f"The champion is {controls.rollback(options.workspace(home, overrides).lake, getpass.getuser())}. {_REPUBLISH}"
    )


@app.command()
def block(
    news_ids: Annotated[list[str], typer.Argument(metavar="NEWS_ID...", help="The articles.")],
    undo: Annotated[bool, typer.Option("--undo", help="Allow the articles again.")] = False,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Take articles out of the current lists at once, and keep them out of all later ones."""
    from evenfeed.jobs.admin import controls

    news_ids = [news_id.strip() for news_id in news_ids]
    (controls.unblock if undo else controls.block)(options.workspace(home, overrides), news_ids, getpass.getuser())
    say(f"{'Allowed' if undo else 'Blocked'} {', '.join(news_ids)}.")


# A negative tone looks like an option.
@app.command(context_settings={"ignore_unknown_options": True})
def tone(
    news_id: Annotated[str, typer.Argument(metavar="NEWS_ID", help="The article.")],
    value: Annotated[str | None, typer.Argument(metavar="TONE", help="From -1 (dark) to 1 (bright).")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Go back to the estimate.")] = False,
    home: Home = DEFAULT_HOME,
    overrides: Overrides = None,
) -> None:
    """Correct a headline's tone, from the next publication on."""
    from evenfeed.jobs.admin import controls

    if undo == (value is not None):
        raise EvenfeedError("Give either a tone, as in `evenfeed tone N123 -0.8`, or --undo.")
    try:
        number = None if value is None else float(value.translate(str.maketrans(",\u2212", ".-")))
    except ValueError:
        raise EvenfeedError(f"{value!r} is not a number from -1 to 1. Nothing was changed.") from None
    title = controls.correct_tone(options.workspace(home, overrides), news_id.strip(), number, getpass.getuser())
    corrected = "is no longer corrected" if number is None else f"is {number:+g}"
    say(f'The tone of "{title}" {corrected} from the next publication. To publish now, run `evenfeed score`.')
