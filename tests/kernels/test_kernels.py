"""Each fast routine against a slow, obvious one."""

import math
import zlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from zarrboost.kernels.cpu import (
    exact,
    formulas,
    gains,
    histograms,
    leaves,
    maths,
    newton,
    pointwise,
    records,
    sampling,
    scoring,
    slots,
)
from zarrboost.model.borders import Borders, comparable
from zarrboost.pool.blocks import Block
from zarrboost.pool.cutting import choose_borders
from zarrboost.readers.batch import Batch
from zarrboost.train.growers import noise


def test_exp_and_log_are_as_good_as_libm():
    for x in np.random.default_rng(0).uniform(-700, 700, 2000):
        assert maths.scalar_exp(x) == pytest.approx(math.exp(x), rel=5e-16, abs=0)
        assert maths.scalar_log(math.exp(x / 50)) == pytest.approx(math.log(math.exp(x / 50)), rel=7e-16, abs=0)


@given(st.lists(st.floats(-1e90, 1e90).filter(lambda x: x == 0 or abs(x) > 1e-60), max_size=40))
def test_exact_sums_lose_nothing(values):
    total = exact.zeros()
    terms = np.array(values + [-value for value in values[::2]], np.float64)
    exact.add_weighted(total, terms, np.ones(len(terms), np.float32))
    assert exact.to_float(total) == pytest.approx(float(sum(map(Fraction, terms))), rel=3e-16, abs=0)


def test_exact_sums_hold_ten_billion_terms_and_report_what_is_not_finite():
    total = exact.zeros()
    exact.add_weighted(total, np.array([-(2.0**53 - 1)]), np.ones(1, np.float32))
    assert exact.to_float(total * 10**10) == pytest.approx(-(2.0**53 - 1) * 10**10, rel=3e-16)
    exact.add_weighted(total, np.array([np.inf]), np.ones(1, np.float32))
    assert np.isnan(exact.to_float(total))


@given(st.lists(st.floats(width=32), min_size=1, max_size=300), st.integers(1, 255), st.sampled_from(["Min", "Max"]))
def test_bins_count_the_borders_below(values, count, nan_mode):
    values = np.array(values, np.float32)
    borders = choose_borders(values, count, nan_mode)
    assert len(borders) <= count and np.isfinite(borders).all() and (borders[1:] > borders[:-1]).all()
    bins = np.empty((1, len(values)), np.uint8)
    Batch(len(values), {"x": values}).bin(["x"], Borders([borders], [nan_mode == "Max"]), bins)
    missing = len(borders) if nan_mode == "Max" else 0
    below = (comparable(values)[:, None] > borders).sum(axis=1)
    assert_array_equal(bins[0], np.where(np.isnan(values), missing, below))
    assert missing not in bins[0, ~np.isnan(values)]


def test_every_distinct_value_gets_a_bin_when_there_are_enough_borders():
    values = np.array([-np.inf, -1, 1, np.nextafter(np.float32(1), 2), np.inf], np.float32)
    assert len(set(np.searchsorted(choose_borders(values, 254, None), values))) == len(values)


@pytest.mark.parametrize("lanes", [2, 4, 11])
@pytest.mark.parametrize("size", [2**10, 2**26, 2**28, 2**45], ids=["narrow", "flushed", "mixed", "wide"])
@pytest.mark.parametrize("n_columns", [9, 11])
def test_histograms_equal_add_at(lanes, size, n_columns):
    rng = np.random.default_rng(0)
    n_bins = np.array([2, 256, 7, 30, 255, 255, 255, 255, 3, 90, 5][:n_columns])
    offsets, slot_of_leaf = np.append(0, n_bins.cumsum()), np.array([1, -1, -1, 0], np.int32)
    builder = histograms.HistogramBuilder(2, offsets, lanes)
    expected = np.zeros((2, offsets[-1], lanes), np.int64)
    for n_rows in [500, 1, 0, 700] * 4 + [120_000]:  # the last has more than a tile
        bins = rng.integers(n_bins[:, None], size=(n_columns, n_rows)).astype(np.uint8)
        leaf, sampled = rng.integers(4, size=n_rows).astype(np.uint16), rng.random(n_rows) < 0.8
        terms = rng.integers(-size, size // 4, size=(lanes, n_rows)).astype(np.float32)
        terms[-1] = np.abs(terms[-1])
        builder.add(bins[:6], bins[6:], leaf, terms.T[sampled], np.flatnonzero(sampled).astype(np.uint32), slot_of_leaf)
        rows = sampled & (slot_of_leaf[leaf] >= 0)
        for column in range(n_columns):
            cells = offsets[column] + bins[column, rows].astype(int)
            np.add.at(expected, (slot_of_leaf[leaf[rows]], cells), terms[:, rows].T.astype(np.int64))
    assert_array_equal(builder.finish(), expected)


@pytest.mark.parametrize("size", [100, 2**22, 2**30 + 2**20, 2**40])
@pytest.mark.parametrize("n_columns", [1, 7, 8, 21, 64, 83, 150])
@pytest.mark.parametrize("few_blocks", [False, True])
def test_histograms_from_records_equal_those_from_columns(size, n_columns, few_blocks):
    rng = np.random.default_rng(0)
    n_bins = np.resize([256] if n_columns in (7, 8, 64) else [255, 2, 7, 30, 255, 3, 90], n_columns)
    offsets = np.append(0, n_bins.cumsum())
    layout = records.Layout.of(0, 0, offsets)
    for slot_of_leaf in np.zeros(1, np.int32), np.array([1, -1, -1, 0, 2], np.int32):
        n_slots = slot_of_leaf.max() + 1
        builder = records.RecordsBuilder(n_slots, layout, offsets[-1], 2, few_blocks)
        expected = histograms.HistogramBuilder(n_slots, offsets, 2)
        for n_rows in 500, 1, 0, 20_000:  # the last has several tiles in a slot
            bins = rng.integers(n_bins[:, None], size=(n_columns, n_rows)).astype(np.uint8)
            leaf = rng.integers(min(len(slot_of_leaf), 4), size=n_rows).astype(np.uint16)  # the last slot stays empty
            sampled = np.flatnonzero(rng.random(n_rows) < 0.8).astype(np.uint32)
            terms = rng.integers([-size, 0], [size // 4, size], size=(n_rows, 2)).astype(np.float32)
            terms[rng.random(n_rows) < 0.999] //= max(size >> 20, 1)  # so that large terms are few
            by_row = np.zeros((n_rows + records.SPARE_RECORDS, records.record_bytes([layout])), np.uint8)
            block = np.array([by_row.ctypes.data, 0, 0, 0, bins.ctypes.data, 0, n_rows, n_columns, by_row.shape[1], 2])
            records.write_records(block, layout, np.empty(64, np.int64))
            builder.add_leaves(block, leaf, terms, sampled, slot_of_leaf)
            expected.add(bins, bins[:0], leaf, terms, sampled, slot_of_leaf)
        assert_array_equal(builder.finish(), expected.finish())


@pytest.mark.parametrize("n_leaves", [1, 2, 40, 256, 257, 4096])
def test_rows_are_sorted_by_slot(n_leaves):
    rng = np.random.default_rng(0)
    slot_of_leaf = np.maximum(rng.permutation(n_leaves) - n_leaves // 2, -1).astype(np.int32)
    n_slots = slot_of_leaf.max() + 1
    for n_rows in 0, 7, 9, 5003:
        leaf, sampled = rng.integers(n_leaves, size=n_rows), np.flatnonzero(rng.random(n_rows) < 0.8)
        terms, slot = rng.integers(2**64, size=len(sampled), dtype=np.uint64), slot_of_leaf[leaf[sampled]]
        found = slots.sort_by_slot(leaf.astype(np.uint16), terms, sampled.astype(np.uint32), slot_of_leaf, n_slots)
        order = np.argsort(slot, kind="stable")[np.count_nonzero(slot < 0) :]
        ranges = np.searchsorted(slot[order], np.arange(n_slots)[:, None] + [0, 1])
        for array, expected in zip(found, (sampled[order], terms[order], ranges), strict=True):
            assert_array_equal(array, expected)


def scores_of(histogram, one_hot=False, cosine=True, noise_scale=0.0, kind="Gumbel", stream=0):
    offsets, kinds = np.array([0, histogram.shape[1]]), np.array([int(one_hot)])
    no_parents = np.zeros((0, 0, 0), np.int64), np.zeros(0, bool)
    column = offsets, kinds, np.zeros(1, int)
    sums, _ = gains.sum_gains(histogram, *no_parents, *column, 3.0)
    noisy = noise_scale, noise.quantiles(kind), stream
    return scoring.best_split(sums, offsets, np.ones(1), np.ones(1), 0.0, 0, 1.0, cosine, *noisy)


@pytest.mark.parametrize("lanes", [2, 4])
@pytest.mark.parametrize("cosine", [True, False])
@pytest.mark.parametrize("one_hot", [True, False])
def test_scores_equal_trying_every_split(lanes, cosine, one_hot):
    histogram = np.random.default_rng(1).integers(-50, 50, size=(4, 9, lanes))
    histogram[..., -1] = np.abs(histogram[..., -1]) + 1

    def score(split):
        side = np.arange(9) == split if one_hot else np.arange(9) > split
        sums = np.concatenate([histogram[:, side].sum(axis=1), histogram[:, ~side].sum(axis=1)])
        gradient, weight = sums[:, :-1], sums[:, -1:]
        value = gradient / (weight + 3)
        return (value * gradient).sum() / (np.sqrt((value**2 * weight).sum()) if cosine else 1)

    expected = [score(split) for split in range(8)]
    best = pytest.approx(max(expected))
    assert scores_of(histogram, one_hot, cosine) == (best, 0, np.argmax(expected), best)


@pytest.mark.parametrize(
    ("kind", "mean", "deviation", "checksum"),
    [("NormalWithModelSizeDecrease", 0, 1, 3366578652), ("Gumbel", -0.5772, 1.2825, 2121487512)],
)
def test_noise_has_its_distribution_and_the_same_bits_everywhere(kind, mean, deviation, checksum):
    flat = np.zeros((1, 5, 2), np.int64)
    drawn = np.array([scores_of(flat, noise_scale=2.0, kind=kind, stream=stream)[0] for stream in range(4000)]) / 2
    assert (drawn.mean(), drawn.std()) == (pytest.approx(mean, abs=0.06), pytest.approx(deviation, abs=0.06))
    assert zlib.crc32(noise.quantiles(kind).astype("<f8").tobytes()) == checksum


def drawn(gradient, weight, **settings):
    """Each row's terms, which are zero if it is not sampled, and the counts of the magnitudes."""
    n_rows, counts = len(gradient), np.zeros(sampling.N_MAGNITUDES, np.int64)
    terms, sampled, out = np.empty((n_rows, 2), np.float32), np.empty(n_rows, np.uint32), np.zeros((n_rows, 2))
    rows = np.zeros((1, n_rows)), np.float32([gradient]), np.full(n_rows, weight, np.float32)
    drawing = sampling.Sampling(0, **settings)
    count, _ = sampling.draw_terms(formulas.Squared(), *rows, 0, Block.places, drawing, counts, terms, sampled, False)
    out[sampled[:count]] = terms[:count]
    return out, counts


def test_bootstraps_sample_their_share_without_bias():
    gradient = np.random.default_rng(0).lognormal(size=200_000)

    def weights(kind, setting):
        return drawn(gradient, 1, kind=kind, setting=setting, regularizer=0.1, weight_scale=2.0**40)[0][:, 1] / 2**40

    magnitudes = sampling.read_magnitudes(drawn(gradient, 1)[1], 200_000)
    threshold = sampling.mvs_threshold(*magnitudes, 0.1, 200_000.0, 60_000.0)
    mvs, exponential = weights(sampling.MVS, threshold), weights(sampling.BAYESIAN, 1.0)
    assert ((mvs > 0).mean(), mvs.mean()) == pytest.approx((0.3, 1), abs=0.01)
    assert weights(sampling.BERNOULLI, 0.66).mean() == pytest.approx(0.66, abs=0.01)
    assert (exponential.mean(), np.median(exponential)) == pytest.approx((1, math.log(2)), abs=0.01)
    assert_allclose(weights(sampling.BAYESIAN, 2.0), exponential**2, rtol=1e-6, atol=1e-11)


def test_rounding_is_unbiased():
    terms, _ = drawn(np.full(100_000, -0.3), 1, kind=sampling.ALL_ROWS, weight_scale=0.1)
    assert_array_equal(terms, np.round(terms))
    assert_allclose(terms.mean(axis=0), [-0.3, 0.1], atol=0.005)


@pytest.mark.parametrize(("spread", "n_weights"), [(1, 4), (40, 4), (1, 2)])
def test_leaf_sums_are_exact(spread, n_weights):
    rng, n_rows = np.random.default_rng(0), exact.TALLY_ROWS + 777
    gradient, hessian = rng.normal(size=(2, 1, n_rows)) * 10 ** rng.uniform(-spread, spread * np.linspace(0, 1, n_rows))
    weight = rng.choice(np.linspace(0, 1, n_weights, dtype=np.float32), n_rows)
    leaf = rng.integers(3, size=n_rows).astype(np.uint16)
    sums, no_extra = exact.zeros(2, 2, 3), np.zeros(0, np.int64)
    leaves.add_leaf_sums(formulas.Given(gradient, hessian), gradient, weight[None], weight, leaf, sums, no_extra, 1.0)
    terms = gradient[0] * weight, hessian[0] * weight, weight, weight > 0
    expected = [[math.fsum(own[leaf == cell]) for cell in range(3)] for own in terms]
    assert_allclose(exact.to_float(sums).reshape(4, 3), expected, rtol=3e-16)


def test_class_products_complete_the_hessian():
    rng, products = np.random.default_rng(0), np.zeros(leaves.products_shape(1, 5), np.int64)
    scores, label, sums = rng.normal(size=(5, 700)), np.float32(rng.integers(5, size=(1, 700))), exact.zeros(6, 2, 1)
    rows = scores, label, np.ones(700, np.float32), np.zeros(700, np.uint16)
    leaves.add_leaf_sums(formulas.Softmax(), *rows, sums, products, 2.0**40)
    gradient, diagonal = exact.to_float(sums)[:5].transpose(1, 2, 0).copy()
    p = np.exp(scores) / np.exp(scores).sum(axis=0)
    expected = np.linalg.solve(np.diag(p.sum(axis=1) + 3) - p @ p.T, gradient[0])
    assert_allclose(newton.solve_classes(gradient, diagonal, products, 2.0**-40, 3.0)[0], expected, rtol=1e-6)


@pytest.mark.parametrize("shift", [-2.0, 0.01, 3.0])
def test_the_logistic_summary_predicts_a_pass_over_the_rows(shift):
    rng, formula = np.random.default_rng(0), formulas.Logistic(1.0)
    scores, label = rng.normal(-2, 3, size=(1, 5000)), rng.integers(2, size=(1, 5000)).astype(np.float32)

    def measure(scores):
        sums, buckets = exact.zeros(2, 2, 1), np.zeros((1, 1, leaves.SCORE_BUCKETS, 2), np.int64)
        rows = scores, label, np.ones(5000, np.float32), np.zeros(5000, np.uint16)
        leaves.add_leaf_sums(formula, *rows, sums, buckets, 2.0**40)
        return exact.to_float(sums)[0, :, None], buckets, pointwise.row_values(formula, scores, label).sum()

    (before, buckets, loss), (after, _, new_loss) = measure(scores), measure(scores + shift)
    gradient, hessian, change = newton.shift_logistic(*before, *newton.read_buckets(buckets), np.array([[shift]]))
    assert gradient - before[0] == pytest.approx(after[0] - before[0], rel=0.005)
    assert hessian == pytest.approx(after[1], rel=0.005)
    assert change == pytest.approx(new_loss - loss, rel=0.005)
