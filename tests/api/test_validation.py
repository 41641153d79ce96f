"""Folds, out-of-fold predictions and searches."""

import threading
import weakref
from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, ParameterGrid, ShuffleSplit, StratifiedKFold

import zarrboost as zb
from support import Watcher, estimator, raw, table, warns
from zarrboost.model_selection import fold_copies, study
from zarrboost.train.boosting import Boosting
from zarrboost.train.setup import loading

PARAMS = {"iterations": 8, "depth": 3, "learning_rate": 0.3, "verbose": 0}


def regions(loss="RMSE", n_rows=1500):
    frame = table(loss, n_rows, categories=True)
    return frame.assign(region=np.random.default_rng(1).choice([10, 9, 100, 2], n_rows, p=[0.4, 0.3, 0.2, 0.1]))


def pool_of(frame, **more):
    return zb.Pool(frame, "y", weight="w", **more)


def saved(model, folder):
    model.save_model(folder / "model.zbm")
    return (folder / "model.zbm").read_bytes()


@pytest.fixture
def n_loaded(monkeypatch):
    counts, fill = [], loading.Binning.fill
    monkeypatch.setattr(loading.Binning, "fill", lambda *given: counts.append(given[-1].n_rows) or fill(*given))
    return counts


@pytest.mark.parametrize("more", [{}, {"grow_policy": "Lossguide", "depth": None}])
def test_a_fold_for_each_value_is_scored_on_its_rows(more, many_blocks, n_loaded):
    frame = regions()
    curve, models = zb.cv(pool_of(frame), PARAMS | more, folds="region", return_models=True)
    assert sum(n_loaded) == len(frame) and "region" not in models[0].feature_names_
    expected, scores = np.empty(len(frame)), []
    for value, model in zip([2, 9, 10, 100], models, strict=True):
        rows = frame[frame["region"] == value]
        expected[rows.index] = model.predict(rows)
        scores.append(model.evals_result_["validation"]["RMSE"][-1])
        assert scores[-1] == pytest.approx(np.average((model.predict(rows) - rows["y"]) ** 2, weights=rows["w"]) ** 0.5)
        assert model.get_metadata()["training_rows"] == str((frame.drop(rows.index)["w"] > 0).sum())
    assert curve.iloc[-1, 1:3].tolist() == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert_array_equal(zb.cross_val_predict(estimator(**PARAMS | more), pool_of(frame), folds="region"), expected)


@pytest.mark.parametrize(
    ("loss", "more"),
    [
        ("RMSE", {"numeric_combinations": 4, "learning_rate": 0.6}),
        ("MAE", {}),
        ("Logloss", {"auto_class_weights": "Balanced", "boost_from_average": True}),
        ("MultiClass", {"category_splits": "sets", "eval_fraction": 0.2, "early_stopping_rounds": 2}),
        ("RMSE", {"preset": "auto", "grow_policy": "SymmetricTree", "max_ctr_complexity": 1}),
    ],
)
def test_no_held_out_label_reaches_its_model(loss, more):
    frame = regions(loss, 800).assign(start=lambda rows: rows["f0"] / 9)
    held = frame["region"] == 9
    changed = frame.assign(y=frame["y"].where(~held, frame["y"].max() if loss in ("Logloss", "MultiClass") else 1e6))
    roles = {"baseline": "start"} if loss == "Logloss" else {}
    before, after = (
        zb.cross_val_predict(
            estimator(loss, **more), pool_of(rows, **roles), folds="region", prediction_type="RawFormulaVal"
        )
        for rows in (frame, changed)
    )
    assert_array_equal(before[held], after[held])
    assert (before[~held] != after[~held]).any()


def test_one_result_from_any_table_threads_or_workers(tmp_path, request, monkeypatch):
    frame = regions("Logloss").astype({"region": str})
    frame.to_csv(tmp_path / "rows.csv", index=False)
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y", weight="w", chunk_rows=400)
    model = estimator("Logloss", iterations=4, max_ctr_complexity=1)
    scores = partial(zb.cross_val_predict, model, prediction_type="RawFormulaVal")
    by_region, by_class = scores(pool_of(frame), folds="region"), scores(pool_of(frame), stratified=True)
    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    assert_array_equal(scores(pool_of(tmp_path / "rows.csv"), folds="region"), by_region)
    assert_array_equal(scores(pool_of(frame.drop(columns="region")), folds=frame["region"]), by_region)
    assert_array_equal(scores(stored, folds="region"), by_region)
    request.getfixturevalue("client")
    lazy = pool_of(dd.from_pandas(frame, npartitions=4))
    pd.testing.assert_series_equal(scores(lazy, folds="region").compute(), pd.Series(by_region, name="prediction"))
    kept = scores(lazy, stratified=True, keep=["a"]).compute()
    assert (kept["a"].tolist(), kept["prediction"].tolist()) == (frame["a"].tolist(), by_class.tolist())


def test_folds_that_take_turns_on_threads_stop_together_and_pass_a_fault_on(monkeypatch):
    pool, params = pool_of(regions()), PARAMS | {"iterations": 200, "learning_rate": 1, "thread_count": 2}
    run = partial(zb.cv, pool, params, fold_count=5, early_stopping_rounds=4)
    expected, threads, step = run(), set(), Boosting.step

    def noted(fit):
        threads.add(threading.current_thread().name)
        return step(fit)

    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    monkeypatch.setattr(Boosting, "step", noted)
    pd.testing.assert_frame_equal(run(), expected)
    assert len(expected) < 100 and len(threads) == 2
    monkeypatch.setattr(Boosting, "step", lambda fit: step(fit) if fit.monitor.n_trees < 3 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run()
    assert not threads & {thread.name for thread in threading.enumerate()}


@pytest.mark.parametrize(
    ("loss", "more", "how"),
    [
        ("Logloss", {"auto_class_weights": "Balanced", "custom_metric": ["AUC", "F1:use_weights=false"]}, {}),
        ("MAE", {"grow_policy": "Lossguide", "depth": None}, {"type": "Inverted"}),
        ("MultiClass", {"bootstrap_type": "Bayesian"}, {"type": "TimeSeries"}),
        ("RMSE", {}, {"shuffle": False}),
    ],
)
def test_folds_whose_rows_are_copied_apart_have_the_same_curves(loss, more, how, many_blocks, monkeypatch):
    pool, sizes, picked = pool_of(table(loss, 1500)), [], fold_copies.Picked
    run = partial(zb.cv, pool, PARAMS | more | {"loss_function": loss, "thread_count": 2}, fold_count=3, **how)
    monkeypatch.setattr(fold_copies, "Picked", lambda sources: sizes.append(picked(sources).n_rows) or picked(sources))
    expected = run()
    assert not sizes
    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    pd.testing.assert_frame_equal(run(), expected, check_exact=True)
    assert sum(sizes) > 1500


def test_workers_share_the_blocks_and_go_on_when_one_is_lost(request):
    def n_held():
        from zarrboost.train.setup.loading import _held

        return sum(block.n_rows for held in _held.values() for block in held.blocks)

    def n_copies():
        from zarrboost.engine.cache import _fits

        states = [state for fit in _fits.values() for span in fit.spans.values() for state in span]
        return sum({id(state.block.arrays): state.block.n_rows for state in states if hasattr(state, "block")}.values())

    class Killer:
        def after_iteration(self, info):
            if info.iteration == 10:
                assert sum(client.run(n_held).values()) == sum(client.run(n_copies).values()) == 1500
                client.restart_workers([min(client.nthreads())])

    pool, params = (
        pool_of(dd.from_pandas(regions()[["f0", "f1", "y", "w"]], npartitions=3)),
        PARAMS | {"iterations": 25},
    )
    expected, client = zb.cv(pool, params, fold_count=2), request.getfixturevalue("client")
    pd.testing.assert_frame_equal(zb.cv(pool, params, fold_count=2, callbacks=[Killer()]), expected, check_exact=True)
    assert not any(client.run(n_held).values())


def training_rows(pool, **how):
    models = zb.cv(pool, PARAMS | {"iterations": 1}, return_models=True, **how)[1]
    return [int(model.get_metadata()["training_rows"]) for model in models]


def test_ways_to_deal_the_rows():
    frame = regions()[["f0", "y", "region"]]
    pool, sizes = zb.Pool(frame, "y"), frame["region"].value_counts().sort_index().tolist()
    assert (
        training_rows(pool, folds="region", type="Inverted")
        == training_rows(pool, folds="region", inverted=True)
        == sizes
    )
    assert training_rows(pool, folds="region", type="TimeSeries") == np.cumsum(sizes)[:-1].tolist()
    assert training_rows(pool, folds="region", type="TimeSeries", fold_count=3) == np.cumsum(sizes)[:-1].tolist()
    assert training_rows(pool, folds="region", fold_count=2) == pytest.approx([750, 750], abs=40)
    assert training_rows(pool, folds=np.arange(1500) // 3, fold_count=5) == [1200] * 5
    assert training_rows(pool, folds=ShuffleSplit(4, train_size=0.5, test_size=0.1)) == [750] * 4
    assert training_rows(pool, folds=iter([(range(10), [11, 12])])) == [10]
    assert training_rows(zb.Pool(frame, "y", group_id=np.arange(1500) // 400), shuffle=False) == [700, 1100, 1200]
    assert training_rows(zb.Pool(frame, "y", group_id=np.arange(1500) // 500), folds=GroupKFold(3)) == [1000] * 3
    named = zb.cv(zb.Pool(frame, "y", features=["region", "f0"]), PARAMS, folds="region", return_models=True)[1]
    assert named[0].feature_names_ == ["region", "f0"]


def test_positions_still_mean_the_pools_features():
    frame = regions()[["region", "f2", "f0", "y"]]
    [model, *_] = zb.cv(
        zb.Pool(frame, "y"), PARAMS, monotone_constraints=[0, 0, -1], folds="region", return_models=True
    )[1]
    assert (np.diff(model.predict(frame.assign(f2=0).sort_values("f0"))) <= 0).all()
    [model, *_] = zb.cv(zb.Pool(frame.round(), "y"), PARAMS, cat_features=[1], folds="region", return_models=True)[1]
    assert (model.feature_names_, model.get_cat_feature_indices()) == (["f2", "f0"], [0])


@pytest.mark.parametrize(
    ("how", "roles", "message"),
    [
        ({"folds": "regon"}, {}, "no column 'regon'.*'region'"),
        ({"folds": "region"}, {"group_id": np.arange(1500) // 9}, "divides the group at row"),
        ({"folds": KFold(7)}, {"group_id": np.arange(1500) // 9}, "divides the group"),
        ({"folds": [1] * 1500}, {}, r"1 value\(s\)"),
        ({"folds": [1, 2]}, {}, "lengths"),
        ({"folds": "f0"}, {}, "fold_count"),
        ({"folds": "region", "fold_count": 5}, {}, "5 are needed"),
        ({"folds": [([0, 1, 2], [2, 3])]}, {}, "both trains on a row"),
        ({"folds": [([0, 1], [1500])]}, {}, "from 0 to 1499"),
        ({"folds": KFold(), "fold_count": 3}, {}, "splitter decides"),
        ({"folds": StratifiedKFold()}, {}, "splitter failed"),
    ],
)
@pytest.mark.filterwarnings("ignore:The groups parameter")
def test_folds_that_are_refused(how, roles, message):
    with pytest.raises(zb.InputError, match=message):
        zb.cv(pool_of(regions(), **roles), PARAMS, **how)


def test_more_that_is_refused_or_doubted(tmp_path):
    frame = regions("MultiClass")
    stored = zb.quantize(frame, tmp_path / "pool.zarr", label="y")
    for how, message in ({"folds": "region"}, "cat_features"), ({"folds": KFold()}, "in memory"):
        with pytest.raises(zb.InputError, match=message):
            zb.cv(stored, PARAMS, **how)
    with pytest.raises(zb.InputError, match="exactly once"):
        zb.cross_val_predict(estimator(), frame, "y", folds=ShuffleSplit())
    frame.loc[frame["region"] == 2, "y"] = 7
    with warns("fold '2' lack the class 7"):
        shares = zb.cross_val_predict(
            estimator("MultiClass"), frame, "y", folds="region", prediction_type="Probability"
        )
    assert shares.shape == (1500, 5) and shares[frame["region"] == 2, 4].max() < 0.2


def test_folds_stop_together():
    watcher, params = Watcher(), PARAMS | {"iterations": 100_000, "learning_rate": 1, "early_stopping_rounds": 5}
    curve, models = zb.cv(pool_of(regions()), params, return_models=True, callbacks=[watcher])
    assert len(curve) == curve["test-RMSE-mean"].argmin() + 6 == watcher.seen[-1] < 100
    assert [model.tree_count_ for model in models] == [len(curve)] * 3
    pd.testing.assert_frame_equal(curve, zb.cv(pool_of(regions()), PARAMS, iterations=len(curve), learning_rate=1))


@pytest.mark.parametrize("has_time", [False, True])
def test_eval_fraction(has_time):
    frame = table()
    model = estimator(iterations=300, learning_rate=1, eval_fraction=0.25, early_stopping_rounds=5, has_time=has_time)
    model.fit(frame.drop(columns="w"), "y")
    assert model.tree_count_ == model.best_iteration_ + 1 < 100
    assert int(model.get_metadata()["training_rows"]) == pytest.approx(2250, abs=0 if has_time else 80)
    if has_time:
        error = np.sqrt(np.mean((model.predict(frame[2250:]) - frame["y"][2250:]) ** 2))
        assert model.best_score_["validation"]["RMSE"] == pytest.approx(error)
    with pytest.raises(zb.InputError, match="exclude each other"):
        model.fit(frame, "y", eval_set=frame)


GRID = {"depth": [1, 4], "learning_rate": [0.01, 0.3, 3]}


def test_a_grid_search_agrees_with_scikit_learns(n_loaded, tmp_path):
    frame = table("Logloss").drop(columns="w")
    X, y, folds = frame.drop(columns="y"), frame["y"], KFold(3, shuffle=True, random_state=0)
    model = estimator("Logloss", depth=None, max_depth=2)
    found = model.grid_search(GRID, X, y, cv=folds)
    assert sum(n_loaded) == 2 * len(X)  # once for all the candidates, and once for the last fit
    theirs = GridSearchCV(estimator("Logloss"), GRID, cv=folds, scoring="neg_log_loss").fit(X, y)
    assert found.keys() == {"params", "cv_results"} and found["params"] == theirs.best_params_
    assert found["cv_results"]["test-Logloss-mean"][-1] == pytest.approx(-theirs.best_score_, rel=0.03)
    assert found.candidates["Logloss"].is_monotonic_increasing and len(found.candidates) == 6
    assert_array_equal(raw(model, X), raw(theirs.best_estimator_, X))
    assert log_loss(y, model.predict_proba(X)) < 0.5


@pytest.mark.parametrize(
    ("grid", "more", "how"),
    [
        ({"depth": [1, 4], "iterations": [3, 14], "subsample": [0.5, 1]}, {"thread_count": 1}, {}),
        ({"learning_rate": [0.1, 1, 1.5], "rsm": [0.5, 1]}, {"early_stopping_rounds": 2, "iterations": 25}, {}),
        (
            {"auto_class_weights": [None, "Balanced"], "l2_leaf_reg": [1, 9], "border_count": [9, 99]},
            {"eval_metric": "AUC:use_weights=false"},
            {},
        ),
        ({"grow_policy": ["SymmetricTree", "Depthwise"], "random_seed": [1, 2, 3]}, {}, {"halving": True}),
    ],
)
@pytest.mark.parametrize("way", ["many_blocks", "with_row_major"])
def test_candidates_that_share_a_copy_score_the_same(grid, more, how, way, monkeypatch, request):
    pool, copied, copy = pool_of(table("Logloss", 1500)), [], fold_copies._copy
    model = estimator("Logloss", **{"thread_count": 2} | more)
    monkeypatch.setattr(fold_copies, "_copy", lambda *given: copied.append(1) or copy(*given))
    expected = model.grid_search(grid, pool, refit=False, **how)
    assert not copied
    request.getfixturevalue(way)
    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    found = model.grid_search(grid, pool, refit=False, **how)
    assert found == expected and copied
    pd.testing.assert_frame_equal(found.candidates, expected.candidates, check_exact=True)


@pytest.mark.parametrize("way", ["threads", "copies", "client"])
def test_a_search_gives_the_curves_of_cv_and_the_model_of_fit(way, monkeypatch, request, tmp_path):
    pool = pool_of(table("Logloss", 1500, categories=way != "copies"))
    params = PARAMS | {"loss_function": "Logloss", "eval_metric": "AUC", "posterior_sampling": True}
    grid = {"depth": [1, 3], "l2_leaf_reg": [1, 300]}
    curves = [zb.cv(pool, params | own) for own in ParameterGrid(grid)]
    best = max(curves, key=lambda curve: curve["test-AUC-mean"].iloc[-1])
    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    if way == "client":
        request.getfixturevalue(way)
    found = (model := zb.ZarrBoostClassifier(**params)).grid_search(grid, pool, refit=way != "client")
    assert found["cv_results"] == best.to_dict("list")
    assert sorted(found.candidates["AUC"]) == sorted(curve["test-AUC-mean"].iloc[-1] for curve in curves)
    if way != "client":
        assert saved(model, tmp_path) == saved(zb.ZarrBoostClassifier(**params | found["params"]).fit(pool), tmp_path)


def test_a_fold_is_copied_once_for_all_candidates_and_then_freed(monkeypatch):
    alive, n_before, copy = weakref.WeakSet(), [], fold_copies._copy

    def noted(*given):
        n_before.append(len(alive))
        alive.add(part := copy(*given))
        return part

    monkeypatch.setattr(study, "_LEAST_VALUES", 0)
    monkeypatch.setattr(fold_copies, "_copy", noted)
    estimator(thread_count=1).grid_search(GRID, pool_of(table()), cv=4, refit=False)
    assert n_before == [0] * 4 and not alive


def test_a_search_resumes(tmp_path, monkeypatch):
    def search(stop_at=None):
        grown, grow = [], Boosting._grow_tree

        def counting(self):
            grown.append(1)
            if len(grown) == stop_at:
                raise KeyboardInterrupt
            return grow(self)

        with monkeypatch.context() as patch:
            patch.setattr(Boosting, "_grow_tree", counting)
            model = estimator(checkpoint_dir=tmp_path / "kept", max_ctr_complexity=1)
            return model.grid_search(GRID, pool_of(regions()), cv=2), saved(model, tmp_path), len(grown)

    *whole, n_trees = search()
    with pytest.raises(KeyboardInterrupt):
        search(stop_at=61)
    *resumed, n_left = search()
    assert resumed == whole and (n_trees, n_left) == (104, 44) and not list((tmp_path / "kept").iterdir())


def test_halving_one_split_and_early_stopping(capsys):
    pool, grid = pool_of(table()), {"learning_rate": [1e-5, 1e-4, 1e-3, 0.003, 0.01, 0.2]}
    found = estimator(iterations=30).grid_search(grid, pool, halving=True, refit=False, verbose=1000)
    assert found["params"] == {"learning_rate": 0.2} and found.candidates["trees"].tolist() == [30, 30, 10, 10, 10, 10]
    assert capsys.readouterr().err.splitlines()[-1].startswith("Tree 360/360")
    found = estimator().grid_search({"border_count": [1, 64]}, pool, search_by_train_test_split=True)
    assert found["params"] == {"border_count": 64} and len(found["cv_results"]["test-RMSE-std"]) == 8
    model = estimator(iterations=500, early_stopping_rounds=3)
    found = model.grid_search({"learning_rate": [0.8, 1.0]}, pool)
    assert list(found["params"]) == ["learning_rate"]
    assert model.tree_count_ == found.settings["iterations"] == np.argmin(found["cv_results"]["test-RMSE-mean"]) + 1


def test_a_randomized_search():
    def search(seed):
        laws = {"depth": stats.randint(1, 5), "l2_leaf_reg": stats.loguniform(0.1, 10), "rsm": (0.5, 1)}
        return estimator().randomized_search(laws, regions(), "y", cv="region", n_iter=3, partition_random_seed=seed)

    first, again, other = search(0), search(None), search(1)
    assert first == again != other and type(first["params"]["depth"]) is int


def test_searches_that_are_refused():
    for grid, message in [
        ({"dept": [1]}, "'dept'.*'depth'"),
        ({"depth": 3}, "list of values"),
        ({"depth": [3, 99]}, "depth must be"),
        ({"loss_function": ["RMSE", "MAE"]}, "eval_metric"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            estimator().grid_search(grid, "no such file", "y")


@pytest.mark.parametrize("algorithm", [None, "RecursiveByLossFunctionChange", "RecursiveByPredictionValuesChange"])
def test_selecting_features(algorithm):
    frame, held_out, model = table().drop(columns="w"), table(seed=1).drop(columns="w"), estimator(iterations=30)
    found = model.select_features(frame, "y", held_out, num_features_to_select=4, algorithm=algorithm, steps=2)
    assert found["selected_features"] == [0, 1, 2, 4] and sorted(found["eliminated_features_names"]) == ["f3", "f5"]
    assert found["loss_graph"]["loss_values"][-1] == model.best_score_["validation"]["RMSE"]
    assert model.ignored_features == [3, 5]
    assert_allclose(model.predict(held_out.drop(columns=["f3", "f5"])), model.predict(held_out))


def test_selecting_among_some_features():
    model = estimator()
    found = model.select_features(
        table(), "y", features_for_select="0,2-3", num_features_to_select=1, train_final_model=False
    )
    assert (found["selected_features"], found["eliminated_features"], model.is_fitted()) == ([0], [3, 2], False)
    with pytest.raises(zb.InputError, match="7 features to select from"):
        model.select_features(table(), "y", num_features_to_select=8)
