"""Keeping freed memory between the steps of a long loop, but not without bound."""

import ctypes
import mmap
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
# Pages that went back must be faulted in again, so this is more than a step's size varies by.
_SLACK = 2**30

Item = TypeVar("Item")


@contextmanager
def reused() -> Iterator[None]:
    """Keep freed memory, where glibc would give each large tensor back and fault it in again."""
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
    """The items. Arrays of ever new sizes leave holes in glibc's heap, whose pages go back whenever it has grown."""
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
