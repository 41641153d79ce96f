"""Each row keeps its own label and weight, or the call is refused."""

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
    ("make", "where"), [(merged, "threads"), (reordered, "threads"), slow(merged, "client"), slow(reordered, "client")]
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


def test_shuffled_rows_that_cannot_be_kept_together_are_refused():
    both = merged(0)
    X, y = both[["x", "z"]], both["y"]
    unshuffled = dd.from_pandas(y.compute().reset_index(drop=True), npartitions=y.npartitions)
    pairs = [(X.values, y.values), (X, y.compute().to_numpy()), (X.compute(), y), (X, unshuffled), (X, merged(1)["y"])]
    for pair in pairs:
        with pytest.raises(zb.InputError, match="label is paired with the table by position, but Dask shuffles"):
            estimator().fit(*pair)
    kept = both.persist()
    assert estimator(iterations=30).fit(kept[["x", "z"]].values, kept["y"].values).score(X, y) > 0.99


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: dd.from_pandas(rows, npartitions=3, sort=False)])
def test_a_series_in_another_order_is_refused(wrap):
    frame = table(n_rows=300)
    X, y = features(frame).sort_values("f0"), frame["y"]
    aligned = y.loc[X.index]
    model = estimator().fit(wrap(X), wrap(aligned))
    for call in (
        lambda: estimator().fit(wrap(X), wrap(y)),
        lambda: estimator().fit(wrap(X), wrap(aligned), sample_weight=wrap(frame["w"])),
        lambda: estimator().fit(X, aligned, eval_set=(wrap(X), wrap(y))),
        lambda: model.score(wrap(X), wrap(y)),
        lambda: model.score(zb.Pool(wrap(X)), wrap(y)),
        lambda: model.predict(zb.Pool(wrap(X), baseline=wrap(y))),
    ):
        with pytest.raises(zb.InputError, match=r"table's index in another order.*\.loc.*\.to_numpy"):
            call()
    by_position = estimator().fit(wrap(X[:200].reset_index(drop=True)), wrap(aligned[:200]))
    assert by_position.predict(X).tolist() == estimator().fit(X[:200], aligned[:200].to_numpy()).predict(X).tolist()


def test_two_series_beside_an_array_must_agree():
    frame = table(n_rows=300)
    with pytest.raises(zb.InputError, match="weight has the label's index in another order"):
        estimator().fit(features(frame).to_numpy(), frame["y"], sample_weight=frame["w"][::-1])
    with pytest.raises(zb.InputError, match="approx has the label's index"):
        zb.utils.eval_metric(frame["y"], frame["y"][::-1], "RMSE")


@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MultiClass"])
def test_the_label_as_a_feature_is_named(loss, many_blocks, client):
    frame = table(loss)
    frame["y"] = frame["y"].map("class {}".format) if loss == "MultiClass" else frame["y"]
    lazy = dd.from_pandas(frame.assign(copy=frame["y"]), npartitions=4)
    with warns("feature 'copy' equals the label"):  # as the workers find
        estimator(loss).fit(lazy, "y")
    estimator(loss, ignored_features=["copy"]).fit(lazy, "y")
    estimator(loss).fit(frame.assign(nearly=frame["y"].mask(frame.index == 2999)), "y")
