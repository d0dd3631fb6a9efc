"""From MSPLD.MODELS to one config for each detector."""

import shlex

from detectron2.config import CfgNode

from lowshot_d2.config import flatten, load_config, with_overrides
from lowshot_d2.errors import InputError

# What a detector's own config decides. All else is the run's.
_OWN = (
    "MODEL.",
    "INPUT.",
    "SOLVER.",
    "DATALOADER.",
    "PROPOSALS.",
    "DATASETS.PRECOMPUTED_",
    "TEST.D",
)
_NOT_OWN = (
    "MODEL.DEVICE",
    "MODEL.ROI_HEADS.NUM_CLASSES",
    "DATALOADER.NUM_WORKERS",
    "SOLVER.CHECKPOINT_PERIOD",
)


def member_configs(cfg: CfgNode) -> list[CfgNode]:
    """A named config gets the settings of the command line, then those of its own entry."""
    if not cfg.MSPLD.MODELS:
        raise InputError('MSPLD.MODELS is empty. Give at least one entry; "" is the config itself.')
    members = []
    for number, entry in enumerate(cfg.MSPLD.MODELS):
        words = shlex.split(entry)
        if len(words) % 2:
            named = load_config(words[0], cfg.OVERRIDES)
            words = [*_differences(cfg, named), *words[1:]]
        member = with_overrides(cfg, words)
        member.SEED = cfg.SEED + 1000 * number
        member.MODEL.BACKBONE.PRETRAINED &= cfg.MODEL.BACKBONE.PRETRAINED
        if member.MODEL.ROI_HEADS.NAME == "StandardROIHeads":
            member.MODEL.ROI_HEADS.NAME = "StandardScoringROIHeads"
        members.append(member)
    return members


def entries_for(cfg: CfgNode, members: list[CfgNode]) -> list[str]:
    """MSPLD.MODELS with no reference to other files, so that a run's config stands alone."""
    return [shlex.join(_differences(cfg, member)) for member in members]


def _differences(cfg: CfgNode, member: CfgNode) -> list[str]:
    base = flatten(cfg)
    return [
        word
        for key, value in sorted(flatten(member).items())
        if value != base[key] and key.startswith(_OWN) and key not in _NOT_OWN
        for word in (key, repr(value))
    ]
