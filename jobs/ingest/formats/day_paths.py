"""The day that a delivered file's path names."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path

# 2025-03-31, 2025_03_31, 20250331, 2025/03/31 and year=2025/month=3/day=31.
_FORMS = re.compile(
    r"(?<!\d)(\d{4})[-_.](\d\d)[-_.](\d\d)(?!\d)"
    r"|(?<![0-9a-f])((?:19|20)\d\d)(\d\d)(\d\d)(?![0-9a-f])"
    r"|(?<=[/=])(\d{4})/(?:\w+=)?(\d\d?)/(?:\w+=)?(\d\d?)(?=[/.])"
)


def path_day(source: str, home: Path) -> date | None:
    """The last date in the path, a zip file's members included. Folders that hold the workspace do not count."""
    path = Path(source)
    shared = next((folder for folder in (home, *home.parents) if path.is_relative_to(folder)), None)
    own = path.relative_to(shared) if shared else path
    for found in reversed(list(_FORMS.finditer(f"/{own.as_posix()}"))):
        with suppress(ValueError):
            return date(*(int(part) for part in found.groups() if part))
    return None
