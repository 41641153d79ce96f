"""The label's own column is no feature."""

import dask.dataframe as dd
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, raw, table


@pytest.mark.parametrize("loss", ["RMSE", "Logloss", "MultiClass"])
def test_the_label_beside_its_own_column(loss, tmp_path):
    frame = table(loss, 300)
    frame["y"] = frame["y"].map("class {}".format) if loss == "MultiClass" else frame["y"]
    features, lazy = frame.drop(columns="y"), dd.from_pandas(frame, npartitions=3)
    expected = raw(estimator(loss).fit(frame, "y"), features)
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label=frame["y"])
    for pool in zb.Pool(frame, frame["y"]), zb.Pool(lazy, lazy["y"]), stored:
        assert_array_equal(raw(estimator(loss).fit(pool), features), expected)


def test_several_labels_and_a_rounded_copy():
    frame = table("RMSE", 300).astype(float) / 3
    labels, features = frame[["y", "w"]].astype(np.float32), frame.drop(columns=["y", "w"])
    found, expected = (estimator("MultiRMSE").fit(rows, labels).predict(features) for rows in (frame, features))
    assert_array_equal(found, expected)


def test_a_column_with_the_labels_name_and_other_values_stays_a_feature():
    frame = table("RMSE", 300).sort_values("y")
    model = estimator().fit(frame, frame["y"].shift(-1).ffill())
    assert model.feature_names_[np.argmax(model.feature_importances_)] == "y"


def test_an_earlier_model_that_needs_the_label_is_refused():
    frame = table("RMSE", 300)
    first = estimator().fit(frame, 2 * frame["y"])
    with pytest.raises(zb.InputError, match="'y' is the label"):
        estimator().fit(frame, frame["y"], init_model=first)


@pytest.mark.parametrize("loss", ["RMSE", "Logloss"])
def test_an_array_of_labels_that_is_still_a_column_is_refused(loss):
    frame = table(loss, 300)
    with pytest.raises(zb.InputError, match="'y' equals the label.* ignored_features"):
        estimator(loss).fit(frame, frame["y"].to_numpy())
    found = estimator(loss, ignored_features=["y"]).fit(frame, frame["y"].to_numpy())
    assert_array_equal(raw(found, frame), raw(estimator(loss).fit(frame, "y"), frame))
