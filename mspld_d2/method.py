"""MSPLD as the core sees it."""

from detectron2.config import CfgNode
from detectron2.modeling import ROI_HEADS_REGISTRY

from lowshot_d2.engine.detector import Detector
from lowshot_d2.engine.job import Job
from lowshot_d2.engine.pipeline import check_config
from lowshot_d2.errors import require_choice
from lowshot_d2.methods import Method, project_configs
from lowshot_d2.modeling import ScoringROIHeads

from .config import add_mspld_config
from .fused_rcnn import FusedRCNN
from .members import entries_for, member_configs
from .trainer import MSPLDTrainer


def prepare(cfg: CfgNode) -> None:
    """Check every model's config, and make `cfg` describe the run's final model."""
    require_choice("MSPLD.PACE", cfg.MSPLD.PACE, ["labelled", "pool", "all"])
    require_choice("MSPLD.FINAL", cfg.MSPLD.FINAL, ["fused", "student", "distilled"])
    require_choice("MSPLD.PRIOR.ALLOWANCE_OF", cfg.MSPLD.PRIOR.ALLOWANCE_OF, ["boxes", "images"])
    cfg.MSPLD.LEARNED_PROPOSALS = (
        cfg.MSPLD.LEARNED_PROPOSALS or cfg.MODEL.RPN.POST_NMS_TOPK_TEST // 2
    )
    members = member_configs(cfg)
    heads = [name for name, head in ROI_HEADS_REGISTRY if issubclass(head, ScoringROIHeads)]
    for member in members:
        check_config(member)
        require_choice("With MSPLD, MODEL.ROI_HEADS.NAME", member.MODEL.ROI_HEADS.NAME, heads)
    if cfg.MSPLD.FINAL != "fused":
        pretrained = cfg.MODEL.BACKBONE.PRETRAINED
        cfg.merge_from_other_cfg(members[0])
        cfg.MODEL.BACKBONE.PRETRAINED = pretrained
    else:
        cfg.MODEL.META_ARCHITECTURE = FusedRCNN.__name__
    cfg.MSPLD.MODELS = entries_for(cfg, members)


def train(job: Job) -> Detector:
    return MSPLDTrainer(job).train()


MSPLD = Method("mspld", "UNLABELED", project_configs("mspld_d2"), add_mspld_config, prepare, train)
