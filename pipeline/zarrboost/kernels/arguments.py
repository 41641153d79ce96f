"""The records and constants that kernels take and give, which are the same on every device."""

from __future__ import annotations

from typing import NamedTuple

from zarrboost.arrays import Array

# A column is split above a bin, at one bin, or by any set of its bins.
ORDERED, ONE_HOT, SET = range(3)
# A split's variant says which rows go right: those above its threshold, the same with the missing values on the other
# side, a set of levels, or the level at its threshold. The numbers are those in checkpoints.
PLAIN, SIDED, LEVELS, ONE_LEVEL = -1, 3, 4, 5
SET_BYTES = 32  # of a split's members, which have a bit for each bin, the lowest first

# A split table lists a tree's splits in the order in which they were made, each as these int32 fields. The root has
# the node id 0, and the children of split s have 2s + 1 and 2s + 2. MEMBERS is a row of the tree's sets, or -1.
NODE, COLUMN, THRESHOLD, VARIANT, MEMBERS, N_SPLIT_FIELDS = range(6)

NO_ROWS, ALL_ROWS, BERNOULLI, BAYESIAN, MVS = range(5)  # the kinds of sampling
N_MAGNITUDES = 768 * 16  # buckets in which squared gradients are counted: 16 for each power of two
N_HESSIANS = 768  # further buckets, of one power each, for the weighted Hessians where histograms have them
COUNT_UNIT = 16  # for which one row stands in those buckets, where they are estimated from a sample
SCORE_BUCKETS = 64  # in which a leaf of Logloss sums its rows
RANKS = 1 << 62  # the hashed ranks of rows, by which a table chooses its keys, are below this


class Sampling(NamedTuple):
    """How one tree samples its rows, and scales their gradients to integers.

    A row's *channels* are its gradients, its Hessian, and then what any limits on a leaf need. Unless the tree is
    `newton`, the weight stands in for that Hessian.
    """

    order: int  # of the rows, whose statistics and scores the search uses
    kind: int = NO_ROWS
    stream: int = 0
    setting: float = 1.0  # the share of rows, the temperature, or MVS's threshold
    regularizer: float = 0.0
    gradient_scale: float = 1.0
    weight_scale: float = 1.0
    hessian_scale: float = 1.0
    newton: bool = False  # whether the Hessian is the mean of those of the dimensions
    hessian_channel: int = 0  # for that mean without the bootstrap, or 0 for none
    count_channel: int = 0  # with either of these two, a row that is not drawn is listed too, with zeros in the others
    grouped: bool = False  # whether the rows are to be grouped by node, in which case many channels stay in place

    @property
    def n_counts(self) -> int:
        """The number of buckets in which the sizes of the derivatives are counted."""
        return N_MAGNITUDES + N_HESSIANS * bool(self.newton or self.hessian_channel)


class SplitParams(NamedTuple):
    """What a tree's splits are judged by. Sums, penalties and gains are in the fixed point of its histograms."""

    # By column
    kinds: Array
    directions: Array  # of monotone constraints
    missing: Array  # the bin of missing values, where a split chooses their side, or else -1
    factors: Array  # on the score, and zero for a column that is not on offer
    weights: Array  # on the gain
    lists: Array  # the interaction constraints that have the column, as bits

    # The channels, as `Sampling` has them
    dimensions: int  # and so the channel of the Hessian sum
    hessian_channel: int
    count_channel: int

    # The gain
    l2: float
    l1: float
    cosine: bool
    monotone: bool  # whether any column has a direction
    unit: float  # which turns a gain back into real units
    least_hessian: int
    least_rows: int
    least_gain: float
    significant_gain: float  # which splits need once a tree has those that its `Pace` leaves untested

    # Sets of levels
    smoothing: float  # the Hessian sum that draws a level's mean toward its node's
    chance_gain: float  # what each level would add to a set's gain by chance

    # Random choices
    noise_scale: float  # in real units
    gumbel: bool  # or else the noise is normal
    column_share: float  # that is offered to each node
    stream: int


class Level(NamedTuple):
    """What is known of a symmetric tree when its next level is scored."""

    reached: float  # the score of the level before, or 0 if no column has a weight of its own
    built_right: Array  # by parent, which of its children the round built; empty if it built all


class LevelSplit(NamedTuple):
    """The best split for a whole level."""

    rank: float
    score: float  # without noise
    hessians: Array  # the Hessian sum of each leaf after the split
    column: int
    threshold: int
    variant: int
    members: bytes = b""  # for SIDED and LEVELS


class Pace(NamedTuple):
    """How a tree grows node by node. A *wave* splits its best leaves together, and these are the limits on a wave."""

    most_splits: int  # in the whole tree
    depth: int
    of_grown: float  # the largest share of the leaves so far
    of_left: float  # the largest share of the splits to come
    least: int  # the splits that it may have in spite of that last share


class Nodes(NamedTuple):
    """The splits of some trees. Each asks whether a row's byte in its column is above its threshold, or in its set."""

    columns: Array
    thresholds: Array
    sets: Array  # a row of `members`, or -1
    members: Array  # (sets, SET_BYTES)
    children: Array  # (splits, 2): zeros for a symmetric tree, and otherwise as `Tree` has them
    starts: Array  # of each tree's splits, and then their number


class BlockArrays(NamedTuple):
    """What a block keeps so that its histograms can be built a node at a time."""

    bins: Array  # (columns, rows)
    derived: Array  # the fit's own columns, which follow those
    by_rows: Array  # the row-major bins, (rows + SPARE_ROWS, row bytes)
    gradients: Array  # quantized, (rows, channels)
    sampled: Array  # the numbers of the sampled rows, with those of each node together
    ranges: Array  # (node ids, 2): where each node's rows lie among them
