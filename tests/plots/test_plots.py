"""Pictures show the numbers that the other methods give, for any model and table."""

import functools
import io
import sys

import dask.dataframe as dd
import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

import zarrboost as zb
from support import LOSSES, estimator, features, fitted, raw, table

ODD = {"f0": r"$\nosuch$ in $", "f1": "long " * 60, "f2": "_two\nlines"}


@pytest.fixture(autouse=True)
def _no_windows():
    matplotlib.use("agg")
    yield
    pyplot.close("all")


@functools.cache
def trained(loss):
    frame = table(loss, 1500, categories=True).rename(columns=ODD)
    if loss == "MultiClass":
        frame["y"] = [f"_${value}^$" for value in frame["y"] * 3 + np.digitize(frame["f3"], [-0.5, 0.5])]
    return estimator(loss, iterations=12).fit(frame[:1000], "y", eval_set=frame[1000:]), frame


def drawn(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    return figure.axes


def ticks(axes):
    return [text.get_text() for text in axes.get_yticklabels()]


@pytest.mark.parametrize("loss", LOSSES)
def test_learning_curves_and_importances(loss):
    model, _ = trained(loss)
    [axes] = drawn(model.plot_learning_curves())
    assert [list(line.get_ydata()) for line in axes.lines[:2]] == [own[loss] for own in model.evals_result_.values()]
    assert axes.lines[2].get_xdata()[0] == model.tree_count_
    [axes] = drawn(model.plot_feature_importance(max_features=8))
    assert_array_equal([bar.get_width() for bar in axes.patches], np.sort(model.feature_importances_)[::-1][:8])
    assert max(map(len, ticks(axes))) < 40
    [axes] = drawn(model.plot_feature_importance(type="Interaction", max_features=3))
    assert_array_equal(
        [bar.get_width() for bar in axes.patches], model.get_feature_importance(type="Interaction")[:3, 2]
    )


def test_shap_summaries():
    model, frame = trained("Logloss")
    values = model.get_feature_importance(frame, "ShapValues")[:, :-1]
    axes, _ = drawn(model.plot_shap_summary(frame))
    assert_array_equal(axes.collections[0].get_offsets()[:, 0], values[:, np.abs(values).mean(axis=0).argmax()])

    model, frame = trained("MultiClass")
    sizes = np.abs(model.get_feature_importance(frame, "ShapValues")[:, :, :-1]).mean(axis=0)
    [axes] = drawn(model.plot_shap_summary(frame, max_features=1))
    assert len(axes.patches) == 10 < len(model.classes_)
    assert_allclose(sum(bar.get_width() for bar in axes.patches), sizes.sum(axis=0).max())
    axes, _ = drawn(model.plot_shap_summary(frame, output=model.classes_[5]))
    assert_allclose(np.abs(axes.collections[0].get_offsets()[:, 0]).mean(), sizes[5].max())


def test_a_sample_is_the_same_from_any_form_of_a_table(tmp_path, client):
    frame = table(n_rows=5000, categories=True)
    pool = zb.quantize(frame, tmp_path / "pool.zarr", label="y", chunk_rows=700, ignored_features=["w"])
    model = estimator().fit(pool)
    frame.to_parquet(tmp_path / "rows.parquet", row_group_size=900)
    expected = model.shap_explanation(frame, max_rows=2000)
    for lazy in tmp_path / "rows.parquet", dd.from_pandas(frame, 7):
        sample = model.shap_explanation(lazy)
        assert_array_equal(sample.values, expected.values)
        pd.testing.assert_frame_equal(pd.DataFrame(sample.data), pd.DataFrame(expected.data))
    binned = model.shap_explanation(pool)
    assert_array_equal(binned.values, expected.values)
    assert_array_equal(binned.data[:, 6:9], expected.data[:, 6:9])
    assert_allclose(binned.data[:, :6].astype(float), expected.data[:, :6].astype(float), atol=2)
    assert drawn(model.plot_shap_summary(pool))[0].get_title() == "2,000 of 5,000 rows"


@pytest.mark.parametrize("loss", ["RMSE", "MultiClass"])
def test_the_shap_package_draws_our_values(loss):
    import shap

    frame = table(loss, 300, categories=True)
    model = fitted(loss, frame)
    explanation = model.shap_explanation(frame)
    assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, raw(model, frame), atol=1e-9)
    pd.testing.assert_frame_equal(
        pd.DataFrame(explanation.data, columns=explanation.feature_names).astype(features(frame).dtypes),
        features(frame),
    )
    one = explanation if loss == "RMSE" else explanation[:, :, "2"]
    strongest = one.feature_names[np.abs(one.values).mean(axis=0).argmax()]
    assert ticks(shap.plots.beeswarm(one, show=False))[-1] == strongest
    for plot, part in (shap.plots.bar, one), (shap.plots.waterfall, one[0]), (shap.plots.scatter, one[:, "a"]):
        pyplot.close("all")
        plot(part, show=False)
        assert drawn(pyplot.gcf())[0].has_data()


def test_a_tree_shows_its_questions_values_and_weights():
    frame = pd.DataFrame({"shop": ["north", "south"] * 200, "size": np.repeat([1.0, 3.0], 200)})
    model = estimator(iterations=2, depth=2, random_strength=0).fit(
        frame, (frame["shop"] == "north") + 5 * frame["size"]
    )
    questions, values, weights = drawn(model.plot_tree(0, frame[:100]))
    assert ticks(questions) in ([f"shop = {level}", "size > 2"] for level in ("north", "south"))
    leaves = model.calc_leaf_indexes(frame)[:, 0]
    heights = np.reshape([bar.get_height() for bar in values.patches], (2, 4)).sum(axis=0)
    assert_allclose(heights[leaves], model.predict(frame, ntree_end=1) - 10.5, atol=1e-6)
    assert_array_equal(leaves % 2, frame["size"] > 2)  # as the lowest band's alternating answers say
    assert [bar.get_height() for bar in weights.patches] == [0.25] * 4
    assert_array_equal(weights.lines[0].get_ydata(), [0.5, 0, 0.5, 0])
    second = drawn(model.plot_tree(1, frame[:100]))[2].lines[0].get_ydata()
    assert_array_equal(second, model.leaf_statistics(frame[:100])[4:] / 100)
    assert ticks(drawn(model.plot_tree(0))[0])[0].startswith("shop = level #")


def test_trees_of_many_classes_or_levels():
    model, frame = trained("MultiClass")
    questions, values, _ = drawn(model.plot_tree(3, frame))
    assert values.images[0].get_array().shape == (len(model.classes_), 2 ** len(ticks(questions)))
    assert len(ticks(drawn(fitted("RMSE", table(), depth=10, iterations=1).plot_tree(0))[0])) == 10


def test_a_catboost_model(tmp_path):
    import catboost

    frame = table("Logloss", 1000, categories=True)
    theirs = catboost.CatBoostClassifier(6, depth=4, verbose=0, allow_writing_files=False)
    theirs.fit(features(frame), frame["y"], cat_features=["a", "b", "c"]).save_model(tmp_path / "model.cbm")
    model = zb.load_model(tmp_path / "model.cbm")
    assert (
        ticks(drawn(model.plot_feature_importance())[0])[0]
        == features(frame).columns[theirs.feature_importances_.argmax()]
    )
    assert len(drawn(model.plot_shap_summary(frame))[0].collections) == 9
    weights = drawn(model.plot_tree(0))[2]
    assert_allclose(
        [bar.get_height() * 1000 for bar in weights.patches], theirs.get_leaf_weights()[: len(weights.patches)]
    )
    with pytest.raises(zb.InputError, match="no learning curves"):
        model.plot_learning_curves()


def test_drift():
    model, frame = trained("RMSE")
    drift = model.leaf_drift(frame.assign(a="new", f4=frame["f4"] + 1))
    [axes] = drawn(drift.plot())
    assert ticks(axes) == ["a", "f4"] and [bar.get_width() for bar in axes.patches] == drift.features.tolist()
    assert [text.get_text() for text in drawn(model.leaf_drift(frame).plot())[0].texts] == [
        "No feature moved beyond chance"
    ]


def test_outside_a_notebook_plot_leaves_one_figure_for_pyplot():
    model = estimator().fit(table(), "y", plot=True)
    assert len(pyplot.get_fignums()) == 1
    assert list(pyplot.gca().lines[0].get_ydata()) == model.evals_result_["learn"]["RMSE"]
    scores = zb.cv(zb.Pool(table(), "y"), iterations=4, fold_count=2, verbose=0, plot=True)
    assert len(pyplot.get_fignums()) == 2
    assert_array_equal(pyplot.gca().lines[1].get_ydata(), scores["test-RMSE-mean"])


def test_bad_requests_name_the_way_out():
    model, frame = trained("Logloss")
    for call, message in [
        (lambda: model.plot_tree(99), "tree_idx must be a whole number from 0 to"),
        (lambda: model.plot_learning_curves("AUC"), "'AUC' was not recorded.*'Logloss'"),
        (lambda: model.plot_feature_importance(frame, "ShapValues"), "plot_shap_summary"),
        (lambda: model.plot_feature_importance(max_features=0), "max_features"),
        (lambda: model.plot_shap_summary(frame, output="cat"), "not among the model's outputs"),
        (lambda: model.plot_shap_summary(frame[:0]), "no rows"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            call()
    assert not pyplot.get_fignums()


def test_without_shap_its_explanation_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "shap", None)
    X = np.arange(50.0)[:, None]
    with pytest.raises(ImportError, match="pip install shap"):
        estimator().fit(X, X[:, 0] % 7).shap_explanation(X)
