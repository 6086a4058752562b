"""`evenfeed query`, its ready queries, and the data dictionary."""

import csv
import io
import json
import re
import subprocess
import sys
import threading
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DAYS, HOSTILE, cli, rows

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.schemas import TABLES
from evenfeed.sql import engine, named, views

DICTIONARY = (Path(__file__).parents[2] / "docs/tables.md").read_text(encoding="utf-8")


def ask(site, name, **parameters):
    flags = [flag for key, value in parameters.items() for flag in ("-p", f"{key}={value}")]
    result = cli("query", name, *flags, "--format", "json", "--home", site.home)
    assert result.code == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("name", named.queries())
def test_every_ready_query_is_listed_and_runs_on_an_empty_lake(workspace, name):
    assert f"{name} " in cli("query").out
    assert f"`{name}`" in (Path(__file__).parents[2] / "docs/reports.md").read_text(encoding="utf-8")
    assert ask(workspace, name) == []


def test_ready_queries_agree_with_the_stored_figures(site):
    figure = "SELECT ranker, value FROM metrics WHERE day = $day AND segment = 'all' AND metric = $metric"
    for row in ask(site, "compare-rankers", a="sentirec", since=DAYS[2]):
        stored = dict(rows(site, figure, day=DAYS[2], metric=row["metric"]))
        assert (row["a"], row["gain"]) == pytest.approx((stored["sentirec"], stored["sentirec"] - stored["popular"]))
        assert 0 < row["margin"] < 0.1
    pooled = {row["ranker"]: row["auc"] for row in ask(site, "accuracy", since=DAYS[2])}
    assert pooled == pytest.approx(dict(rows(site, figure, day=DAYS[2], metric="auc")))
    by_tone = ask(site, "click-rate-by-tone", showings=1)
    known = "SELECT count(*) FROM (SELECT unnest(clicks) AS news_id FROM impressions) JOIN articles USING (news_id)"
    assert [(sum(row["clicks"] for row in by_tone),)] == rows(site, known)
    exposed = ask(site, "most-exposed", limit=10_000, day=DAYS[2])
    assert sum(row["share_of_lists"] for row in exposed) == pytest.approx(10)
    bubble = ask(site, "negative-bubble", limit=3)
    assert len(bubble) == 3 and all(row["mood"] <= -0.2 and row["clicks"] >= 5 for row in bubble)
    assert [(row["day"], row["expectation"]) for row in ask(site, "why-blocked")] == [(str(DAYS[2]), "labelled_share")]
    balance = [row for row in ask(site, "balance-by-segment", since=DAYS[3]) if row["segment"] == "negative"]
    assert balance[0]["echo_after"] < balance[0]["echo_before"]
    (chosen,) = [row for row in ask(site, "cost-of-balance") if row["chosen"]]
    assert chosen["budget_needed"] <= site.settings.balance.budget
    first, _, last = ask(site, "list-recall")
    stored, leading = dict(rows(site, figure, day=DAYS[2], metric="list_recall")), list(last.items())[1:4]
    assert leading == [(ranker, stored[ranker]) for ranker in ("served", "refreshed", "most_read")]
    assert first["served"] is None and first["most_read"] > 0
    assert {"score", "train-sentirec"} <= {row["step"] for row in ask(site, "step-times")}


def test_a_parameter_is_a_value_and_never_sql(site):
    hostile = "x'; DROP VIEW metrics; --=="
    assert ask(site, "SELECT $text AS text", text=hostile) == [{"text": hostile}]
    assert ask(site, "accuracy", segment="all' OR '1'='1") == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["most-exposd"], "Did you mean most-exposed?"),
        (["most-exposed", "-p", "dya=1"], "It takes: day limit=20"),
        (["most-exposed", "-p", "day"], "NAME=VALUE"),
        (["most-exposed", "-p", "day=March"], "YYYY-MM-DD"),
    ],
)
def test_a_mistake_in_a_query_is_named(site, arguments, message):
    result = cli("query", *arguments, "--home", site.home)
    assert (result.code, result.out) == (1, "")
    assert message in result.err


def test_a_query_sees_a_whole_day_while_it_is_being_replaced(workspace):
    lake, seen = workspace.lake, []
    lake.write("metrics", [{"n": 0}] * 3, DAYS[0])
    writer = threading.Thread(target=lambda: [lake.write("metrics", [{"n": n}] * 3, DAYS[0]) for n in range(30)])
    writer.start()
    while writer.is_alive() or not seen:
        seen += views.query(lake, "SELECT count(*) AS rows, count(DISTINCT n) AS kinds FROM metrics").to_pylist()
    assert all(found == {"rows": 3, "kinds": 1} for found in seen)


def test_the_dictionary_has_every_table_and_column():
    sections = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^##|\Z)", DICTIONARY, re.MULTILINE | re.DOTALL))
    assert sections.keys() == TABLES.keys()
    for name, table in TABLES.items():
        described = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", sections[name], re.MULTILINE)))
        assert sorted(described) == sorted(table.full_schema.names), name


def test_the_dictionary_names_every_stored_figure(site):
    stored = "SELECT metric FROM metrics UNION SELECT metric FROM list_metrics UNION SELECT name FROM distributions"
    stored += " UNION SELECT segment FROM metrics UNION SELECT ranker FROM list_backtest"
    assert [name for (name,) in rows(site, stored) if f"`{name}`" not in DICTIONARY] == []


@pytest.mark.parametrize("library", ["duckdb", "pandas", "pyspark"])
def test_the_dictionarys_examples_open_the_lake_without_evenfeed(site, tmp_path, library):
    (example,) = [code for code in re.findall(r"```python\n(.*?)```", DICTIONARY, re.DOTALL) if library in code[:30]]
    (tmp_path / "workspace").symlink_to(site.home)
    without = "import sys; sys.modules['evenfeed'] = None\n"
    printed = subprocess.run([sys.executable, "-c", without + example], cwd=tmp_path, capture_output=True, text=True)
    assert printed.returncode == 0, printed.stderr
    for day, tone in rows(site, "SELECT day, avg(sentiment) FROM recommendations GROUP BY day"):
        shown = re.search(rf"{day}\D*?(-?\d\.\d+(e-\d+)?)", printed.stdout, re.IGNORECASE)
        assert float(shown[1]) == pytest.approx(tone, abs=1e-5)


def test_query_prints_json_and_spreadsheet_safe_csv(site):
    sql = "SELECT title, -1 AS number, 'nan'::DOUBLE AS odd FROM articles WHERE news_id = 'H1'"
    printed = {form: cli("query", sql, "--format", form, "--home", site.home).out for form in ("json", "csv")}
    assert json.loads(printed["json"]) == [{"title": HOSTILE, "number": -1, "odd": None}]
    assert list(csv.reader(io.StringIO(printed["csv"])))[1] == ["'" + HOSTILE, "-1", ""]


@pytest.mark.parametrize(
    "sql",
    ["COPY (SELECT 1) TO '{}'", "SELECT 1; COPY (SELECT 1) TO '{}'", "FROM read_text('{}')", "SELEC 1", "FROM nope"],
)
def test_query_only_reads_the_lake(site, tmp_path, sql):
    (tmp_path / "file").write_text("private")
    result = cli("query", sql.format(tmp_path / "file"), "--home", site.home)
    assert (result.code, result.out, (tmp_path / "file").read_text()) == (1, "", "private")


def test_every_table_can_be_queried_before_it_has_rows(workspace):
    for name in TABLES:
        assert rows(workspace, f"SELECT count(*) FROM {name}") == [(0,)]


@pytest.mark.parametrize("name", ["back\\slash", "back\\slash [it's] *?", "n=7", "day=2001-01-01"])
def test_the_name_of_the_workspace_changes_no_answer(tmp_path, name):
    site, beside = (Workspace.open_or_create(tmp_path / folder) for folder in (name, "back/slash"))
    for one, number in ((site, 1), (beside, 2)):
        one.lake.write("metrics", [{"n": number}], DAYS[0])
        one.lake.write("landed", [{"bytes": number}])
    assert ask(site, "SELECT day, n, bytes FROM metrics, landed") == [{"day": str(DAYS[0]), "n": 1, "bytes": 1}]
    (theirs,) = beside.lake.paths("landed")
    with pytest.raises(EvenfeedError, match="Permission"):
        rows(site, "FROM read_parquet($path)", path=str(theirs))


@pytest.mark.parametrize("older", [[0], [1], [0, 1]])
@pytest.mark.parametrize(("table", "kept"), [("acceptances", "reason"), ("landed", "path")])
def test_a_column_that_older_files_lack_is_null(workspace, table, kept, older):
    schema = TABLES[table].schema
    text = next(field.name for field in schema if field.type == pa.string() and field.name != kept)
    for number in (0, 1):
        folder = workspace.lake.folder(table, DAYS[number] if TABLES[table].daily else None)
        folder.mkdir(parents=True, exist_ok=True)
        whole = pa.Table.from_pylist([{kept: str(number), text: "new"}], schema)
        pq.write_table(whole.select([kept]) if number in older else whole, folder / f"{number}.parquet")
    found = views.query(workspace.lake, f"FROM {table} ORDER BY {kept}")
    assert found.to_pylist() == workspace.lake.read(table).to_pylist()
    assert found[text].to_pylist() == [None if number in older else "new" for number in (0, 1)]
    assert rows(workspace, f"SELECT {kept} FROM {table} WHERE {text} IS NULL ORDER BY 1") == [(str(n),) for n in older]


def test_a_query_opens_only_the_days_that_it_asks_for_and_names_a_damaged_file(workspace):
    for day in DAYS[:3]:
        workspace.lake.write("metrics", [{"n": day.day}], day)
    (damaged,) = workspace.lake.paths("metrics", [DAYS[2]])
    damaged.write_bytes(b"This is not a Parquet file.")
    assert rows(workspace, "SELECT n FROM metrics WHERE day = $day", day=DAYS[1]) == [(DAYS[1].day,)]
    with pytest.raises(EvenfeedError, match=re.escape(str(damaged))):
        rows(workspace, "SELECT sum(n) FROM metrics")


def test_the_views_have_the_rows_that_the_jobs_read(site):
    # The view of `backtest` has a row for each candidate.
    for name in TABLES.keys() - {"backtest"}:
        stored = site.lake.read(name)
        found = views.query(site.lake, f"FROM {name}").cast(stored.schema)
        in_order = (engine.select("FROM rows ORDER BY ALL", rows=one) for one in (found, stored))
        assert next(in_order).equals(next(in_order)), name
