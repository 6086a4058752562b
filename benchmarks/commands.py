"""Running Python with this checkout or with the release, and measuring every process that it starts."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.logs import BUILD

CHECKOUT = Path(__file__).parents[1]
_RELEASE = "52dfa90"
_EVENFEED = Path(sys.executable).with_name("evenfeed")


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float


def release() -> Path:
    """Unpack version 0.1.0, and return the folder to import it from."""
    package = BUILD / "release" / "evenfeed"
    if not (package / "__init__.py").exists():
        package.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", _RELEASE], cwd=CHECKOUT, check=True, stdout=subprocess.PIPE)
        subprocess.run(["tar", "-x"], cwd=package, input=archive.stdout, check=True)
        (package / "__init__.py").touch()
    return package.parent


def evenfeed(*arguments: object, code: Path = CHECKOUT) -> Cost:
    return python(_EVENFEED, *arguments, code=code)


def python(*arguments: object, code: Path = CHECKOUT) -> Cost:
    """Spark's processes outlive the command, so the system does not count them with it, and they are sampled."""
    environment = os.environ | {"PYTHONPATH": str(code)}
    started, used = time.perf_counter(), dict[int, float]()
    with psutil.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=code,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
    ) as command:
        while command.poll() is None:
            with suppress(psutil.NoSuchProcess):
                for process in [command, *command.children(recursive=True)]:
                    used[process.pid] = sum(process.cpu_times()[:2])
            time.sleep(0.1)
    if command.returncode:
        raise subprocess.CalledProcessError(command.returncode, command.args)
    return Cost(time.perf_counter() - started, sum(used.values()))
