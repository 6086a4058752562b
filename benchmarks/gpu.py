"""Word-level training beside the plain per-sample model, which encodes 55 padded titles for every click."""

import itertools
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.logs import Logs, Row
from benchmarks.training import MODELS, WORD_LEVEL, Sampled
from evenfeed.models.data import Clicks
from evenfeed.models.ragged import Ragged

_SIZE, _WORDS, _HISTORY = 300, 30, 50


class _Pool(nn.Module):
    def __init__(self, convolution: bool) -> None:
        super().__init__()
        self.convolution = nn.Conv1d(_SIZE, _SIZE, 3, padding=1) if convolution else None
        self.heads = None if convolution else nn.Linear(_SIZE, 3 * _SIZE, bias=False)
        additive = nn.Sequential(nn.Linear(_SIZE, 200), nn.Tanh(), nn.Linear(200, 1))
        self.attention = nn.Sequential(nn.Linear(_SIZE, 1), nn.Tanh()) if convolution else additive

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        bias = torch.zeros_like(real, dtype=x.dtype).masked_fill(~real, -1e4)
        if self.heads:
            parts = self.heads(x).unflatten(2, (3, 15, 20)).permute(2, 0, 3, 1, 4)
            x = F.scaled_dot_product_attention(*parts, attn_mask=bias[:, None, None]).transpose(1, 2).flatten(2)
        else:
            x = self.convolution(x.mT).relu().mT
        x = F.dropout(x, 0.2)
        return ((self.attention(x) + bias[..., None]).softmax(dim=1) * x).sum(dim=1)


class _Plain(nn.Module):
    def __init__(self, lstur: bool, words: int, users: int) -> None:
        super().__init__()
        self.words, self.titles = nn.Embedding(words, _SIZE), _Pool(convolution=lstur)
        self.users = nn.Embedding(users, _SIZE) if lstur else None
        self.history = nn.GRU(_SIZE, _SIZE, batch_first=True) if lstur else _Pool(convolution=False)

    def forward(self, titles: Tensor, user: Tensor) -> Tensor:  # [clicks, 55, 30]
        flat = titles.flatten(0, 1)
        news = self.titles(F.dropout(self.words(flat), 0.2), flat > 0).unflatten(0, titles.shape[:2])
        read, shown = news[:, :_HISTORY], news[:, _HISTORY:]
        if self.users:
            reader = self.history(read, self.users(user)[None])[1][0]
        else:
            reader = self.history(read, titles[:, :_HISTORY, 0] > 0)
        return -(shown @ reader[..., None]).log_softmax(dim=1)[:, 0].mean()


def _padded(rows: Ragged, width: int) -> np.ndarray:
    dense = np.zeros((len(rows), width), dtype=np.int64)
    dense[rows.rows, rows.positions] = rows.values
    return dense


def _plain_rate(lstur: bool, clicks: Clicks, size: int, device: torch.device) -> float:
    model = _Plain(lstur, clicks.articles.tokens.values.max() + 1, clicks.readers.user.max() + 1).to(device)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    articles = np.column_stack([_padded(clicks.readers.history, _HISTORY)[clicks.reader], clicks.candidates])
    tables = _padded(clicks.articles.tokens, _WORDS), articles, clicks.readers.user[clicks.reader]
    titles, articles, user = (torch.as_tensor(table, device=device) for table in tables)
    batches = itertools.cycle(torch.randperm(len(user), device=device).split(size)[:-1])
    for steps in (3, 20):
        started = time.perf_counter()
        for rows in itertools.islice(batches, steps):
            with torch.autocast(device.type, torch.bfloat16):
                loss = model(titles[articles[rows]], user[rows])
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
        loss.item()
    return steps * size / (time.perf_counter() - started)


def on_gpu(logs: Logs, sizes: tuple[int, ...] = (64, 256, 1024, 2048)) -> Iterator[Row]:
    sampled = Sampled.of(logs, logs.days)
    for row, (network, _) in MODELS.items():
        _, ready = sampled.prepared(network, *WORD_LEVEL)
        # Both sides are timed after the device has loaded its kernels.
        sampled.epoch(replace(ready, clicks=ready.clicks.take(np.arange(min(len(ready.clicks), 2000)))))
        device, ours = next(ready.model.network.parameters()).device, sampled.epoch(ready)
        rates = {size: _plain_rate(row == "lstur", ready.clicks, size, device) for size in sizes}
        best = max(rates, key=rates.__getitem__)
        note = f"{row} on {device}; an epoch takes {len(ready.clicks) / ours:.1f} s; plain is best at batch {best}"
        yield Row("train-gpu" + "-lstur" * (row == "lstur"), ours, rates[best], "clicks/s", note)
