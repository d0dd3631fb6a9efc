"""What a run leaves beside its model: scores, a threshold, the pool's boxes and the report."""

import json

from detectron2.utils import comm

from ..data import Dataset
from ..data.coco import coco_document, with_detections
from ..evaluation.curves import best_threshold
from ..evaluation.metrics import renumbered
from ..files import write_json, write_text
from ..report import pool
from ..report.findings import gather
from ..report.page import write_report
from .detector import Detector
from .job import Job


def write_results(job: Job, final: Detector) -> None:
    """Call it on every rank."""
    run, data, with_report = job.run, job.data, job.cfg.ANALYSIS.REPORT
    in_pool = []
    if with_report and data.pool:
        path, title = run.stages / "pool.npz", "Boxing the pool"
        in_pool = job.detect_once(
            path, lambda r: pool.notable(r, final.detect(r)), data.pool, title
        )
    if not comm.is_main_process():
        return
    rows = ({"stage": s["name"], **row} for s in job.stages for row in job.logged(s["name"]))
    write_text(run.metrics, "".join(json.dumps(row) + "\n" for row in rows))
    if data.val:
        write_json(run.results, job.scores, indent=1)
        found = renumbered(data.val, job.detections([*job.scores][-1]), data.classes)
        run.write_threshold(best_threshold(data.val, found))
    if not with_report:
        return
    threshold = run.read_threshold()
    if data.pool and not run.inferred.exists():  # it may have been corrected in place since
        records = [
            with_detections({**record, "image_id": n}, pool.inferred(record, found, threshold))
            for n, (record, found) in enumerate(zip(data.pool, in_pool, strict=True), 1)
        ]
        document = coco_document(Dataset("pool", records, data.classes), "Model-labelled boxes")
        write_json(run.inferred, document)
    write_json(run.findings, gather(job, in_pool, threshold))
    write_report(run.findings, run.report)
