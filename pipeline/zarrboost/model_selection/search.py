"""Finding the best of some candidates for the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from zarrboost.engine.executor import Executor
from zarrboost.errors import InputError
from zarrboost.jobs.defaults import for_table
from zarrboost.jobs.fit import training
from zarrboost.model.ensemble import History
from zarrboost.model_selection.comparing import comparable, require_comparable
from zarrboost.model_selection.curves import mean_curves
from zarrboost.model_selection.study import Study, open_for_study
from zarrboost.model_selection.trials import Result, TreeCounter, Trial
from zarrboost.params import Params, require_few_trees
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.pool import Pool
from zarrboost.pool.splitting.folding import Folding, with_folds
from zarrboost.train.checkpoints.checkpointer import Checkpointer
from zarrboost.train.monitoring.progress import Progress
from zarrboost.train.setup.opening import Opened

_HALVING = 3  # the factor by which each round has fewer candidates and more trees
_FEWEST_TREES = 10


class Score(NamedTuple):
    """A candidate's mean on held-out rows after its last tree, or with early stopping after its best."""

    value: float
    n_trees: int
    round: int  # the last that it took part in
    result: Result


class Searched(NamedTuple):
    scores: list[Score]  # by candidate
    ranking: list[int]  # the best first
    histories: list[History] | None  # of the best, on the folds
    pool: Pool  # with its folds
    opened: Opened  # as the best reads it


@dataclass(frozen=True)
class Search:
    candidates: Sequence[Params]
    task: str
    folding: Folding  # which sets rows aside if candidates are compared on one split
    halving: bool = False
    cross_validates_best: bool = True

    @contextmanager
    def run(self, pool: Pool) -> Iterator[Searched]:
        """Compare the candidates and yield the result. Checkpoints are removed after the block, which may refit."""
        require_comparable(self.candidates)
        for params in self.candidates:
            require_few_trees(params)
        with training(self.candidates[0]) as (executor, progress), _Studies(self, pool, executor) as studies:
            opened = studies.of(self.candidates[0]).opened
            candidates = [for_table(params, opened, is_scored=True) for params in self.candidates]
            searched = replace(self, candidates=candidates)._race(studies, progress)
        yield searched
        for checkpointer in studies.checkpointers:
            checkpointer.discard()

    def _race(self, studies: _Studies, progress: Progress) -> Searched:
        rounds = self._rounds()
        alive = list(range(len(self.candidates)))
        scores: dict[int, Score] = {}
        n_folds = len(studies.of(self.candidates[0]).folds.folds)
        mean_trees = sum(params.iterations for params in self.candidates) / len(alive)
        planned = sum(count * share for count, share in rounds) * (1 if self.folding.aside else n_folds)
        again = bool(self.folding.aside) and self.cross_validates_best
        counter = TreeCounter(progress, math.ceil(mean_trees * (planned + again * n_folds)))
        for number, (count, share) in enumerate(rounds):
            scores |= self._compare(studies, alive[:count], share, number, counter)
            alive = sorted(scores, key=lambda at: (-scores[at].round, _badness(scores[at]), at))
        best = self.candidates[alive[0]]
        if math.isnan(scores[alive[0]].value):
            raise InputError("The metric is undefined for every candidate. Use other folds, or another eval_metric.")
        result, study = scores[alive[0]].result, studies.of(best)
        histories = None if self.folding.aside else result.histories
        if again:
            best = comparable(best, self.candidates, study.opened)
            histories = study.run([Trial(best, study.folds.folds)], counter)[0].histories
        return Searched([scores[at] for at in sorted(scores)], alive, histories, studies.pool, study.opened)

    def _rounds(self) -> list[tuple[int, float]]:
        """Give each round's number of candidates, and the share of their trees that they grow in it."""
        counts = [len(self.candidates)]
        fewest = min(params.iterations for params in self.candidates)
        while self.halving and counts[-1] > _HALVING and fewest >= _FEWEST_TREES * _HALVING ** len(counts):
            counts.append(-(-counts[-1] // _HALVING))
        return [(count, 1 / _HALVING ** (len(counts) - 1 - at)) for at, count in enumerate(counts)]

    def _compare(
        self, studies: _Studies, alive: list[int], share: float, number: int, counter: TreeCounter
    ) -> dict[int, Score]:
        by_reading: dict[str, list[int]] = {}
        for at in sorted(alive, key=lambda at: _slowest_first(self.candidates[at])):
            by_reading.setdefault(self.candidates[at].reading(), []).append(at)
        scores = {}
        for alike in by_reading.values():
            study = studies.of(self.candidates[alike[0]])
            candidates = [comparable(self.candidates[at], self.candidates, study.opened) for at in alike]
            folds = [study.folds.setting_aside()] if self.folding.aside else study.folds.folds
            trials = [
                Trial(params, folds, math.ceil(params.iterations * share) if share < 1 else None)
                for params in candidates
            ]
            for at, params, result in zip(alike, candidates, study.run(trials, counter)):
                scores[at] = _score(params, result, number)
        return scores


class _Studies(ExitStack):
    """A search's studies, of which one is open at a time, since each holds the rows."""

    def __init__(self, search: Search, pool: Pool, executor: Executor) -> None:
        super().__init__()
        self.pool, self._splits = with_folds(pool, search.folding, partial(Dataset, executor=executor))
        self._search, self._executor = search, executor
        self._reading: str | None = None
        self.checkpointers: list[Checkpointer] = []

    def of(self, params: Params) -> Study:
        if params.reading() != self._reading:
            self.close()
            opened = open_for_study(self.pool, params, self._search.task, self._executor)
            study = Study(self.pool, opened, self._search.folding, self._splits, params, self._executor)
            self.current = self.enter_context(study)
            self._reading = params.reading()
            self.current.checkpointers = self.checkpointers
        return self.current


def _slowest_first(params: Params) -> tuple[str, int, int]:
    """Give the key that sorts the slowest candidates first, so that threads end at about one time."""
    return params.binning(), -params.iterations, -params.most_leaves


def _score(params: Params, result: Result, number: int) -> Score:
    curve = np.array(mean_curves(result.histories)["validation"][result.metric.name])
    signed = np.nan_to_num(-curve if result.metric.higher_is_better else curve, nan=np.inf)
    at = int(signed.argmin()) if params.early_stopping_rounds else len(curve) - 1
    return Score(float(curve[at]), at + 1, number, result)


def _badness(score: Score) -> float:
    if math.isnan(score.value):
        return math.inf
    return -score.value if score.result.metric.higher_is_better else score.value
