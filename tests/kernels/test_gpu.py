"""The GPU gives the CPU's bits. Each test runs through the shim in cuda_shim/, and on a real GPU if there is one."""

import dataclasses
import gc
import inspect
from importlib import import_module
from types import SimpleNamespace

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client
from numpy.testing import assert_array_equal

import zarrboost as zb
from gpus import STREAMED, assert_same_model
from support import LOSSES, Watcher, estimator, features, fitted, raw, table
from zarrboost.kernels import devices, protocol
from zarrboost.kernels.cpu.losses.sampling import N_HESSIANS
from zarrboost.kernels.cuda import gpu
from zarrboost.kernels.cuda.histograms import Tiles
from zarrboost.model.borders import Borders
from zarrboost.readers.batch import bin_floats

TRAINING = {
    "quantize_gradients",
    "make_tiles",
    "group_rows",
    "score_columns",
    "add_rows",
    "route_by_range",
    "add_leaf_sums",
    "add_leaf_values",
}
METRIC = {"row_values", "add_weighted", "add_weights"}
CATEGORIES = {"add_category", "add_range", "find_keys", "note_ranks", "count_by_slot", "write_codes", "keep_largest"}


@pytest.mark.parametrize("memory", [{}, STREAMED], ids=["resident", "streamed"])
@pytest.mark.parametrize("categories", [False, True], ids=["numbers", "categories"])
@pytest.mark.parametrize("loss", LOSSES)
def test_fits_predictions_and_leaf_statistics(loss, categories, memory, launches):
    frame, new = table(loss, 5003, categories=categories), table(loss, 2501, seed=1, categories=categories)
    settings = {"iterations": 4, "leaf_estimation_iterations": 3, "use_best_model": False}
    expected, model = (
        estimator(loss, **settings, **own).fit(frame, "y", sample_weight="w", eval_set=new)
        for own in ({}, {"task_type": "GPU", **memory})
    )
    assert launches.keys() >= TRAINING | METRIC | (CATEGORIES if categories else set())
    assert launches["add_rows"] >= sum(len(tree.splits) for tree in model._model.trees)
    assert bool(launches["streamed"]) == bool(memory) != bool(launches["bin_columns"])
    assert_same_model(model, expected)

    launches.clear()
    assert_array_equal(raw(model, new), raw(expected, new))
    assert_array_equal(model.calc_leaf_indexes(new, 1), expected.calc_leaf_indexes(new, 1))
    assert_array_equal(*(own.leaf_statistics(new, "y", sample_weight="w") for own in (model, expected)))
    assert launches.keys() >= {"bin_columns", "sum_leaf_values", "leaf_indexes", "sum_leaf_weights"}
    assert ("look_up_tensors" in launches) == categories


@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        ("MAE", {"bootstrap_type": "Bernoulli"}),
        ("MultiQuantile:alpha=0.2,0.9", {"bootstrap_type": "No"}),
        ("Huber:delta=1", {"bagging_temperature": 0.7}),
        ("Poisson", {"custom_metric": "R2", "posterior_sampling": True}),
        ("Tweedie:variance_power=1.3", {"depth": 9}),
        ("MultiRMSE", {"rsm": 0.5}),
        ("RMSE", {"feature_weights": {"f0": 0.1, "f3": 5, "a": 0.5}}),
        ("MultiLogloss", {"one_hot_max_size": 20}),
        ("LambdaMart", {}),
        ("Quantile:alpha=0.3", {"numeric_keys": [["f0", "f2"]], "ignored_features": ["a", "b", "c"], "blend": [{}]}),
        ("Gamma", {"max_ctr_complexity": 1}),
        ("Expectile:alpha=0.7", {"max_ctr_complexity": 1, "eval_fraction": 0.3}),
        ("LogCosh", {"max_ctr_complexity": 1, "leaf_estimation_method": "Gradient"}),
        ("Cox", {"max_ctr_complexity": 1}),
        ("MAPE", {"max_ctr_complexity": 1}),
        ("MultiClassOneVsAll", {"max_ctr_complexity": 1}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_losses_and_settings(loss, settings, launches):
    frame = table(n_rows=2100, categories=True).assign(group=np.arange(2100) // 7)
    frame = (
        frame.assign(y=frame["y"].clip(0, 1).round(), z=frame["f0"] > 0)
        if "Logloss" in loss or "Class" in loss
        else frame.assign(y=frame["y"].abs())
    )
    labels = ["y", "z" if "Log" in loss else "f0"] if loss in ("MultiRMSE", "MultiLogloss") else "y"
    pool = zb.Pool(frame, labels, weight="w", group_id="group")
    expected, model = (estimator(loss, iterations=2, **settings, task_type=own).fit(pool) for own in ("CPU", "GPU"))
    assert launches.keys() >= TRAINING
    assert_same_model(model, expected)
    assert_array_equal(raw(model, frame), raw(expected, frame))


@pytest.mark.parametrize("memory", [0.95, 1e-9], ids=["resident", "streamed"])
def test_folds_share_blocks(memory, launches):
    pool = zb.Pool(table("Logloss", 1200, categories=True).drop(columns=["b", "c"]), "y", weight="w")
    params = {"iterations": 2, "depth": 2, "class_weights": [1, 2], "early_stopping_rounds": 5, "verbose": 0}
    expected, found = (zb.cv(pool, params, fold_count=2, task_type=own, gpu_ram_part=memory) for own in ("CPU", "GPU"))
    assert launches.keys() >= TRAINING and found.equals(expected)


@pytest.mark.parametrize("memory", [{}, STREAMED], ids=["resident", "streamed"])
def test_numeric_combinations(memory, launches):
    frame = table(n_rows=5003)
    expected, model = (
        fitted("RMSE", frame, numeric_combinations=4, **own) for own in ({}, {"task_type": "GPU", **memory})
    )
    assert model._model.pairs and launches.pop("combine_bins")
    assert_same_model(model, expected)
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert launches["combine_bins"]


def test_one_hot_splits_and_combinations_with_splits(launches):
    frame = table(n_rows=1500, categories=True)
    frame["y"] += 5 * (frame["c"] == "x")
    expected, model = (fitted("RMSE", frame, iterations=12, task_type=own) for own in ("CPU", "GPU"))
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert launches.keys() >= {"mark_levels", "chain_range"}


def test_outliers_tiny_floats_and_weights_of_all_sizes(launches):
    frame = table(n_rows=3001)
    frame["f0"] *= np.float32(1e-41)
    frame["w"] *= 10 ** np.random.default_rng(0).uniform(-6, 6, len(frame))
    frame.loc[7, "y"], frame.loc[8, "w"] = 1e12, 1e-42
    expected, model = (fitted("RMSE", frame, iterations=3, nan_mode="Max", task_type=own) for own in ("CPU", "GPU"))
    assert_same_model(model, expected)
    assert_array_equal(*(own.leaf_statistics(frame, sample_weight="w") for own in (model, expected)))


@pytest.mark.parametrize("loss", ["RMSE", "MAE"])
def test_labels_and_features_beyond_float32(loss, launches):
    frame = table(categories=True).astype({"y": float, "f4": float})
    frame[["y", "f4"]] += 1e9
    expected, model = (fitted(loss, frame, iterations=5, task_type=own) for own in ("CPU", "GPU"))
    assert_same_model(model, expected)
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert model.get_metadata()["label_type"] == "float64"


@pytest.mark.parametrize(
    ("n_slots", "lanes", "shared_bytes"), [(1, 2, None), (8, 2, 48 << 10), (520, 2, None), (2, 11, None)]
)
def test_histograms_that_overflow_or_outgrow_shared_memory(n_slots, lanes, shared_bytes, cupy, monkeypatch):
    rng, n_rows, device = np.random.default_rng(0), 20_011, devices.find_device(0)
    monkeypatch.setattr(device.memory, "shared_bytes", shared_bytes or device.memory.shared_bytes)
    n_bins = np.array([2, 256, 7, 30, 255, 3] * (7 if n_slots < 100 else 1))
    bins = rng.integers(n_bins[:, None], size=(len(n_bins), n_rows)).astype(np.uint8)
    leaf, taken = rng.integers(2 * n_slots, size=n_rows).astype(np.uint16), rng.random(n_rows) < 0.8
    terms = np.float32(np.round(rng.uniform(-0.5, 1, (n_rows, lanes)) * 2 ** rng.uniform(0, 40, (n_rows, 1))))
    terms[:, -1] = np.abs(terms[:, -1])
    shape, slots = (n_slots, np.append(0, n_bins[1:].cumsum()), lanes), np.int32(np.arange(-n_slots, n_slots).clip(-1))

    expected = devices.CPU.column_builder(*shape)
    expected.add(bins[1:-2], bins[-2:], leaf, terms[taken], np.uint32(np.flatnonzero(taken)), slots)
    builder, copy = device.column_builder(*shape), device.memory.copy
    flags = np.pad(taken, (0, 3 * n_rows)).view(np.uint32)
    builder.add(Tiles.of(copy(bins))[1:-2], Tiles.of(copy(bins[-2:])), *map(copy, (leaf, terms, flags)), slots)
    assert_array_equal(builder.finish().get(), expected.finish())


@pytest.mark.parametrize(
    "settings", [{"score_function": "NewtonL2"}, {"grow_policy": "Lossguide", "min_child_weight": 1}], ids=str
)
def test_a_gpu_with_48_kb_of_shared_memory(settings, cupy, monkeypatch):
    monkeypatch.setattr(gpu.find_gpu(0), "_kernels", {})  # each of which is given its limit when it is loaded
    monkeypatch.setattr(gpu.find_gpu(0), "shared_bytes", 48 << 10)
    frame, settings = table("Logloss", 2001), settings | {"iterations": 3, "bootstrap_type": "MVS"}
    expected = fitted("Logloss", frame, **settings)
    assert_same_model(fitted("Logloss", frame, task_type="GPU", **settings), expected)

    # With room for the magnitudes up to 1/16 alone, most rows are counted in the GPU's main memory.
    small = SimpleNamespace(shared_bytes=4 * (248 * 16 + N_HESSIANS))
    monkeypatch.setattr("zarrboost.kernels.cuda.sampling.gpu_of", lambda array: small)
    assert_same_model(fitted("Logloss", frame, task_type="GPU", **settings), expected)


def test_large_arrays_travel_through_the_pinned_buffers(cupy):
    device, values = gpu.find_gpu(0), np.arange(7_000_000.0).reshape(7, -1)
    assert_array_equal(device.read(device.copy(values), np.zeros_like(values)), values)


def test_binning_from_either_order(cupy):
    floats, device = np.float32([[0.5, np.nan], [2, 1], [-1, 3]]), gpu.find_gpu(0)
    borders = Borders([np.float32([0, 1]), np.float32([1, 2])], [False, True])
    for own in floats, np.asfortranarray(floats), device.copy(floats), device.copy(floats.T).T:
        out = device.zeros((2, 4), np.uint8)
        bin_floats(borders, own, np.arange(2), out, 1)
        assert out.get().tolist() == [[0, 1, 2, 0], [0, 2, 0, 2]]


@pytest.mark.parametrize("task_type", ["CPU", "GPU"])
@pytest.mark.parametrize("lazy", [False, True], ids=["cupy", "dask"])
def test_cupy_arrays_as_input(lazy, task_type, cupy, launches):
    def on_gpu(array):
        if not lazy:
            return cupy.asarray(array)
        parts = np.array_split(array, 3)
        return da.concatenate([da.from_delayed(dask.delayed(cupy.asarray)(own), own.shape, own.dtype) for own in parts])

    frame = table("Logloss", 1501)
    X, y, w = features(frame).to_numpy(), frame["y"].to_numpy(), frame["w"].to_numpy()
    expected = estimator("Logloss", iterations=3).fit(X, y, [4], sample_weight=w)
    model = estimator("Logloss", iterations=3, task_type=task_type).fit(
        on_gpu(X), on_gpu(y), [4], sample_weight=on_gpu(w)
    )
    assert_same_model(model, expected)
    assert_array_equal(raw(model, on_gpu(X)), raw(expected, X))
    assert_array_equal(raw(model, on_gpu(X.astype(np.float64))), raw(expected, X))
    assert ("bin_columns" in launches) == (task_type == "GPU")


def test_a_stored_pool_is_continued_and_resumed_across_devices(tmp_path, launches):
    pool = zb.quantize(table(n_rows=1501, categories=True), tmp_path / "pool.zarr", label="y", weight="w")
    first, settings = estimator(iterations=2).fit(pool), {"iterations": 4, "checkpoint_dir": tmp_path / "checkpoints"}
    expected = estimator(**settings).fit(pool, init_model=first)
    with pytest.raises(KeyboardInterrupt):
        estimator(**settings).fit(pool, init_model=first, callbacks=[Watcher(2)])
    watcher = Watcher()
    model = estimator(**settings, task_type="GPU").fit(pool, init_model=first, callbacks=[watcher])
    assert watcher.seen == [2, 3, 4] and launches["add_rows"]
    assert_array_equal(raw(model, pool), raw(expected, pool))


def test_a_cluster_and_then_an_empty_gpu(cupy, launches):
    frame = table("Logloss", 2001, categories=True)
    expected = fitted("Logloss", frame, iterations=2)
    fitted("Logloss", frame, iterations=1, task_type="GPU")  # leaves the tables that all fits share
    gc.collect()
    before = cupy.get_default_memory_pool().used_bytes()
    with Client(n_workers=2, threads_per_worker=1, processes=False, dashboard_address=None):
        model = fitted("Logloss", frame, iterations=2, task_type="GPU")
        with pytest.raises(zb.InputError, match="a worker per GPU"):
            fitted("Logloss", frame, task_type="GPU", devices="0")
    assert len(model._report.tasks) == 2 and launches["add_rows"]
    assert_same_model(model, expected)
    gc.collect()
    assert cupy.get_default_memory_pool().used_bytes() == before


def test_devices_picks_the_gpu(cupy, launches):
    last = cupy.cuda.runtime.getDeviceCount() - 1
    model, X = fitted("RMSE", table(), iterations=2, task_type="GPU", devices=str(last)), features(table()).to_numpy()
    assert_array_equal(raw(model, cupy.asarray(X)), raw(fitted("RMSE", table(), iterations=2), X))
    assert [name for name in launches if name.startswith("GPU")] == [f"GPU {last}"]
    for wrong, message in (last + 1, "CUDA finds"), ("0:1", "one GPU"), ([0, 1], "one GPU"):
        with pytest.raises(zb.InputError, match=message):
            fitted("RMSE", table(), task_type="GPU", devices=wrong)


@pytest.mark.parametrize("module", [item.name for item in dataclasses.fields(devices.CPU)[5:]])
def test_launchers_have_the_signatures_of_the_cpu_kernels(module):
    on_cpu, on_gpu = getattr(devices.CPU, module), import_module(f"zarrboost.kernels.cuda.{module}")
    names = [name for name in vars(getattr(protocol, f"{module.title()}Kernels")) if not name.startswith("_")]
    assert names
    for name in names:
        launcher, kernel = getattr(on_gpu, name), getattr(on_cpu, name)
        assert inspect.signature(launcher, eval_str=True) == inspect.signature(
            getattr(kernel, "py_func", kernel), eval_str=True
        )


def test_trees_with_their_nodes_listed(launches):
    frame = table("MultiClass", 1501, categories=True)
    expected = fitted("MultiClass", frame, iterations=3)
    trees = [tree.expanded() if number else tree for number, tree in enumerate(expected._model.trees)]
    model = estimator("MultiClass", task_type="GPU")._become(dataclasses.replace(expected._model, trees=trees))
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert_array_equal(model.calc_leaf_indexes(frame, 1), expected.calc_leaf_indexes(frame, 1))
    assert_array_equal(model.leaf_statistics(features(frame)), expected.leaf_statistics(features(frame)))
    assert launches.keys() >= {"sum_leaf_values", "leaf_indexes", "sum_leaf_weights"}


@pytest.mark.parametrize(
    ("loss", "settings"),
    [
        ("Logloss", {"grow_policy": "Lossguide", "max_leaves": 25, "depth": None}),
        ("RMSE", {"grow_policy": "Lossguide", "category_splits": "statistics", **STREAMED}),
        ("MultiClass", {"grow_policy": "Depthwise"}),
        ("Logloss", {"grow_policy": "Depthwise", "min_data_in_leaf": 9, "min_child_weight": 3, "score_function": "L2"}),
        ("Logloss", {"score_function": "NewtonL2"}),
        ("RMSE", {"category_splits": "sets", "missing_splits": "learned"}),
    ],
    ids=str,
)
def test_other_shapes_and_splits(loss, settings, launches):
    frame = table(loss, 3001, categories=True)
    expected, model = (fitted(loss, frame, iterations=4, **settings, task_type=own) for own in ("CPU", "GPU"))
    assert launches["add_rows"] and bool(launches["route_by_nodes"]) == ("grow_policy" in settings)
    assert_same_model(model, expected)
    assert_array_equal(raw(model, frame), raw(expected, frame))
    assert launches["sum_leaf_values"]


@pytest.mark.parametrize(
    ("loss", "settings"),
    [("Logloss", {"grow_policy": "Lossguide", "max_leaves": 25, "depth": None}), ("MultiClass", STREAMED)],
    ids=str,
)
def test_a_tall_tables_sample(loss, settings, launches, as_tall):
    frame = table(loss, 5003, categories=True)
    expected, model = (fitted(loss, frame, iterations=4, **settings, task_type=own) for own in ("CPU", "GPU"))
    assert launches["draw_rows"] and launches["copy_rows"]
    assert_same_model(model, expected)
