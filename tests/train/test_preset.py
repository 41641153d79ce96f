"""preset="auto"."""

import functools
import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from support import Watcher, estimator, features, raw, table
from zarrboost.cli.main import main
from zarrboost.jobs.preset import choosing, sample, trials


def auto(loss="RMSE", **params):
    """With few trees, so that trials are short."""
    return type(estimator(loss if isinstance(loss, str) else "RMSE"))(
        **{"loss_function": loss, "preset": "auto", "iterations": 12, "verbose": 0} | params
    )


def rows(loss="RMSE", seed=0):
    return table(loss, 1500, seed, categories=True)


@pytest.fixture(autouse=True)
def one_fold(monkeypatch):
    monkeypatch.setattr(trials, "_MOST_FOLDS", 1)


@functools.cache
def reference():
    return auto(thread_count=1).fit(rows(), "y", sample_weight="w")


def assert_as_reference(model):
    assert model.get_all_params() == reference().get_all_params()
    assert_array_equal(raw(model, rows(seed=1)), raw(reference(), rows(seed=1)))


@pytest.mark.slow
def test_it_suits_the_model_to_the_table(monkeypatch):
    monkeypatch.setattr(trials, "_TREES", 40)
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(2, 1500, 3))
    labels = {"slanted": lambda X: 1.0 * (X[:, 0] > X[:, 1]), "noisy": lambda X: X[:, 0] + rng.normal(0, 4, len(X))}
    for name, label in labels.items():
        y, expected = label(X), label(new)
        chosen, plain = (zb.ZarrBoostRegressor(preset=own, verbose=0).fit(X, y) for own in ("auto", None))
        error, usual = (np.mean((model.predict(new) - expected) ** 2) for model in (chosen, plain))
        assert error < usual * (0.7 if name == "slanted" else 0.99)


def test_what_it_chose_is_shown_and_gives_the_same_model(tmp_path):
    chosen = reference().get_all_params()
    assert chosen.pop("preset") == "auto" and f"learning_rate={chosen['learning_rate']}" in repr(reference().summary())
    again = zb.ZarrBoostRegressor(**chosen, verbose=0).fit(rows(), "y", sample_weight="w")
    assert_array_equal(raw(again, rows()), raw(reference(), rows()))
    reference().save_model(tmp_path / "model.zbm")
    assert_as_reference(zb.load_model(tmp_path / "model.zbm"))
    assert reference().get_params()["learning_rate"] is None


@pytest.fixture
def short(monkeypatch):
    """Few trees, though `iterations` is left to the preset."""
    monkeypatch.setattr(trials, "_TREES", 8)
    monkeypatch.setattr(choosing, "_FEWEST_TREES", 10)
    monkeypatch.setattr(choosing, "_FINE", choosing._Schedule(0.3, 20))
    monkeypatch.setattr(choosing, "_COARSE", choosing._Schedule(0.3, 15))


def test_it_blends_and_its_parameters_give_the_same_blend(short):
    frame = rows()
    frame["y"] += 3 * (frame["f5"].round(1) * 10 % 2)  # which only a key of that number finds in so few trees
    frame["f5"] = frame["f5"].round(1)
    model = auto(iterations=None).fit(frame, "y", sample_weight="w")
    chosen = model.get_all_params()
    assert chosen.pop("preset") == "auto" and "member 2" in repr(model.summary())
    assert any(["f5"] in member.get("numeric_keys", ()) for member in chosen["blend"])
    again = zb.ZarrBoostRegressor(**json.loads(json.dumps(chosen)), verbose=0).fit(frame, "y", sample_weight="w")
    assert_array_equal(raw(again, frame), raw(model, frame))
    alone = auto(iterations=None, blend=[]).fit(frame, "y", sample_weight="w")
    assert alone.tree_count_ == chosen["iterations"] < model.tree_count_


def test_its_blend_fits_catboosts_formats_if_asked(short, tmp_path):
    rows().to_parquet(data := tmp_path / "rows.parquet")
    with pytest.raises(SystemExit, match="^0$"):
        main(["fit", str(data), "--model", str(tmp_path / "model.cbm"), "--preset", "auto", "--label", "y"])
    model = auto(iterations=None, category_splits="statistics", missing_splits="fixed", numeric_combinations=0)
    assert model.fit(rows(), "y").get_all_params()["blend"]
    assert_array_equal(raw(zb.load_model(tmp_path / "model.cbm"), rows()), raw(model, rows()))


@pytest.mark.parametrize(
    "given",
    [
        {"depth": 6, "rsm": 1.0, "learning_rate": 0.25},
        {"grow_policy": "Depthwise", "numeric_combinations": 3, "category_splits": "statistics"},
        {"min_data_in_leaf": 30},
        {"max_leaves": 5},
    ],
    ids=lambda given: next(iter(given)),
)
def test_what_was_given_stands(given):
    assert given.items() <= auto(**given).fit(rows(), "y").get_all_params().items()


def test_a_default_that_is_given_stands_too(monkeypatch):
    monkeypatch.setattr(trials, "_TREES", 10)
    X = np.random.default_rng(0).normal(size=(400, 2))
    model = auto(iterations=1000, numeric_combinations=0).fit(X, X[:, 0] > X[:, 1])
    assert model.tree_count_ == 1000 and not model._model.pairs


def test_one_model_from_a_pool_a_filter_and_a_checkpoint(tmp_path):
    assert_as_reference(auto().fit(zb.quantize(rows(), tmp_path / "pool.zarr", label="y", weight="w", chunk_rows=200)))
    mixed = pd.concat([rows().assign(keep=1), rows(seed=2).assign(keep=0)]).sort_index(kind="stable")
    pool = zb.Pool(mixed, "y", weight="w", features=list(features(rows())), filters=[("keep", "==", 1)])
    model, watcher = auto(checkpoint_dir=tmp_path / "saved"), Watcher()
    with pytest.raises(KeyboardInterrupt):
        model.fit(pool, callbacks=[Watcher(7)])
    assert_as_reference(model.fit(pool, callbacks=[watcher]))
    assert watcher.seen == list(range(7, 13))


@pytest.mark.slow
def test_one_model_on_a_cluster_from_a_sample(request, monkeypatch):
    monkeypatch.setattr(sample, "_MOST_ROWS", 700)
    here = auto().fit(rows(), "y", sample_weight="w")
    request.getfixturevalue("client")
    there = auto().fit(dd.from_pandas(rows(), npartitions=5), "y", sample_weight="w")
    assert there.get_all_params() == here.get_all_params() and there._report.route != "local"
    assert_array_equal(raw(there, rows()), raw(here, rows()))


@pytest.mark.slow
def test_an_eval_set_has_no_say():
    model = auto(use_best_model=False).fit(rows(), "y", sample_weight="w", eval_set=rows(seed=3))
    assert_as_reference(model)


class Squares:
    def calc_ders_range(self, scores, labels, weights):
        return [(label - score, -1.0) for score, label in zip(scores, labels)]


@pytest.mark.parametrize(
    "loss",
    ["Logloss", "MultiClass", "MAE", "Poisson", "MultiRMSE", "MultiLogloss", "LambdaMart", "QueryRMSE", Squares()],
)
@pytest.mark.slow
def test_every_kind_of_loss(loss):
    frame = rows()
    y = frame["y"].round().clip(0, 3)
    labels = {
        "Logloss": np.where(y > 0, "yes", "no"),
        "MultiRMSE": np.c_[y, -y],
        "MultiLogloss": np.c_[y > 0, y > 1] * 1,
    }
    groups = {"group_id": np.arange(1500) // 10} if loss in ("QueryRMSE", "LambdaMart") else {}
    model = auto(loss, grow_policy="Lossguide").fit(zb.Pool(features(frame), labels.get(loss, y), **groups), verbose=0)
    assert model.get_all_params()["max_leaves"] != 31 and model.tree_count_ == 12
    scores = raw(model, frame).reshape(1500, -1)
    assert np.corrcoef(scores[:, -1 if loss == "MultiClass" else 0], y)[0, 1] > 0.4


@pytest.mark.parametrize("loss", ["MultiClass", "MultiRMSE", "LambdaMart", Squares()])
@pytest.mark.slow
def test_every_kind_of_loss_is_blended(loss, short):
    y = rows()["y"].round().clip(0, 3)
    roles = {"group_id": np.arange(1500) // 10} if loss == "LambdaMart" else {}
    pool = zb.Pool(features(rows()), np.c_[y, -y] if loss == "MultiRMSE" else y, weight=rows()["w"], **roles)
    model = auto(loss, iterations=None).fit(pool)
    scores = raw(model, rows()).reshape(1500, -1)
    assert model.get_all_params()["blend"] and np.corrcoef(scores[:, -1 if loss == "MultiClass" else 0], y)[0, 1] > 0.4


@pytest.mark.slow
def test_rare_classes_baselines_weights_and_earlier_models():
    frame = rows("MultiClass")
    frame.loc[:7, "y"] = range(4, 12)  # of which some are only among the held-out rows
    settings = {
        "grow_policy": "SymmetricTree",
        "depth": 3,
        "auto_class_weights": "SqrtBalanced",
        "ignored_features": ["f3"],
    }
    first = auto("MultiClass", **settings).fit(frame, "y", baseline=np.zeros((1500, 12)))
    second = auto("MultiClass", **settings).fit(frame, "y", baseline=np.zeros((1500, 12)), init_model=first)
    assert second.tree_count_ == 24 and len(second.classes_) == 12
    assert second.evals_result_["learn"]["MultiClass"][-1] < first.evals_result_["learn"]["MultiClass"][-1]


@pytest.mark.parametrize("order", ["time", "groups"])
def test_rows_are_held_out_by_time_or_by_group(order, monkeypatch):
    def divided(self, fold):
        seen.append(pools := divide(self, fold))
        return pools

    seen, divide = [], sample.Sample.divided
    monkeypatch.setattr(sample.Sample, "divided", divided)
    pool = zb.Pool(features(rows()), np.arange(1500.0), group_id=np.arange(1500) // 10 if order == "groups" else None)
    auto(has_time=order == "time", depth=2, grow_policy="SymmetricTree").fit(pool)
    [(learned, held)] = seen
    assert len(learned.label) + len(held.label) == 1500 and 200 < len(held.label) < 400
    if order == "time":
        assert learned.label.max() < held.label.min()
    else:
        assert set(learned.label // 10).isdisjoint(held.label // 10)


def test_too_few_rows_keep_the_plain_defaults():
    frame = rows()[:60]
    assert_array_equal(*(raw(auto(preset=preset).fit(frame, "y"), frame) for preset in ("auto", None)))


@pytest.mark.slow
def test_cross_validation_has_a_row_for_each_tree(monkeypatch):
    monkeypatch.setattr(trials, "_TREES", 10)
    curve = zb.cv(zb.Pool(features(rows())[:600], rows()["y"][:600]), preset="auto", depth=2, fold_count=2, verbose=0)
    assert curve["test-RMSE-mean"].iloc[-1] < 0.9 * curve["test-RMSE-mean"].iloc[0]


def test_the_command(tmp_path, capsys):
    rows().to_parquet(data := tmp_path / "rows.parquet")
    flags = "--preset auto --iterations 12 --label y --weight w --json"
    with pytest.raises(SystemExit, match="^0$"):
        main(["fit", str(data), "--model", str(tmp_path / "model.zbm"), *flags.split()])
    assert_as_reference(zb.load_model(tmp_path / "model.zbm"))
    printed = capsys.readouterr()
    assert json.loads(printed.out)["preset"].items() <= reference().get_all_params().items()
    assert printed.err.index("Trial ") < printed.err.index("Tree 12/12")
