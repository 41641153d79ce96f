"""What a model records of its making. Nothing in it tells the time, the machine or a path."""

from __future__ import annotations

import hashlib

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine.fit_cache import FitCache
from zarrboost.engine.reduction import Sum
from zarrboost.kernels.devices import to_host
from zarrboost.kernels.host import digest
from zarrboost.kernels.streams import stream
from zarrboost.model.metadata import DIGEST, HELD_OUT, HESSIAN_UNIT, LABEL_TYPE, ROWS, VERSION
from zarrboost.train.coordinator import Coordinator
from zarrboost.train.setup.preparation import Prepared
from zarrboost.train.state import FitState
from zarrboost.version import __version__


class _TrainingRows(Sum[FitState, Array]):
    name = "digest"

    def start(self) -> Array:
        return np.zeros(1, np.uint64)

    def add(self, total: Array, state: FitState) -> Array:
        if not state.learns_in(0):
            return total
        block = state.block
        arrays, weight = block.arrays.at_rest(), to_host(block.weight)
        label = np.where(weight > 0, to_host(arrays["label"]), np.float32(0))  # which for held-out rows is not known
        rest = (to_host(arrays[name]) for name in ("bins", "hashes", "baseline"))
        return total + digest(stream("record"), block.first_row, block.n_rows, [label, weight, block.firsts(), *rest])


def of_making(prepared: Prepared, cache: FitCache[Coordinator]) -> dict[str, str]:
    rows = int(cache.ask(Coordinator.reduce, _TrainingRows())[0]).to_bytes(8, "little")
    whole = hashlib.sha256(rows + prepared.columns.borders.to_bytes()).hexdigest()[:16]
    record = {VERSION: __version__, ROWS: str(prepared.objective.n_rows), DIGEST: whole}
    if prepared.objective.target.dtype is np.float64:
        record[LABEL_TYPE] = "float64"
    if prepared.holds_out_by_class:
        record[HELD_OUT] = "by class"
    unit = prepared.objective.loss.hessian_unit
    return record if unit in (None, 1) else record | {HESSIAN_UNIT: repr(unit)}


def identity(given: object) -> object:
    """Give what identifies a loss or metric: its name, or for a user's own its class and attributes."""
    return given if isinstance(given, str | None) else (type(given).__qualname__, getattr(given, "__dict__", None))


def target_names(prepared: Prepared) -> list[str]:
    """List the names of the labels, if there are several and they have names."""
    if prepared.learn.width("label") < 2:
        return []
    return list(map(str, prepared.params.class_names or prepared.learn.label_names))
