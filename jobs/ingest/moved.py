"""Following a workspace that was moved or copied, whose tables name its delivered files by their former paths."""

from pathlib import Path

from evenfeed.jobs.config.workspace import exists
from evenfeed.lake.draft import drafting
from evenfeed.lake.store import Lake

_PATH_COLUMNS = {"deliveries": "source", "retractions": "source", "landed": "path"}


def follow_move(lake: Lake, landing: Path) -> None:
    """Rename each delivery from a former `landing/` that now lies in this one. The caller holds the ingest lock."""
    with drafting(lake) as draft:
        for table, column in _PATH_COLUMNS.items():
            rows = lake.read(table).to_pylist()
            renamed = [row | {column: _path_now(row[column], landing)} for row in rows]
            if renamed != rows:
                draft.write(table, renamed)


def _path_now(source: str, landing: Path) -> str:
    home, found, name = f"/{source}".rpartition(f"/{landing.name}/")
    if not found or source.startswith(f"{landing}/"):
        return source
    former, path = Path(home[1:]), landing / name
    # A folder of that name in no workspace is the site's own. A file inside a zip file is named by both.
    was_ours = exists(former) or not (former / landing.name).exists()
    return str(path) if was_ours and any(one.is_file() for one in (path, *path.parents)) else source
