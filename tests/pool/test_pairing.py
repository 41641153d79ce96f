"""Each row keeps its own label and weight, or something is said."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import zarrboost as zb
from support import estimator, features, slow, table, warns


def merged(seed):
    rng = np.random.default_rng(seed)
    left = pd.DataFrame({"k": rng.permutation(1200), "x": rng.integers(8, size=1200), "z": rng.random(1200)})
    right = pd.DataFrame({"k": left["k"], "y": 10 * left["x"], "w": left["x"] % 2}).sample(frac=1, random_state=0)
    return dd.from_pandas(left, npartitions=6).merge(
        dd.from_pandas(right.reset_index(drop=True), npartitions=6), on="k"
    )


def reordered(seed):
    """Each computation of a partition has an order of its own."""
    return merged(seed).map_partitions(lambda part: part.sample(frac=1).reset_index(drop=True))


@pytest.mark.parametrize(
    ("make", "where"), [(merged, "threads"), (reordered, "threads"), slow(merged, "client"), (reordered, "client")]
)
def test_columns_of_one_shuffled_frame_stay_together(make, where, request, tmp_path):
    if where == "client":
        request.getfixturevalue(where)
    both = make(0)
    X, y, w = both[["x", "z"]], both["y"], both["w"]
    model = estimator(iterations=30).fit(X, y, eval_set=(X, y))
    stored = zb.quantize(X, tmp_path / "pool.zarr", label=y)
    assert model.best_score_["validation"]["RMSE"] < 1 and estimator(iterations=30).fit(stored).score(X, y) > 0.99
    assert model.score(X, y, w) > 0.99 and model.eval_metrics(zb.Pool(X, y), "R2")["R2"][-1] > 0.99
    assert np.abs(model.predict(zb.Pool(X, baseline=-y)).compute()).max() < 5


def test_shuffled_rows_that_cannot_be_kept_together_are_named():
    both = merged(0)
    for X, y in (both[["x", "z"]].values, both["y"].values), (both[["x", "z"]], both["y"].compute().to_numpy()):
        with warns("label is paired with the table by position, but Dask shuffles"):
            estimator().fit(X, y)


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: dd.from_pandas(rows, npartitions=3, sort=False)])
def test_a_series_in_another_order_is_paired_by_position_and_named(wrap):
    frame = table()
    X = features(frame).sort_values("f0")
    with warns("label has the table's index in another order", "weight has"):
        model = estimator().fit(wrap(X), wrap(frame["y"]), sample_weight=wrap(frame["w"]))
    by_position = estimator().fit(X, frame["y"].to_numpy(), sample_weight=frame["w"].to_numpy())
    assert model.predict(X).tolist() == by_position.predict(X).tolist()
    estimator().fit(wrap(X), wrap(frame["y"].loc[X.index]))
    estimator().fit(wrap(X[:900].reset_index(drop=True)), wrap(frame["y"].loc[X.index[:900]]))


def test_scores_and_eval_sets_name_another_order_too():
    frame = table()
    X, y, model = features(frame), frame["y"], estimator().fit(features(frame), frame["y"])
    for call in lambda: model.score(X[::-1], y), lambda: estimator().fit(X, y, eval_set=(X[::-1], y)):
        with warns("another order"):
            call()


@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MultiClass"])
def test_the_label_as_a_feature_is_named(loss, many_blocks, client):
    frame = table(loss)
    frame["y"] = frame["y"].map("class {}".format) if loss == "MultiClass" else frame["y"]
    with warns("feature 'y' equals the label"):
        estimator(loss).fit(frame, frame["y"])
    lazy = dd.from_pandas(frame.assign(copy=frame["y"]), npartitions=4)
    with warns("feature 'copy' equals the label"):  # as the workers find
        estimator(loss).fit(lazy, "y")
    estimator(loss, ignored_features=["copy"]).fit(lazy, "y")
    estimator(loss).fit(frame.assign(nearly=frame["y"].mask(frame.index == 2999)), "y")
