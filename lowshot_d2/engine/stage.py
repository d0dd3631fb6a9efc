"""One stage of a run: one model, trained on one set of records, resumable at any checkpoint."""

from collections.abc import Sequence
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase, default_writers, hooks
from detectron2.solver import build_lr_scheduler, build_optimizer
from detectron2.utils import comm
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..data import Record
from ..data.loader import build_train_loader
from ..data.mapper import Mapper
from ..errors import listing
from ..progress import progress
from . import weights
from .trainer import Trainer

LOG_PERIOD = 20
FINAL_WEIGHTS = "model.pth"


def with_schedule(cfg: CfgNode, images: int, factor: float = 1.0) -> CfgNode:
    """A copy of `cfg` with the whole-number schedule of a stage on this many images."""
    cfg = cfg.clone()
    cfg.defrost()
    solver = cfg.SOLVER
    automatic = solver.AUTO_ITER.SCALE * images**solver.AUTO_ITER.POWER / solver.IMS_PER_BATCH
    solver.MAX_ITER = max(round((solver.MAX_ITER or automatic) * factor), 1)
    drops = {round(s * solver.MAX_ITER if s < 1 else s * factor) for s in solver.STEPS}
    solver.STEPS = tuple(sorted(s for s in drops if 0 < s < solver.MAX_ITER))
    solver.WARMUP_ITERS = min(solver.WARMUP_ITERS, solver.MAX_ITER // 2)
    return cfg


def train_stage(
    cfg: CfgNode,
    model: nn.Module,
    mapper: Mapper,
    boxed: Sequence[Record],
    pool: Sequence[Record],
    folder: Path,
    title: str,
) -> None:
    """Bring `model` to the end of this stage, from wherever `folder` shows it to be."""
    final, checkpoint = folder / FINAL_WEIGHTS, folder / "checkpoint.pth"
    if final.exists():
        weights.set_learned_weights(model, weights.load(final)["model"])
        return
    # Setting the count, as `map_images` does, can change how MKL splits sums. A resumed run may
    # not have passed through it, and must still round as an undisturbed one does.
    torch.set_num_threads(torch.get_num_threads())
    saved = weights.load(checkpoint) if checkpoint.exists() else None
    start = saved["trainer"]["iteration"] + 1 if saved else 0
    batches = build_train_loader(cfg, mapper, boxed, pool, start)
    optimizer = _build_optimizer(cfg, model)
    use_amp = cfg.SOLVER.AMP.ENABLED and cfg.MODEL.DEVICE != "cpu"
    trainer = Trainer(_on_all_ranks(model), batches, optimizer, cfg.SOLVER.ACCUMULATE, use_amp)
    trainer.register_hooks([hooks.LRScheduler(optimizer, build_lr_scheduler(cfg, optimizer))])
    trainer.register_hooks([_EachStep(cfg, model, checkpoint, title)])
    if comm.is_main_process():
        writers = default_writers(str(folder), cfg.SOLVER.MAX_ITER)
        trainer.register_hooks([hooks.PeriodicWriter(writers, LOG_PERIOD)])
    if saved:
        weights.set_learned_weights(model, saved["model"])
        trainer.load_state_dict(saved["trainer"])
    try:
        trainer.train(start, cfg.SOLVER.MAX_ITER)
    except FloatingPointError:
        raise FloatingPointError(
            f"{title}: the loss is not finite at step {trainer.iter}, on these images:"
            f"{listing(trainer.file_names, most=64)}\n"
            "Check their labels, or train into a new folder with a lower SOLVER.BASE_LR."
        ) from None
    if comm.is_main_process():
        weights.save(final, weights.learned_weights(model))
        checkpoint.unlink(missing_ok=True)
    comm.synchronize()


def _build_optimizer(cfg: CfgNode, model: nn.Module) -> torch.optim.Optimizer:
    if cfg.SOLVER.OPTIMIZER == "SGD":
        return build_optimizer(cfg, model)
    trained = [p for p in model.parameters() if p.requires_grad]
    return torch.optim.AdamW(
        trained, cfg.SOLVER.BASE_LR, weight_decay=cfg.SOLVER.WEIGHT_DECAY, fused=True
    )


def _on_all_ranks(model: nn.Module) -> nn.Module:
    if comm.get_world_size() == 1:
        return model
    # A batch of tagged images leaves the proposal generator and the box regressor unused.
    return DistributedDataParallel(model, broadcast_buffers=False, find_unused_parameters=True)


class _EachStep(HookBase):
    """Seeds each step, shows progress and writes checkpoints."""

    def __init__(self, cfg: CfgNode, model: nn.Module, checkpoint: Path, title: str) -> None:
        self.cfg, self.model, self.checkpoint, self.title = cfg, model, checkpoint, title

    def before_train(self) -> None:
        trainer = self.trainer
        self.bar = progress(None, self.title, "step", total=trainer.max_iter, initial=trainer.iter)

    def before_step(self) -> None:
        step = self.trainer.iter * comm.get_world_size() + comm.get_rank()
        seed = hash((self.cfg.SEED, step))
        torch.default_generator.manual_seed(seed)  # torch.manual_seed is slow without a GPU
        if self.cfg.MODEL.DEVICE.startswith("cuda"):
            torch.cuda.manual_seed(seed)

    def after_step(self) -> None:
        trainer = self.trainer
        done = trainer.iter + 1
        if comm.is_main_process():
            if done % LOG_PERIOD == 0:
                loss = trainer.storage.history("total_loss").avg(LOG_PERIOD)
                self.bar.set_postfix(loss=f"{loss:.3f}", refresh=False)
            if done % self.cfg.SOLVER.CHECKPOINT_PERIOD == 0 and done < trainer.max_iter:
                learned = weights.learned_weights(self.model)
                weights.save(self.checkpoint, learned, trainer=trainer.state_dict())
        self.bar.update()

    def after_train(self) -> None:
        self.bar.close()
