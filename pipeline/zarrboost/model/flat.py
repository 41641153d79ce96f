"""A model as flat arrays, for whatever applies it with operations on whole arrays.

Rows are first turned into *values* of six kinds in this order: numeric features, those again with missing values moved
to the other side, numeric combinations, one-hot flags, codes of levels, and statistics. A test is then true where its
value is above its border, or for a set, where its code is a member. Values are float32, unless the model has a wide
border. Then they are float64, numeric features are made `comparable`, and all borders are `thresholds`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.model import keys
from zarrboost.model.borders import are_narrow, thresholds, to_float32
from zarrboost.model.compiled import CompiledModel
from zarrboost.model.ensemble import Model
from zarrboost.model.splits import borders_of


class Term(NamedTuple):
    """One part of each of the first few tensors."""

    sources: Array  # among the categories' hashes and then the answers of `parts`
    factors: Array


class FlatModel:
    """A model as arrays. `rows`, `borders` and `set_starts` (-1, or where its `members` start) are by test."""

    def __init__(self, model: Model) -> None:
        self.compiled = compiled = CompiledModel(model)
        self.numbers, self.categories = model.schema.numbers, compiled.categories
        self.nan_high = np.array([feature in model.nan_high for feature in self.numbers], bool)
        self.wide = not all(are_narrow(borders).all() for borders in borders_of(model.splits).values())
        self.dtype = np.float64 if self.wide else np.float32
        number_at, category_at = _positions(self.numbers), _positions(self.categories)

        self.sided = np.array([number_at[feature] for feature, _ in compiled.sided], np.intp)
        limits = np.array([limit for _, limit in compiled.sided])
        self.missing_borders = self.as_compared(np.where(self.nan_high[self.sided], limits, -limits))
        self.pairs = list(compiled.pairs)
        self.rounded = compiled.rounded
        self.ctrs = list(compiled.statistics)
        self.one_hot_sources = np.array([category_at[feature] for feature, _ in compiled.flags], np.intp)
        self.one_hot_hashes = keys.signed(np.array([value for _, value in compiled.flags]))
        self._lay_out_sets(category_at)

        rows, borders = self._rows_of_tests(number_at), self.as_compared(compiled.borders)
        self.rows, self.borders = rows[: compiled.n_tree_tests], borders[: compiled.n_tree_tests]
        parts = sorted({test for tests in compiled.tensors.values() for test in tests})
        self.part_rows, self.part_borders = rows[parts], borders[parts]
        self.tensors = sorted(compiled.tensors, key=lambda tensor: -len(tensor.categories + tensor.splits))
        part_at = _positions(parts, first=len(category_at))
        sources = [
            [category_at[feature] for feature in tensor.categories]
            + [part_at[test] for test in compiled.tensors[tensor]]
            for tensor in self.tensors
        ]
        self.terms = _terms(sources)
        self.leaf_starts, self.leaf_values = compiled.leaf_starts, compiled.leaf_values

    def as_compared(self, borders: Array) -> Array:
        """Give what the values are compared with in place of these borders."""
        return thresholds(borders) if self.wide else to_float32(borders)

    def _rows_of_tests(self, number_at: dict[int, int]) -> Array:
        """Give each test the position of its value."""
        compiled = self.compiled
        rows = np.empty(len(compiled.borders), np.intp)
        for feature, tests in compiled.numbers.items():
            rows[tests] = number_at[feature]
        kinds = compiled.sided, compiled.pairs, compiled.flags, compiled.sets, compiled.statistics
        derived = [tests for kind in kinds for tests in kind.values()]
        for row, tests in enumerate(derived, len(number_at)):
            rows[tests] = row
        self.n_values = len(number_at) + len(derived)
        self.first_ctr = self.n_values - len(compiled.statistics)
        return rows

    def _lay_out_sets(self, category_at: dict[int, int]) -> None:
        """Lay out the sets. A level's code is its position in its feature's ascending `levels`, or their number."""
        self.levels: list[tuple[int, Array]] = []
        self.set_starts = np.full(self.compiled.n_tree_tests, -1)
        tables = [np.zeros(0, bool)]
        start = 0
        for feature, tests in self.compiled.sets.items():
            hashes, owners = self.compiled.levels(tests)
            levels, codes = np.unique(keys.signed(hashes), return_inverse=True)
            members = np.zeros((len(tests), len(levels) + 1), bool)
            members[owners, codes] = True
            self.levels.append((category_at[feature], levels))
            self.set_starts[tests] = start + members.shape[1] * np.arange(len(tests))
            tables.append(members.ravel())
            start += members.size
        self.members = np.concatenate(tables)

    def nodes(self, trees: Iterable[int]) -> Nodes:
        """List the nodes of these trees, with symmetric ones expanded."""
        n_leaves = len(self.leaf_values)
        splits = [np.zeros(n_leaves, np.intp)]
        children = [np.arange(n_leaves).repeat(2)]
        roots = []
        first, depth = n_leaves, 0
        for number in trees:
            tree, asked = self.compiled.model.trees[number], self.compiled.tests_of(number)
            roots.append(first if len(asked) else self.leaf_starts[number])
            if (below := tree.expanded().children) is not None:
                splits.append(asked[::-1].repeat(1 << np.arange(len(asked))) if tree.symmetric else asked)
                children.append(np.where(below < 0, self.leaf_starts[number] + ~below, first + below).ravel())
                first, depth = first + len(below), max(depth, tree.depth)
        return Nodes(np.concatenate(splits), np.concatenate(children), np.array(roots, np.intp), depth)


class Nodes(NamedTuple):
    """The nodes of some trees. The model's leaves come first, as nodes that lead to themselves."""

    splits: Array
    children: Array  # two for each node
    roots: Array
    depth: int


def _positions(items: Iterable[int], first: int = 0) -> dict[int, int]:
    return {item: at for at, item in enumerate(items, first)}


def _terms(parts: list[list[int]]) -> list[Term]:
    """Regroup the sources of each tensor's parts, of which the longest come first."""
    factors = {count: keys.factors(count) for count in set(map(len, parts))}
    return [
        Term(
            np.array([own[at] for own in parts if len(own) > at], np.intp),
            np.array([factors[len(own)][at] for own in parts if len(own) > at], np.uint64),
        )
        for at in range(max(factors, default=0))
    ]
