"""The kernels that work on summaries, samples and keys, which lie in the host's memory whichever device has the rows.

With `devices`, which has the kernels that work on rows, this is all that the trainer sees of any backend.
"""

from zarrboost.kernels.cpu import exact, maths, transforms
from zarrboost.kernels.cpu.digests import digest
from zarrboost.kernels.cpu.features.cutting import choose_cuts, distinct_values
from zarrboost.kernels.cpu.features.keys import index_keys, level_codes
from zarrboost.kernels.cpu.features.pairs import gain_of_bins, gradients_at
from zarrboost.kernels.cpu.features.statistics import add_moments, encode_history, list_ranks, note_ranks
from zarrboost.kernels.cpu.growth.trees import expect_node_growth
from zarrboost.kernels.cpu.jit import on_compiling
from zarrboost.kernels.cpu.losses import newton
from zarrboost.kernels.cpu.losses.sampling import magnitude_sums, mean_norm, mvs_threshold, read_magnitudes
from zarrboost.kernels.cpu.partition.split_tables import list_levels, make_monotone, number_leaves
from zarrboost.kernels.cpu.split.levels import first_redundant_split, lighter_children

__all__ = [
    "add_moments",
    "choose_cuts",
    "digest",
    "distinct_values",
    "encode_history",
    "exact",
    "expect_node_growth",
    "first_redundant_split",
    "gain_of_bins",
    "gradients_at",
    "index_keys",
    "level_codes",
    "lighter_children",
    "list_levels",
    "list_ranks",
    "magnitude_sums",
    "make_monotone",
    "maths",
    "mean_norm",
    "mvs_threshold",
    "newton",
    "note_ranks",
    "number_leaves",
    "on_compiling",
    "read_magnitudes",
    "transforms",
]
