"""Files of pretrained models, from a local folder or from one revision on Hugging Face.

A name stands for the revision that this machine first fetched, and the network is used only for files that it lacks.
"""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from evenfeed.models.errors import ModelError

MODULES, POOLING, WEIGHTS = "modules.json", "1_Pooling/config.json", "model.safetensors"
# Settings, vocabularies and weights. Code and pickles are never fetched or read.
_WANTED = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja", "model*.safetensors")


@dataclass(frozen=True)
class ModelFiles:
    """The files that make up a model."""

    folder: Path
    names: list[str]
    revision: str | None = None
    """The commit on Hugging Face. A local folder has none."""


def pretrained_file(source: str, name: str, alternatives: str) -> Path:
    """Find or download one file of the model `source`."""
    if Path(source).is_dir():
        if not (Path(source) / name).is_file():
            raise ModelError(f"The folder {source} has no {name}. {alternatives}")
        return Path(source) / name

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    with _explained(f"{name} of the model {source!r}", alternatives):
        cached = try_to_load_from_cache(source, name)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, name, revision=_pinned(source)))


def is_local(source: str, name: str) -> bool:
    """Tell whether that file of the model can be had without a request."""
    if Path(source).is_dir():
        return (Path(source) / name).is_file()
    revision = _pinned(source)
    return revision is not None and (_cache(source) / "snapshots" / revision / name).is_file()


def pretrained_model(source: str, alternatives: str, revision: str | None = None) -> ModelFiles:
    """Find or download all the files of a model. A download that fails never passes for a file that does not exist."""
    with _explained(f"the model {source!r}", alternatives):
        if Path(source).is_dir():
            return ModelFiles(Path(source), _wanted(Path(source), _files_in(Path(source))))

        revision, names = _listing(source, revision or _pinned(source))
        folder = _cache(source) / "snapshots" / revision
        _download(source, revision, folder, {MODULES} & set(names))
        names = _wanted(folder, names)
        _download(source, revision, folder, names)
        return ModelFiles(folder, names, revision)


def _listing(source: str, revision: str | None) -> tuple[str, list[str]]:
    """Return a revision and the names of its files. They are stored, because the cache cannot tell what it lacks."""
    from huggingface_hub import model_info

    cache = _cache(source)
    if revision and (kept := cache / f"evenfeed-{revision}.json").is_file():
        return revision, json.loads(kept.read_text(encoding="utf-8"))
    try:
        info = model_info(source, revision=revision, timeout=60)
        found, names = str(info.sha), [file.rfilename for file in info.siblings or []]
        _write(cache / f"evenfeed-{found}.json", json.dumps(names))
    except Exception:
        # On a machine with no network, `hf download` or sentence-transformers may have filled the cache.
        if revision and (cache / "snapshots" / revision / MODULES).is_file():
            return revision, _files_in(cache / "snapshots" / revision)
        raise
    if not _pinned(source):
        _write(cache / "refs" / "main", found)
    return found, names


def _download(source: str, revision: str, folder: Path, names: Iterable[str]) -> None:
    from huggingface_hub import hf_hub_download

    for name in names:
        if not (folder / name).is_file():
            hf_hub_download(source, name, revision=revision)


def _wanted(folder: Path, names: list[str]) -> list[str]:
    """Those of the names that lie at the top of the model, or in the folder of one of its modules."""
    modules = json.loads((folder / MODULES).read_text(encoding="utf-8")) if MODULES in names else []
    inside = tuple(f"{module['path']}/" for module in modules)
    return sorted(
        name
        for name in names
        if ("/" not in name or name == POOLING or name.startswith(inside))
        and any(map(PurePosixPath(name).match, _WANTED))
    )


def _files_in(folder: Path) -> list[str]:
    return [
        (Path(parent) / name).relative_to(folder).as_posix()
        for parent, _, names in os.walk(folder, followlinks=True)
        for name in names
        if not name.startswith(".")
    ]


def _cache(source: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE) / f"models--{source.replace('/', '--')}"


def _pinned(source: str) -> str | None:
    """The revision that the name stands for on this machine, if any of it was ever fetched."""
    reference = _cache(source) / "refs" / "main"
    return reference.read_text(encoding="utf-8").strip() or None if reference.is_file() else None


def _write(path: Path, text: str) -> None:
    """Write a file atomically, since training tasks run side by side."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with draft.open("w", encoding="utf-8") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(path)


@contextmanager
def _explained(what: str, alternatives: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the client's network errors share no base class
        cause = str(error).strip().partition("\n")[0]
        raise ModelError(f"Could not get {what} ({cause}). {alternatives}") from error
