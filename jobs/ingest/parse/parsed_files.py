"""What parsing hands to merging. It is apart from `spark_jobs`, so that importing it loads no Spark."""

from dataclasses import dataclass
from pathlib import Path

import pyarrow.dataset as ds


@dataclass(frozen=True)
class ParsedFiles:
    folder: Path
    rows: ds.Dataset
    reasons: list[str | None]
