"""Bad input is refused with its cause, before training, and nothing is lost."""

import json
import shutil

import dask.dataframe as dd
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal
from sklearn.exceptions import NotFittedError

import zarrboost as zb
from support import estimator, features, fitted, raw, table
from zarrboost.train.growers.symmetric import SymmetricGrower


def with_value(column, value, loss="RMSE"):
    frame = table(loss).assign(w=1.0).astype({column: float})
    frame.loc[1234, column] = value
    return frame


@pytest.fixture
def no_training(monkeypatch):
    monkeypatch.setattr(SymmetricGrower, "start", lambda *arguments: pytest.fail("training began"))


@pytest.mark.parametrize("wrap", [lambda frame: frame, lambda frame: dd.from_pandas(frame, npartitions=3)])
@pytest.mark.parametrize(
    ("loss", "frame", "message"),
    [
        ("RMSE", table()[:0], "no rows"),
        ("Logloss", table().assign(y=1), "only one class"),
        ("Logloss", table("MultiClass"), "needs two classes"),
        ("MultiClass", table(), "continuous"),
        ("RMSE", table().assign(y="text"), "needs numbers"),
        ("RMSE", with_value("y", np.nan), "label is missing .* row 1234"),
        ("Logloss", with_value("y", np.nan, "Logloss"), "label is missing .* row 1234"),
        ("RMSE", with_value("y", np.inf), "label is infinite.* row 1234"),
        ("RMSE", with_value("y", 1e60), "too large"),
        ("RMSE", with_value("w", -1), "weight is negative at row 1234"),
        ("RMSE", with_value("w", np.nan), "weight is missing"),
        ("RMSE", table().assign(w=0), "All weights are zero"),
        ("RMSE", table().rename(columns={"y": "Y"}), "no column 'y' for the label. Did you mean 'Y'"),
        ("RMSE", table()[["y", "w"]], "0 feature"),
        ("RMSE", table()[["y", "w"]].assign(x=1), "constant"),
    ],
)
def test_bad_tables(loss, frame, message, wrap, no_training):
    with pytest.raises(zb.InputError, match=message):
        fitted(loss, wrap(frame))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"y": np.zeros(2999)}, "3000 rows, but the label has 2999"),
        ({"sample_weight": np.ones(3001)}, "3000 rows, but the weight has 3001"),
        ({"y": None}, "no label"),
        ({"eval_set": table("Logloss").drop(columns="f2")}, "lacks the column 'f2'"),
        ({"eval_set": table("Logloss")[:0]}, "eval_set has no rows"),
        ({"eval_set": table("MultiClass")}, "not among the classes"),
        ({"eval_set": with_value("y", np.nan, "Logloss")}, "label is missing"),
        ({"cat_features": ["nope"]}, "'nope', which is no feature"),
        ({"use_best_model": True}, "needs an eval_set"),
        ({"callbacks": [print]}, "after_iteration"),
    ],
)
def test_bad_arguments(keywords, message, no_training):
    with pytest.raises(zb.InputError, match=message):
        estimator("Logloss").fit(table("Logloss"), **{"y": "y"} | keywords)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"dept": 3}, "'dept' is unknown.* 'depth'"),
        ({"grow_policy": "Region"}, "grow_policy"),
        ({"depth": 17}, "depth must be .* 1 to 16"),
        ({"iterations": 2.5}, "iterations must be"),
        ({"learning_rate": np.nan}, "learning_rate must be"),
        ({"border_count": 256}, "border_count must be"),
        ({"loss_function": "RMSLE"}, "RMSLE"),
        ({"loss_function": "RMSE"}, "ZarrBoostRegressor"),
        ({"bootstrap_type": "Bayesian", "subsample": 0.5}, "subsample does not apply"),
        ({"class_weights": [1, 2, 3]}, "class_weights has 3"),
        ({"nan_mode": "Forbidden"}, "'f1' has missing values"),
        ({"memory_limit": "lots"}, "memory_limit must be"),
        ({"memory_limit": "100MB"}, "Raise memory_limit"),
        ({"memory_limit": "500MB", "depth": 16}, "lower depth"),
    ],
)
def test_bad_parameters(params, message, no_training):
    with pytest.raises(zb.InputError, match=message):
        fitted("Logloss", table("Logloss"), **params)


def test_bad_input_at_prediction(tmp_path):
    frame = table()
    with pytest.raises(NotFittedError):
        estimator().predict(frame)
    model = fitted("RMSE", frame)
    other_borders = zb.quantize(table(seed=1), tmp_path / "other.zarr", label="y")
    for data, message in [
        (frame.drop(columns="f0"), "lacks the column 'f0'"),
        (zb.Pool(frame, [1, 2]), "3000 rows, but the label has 2"),
        (np.zeros((3, 5)), "X has 5 features"),
        (frame.assign(f0="text"), "'f0' should hold numbers"),
        (other_borders, "lacks borders"),
        (tmp_path / "nowhere.parquet", "no file or folder"),
        (str(tmp_path / "*.csv"), "matches"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            model.predict(data)


def test_a_table_that_is_too_wide():
    for data in np.zeros((2, 100_001)), scipy.sparse.csr_array((2, 10**9)):
        with pytest.raises(zb.InputError, match="limit is 100,000"):
            estimator().fit(data, [0, 1])


def files_of(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def flip_a_byte(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * at)] ^= 0x10
    path.write_bytes(content)


@pytest.mark.parametrize("damage", ["delete", "truncate", "flip"])
def test_damage_to_any_file_of_a_pool_is_reported_or_harmless(damage, tmp_path):
    frame = table()
    zb.quantize(frame, tmp_path / "sound.zarr", label="y", weight="w", chunk_rows=1500)
    harm = {"delete": lambda path: path.unlink(), "truncate": lambda path: path.write_bytes(path.read_bytes()[:9])}
    for number, path in enumerate(files_of(tmp_path / "sound.zarr")):
        copy = shutil.copytree(tmp_path / "sound.zarr", tmp_path / f"{number}.zarr")
        harm.get(damage, flip_a_byte)(copy / path.relative_to(tmp_path / "sound.zarr"))
        try:
            model = estimator().fit(copy)
        except zb.InputError as error:
            assert "damaged" in str(error)
        else:
            assert (damage, path.name) == ("flip", "zarr.json")
            assert_array_equal(raw(model, frame), raw(fitted("RMSE", frame), frame))
    assert number >= 10


def test_swapped_chunks_and_newer_versions_are_reported(tmp_path):
    path = tmp_path / "pool.zarr"
    zb.quantize(table(), path, label="y", chunk_rows=1500)
    shutil.copy(path / "bins/c/0/0", path / "bins/c/0/1")
    with pytest.raises(zb.InputError, match="chunk 1 of 'bins'"):
        estimator().fit(path)
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["zarrboost_pool"]["version"] = 99
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(zb.InputError, match="Upgrade"):
        zb.open_pool(path)


def test_a_header_that_was_altered_but_is_well_formed_is_reported(tmp_path):
    path = tmp_path / "pool.zarr"
    zb.quantize(table(), path, label="y")
    metadata = json.loads((path / "zarr.json").read_text())
    metadata["attributes"]["zarrboost_pool"]["borders"].reverse()
    (path / "zarr.json").write_text(json.dumps(metadata))
    with pytest.raises(zb.InputError, match="damaged"):
        zb.open_pool(path)


def test_damage_anywhere_in_a_model_is_reported_or_harmless(tmp_path):
    frame, path = table(n_rows=200, categories=True), tmp_path / "model.zbm"
    model = fitted("RMSE", frame)
    model.save_model(path)
    sound, reported = path.read_bytes(), 0
    for at in np.linspace(0, 0.9999, 200):
        path.write_bytes(sound[: int(len(sound) * at)])
        with pytest.raises(zb.InputError, match="damaged"):
            zb.load_model(path)
        path.write_bytes(sound)
        flip_a_byte(path, at)
        try:
            assert_array_equal(raw(zb.load_model(path), frame), raw(model, frame))
        except zb.InputError:
            reported += 1
    assert reported > 180


def test_outputs_replace_only_their_own_kind_and_never_an_input(tmp_path):
    frame, data = table(), tmp_path / "data"
    data.mkdir()
    frame.to_parquet(data / "rows.parquet")
    (tmp_path / "link").symlink_to(data)
    zb.quantize(data, tmp_path / "pool.zarr", label="y")
    model = fitted("RMSE", frame)
    before = {path: path.read_bytes() for path in files_of(tmp_path)}
    for call, message in [
        (lambda: zb.quantize(data, tmp_path / "pool.zarr", label="y"), "overwrite=True"),
        (lambda: zb.quantize(frame, data, overwrite=True), "is not a pool"),
        (lambda: zb.quantize(data, data / "pool.zarr", overwrite=True), "lies on the input"),
        (lambda: zb.quantize(data, tmp_path / "link" / "pool.zarr"), "lies on the input"),
        (lambda: zb.quantize(data / "rows.parquet", tmp_path, overwrite=True), "lies on the input"),
        (lambda: zb.quantize(frame, data / "rows.parquet" / "pool.zarr"), "not a writable folder"),
        (lambda: zb.quantize(with_value("y", np.nan), tmp_path / "pool.zarr", label="y", overwrite=True), "missing"),
        (lambda: zb.quantize(frame, tmp_path / "new.zarr", lable="y"), "Did you mean 'label'"),
        (lambda: model.save_model(data / "rows.parquet", "zbm"), "is not a model"),
        (lambda: model.save_model(tmp_path / "model.pmml", "pmml"), "'pmml' is not supported"),
    ]:
        with pytest.raises(zb.InputError, match=message):
            call()
        assert {path: path.read_bytes() for path in files_of(tmp_path)} == before
    assert len(zb.quantize(features(frame)[:10], tmp_path / "pool.zarr", overwrite=True)) == 10
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "link", "pool.zarr"]


def test_pools_that_do_not_share_borders_are_not_trained_as_one(tmp_path):
    pools = [zb.quantize(table(seed=seed), tmp_path / f"{seed}.zarr", label="y") for seed in (0, 1)]
    with pytest.raises(zb.InputError, match="like="):
        estimator().fit(pools)
    with pytest.raises(zb.InputError, match="like="):
        estimator().fit(pools[0], eval_set=pools[1])
    with pytest.raises(zb.InputError, match="border_count=254"):
        estimator(border_count=32).fit(pools[0])


def test_a_depth_that_cannot_fit_is_refused_before_the_table_is_opened():
    with pytest.raises(zb.InputError, match="lower depth"):
        estimator(depth=16, memory_limit="450MB").fit("no such file.parquet", "y")
