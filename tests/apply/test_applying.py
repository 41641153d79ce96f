"""Predictions and leaf statistics, and the forms that they come in."""

import math

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask.callbacks import Callback
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, table
from zarrboost.pool.rows.spans import Span


def naive_leaves(model, frame):
    """Each row's leaf in each tree, as (trees, rows)."""
    X = features(frame).to_numpy()
    bits = [[X[:, split.feature] > split.border for split in tree.splits] for tree in model._model.trees]
    return [sum((bit.astype(int) << depth for depth, bit in enumerate(own)), np.zeros(len(X), int)) for own in bits]


@pytest.mark.parametrize("depth", [1, 10])
@pytest.mark.parametrize("loss", LOSSES)
def test_predictions_equal_walking_the_trees(loss, depth):
    model, frame = fitted(loss, table(loss), depth=depth), table(loss, 5000, seed=1)
    trees = model._model.trees
    expected = sum(tree.values[leaf] for tree, leaf in zip(trees, naive_leaves(model, frame))) + model._model.bias
    assert_array_equal(raw(model, frame), expected.squeeze())
    if loss != "RMSE":
        probability = expit(np.hstack([-expected, expected])) if loss == "Logloss" else softmax(expected, axis=1)
        assert_allclose(model.predict_proba(frame), probability, rtol=1e-13)
        assert_allclose(model.predict(frame, "LogProbability"), np.log(probability), atol=1e-13)
        assert_array_equal(model.predict(frame), probability.argmax(axis=1))


@pytest.mark.parametrize("loss", LOSSES)
def test_leaf_statistics_are_exact_sums_for_any_chunking(loss):
    model, frame = fitted(loss, table(loss)), table(loss, seed=1)
    weight = (10 ** np.random.default_rng(0).uniform(-8, 8, len(frame))).astype(np.float32)
    leaves = list(zip(model._model.trees, naive_leaves(model, frame)))
    expected = [math.fsum(weight[leaf == index]) for tree, leaf in leaves for index in range(len(tree.values))]
    whole = model.leaf_statistics(frame, sample_weight=weight)
    assert whole.dtype == np.float64
    assert_allclose(whole, expected, rtol=3e-16)
    assert_array_equal(model.leaf_statistics(dd.from_pandas(frame, npartitions=7), sample_weight=weight), whole)
    counts = np.concatenate([np.bincount(leaf, minlength=len(tree.values)) for tree, leaf in leaves])
    assert_array_equal(model.leaf_statistics(frame.drop(columns="w")), counts)


def test_leaf_statistics_of_the_training_rows_are_the_stored_weights(tmp_path):
    pool = zb.quantize(table("Logloss"), tmp_path / "pool.zarr", label="y", weight="w")
    model = estimator("Logloss", class_weights={0: 1, 1: 3.3}).fit(pool)
    assert_array_equal(model.leaf_statistics(pool), np.concatenate([tree.weights for tree in model._model.trees]))


def test_lazy_input_gives_lazy_results_without_computing(tmp_path, monkeypatch):
    frame = table("MultiClass").set_axis(np.arange(3000) * 2 + 5)
    model = fitted("MultiClass", frame)
    frame.to_parquet(tmp_path / "rows.parquet")
    lazy_frame, lazy_array = dd.from_pandas(frame, npartitions=4), da.from_array(features(frame).to_numpy(), (700, 2))

    # A callback hears of any graph that runs in this process, whoever picks its scheduler. A lone span needs none.
    computed, read = [], []
    with Callback(start=computed.append), monkeypatch.context() as patch:
        patch.setattr(Span, "batches", lambda span: read.append(span) or iter(()))
        series = model.predict(lazy_frame)
        arrays = [model.predict_proba(source) for source in (lazy_frame, lazy_array, tmp_path / "rows.parquet")]
    assert not computed and not read
    pd.testing.assert_series_equal(series.compute(), pd.Series(model.predict(frame), frame.index, name="prediction"))
    for array in arrays:
        assert isinstance(array, da.Array)
        assert_array_equal(array.compute(), model.predict_proba(frame))


@pytest.mark.parametrize("form", ["pandas", "dask", "parquet", "csv"])
def test_kept_columns(form, tmp_path):
    frame = table("Logloss").assign(y=lambda frame: np.where(frame["y"], "yes", "no"))
    model, frame = fitted("Logloss", frame), frame.assign(id=np.arange(3000) + 2**60)
    frame.to_parquet(tmp_path / "parquet")
    frame.to_csv(tmp_path / "csv", index=False)
    source = {"pandas": frame, "dask": dd.from_pandas(frame, npartitions=3)}.get(form, tmp_path / form)
    [labels, probabilities] = dask.compute(model.predict(source, keep=["id"]), model.predict_proba(source, keep=["y"]))
    assert labels.to_dict("list") == {"id": frame["id"].tolist(), "prediction": model.predict(frame).tolist()}
    assert list(probabilities) == ["y", "probability_no", "probability_yes"]


def test_columns_are_matched_by_name_or_else_by_position():
    frame = table()
    model = estimator(ignored_features=["f3"]).fit(frame, "y", sample_weight="w")
    expected = model.predict(features(frame).to_numpy())
    assert_array_equal(model.predict(frame[frame.columns[::-1]].drop(columns="f3").assign(extra="text")), expected)
    assert_array_equal(fitted("RMSE", frame.drop(columns="f3")).predict(frame), expected)
    assert model.predict(frame[:0]).shape == (0,)


def test_filters_features_and_dropped_labels_select_what_pandas_would(tmp_path, many_blocks):
    frame = table().assign(day=np.repeat(["2026-12-01", "2026-12-02", "2026-12-03"], 1000))
    frame.loc[::7, "y"] = np.nan
    frame.to_parquet(tmp_path / "days", partition_cols=["day"])
    selected = frame[(frame["day"] > "2026-12-01") & (frame["f0"] < 1)].dropna(subset="y")
    pool = zb.Pool(
        tmp_path / "days",
        "y",
        weight=frame["w"],
        features=["f2", "f0"],
        filters=[("day", ">", "2026-12-01"), ("f0", "<", 1)],
        missing_label="drop",
    )
    expected = fitted("RMSE", selected[["f2", "f0", "y", "w"]]).predict(selected)
    assert_array_equal(raw(estimator().fit(pool), pool), expected)
