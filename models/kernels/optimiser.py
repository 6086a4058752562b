"""Adam for the word and reader tables."""

from typing import Any

import torch
from torch.optim.adam import adam

_FUSED: dict[str, Any] = {"fused": True, "amsgrad": False, "weight_decay": 0.0, "maximize": False}


class RowAdam(torch.optim.SparseAdam):
    """Takes the steps of `SparseAdam` faster, by passing the rows that a batch touched through fused Adam."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for table in (table for table in group["params"] if table.grad is not None):
                if not (state := self.state[table]):
                    state |= {"step": 0, "exp_avg": torch.zeros_like(table), "exp_avg_sq": torch.zeros_like(table)}
                gradient, full_tensors = table.grad.coalesce(), (table, state["exp_avg"], state["exp_avg_sq"])
                rows, steps = gradient.indices()[0], torch.tensor(float(state["step"]), device=table.device)
                weights, mean, square = parts = [full.index_select(0, rows) for full in full_tensors]
                state["step"] += 1
                eps = group["eps"] / (1 - beta2 ** state["step"]) ** 0.5
                tensors: Any = [weights], [gradient.values().contiguous()], [mean], [square], [], [steps]
                adam(*tensors, beta1=beta1, beta2=beta2, lr=group["lr"], eps=eps, **_FUSED)
                for full, part in zip(full_tensors, parts, strict=True):
                    full.index_copy_(0, rows, part)
