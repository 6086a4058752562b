"""A network with the vocabularies that it was trained with, as one folder holds them."""

import json
import pkgutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from evenfeed.models.config import NetworkConfig
from evenfeed.models.data import UNKNOWN, Articles
from evenfeed.models.network import Network, Sizes
from evenfeed.models.words import Words, tokenize
from evenfeed.models.zoo import NETWORKS

_USERS = "users.weight"


@dataclass(frozen=True)
class Texts:
    """Articles as the lake holds them. A missing category is None."""

    title: Sequence[str]
    category: Sequence[str | None]
    subcategory: Sequence[str | None]
    sentiment: np.ndarray


class Vocabulary:
    """Names numbered from 1. Any other name is `UNKNOWN`."""

    def __init__(self, names: Sequence[str | None]) -> None:
        self.names = sorted({name for name in names if name is not None})

    def __len__(self) -> int:
        return len(self.names) + 1

    @cached_property
    def _numbers(self) -> dict[str | None, int]:
        return {name: number for number, name in enumerate(self.names, start=1)}

    def index(self, names: Sequence[str | None]) -> np.ndarray:
        return np.array([self._numbers.get(name, UNKNOWN) for name in names], dtype=np.int64)


@dataclass(frozen=True)
class Model:
    name: str
    network: Network
    tokenizer: Tokenizer
    categories: Vocabulary
    subcategories: Vocabulary
    users: Vocabulary

    @classmethod
    def create(cls, name: str, config: NetworkConfig, words: Words, texts: Texts, user_ids: Sequence[str]) -> "Model":
        """An untrained model whose vocabularies are those of these articles and readers."""
        categories, subcategories = Vocabulary(texts.category), Vocabulary(texts.subcategory)
        users = Vocabulary(user_ids)
        shape = (words.tokenizer.get_vocab_size(), config.word_size)
        shape = shape if words.vectors is None else (len(words.vectors), words.vectors.shape[1])
        network = _build(name, config, Sizes(*shape, len(categories), len(subcategories), len(users)))
        if words.vectors is not None:
            network.titles.words.weight.data.copy_(words.vectors)
        users = Vocabulary([]) if network.users is None else users
        return cls(name, network, words.tokenizer, categories, subcategories, users)

    def articles(self, texts: Texts) -> Articles:
        return Articles(
            tokenize(self.tokenizer, texts.title, self.network.config.title_length),
            self.categories.index(texts.category),
            self.subcategories.index(texts.subcategory),
            texts.sentiment,
        )

    def save(self, folder: Path) -> None:
        """Reader ids and their vectors go to a file of their own, so that a reader can be erased."""
        folder.mkdir(exist_ok=True)
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        if _USERS in weights:
            ids = {"ids": json.dumps(self.users.names)}
            save_file({_USERS: weights.pop(_USERS)}, folder / "readers.safetensors", ids)
        save_file(weights, folder / "weights.safetensors")
        self.tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
        description = {
            "name": self.name,
            "config": asdict(self.network.config),
            "words": list(self.network.titles.words.weight.shape),
            "categories": self.categories.names,
            "subcategories": self.subcategories.names,
        }
        (folder / "network.json").write_text(json.dumps(description), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu") -> "Model":
        description = json.loads((folder / "network.json").read_text(encoding="utf-8"))
        weights = load_file(folder / "weights.safetensors")
        users = Vocabulary([])
        if (folder / "readers.safetensors").exists():
            with safe_open(folder / "readers.safetensors", "pt") as readers:
                weights[_USERS] = readers.get_tensor(_USERS)
                users = Vocabulary(json.loads(readers.metadata()["ids"]))
        name = description["name"]
        categories, subcategories = (Vocabulary(description[key]) for key in ("categories", "subcategories"))
        words, word_size = description["words"]
        sizes = Sizes(words, word_size, len(categories), len(subcategories), len(users))
        network = _build(name, NETWORKS[name].config(**description["config"]), sizes)
        network.load_state_dict(weights)
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        return cls(name, network.to(device).eval(), tokenizer, categories, subcategories, users)


def _build(name: str, config: NetworkConfig, sizes: Sizes) -> Network:
    return pkgutil.resolve_name(NETWORKS[name].network)(config, sizes)
