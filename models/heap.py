"""Keeping freed memory between steps of training or ranking, but not without bound."""

import ctypes
import mmap
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_SLACK = 2**29

Item = TypeVar("Item")


@contextmanager
def reused() -> Iterator[None]:
    """glibc gives each large tensor back to the system. Faulting it in again takes half of a large batch's time."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_MAX, 0)
    libc.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        # The limits that glibc reaches by itself in a process which has freed large blocks.
        for option, value in ((_MMAP_MAX, 65_536), (_MMAP_THRESHOLD, 2**25), (_TRIM_THRESHOLD, 2**26)):
            libc.mallopt(option, value)
        libc.malloc_trim(0)


def bounded(items: Iterable[Item]) -> Iterator[Item]:
    """The items. Whenever the process has grown, the pages of the heap's holes go back to the system.

    Tensors of ever new sizes leave holes between small blocks that live on: 3 GB of them around 0.4 GB in use.
    """
    if platform.libc_ver()[0] != "glibc":
        yield from items
        return
    usual = None
    for item in items:
        yield item
        resident = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
        usual = usual or resident
        if resident > usual + _SLACK:
            ctypes.CDLL(None).malloc_trim(0)
