"""Servers that stop together with the command that started them."""

import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from evenfeed.lake.errors import EvenfeedError

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_GRACE_SECONDS = 5


class Processes:
    """Each writes to NAME.log in `logs`."""

    def __init__(self, logs: Path, environment: Mapping[str, str]) -> None:
        self._logs, self._environment = logs, environment
        self._servers: dict[str, psutil.Popen] = {}
        self._family: set[psutil.Process] = set()

    def start(self, name: str, command: Sequence[str]) -> None:
        with (self._logs / f"{name}.log").open("wb") as log:
            # In a session of its own a server misses the terminal's Ctrl-C, so that `stop` decides the order.
            self._servers[name] = psutil.Popen(
                command,
                env=self._environment,
                cwd=self._logs,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )
        self._family.add(self._servers[name])

    def run(self, name: str, command: Sequence[str]) -> None:
        self.start(name, command)
        if self._servers[name].wait() == 0:
            del self._servers[name]
        self.check()

    def check(self) -> None:
        """Raise if a server has ended. Also notes their descendants, which could not be traced once orphaned."""
        self._living()
        for name, server in self._servers.items():
            if server.poll() is not None:
                log = self._logs / f"{name}.log"
                last = log.read_text(errors="replace").strip().splitlines()[-3:]
                raise EvenfeedError("\n".join([f"{name} stopped with code {server.returncode}. See {log}:", *last]))

    def wait_until(self, done: Callable[[], object], what: str, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while not done():
            self.check()
            if time.monotonic() > deadline:
                raise EvenfeedError(f"Gave up waiting for {what} after {seconds:g} s. See the logs in {self._logs}.")
            time.sleep(0.5)

    def stop(self) -> None:
        for process in self._living():
            with suppress(psutil.Error):
                process.terminate()
        deadline = time.monotonic() + _GRACE_SECONDS
        while living := self._living():
            for process in living if time.monotonic() > deadline else []:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(0.1)
        for server in self._servers.values():
            server.wait()

    def _living(self) -> set[psutil.Process]:
        living: set[psutil.Process] = set()
        for process in sorted(self._family, key=lambda one: one.pid):
            with suppress(psutil.Error):
                if process not in living and process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    living |= {process, *process.children(recursive=True)}
        self._family = living
        return living


@contextmanager
def supervised(logs: Path, environment: Mapping[str, str]) -> Iterator[Processes]:
    """Stop all that the block starts when it ends. Inside it, SIGTERM and a closed terminal act as Ctrl-C does."""
    processes = Processes(logs, environment)
    before = {number: signal.getsignal(number) for number in _STOP_SIGNALS}
    for number in _STOP_SIGNALS:
        if (number, before[number]) != (signal.SIGHUP, signal.SIG_IGN):  # as under nohup
            signal.signal(number, signal.default_int_handler)
    try:
        yield processes
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        processes.stop()
        for number, handler in before.items():
            signal.signal(number, handler)
