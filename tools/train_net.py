#!/usr/bin/env python
"""Train or evaluate from a config, with detectron2's usual flags."""

from argparse import Namespace

from lowshot_d2.errors import InputError, exit_on_user_error

with exit_on_user_error():
    import lowshot_d2.compat  # noqa: F401 (first, to say so if detectron2 is missing)

from detectron2.engine import default_argument_parser
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger

from lowshot_d2.config import load_config
from lowshot_d2.engine import pipeline
from lowshot_d2.engine.launch import launch
from lowshot_d2.engine.run_folder import RunFolder
from lowshot_d2.evaluation.tables import side_by_side


def main(args: Namespace) -> None:
    with exit_on_user_error():
        cfg = load_config(args.config_file, args.opts)
        setup_logger(distributed_rank=comm.get_rank())
        exists = comm.all_gather(RunFolder(cfg.OUTPUT_DIR).manifest.exists())[0]
        if exists and not (args.resume or args.eval_only):
            raise InputError(f"{cfg.OUTPUT_DIR} holds a run. Pass --resume, or another OUTPUT_DIR.")
        scores = pipeline.test(cfg, args.resume) if args.eval_only else pipeline.train(cfg)
        if scores:
            print(side_by_side(scores))


if __name__ == "__main__":
    args = default_argument_parser().parse_args()
    with exit_on_user_error():
        launch(main, args.num_gpus, args.num_machines, args.machine_rank, args.dist_url, args)
