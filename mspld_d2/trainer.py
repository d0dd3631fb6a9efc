"""Algorithm 1. Every step leaves its result in the run's folder, and is skipped once it has."""

import shutil
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from detectron2.utils import comm

from lowshot_d2.engine.detector import Detector
from lowshot_d2.engine.job import Job
from lowshot_d2.progress import say

from .analysis import PoolTruth
from .committee import Shared, score_proposals, shared_proposals
from .distillation import Distilling, TaughtMapper
from .fused_rcnn import FusedRCNN
from .fusion import best_class_boxes, fuse
from .lesson_files import has_lesson, read_lesson, read_seeming, write_lesson
from .members import member_configs
from .pool_store import PoolScores, PoolStore
from .teaching import Teacher

CHUNK = 16  # images in one file of pool scores


class MSPLDTrainer:
    def __init__(self, job: Job) -> None:
        self.job, self.settings = job, job.cfg.MSPLD
        self.pool = job.data.pool
        self.teacher = Teacher(self.settings, job.data.boxed, len(job.data.classes))
        source = job.cfg.ANALYSIS.POOL_TRUTH
        self.truth = PoolTruth(source, self.pool, job.data.classes) if source else None
        self.detectors = [job.new_detector(cfg) for cfg in member_configs(job.cfg)]
        self.everyone = range(len(self.detectors))
        self.stages = ["boxes_only", *(f"round_0/model_{j}" for j in self.everyone[1:])]
        """The stage that each model's weights come from."""
        self.selections = [np.full(len(self.pool), -1) for _ in self.everyone]
        self.proposed_in = 0
        """The round in which B(I) was made."""

    def train(self) -> Detector:
        job, settings = self.job, self.settings
        for stage, detector in zip(self.stages, self.detectors, strict=True):
            job.teach_patches(stage, detector)
            job.fit(stage, detector, factor=settings.FIRST_ITER_FACTOR)
        job.score("boxes-only", self.detectors[0], self.stages[0])

        for k in range(1, settings.ROUNDS + 1):
            self._propose(k, self.everyone)
            for j in self.everyone:
                self._retrain(j, f"round_{k}/model_{j}", k, settings.ROUND_ITER_FACTOR)
            if job.cfg.ANALYSIS.REPORT:
                job.score(f"round-{k}", self.detectors[0], self.stages[0])
            if all((selection >= 0).all() for selection in self.selections):
                break

        fused = Detector(job.cfg, FusedRCNN(job.cfg, self.detectors).eval())
        if job.cfg.ANALYSIS.EVERY_MODEL:
            for j, detector in enumerate(self.detectors):
                job.score(f"model-{j}", detector, self.stages[j])
        if settings.FINAL == "fused":
            job.score("final", fused)
            return fused
        if job.cfg.ANALYSIS.EVERY_MODEL:
            job.score("fused", fused)
        if settings.FINAL == "distilled":
            self._distil("student")
        else:
            self._propose(settings.ROUNDS + 1, [0])
            self._retrain(0, "student", settings.ROUNDS + 1, settings.STUDENT_ITER_FACTOR)
        job.score("final", self.detectors[0], "student")
        return self.detectors[0]

    def _teachers(self, j: int) -> Sequence[int]:
        return self.everyone if self.settings.COMMUNICATION else [j]

    def _retrain(self, j: int, stage: str, round_number: int, factor: float) -> None:
        job, folder = self.job, self.job.folder(stage)
        if not comm.all_gather(has_lesson(folder))[0]:
            self._choose(j, stage, round_number)
        self.selections[j], records = read_lesson(folder, self.pool)
        if not self.settings.WARM_START:
            self.detectors[j] = job.new_detector(self.detectors[j].cfg)
        job.teach_patches(stage, self.detectors[j], records)
        job.fit(stage, self.detectors[j], records, factor)
        if comm.is_main_process():
            shutil.rmtree(job.scratch(self.stages[j]), ignore_errors=True)
        self.stages[j] = stage

    def _distil(self, stage: str) -> None:
        job, student, teachers = self.job, self.detectors[0], self._teachers(0)
        if not self.proposed_in:  # there was no round
            self._propose(1, [0])
        scores = self._stored_scores(teachers)
        if not comm.all_gather(job.has_ended(stage))[0]:
            self._score_pool(teachers)
        pool = [{**record, "position": i} for i, record in enumerate(self.pool)]
        cfg = job.schedule(student.cfg, pool, self.settings.STUDENT_ITER_FACTOR)
        mapper = TaughtMapper(student.mapper, scores, self.settings.USE_TAGS)
        job.train(stage, cfg, Distilling(student.model), mapper, job.data.boxed, pool)

    def _choose(self, j: int, stage: str, round_number: int) -> None:
        teachers = self._teachers(j)
        scores = self._score_pool(teachers)
        if comm.is_main_process():
            others = [self.selections[t] for t in teachers if t != j]
            first = self.job.folder(f"round_1/model_{teachers[0]}")
            most = read_seeming(first) if has_lesson(first) and not self.settings.RECOUNT else None
            learner = teachers.index(j)
            lesson = self.teacher.lesson(self.pool, scores, learner, others, round_number, most)
            fused = (fuse(outputs) for _, outputs in scores)
            analysis = self.truth.report(lesson, fused) if self.truth else None
            write_lesson(self.job.folder(stage), lesson, self.pool, self.job.data.classes, analysis)
            quality = "".join(f", {key} {value:.1f}" for key, value in (analysis or {}).items())
            say(f"{stage}: {(lesson.selection >= 0).sum():,} of {len(self.pool):,} images{quality}")
        comm.synchronize()

    def _proposal_store(self, teachers: Sequence[int]) -> PoolStore:
        name = f"shared_{self.proposed_in}/" + "_".join(map(str, teachers))
        return PoolStore(self.job.scratch(name), len(self.pool), CHUNK)

    def _propose(self, round_number: int, learners: Sequence[int]) -> None:
        """B(I), for a round. While it stays the same, an unchanged model's scores stay valid."""
        is_learned = not all(detector.proposals for detector in self.detectors)
        if self.proposed_in and not (self.settings.FRESH_PROPOSALS and is_learned):
            return
        self.proposed_in = round_number
        if not self.job.run.model.exists():
            for j in learners:
                self._fill_proposals(self._teachers(j))

    def _fill_proposals(self, teachers: Sequence[int]) -> None:
        detectors = [self.detectors[t] for t in teachers]
        limits = self.settings.LEARNED_PROPOSALS, self.settings.RANKED

        def rows(image: int) -> np.ndarray:
            return shared_proposals(detectors, self.pool[image], *limits).rows()

        store = self._proposal_store(teachers)
        store.fill(lambda chunk: list(map(rows, chunk)), "Proposals for the pool")

    def _stored_scores(self, teachers: Sequence[int]) -> PoolScores:
        folders = [
            self.job.scratch(self.stages[t]) / f"on_shared_{self.proposed_in}" for t in teachers
        ]
        stores = [PoolStore(folder, len(self.pool), CHUNK) for folder in folders]
        return PoolScores(self._proposal_store(teachers), stores)

    def _score_pool(self, teachers: Sequence[int]) -> PoolScores:
        """Score the pool with each teacher that has changed since it last did."""
        scores = self._stored_scores(teachers)
        for j, store in zip(teachers, scores.outputs, strict=True):
            compute = partial(self._score_chunk, self.detectors[j], scores.proposals)
            store.fill(compute, f"Scoring the pool with {self.stages[j]}")
        return scores

    def _score_chunk(
        self, detector: Detector, proposals: PoolStore, chunk: range
    ) -> list[np.ndarray]:
        batch, mirror = self.settings.SCORING_BATCH, self.settings.MIRROR
        records = self.pool[chunk.start : chunk.stop]
        boxes = [Shared.of(rows).boxes for rows in proposals.read(chunk)]
        parts = (slice(i, i + batch) for i in range(0, len(chunk), batch))
        return [
            torch.cat([best_class_boxes(scored), scored.scores], 1).numpy()
            for part in parts
            for scored in score_proposals(detector, records[part], boxes[part], mirror)
        ]
