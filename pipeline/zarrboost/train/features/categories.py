"""Choosing the tensors that have columns: every single feature, and the active combinations, which trees ask for.

CatBoost builds new combinations at every level, which would make each level wait for new tables. Here a tree proposes
what CatBoost would have tried, and every few trees the most proposed replace the least used.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from zarrboost.engine.memory.arena import Arena
from zarrboost.engine.memory.arrays import Arrays
from zarrboost.kernels.arguments import COLUMN, NODE
from zarrboost.kernels.host import maths
from zarrboost.kernels.streams import stream
from zarrboost.model.splits import CtrSplit, CtrTable, Tensor
from zarrboost.model.tree import Tree
from zarrboost.train.binned_tree import BinnedTree, Cut
from zarrboost.train.caching import CachedFit
from zarrboost.train.categories.limits import SMALL_TABLE
from zarrboost.train.categories.table_cache import TensorAssignment
from zarrboost.train.categories.tables import in_rounds
from zarrboost.train.categories.tracker import Parts
from zarrboost.train.coordinator import Coordinator
from zarrboost.train.features.base import FeatureGenerator

_PERIOD = 10  # trees between changes
_PROPOSING_SPLITS = 16  # a tree's first, and so its strongest, whose paths propose combinations
# A tensor with binary splits outlives the tree that it came from, and in others would serve as a blurred copy of its
# numeric features. So its score always has this factor, and only a real interaction is chosen.
_WITH_SPLITS = 0.85
# In a small table, such a copy fits accidents all the more. So does any combination of features whose levels have many
# rows, which the trees can combine by themselves.
_BLURRED_COPY = 0.6
_MANY_ROWS, _MANY_ROWS_OF_CLASSES = 25, 100  # for each level


class CategoryGenerator(FeatureGenerator):
    """This generator chooses tensors by their tables' sizes. The fit's `Coordinator` builds and holds the tables."""

    def __init__(self, fit: CachedFit) -> None:
        prepared, limits = fit.prepared, fit.prepared.table_limits
        assert limits is not None
        # In a small table, a feature with few rows for each level is not combined with binary splits, and one with many
        # has steady means. For a large one this is None.
        self._n_rows = prepared.objective.n_rows if prepared.objective.n_rows < SMALL_TABLE else None
        self._of_classes = prepared.objective.target.classes is not None
        self._cache, self._columns, self._params = fit.cache, prepared.columns, prepared.params
        self._limits, self._budget = limits, fit.budget
        self._round_bytes = fit.context.plan.table_round_bytes
        self._singles = self._columns.singles
        self._categories = self._singles[: len(self._columns.categories)]  # since numeric keys are not combined
        self._sizes: dict[Parts, int] = {}  # of the tensors that have columns, or that a tree has used
        self._used: set[tuple[Parts, str]] = set()
        self._recent_use: Counter[Parts] = Counter()
        self._bases: Counter[Parts] = Counter()  # that recent trees would have extended
        self._stays: Counter[Parts] = Counter()  # as an active combination, that ended without a use
        self._useless: set[Parts] = set()
        self._tables: dict[Parts, CtrTable] = {}  # as a model has them
        self._arena: Arena | None = None  # for those, in a job whose other fits need the memory
        self._in_arena: list[Arrays] = []

    def start(self) -> None:
        """Give every single feature its columns, and make pairs the first active combinations, smallest first."""
        sizes = self._cache.ask(Coordinator.size_singles, self._singles, self._columns.most_levels)
        self._sizes = dict(zip(self._singles, sizes))
        self._require_room()
        self._columns.tensors[: len(self._singles)] = self._singles
        for assignment in self.assignments():
            self._cache.append(assignment)
        few = sorted(self._categories, key=self._most_keys)[: self._columns.n_combinations]
        pairs = sorted((one.merged(other) for one, other in itertools.combinations(few, 2)), key=self._most_keys)
        self._admit(pairs, self._positions_to_free(self._columns.n_combinations))

    def assignments(self) -> list[TensorAssignment]:
        """Give the log's entries with which a new state gets the current columns, each small enough to travel."""
        held = [(position, tensor) for position, tensor in enumerate(self._columns.tensors) if tensor is not None]
        sizes = [self._sizes[tensor] * self._limits.key_bytes for _, tensor in held]
        return [self._assignment(dict(together)) for together in in_rounds(held, sizes, self._round_bytes)]

    def after_tree(self, tree: BinnedTree, n_trees: int) -> None:
        n_used = len(self._used)
        self._bases.update(dict.fromkeys(base for path in self._paths(tree) for base in self._follow(path)).keys())

        # Early trees change the active combinations more often, so that a short fit has its combinations too.
        if n_trees < self._params.iterations and (n_trees % _PERIOD == 0 or n_trees in (1, 2, 4, 7)):
            wanted = self._proposals()
            self._admit(wanted, self._positions_to_free(-(-self._columns.n_combinations // 4)))
            self._bases.clear()
            halved = {tensor: count / 2 for tensor, count in self._recent_use.items() if count > 0.01}
            self._recent_use = Counter(halved)
        if len(self._used) > n_used:
            self._update_penalties()

    def model_tables(self, trees: Iterable[Tree]) -> dict[Tensor, CtrTable]:
        parts_of = {self._columns.tensor(parts): parts for parts in self._sizes}
        kinds: dict[Parts, set[str]] = {}
        for split in (split for tree in trees for split in tree.splits if isinstance(split, CtrSplit)):
            kinds.setdefault(parts_of[split.ctr.tensor], set()).add(split.ctr.kind)
            for row in parts_of[split.ctr.tensor].categories:  # drift is measured against each feature's own counts
                kinds.setdefault(self._singles[row], set()).add("Counter")
        self._fetch(kinds)
        return {self._columns.tensor(parts): self._tables[parts].only(used) for parts, used in kinds.items()}

    def fetch_tables(self) -> None:
        used = {tensor for tensor, _ in self._used}
        self._fetch(sorted(used.union(self._singles[row] for tensor in used for row in tensor.categories)))

    def _fetch(self, tensors: Iterable[Parts]) -> None:
        if new := [parts for parts in tensors if parts not in self._tables]:
            for parts, table in zip(new, self._cache.ask(Coordinator.model_tables, new)):
                self._tables[parts] = self._kept(table.with_idle_parts(self._columns.tensor(parts).n_idle_parts))

    def _kept(self, table: CtrTable) -> CtrTable:
        """Move a table to the arena, if there is one."""
        if self._arena is None:
            return table
        given = {"keys": table.keys, **table.counts}
        arrays = self._arena.allocate({name: (own.shape, own.dtype) for name, own in given.items()})
        for name, own in given.items():
            arrays[name][...] = own
        arrays.put_away()
        self._in_arena.append(arrays)
        return replace(table, keys=arrays["keys"], counts={kind: arrays[kind] for kind in table.counts})

    def spill_to(self, arena: Arena) -> None:
        self._arena = arena

    def put_away(self) -> None:
        for arrays in self._in_arena:
            arrays.put_away()

    def _paths(self, tree: BinnedTree) -> Iterator[list[Cut]]:
        """Yield sequences of cuts that a row may meet, in the order of their choice.

        Together they have each column of statistics that the tree uses.
        """
        if tree.symmetric:
            yield [cut for depth in range(tree.n_splits) if (cut := tree.split(depth).cut)]
            return
        n_proposing = _PROPOSING_SPLITS if self._columns.n_combinations else 0
        above = {0: list[Cut]()}
        for number, node in enumerate(tree.table[:n_proposing, NODE].tolist()):
            path, cut = above.pop(node), tree.split(number).cut
            above[2 * number + 1] = above[2 * number + 2] = [*path, cut] if cut else path
        yield from above.values()
        used = sorted(set(tree.table[:, COLUMN].tolist()))
        yield from ([Cut(column, 1, 255)] for column in used if column >= self._columns.n_binned)

    def _follow(self, path: Sequence[Cut]) -> Iterator[Parts]:
        """Note the tensors that a path uses, and yield those that CatBoost would have extended on the way."""
        binary = Parts()
        for depth, cut in enumerate(path):
            if cut.column >= self._columns.first_pair:
                continue
            if self._columns.directions[cut.column]:  # a statistic would not be monotone in a split within it
                continue
            if (held := self._columns.statistic_at(cut.column)) is None:
                base = binary = binary.merged(Parts(cuts=(cut,)))
            else:
                base = held[0]
                self._used.add((base, held[1].kind))
                self._recent_use[base] += 1
                if base.is_numeric_key:
                    continue
            if depth < self._params.depth - 1 and base.complexity < self._params.max_ctr_complexity:
                yield base

    def _proposals(self) -> list[Parts]:
        """List each base tensor with one more category, the most wanted first."""
        votes: Counter[Parts] = Counter()
        for base, count in self._bases.items():
            votes.update({base.merged(single): count for single in self._categories})
        return sorted(votes, key=lambda parts: (-votes[parts] / (1 + self._stays[parts]), self._lot(parts)))

    def _lot(self, tensor: Parts) -> int:
        """Draw the number that breaks a tie between proposals."""
        return stream(self._params.random_seed, "shelf", *tensor.categories, "cuts", *itertools.chain(*tensor.cuts))

    def _most_keys(self, tensor: Parts) -> int:
        levels = (self._sizes[self._singles[row]] for row in tensor.categories)
        return math.prod(levels) << len(tensor.cuts)

    def _positions_to_free(self, count: int) -> list[int]:
        """List the empty positions, and if they are fewer than `count`, those of the least used combinations."""
        held = self._columns.tensors
        positions = range(len(self._singles), len(held))
        empty = [position for position in positions if held[position] is None]
        taken = sorted((self._recent_use[tensor], at) for at in positions if (tensor := held[at]) is not None)
        return empty + [position for _, position in taken[: max(count - len(empty), 0)]]

    def _admit(self, wanted: Sequence[Parts], positions: Sequence[int]) -> None:
        held = set(self._columns.tensors)
        room = self._limits.all_combinations - self._n_keys(combinations=True)
        candidates = (
            tensor
            for tensor in wanted
            if tensor not in held
            and (tensor in self._sizes or room > 0)
            and not any(map(tensor.contains, self._useless))
            and not self._is_too_thin(tensor)
            and (not self._columns.lists.size or self._columns.lists_of(self._columns.features_of(tensor)).any())
        )
        chosen = list(itertools.islice(candidates, len(positions)))
        new = [tensor for tensor in chosen if tensor not in self._sizes]
        most_keys = list(map(self._most_keys, new))
        sizes = self._cache.ask(Coordinator.size_combinations, new, most_keys, room) if new else []
        self._useless.update(tensor for tensor, size in zip(new, sizes) if size is None)
        self._sizes.update({tensor: size for tensor, size in zip(new, sizes) if size})
        self._require_room()
        self._activate(dict(zip(positions, (tensor for tensor in chosen if tensor in self._sizes))))

    def _activate(self, tensors: dict[int, Parts]) -> None:
        used = {tensor for tensor, _ in self._used}
        dropped = []
        for position, tensor in tensors.items():
            if (old := self._columns.tensors[position]) is not None:
                self._stays[old] += not self._recent_use[old]
                if old not in used:
                    dropped.append(old)
                    del self._sizes[old]
            self._columns.tensors[position] = tensor
            self._columns.known.clear()
        if tensors:
            self._cache.append(self._assignment(tensors)._replace(dropped=tuple(dropped)))
        self._update_penalties()

    def _assignment(self, tensors: dict[int, Parts]) -> TensorAssignment:
        by_column = {self._columns.of_tensor_at(position).start: tensor for position, tensor in tensors.items()}
        sizes = {tensor: self._sizes[tensor] for tensor in tensors.values()}
        return TensorAssignment(by_column, sizes, steady=tuple(filter(self._is_steady, sizes)))

    def _is_too_thin(self, tensor: Parts) -> bool:
        return bool(tensor.cuts) and self._n_rows is not None and self._most_levels(tensor) * _MANY_ROWS > self._n_rows

    def _is_steady(self, tensor: Parts) -> bool:
        """Tell whether a tensor's means are of all rows, which orders its levels without the blur of earlier rows."""
        return tensor.complexity == 1 and not self._params.has_time and self._has_full_levels(tensor)

    def _has_full_levels(self, tensor: Parts) -> bool:
        """Tell whether the table is small, and yet has many rows for each level of the tensor's features."""
        many_rows = _MANY_ROWS_OF_CLASSES if self._of_classes else _MANY_ROWS
        return self._most_levels(tensor) * many_rows <= (self._n_rows or 0)

    def _most_levels(self, tensor: Parts) -> int:
        singles = [self._singles[row] for row in tensor.categories] or [tensor]
        return max(self._sizes[single] for single in singles)

    def _factor(self, tensor: Parts) -> float:
        """Give the factor that a tensor's scores always have."""
        if tensor.complexity > 1 and self._n_rows and (tensor.cuts or self._has_full_levels(tensor)):
            return _BLURRED_COPY
        return _WITH_SPLITS if tensor.cuts and not tensor.is_numeric_key else 1.0

    def _update_penalties(self) -> None:
        """Apply CatBoost's penalty for a table that the model does not have yet, which rises with the table's size."""
        held = {position: tensor for position, tensor in enumerate(self._columns.tensors) if tensor is not None}
        largest = max(self._sizes[tensor] for tensor in held.values())
        for position, tensor in held.items():
            new = maths.scalar_exp(-self._params.model_size_reg * maths.scalar_log(1 + self._sizes[tensor] / largest))
            self._columns.combine(self._columns.of_tensor_at(position), self._columns.features_of(tensor))
            always = self._factor(tensor)
            for column, statistic in zip(self._columns.of_tensor_at(position), self._columns.statistics):
                self._columns.factors[column] = always * (1.0 if (tensor, statistic.kind) in self._used else new)

    def _n_keys(self, combinations: bool = False) -> int:
        return sum(size for tensor, size in self._sizes.items() if not combinations or tensor.complexity > 1)

    def _require_room(self) -> None:
        n_keys = self._n_keys()
        self._budget.require(
            n_keys * self._limits.key_bytes, f"for {n_keys:,} keys of categories", ", or lower ctr_leaf_count_limit"
        )
