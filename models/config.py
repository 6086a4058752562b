"""The sizes and training settings of a network."""

from dataclasses import dataclass, field
from typing import Any, Literal

DARK = -0.3
"""A headline that people would rate this low or lower is dark, and one as far above zero is bright."""
NEUTRAL = 0.2
"""A tone within this of zero is neutral."""


def _setting(default: Any, description: str, **limits: float) -> Any:
    """Make a field whose description and limits also serve the settings file."""
    return field(default=default, metadata={"description": description, **limits})


@dataclass(frozen=True)
class NetworkConfig:
    word_size: int = _setting(64, "Size of word vectors learned from scratch.", ge=1)
    dropout: float = _setting(0.2, "Share of each layer's output zeroed in training.", ge=0, lt=1)
    batch_size: int = _setting(128, "Clicks in a training step.", ge=1)
    batch_growth: int = _setting(8, "Most times that a large training set multiplies the batch size.", ge=1)
    word_batch_limit: int = _setting(512, "Most clicks in a step, for a network that reads words.", ge=1)
    learning_rate: float = _setting(0.002, "Adam's step size for a network that reads words, and for id vectors.", gt=0)
    fine_tuning_rate: float = _setting(0.0002, "Adam's step size for a network on sentence vectors.", gt=0)
    pretraining_epochs: int = _setting(12, "Passes over the histories; a third as many after a warm start.", ge=0)
    epochs: int = _setting(8, "Most passes over the samples.", ge=1)


@dataclass(frozen=True)
class NrmsConfig(NetworkConfig):
    heads: int = _setting(8, "Self-attention heads.", ge=1)
    head_size: int = _setting(16, "Size of each head.", ge=1)
    attention_size: int = _setting(64, "Hidden size of additive attention.", ge=1)


@dataclass(frozen=True)
class SentiRecConfig(NrmsConfig):
    sentiment_weight: float = _setting(0.4, "λ, the weight of the sentiment prediction loss.", ge=0)
    diversity_weight: float = _setting(1.0, "μ, the weight of the sentiment diversity loss.", ge=0)


@dataclass(frozen=True)
class LsturConfig(NetworkConfig):
    word_batch_limit: int = _setting(48, "Most clicks in a step on words, where more cost LSTUR accuracy.", ge=1)
    filters: int = _setting(64, "Convolution filters over a title, or the size of its LSTM.", ge=2)
    window: int = _setting(3, "Words that a filter reads.", ge=1)
    topic_size: int = _setting(32, "Size of the category vector, and of the subcategory vector.", ge=0)
    user_masking: float = _setting(0.5, "Chance that a reader's id vector is zeroed in training.", ge=0, le=1)
    attention_size: int = _setting(64, "Hidden size of additive attention, where a part has it.", ge=1)
    title_layer: Literal["cnn", "lstm"] = _setting("cnn", 'What reads a title\'s words: "cnn" or "lstm".')
    title_pooling: Literal["attention", "additive", "mean", "max"] = _setting(
        "attention", 'What merges those words: "attention", NRMS\'s "additive" attention, "mean" or "max".'
    )
    category: bool = _setting(True, "Join the category's vector to that of the words.")
    subcategory: bool = _setting(True, "Join the subcategory's too.")
    history: Literal["gru", "lstm", "attention", "mean", "max", "none"] = _setting(
        "gru", 'What reads the recent clicks: "gru", "lstm", "attention", "mean", "max" or "none".'
    )
    long_term: bool = _setting(True, "Learn a vector for each reader's id.")

    def __post_init__(self) -> None:
        if self.history == "none" and not self.long_term:
            raise ValueError('leaves nothing to describe a reader: history = "none" needs long_term = true')

    @property
    def topic_sizes(self) -> tuple[int, int]:
        return self.topic_size * self.category, self.topic_size * self.subcategory


_BOTH_PAPERS = {"pretraining_epochs": 0, "batch_growth": 1, "attention_size": 200}
_SENTIREC_PAPER = {"word_size": 300, "heads": 20, "head_size": 20, "batch_size": 30, "learning_rate": 1e-4}
_LSTUR_PAPER = {"word_size": 200, "filters": 300, "topic_size": 50, "batch_size": 400, "learning_rate": 0.01}

PAPER: dict[str, dict[str, Any]] = {
    "nrms": _BOTH_PAPERS | _SENTIREC_PAPER,
    "sentirec": _BOTH_PAPERS | _SENTIREC_PAPER | {"sentiment_weight": 0.4, "diversity_weight": 10.0},
    "train": {"title_encoder": "words", "warm_start": False},
    "lstur": _BOTH_PAPERS | _LSTUR_PAPER | {"word_batch_limit": 400},
}
"""Where each paper's settings differ from the defaults, by section of the settings file."""
