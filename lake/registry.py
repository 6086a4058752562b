"""Model versions, and which of them is the champion on each night."""

import hashlib
import json
from datetime import date
from pathlib import Path
from typing import Any

from evenfeed.lake.errors import EvenfeedError
from evenfeed.lake.store import FORMAT_VERSION, Lake, check_format

CARD = "card.json"


class Registry:
    def __init__(self, lake: Lake) -> None:
        self._lake = lake
        self._root = lake.root / "models"

    def add(self, staged: Path, name: str, day: date, card: dict[str, Any]) -> str:
        """Move a saved model from a scratch folder into the registry, and return its version.

        The version is named after its content, so a folder never changes and equal runs give equal names.
        """
        digests = {str(path.relative_to(staged)): _digest(path) for path in sorted(staged.rglob("*.*"))}
        content = json.dumps([digests, card], sort_keys=True, default=str)
        version = f"{day}-{name}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
        card = {"format": FORMAT_VERSION, "version": version, "name": name, "day": day, **card}
        (staged / CARD).write_text(json.dumps(card | {"files": digests}, indent=2, default=str), "utf-8")
        self._root.mkdir(exist_ok=True)
        with self._lake.lock("models"):
            if not self.has(version):
                staged.rename(self._root / version)
        return version

    def has(self, version: str) -> bool:
        return Path(version).name == version and (self._root / version / CARD).exists()

    def versions(self) -> list[str]:
        return sorted(card.parent.name for card in self._root.glob(f"*/{CARD}"))

    def card(self, version: str) -> dict[str, Any]:
        """A version's settings, training window, metrics and library versions."""
        if not self.has(version):
            raise EvenfeedError(f"There is no model {version!r} in {self._root}.")
        card = json.loads((self._root / version / CARD).read_text(encoding="utf-8"))
        check_format(card["format"], self._root / version)
        return card

    def folder(self, version: str) -> Path:
        """The version's folder, after checking that its files are as they were saved."""
        folder = self._root / version
        for name, digest in self.card(version)["files"].items():
            if not (folder / name).exists() or _digest(folder / name) != digest:
                raise EvenfeedError(f"{folder / name} is damaged. Restore it, or train a new model.")
        return folder

    def champion(self, night: date) -> str | None:
        """The version promoted last, up to and including that night."""
        for day in reversed(self._lake.days("promotions")):
            if day <= night:
                for row in self._lake.read("promotions", [day]).to_pylist():
                    if row["promoted"]:
                        return row["version"]
        return None


def _digest(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
