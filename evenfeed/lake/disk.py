"""Making what is written survive a power cut, and closing it to the machine's other accounts."""

import os
import stat
from contextlib import suppress
from pathlib import Path


def seal(path: Path) -> None:
    """Close a file, or a folder and all that it holds, to other accounts, and flush it to the device."""
    for child in path.iterdir() if path.is_dir() else ():
        seal(child)
    close_to_others(path)
    flush(path)


def flush(path: Path) -> None:
    """Flush a file's content, or a folder's list of names."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def make_folder(path: Path) -> None:
    """Create a folder and its missing parents, each flushed into the one above it."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(mode=0o770, exist_ok=True)
        flush(path.parent)


def move(source: Path, target: Path) -> None:
    """Seal a file or a folder, and give it its lasting name in one step."""
    seal(source)
    make_folder(target.parent)
    source.rename(target)
    flush(target.parent)


def close_to_others(path: Path) -> None:
    """Leave access to the owner and the group. What is missing, or is another account's, stays as it is."""
    with suppress(OSError):
        if (mode := stat.S_IMODE(path.stat().st_mode)) & stat.S_IRWXO:
            path.chmod(mode & ~stat.S_IRWXO)


def create_privately() -> None:
    """From now on, close to other accounts whatever this process and its children create."""
    os.umask(os.umask(0o077) | stat.S_IRWXO)
