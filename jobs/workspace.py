"""A workspace: the settings, the lake and the calendar that every step works from."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from evenfeed.jobs import settings_file
from evenfeed.jobs.settings import Settings
from evenfeed.lake import files
from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.registry import Registry, Versions
from evenfeed.lake.store import Lake

SETTINGS_FILE = "evenfeed.toml"
ONE_DAY = timedelta(days=1)


@dataclass(frozen=True)
class Workspace:
    home: Path
    settings: Settings
    lake: Lake

    @classmethod
    def open(cls, home: Path, overrides: Sequence[str] = ()) -> "Workspace":
        home = home.expanduser().resolve()
        if not exists(home):
            raise EvenfeedError(
                f"There is no workspace in {home}. Name one with --home, or start one with `evenfeed init`."
            )
        settings = settings_file.load(home / SETTINGS_FILE, overrides)
        lake = Lake(home / "lake")
        fixed = lake.timezone or settings.timezone
        if fixed != settings.timezone and "timezone" in settings.model_fields_set:
            raise EvenfeedError(
                f"The days in {home} are already divided by the time zone {fixed}, so timezone cannot become "
                f"{settings.timezone}. Set it back, or ingest the logs into a new workspace."
            )
        return cls(home, settings.model_copy(update={"timezone": fixed}), lake)

    @classmethod
    def open_or_create(cls, home: Path, overrides: Sequence[str] = ()) -> "Workspace":
        """The overrides hold for this use only. They are not written to a new workspace's file."""
        settings_file.load(home.expanduser() / SETTINGS_FILE, overrides)
        Lake(home.expanduser() / "lake")  # refuses a newer format before anything is written
        create(home)
        return cls.open(home, overrides)

    @property
    def landing(self) -> Path:
        return self.home / "landing"

    @property
    def reports(self) -> Path:
        return self.home / "reports"

    @property
    def export(self) -> Path:
        return self.home / "export"

    @property
    def experiments(self) -> Path:
        return self.home / "experiments"

    @property
    def registry(self) -> Registry:
        return Registry(self.lake)

    @property
    def networks(self) -> Versions:
        return Versions(self.lake, "networks")

    def end_of(self, day: date) -> datetime:
        """The midnight after which that day's night knows nothing."""
        return datetime.combine(day + ONE_DAY, time(), ZoneInfo(self.settings.timezone)).astimezone(UTC)


def exists(home: Path) -> bool:
    return (home / SETTINGS_FILE).exists() or (home / "lake").is_dir()


def create(home: Path, overrides: Sequence[str] = ()) -> bool:
    """Make a workspace's folders and settings file. False if the file was there, in which case it is kept."""
    home = home.expanduser()
    text = settings_file.template(overrides)
    # Reading histories are personal data, so other accounts get no access unless the owner grants it.
    home.mkdir(mode=0o750, parents=True, exist_ok=True)
    for folder in ("landing", "lake", "reports"):
        (home / folder).mkdir(exist_ok=True)
    if (home / SETTINGS_FILE).exists():
        return False
    files.write_text(home / SETTINGS_FILE, text)
    return True


def window(day: date, length: int) -> list[date]:
    """The `length` days that end with `day`, oldest first."""
    return [day - timedelta(days=back) for back in reversed(range(length))]
