from support import DAYS

from evenfeed.cli import airflow_night, demo_logs


def test_the_demos_morning_starts_no_night_and_has_nothing_from_the_afternoon(workspace):
    demo_logs.deliver(workspace)
    folder, noon = demo_logs.morning(workspace)
    assert (airflow_night.waiting_days(workspace), noon.date()) == (DAYS[:3], DAYS[3])
    lines = [line.split("\t") for line in (folder / "behaviors.tsv").read_text().splitlines()]
    assert {(line[2].split()[0], line[2].split()[-1]) for line in lines} == {("3/6/2025", "AM")}
    named = {one.partition("-")[0] for line in lines for one in " ".join(line[3:]).split()}
    new = {line.partition("\t")[0] for line in (folder / "news.tsv").read_text().splitlines()}
    assert new and new <= named
