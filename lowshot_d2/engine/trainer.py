"""detectron2's training loop, with gradient accumulation and mixed precision in one step."""

import time
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from detectron2.engine import SimpleTrainer
from torch import nn
from torch.nn.parallel import DistributedDataParallel


class Trainer(SimpleTrainer):
    """
    Args:
        passes: a batch goes through the model in this many equal parts, whose gradients add up.
        use_amp: run in float16 on a GPU, with a scaled loss.

    Attributes:
        file_names: those of the latest batch.
    """

    def __init__(
        self,
        model: nn.Module,
        batches: Iterable[list[dict[str, Any]]],
        optimizer: torch.optim.Optimizer,
        passes: int = 1,
        use_amp: bool = False,
    ) -> None:
        self.batches = iter(batches)  # now, since starting a loader draws a random number
        super().__init__(model, self.batches, optimizer)
        self.passes, self.scaler = passes, torch.amp.GradScaler("cuda", enabled=use_amp)
        self.file_names: list[str] = []

    def run_step(self) -> None:
        start = time.perf_counter()
        batch = next(self.batches)
        waited, self.file_names = time.perf_counter() - start, [x["file_name"] for x in batch]
        self.optimizer.zero_grad()
        totals: dict[str, torch.Tensor] = {}
        for part in range(self.passes):
            is_early = isinstance(self.model, DistributedDataParallel) and part < self.passes - 1
            with self.model.no_sync() if is_early else nullcontext():
                with torch.autocast("cuda") if self.scaler.is_enabled() else nullcontext():
                    losses = self.model(batch[part :: self.passes])
                total = torch.stack([loss.float() for loss in losses.values()]).sum()
                self.scaler.scale(total / self.passes).backward()
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + loss.detach() / self.passes
        self._write_metrics(
            totals, waited
        )  # it raises FloatingPointError before the weights change
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {**super().state_dict(), "scaler": self.scaler.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["scaler"]:
            self.scaler.load_state_dict(state["scaler"])
