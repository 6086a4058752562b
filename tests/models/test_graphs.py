"""When a step is run, captured and replayed, with stand-ins for what needs a GPU."""

import gc
from contextlib import nullcontext
from unittest.mock import Mock

import pytest
import torch

from evenfeed.models.kernels.graphs import Replayed


@pytest.fixture
def graph(monkeypatch):
    graph = Mock()
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(torch.cuda, "graph", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "empty_like", Mock())
    return graph


def test_a_layout_runs_once_then_is_captured_with_no_collection_and_replayed(graph):
    calls = []
    step = Replayed(lambda _, layout: calls.append((layout, gc.isenabled())), torch.device("cuda"))
    for layout in "aaaabbb":
        step(Mock(), layout)
    assert calls == [("a", True), ("a", False), ("b", True), ("b", False)]
    assert graph.replay.call_count == 5


def test_a_failed_capture_leaves_collection_on(graph):
    step = Replayed(Mock(side_effect=[None, torch.OutOfMemoryError]), torch.device("cuda"))
    step(Mock(), "a")
    with pytest.raises(torch.OutOfMemoryError):
        step(Mock(), "a")
    assert gc.isenabled()
