"""A pool's own borders."""

import catboost
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import estimator, features, raw, table, warns
from zarrboost import utils
from zarrboost.pool.profiling import profiles

FRAME = table(n_rows=600, categories=True)
X, Y = features(FRAME), FRAME["y"]


def cuts(model, feature):
    return model.calc_feature_statistics(X, Y, feature, plot=False)["borders"].tolist()


def test_trees_cut_only_there(tmp_path):
    pool = zb.Pool(X, Y, borders={"f0": [1, -1, 0.25], 1: [0]})
    model = estimator(iterations=40).fit(pool)
    assert cuts(model, "f0") == [-1, 0.25, 1] and len(cuts(model, "f2")) > 3
    assert {0} <= set(cuts(model, "f1")) <= {0, -float(np.finfo(np.float32).max)}
    stored = zb.quantize(pool, tmp_path / "pool.zarr")
    assert_array_equal(raw(estimator(iterations=40).fit(stored), X), raw(model, X))
    _, folds = zb.cv(pool, {"iterations": 20, "verbose": 0}, fold_count=2, return_models=True)
    assert all({0.25} <= set(cuts(fold, "f0")) <= {-1, 0.25, 1} for fold in folds)


@pytest.mark.parametrize("rows", [X, X.fillna(0)], ids=["gaps", "none"])
@pytest.mark.parametrize("settings", [{}, {"border_count": 7, "nan_mode": "Max"}])
def test_quantizing_first_gives_the_same_model(rows, settings, tmp_path):
    pool, other = zb.Pool(rows, Y), zb.Pool(rows[::3], Y[::3])
    pool.quantize(**settings)
    assert_array_equal(raw(estimator().fit(pool), X), raw(estimator(**settings).fit(rows, Y), X))
    pool.save_quantization_borders(tmp_path / "borders.tsv")
    other.quantize(input_borders=tmp_path / "borders.tsv")
    other.save_quantization_borders(tmp_path / "borders.tsv")
    ordinary = [{name: [b for b in own if abs(b) < 1e38] for name, own in p.borders.items()} for p in (pool, other)]
    assert ordinary[0] == ordinary[1]
    assert_array_equal(
        *(raw(estimator(**named).fit(other), X) for named in ({}, {"nan_mode": settings.get("nan_mode")}))
    )


def test_files_of_borders_travel_both_ways(tmp_path):
    FRAME[["y", "f0", "f1", "f4"]].to_csv(rows := tmp_path / "rows.tsv", sep="\t", header=False, index=False)
    theirs, ours = catboost.Pool(str(rows)), utils.quantize(rows, border_count=9)
    ours.save_quantization_borders(tmp_path / "ours.tsv")
    theirs.quantize(input_borders=str(tmp_path / "ours.tsv"))
    theirs.save_quantization_borders(str(tmp_path / "theirs.tsv"))
    assert (tmp_path / "ours.tsv").read_text() == (tmp_path / "theirs.tsv").read_text()
    assert utils.quantize(rows, input_borders=tmp_path / "theirs.tsv").borders == ours.borders


def test_borders_that_cannot_hold(tmp_path):
    stored, high = zb.quantize(X, tmp_path / "pool.zarr", label=Y), zb.Pool(X, Y)
    high.quantize(nan_mode="Max")
    (tmp_path / "bad.tsv").write_text("0,0.5\n")
    for call, cause in (
        (lambda: estimator().fit(zb.Pool(X, Y, borders=[1, 2])), "a dict of lists"),
        (lambda: estimator().fit(zb.Pool(X, Y, borders={"g0": [1]})), "no feature"),
        (lambda: estimator().fit(zb.Pool(X, Y, borders={"a": [1]})), "no order"),
        (lambda: estimator().fit(zb.Pool(X, Y, borders={"f0": [1, np.nan]})), "finite"),
        (lambda: estimator().fit(zb.Pool(X, Y, borders={"f1": range(255)})), "256 borders"),
        (lambda: estimator().fit(zb.Pool(stored, borders={"f0": [1]})), "its own borders"),
        (lambda: estimator(nan_mode="Min").fit(high), "same side"),
        (lambda: zb.quantize(high, tmp_path / "other.zarr", like=stored), "only one"),
        (lambda: high.save_quantization_borders(tmp_path / "bad.tsv"), "not a file of borders"),
        (lambda: zb.Pool(X).quantize(input_borders=tmp_path / "bad.tsv"), "'0,0.5'"),
        (lambda: zb.Pool(X).quantize(per_float_feature_quantization=["0:border_count=9"]), "nearest"),
    ):
        with pytest.raises(zb.InputError, match=cause):
            call()
    with warns("border_count has no effect"):
        estimator(border_count=3).fit(high)


@pytest.mark.parametrize("given", [["f0", "constant"], ["f0", "f1", "f2", "f3", "f4", "f5", "constant"]])
def test_a_wide_table_gets_the_same_borders_where_some_are_given(given, monkeypatch, tmp_path):
    frame, sampled, sample = table().assign(constant=1.0), set(), profiles._span_sample

    def borders():
        pool = zb.Pool(frame, "y", weight="w", borders={name: [0.5] for name in given})
        stored = zb.quantize(pool, tmp_path / "pool.zarr", overwrite=True)
        return {name: values.tolist() for name, values in stored.get_borders().items()}

    monkeypatch.setattr(profiles, "_SAMPLE_VALUES", 100)
    expected = borders()
    monkeypatch.setattr(profiles, "_MOST_SAMPLED_FEATURES", 3)
    monkeypatch.setattr(
        profiles, "_span_sample", lambda n, span: sampled.update(span.reading.numbers) or sample(n, span)
    )
    assert borders() == expected
    assert sampled == {f"f{number}" for number in range(6)} | set(given)
