"""A pretrained sentence encoder: a title in, a vector of length 1 out."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.nn import functional as F

from evenfeed.models.errors import ModelError
from evenfeed.models.hub import pretrained_file
from evenfeed.models.precision import has_bfloat16

_ALTERNATIVES = (
    'Set train.title_encoder to a local copy of the model, or to "words" with train.word_vectors = "none", '
    "which downloads nothing."
)
_LONGEST = 64
# Every batch has this many titles of one length. Nothing is padded, and the arithmetic for a title is the same
# whichever titles happen to be new beside it.
_BATCH = {"cpu": 32, "cuda": 512}


@dataclass(frozen=True)
class Encoder:
    """Which encoder made some vectors. Two with the same weights are the same, wherever they came from."""

    source: str = field(compare=False)
    """A Hugging Face name or a folder."""
    digest: str

    @classmethod
    def named(cls, source: str) -> "Encoder":
        with pretrained_file(source, "model.safetensors", _ALTERNATIVES).open("rb") as weights:
            return cls(source, hashlib.file_digest(weights, "sha256").hexdigest()[:16])


class LoadedEncoder:
    def __init__(self, source: str, digest: str, device: torch.device) -> None:
        """Code that comes with a model is never run."""
        if Encoder.named(source).digest != digest:
            raise ModelError(
                f"The weights of {source} have changed since the model was trained. Restore them, or train again."
            )
        for name in ("tokenizer.json", "config.json", "model.safetensors"):
            folder = pretrained_file(source, name, _ALTERNATIVES).parent

        from tokenizers import Tokenizer
        from transformers import AutoModel
        from transformers.utils import logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(_LONGEST)
        try:
            with torch.random.fork_rng(devices=[]):
                model = AutoModel.from_pretrained(folder, use_safetensors=True, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise ModelError(f"{source} is not a model that can encode titles ({error}). {_ALTERNATIVES}") from error
        self.model = model.to(device, torch.bfloat16 if has_bfloat16(device) else torch.float32).eval()
        self.device = device
        self.first_token = _pools_first_token(source)

    @torch.no_grad()
    def encode(self, titles: Sequence[str]) -> Iterator[tuple[list[int], np.ndarray]]:
        """Batches of places in `titles`, with those titles' vectors."""
        tokens = [encoding.ids or [0] for encoding in self.tokenizer.encode_batch_fast(list(titles))]
        by_length = defaultdict(list)
        for place, ids in enumerate(tokens):
            by_length[len(ids)].append(place)
        size = _BATCH[self.device.type]
        for places in by_length.values():
            for start in range(0, len(places), size):
                some = places[start : start + size]
                filled = [tokens[place] for place in some] + [tokens[some[0]]] * (size - len(some))
                states = self.model(input_ids=torch.tensor(filled, device=self.device)).last_hidden_state.float()
                pooled = states[:, 0] if self.first_token else states.mean(dim=1)
                yield some, F.normalize(pooled[: len(some)], dim=1).half().cpu().numpy()


def _pools_first_token(source: str) -> bool:
    """Sentence-transformers models say how they were trained to pool. Any other model is averaged."""
    try:
        pooling = pretrained_file(source, "1_Pooling/config.json", _ALTERNATIVES)
    except ModelError:
        return False
    return bool(json.loads(pooling.read_text(encoding="utf-8")).get("pooling_mode_cls_token"))
