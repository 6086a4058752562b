import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import DAYS, FLAGS, article, cli, rows, write

from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.arrays import Impressions
from evenfeed.jobs.experiment import job, study, trials
from evenfeed.jobs.ranking import balancing
from evenfeed.jobs.ranking.examination import Examination
from evenfeed.jobs.simulate import simulate
from evenfeed.jobs.training import one_network

OWN = """
title = "<script>Mine</script>"
baseline = "Popular"
shade = "GRU $x$ <b>"

[[variant]]
name = "Popular"
ranker = "popular"

[[variant]]
name = "GRU $x$ <b>"
ranker = "lstur-ini"

[[variant]]
name = "Tilt"
ranker = "lstur-ini"
sweep = "strength"
values = [0, 5]

[[variant]]
name = "Popular, tilted"
ranker = "popular"
strength = 5

[[claim]]
says = "Re-ranking lowers the echo"
metric = "senti@10"
higher = "Popular"
lower = "Popular, tilted"

[[claim]]
says = "Popularity is best"
higher = "Popular"
lower = ["Tilt = 0", "Tilt = 5"]
"""


def results(out, table="results"):
    return pq.read_table(out / f"{table}.parquet").to_pylist()


def figure(out, variant, metric):
    return next(row for row in results(out) if (row["variant"], row["metric"]) == (variant, metric))


@pytest.fixture(scope="module")
def done(tmp_path_factory, logs, spark):
    """A user's own study that has run, with two seeds."""
    folder = tmp_path_factory.mktemp("study")
    (file := folder / "mine.toml").write_text(OWN, encoding="utf-8")
    home = folder / "site [it's] {1}"
    arguments = ["experiment", file, logs, "--seeds", 2, "--home", home, *FLAGS]
    result = cli(*arguments)
    assert result.code == 0, result.err
    return SimpleNamespace(home=home, out=home / "experiments/mine", file=file, arguments=arguments, result=result)


def test_a_study_gives_figures_intervals_and_verdicts(done):
    found = figure(done.out, "GRU $x$ <b>", "auc")
    runs = [row for row in results(done.out, "runs") if (row["variant"], row["metric"]) == ("GRU $x$ <b>", "auc")]
    assert [row["seed"] for row in runs] == [0, 1] and runs[0]["value"] != runs[1]["value"]
    assert found["low"] < found["value"] == pytest.approx(np.mean([row["value"] for row in runs]))
    assert found["gain"] == pytest.approx(found["value"] - figure(done.out, "Popular", "auc")["value"])
    assert found["value"] > 0.55 and found["gain"] > 0.05 and found["simulated"]
    assert figure(done.out, "Tilt = 5", "senti@10")["value"] < figure(done.out, "Tilt = 0", "senti@10")["value"]
    verdicts = {row["claim"]: row["verdict"] for row in results(done.out, "claims")}
    assert verdicts["Re-ranking lowers the echo"] == "held" != verdicts["Popularity is best"]
    assert "simulated" in done.result.out and done.result.err.count("with seed") == 2


def test_the_page_keeps_a_users_text_as_text(done, browser):
    page = browser.new_page(viewport={"width": 390, "height": 800})
    page.goto((done.out / "index.html").as_uri())
    assert page.inner_text("h1") == "<script>Mine</script>"
    assert not page.query_selector("script, th b, svg b")
    assert "GRU $x$ <b>" in page.text_content("figure svg")
    assert len(page.query_selector_all("figure svg")) == 6 == len(page.query_selector_all(".shaded"))
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_workspaces_own_lake_stays_empty(done):
    site = Workspace.open(done.home)
    assert rows(site, "SELECT count(*) FROM impressions") == [(0,)] and not site.networks.versions()


def test_an_interrupted_study_resumes_to_the_same_figures(done, tmp_path, monkeypatch):
    home, seeds = shutil.copytree(done.home, tmp_path / "moved"), []
    finished = sorted(home.glob("lake/experiments/*/trials/*.safetensors"), key=lambda path: path.stat().st_mtime)
    finished[1].write_bytes(finished[1].read_bytes()[:500])
    real = one_network.fit_network

    def dies_once(site, *rest):
        seeds.append(site.settings.seed)
        if len(seeds) == 1:
            raise KeyboardInterrupt
        return real(site, *rest)

    monkeypatch.setattr(one_network, "fit_network", dies_once)
    assert cli(*done.arguments, "--home", home).code
    again = cli(*done.arguments, "--home", home, "--format", "json")
    assert seeds == [1, 1]
    assert json.loads(again.out) == results(done.out)


def test_train_and_dev_folders_are_taken_as_they_are_and_dev_teaches_nothing(done, logs, tmp_path):
    """Here dev's labels are moved along by one. Only its figures may change, and not one score."""
    for day in DAYS[:3]:
        shutil.copytree(
            logs / str(day), tmp_path / ("MINDsmall_dev" if day == DAYS[2] else "MINDsmall_train") / str(day)
        )
    log = tmp_path / "MINDsmall_dev" / str(DAYS[2]) / "behaviors.tsv"
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    for line in lines:
        ids, labels = zip(*(one.split("-") for one in line[4].split()), strict=True)
        line[4] = " ".join(map("-".join, zip(ids, labels[1:] + labels[:1], strict=True)))
    log.write_text("".join("\t".join(line) + "\n" for line in lines))
    folders = [tmp_path / "MINDsmall_dev", tmp_path / "MINDsmall_train"]
    result = cli("experiment", done.file, *folders, "--seeds", 1, "--home", tmp_path / "site", *FLAGS)
    assert result.code == 0, result.err
    out = tmp_path / "site/experiments/mine"
    first = next(
        row for row in results(done.out, "runs") if (row["variant"], row["metric"]) == ("Tilt = 0", "senti_mrr")
    )
    assert figure(out, "Tilt = 0", "senti_mrr")["value"] == first["value"]
    assert figure(out, "Tilt = 0", "auc")["value"] < 0.55
    assert {row["verdict"] for row in results(out, "claims")} == {"too little data to tell"}


def test_a_dev_folder_of_several_days_is_all_tested_and_may_not_overlap(tmp_path, spark):
    simulate(tmp_path / "dev", days=3, impressions=300, readers=100, articles=100)
    (tmp_path / "train").mkdir()
    shutil.move(tmp_path / "dev" / str(DAYS[0]), tmp_path / "train")
    (file := tmp_path / "plain.toml").write_text('variant = [{ name = "Random", ranker = "random" }]')

    def run(*more):
        return cli("experiment", file, tmp_path / "train", tmp_path / "dev", "--home", tmp_path / "site", *more)

    assert json.loads(run("--format", "json").out)[0]["n"] == 200
    assert "at least one more to learn from" in run("--test-days", 3).err
    shutil.move(tmp_path / "dev" / str(DAYS[2]), tmp_path / "train")
    assert "tested on days that it learned from" in run().err
    assert json.loads(run("--format", "json", "--test-days", 1).out)[0]["n"] == 100


def test_the_default_ranks_as_the_pipelines_own_backtest(site, logs, tmp_path):
    names = ["served", "unbalanced", "popular", "random"]
    (file := tmp_path / "ours.toml").write_text("".join(f'[[variant]]\nname="{n}"\nranker="{n}"\n' for n in names))
    result = cli("experiment", file, logs, "--seeds", 1, "--home", tmp_path / "site", "--out", tmp_path / "out", *FLAGS)
    assert result.code == 0, result.err
    stored = "SELECT ranker, value FROM metrics WHERE day = $day AND segment = 'all' AND metric = 'ndcg@10'"
    expected = dict(rows(site, stored, day=DAYS[2]))
    assert expected["served"] != expected["unbalanced"] != expected["popular"]
    for name in names:
        assert figure(tmp_path / "out", name, "ndcg@10")["value"] == pytest.approx(expected[name], abs=1e-4)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory, spark):
    folder = tmp_path_factory.mktemp("tiny")
    simulate(folder / "logs", days=2, impressions=120, readers=40, articles=60)
    return folder


@pytest.mark.parametrize("name", study.built_in())
def test_every_built_in_study_runs(name, tiny):
    brief = ["--set", "lstur.epochs=1", "--set", "sentirec.epochs=1"]
    result = cli("experiment", name, tiny / "logs", "--seeds", 1, "--home", tiny / "site", *FLAGS, *brief)
    assert result.code == 0, result.err
    plan, out = study.read(study.find(name)), tiny / "site/experiments" / name
    assert [row["variant"] for row in results(out) if row["metric"] == "auc"] == [one.name for one in plan.variants]
    assert all(np.isfinite(row["value"]) for row in results(out))
    assert ("Word attention" in (out / "index.html").read_text(encoding="utf-8")) == bool(plan.shade)


def test_forgetting_a_reader_reaches_the_experiments(done, logs, tmp_path):
    home = shutil.copytree(done.home, tmp_path / "site")
    assert cli("forget", "U7", "--home", home).code == 0
    assert not list(home.glob("lake/experiments/*"))
    (file := tmp_path / "plain.toml").write_text('variant = [{ name = "Random", ranker = "random" }]')
    assert cli("experiment", file, logs, "--home", home).code == 0
    readers = pq.read_table(next(home.glob("lake/experiments/*/impressions")))["user_id"].to_pylist()
    assert "U8" in readers and "U7" not in readers


def test_event_logs_use_the_workspaces_articles_less_what_it_retracted(workspace, tmp_path, spark):
    write(tmp_path / "news.tsv", [article(f"N{n}", "Great joy" if n % 2 else "Awful war") for n in range(20)])
    for day, name in zip(DAYS, ["TrainSet-1", "TrainSet-2", "TrainSet-3", "val", "val-bad"], strict=False):
        shown = [(user, (user + day.day * k) % 20, int(k == 1)) for user in range(9) for k in (1, 2, 3)]
        lines = [f"{user},U{user},{day} 09:00,N{news},{clicked}" for user, news, clicked in shown]
        write(workspace.landing / f"{name}.csv", ["impression_id,user_id,time,news_id,clicked", *lines])
    (file := tmp_path / "plain.toml").write_text('variant = [{ name = "Random", ranker = "random" }]')

    def run(*more):
        return cli("experiment", file, "--home", workspace.home, "--format", "json", *more)

    assert "Name their file too" in run().err
    assert cli("ingest", tmp_path / "news.tsv", workspace.landing / "val-bad.csv", "--home", workspace.home).code == 0
    assert f"testing on {DAYS[3]} to {DAYS[4]}" in run().err
    assert cli("ingest", "--retract", workspace.landing / "val-bad.csv", "--home", workspace.home).code == 0
    assert f"testing on {DAYS[3]} to {DAYS[3]}" in (whole := run()).err
    assert whole.out != run("--set", "lists.history_days=1").out
    assert "among the files to read" in run("--out", workspace.landing / "results").err
    write(workspace.reports / "index.html", ["the nights"])
    assert "not a study's" in run("--out", workspace.reports).err


def test_the_papers_sizes_lie_over_the_workspaces_file_and_under_the_command(workspace):
    (workspace.home / "evenfeed.toml").write_text("[sentirec]\nheads = 2\nhead_size = 2\n")
    plan = study.read(file := study.find("compare"))
    by_name = {one.name: job._settings(workspace, ["sentirec.head_size=3"], file, plan, one) for one in plan.variants}
    sizes = {name: (by_name[name].sentirec.heads, by_name[name].sentirec.head_size) for name in ("NRMS", "Evenfeed")}
    assert sizes == {"NRMS": (20, 3), "Evenfeed": (2, 3)}


def test_the_manuals_study_is_valid(tmp_path):
    manual = (Path(__file__).parents[3] / "docs/experiments.md").read_text(encoding="utf-8")
    (file := tmp_path / "own.toml").write_text(manual.partition("```toml")[2].partition("```")[0], encoding="utf-8")
    assert [one.name for one in study.read(file).variants] == ["Popular", "Clicks = 5", "Clicks = 50"]
    assert all(f"| `{name}` |" in manual for name in study.built_in())


def test_same_mood_drops_the_opposite_polarity():
    articles = pa.table({"news_id": list("HABCD"), "title": list("habcd"), "sentiment": [-0.5, 0.8, -0.4, 0.0, None]})
    logged = {"impression_key": ["k"], "user_id": ["u"], "history": [["H"]], "candidates": [list("ABCD")]}
    shown = Impressions.of(pa.table(logged | {"clicks": [["A"]]}), articles, 50)
    found = trials.same_mood(shown, balancing.by_score(shown, np.array([4.0, 3.0, 2.0, 1.0])), Examination())
    assert (found["mrr"], found["auc"]) == (1 / 4, 0)
    assert (found["senti@10"], found["senti_mrr"]) == pytest.approx((0.2, 0.2))


ONE = '[[variant]]\nname = "A"\nranker = "nrms"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "begin each with [[variant]]"),
        (ONE.replace("[[variant]]", "[variant]"), "begin each with [[variant]]"),
        (ONE + ONE.replace("A", "B") + 2 * "[[claim]]\nsays = 'x'\nhigher = 'A'\nlower = 'B'\n", "two claims say 'x'"),
        (ONE + "set = 'lists.history_days=1'", "every variant reads the same logs"),
        ("title = ", "not valid UTF-8 TOML"),
        (ONE + ONE, "two variants are named 'A'"),
        (ONE.replace("nrms", "bert"), "variant 1: ranker 'bert' is not one of"),
        (ONE + "swep = 'seed'", "variant 1 swep: unknown key. Did you mean sweep?"),
        (ONE + "sweep = 'nrms.heads'", "needs both"),
        (ONE + "set = 'nrms.head=2'", "variant 'A': Unknown setting nrms.head. Did you mean nrms.heads?"),
        (ONE + "sweep = 'nrms.dropout'\nvalues = [0, 2]", "variant 'A = 2': Setting nrms.dropout"),
        (ONE + "set = ['lstur.history=none', 'lstur.long_term=false']", "leaves nothing to describe a reader"),
        (ONE + "set = 'timezone=Asia/Tokyo'", "every variant reads the same logs"),
        ("baseline = 'a'\n" + ONE, "no variant is named 'a'. Did you mean 'A'?"),
        (ONE + "[[claim]]\nsays = 'x'\nhigher = 'A'\nlower = 'A'", "claim 1: `higher` and `lower` must name different"),
    ],
)
def test_a_faulty_study_is_refused_before_any_work(text, message, tmp_path, logs):
    (file := tmp_path / "bad.toml").write_text(text)
    result = cli("experiment", file, logs, "--home", tmp_path / "site")
    assert result.code and message in result.err and str(file) in result.err
    assert not (tmp_path / "site/lake/experiments").exists()


def test_the_studies_are_listed_and_a_slip_is_put_right():
    assert [row["study"] for row in json.loads(cli("experiment", "--format", "json").out)] == list(study.built_in())
    assert "Did you mean lstur-users?" in cli("experiment", "lstur-user", "logs").err
