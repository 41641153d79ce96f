"""Migrating checkpoints of versions 1 and 2.

They have only each tree's cuts of a fit's byte columns. So that fit is set up once more under the rules of 0.1.0, and
its trees are replayed to give the model that a checkpoint now holds.
"""

from __future__ import annotations

import hashlib
import json
import logging
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.documents import Document
from zarrboost.engine.executor import Executor
from zarrboost.engine.reduction import Sum
from zarrboost.errors import ParameterError
from zarrboost.kernels.arguments import LEVELS, ONE_HOT, ONE_LEVEL, PLAIN, SET, SIDED
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.host import digest, exact, maths
from zarrboost.kernels.streams import stream
from zarrboost.legacy.borders import sample_borders, table_borders
from zarrboost.legacy.statistics import count_scheme, joint_split
from zarrboost.losses.custom import CustomLoss
from zarrboost.losses.custom_metrics import CustomMetric
from zarrboost.losses.distributions import SurvivalAft
from zarrboost.losses.names import make_loss
from zarrboost.losses.regression import Gamma, Tweedie
from zarrboost.model.borders import Borders
from zarrboost.model.ensemble import History, Model
from zarrboost.params import Params, chosen_by_preset, with_choices
from zarrboost.pool.profiling.profiles import Profile
from zarrboost.store import checkpoints
from zarrboost.store.location import Location
from zarrboost.train.binned_tree import BinnedSplit, BinnedTree
from zarrboost.train.boosting import Boosting
from zarrboost.train.caching import CachedFit, open_cache
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.checkpoints.checkpointer import Checkpoint, Checkpointer, Replay
from zarrboost.train.checkpoints.replaying import has_reached
from zarrboost.train.coordinator import Coordinator
from zarrboost.train.features.base import FeatureGenerator
from zarrboost.train.features.categories import CategoryGenerator
from zarrboost.train.features.pairs import PairGenerator
from zarrboost.train.objective import Objective, is_short, usual_learning_rate
from zarrboost.train.record import identity
from zarrboost.train.sampling import Bootstrap
from zarrboost.train.setup.opening import Held, Opened, profile_folds
from zarrboost.train.setup.preparation import Prepared, prepare
from zarrboost.train.state import FitState, Grown

logger = logging.getLogger(__name__)
_NAME_LENGTH = 24 + len(checkpoints.SUFFIX)  # later checkpoints have longer names


def migrate(
    folder: Location, checkpointer: Checkpointer, opened: Opened, params: Params, held: Held | None, executor: Executor
) -> bool:
    """Find the job's checkpoint from 0.1.0, and have the `checkpointer` write one in its place."""
    files = [file for file in checkpoints.checkpoints_in(folder) if len(file.name) == _NAME_LENGTH]
    for file, document in checkpoints.read_documents(files):
        settings = document["job"]["parameters"]
        try:
            own = with_choices(params, chosen_by_preset(settings))
        except ParameterError:  # another job's preset chose what this one's parameters rule out
            continue
        with input_warnings.unsaid():
            if _settings(_as_released(prepare(opened, own, held), (held or opened).found)) != settings:
                continue
            prepared = _prepare(opened, own, held)
        if _meaning(prepared) == document["job"]["data"][0] and (model := _model(file, prepared, executor)):
            checkpointer.write(Checkpoint(model, len(document["cuts"]), replay=None))
            checkpoints.checkpoint_output(file).remove()
            return True
    return False


def _model(file: Location, prepared: Prepared, executor: Executor) -> Model | None:
    """Replay the trees, unless the file is damaged or of other rows."""
    try:
        document, arrays = checkpoints.read_checkpoint(file)
    except ValueError as error:
        logger.warning("The checkpoint %s cannot be used: %s.", file, error)
        return None
    with ExitStack() as stack:
        fit = open_cache(stack, prepared, executor)
        if int(fit.cache.ask(Coordinator.reduce, _Fingerprint())[0]) != document["job"]["data"][1]:
            return None
        saved = document["cuts"]
        if prepared.params.symmetric:
            by_tree = ([_level_split(prepared.columns.kinds, *cut) for cut in cuts] for cuts in saved)
            saved = [BinnedTree.of_levels(splits).to_json() for splits in by_tree]
        trees = Replay(saved, arrays, 0, 0).grown(prepared.params.symmetric)
        return _replayed(fit, trees, document["history"], is_small="rules" in document["job"])


def _replayed(fit: CachedFit, trees: Sequence[Grown], history: History, is_small: bool) -> Model | None:
    """Give the trees' model, or None if numeric combinations, which gradients chose, do not come out as they were."""
    generators: list[FeatureGenerator] = [_CategoryGenerator(fit, is_small)] if fit.prepared.table_limits else []
    if has_pairs := fit.prepared.columns.n_pairs > 0:
        generators.append(_PairGenerator(fit))
    boosting = Boosting(fit, generators=generators)
    for grown in trees:
        if has_pairs and grown is trees[-1] and not has_reached(boosting, history):
            return None
        boosting.add_tree(grown)
    return boosting.model_after(len(trees), history if len(trees) > 1 else {})


class _Float32Opened(Opened):
    """The same tables, profiled again as float32."""

    def __init__(self, opened: Opened) -> None:
        self.task, self.earlier, self.classifies = opened.task, opened.earlier, opened.classifies
        self.datasets = [dataset.only(precision=np.float32) for dataset in opened.datasets]
        self.learn, self._params = self.datasets[0], opened._params
        self.found = self._profile()

    def _new_borders(self) -> Borders:
        return table_borders(self.learn, self.found, self._params.border_count, self._params.nan_mode)


def _prepare(opened: Opened, params: Params, held: Held | None) -> Prepared:
    opened = _Float32Opened(opened)
    if held:
        [held] = profile_folds(opened, held.dataset.only(precision=np.float32, fold_weights=None), [held.fold])
    return _as_released(prepare(opened, params, held, make_scheme=count_scheme), (held or opened).found)


def _as_released(prepared: Prepared, found: Profile) -> Prepared:
    """Give the objective its old rate and steps, and the derivatives and penalty that combinations were judged by."""
    params, objective = prepared.params, prepared.objective
    loss = objective.loss if isinstance(objective.loss, CustomLoss) else make_loss(objective.loss.name)
    loss.hessian_unit = 1.0
    if isinstance(loss, SurvivalAft):
        loss.near = math.inf
    if isinstance(loss, Tweedie) and not isinstance(loss, Gamma) and params.l2_leaf_reg is None:
        mean = float(exact.to_float(found.label_sums)[0]) / objective.total_weight
        loss.hessian_unit = maths.scalar_exp((1 - loss.power) * maths.scalar_log(min(max(mean, 1e-30), 1.0)))
    rate = params.learning_rate or _learning_rate(prepared, objective)
    steps = params.leaf_estimation_iterations or (1 if is_short(params, prepared.learn) else objective.leaf_steps)
    objective = replace(objective, loss=loss, learning_rate=rate, leaf_steps=steps)
    return replace(prepared, objective=objective, bootstrap=_bootstrap(prepared))


def _bootstrap(prepared: Prepared) -> Bootstrap:
    """Sample as the loss alone used to decide, and with no smaller share for a tall table."""
    params, objective = prepared.params, prepared.objective
    if (params.bootstrap_type, params.subsample, params.bagging_temperature) == (None, None, None):
        params = replace(params, bootstrap_type=objective.loss.bootstrap)
    if params.bootstrap_type == "MVS" and params.subsample is None:
        least = 0.4 if params.symmetric else 0.3
        params = replace(params, subsample=max(Bootstrap.of(params, objective).setting, least))
    return Bootstrap.of(params, objective)._replace(one_pass=False)


def _learning_rate(prepared: Prepared, objective: Objective) -> float:
    params = prepared.params
    if (params.l2_leaf_reg, params.leaf_estimation_iterations, params.leaf_estimation_method) != (None, None, None):
        return 0.03
    from_average, n_rows = objective.from_average, objective.n_rows
    return usual_learning_rate(params, objective.loss, from_average, prepared.use_best_model, n_rows, None)


def _settings(prepared: Prepared) -> Document:
    return dict(json.loads(json.dumps(prepared.settings())))


def _meaning(prepared: Prepared) -> str:
    """Give the digest of what the loaded bytes stand for."""
    parts = (
        identity(prepared.params.loss_function),
        *(identity(metric.source) for metric in prepared.metrics if isinstance(metric, CustomMetric)),
        replace(prepared.learn.schema, spellings={}, value_types=()).to_json(),
        prepared.objective.target.classes,
        [hashes.tolist() for hashes in prepared.columns.levels.values()],
    )
    return hashlib.sha256(repr(parts).encode() + prepared.columns.borders.padded.tobytes()).hexdigest()


class _Fingerprint(Sum[FitState, Array]):
    """The digest of the loaded rows, before the fit has changed anything."""

    name = "fingerprint"

    def start(self) -> Array:
        return np.zeros(1, np.uint64)

    def add(self, total: Array, state: FitState) -> Array:
        block = state.block
        arrays = [block.bins, state.statistics, block.label, block.weight, block.hashes, state.scores, block.firsts()]
        arrays += [state.held_out.weight] if state.held_out else []
        bits = stream("rows", state.data_set, state.order)
        return total + digest(bits, block.first_row, block.n_rows, map(to_host, arrays))


class _CategoryGenerator(CategoryGenerator):
    def __init__(self, fit: CachedFit, is_small: bool) -> None:
        """Make the generator. Only a fit that `is_small` had the rules for small tables."""
        super().__init__(fit)
        self._n_rows = fit.prepared.objective.n_rows if is_small else None

    def _is_steady(self, tensor: Parts) -> bool:
        return not self._of_classes and super()._is_steady(tensor)

    def _lot(self, tensor: Parts) -> int:
        cuts = [f"Cut(column={column}, low={low}, high={high}, prior=-1)" for column, low, high in tensor.cuts]
        listed = ", ".join(cuts) + "," * (len(cuts) == 1)
        return stream(self._params.random_seed, f"Parts(cuts=({listed}), categories={tensor.categories})")


class _PairGenerator(PairGenerator):
    def _borders(self, values: Array, count: int) -> Array:
        return sample_borders(values, count, "Min" if np.isnan(values).any() else None)


def _level_split(kinds: Array, column: int, low: int, high: Any, prior: int | None = None) -> BinnedSplit:
    """Convert a symmetric tree's cut, which had a range of bins and any prior, or its members in place of `high`."""
    if prior is None:
        return BinnedSplit(column, low - 1, LEVELS if kinds[column] == SET else SIDED, bytes.fromhex(high))
    if prior >= 0:
        return joint_split(column, low - 1, prior)
    is_of_levels = kinds[column] in (ONE_HOT, SET)
    return BinnedSplit(column, low, ONE_LEVEL) if is_of_levels else BinnedSplit(column, low - 1, PLAIN)
