"""A pretrained sentiment classifier, which reads negations and turns of phrase that a sentence vector blurs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from evenfeed.models.errors import ModelError
from evenfeed.models.hub import pretrained_model
from evenfeed.models.kernels.precision import has_bfloat16
from evenfeed.models.sentences import MAX_TOKENS

DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_ALTERNATIVES = 'Set balance.classifier to a local copy of the model, or to "none".'
_BATCH = 64


class Classifier:
    def __init__(self, source: str, device: torch.device) -> None:
        """Load a model that has the labels `positive` and `negative`. Code that comes with it is never run."""
        folder = pretrained_model(source, _ALTERNATIVES).folder

        from transformers import AutoModelForSequenceClassification, AutoTokenizer
        from transformers.utils import logging

        logging.disable_progress_bar()
        local: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}
        precision = torch.bfloat16 if has_bfloat16(device) else torch.float32
        try:
            with torch.random.fork_rng(devices=[]):  # loading a model must not change a seeded run
                self._tokenizer = AutoTokenizer.from_pretrained(folder, **local)
                model = AutoModelForSequenceClassification.from_pretrained(folder, use_safetensors=True, **local)
            labels = {name.lower(): column for column, name in model.config.id2label.items()}
            self._bright, self._dark = labels["positive"], labels["negative"]
        except Exception as error:  # each architecture fails in its own way
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(f"{source} is not a classifier of sentiment ({cause}). {_ALTERNATIVES}") from error
        self._model = model.to(device, precision).eval()

    @torch.no_grad()
    def log_odds(self, titles: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield batches of indexes into `titles`, with the log-odds that each is positive and not negative."""
        tokens = self._tokenizer(list(titles), truncation=True, max_length=MAX_TOKENS)["input_ids"]
        lengths = np.array([len(ids) for ids in tokens])
        for length in np.unique(lengths):  # so that nothing is padded
            alike = np.flatnonzero(lengths == length)
            for indexes in np.split(alike, range(_BATCH, len(alike), _BATCH)):
                ids = torch.tensor([tokens[index] for index in indexes], device=self._model.device)
                logits = self._model(input_ids=ids).logits.float().cpu().numpy()
                yield indexes, logits[:, self._bright] - logits[:, self._dark]
