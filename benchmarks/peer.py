"""Microsoft's `recommenders`, installed from PyPI into an environment of its own."""

import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.logs import BUILD, Logs

_NEEDS = ["tensorflow-cpu==2.15.*", "numpy<2", "pandas", "scikit-learn", "PyYAML", "tqdm", "requests", "retrying"]


def _python() -> Path:
    home = BUILD / "peer"
    if not (home / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", home], check=True)
        for packages in (_NEEDS, ["--no-deps", "recommenders==1.2.1"]):
            subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *packages], check=True)
        (home / "installed").touch()
    return home / "bin/python"


def run(logs: Logs, impressions: int, **job: Any) -> float:
    """Run a job of `peer_runner` on all the articles and the first so many impressions."""
    with tempfile.TemporaryDirectory() as folder:
        for name, limit in (("news", None), ("behaviors", impressions)):
            texts = (path.read_text(encoding="utf-8") for path in sorted(logs.folder.rglob(f"{name}.tsv")))
            lines = itertools.islice((line for text in texts for line in text.splitlines(keepends=True)), limit)
            job[name] = f"{folder}/{name}.tsv"
            Path(job[name]).write_text("".join(lines), encoding="utf-8")
        command = [_python(), "-I", Path(__file__).with_name("peer_runner.py"), json.dumps(job | {"folder": folder})]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    return float(done.stdout.split()[-1])
