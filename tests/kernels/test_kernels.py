"""Each fast routine against a slow, obvious one."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from zarrboost.arrays import read_only
from zarrboost.kernels import arguments, layouts
from zarrboost.kernels.arguments import Nodes
from zarrboost.kernels.cpu import exact, maths
from zarrboost.kernels.cpu.losses import formulas, leaves, newton, pointwise, sampling
from zarrboost.kernels.cpu.partition import routing, selecting, split_tables
from zarrboost.model.borders import Borders, comparable
from zarrboost.pool.cutting import choose_borders
from zarrboost.pool.rows.blocks import Block
from zarrboost.readers.batch import Batch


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


def drawn(gradient, weight, **settings):
    """Each row's terms, which are zero if it is not sampled, and the counts of the magnitudes."""
    n_rows, counts = len(gradient), np.zeros(arguments.N_MAGNITUDES, np.int64)
    terms, sampled, out = np.empty((n_rows, 2), np.float32), np.empty(n_rows, np.uint32), np.zeros((n_rows, 2))
    rows = np.zeros((1, n_rows)), np.float32([gradient]), np.full(n_rows, weight, np.float32)
    drawing = arguments.Sampling(0, **settings)
    count, _ = sampling.quantize_gradients(
        formulas.Squared(), *rows, 0, Block.row_offsets, drawing, counts, terms, sampled, False
    )
    out[sampled[:count]] = terms[:count]
    return out, counts


def test_bootstraps_sample_their_share_without_bias():
    gradient = np.random.default_rng(0).lognormal(size=200_000)

    def weights(kind, setting):
        return drawn(gradient, 1, kind=kind, setting=setting, regularizer=0.1, weight_scale=2.0**40)[0][:, 1] / 2**40

    magnitudes = sampling.read_magnitudes(drawn(gradient, 1)[1], 200_000)
    threshold = sampling.mvs_threshold(*magnitudes, 0.1, 200_000.0, 60_000.0)
    mvs, exponential = weights(arguments.MVS, threshold), weights(arguments.BAYESIAN, 1.0)
    assert ((mvs > 0).mean(), mvs.mean()) == pytest.approx((0.3, 1), abs=0.01)
    assert weights(arguments.BERNOULLI, 0.66).mean() == pytest.approx(0.66, abs=0.01)
    assert (exponential.mean(), np.median(exponential)) == pytest.approx((1, math.log(2)), abs=0.01)
    assert_allclose(weights(arguments.BAYESIAN, 2.0), exponential**2, rtol=1e-6, atol=1e-11)


@pytest.mark.parametrize("n_splits", [1, 2, 30, 255])
def test_selecting_finds_the_leaves_that_walking_does(n_splits):
    rng = np.random.default_rng(n_splits)
    open_nodes, splits = [0], np.zeros((n_splits, 5), np.int32)
    for split in range(n_splits):
        splits[split, 0] = open_nodes.pop(rng.integers(len(open_nodes)))
        open_nodes += [2 * split + 1, 2 * split + 2]
    nodes = Nodes(
        columns=rng.integers(7, size=n_splits),
        thresholds=rng.choice([0, 1, 90, 127, 128, 170, 254], n_splits).astype(np.uint8),
        sets=rng.integers(-5, 5, size=n_splits).clip(-1).astype(np.int32),
        members=rng.integers(256, size=(5, 32), dtype=np.uint8),
        children=split_tables.number_leaves(splits)[0],
        starts=np.array([0, n_splits]),
    )
    if not selecting.suits(nodes):
        pytest.skip("this processor always walks")
    bins, derived = (read_only(rng.integers(256, size=(count, 9001), dtype=np.uint8)) for count in (4, 3))
    selected, walked = np.full((2, 9001), routing.UNKNOWN, np.uint16)
    selecting.select_leaves(selected, bins, derived, nodes)
    routing.walk_unknown(walked, bins, derived, nodes)
    assert_array_equal(selected, walked)


def test_rounding_is_unbiased():
    terms, _ = drawn(np.full(100_000, -0.3), 1, kind=arguments.ALL_ROWS, weight_scale=0.1)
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
    rng, products = np.random.default_rng(0), np.zeros(layouts.products_shape(1, 5), np.int64)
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
