"""Which pretrained sentence encoder made some vectors, and where its files are. `encoding.py` runs it."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from evenfeed.models.errors import ModelError
from evenfeed.models.hub import MODULES, POOLING, WEIGHTS, ModelFiles, is_local, pretrained_file, pretrained_model

ALTERNATIVES = (
    'Set train.title_encoder to a local copy of the model, or to "words" with train.word_vectors = "none", '
    "which downloads nothing."
)
MAX_TOKENS = 64
"""The most tokens read of a title."""
_BARE_FILES = ["tokenizer.json", "config.json", WEIGHTS]


@dataclass(frozen=True)
class Encoder:
    """Identifies the encoder that made some vectors. Two with the same files are the same, wherever they came from."""

    source: str = field(compare=False)
    """A Hugging Face name or a folder."""
    digest: str
    revision: str | None = field(default=None, compare=False)
    bare: bool = True
    """Whether this is the transformer alone, without the model's other modules and prompts. Then `digest` is that of
    its weights. A saved model that gives only a source and a digest was trained on such vectors."""
    bare_digest: str | None = field(default=None, compare=False)
    """The digest of the bare transformer, if the whole model only averages its tokens and so gives the same vectors."""

    @classmethod
    def named(cls, source: str) -> "Encoder":
        """Identify the whole model of that name or folder, which is downloaded if need be."""
        files = pretrained_model(source, ALTERNATIVES)
        if not any(name.endswith(".safetensors") for name in files.names):
            raise ModelError(f"{source} has no {WEIGHTS}. {ALTERNATIVES}")
        digests = _digests(files)
        try:
            bare_digest = digests.get(WEIGHTS) if _only_averages(files) else None
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ModelError(f"A JSON file of {source} is damaged ({error}). {ALTERNATIVES}") from error
        return cls(source, _joined(digests), files.revision, False, bare_digest)

    @property
    def digests(self) -> list[str]:
        """The digests of the encoders whose vectors are as good as this one's, its own first."""
        return [self.digest, *filter(None, [self.bare_digest])]

    def files(self) -> ModelFiles:
        """Find or download the encoder's files, and check that they are those that made its vectors."""
        files = _bare_files(self.source) if self.bare else pretrained_model(self.source, ALTERNATIVES, self.revision)
        digests = _digests(files)
        if (digests[WEIGHTS] if self.bare else _joined(digests)) != self.digest:
            raise ModelError(
                f"The files of {self.source} have changed since the model was trained. Restore them, or train again."
            )
        return files

    def copy_in(self, folder: str) -> "Encoder | None":
        """Return this encoder as that folder holds it, or None if it is no folder or holds another."""
        if not Path(folder).is_dir():
            return None
        copy = replace(self, source=folder)
        try:
            copy.files()
        except ModelError:
            return None
        return copy


def prompt(files: ModelFiles) -> str:
    """Return the text that goes before each title: the model's default prompt, or else its prompt for documents."""
    config = settings(files, "config_sentence_transformers.json")
    prompts = config.get("prompts") or {}
    names = config.get("default_prompt_name"), "document", "passage", "corpus"
    return next((prompts[name] for name in names if prompts.get(name)), "")


def settings(files: ModelFiles, name: str) -> Any:
    """Read one of the model's JSON files. One that it does not have is empty."""
    return json.loads((files.folder / name).read_text(encoding="utf-8")) if name in files.names else {}


def _bare_files(source: str) -> ModelFiles:
    """Find or download the transformer's own files. If they are cached, no request is made for the rest."""
    if not all(is_local(source, name) for name in _BARE_FILES):
        pretrained_model(source, ALTERNATIVES)
    paths = [pretrained_file(source, name, ALTERNATIVES) for name in _BARE_FILES]
    return ModelFiles(paths[0].parent, [*_BARE_FILES, *([POOLING] if is_local(source, POOLING) else [])])


def _only_averages(files: ModelFiles) -> bool:
    """Tell whether the model's vectors are just the mean of its transformer's tokens."""
    kinds = {module["type"].rpartition(".")[2] for module in settings(files, MODULES)}
    pooling, transformer = settings(files, POOLING), settings(files, "sentence_bert_config.json")
    modes = [
        value if key == "pooling_mode" else key for key, value in pooling.items() if "pooling_mode" in key and value
    ]
    return (
        kinds <= {"Transformer", "Pooling", "Normalize"}
        and (bool(pooling) or not kinds)
        and all(mode in ("mean", "pooling_mode_mean_tokens") for mode in modes)
        and (transformer.get("max_seq_length") or MAX_TOKENS) >= MAX_TOKENS
        and not transformer.get("do_lower_case")
        and not settings(files, "config_sentence_transformers.json").get("truncate_dim")
        and not prompt(files)
    )


def _digests(files: ModelFiles) -> dict[str, str]:
    digests = {}
    for name in files.names:
        with (files.folder / name).open("rb") as stream:
            digests[name] = hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    return digests


def _joined(digests: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest()[:16]
