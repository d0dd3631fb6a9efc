"""Score a finished run, and keep the features for the next: python -m benchmarks.scoring RUN DATA

It writes RUN/scores.json. With --pool, that also has the CorLoc on the pool's own images.
"""

import argparse
from pathlib import Path

from lowshot_d2.data import load_boxes
from lowshot_d2.data.feature_cache import FeatureCache
from lowshot_d2.engine.detector import load_detector
from lowshot_d2.engine.run_folder import RunFolder
from lowshot_d2.engine.training_data import checked
from lowshot_d2.evaluation import evaluate
from lowshot_d2.files import write_json
from lowshot_d2.memory import keep_freed_memory
from lowshot_d2.parallel import map_images


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("data")
    parser.add_argument("--pool", help="the boxed data that the run's split was made from")
    args = parser.parse_args()
    keep_freed_memory()
    detector, classes = load_detector(args.run), RunFolder(args.run).read_manifest()["classes"]

    def score(truth, metric=""):
        if detector.mapper.features:
            FeatureCache(detector.cfg, detector.model).fill(truth.records, detector.model.encode)
        found = list(map_images(detector.detect, truth.records, "Detecting"))
        return evaluate(truth, found, classes, metric)

    scores = score(checked(load_boxes(args.data, None, "val")))
    if args.pool:
        boxed = {r["digest"] for r in checked(load_boxes(detector.cfg.DATASETS.TRAIN[0])).records}
        every = checked(load_boxes(args.pool))
        pool = every.with_records([r for r in every.records if r["digest"] not in boxed])
        scores["CorLoc"] = score(pool, "corloc")["CorLoc"]
    write_json(args.run / "scores.json", {"final": scores})


if __name__ == "__main__":
    main()
