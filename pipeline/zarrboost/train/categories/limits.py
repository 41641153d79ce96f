"""The limits on the keys of categories' tables. They follow from the parameters and the data, never from the memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from zarrboost.train.categories.scheme import Scheme
from zarrboost.train.state import N_SLOTS

SMALL_TABLE = 10_000  # rows, below which more orders and more combinations cost little

_KEYS_PER_TABLE = 1 << 21
_KEYS_PER_COMBINATION = 1 << 18
_KEYS_IN_ALL = 1 << 22  # for single features together, and again for combinations


@dataclass(frozen=True)
class Limits:
    single: int
    all_singles: int
    combination: int
    all_combinations: int
    key_bytes: int  # on the coordinator, for each key while training

    @classmethod
    def of(cls, asked: int | None, scheme: Scheme, n_features: int, n_orders: int) -> Limits:
        """Work out a fit's limits. Unless ctr_leaf_count_limit is `asked` for, many classes mean fewer keys."""
        key_bytes = 8 + 4 * scheme.n_channels + n_orders * len(scheme.statistics) * (N_SLOTS + 1)
        shrink = max(len(scheme.statistics) // 3, 1)
        if asked is None:
            single, all_singles = _KEYS_PER_TABLE // shrink, _KEYS_IN_ALL // shrink
        else:
            single, all_singles = asked, asked * n_features
        combination = min(single, max(_KEYS_PER_COMBINATION // shrink, single // 8))
        all_combinations = min(max(_KEYS_IN_ALL // shrink, 16 * combination), 512 * combination)
        return cls(single, all_singles, combination, all_combinations, key_bytes)

    def fair_single(self, sizes: Sequence[int]) -> int:
        """Find the largest limit on each single feature's table under which tables of these sizes fit together."""
        left = self.all_singles
        for done, size in enumerate(sorted(sizes)):
            if size * (len(sizes) - done) > left:
                return max(min(left // (len(sizes) - done), self.single), 1)
            left -= size
        return self.single

    def most_bytes(self, most_levels: Sequence[int], n_combinations: int, n_rows: int) -> int:
        singles = min(sum(min(levels, n_rows, self.single) for levels in most_levels), self.all_singles)
        combinations = min(4 * n_combinations * min(n_rows, self.combination), self.all_combinations)
        return (singles + combinations) * self.key_bytes


def count_orders(n_rows: int) -> int:
    """Count the orders of the rows. A small table gets several, since splits would fit the accidents of one."""
    return 4 if n_rows < SMALL_TABLE else 2 if n_rows < 100_000 else 1
