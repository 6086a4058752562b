"""Real servers on loopback for the slow tests: PostgreSQL, and the roles of the image's entry point."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from evenfeed.cli.airflow_local import HOST, free_port
from evenfeed.jobs.runtime.java import java_home

DOCKER = Path(__file__).parents[1] / "docker"
START = str(DOCKER / "start.sh")


def image_environment(folder):
    """What the image would give its entry point, with Spark held to loopback and temporary files in `folder`."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "JAVA_HOME": str(java_home()),
        "SPARK_LOCAL_IP": HOST,
        "TMPDIR": str(folder),
    }


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def postgres(password=None):
    """Yields the port and the password of a new server, whose user and database are `airflow`."""
    debian = map(str, sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True))
    initdb = shutil.which("initdb", path=os.pathsep.join([os.environ["PATH"], *debian]))
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port, password = free_port(0), password or secrets.token_hex()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), *arguments]
            subprocess.run(command, check=True, user=user, cwd=folder, env=os.environ | {"PGPASSWORD": password})

        Path(folder, "password").write_text(password)
        run("initdb", "-D", "data", "-U", "airflow", "-E", "UTF8", "--auth", "scram-sha-256", "--pwfile", "password")
        run("pg_ctl", "-D", "data", "-l", "log", "-o", f"-h {HOST} -p {port} -k {folder}", "start")
        try:
            run("createdb", "-h", HOST, "-p", str(port), "-U", "airflow", "airflow")
            yield port, password
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
