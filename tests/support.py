"""Small logs written by hand, and ways to look at a workspace."""

import contextlib
import io
import sys
from datetime import date, timedelta
from types import SimpleNamespace
from unittest import mock

from evenfeed.cli.main import main
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.sql import views

SMALL = [
    "train.title_encoder=words",
    "train.word_vectors=none",
    "spark.conf.spark.sql.shuffle.partitions=2",
    *(
        f"{model}.{setting}"
        for model in ("sentirec", "lstur")
        for setting in ("epochs=2", "pretraining_epochs=1", "word_size=16")
    ),
    "sentirec.heads=2",
    "sentirec.attention_size=16",
    "lstur.filters=16",
    "lstur.topic_size=16",
    "lstur.learning_rate=0.01",
    "lstur.batch_size=32",
]
DAYS = [date(2025, 3, 3) + timedelta(days=number) for number in range(5)]
FLAGS = [flag for setting in SMALL for flag in ("--set", setting)]
# Ingest keeps a tag that HTML does not define.
HOSTILE = '=<sale>Sale</sale> & "more" [red]\x1b[2J'


def reopen(workspace, *overrides):
    return Workspace.open(workspace.home, [*SMALL, *overrides])


def rows(workspace, sql, **parameters):
    return [tuple(row.values()) for row in views.query(workspace.lake, sql, parameters).to_pylist()]


def write(path, lines):
    """A tab-separated file of tuples, or of lines that are already text."""
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join((line if isinstance(line, str) else "\t".join(map(str, line))) + "\n" for line in lines)
    path.write_text(text, encoding="utf-8")
    return path


def article(news_id, title, category="news"):
    return (news_id, category, "", title, "", "", "", "")


def cli(*arguments):
    """Run the command in this process, which shares the tests' Spark session."""
    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = ["evenfeed", *map(str, arguments)]
    with mock.patch.object(sys, "argv", argv), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main()
        except SystemExit as stop:
            code = stop.code or 0
    if isinstance(code, str):
        return SimpleNamespace(code=1, out=out.getvalue(), err=err.getvalue() + code)
    return SimpleNamespace(code=code, out=out.getvalue(), err=err.getvalue())
