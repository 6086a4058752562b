"""A JVM that `evenfeed up` keeps, and lends to one task at a time.

Each Airflow task is a new process, and a new JVM spends longer loading and compiling Spark than a small night
spends using it. A task that finds this one busy, or set up differently, starts its own as usual.
PySpark's gateway listens on loopback and asks for a secret, which is kept in a file that only its owner can read.
"""

import atexit
import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import Timeout
from pyspark import SparkConf
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from evenfeed.lake import files

VARIABLE = "EVENFEED_JVM"
"""Names the file that holds the JVM's address while it is free."""

# The JVM keeps whatever a task's Python referred to, so it is replaced before that adds up.
_MOST_LOANS = 12


def keep(address: Path, conf: Mapping[str, str]) -> None:
    """Run until stopped. A JVM that was not given back may still be running a dead task's job, and is replaced."""
    jvm = None
    while True:
        with files.lock(address.with_suffix(".lock")):
            offer = _offer(address)
            if jvm is None or jvm.poll() is not None or not offer or offer["loans"] >= _MOST_LOANS:
                address.unlink(missing_ok=True)
                if jvm:
                    jvm.terminate()
                    jvm.wait()
                gateway = launch_gateway(SparkConf().setAll(list(conf.items())))
                jvm, reach = gateway.proc, gateway.gateway_parameters
                _put(address, {"port": reach.port, "secret": reach.auth_token, "conf": conf, "loans": 0})
        time.sleep(1)


def borrow(conf: Mapping[str, str]) -> None:
    """Make this process's Spark session start in the kept JVM, if there is one to be had."""
    if VARIABLE not in os.environ:
        return
    address = Path(os.environ[VARIABLE])
    lock = files.lock(address.with_suffix(".lock"))
    with suppress(Timeout):
        lock.acquire(timeout=3)
        offer = _offer(address)
        if not offer or offer["conf"] != conf:
            lock.release()
            return
        address.unlink()
        os.environ |= {"PYSPARK_GATEWAY_PORT": str(offer["port"]), "PYSPARK_GATEWAY_SECRET": offer["secret"]}

        @atexit.register
        def give_back() -> None:
            if session := SparkSession.getActiveSession():
                session.stop()
                _put(address, offer | {"loans": offer["loans"] + 1})
            lock.release()


def _offer(address: Path) -> dict[str, Any] | None:
    return json.loads(address.read_text(encoding="utf-8")) if address.exists() else None


def _put(address: Path, offer: dict[str, Any]) -> None:
    files.write_text(address, json.dumps(offer), mode=0o600)
