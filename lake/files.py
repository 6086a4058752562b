"""Everything that assumes a POSIX file system: locks, scratch folders and atomic replacement."""

import ctypes
import errno
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
# A reader who opened a folder just before it was replaced must still be able to list it whole.
_GRACE_SECONDS = 10


def lock(path: Path) -> FileLock:
    """A lock between processes that a thread may take again, and that dies with its holder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path, is_singleton=True)


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[Path]:
    """A draft to fill, which then replaces `path` in one step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.touch(mode)
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: Path, text: str, mode: int = 0o666) -> None:
    with replacing(path, mode) as draft:
        draft.write_text(text, encoding="utf-8")


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # some shared file systems have no hard links
        shutil.copy(source, target)


@contextmanager
def scratch(area: Path) -> Iterator[Path]:
    """An empty folder under `area`, removed afterwards. Also removes what dead processes left there."""
    folder = area / uuid.uuid4().hex
    owner = FileLock(f"{folder}.lock")
    with lock(area / "sweep"):
        _sweep(area)
        owner.acquire()
        folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        Path(owner.lock_file).unlink(missing_ok=True)
        owner.release()


def _sweep(area: Path) -> None:
    for owner in area.glob("*.lock"):
        with suppress(Timeout), FileLock(owner, timeout=0):
            shutil.rmtree(owner.with_suffix(""), ignore_errors=True)
            owner.unlink(missing_ok=True)
    for retired in area.glob("retired-*"):
        if time.time() - int(retired.name.split("-")[1]) > _GRACE_SECONDS:
            shutil.rmtree(retired, ignore_errors=True)


def swap_in(new: Path, target: Path, area: Path) -> None:
    """Put the folder `new` at `target`. What stood there waits under `area` for a later sweep."""
    target.parent.mkdir(parents=True, exist_ok=True)
    retired = area / f"retired-{int(time.time())}-{uuid.uuid4().hex}"
    if not target.exists():
        new.rename(target)
    elif _exchange(new, target):
        new.rename(retired)
    else:
        target.rename(retired)
        new.rename(target)


def _exchange(first: Path, second: Path) -> bool:
    """Swap two folders in one step. False where the system cannot, as on NFS and macOS."""
    renameat2 = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if renameat2 is None:
        return False
    if renameat2(_AT_FDCWD, os.fsencode(first), _AT_FDCWD, os.fsencode(second), _RENAME_EXCHANGE) == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):
        return False
    raise OSError(code, os.strerror(code), str(second))
