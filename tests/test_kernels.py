"""Each fast routine against a slow, obvious one."""

import math
import zlib
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from zarrboost.kernels.cpu import derivatives, exact, histograms, leaves, maths, sampling, scoring
from zarrboost.model.borders import Borders, choose_borders
from zarrboost.train import noise
from zarrboost.train.categories.scheme import joint_bins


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
    assert len(borders) <= count and np.isfinite(borders).all() and (np.diff(borders.astype(float)) > 0).all()
    bins = np.empty((1, len(values)), np.uint8)
    Borders([borders], [nan_mode == "Max"]).bin(values[:, None], np.array([0]), bins)
    missing = len(borders) if nan_mode == "Max" else 0
    assert_array_equal(bins[0], np.where(np.isnan(values), missing, (values[:, None] > borders).sum(axis=1)))


def test_every_distinct_value_gets_a_bin_when_there_are_enough_borders():
    values = np.array([-np.inf, -1, 1, np.nextafter(np.float32(1), 2), np.inf], np.float32)
    assert len(set(np.searchsorted(choose_borders(values, 254, None), values))) == len(values)


@pytest.mark.parametrize("lanes", [2, 4, 11])
@pytest.mark.parametrize("size", [2**10, 2**23, 2**45], ids=["narrow", "flushed", "wide"])
def test_histograms_equal_add_at(lanes, size):
    rng = np.random.default_rng(0)
    n_bins = np.array([2, 256, 7, 30, 255, 3])
    offsets, slot_of_leaf = np.append(0, n_bins.cumsum()), np.array([1, -1, -1, 0], np.int32)
    builder = histograms.HistogramBuilder(2, offsets, lanes)
    expected = np.zeros((2, offsets[-1], lanes), np.int64)
    for n_rows in [500, 1, 0, 700] * 4:
        bins = rng.integers(n_bins[:, None], size=(6, n_rows)).astype(np.uint8)
        leaf, sampled = rng.integers(4, size=n_rows).astype(np.uint16), rng.random(n_rows) < 0.8
        terms = rng.integers(-size, size // 4, size=(lanes, n_rows)).astype(np.float32)
        terms[-1] = np.abs(terms[-1])
        builder.add(bins, leaf, terms.T.copy(), np.flatnonzero(sampled).astype(np.uint32), slot_of_leaf)
        rows = sampled & (slot_of_leaf[leaf] >= 0)
        for column in range(6):
            cells = offsets[column] + bins[column, rows].astype(int)
            np.add.at(expected, (slot_of_leaf[leaf[rows]], cells), terms[:, rows].T.astype(np.int64))
    assert_array_equal(builder.finish(), expected)


def scores_of(histogram, one_hot=False, cosine=True, noise_scale=0.0, kind="Gumbel", stream=0):
    column = np.array([0, histogram.shape[1]]), np.array([int(one_hot)]), np.zeros(1, int), np.ones(1), joint_bins(), 0
    return scoring.best_split(histogram, *column, 3.0, 1.0, cosine, noise_scale, noise.quantiles(kind), stream)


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
    assert scores_of(histogram, one_hot, cosine) == (pytest.approx(max(expected)), 0, -1, np.argmax(expected))


@pytest.mark.parametrize(
    ("kind", "mean", "deviation", "checksum"),
    [("NormalWithModelSizeDecrease", 0, 1, 3366578652), ("Gumbel", -0.5772, 1.2825, 2121487512)],
)
def test_noise_has_its_distribution_and_the_same_bits_everywhere(kind, mean, deviation, checksum):
    flat = np.zeros((1, 5, 2), np.int64)
    drawn = np.array([scores_of(flat, noise_scale=2.0, kind=kind, stream=stream)[0] for stream in range(4000)]) / 2
    assert (drawn.mean(), drawn.std()) == (pytest.approx(mean, abs=0.06), pytest.approx(deviation, abs=0.06))
    assert zlib.crc32(noise.quantiles(kind).astype("<f8").tobytes()) == checksum


def test_bootstraps_sample_their_share_without_bias():
    squares = np.random.default_rng(0).lognormal(size=200_000) ** 2
    counts, ones = np.zeros(sampling.N_MAGNITUDES, np.int64), np.ones(len(squares), np.float32)
    sampling.count_magnitudes(counts, squares)
    threshold = sampling.mvs_threshold(*sampling.read_magnitudes(counts), 0.1, 200_000.0, 60_000.0)
    uniform = sampling.uniforms(7, 0, len(squares))[0]
    mvs = sampling.bootstrap(sampling.MVS, threshold, 0.1, squares, ones, uniform)
    assert ((mvs > 0).mean(), mvs.mean()) == pytest.approx((0.3, 1), abs=0.01)
    assert sampling.bootstrap(sampling.BERNOULLI, 0.66, 0.0, squares, ones, uniform).mean() == pytest.approx(
        0.66, abs=0.01
    )
    bayesian = sampling.bootstrap(sampling.BAYESIAN, 2.0, 0.0, squares, ones, uniform)
    assert_allclose(bayesian, np.log(uniform.astype(float)) ** 2, rtol=1e-12)


def test_rounding_is_unbiased():
    terms = np.empty((100_000, 2), np.float32)
    sampling.round_terms(
        np.full((1, 100_000), -0.3), np.ones(100_000), sampling.uniforms(1, 0, 100_000), 1.0, 0.1, terms
    )
    assert_array_equal(terms, np.round(terms))
    assert_allclose(terms.mean(axis=0), [-0.3, 0.1], atol=0.005)


@pytest.mark.parametrize("shift", [-2.0, 0.01, 3.0])
def test_the_logistic_summary_predicts_a_pass_over_the_rows(shift):
    rng = np.random.default_rng(0)
    scores, label = rng.normal(-2, 3, size=(1, 5000)), rng.integers(2, size=(1, 5000)).astype(np.float32)
    before, after = (derivatives.logistic_derivatives(scores + move, label) for move in (0, shift))
    buckets = np.zeros((1, 1, leaves.SCORE_BUCKETS, 2), np.int64)
    leaves.add_hessian_by_score(
        buckets, np.zeros(5000, np.uint16), scores, before[1], np.ones(5000, np.float32), 2.0**40
    )
    sums = [values.sum(keepdims=True) for values in before]
    gradient, hessian, change = leaves.shift_logistic(*sums, *leaves.read_buckets(buckets), np.array([[shift]]))
    assert gradient - sums[0] == pytest.approx(after[0].sum() - sums[0], rel=0.005)
    assert hessian == pytest.approx(after[1].sum(), rel=0.005)
    losses = [derivatives.logistic_loss(scores + move, label).sum() for move in (0, shift)]
    assert change == pytest.approx(losses[1] - losses[0], rel=0.005)
