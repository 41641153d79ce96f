"""Histograms of integer terms.

A histogram is int64 (slots, cells, lanes). A slot is a leaf being built, the cells are the bins of one column after
another, and the lanes are the gradient of each dimension and then the weight.

Rows are first added to a *narrow* histogram of int32 lanes, which takes one instruction per row and column and stays
in cache. A slot is moved to the wide histogram before it can overflow. The result is the exact sum either way.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from zarrboost.kernels.cpu.jit import Array, kernel

_VECTOR = 8
_NARROW_LIMIT = 2**31
u64 = np.uint64


def narrow_lanes(lanes: int) -> int:
    """Lanes of a narrow cell: two share one 64-bit add, and more are padded to whole vectors."""
    return 2 if lanes == 2 else -(-lanes // _VECTOR) * _VECTOR


class HistogramBuilder:
    """Adds chunks to one histogram. `offsets` holds the first cell of each column, and then the number of cells."""

    def __init__(self, n_slots: int, offsets: Array, lanes: int) -> None:
        self._offsets = offsets
        self._wide = np.zeros((n_slots, offsets[-1], lanes), np.int64)
        self._narrow = np.zeros((n_slots, offsets[-1], narrow_lanes(lanes)), np.int32)
        self._load = np.zeros(n_slots)  # a bound on the size of any narrow sum in each slot

    def add(self, bins: Array, leaf: Array, terms: Array, sampled: Array, slot_of_leaf: Array) -> None:
        """Add the rows numbered in `sampled` whose leaf has a slot, that is, one not below zero.

        `bins` is (columns, rows), and `terms` is (rows, lanes).
        """
        rows, slots = select_rows(leaf, sampled, slot_of_leaf)
        paired = terms.shape[1] == 2
        values, load = (gather_pairs if paired else gather_vectors)(terms, rows, slots, len(self._load))
        if not make_room(self._wide, self._narrow, self._load, load):
            add_wide(self._wide, bins, self._offsets, rows, slots, terms)
        elif paired:
            add_pairs(self._narrow.view(np.int64)[:, :, 0], bins, self._offsets, rows, slots, values)
        else:
            add_vectors(self._narrow, bins, self._offsets, rows, slots, values)

    def finish(self) -> Array:
        make_room(self._wide, self._narrow, self._load, np.full(len(self._load), _NARROW_LIMIT - 1.0))
        return self._wide


@kernel
def select_rows(leaf: Array, sampled: Array, slot_of_leaf: Array) -> tuple[Array, Array]:
    rows, slots, count = np.empty(len(sampled), np.uint32), np.empty(len(sampled), np.uint32), u64(0)
    for i in range(len(sampled)):
        slot = slot_of_leaf[leaf[sampled[i]]]
        rows[count], slots[count] = sampled[i], slot
        count += u64(slot >= 0)
    return rows[:count], slots[:count]


@kernel
def gather_pairs(terms: Array, rows: Array, slots: Array, n_slots: int) -> tuple[Array, Array]:
    """The rows' terms as gradient * 2**32 + weight, and each slot's load. Weights are never negative."""
    flat = terms.reshape(-1)
    values, loads = np.empty(len(rows), np.int64), np.zeros((4, n_slots))
    for i in range(len(rows)):
        gradient, weight = flat[u64(2) * rows[i]], flat[u64(2) * rows[i] + u64(1)]
        values[i] = (np.int64(gradient) << 32) + np.int64(weight)
        loads[i & 3, slots[i]] += max(abs(gradient), weight)  # four sums, so that no add waits for the last
    for slot in range(n_slots):
        loads[0, slot] += loads[1, slot] + loads[2, slot] + loads[3, slot]
    return values, loads[0]


@kernel
def gather_vectors(terms: Array, rows: Array, slots: Array, n_slots: int) -> tuple[Array, Array]:
    """The rows' terms as padded vectors, and each slot's load."""
    lanes, large = terms.shape[1], np.float32(2**30)
    values, load = np.empty((len(rows), -(-lanes // _VECTOR) * _VECTOR), np.int32), np.zeros(n_slots)
    for i in range(len(rows)):
        row, largest = rows[i], np.int32(0)
        for lane in range(lanes):
            value = np.int32(min(max(terms[row, lane], -large), large))
            values[i, lane] = value
            largest = max(largest, np.int32(abs(value)))
        for lane in range(lanes, values.shape[1]):
            values[i, lane] = 0
        load[slots[i]] += largest if largest < large else _NARROW_LIMIT
    return values, load


@kernel
def make_room(wide: Array, narrow: Array, load: Array, extra: Array) -> bool:
    """Empty the narrow slots that could not take the extra load, and book it. False if even an empty one could not."""
    for slot in range(len(load)):
        if extra[slot] >= _NARROW_LIMIT:
            return False
    for slot in range(len(load)):
        if load[slot] + extra[slot] >= _NARROW_LIMIT:
            if narrow.shape[2] == 2:
                target, source = wide[slot].reshape(-1), narrow[slot].reshape(-1).view(np.int64)
                for cell in range(len(source)):
                    target[2 * cell] += source[cell] >> 32
                    target[2 * cell + 1] += source[cell] & 0xFFFFFFFF
                    source[cell] = 0
            else:
                for cell in range(wide.shape[1]):
                    for lane in range(wide.shape[2]):
                        wide[slot, cell, lane] += narrow[slot, cell, lane]
                        narrow[slot, cell, lane] = 0
            load[slot] = 0
        load[slot] += extra[slot]
    return True


@intrinsic
def _prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    """Start fetching a byte of an array into the second-level cache. A position beyond its end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.gep(
            context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]]
        )
        whole = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, whole, whole, whole])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"),
            [address, whole(0), whole(2), whole(1)],
        )

    return types.void(array, at), generate


@kernel
def add_pairs(narrow: Array, bins: Array, offsets: Array, rows: Array, slots: Array, values: Array) -> None:
    cells = narrow.reshape(-1)
    bases = np.empty(len(rows), np.uint32)
    for i in range(len(rows)):
        bases[i] = slots[i] * narrow.shape[1]
    whole = len(bins) // 4 * 4
    for column in range(0, whole, 4):  # four columns share a row's loads, while the next four are fetched
        b0, b1, b2, b3 = bins[column], bins[column + 1], bins[column + 2], bins[column + 3]
        h0, h1 = cells[offsets[column] :], cells[offsets[column + 1] :]
        h2, h3 = cells[offsets[column + 2] :], cells[offsets[column + 3] :]
        for i in range(len(rows)):
            row, base, value = rows[i], u64(bases[i]), values[i]
            _prefetch(b0, (4 + (i & 3)) * bins.shape[1] + row)  # type: ignore[call-arg]
            c0, c1, c2, c3 = u64(b0[row]), u64(b1[row]), u64(b2[row]), u64(b3[row])
            h0[base + c0] += value
            h1[base + c1] += value
            h2[base + c2] += value
            h3[base + c3] += value
    for column in range(whole, len(bins)):
        b0, h0 = bins[column], cells[offsets[column] :]
        for i in range(len(rows)):
            h0[u64(bases[i]) + u64(b0[rows[i]])] += values[i]


@intrinsic
def _add_vector(typing_context: Any, target: Any, target_at: Any, source: Any, source_at: Any) -> Any:
    """target[target_at:][:8] += source[source_at:][:8] as one vector add, which numba's own loops do not become."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.IntType(32), _VECTOR)
        pointers = []
        for position in (0, 2):
            data = context.make_array(signature.args[position])(context, builder, arguments[position]).data
            pointers.append(builder.bitcast(builder.gep(data, [arguments[position + 1]]), vector.as_pointer()))
        builder.store(builder.add(*(builder.load(pointer, align=4) for pointer in pointers)), pointers[0], align=4)

    return types.void(target, target_at, source, source_at), generate


@kernel
def add_vectors(narrow: Array, bins: Array, offsets: Array, rows: Array, slots: Array, values: Array) -> None:
    n_cells, lanes = narrow.shape[1], narrow.shape[2]
    for column in range(len(bins)):
        source, first = bins[column], offsets[column]
        if lanes == _VECTOR:
            for i in range(len(rows)):
                cell = slots[i] * n_cells + first + source[rows[i]]
                _add_vector(narrow, cell * _VECTOR, values, i * _VECTOR)  # type: ignore[call-arg]
            continue
        for i in range(len(rows)):
            cell = slots[i] * n_cells + first + source[rows[i]]
            for vector in range(lanes // _VECTOR):
                _add_vector(narrow, cell * lanes + vector * _VECTOR, values, i * lanes + vector * _VECTOR)  # type: ignore[call-arg]


@kernel
def add_wide(wide: Array, bins: Array, offsets: Array, rows: Array, slots: Array, terms: Array) -> None:
    for column in range(len(bins)):
        for i in range(len(rows)):
            for lane in range(terms.shape[1]):
                wide[slots[i], offsets[column] + bins[column, rows[i]], lane] += np.int64(terms[rows[i], lane])


@kernel
def split_parents(leaves: Array, built: Array, built_right: Array) -> None:
    """Replace the n parents at the start of `leaves` with their 2n children, given one child of each."""
    n_parents = len(built)
    for parent in range(n_parents):
        left, right = leaves[parent].reshape(-1), leaves[parent + n_parents].reshape(-1)
        known = built[parent].reshape(-1)
        if built_right[parent]:
            for i in range(len(known)):
                right[i] = known[i]
                left[i] -= known[i]
        else:
            for i in range(len(known)):
                right[i] = left[i] - known[i]
                left[i] = known[i]
