"""`evenfeed ingest --dry-run`: how each file would be read. It starts no Spark, and writes nothing."""

from collections.abc import Sequence
from pathlib import Path

from evenfeed.cli.output import say, show
from evenfeed.jobs.config import settings_file, workspace
from evenfeed.jobs.config.settings import Settings
from evenfeed.jobs.ingest.formats import staging
from evenfeed.jobs.ingest.formats.language import NOT_ENGLISH
from evenfeed.jobs.ingest.formats.staging import Delivery
from evenfeed.jobs.ingest.job import data_files
from evenfeed.lake.errors import EvenfeedError

_KINDS = {
    "behaviors": "impressions with their histories, as in MIND",
    "events": "articles shown",
    "clicks": "clicks",
    "views": "page views",
    "news": "articles",
}
_CELL = 60


def preview(home: Path, overrides: Sequence[str], paths: Sequence[Path]) -> None:
    home, known = home.expanduser().resolve(), {}
    if workspace.exists(home):
        opened = workspace.Workspace.open(home, overrides)
        settings = opened.settings
        known = {row["delivery"]: row["source"] for row in opened.lake.read("deliveries").to_pylist() if row["lines"]}
    else:
        settings = settings_file.load(home / workspace.SETTINGS_FILE, overrides)
    problems = []
    for source in data_files(paths, home / "lake"):
        try:
            delivery = staging.examine(source, settings)
        except EvenfeedError as error:
            problems.append(str(error))
        else:
            _describe(delivery, settings, known.get(delivery.id))
    if problems:
        raise EvenfeedError("\n".join(problems))
    say("Nothing was stored. The values themselves are checked at ingest.")


def _describe(delivery: Delivery, settings: Settings, delivered_as: str | None) -> None:
    layout = delivery.layout
    order = {None: "", True: "day first, ", False: "month first, "}[delivery.day_first]
    facts = {
        "holds": _KINDS[delivery.kind],
        "format": layout.form,
        "lines": f"{delivery.lines}, of which {delivery.malformed} malformed",
        "columns": ", ".join(f"{column} = {layout.names[at]}" for column, at in layout.places.items()),
        "not read": ", ".join(layout.unused),
        "times": f"{order}in {settings.timezone} unless they name a zone",
        "sentiment": _sentiment(delivery) if delivery.kind == "news" else "",
        "delivery": delivery.id + (f", delivered before as {delivered_as}" if delivered_as else ""),
    }
    say(str(delivery.source))
    for name, fact in facts.items():
        if fact:
            say(f"  {name + ':':<11}{fact}")
    sample = delivery.sample.drop_columns("text" if any(delivery.sample["fault"].to_pylist()) else ["text", "fault"])
    cells = ([str(value or "") for value in row.values()] for row in sample.to_pylist())
    show(sample.column_names, ([text if len(text) <= _CELL else text[:_CELL] + "…" for text in row] for row in cells))
    say("")


def _sentiment(delivery: Delivery) -> str:
    if delivery.layout.places.keys() & {"sentiment", "sentiment_label"}:
        return "the file's own"
    if delivery.language == NOT_ENGLISH:
        return "none, since the titles do not look English. Use a multilingual encoder, or add a column `sentiment`"
    return "VADER's, for the titles in English only"
