import subprocess
import sys
from datetime import date

import pytest
from support import SMALL, article, cli, reopen, rows, write

from evenfeed.jobs.config.settings import Quality
from evenfeed.jobs.config.workspace import Workspace
from evenfeed.jobs.data.results import BaselineDay
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.quality import expectations, gate, profile


def day_of(number, count=120, prefix="N", clicks=1):
    def shown(at):
        return " ".join(f"{prefix}{(at + place) % 40}-{int(place < clicks)}" for place in range(10))

    return [(at, f"U{at}", f"3/{number}/2025 9:00:00 AM", "N1", shown(at)) for at in range(count)]


# Each day of March has one fault, and the expectations that it must fail.
FAULTS = {
    3: (day_of(3, count=20), {"volume_drop"}),
    4: (day_of(4) + ["garbage"] * 20, {"reject_share"}),
    5: (day_of(5) + day_of(5, count=60), {"duplicate_share"}),
    6: (day_of(6, clicks=0), {"click_rate", "click_rate_change"}),
    7: (day_of(7, clicks=5), {"click_rate_change"}),
    8: (day_of(8, prefix="X"), {"unknown_shown_share", "unknown_clicked_share"}),
    9: (day_of(9, prefix="E"), {"empty_title_share"}),
    10: (day_of(10, prefix="S"), {"sentiment_drift"}),
    11: ([], {"impressions", "volume_drop"}),
}


@pytest.fixture(scope="module")
def site(tmp_path_factory, spark):
    folder = tmp_path_factory.mktemp("gate")
    days = {1: day_of(1), 2: day_of(2, count=500)} | {number: lines for number, (lines, _) in FAULTS.items() if lines}
    for number, lines in days.items():
        write(folder / f"in/behaviors-{number}.tsv", lines)
    titles = {"N": "Council meets", "E": "", "S": "Terrible tragedy kills"}
    write(folder / "in/news.tsv", [article(f"{kind}{at}", title) for kind, title in titles.items() for at in range(40)])
    workspace = Workspace.open_or_create(folder / "site", [*SMALL, "quality.baseline_days=20"])
    ingest(workspace, [folder / "in"])
    return workspace, [gate.check(workspace, date(2025, 3, number)) for number in (1, 2)]


def test_a_first_day_passes_and_a_rise_in_volume_only_warns(site):
    first, busy = site[1]
    assert (first.passed, first.warnings) == (True, [])
    assert busy.passed
    assert busy.warnings == [
        "volume_rise: 500 pages, 417% of the usual 120; at most 300% allowed (quality.max_volume_ratio)"
    ]


@pytest.mark.parametrize("number", FAULTS)
def test_each_fault_blocks_its_day(site, number):
    verdict = gate.check(site[0], date(2025, 3, number))
    assert not verdict.passed
    assert {failure.split(":")[0] for failure in verdict.failures} == FAULTS[number][1]


def test_check_names_the_expectation_and_the_value_and_training_refuses(site):
    for command in ("check", "samples", "train", "promote"):
        result = cli(command, "--day", "2025-03-04", "--home", site[0].home)
        assert result.code == 1
        assert "reject_share: 14.3% of the lines were rejected; at most 5% allowed" in result.err


def test_thresholds_are_settings(site):
    assert gate.check(reopen(site[0], "quality.max_duplicate_share=0.5"), date(2025, 3, 5)).passed
    assert not gate.check(site[0], date(2025, 3, 5)).passed


def test_an_accepted_day_passes_until_something_else_fails(site):
    workspace, day = site[0], date(2025, 3, 7)
    assert cli("check", "--day", day, "--accept", "election night", "--home", workspace.home).code == 0
    assert gate.check(workspace, day).passed
    assert rows(workspace, "SELECT reason, expectations FROM acceptances") == [
        ("election night", ["click_rate_change"])
    ]
    assert not gate.check(reopen(workspace, "quality.max_click_rate=0.2"), day).passed


def test_a_mended_file_clears_its_day(site):
    workspace = site[0]
    ingest(workspace, [write(workspace.home.parent / "in/behaviors-4.tsv", day_of(4))])
    assert gate.check(workspace, date(2025, 3, 4)).passed


def test_a_figure_out_of_range_or_not_a_number_fails():
    blank = dict.fromkeys(one.name for one in expectations.EXPECTATIONS)
    found = expectations.validate(
        blank | {"sentiment_min": -1.0, "sentiment_max": 1.5, "click_rate": float("nan")}, Quality()
    )
    assert {row["expectation"]: row["passed"] for row in found} == {
        "sentiment_min": True,
        "sentiment_max": False,
        "click_rate": False,
    }


def test_a_failure_ends_in_a_plain_line_and_the_remedy(site):
    *_, failure, remedy = cli("check", "--day", "2025-03-03", "--home", site[0].home).err.splitlines()
    assert failure == "volume_drop: 20 pages, 16.7% of the usual 120; at least 25% needed (quality.min_volume_ratio)."
    assert "evenfeed check --day 2025-03-03" in remedy and "--accept" in remedy


@pytest.fixture
def broken_feed(workspace, tmp_path, spark):
    """Two good days, six on which the click rate is a sixth of theirs, and two good days again."""
    lines = [line for number in range(1, 11) for line in day_of(number, clicks=1 if 3 <= number <= 8 else 6)]
    news = write(tmp_path / "news.tsv", [article(f"N{at}", "Council meets") for at in range(40)])
    ingest(workspace, [write(tmp_path / "behaviors.tsv", lines), news])

    def run(*arguments):
        return cli(*arguments, "--home", workspace.home, "--set", "quality.baseline_days=3")

    return run


def passes(run, numbers):
    return [run("check", "--day", date(2025, 3, number)).code == 0 for number in numbers]


def test_a_broken_feed_stays_blocked_however_long_and_passes_once_repaired(broken_feed):
    assert passes(broken_feed, range(1, 7)) == [True] * 2 + [False] * 4
    assert "Removed" in broken_feed("prune", "--yes", "--set", "retention.days=5").out
    assert passes(broken_feed, range(7, 11)) == [False] * 2 + [True] * 2


def test_one_acceptance_sets_the_level_for_the_days_that_follow(broken_feed, workspace):
    assert passes(broken_feed, range(1, 5)) == [True] * 2 + [False] * 2
    assert broken_feed("check", "--day", "2025-03-03", "--accept", "a smaller widget").code == 0
    assert gate.verdict(workspace.lake, date(2025, 3, 4)).passed
    assert passes(broken_feed, range(5, 10)) == [True] * 4 + [False]


def test_accepting_one_odd_day_does_not_hide_a_later_fault():
    def baseline(*volumes):
        figures = {"labelled": 0, "click_rate": None, "scored": 0, "sentiment_mean": None}
        return [BaselineDay(figures | {"impressions": n}, ["volume_drop"] * (n == 100)) for n in volumes]

    def drop(today, *before):
        return profile.comparisons(baseline(today)[0].profile, baseline(*before))["volume_drop"]

    assert drop(2000, 100, 2000, 2000) == drop(100, 100, 2000, 2000) == 1
    assert drop(100, 2000, 100, 2000) == 0.05


def test_a_blocked_days_reads_are_in_no_later_history_until_it_is_accepted(workspace, tmp_path, spark):
    lines = [
        f"{day}{user},U{user},2025-03-0{day} 09:00,N{day}{place},{int(place == 0)}"
        for day, readers in ((1, 20), (2, 1), (3, 20))
        for user in range(readers)
        for place in range(4)
    ]
    events = write(tmp_path / "events.csv", ["impression_id,user_id,time,news_id,clicked", *lines])
    titles = [article(f"N{day}{place}", f"Council meets {day}{place}") for day in (1, 2, 3) for place in range(4)]
    ingest(workspace, [events, write(tmp_path / "news.tsv", titles)])

    def histories():
        assert [cli(step, "--home", workspace.home).code for step in ("samples", "score")] == [0, 0]
        query = "SELECT history FROM {} WHERE user_id = 'U0' AND day = '2025-03-03'"
        return [rows(workspace, query.format(table))[0][0] for table in ("samples", "readers")]

    assert [gate.check(workspace, date(2025, 3, day)).passed for day in (1, 2, 3)] == [True, False, True]
    assert histories() == [["N10"], ["N10", "N30"]]
    assert cli("check", "--day", "2025-03-02", "--accept", "a holiday", "--home", workspace.home).code == 0
    assert histories() == [["N10", "N20"], ["N10", "N20", "N30"]]


def test_the_gate_also_runs_in_a_python_that_has_no_script(site):
    code = "from evenfeed.cli.main import main; main()"
    arguments = ["check", "--day", "2025-03-11", "--home", site[0].home, "--set", "quality.min_impressions=2"]
    done = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert (done.returncode, "at least 2 needed" in done.stderr) == (1, True)
