"""A pool that is made with like= scores as its table does, and training on it loses no feature."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import ROOT, estimator, raw, warns

N = 400
_X = np.random.default_rng(0).random(N)
OLD = pd.DataFrame({"x": _X, "promo": 0.0, "level": np.arange(N) % 3 * 100.0, "y": 2 * _X})
GAPS = OLD.assign(x=OLD["x"].mask(OLD.index % 2 == 0), y=OLD["y"].mask(OLD.index % 2 == 0, 9))


@pytest.fixture
def store(tmp_path):
    def store(rows, **keywords):
        return zb.quantize(rows, tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr", label="y", **keywords)

    return store


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return zb.quantize(OLD, tmp_path_factory.mktemp("first") / "pool.zarr", label="y")


@pytest.mark.parametrize(
    ("name", "values"), [("promo", np.arange(N) % 2), ("x", _X + 2), ("x", _X - 2), ("level", 60 + 80 * _X)]
)
def test_training_refuses_a_feature_in_one_bin_and_scoring_does_not(name, values, first, store):
    rows = OLD.assign(**{name: values})
    with warns(f"'{name}' in one bin"):
        second = store(rows, like=first)
    for pools in second, [first, second]:
        with pytest.raises(zb.InputError, match=f"'{name}' in one bin.*without like=.*ignored_features"):
            estimator().fit(pools)
    assert estimator(ignored_features=[name]).fit([first, second])._model.n_rows == 2 * N
    model = estimator(use_best_model=False).fit(first, eval_set=second)
    assert_array_equal(raw(model, second), raw(model, rows))
    assert model.leaf_drift(second).score == model.leaf_drift(rows).score


def test_a_feature_that_varies_only_between_pools(first, store):
    second = store(OLD.assign(promo=1.0), like=first)
    with pytest.raises(zb.InputError, match="'promo' in one bin"):
        estimator().fit([first, second])
    with warns("'promo' in one bin"):
        joined = zb.quantize([first, second], second.path + "-joined", like=first)
    with pytest.raises(zb.InputError, match="'promo' in one bin"):
        estimator().fit(joined)


def test_values_partly_beyond_the_borders_and_parts_of_a_sorted_table_are_trained_on(first, store):
    assert estimator().fit([first, store(OLD.assign(x=_X + 0.5), like=first)])._model.n_rows == 2 * N
    rows = OLD.sort_values("x")
    for whole in store(rows, border_count=1), store(rows, borders={"x": [0.5]}):
        parts = [store(rows[start : start + 100], like=whole) for start in range(0, N, 100)]
        assert_array_equal(raw(estimator().fit(parts), rows), raw(estimator().fit(whole), rows))


@pytest.mark.parametrize("nan_mode", ["Min", "Max"])
def test_new_gaps_get_a_bin_of_their_own(nan_mode, store):
    first, both = store(OLD, nan_mode=nan_mode), pd.concat([OLD, GAPS])
    second = store(GAPS, like=first)
    model = estimator().fit([first, second])
    of_table = estimator(nan_mode=nan_mode).fit(zb.Pool(both, "y", borders=first.get_borders()))
    assert_array_equal(raw(model, both), raw(of_table, both))
    joined = zb.quantize([first, second], second.path + "-joined", like=first)
    for pools, rows in (first, OLD), (second, GAPS), ([first, second], both), (joined, both):
        assert_array_equal(raw(model, pools), raw(model, rows))
    assert_array_equal(raw(estimator().fit(joined), both), raw(model, both))


@pytest.mark.parametrize(("of_pool", "of_model"), [("Min", "Max"), ("Max", "Min")])
def test_a_pool_is_scored_with_its_gaps_on_the_models_side(of_pool, of_model, store):
    first, model = store(OLD, nan_mode=of_pool), estimator(nan_mode=of_model).fit(OLD, "y")
    for pool, rows in (first, OLD), (store(GAPS, like=first), GAPS):
        assert_array_equal(raw(model, pool), raw(model, rows))
    with pytest.raises(zb.InputError, match="missing values of 'x' in another place"):
        model.predict(store(GAPS.assign(x=GAPS["x"].mask(GAPS.index == 1, np.inf)), like=first))


def test_gaps_for_which_no_bin_is_left(store):
    first = store(OLD, border_count=255)
    with warns("missing values of 'x'"):
        second = store(GAPS, like=first)
    with pytest.raises(zb.InputError, match="too many to leave a bin for the missing values of 'x'"):
        estimator().fit([first, second])
    model = estimator().fit(first)
    assert_array_equal(raw(model, second), raw(model, GAPS))
    with pytest.raises(zb.InputError, match="missing values of 'x' in another place"):
        estimator(border_count=255, nan_mode="Max").fit(OLD, "y").predict(second)


def test_a_released_pool_lends_its_borders(store):
    folder = ROOT / "tests/formats/version-1"
    rows, old = pd.read_csv(folder / "rows.csv"), zb.open_pool(folder / "pool.zarr")
    assert estimator("Logloss").fit([old, store(rows, weight="w", like=old)]).tree_count_ == 8
    with warns("'f0' in one bin"):
        later = store(rows.assign(f0=rows["f0"] + 99), weight="w", like=old)
    with pytest.raises(zb.InputError, match="'f0' in one bin"):
        estimator("Logloss").fit([old, later])


def test_like_does_not_overrule_the_lists_of_features(first, store):
    wider = OLD.assign(more=1)
    with warns("'more' are left out"):
        assert store(wider, like=first).feature_names == first.feature_names
    for keywords, message in [
        ({"features": [*first.feature_names, "more"]}, "features names 'more', which the pool in like= lacks"),
        ({"ignored_features": ["x"]}, "'x' is a feature of the pool in like="),
        ({"cat_features": ["level"]}, "cat_features names 'level'"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            store(wider, like=first, **keywords)


def test_pools_with_their_labels_in_another_order_are_not_read_as_one(tmp_path):
    X, labels = OLD[["x"]], OLD[["y", "level"]]
    first = zb.quantize(X, tmp_path / "first.zarr", label=labels)
    second = zb.quantize(X, tmp_path / "second.zarr", label=labels[["level", "y"]], like=first)
    with pytest.raises(zb.InputError, match="columns of their label in different orders"):
        estimator("MultiRMSE").fit([first, second])
    assert estimator("MultiRMSE").fit(first).target_names_ == ["y", "level"]
