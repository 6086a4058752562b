"""A simulated site shows Evenfeed's lists and feeds its logs back. Prints its clicks beside those of a live Most read.

python -m benchmarks.closed_loop --home DIR --days 4 --warm-up 2 --refresh-minutes 120
"""

import argparse
import json
import sys
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

from evenfeed.cli.output import show
from evenfeed.jobs.config.workspace import ONE_DAY, Workspace, exists
from evenfeed.jobs.ingest.job import ingest
from evenfeed.jobs.publishing import export
from evenfeed.jobs.quality import gate
from evenfeed.jobs.schedule.night import run_due
from evenfeed.jobs.schedule.refresh import refresh
from evenfeed.jobs.simulate.live import (
    LiveSite,
    Period,
    Ranker,
    SiteConfig,
    Tally,
    editors,
    most_read,
    perfect_knowledge,
    write_period,
)


def exported(workspace: Workspace) -> Ranker:
    """The current export, read as a site reads it: items then spares, and the fallback for an unknown reader."""
    manifest = export.current(workspace)
    with (workspace.export / manifest["file"]).open(encoding="utf-8") as file:
        lists = {line["user_id"]: line["items"] + line["spares"] for line in map(json.loads, file)}
    return lambda user_id, _: lists.get(user_id, lists[manifest["fallback_key"]])


def run_days(site: LiveSite, ranker: Ranker, days: int) -> list[Period]:
    return [site.advance(site.now + ONE_DAY, ranker) for _ in range(days)]


def reference(config: SiteConfig, warm_up: int, make_ranker: Callable[[LiveSite], Ranker]) -> list[Tally]:
    """Each day after the warm-up, on the same site under another ranker."""
    site = LiveSite(config)
    run_days(site, editors(site), warm_up)
    return [period.tally for period in run_days(site, make_ranker(site), config.days - warm_up)]


def serve_day(workspace: Workspace, site: LiveSite, step: timedelta, logs: Path) -> Tally:
    """Run the nights that are due, then show the export for a day, with a refresh after each step but the last."""
    list(run_due(workspace, site.now.date() - ONE_DAY))
    midnight, tally = site.now + ONE_DAY, Tally()
    while site.now < midnight:
        period = site.advance(min(site.now + step, midnight), exported(workspace))
        tally += period.tally
        paths = write_period(period, logs)
        if site.now < midnight:
            refresh(workspace, paths, site.now)
        else:
            ingest(workspace, paths)
    return tally


def row(name: date | str, ours: Tally, popular: Tally, perfect: Tally, passed: bool) -> list[object]:
    shares = [
        (ours.clicks, ours.pages),
        (popular.clicks, popular.pages),
        (ours.clicks, popular.clicks),
        (ours.clicks, perfect.clicks),
        (ours.passed_over_twice, ours.places),
        (ours.ran_out, ours.pages),
    ]
    return [name, *(round(part / whole, 3) if whole else None for part, whole in shares), "yes" if passed else "no"]


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path, required=True, help="a new workspace")
    parser.add_argument("--days", type=int, default=4, help="days that show Evenfeed's lists")
    parser.add_argument("--warm-up", type=int, default=2, help="days before those, which show the editors' lists")
    parser.add_argument("--refresh-minutes", type=int, default=120, help="1440 for nightly lists alone")
    parser.add_argument("--half-life", type=float, default=SiteConfig.half_life_hours, help="of appeal, in hours")
    parser.add_argument("--position-power", type=float, default=SiteConfig.position_power)
    parser.add_argument("--position-only", action="store_true", help="clicks depend on position alone")
    parser.add_argument("--readers", type=int, default=SiteConfig.readers)
    parser.add_argument("--pages", type=int, default=SiteConfig.pages_a_day, help="a day")
    parser.add_argument("--articles", type=int, default=SiteConfig.articles_a_day, help="a day")
    parser.add_argument("--elsewhere", type=int, default=SiteConfig.elsewhere_a_day, help="reads a day")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given = parser.parse_args()
    if min(given.days, given.warm_up, given.refresh_minutes) < 1:
        parser.error("--days, --warm-up and --refresh-minutes must be at least 1")
    if exists(given.home):
        parser.error(f"{given.home} is already a workspace, and its logs would mix with this run's")
    return given


def main() -> None:
    given = arguments()
    workspace, logs = Workspace.open_or_create(given.home, [*given.set, "timezone=UTC"]), given.home / "logs"
    config = SiteConfig(
        readers=given.readers,
        pages_a_day=given.pages,
        articles_a_day=given.articles,
        half_life_hours=given.half_life,
        position_power=given.position_power,
        elsewhere_a_day=given.elsewhere,
        position_only=given.position_only,
        days=given.warm_up + given.days,
        seed=given.seed,
    )
    references = [reference(config, given.warm_up, ranker) for ranker in (most_read, perfect_knowledge)]
    site = LiveSite(config)
    warm_up = run_days(site, editors(site), given.warm_up)
    ingest(workspace, [path for period in warm_up for path in write_period(period, logs)])

    rows, tallies, passed = [], [], []
    for popular, perfect in zip(*references, strict=True):
        day = site.now.date()
        tallies.append(serve_day(workspace, site, timedelta(minutes=given.refresh_minutes), logs))
        passed.append(gate.check(workspace, day).passed)
        rows.append(row(day, tallies[-1], popular, perfect, passed[-1]))
        print(f"{day}: {tallies[-1].clicks} clicks, and Most read {popular.clicks}", file=sys.stderr, flush=True)
    rows.append(row("all", *(sum(days, Tally()) for days in (tallies, *references)), all(passed)))
    columns = ["clicks a page", "Most read's", "over Most read", "over perfect", "passed over twice", "ran out"]
    show(["day", *columns, "gate passed"], rows)


if __name__ == "__main__":
    main()
