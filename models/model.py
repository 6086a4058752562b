"""A network with the vocabularies that it was trained with, as one folder holds them."""

import json
import pkgutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

from evenfeed.models.config import NetworkConfig
from evenfeed.models.data import Articles
from evenfeed.models.network import Network
from evenfeed.models.news import Sizes
from evenfeed.models.ragged import Ragged
from evenfeed.models.sentences import Encoder
from evenfeed.models.vocabulary import Vocabulary
from evenfeed.models.words import Words, pieces, tokenize
from evenfeed.models.zoo import NETWORKS


@dataclass(frozen=True)
class Texts:
    """Articles as the lake holds them. A missing category is None."""

    title: Sequence[str]
    category: Sequence[str | None]
    subcategory: Sequence[str | None]
    sentiment: np.ndarray
    vectors: np.ndarray
    """The titles' sentence vectors. It has no columns for a model that reads words."""


@dataclass(frozen=True)
class Model:
    name: str
    network: Network
    titles: Tokenizer | Encoder
    """What turns a title into the network's input."""
    sizes: Sizes
    categories: Vocabulary
    subcategories: Vocabulary
    users: Vocabulary

    @classmethod
    def create(
        cls, name: str, config: NetworkConfig, titles: Words | Encoder, texts: Texts, user_ids: Sequence[str]
    ) -> "Model":
        """An untrained model whose vocabularies are those of these articles and readers."""
        vocabularies = Vocabulary(texts.category), Vocabulary(texts.subcategory), Vocabulary(user_ids)
        if isinstance(titles, Encoder):
            shape, start = (0, texts.vectors.shape[1]), ("centre", torch.from_numpy(texts.vectors).float().mean(dim=0))
        elif titles.vectors is None:
            shape, start = (titles.tokenizer.get_vocab_size(), config.word_size), None
        else:
            shape, start = (len(titles.vectors), titles.vectors.shape[1]), ("words.weight", titles.vectors)
        sizes = Sizes(*shape, *map(len, vocabularies))
        network = _build(name, config, sizes)
        weights = network.state_dict()
        if start:
            weights[_named(weights, start[0])].copy_(start[1])
        users = vocabularies[2] if _named(weights, "users.weight") else Vocabulary()
        return cls(
            name, network, titles if isinstance(titles, Encoder) else titles.tokenizer, sizes, *vocabularies[:2], users
        )

    @property
    def encoder(self) -> Encoder | None:
        return self.titles if isinstance(self.titles, Encoder) else None

    def articles(self, texts: Texts) -> Articles:
        if isinstance(self.titles, Encoder):
            tokens = Ragged.from_lengths(np.zeros(0, dtype=np.int64), np.zeros(len(texts.title), dtype=np.int64))
        else:
            tokens = tokenize(self.titles, texts.title, self.network.config.title_length)
        categories = self.categories.index(texts.category), self.subcategories.index(texts.subcategory)
        return Articles(tokens, texts.vectors, *categories, texts.sentiment)

    def shading(self, texts: Texts) -> list[list[tuple[str, float]]]:
        """Each title in pieces, with the attention paid to each. Empty if the network does not weigh words."""
        articles = self.articles(texts)
        weights = self.network.word_attention(articles)
        if weights is None or isinstance(self.titles, Encoder):
            return []
        shares = np.split(weights, articles.tokens.offsets[1:-1])
        return [pieces(self.titles, title, one.tolist()) for title, one in zip(texts.title, shares, strict=True)]

    def start_from(self, other: "Model") -> bool:
        """Take over what `other` learned, row by row where vocabularies differ. False if it has another shape."""
        mine, theirs = self.network.state_dict(), other.network.state_dict()
        rows = {_named(mine, f"{table}.weight"): table for table in ("words", "categories", "subcategories", "users")}

        def shapes(weights: dict[str, torch.Tensor]) -> dict[str, torch.Size]:
            return {name: weight.shape[name in rows :] for name, weight in weights.items()}

        if self.encoder != other.encoder or shapes(mine) != shapes(theirs):
            return False
        for name, weight in mine.items():
            if name not in rows:
                weight.copy_(theirs[name])
                continue
            new, old = self._numbers(rows[name]), other._numbers(rows[name])
            shared = [key for key in new if key in old]
            weight[[new[key] for key in shared]] = theirs[name][[old[key] for key in shared]].to(weight)
        return True

    def _numbers(self, table: str) -> dict[Any, int]:
        if table == "words" and not isinstance(self.titles, Encoder):
            return self.titles.get_vocab()
        return getattr(self, table).numbers

    def save(self, folder: Path) -> None:
        """Reader ids and their vectors go to a file of their own, so that a reader can be erased."""
        folder.mkdir(exist_ok=True)
        weights = {name: value.cpu().clone() for name, value in self.network.state_dict().items()}
        if users := _named(weights, "users.weight"):
            save_file(
                {users: weights.pop(users)}, folder / "readers.safetensors", {"ids": json.dumps(self.users.names)}
            )
        save_file(weights, folder / "weights.safetensors")
        if not isinstance(self.titles, Encoder):
            self.titles.save(str(folder / "tokenizer.json"), pretty=False)
        description = {
            "name": self.name,
            "config": asdict(self.network.config),
            "encoder": self.encoder and asdict(self.encoder),
            "words": self.sizes.words,
            "title_size": self.sizes.title_size,
            "categories": self.categories.names,
            "subcategories": self.subcategories.names,
        }
        (folder / "network.json").write_text(json.dumps(description), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path, device: torch.device | str = "cpu") -> "Model":
        found = json.loads((folder / "network.json").read_text(encoding="utf-8"))
        weights, users = load_file(folder / "weights.safetensors"), Vocabulary()
        if (folder / "readers.safetensors").exists():
            weights |= load_file(folder / "readers.safetensors")
            with safe_open(folder / "readers.safetensors", "pt") as readers:
                users = Vocabulary(json.loads(readers.metadata()["ids"]))
        name, vocabularies = found["name"], (Vocabulary(found["categories"]), Vocabulary(found["subcategories"]), users)
        sizes = Sizes(found["words"], found["title_size"], *map(len, vocabularies))
        with torch.random.fork_rng(devices=[]):  # loading a model must not change a seeded run
            network = _build(name, NETWORKS[name].config(**found["config"]), sizes)
        network.load_state_dict(weights)
        titles = (
            Encoder(**found["encoder"]) if found["encoder"] else Tokenizer.from_file(str(folder / "tokenizer.json"))
        )
        return cls(name, network.to(device).eval(), titles, sizes, *vocabularies)


def _build(name: str, config: NetworkConfig, sizes: Sizes) -> Network:
    return pkgutil.resolve_name(NETWORKS[name].network)(config, sizes)


def _named(weights: dict[str, torch.Tensor], ending: str) -> str:
    """The full name of the weight whose name ends so, or "" if the network has none."""
    return next((name for name in weights if name.endswith(f".{ending}")), "")
