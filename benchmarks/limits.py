"""What one core of this machine can do at most, and the share of it that each kernel reaches."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from zarrboost.kernels.cpu import exact
from zarrboost.kernels.cpu.features import binning
from zarrboost.kernels.cpu.histogram.builders import ColumnBuilder
from zarrboost.kernels.cpu.losses import formulas, leaves, pointwise, sampling
from zarrboost.kernels.cpu.partition import forest, routing
from zarrboost.pool.rows.blocks import Block

COLUMNS, CHUNK_ROWS = 48, 62_500


@numba.njit
def independent_updates(cells: Any, bins: Any, passes: int) -> None:
    """Eight histograms, and the bins for them, all within the first-level cache."""
    for value in range(passes):
        for row in range(len(bins) // 8):
            for column in range(8):
                cells[256 * column + bins[8 * row + column]] += value


@numba.njit
def read_all(words: Any) -> int:
    total = 0
    for word in words:
        total += word
    return total


def fastest(call: Callable[..., Any], arguments: list[tuple[Any, ...]]) -> float:
    """Seconds for a pass over all the arguments, at best."""
    times = []
    for _ in range(7):
        start = time.perf_counter()
        for given in arguments:
            call(*given)
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=64, help="of 62,500 rows; enough to outgrow the caches")
    rng, n_chunks = np.random.default_rng(0), parser.parse_args().chunks
    n_rows = n_chunks * CHUNK_ROWS

    few = np.zeros(8 * 256, np.int64), rng.integers(256, size=8192, dtype=np.uint8), 4000
    peak = 8192 * 4000 / fastest(independent_updates, [few])
    words = np.ones(n_chunks << 20, np.int64)
    bandwidth = words.nbytes / fastest(read_all, [(words,)])
    print(f"Peak: {peak / 1e9:.2f} billion histogram updates a second, and {bandwidth / 1e9:.1f} GB/s from memory")

    bins = rng.integers(255, size=(n_chunks, COLUMNS, CHUNK_ROWS), dtype=np.uint8)
    leaf = rng.integers(32, size=(n_chunks, CHUNK_ROWS), dtype=np.uint16)
    scores, label = rng.normal(size=(n_chunks, 1, CHUNK_ROWS)), np.float32(leaf[:, None] % 2)
    weight, terms = np.ones((n_chunks, CHUNK_ROWS), np.float32), np.empty((n_chunks, CHUNK_ROWS, 2), np.float32)
    sampled, counts = np.empty((n_chunks, CHUNK_ROWS), np.uint32), np.zeros(sampling.N_MAGNITUDES, np.int64)
    loss, draw = formulas.Logistic(1.0), sampling.Sampling(0, sampling.BERNOULLI, 0, 0.4, 0.0, 8192.0, 8192.0)

    def report(name: str, call: Callable[[int], Any], row_bytes: float, updates: float = 0) -> None:
        row = fastest(call, [(chunk,) for chunk in range(n_chunks)]) / n_rows
        of_peak = f", {updates / row / peak:4.0%} of the peak rate of updates" if updates else ""
        print(f"{name:28} {row * 1e9:6.2f} ns a row, {row_bytes / row / bandwidth:4.0%} of the bandwidth{of_peak}")

    def quantize_gradients(c: int) -> int:
        rows = scores[c], label[c], weight[c]
        return sampling.quantize_gradients(
            loss, *rows, 0, Block.row_offsets, draw, counts, terms[c], sampled[c], False
        )[0]

    report("gradients and sampling", quantize_gradients, 16 + 0.4 * 12)
    taken = [sampled[c, : quantize_gradients(c)] for c in range(n_chunks)]
    for name, slots in ("first level", np.zeros(32)), ("sixth level", np.arange(-16, 16).clip(-1)):
        builder, slots = ColumnBuilder(int(slots.max()) + 1, 255 * np.arange(COLUMNS + 1), 2), slots.astype(np.int32)
        report(
            f"histograms, {name}",
            lambda c, builder=builder, slots=slots: builder.add(
                bins[c], bins[c, :0], leaf[c], terms[c], taken[c], slots
            ),
            COLUMNS + 2 + 0.4 * 12,
            0.4 * (slots >= 0).mean() * COLUMNS,
        )
    sums = exact.zeros(2, 2, 64), np.zeros((1, 64, leaves.SCORE_BUCKETS, 2), np.int64), 2.0**30
    report("leaf sums", lambda c: leaves.add_leaf_sums(loss, scores[c], label[c], weight[c], leaf[c], *sums), 18)
    report("logloss", lambda c: pointwise.row_values(loss, scores[c], label[c]), 12)
    report("routing, a level", lambda c: routing.route_by_range(leaf[c], bins[c, 0], 100, 255, 5), 3)
    report("adding a tree", lambda c: routing.add_leaf_values(scores[c], leaf[c], np.zeros((64, 1))), 10)
    floats, borders = (
        words.view(np.float32)[: n_rows * 32].reshape(n_chunks, -1),
        np.sort(rng.random((32, 256), np.float32)),
    )
    floats[:] = rng.random(floats.shape[1], np.float32)
    columns = 32, np.arange(32), borders, np.zeros(32, np.uint8), CHUNK_ROWS
    report("binning 32 columns", lambda c: binning.bin_columns(floats[c], *columns, bins[c], 0), 5 * 32)
    splits = (
        rng.integers(COLUMNS, size=600),
        bins[0, 0, :600].copy(),
        np.full(600, -1, np.int32),
        np.zeros((0, 32), "u1"),
    )
    trees = forest.Nodes(*splits, np.zeros((600, 2), np.int32), 6 * np.arange(101)), 64 * np.arange(101)
    values = np.zeros((6400, 1))
    report("applying 100 trees", lambda c: forest.sum_leaf_values(bins[c], *trees, values, scores[c].T), COLUMNS + 8)


if __name__ == "__main__":
    main()
