"""A symmetric tree that is grown in one call is the one that rounds would grow."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from support import fitted, raw, table
from zarrboost.kernels.cpu import descent


@pytest.fixture
def n_cuts(monkeypatch):
    """That each call finds."""
    counts, descend = [], descent.descend

    def counting(*given):
        cuts, weights = descend(*given)
        counts.append(len(cuts))
        return cuts, weights

    monkeypatch.setattr(descent, "descend", counting)
    return counts


@pytest.mark.parametrize(
    ("loss", "names", "more"),
    [
        ("RMSE", None, {"rsm": 0.6, "colsample_bytree": 0.8, "monotone_constraints": {"f0": -1}}),
        ("RMSE", None, {"feature_weights": {"f0": 0.2, "f3": 3, "a": 0.7}}),
        ("RMSE", None, {"learning_rate": 1e-3, "depth": 1, "score_function": "L2"}),
        ("RMSE", None, {"learning_rate": 30, "iterations": 4}),  # whose gradients outgrow their prediction
        ("Logloss", None, {"depth": 7, "random_score_type": "Gumbel", "score_function": "NewtonL2"}),
        ("Logloss", ["f4", "c"], {"depth": 8}),  # so few values that cuts become redundant
    ],
)
def test_a_tree_that_is_grown_in_one_call(loss, names, more, n_cuts, request):
    frame = table(loss, categories=True)
    frame = frame[[*names, "y", "w"]] if names else frame.drop(columns="b")
    fit = functools.partial(fitted, loss, frame, one_hot_max_size=12, eval_fraction=0.2, use_best_model=False, **more)
    expected = fit()
    assert not n_cuts
    request.getfixturevalue("with_records")
    model = fit()
    assert np.count_nonzero(n_cuts) >= model.tree_count_ - 1
    assert len(n_cuts) >= model.tree_count_ + (more.get("learning_rate") == 30)
    assert model.evals_result_ == expected.evals_result_
    assert_array_equal(raw(model, frame), raw(expected, frame))


def test_sums_beyond_32_bits_are_left_to_the_rounds(n_cuts, request):
    plain, outliers = (
        table("RMSE").assign(w=1.0),
        [sign * 2.0**power for sign in (1, -1) for power in (*np.arange(10, 15, 0.4), 30)],
    )
    frames = [plain.assign(y=plain["y"].mask(plain.index.isin([5, 6, 7]), outlier)) for outlier in outliers]
    fit = functools.partial(fitted, "RMSE", learning_rate=0.01, boost_from_average=False)
    expected = [raw(fit(frame), plain) for frame in frames]
    request.getfixturevalue("with_records")
    assert_array_equal([raw(fit(frame), plain) for frame in frames], expected)
    assert 0.2 < np.count_nonzero(n_cuts) / len(n_cuts) < 0.8
