"""The tables that the benchmarks train on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

_BLOCK_ROWS = 100_000


@dataclass
class Split:
    X: Any
    y: Any
    X_test: Any
    y_test: Any
    categories: list[str] = field(default_factory=list)


def synthetic_blocks(n_rows: int, n_features: int, classes: int, seed: int = 0) -> Iterator[tuple[Any, Any]]:
    """Normal features, and a noisy class or number from sums, products and waves of up to 20 of them."""
    informative = min(n_features, 20)
    mixing = np.random.default_rng(1).normal(size=(informative, max(classes, 1))) / np.sqrt(informative)
    rng = np.random.default_rng([2, seed])
    for start in range(0, n_rows, _BLOCK_ROWS):
        X = rng.standard_normal((min(_BLOCK_ROWS, n_rows - start), n_features), np.float32)
        x = X[:, :informative]
        signal = (x + np.sin(2 * np.roll(x, 1, axis=1)) + x * np.roll(x, 2, axis=1)) @ mixing
        if classes:
            yield X, (1.5 * signal + rng.gumbel(size=signal.shape)).argmax(axis=1).astype(np.float32)
        else:
            yield X, (signal[:, 0] + rng.normal(size=len(X))).astype(np.float32)


def synthetic(n_rows: int, n_features: int, classes: int) -> Split:
    X, y = np.empty((n_rows, n_features), np.float32), np.empty(n_rows, np.float32)
    for number, (features, label) in enumerate(synthetic_blocks(n_rows, n_features, classes)):
        rows = slice(number * _BLOCK_ROWS, (number + 1) * _BLOCK_ROWS)
        X[rows], y[rows] = features, label
    return Split(X, y, *next(synthetic_blocks(min(n_rows, _BLOCK_ROWS), n_features, classes, seed=1)))


def write_zarr(path: Path, n_rows: int, n_features: int, classes: int, chunk_rows: int = _BLOCK_ROWS) -> None:
    import zarr

    group = zarr.create_group(path)
    X = group.create_array("X", shape=(n_rows, n_features), chunks=(chunk_rows, n_features), dtype="float32")
    y = group.create_array("y", shape=(n_rows,), chunks=(_BLOCK_ROWS,), dtype="float32")
    for number, (features, label) in enumerate(synthetic_blocks(n_rows, n_features, classes)):
        rows = slice(number * _BLOCK_ROWS, (number + 1) * _BLOCK_ROWS)
        X[rows], y[rows] = features, label


def write_parquet(path: Path, n_rows: int, n_features: int, classes: int) -> None:
    path.mkdir()
    for number, (features, label) in enumerate(synthetic_blocks(n_rows, n_features, classes)):
        pd.DataFrame(features).add_prefix("f").assign(y=label).to_parquet(path / f"part-{number}.parquet")


def real(folder: Path, name: str, as_numbers: Sequence[str] = ()) -> Split:
    """NAME.train.parquet and NAME.test.parquet, with the label in `target` and text columns as categories."""
    train, test = (pd.read_parquet(folder / f"{name}.{part}.parquet") for part in ("train", "test"))
    train, test = (part.astype(dict.fromkeys(as_numbers, "float32")) for part in (train, test))
    y, y_test = train.pop("target"), test.pop("target")
    if y.dtype.kind not in "iuf":
        y, y_test = (pd.Categorical(labels, sorted(set(y))).codes for labels in (y, y_test))
    categories = [name for name in train if train[name].dtype.kind not in "iuf"]
    return Split(train, np.asarray(y), test, np.asarray(y_test), categories)
