"""Rows of a CuPy array. They are binned where they lie, and come to the host a batch at a time for anything else."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarrboost.arrays import Array, is_on_gpu
from zarrboost.kernels.devices import device_of, to_host
from zarrboost.model.borders import Borders
from zarrboost.readers.batch import Batch, bin_floats
from zarrboost.readers.types.columns import Column


@dataclass(frozen=True)
class GpuBatch(Batch):
    matrix: Any

    def column(self, name: str) -> Column:
        return to_host(self.matrix[:, self.positions[name]])

    def select(self, rows: slice | Array) -> Any:
        if isinstance(rows, slice) or len(rows) == self.n_rows:
            return super().select(rows)
        return self._on_host().select(rows)

    def floats(self, names: Sequence[str], precision: type = np.float64) -> tuple[Array, Array]:
        return self._on_host().floats(names, precision)

    def bin(self, names: Sequence[str], borders: Borders, out: Array, at: int = 0) -> None:
        if not is_on_gpu(out) or self.matrix.dtype != np.float32 or self.expects_times(names):
            return super().bin(names, borders, out, at)
        device = device_of(out)
        usable = device is device_of(self.matrix) and self.matrix.flags.c_contiguous
        sources = np.array([self.positions[name] for name in names], np.int64)
        bin_floats(borders, self.matrix if usable else device.memory.copy(self.matrix), sources, out, at)
        self._bin_wide(names, borders, out, at)

    def _on_host(self) -> Batch:
        return Batch(self.n_rows, {}, to_host(self.matrix), self.positions, value_types=self.value_types)
