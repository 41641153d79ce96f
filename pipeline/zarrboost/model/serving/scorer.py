"""From rows' numbers and hashes to their raw scores. Every array has the rows on its last axis."""

from __future__ import annotations

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model.borders import comparable
from zarrboost.model.ensemble import Model
from zarrboost.model.flat import FlatModel
from zarrboost.model.pairs import middles
from zarrboost.model.serving.statistics import Statistics

_WORKING_BYTES = 1 << 21  # of the largest temporary, which should stay in the cache


class Scorer:
    def __init__(self, model: Model) -> None:
        self._flat = flat = FlatModel(model)
        self.numbers, self.categories, self.dtype = flat.numbers, flat.categories, flat.dtype
        self._scale, self._bias, self._n_trees = model.scale, model.bias, len(model.trees)
        self._high = np.flatnonzero(flat.nan_high)
        self._rounded = [
            (flat.numbers.index(own.feature), flat.as_compared(own.borders), middles(own.borders))
            for own in flat.rounded
        ]
        self._pairs = [(pair, flat.rounded.index(pair.first), flat.rounded.index(pair.second)) for pair in flat.pairs]
        self._statistics = Statistics(model, flat) if flat.ctrs else None
        self._one_hot_hashes, self._part_borders = flat.one_hot_hashes[:, None], flat.part_borders[:, None]
        borders = (self._statistics or flat).borders
        # One more split is never true, and fills up the shallower trees.
        self._rows = np.append(flat.rows, 0)
        self._borders = np.append(borders, np.float32(np.inf))[:, None]
        self._sets = np.flatnonzero(flat.set_starts >= 0)
        self._symmetric = [number for number, tree in enumerate(model.trees) if tree.symmetric]
        self._walked = [number for number, tree in enumerate(model.trees) if not tree.symmetric]
        self._nodes = flat.nodes(self._walked) if self._walked else None
        depth = max((len(model.trees[number].splits) for number in self._symmetric), default=0)
        self._levels = np.full((depth, len(self._symmetric)), len(flat.rows))
        for own, number in zip(self._levels.T, self._symmetric):
            tests = flat.compiled.tests_of(number)
            own[: len(tests)] = tests
        self._bits = (1 << np.arange(depth)).astype(np.uint8 if depth <= 8 else np.uint16)[:, None, None]
        self._first_leaves = flat.leaf_starts[self._symmetric][:, None]
        self._latest = self._borders, self._first_leaves
        widest = max(4 * len(self._rows), 8 * self._n_trees * model.dimensions, 8 * flat.n_values)
        self.rows_at_once = max(_WORKING_BYTES // widest, 16)

    def __call__(self, numbers: Array, hashes: Array | None) -> Array:
        """Compute the raw scores, as (rows, dimensions)."""
        flat, n_rows = self._flat, numbers.shape[1]
        borders, first_leaves = self._repeated(n_rows)
        if not len(flat.rows):
            leaves = first_leaves
        else:
            values = self._values(numbers, hashes)
            answers = values.take(self._rows, 0) > borders
            if len(self._sets):
                codes = values.take(flat.rows[self._sets], 0).astype(np.intp)
                answers[self._sets] = flat.members.take(codes + flat.set_starts[self._sets, None])
            leaves = self._leaves(answers.view(np.uint8), first_leaves)
        by_leaf = flat.leaf_values
        terms = by_leaf.take(leaves, 0) if by_leaf.shape[1] > 1 else by_leaf.take(leaves)[..., None]
        # Tree after tree, as the kernels add. NumPy would add a lone column pairwise.
        sums = terms.cumsum()[None, -1:] if terms.size == self._n_trees > 0 else np.add.reduce(terms)
        return sums * self._scale + self._bias

    def _repeated(self, n_rows: int) -> tuple[Array, Array]:
        """Repeat the borders and first leaves for each row. Broadcasting along few rows takes three times as long."""
        if n_rows == 1:
            return self._borders, self._first_leaves
        if (latest := self._latest)[0].shape[1] != n_rows:
            latest = self._latest = self._borders.repeat(n_rows, 1), self._first_leaves.repeat(n_rows, 1)
        return latest

    def _values(self, numbers: Array, hashes: Array | None) -> Array:
        flat = self._flat
        if flat.wide:
            numbers = comparable(numbers)
        if len(self._high):
            numbers = numbers.copy()
            numbers[self._high] = np.fmin(numbers[self._high], np.inf)
        if flat.n_values == len(numbers):
            return numbers
        parts = [numbers]
        if len(flat.sided):
            own, high = numbers[flat.sided], flat.nan_high[flat.sided, None]
            missing = high == (own > flat.missing_borders[:, None])
            parts.append(np.where(missing, np.where(high, -np.inf, np.inf), own))
        rounded = [mids[borders.searchsorted(np.fmax(numbers[at], -np.inf))] for at, borders, mids in self._rounded]
        parts += [pair.of(rounded[first], rounded[second])[None] for pair, first, second in self._pairs]
        if hashes is not None:
            if len(flat.one_hot_sources):
                parts.append(hashes.take(flat.one_hot_sources, 0) == self._one_hot_hashes)
            for source, levels in flat.levels:
                positions = levels.searchsorted(hashes[source])
                parts.append(
                    np.where(levels.take(positions, mode="clip") == hashes[source], positions, len(levels))[None]
                )
        if self._statistics:
            hashes = np.empty((0, numbers.shape[1]), np.int64) if hashes is None else hashes
            if len(flat.part_rows):
                parts = [np.concatenate(parts, dtype=self.dtype, casting="unsafe")]
                hashes = np.concatenate([hashes, parts[0].take(flat.part_rows, 0) > self._part_borders])
            parts.append(self._statistics(hashes.view(np.uint64)))
        return np.concatenate(parts, dtype=self.dtype, casting="unsafe")

    def _leaves(self, answers: Array, first_leaves: Array) -> Array:
        """Find each row's leaf in each tree, as (trees, rows) positions among all of the model's leaves."""
        by_level = answers.take(self._levels, 0)
        by_level = np.multiply(by_level, self._bits, out=by_level if self._bits.itemsize == 1 else None)
        symmetric = np.bitwise_or.reduce(by_level).astype(np.intp)
        symmetric += first_leaves
        if self._nodes is None:
            return symmetric
        nodes, n_rows, in_a_row = self._nodes, answers.shape[1], answers.ravel()
        positions = nodes.roots.repeat(n_rows)
        rows = np.tile(np.arange(n_rows), len(nodes.roots))
        at, going = positions, np.arange(len(positions))
        while len(going):
            for _ in range(4):  # between two looks at who has arrived
                at = nodes.children.take(2 * at + in_a_row.take(nodes.splits.take(at) * n_rows + rows))
            positions[going] = at
            inner = (at >= len(self._flat.leaf_values)).nonzero()[0]
            at, going, rows = at.take(inner), going.take(inner), rows.take(inner)
        leaves = np.empty((self._n_trees, n_rows), np.intp)
        leaves[self._symmetric] = symmetric
        leaves[self._walked] = positions.reshape(-1, n_rows)
        return leaves
