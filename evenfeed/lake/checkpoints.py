"""Where an unfinished training keeps its state. The folder can be deleted at the cost of time."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from evenfeed.lake import files
from evenfeed.lake.store import Lake


def folder(lake: Lake, network: str, inputs: Mapping[str, Any]) -> Path:
    """Name a training's folder, which only a training with the same inputs finds again."""
    return lake.checkpoints / network / files.named_for(inputs)


def clear(lake: Lake, network: str) -> None:
    shutil.rmtree(lake.checkpoints / network, ignore_errors=True)
