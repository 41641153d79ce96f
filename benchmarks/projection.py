"""Project the time of a symmetric tree on many machines from costs that were measured on one. It runs no fit."""

from __future__ import annotations

import argparse
import math

from zarrboost.engine.workers.direct.route import _LEAST_HALVED_BYTES

CASES = [(10**7, 1), (10**7, 2), (10**8, 4), (10**9, 8), (10**9, 16), (10**9, 32)]  # rows and machines
_NODE_MB_PER_FEATURE = 255 * 16 / 1e6
_LEAF_MB = 1800 / 1e6  # of Logloss's sums
_MAGNITUDES_MB = 0.1


def level_sizes(options: argparse.Namespace) -> list[float]:
    """Give the MB of each level's histograms: the root's, and then those of the lighter children."""
    nodes = [1, *(2**level for level in range(options.depth - 1))]
    return [count * options.features * _NODE_MB_PER_FEATURE for count in nodes]


def adding_ms(megabytes: float, may_halve: bool, machines: int, options: argparse.Namespace) -> float:
    """Give the time to add one round's sums across the machines."""
    doublings = math.ceil(math.log2(machines))
    moving_ms = megabytes * (options.copy_ms + 8 / options.gigabits)
    if machines <= 2 or megabytes * 1e6 < _LEAST_HALVED_BYTES or not may_halve:
        return doublings * (options.hop_ms + moving_ms)
    # All but a machine's own slice leaves it while halving, and as much reaches the coordinator afterwards.
    return doublings * (options.hop_ms + options.swap_ms) + 2 * (1 - 1 / machines) * moving_ms


def rows_ms(rows: int, machines: int, options: argparse.Namespace) -> float:
    """Give a tree's work on rows, which is all that it would take under linear scaling."""
    sampled = min(options.sample_factor * math.sqrt(rows), rows)
    return (rows * options.row_ns + sampled * options.sampled_row_ns) / (machines * options.cores) / 1e6


def tree_ms(rows: int, machines: int, options: argparse.Namespace) -> float:
    levels = sum(adding_ms(size, not options.tree_only, machines, options) for size in level_sizes(options))
    leaves = adding_ms(2**options.depth * _LEAF_MB, False, machines, options)
    sampling = adding_ms(_MAGNITUDES_MB, False, machines, options) + adding_ms(0, False, machines, options)
    n_rounds = options.depth + 3  # with those that draw the sample, size the last tree's leaves, and solve this one's
    return rows_ms(rows, machines, options) + n_rounds * options.round_ms + sampling + levels + leaves


def rows_for(share: float, machines: int, options: argparse.Namespace) -> int:
    """Give about the fewest rows with which so many machines keep this share of linear scaling."""
    rows = 1000
    while rows_ms(rows, machines, options) < share * tree_ms(rows, machines, options):
        rows = math.ceil(rows * 1.01)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--row-ns", type=float, default=12.7, help="a core's time in a tree for each of all rows")
    parser.add_argument("--sampled-row-ns", type=float, default=114, help="its further time for a sampled row")
    parser.add_argument("--sample-factor", type=float, default=400, help="the sample's rows over the root of all rows")
    parser.add_argument("--round-ms", type=float, default=2.5, help="a round on one machine, with adding its threads")
    parser.add_argument("--hop-ms", type=float, default=0.5, help="a step down the tree of workers, and back up")
    parser.add_argument("--swap-ms", type=float, default=0.35, help="a step of halving, beside its bytes")
    parser.add_argument("--copy-ms", type=float, default=1.0, help="copying and adding a MB")
    parser.add_argument("--gigabits", type=float, default=10, help="the network's speed in each direction")
    parser.add_argument("--cores", type=int, default=16, help="of each machine")
    parser.add_argument("--features", type=int, default=50, help="which set the size of the histograms, and no cost")
    parser.add_argument("--depth", type=int, default=6, help="of the trees")
    parser.add_argument("--tree-only", action="store_true", help="add even large sums up the tree of workers")
    options = parser.parse_args()
    if options.row_ns <= 0:
        parser.error("--row-ns must be above 0")
    print(f"{'Rows':>14} {'Machines':>9} {'A tree, ms':>11} {'Of linear':>10} {'Of linear from one machine':>27}")
    for rows, machines in CASES:
        own = tree_ms(rows, machines, options)
        of_cores = rows_ms(rows, machines, options) / own
        of_one_machine = tree_ms(rows, 1, options) / machines / own
        print(f"{rows:>14,} {machines:>9} {own:>11.0f} {of_cores:>10.0%} {of_one_machine:>27.0%}")
    for machines in 16, 32:
        print(f"{machines} machines keep 85% of linear from {rows_for(0.85, machines, options) / 1e9:.1f} billion rows")


if __name__ == "__main__":
    main()
