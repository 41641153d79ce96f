"""Validation neither leaks nor misleads."""

import calendar

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold, TimeSeriesSplit

import zarrboost as zb
from support import estimator, table
from zarrboost.engine.current import current_executor
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.folds import Dealing
from zarrboost.pool.splitting import periods

PARAMS = {"iterations": 2, "depth": 2, "verbose": 0}
MONTH = np.repeat(range(4), [10, 20, 40, 80])
TIMED = pd.DataFrame({"t": np.arange(150.0), "y": np.arange(150.0) + np.random.default_rng(0).random(150)})


def training_rows(pool, **how):
    return [int(own.get_metadata()["training_rows"]) for own in zb.cv(pool, PARAMS, return_models=True, **how)[1]]


def test_with_has_time_folds_train_on_the_past():
    pool, names = zb.Pool(TIMED, "y"), np.array(["z", "a", "m", "b"])
    for how in {}, {"shuffle": False}, {"folds": TimeSeriesSplit(2)}:
        assert training_rows(pool, has_time=True, **how, **{} if "folds" in how else {"fold_count": 2}) == [50, 100]
    assert training_rows(pool, has_time=True, folds=names[MONTH]) == [10, 30, 70]
    assert training_rows(pool, has_time=True, folds=KFold(3), type="Classical") == [100] * 3
    model = estimator(has_time=True, **PARAMS)
    forward = zb.cv(pool, model.get_params(), type="TimeSeries").to_dict("list")
    assert model.grid_search({"depth": [2]}, pool)["cv_results"] == forward
    assert zb.cross_val_predict(model, pool, type="Classical").shape == (150,)
    for call in (
        lambda: zb.cross_val_predict(model, pool),
        lambda: training_rows(pool, has_time=True, folds=np.arange(150) % 3),
        lambda: model.grid_search({"depth": [2]}, pool, cv=KFold(3)),
    ):
        with pytest.raises(zb.InputError, match=r"has_time.*type='Classical'"):
            call()


def test_with_has_time_calibration_goes_by_later_rows():
    frame = table(n_rows=600).drop(columns="w")
    model = estimator(has_time=True).fit(frame, "y")
    [fold] = zb.cv(zb.Pool(frame, "y"), model.get_params(), folds=np.arange(600) // 300, return_models=True)[1]
    expected = fold.calibrate(frame[300:], "y").get_scale_and_bias()
    assert model.calibrate(frame, "y", folds=np.arange(600) // 300).get_scale_and_bias() == pytest.approx(expected)


@pytest.mark.parametrize(
    "texts",
    [
        ["Jan", "February", "Mär", "apr."],
        ["Dec 2025", "Feb 2026", "Apr 2026"],
        ["12/2025", "2/2026", "10/2026"],
        ["Q4 2025", "Q1 2026"],
        ["week 2", "week 10"],
        ["12/15/2025", "2/15/2026", "10/1/2026"],
        ["15.12.2025", "1.2.2026", "2.3.2026"],
        ["-10", "-2", "9007199254740992", "9007199254740993"],
    ],
    ids=str,
)
def test_periods_are_put_in_order_of_time(texts):
    assert periods.in_order(texts[::-1]) == list(range(len(texts)))[::-1]


@pytest.mark.parametrize(
    "texts", [["spring", "autumn"], ["Nov", "Dec", "Jan"], ["1/2/2026", "2/1/2026"], ["Dec-25", "Jan-26"]], ids=str
)
def test_periods_of_unknown_order(texts):
    assert periods.in_order(texts) is None


def test_time_series_folds_follow_their_column(tmp_path):
    seasons = pd.Categorical.from_codes(MONTH, ["winter", "spring", "summer", "autumn"], ordered=True)
    frame = TIMED.assign(when=seasons).sample(frac=1, random_state=0)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=7)
    names = np.array(calendar.month_abbr[1:])
    for source in frame, tmp_path / "rows.parquet", dd.from_pandas(frame, 3), TIMED.assign(when=names[MONTH]):
        assert training_rows(zb.Pool(source, "y"), folds="when", type="TimeSeries") == [10, 30, 70]
    for when, message in [
        (seasons.as_unordered(), "not known for the column 'when'"),
        (names[(MONTH + 2) % 4], "not known for the column 'when'"),
        (np.where(MONTH, MONTH, np.nan), "'when' of folds is missing"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            training_rows(zb.Pool(TIMED.assign(when=when), "y"), folds="when", type="TimeSeries")


@pytest.mark.parametrize("share", [0.01, 0.2, 0.37, 0.9])
def test_each_class_gives_its_share_of_the_rows_set_aside(share):
    y = np.random.default_rng(0).permutation(np.repeat(range(4), [1, 2, 11, 300]))
    dataset = Dataset(zb.Pool(y[:, None], y), current_executor(1))
    dealt = dataset.dealt(Dealing("hash", 3, stratified=True, aside=share))
    aside = np.concatenate([batch.fold_ids % 2 for batch in dealt.span(0, len(y)).batches()])
    assert np.bincount(y, aside).tolist() == [0, 1, max(round(11 * share), 1), round(300 * share)]


def test_a_rare_class_is_on_both_sides_of_one_split():
    X, y = np.random.default_rng(0).random((200, 2)), np.arange(200) < 3
    for seed in range(6):
        model = estimator("Logloss", eval_metric="AUC", eval_fraction=0.1, random_seed=seed, use_best_model=False)
        assert 0 <= model.fit(X, y).best_score_["validation"]["AUC"] <= 1
        how = {"search_by_train_test_split": True, "partition_random_seed": seed, "refit": False}
        assert model.grid_search({"depth": [1]}, X, y, **how).candidates["AUC"].notna().all()


def test_stratified_predictions_stay_on_their_grid():
    frame = table("Logloss", 600)[["f0", "y"]]
    grid = xr.Dataset({name: (("lat", "lon"), own.to_numpy().reshape(20, 30)) for name, own in frame.items()})
    on_grid, by_row = (
        zb.cross_val_predict(estimator("Logloss"), own, "y", prediction_type="RawFormulaVal")
        for own in (grid.chunk(lat=3), frame)
    )
    assert_array_equal(on_grid.to_numpy(), by_row.reshape(20, 30))


def test_a_search_over_class_weights_scores_without_them():
    frame, grid = table("Logloss", 600), {"class_weights": [[1, 1], [1, 50]]}
    pool, split = zb.Pool(frame, "y", weight="w"), [(range(400), range(400, 600))]
    found = estimator("Logloss").grid_search(grid, pool, cv=split)
    assert found["params"] == {"class_weights": [1, 1]}
    [heavy] = zb.cv(pool, estimator("Logloss", class_weights=[1, 50]).get_params(), folds=split, return_models=True)[1]
    expected = log_loss(frame["y"][400:], heavy.predict_proba(frame[400:]), sample_weight=frame["w"][400:])
    assert found.candidates["Logloss:use_weights=rows"].iloc[1] == pytest.approx(expected)
    for grid, message in (
        ({"class_weights": [[1, 1], [0, 1]]}, "has a zero"),
        ({"class_names": [[0, 1], [1, 0]]}, "class_names"),
    ):
        with pytest.raises(zb.InputError, match=message):
            estimator("Logloss").grid_search(grid, pool)


@pytest.mark.parametrize(
    ("loss", "more"),
    [
        ("Logloss", {"auto_class_weights": "Balanced"}),
        ("RMSE", {"model_shrink_rate": 0.01}),
        ("MultiClass", {"grow_policy": "Lossguide"}),
    ],
)
@pytest.mark.parametrize("categories", [False, True])
def test_calibration_refuses_the_training_rows(loss, more, categories):
    frame, fresh = (table(loss, 1000, seed, categories) for seed in (0, 1))
    model = estimator(loss, iterations=20, depth=6, **more).fit(frame, "y", sample_weight="w")
    seen = [frame, frame.sample(frac=1, random_state=0)]
    for rows in seen if categories else [*seen, frame[:700], pd.concat([frame, fresh[:250]])]:
        with pytest.raises(zb.InputError, match=r"trained on these rows.*fold_count"):
            model.calibrate(rows, "y")
    for rows in fresh, fresh[:700], fresh[:100]:
        assert model.copy().calibrate(rows, "y").get_scale_and_bias()[0] != 1


def test_calibration_takes_new_labels_of_the_same_design():
    rng, design = np.random.default_rng(0), np.indices((24, 7)).reshape(2, -1).T

    def weeks(count):
        X = np.tile(design, (count, 1))
        return X, np.sin(X[:, 0]) + X[:, 1] + rng.normal(size=len(X))

    model = estimator(depth=6, learning_rate=0.1).fit(*weeks(5))
    for count in 4, 5, 6:
        assert model.copy().calibrate(*weeks(count)).get_scale_and_bias()[0] > 1


def test_calibration_without_a_best_scale_is_refused():
    X = np.random.default_rng(0).random((200, 1))
    model = estimator("Logloss").fit(X, X[:, 0] > 0.5)
    with pytest.raises(zb.InputError, match="no best scale"):
        model.calibrate([[0.1], [0.2], [0.8], [0.9]], [False, False, True, True])


def test_object_importance_needs_the_training_rows():
    frame, other = (table(n_rows=300, seed=seed).drop(columns="w") for seed in (0, 1))
    model, judged = estimator().fit(frame, "y"), zb.Pool(other, "y")
    [first], [backwards] = (
        model.get_object_importance(judged, zb.Pool(own, "y"), 1)[0] for own in (frame, frame[::-1])
    )
    assert first == 299 - backwards
    for rows, message in (
        (frame[:200], "200 rows"),
        (other, "other values"),
        (frame.assign(y=other["y"]), "other labels"),
    ):
        with pytest.raises(zb.InputError, match=message):
            model.get_object_importance(judged, zb.Pool(rows, "y"))
