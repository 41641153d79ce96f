"""The best split of a level and of a node, against trying every split."""

import itertools
import zlib

import numpy as np
import pytest

from zarrboost.kernels.arguments import LEVELS, ONE_HOT, ONE_LEVEL, ORDERED, SET, SIDED, Level, Pace, SplitParams
from zarrboost.kernels.cpu.growth.trees import NodeGrowth
from zarrboost.kernels.cpu.split import levels
from zarrboost.kernels.layouts import Group
from zarrboost.kernels.noise import noise_quantiles
from zarrboost.train.binned_tree import BinnedSplit

PLAIN_PARAMS = SplitParams(
    kinds=np.array([ORDERED]),
    directions=np.zeros(1, np.int64),
    missing=np.array([-1]),
    factors=np.ones(1),
    weights=np.ones(1),
    lists=np.zeros((1, 0), np.uint64),
    dimensions=1,
    hessian_channel=0,
    count_channel=0,
    l2=3.0,
    l1=0.0,
    cosine=False,
    monotone=False,
    unit=1.0,
    least_hessian=0,
    least_rows=1,
    least_gain=0.0,
    significant_gain=-np.inf,
    smoothing=0.0,
    chance_gain=0.0,
    noise_scale=0.0,
    gumbel=False,
    column_share=1.0,
    stream=0,
)


def params_for(histogram, kind=ORDERED, missing=-1, **more):
    dimensions = histogram.shape[-1] - 1
    return PLAIN_PARAMS._replace(kinds=np.array([kind]), missing=np.array([missing]), dimensions=dimensions, **more)


def random_histogram(n_leaves, n_bins, n_channels, seed=1):
    histogram = np.random.default_rng(seed).integers(-5000, 5000, size=(n_leaves, n_bins, n_channels))
    histogram[..., -1] = np.abs(histogram[..., -1]) + 1
    return histogram


def best_of_level(histogram, params):
    group = Group(0, 0, np.array([0, histogram.shape[1]]))
    return levels.best_split(histogram, None, group, params, Level(0.0, np.zeros(0, bool)))


def best_of_node(histogram, params):
    """Give the column, the threshold, the variant and the members."""
    group = Group(0, 0, np.array([0, histogram.shape[1]]))
    growth = NodeGrowth(Pace(1, 1, 1.0, 1.0, 1), [group], histogram.shape[2], 0, 0)
    growth.start_tree(params, 100.0)
    growth.score(histogram, np.zeros(1, np.int64), group)
    growth.plan_wave(has_team=False)
    [split], members = growth.split_table(with_wave=True)
    return *split[1:4].tolist(), members.tobytes()


def goes_right(n_bins, *split):
    split, bins = BinnedSplit(*split), np.arange(n_bins)
    return (cut.low <= bins) & (bins <= cut.high) if (cut := split.cut) else split.goes_right()[:n_bins]


def score(histogram, side, cosine=False):
    sums = np.concatenate([histogram[:, side].sum(axis=1), histogram[:, ~side].sum(axis=1)])
    gradient, hessian = sums[:, :-1], sums[:, -1:]
    value = gradient / (hessian + 3)
    return (value * gradient).sum() / (np.sqrt((value**2 * hessian).sum()) if cosine else 1)


def all_sides(n_bins, kind, missing):
    bins = np.arange(n_bins)
    sides = [bins == split if kind == ONE_HOT else bins > split for split in range(n_bins - 1)]
    return sides + [side ^ (bins == missing) for side in sides if missing >= 0]


@pytest.mark.parametrize(("n_leaves", "n_channels"), [(1, 2), (1, 4), (4, 2), (4, 4)])
@pytest.mark.parametrize("cosine", [True, False])
@pytest.mark.parametrize(("kind", "missing"), [(ORDERED, -1), (ONE_HOT, -1), (ORDERED, 0), (ORDERED, 8)])
def test_scores_equal_trying_every_split(n_leaves, n_channels, cosine, kind, missing):
    variants = set()
    for seed in range(20):
        histogram = random_histogram(n_leaves, 9, n_channels, seed)
        params = params_for(histogram, kind, missing, cosine=cosine)
        expected = max(all_sides(9, kind, missing), key=lambda side: score(histogram, side, cosine))
        best = best_of_level(histogram, params)
        assert best.rank == best.score == pytest.approx(score(histogram, expected, cosine))
        side, hessians = goes_right(9, *best[3:]), histogram[..., -1]
        assert side.tolist() in (expected.tolist(), (~expected).tolist())
        assert best.hessians.tolist() == [*hessians[:, ~side].sum(axis=1), *hessians[:, side].sum(axis=1)]
        if n_leaves == 1:
            assert score(histogram, goes_right(9, *best_of_node(histogram, params)), cosine) == pytest.approx(
                best.score
            )
        variants.add(best.variant)
    assert (SIDED in variants) == (missing >= 0)


@pytest.mark.parametrize("seed", range(12))
def test_a_level_and_a_node_find_the_best_of_all_sets(seed):
    histogram = random_histogram(1, 8, 2, seed)
    histogram[0, seed % 8] = 0
    params, hessians = params_for(histogram, SET), histogram[0, :, 1]
    expected = max(score(histogram, np.array(side)) for side in itertools.product([False, True], repeat=8))
    best = best_of_level(histogram, params)
    side = goes_right(8, *best[3:])
    assert best.variant == LEVELS and best[3:] == best_of_node(histogram, params)
    assert best.score == pytest.approx(expected) == score(histogram, side)
    assert best.hessians.tolist() == [hessians[~side].sum(), hessians[side].sum()]
    assert not side[-1] and hessians[side == side[seed % 8]].sum() >= hessians.sum() / 2


def test_chance_is_charged_to_a_set_and_not_to_the_heaviest_level():
    histogram = random_histogram(1, 30, 2) // 10 + [0, 300]
    histogram[0, 11] = 4000, 20_000
    free, charged = (params_for(histogram, SET, chance_gain=charge) for charge in (0.0, 500.0))
    assert best_of_level(histogram, free).variant == best_of_node(histogram, free)[2] == LEVELS
    assert best_of_level(histogram, charged)[3:6] == best_of_node(histogram, charged)[:3] == (0, 11, ONE_LEVEL)


@pytest.mark.parametrize(
    ("gumbel", "mean", "deviation", "checksum"), [(False, 0, 1, 3366578652), (True, -0.5772, 1.2825, 2121487512)]
)
def test_noise_has_its_distribution_and_the_same_bits_everywhere(gumbel, mean, deviation, checksum):
    flat, params = np.zeros((1, 5, 2), np.int64), PLAIN_PARAMS._replace(noise_scale=2.0, gumbel=gumbel)
    drawn = np.array([best_of_level(flat, params._replace(stream=stream)).rank for stream in range(4000)]) / 2
    assert (drawn.mean(), drawn.std()) == (pytest.approx(mean, abs=0.06), pytest.approx(deviation, abs=0.06))
    assert zlib.crc32(noise_quantiles(gumbel).astype("<f8").tobytes()) == checksum
