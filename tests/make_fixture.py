"""Makes the small simulated workspace that every later version must open: `python tests/make_fixture.py`.

Run it when the format version goes up, and keep the older files beside the new one.
"""

import shutil
import tarfile
import tempfile
from pathlib import Path

from support import SMALL, write

from evenfeed.jobs.config.workspace import Workspace, create
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.schedule.night import run_due
from evenfeed.jobs.simulate import simulate
from evenfeed.lake.store import FORMAT_VERSION

FIXTURES = Path(__file__).with_name("fixtures")
READER = "simulated-reader"
"""Is in every kind of log, in a rejected line and in the models."""
SETTINGS = [*SMALL, "lists.k=3", "lists.spares=1", "samples.history=10", "lstur.filters=8", "lstur.topic_size=4"]


def deliver(landing):
    days = simulate(landing, days=3, impressions=660, readers=120, articles=150, seed=1)
    for number, folder in enumerate(days):
        first, second = (line.split("\t")[0] for line in (folder / "news.tsv").read_text().splitlines()[-2:])
        page = [f"{user},{folder.name} 06:00,{news_id}" for user in (READER, "") for news_id in (first, second)]
        write(folder / "shown.csv", ["impression_id,user_id,time,news_id", *(f"{number},{row}" for row in page)])
        write(folder / "clicks.csv", ["impression_id,user_id,time,news_id", f"{number},{page[0]}"])
    write(days[0] / "views.csv", ["user_id,time,news_id", f"{READER},{days[0].name} 05:00,N1", f"{READER},N2"])


def anonymous(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def main():
    with tempfile.TemporaryDirectory() as folder:
        create(Path(folder), SETTINGS)
        workspace = Workspace.open(Path(folder))
        lake = workspace.lake
        deliver(workspace.landing)
        ingest(workspace, [workspace.landing])
        for day, _ in run_due(workspace):
            print(f"Night of {day}: champion {workspace.registry.champion(day)}")
        for table in ("deliveries", "rejects"):
            rows = lake.read(table).to_pylist()
            lake.write(table, [row | {"source": str(Path(row["source"]).relative_to(workspace.home))} for row in rows])
        for passing in (lake.root / "_staging", lake.root / "_locks", workspace.reports):
            shutil.rmtree(passing)
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(FIXTURES / f"simulated-workspace-v{FORMAT_VERSION}.tar.xz", "w:xz") as archive:
            archive.add(workspace.home, ".", filter=anonymous)


if __name__ == "__main__":
    main()
