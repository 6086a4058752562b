from datetime import date

import pytest
from support import SMALL, article, cli, reopen, rows, write

from evenfeed.jobs import expectations, gate
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.settings import Quality
from evenfeed.jobs.workspace import Workspace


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
    assert busy.warnings == ["volume_rise is 4.167, expected at most 3"]


@pytest.mark.parametrize("number", FAULTS)
def test_each_fault_blocks_its_day(site, number):
    verdict = gate.check(site[0], date(2025, 3, number))
    assert not verdict.passed
    assert {failure.split()[0] for failure in verdict.failures} == FAULTS[number][1]


def test_check_names_the_expectation_and_the_value_and_training_refuses(site):
    for command in ("check", "samples", "train", "promote"):
        result = cli(command, "--day", "2025-03-04", "--home", site[0].home)
        assert result.code == 1
        assert "reject_share is 0.1429, expected at most 0.05" in result.err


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
    profile = dict.fromkeys(one.expectation for one in expectations.expectations(Quality()))
    found = expectations.validate(
        profile | {"sentiment_min": -1.0, "sentiment_max": 1.5, "click_rate": float("nan")}, Quality()
    )
    assert {row["expectation"]: row["passed"] for row in found} == {
        "sentiment_min": True,
        "sentiment_max": False,
        "click_rate": False,
    }
