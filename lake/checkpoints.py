"""Where an unfinished training keeps its state. The folder can be deleted at the cost of time."""

import hashlib
import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evenfeed.lake.store import Lake


def folder(lake: Lake, network: str, inputs: Mapping[str, Any]) -> Path:
    """Only a training with the same inputs finds the same folder."""
    digest = hashlib.sha256(json.dumps(inputs, sort_keys=True, default=str).encode()).hexdigest()[:16]
    return lake.checkpoints / network / digest


def clear(lake: Lake, network: str) -> None:
    shutil.rmtree(lake.checkpoints / network, ignore_errors=True)
