"""Tokenizers and the word vectors that training starts from."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from evenfeed.models.data import UNKNOWN
from evenfeed.models.errors import ModelError
from evenfeed.models.hub import pretrained_file
from evenfeed.models.ragged import Ragged

NO_VECTORS = "none"
_UNKNOWN_WORD = "[UNK]"
# GloVe files list words by frequency. The common ones are kept for the titles that come after training.
_COMMON_WORDS = 50_000
_TOKEN_TABLES = ("word_embeddings.weight", "embed_tokens.weight", "wte.weight", "shared.weight")
_ALTERNATIVES = f'Set train.word_vectors to a local model folder, a GloVe file, or "{NO_VECTORS}".'


@dataclass(frozen=True)
class Words:
    tokenizer: Tokenizer
    vectors: torch.Tensor | None
    """[words, size], or None to learn them from scratch."""


def load_words(source: str, titles: Sequence[str]) -> Words:
    """Load words from a GloVe-format file, a Hugging Face model (name or folder), or the titles alone."""
    if source == NO_VECTORS:
        # Words seen once are left unknown, so that the unknown word's vector is trained too.
        counts = _count_words(titles)
        return Words(_word_tokenizer(sorted(word for word, count in counts.items() if count > 1)), None)
    if Path(source).is_file():
        return _read_glove(Path(source), _count_words(titles))
    if source.endswith((".txt", ".vec")):
        raise ModelError(f"There is no file {source}. {_ALTERNATIVES}")
    return _token_table(source)


def tokenize(tokenizer: Tokenizer, titles: Sequence[str], limit: int) -> Ragged:
    """The first `limit` tokens of each title. A title with none gets one unknown token."""
    encodings = tokenizer.encode_batch_fast(list(titles), add_special_tokens=False)
    return Ragged.from_lists(encoding.ids[:limit] or [UNKNOWN] for encoding in encodings)


def pieces(tokenizer: Tokenizer, title: str, weights: Sequence[float]) -> list[tuple[str, float]]:
    """The title as typed, cut into words and what lies between them. A word has the mean weight of its tokens."""
    encoding, by_word = tokenizer.encode(title, add_special_tokens=False), defaultdict[Any, list[float]](list)
    for word, weight in zip(encoding.word_ids, weights, strict=False):  # a long title has more words than weights
        by_word[word].append(weight)
    found, at = [], 0
    for word, own in by_word.items():
        start, end = encoding.word_to_chars(word) or (at, at)
        found += [(title[at:start], 0.0), (title[max(at, start) : end], sum(own) / len(own))]
        at = end
    return [piece for piece in [*found, (title[at:], 0.0)] if piece[0]]


def _word_tokenizer(words: Iterable[str]) -> Tokenizer:
    vocabulary = {word: index for index, word in enumerate([_UNKNOWN_WORD, *words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=_UNKNOWN_WORD))
    tokenizer.normalizer = normalizers.BertNormalizer(strip_accents=False)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return tokenizer


def _count_words(titles: Sequence[str]) -> Counter[str]:
    splitter = _word_tokenizer([])
    pieces = splitter.pre_tokenizer.pre_tokenize_str(splitter.normalizer.normalize_str("\n".join(titles)))
    return Counter(word for word, _ in pieces)


def _read_glove(path: Path, counts: Counter[str]) -> Words:
    """Read a GloVe file. Words may contain spaces, so each line's numbers are counted from its end."""
    found: dict[str, np.ndarray] = {}
    size = 0
    with path.open(encoding="utf-8-sig", newline="\n") as lines:
        number = 0
        try:
            for number, line in enumerate(lines, start=1):
                word = line.partition(" ")[0]
                wanted = number <= _COMMON_WORDS or word.lower() in counts
                # word2vec's text format starts with a line of two counts.
                if not wanted or not line.strip() or (number == 1 and _is_header(line)):
                    continue
                size = size or len(line.split()) - 1
                word, *numbers = line.rstrip().rsplit(" ", size)
                if not size or len(numbers) != size:
                    raise ValueError(f"expected a word and {size or 'its'} numbers")
                if word.islower() or word.lower() not in found:
                    found[word.lower()] = np.array(numbers, dtype=np.float32)
        except ValueError as error:
            raise ModelError(f"{path} is not a UTF-8 GloVe file near line {number}: {error}.") from error
    if not found:
        raise ModelError(f"{path} holds no word vectors. {_ALTERNATIVES}")
    known = torch.from_numpy(np.stack(list(found.values())))
    missing = sorted(word for word, count in counts.items() if count > 1 and word not in found)
    vectors = torch.cat([torch.zeros(1, size), known, 0.1 * torch.randn(len(missing), size)])
    return Words(_word_tokenizer([*found, *missing]), vectors)


def _is_header(line: str) -> bool:
    return len(line.split()) == 2 and all(field.isdigit() for field in line.split())


def _token_table(source: str) -> Words:
    tokenizer = Tokenizer.from_file(str(pretrained_file(source, "tokenizer.json", _ALTERNATIVES)))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    with safe_open(pretrained_file(source, "model.safetensors", _ALTERNATIVES), "pt") as weights:
        names = weights.keys()
        name = next((name for name in names if name.endswith(_TOKEN_TABLES)), None)
        if name is None:
            raise ModelError(f"{source} has no token table. {_ALTERNATIVES}")
        vectors = weights.get_tensor(name).float()
    # Models scale their tables freely, because a layer norm follows. Ours has none, so use GloVe's scale.
    return Words(tokenizer, (vectors - vectors.mean(dim=0)) * (0.3 / vectors.std()))
