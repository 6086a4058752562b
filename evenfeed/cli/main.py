"""The entry point: gathers the commands, and turns a user's mistake into a message."""

import atexit
import gc
import logging
import os
import sys

import typer

from evenfeed.cli import controls, demo, editors, explore, keeping, operate, pipeline, research
from evenfeed.cli.output import printable
from evenfeed.lake import disk
from evenfeed.lake.errors import EvenfeedError
from evenfeed.models.errors import ModelError

app = typer.Typer(
    help="Nightly news recommendation that does not echo each reader's mood.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (pipeline, operate, explore, research, editors, controls, keeping, demo):
    app.add_typer(group.app)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, because a progress bar stands in for it while it shows.
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print(prefix + printable(record.getMessage()), file=sys.stderr)


def _skip_last_collections() -> None:
    """They would take most of a second. But Triton, which `transformers` imports, reports what is left as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()


def main() -> None:
    disk.create_privately()
    gc.set_threshold(20_000, 10, 1000)  # full collections while the libraries load would take a second
    atexit.register(_skip_last_collections)
    log = logging.getLogger("evenfeed")
    log.handlers, log.propagate = [_Messages()], False
    log.setLevel(logging.INFO)
    try:
        app()
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (EvenfeedError, ModelError) as error:
        sys.exit(f"Error: {printable(str(error))}")
    except Exception as error:
        from evenfeed.lake.integrity import explain

        if not (cause := explain(error)) and not isinstance(error, OSError):
            raise
        sys.exit(f"Error: {printable(str(cause or error))}")
