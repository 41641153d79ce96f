"""What the GPU path costs, and how it meets a full GPU, a busy one, or none."""

import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import zarrboost as zb
from gpus import STREAMED, assert_same_model, forget_devices, shim_only
from support import estimator, features, fitted, raw, table
from zarrboost.apply.forest import forest_of
from zarrboost.engine.memory import gpu_arrays
from zarrboost.engine.memory.arrays import Arrays
from zarrboost.kernels import devices
from zarrboost.kernels.cuda import gpu, sources
from zarrboost.train.categories.sketch import SketchBuilder
from zarrboost.train.setup import plan


def traffic_of_a_tree(cupy, frame, **settings):
    class Meter:
        def after_iteration(self, info):
            readings.append(Counter(cupy.traffic))

    readings = []
    model = estimator("Logloss", iterations=4, depth=4, task_type="GPU", **settings)
    model.fit(frame, "y", sample_weight="w", callbacks=[Meter()])
    assert {len(tree.splits) for tree in model._model.trees} == {4}
    return readings[2] - readings[1]


@shim_only
def test_a_tree_waits_and_copies_as_little_for_many_blocks_as_for_one(cupy, monkeypatch):
    one = traffic_of_a_tree(cupy, table("Logloss", 2000))
    monkeypatch.setattr(plan, "_MAX_GPU_BLOCK_BYTES", 2000 * 58)
    five = traffic_of_a_tree(cupy, table("Logloss", 10_000))
    assert one["launches"] <= 40 < five["launches"] / 3
    assert one["waits"] == five["waits"] == 4 + 4  # for each level's cut, the gradients' sizes, the loss and the leaves
    assert one["down"] == five["down"] < 150_000  # a level's histograms alone would be more
    assert five["up"] < 2000


@shim_only
def test_streaming_fetches_all_columns_only_for_histograms(cupy):
    frame = table("Logloss", 2000)
    wider = frame.assign(**{f"g{number}": frame["f5"] + number for number in range(20)})
    narrow, wide = (traffic_of_a_tree(cupy, own, **STREAMED)["up"] for own in (frame, wider))
    assert (wide - narrow) // (20 * len(frame)) == 4


@shim_only
def test_streamed_rows_travel_while_kernels_run(cupy, launches):
    traffic = traffic_of_a_tree(cupy, table("Logloss", 30_000), **STREAMED)
    n_blocks = launches["add_leaf_sums"] // 4
    all_but_the_first = (n_blocks - 1) / n_blocks  # since a round begins with no kernel running
    assert n_blocks > 4 and traffic["beside kernels"] / traffic["up"] == pytest.approx(all_but_the_first, abs=0.02)


def test_streamed_arrays_come_back_before_they_are_next_used(cupy):
    arrays = gpu_arrays.StreamedArrays(device := gpu.find_gpu(0), Arrays(scores=np.zeros((2, 600_000))))
    for value, fetch in enumerate([lambda: arrays.row("scores", 1).get(), lambda: arrays.at_rest()["scores"]], 1):
        device.write(arrays["scores"], value)
        arrays.changed("scores")
        arrays.put_away()
        assert (fetch() == value).all()


@shim_only
def test_a_model_is_copied_once_for_all_batches(cupy):
    frame = features(table(n_rows=10, categories=True))
    model = fitted("RMSE", table(categories=True), iterations=50).set_params(task_type="GPU")
    raw(model, frame)
    cupy.traffic.clear()
    raw(model, frame)
    assert 0 < cupy.traffic["up"] < forest_of(model._model).values.nbytes / 4


@pytest.mark.parametrize("limit", [0, 1, 7, 400, 5000])
def test_few_keys_come_to_the_host_and_give_the_same_sketch(limit, cupy):
    rng, device = np.random.default_rng(0), devices.find_device(0)
    keys = np.append(np.uint64(0), rng.integers(2**64, size=3000, dtype=np.uint64))[rng.zipf(1.1, 9000) % 3001 - 1]
    keys[::5], weight, found = 0, np.float32(rng.random(9000) < 0.9), []
    for own in devices.CPU, device:
        ranks, builder = own.statistics.row_ranks(3, 100, own.memory.copy(weight)), SketchBuilder(limit)
        builder.add(*(listed := own.statistics.first_met(own.memory.copy(keys), ranks, limit)))
        sketch = builder.finish()
        found.append((sorted(zip(sketch.keys, sketch.ranks)), sketch.bound))
    assert found[0] == found[1] and len(listed[0]) <= 2 * limit + 2


@pytest.mark.parametrize("memory", [{}, STREAMED], ids=["resident", "streamed"])
def test_spans_are_read_side_by_side_into_one_block(memory, cupy, launches, monkeypatch, tmp_path, capsys):
    frame = table(n_rows=3000, categories=True).assign(group=np.arange(3000) // 7)
    for number in range(8):
        frame[400 * number : 400 * (number + 1)].to_parquet(tmp_path / f"{number}.parquet")
    monkeypatch.setattr("zarrboost.pool.dataset.piece_rows", lambda row_bytes: 400)
    monkeypatch.setattr(plan, "_MAX_GPU_BLOCK_BYTES", 10**6)
    pool, settings = zb.Pool(tmp_path, "y", weight="w", group_id="group"), {"iterations": 2}
    expected = estimator("QueryRMSE", **settings).fit(pool)
    model = estimator("QueryRMSE", **settings, **memory, task_type="GPU", thread_count=3, verbose=1).fit(pool)
    assert_same_model(model, expected)
    assert launches["bin_columns"] >= 8 * (not memory)
    assert launches["count_rows"] <= launches["choose_column"]  # so there was one block
    assert ("3,000 rows do not fit in the GPU's memory" in capsys.readouterr().err) == bool(memory)


@shim_only
def test_rows_stream_if_the_room_is_gone_when_they_ask_for_it(cupy, launches, monkeypatch):
    def taken(self, room, shapes):
        gpu.find_gpu(0).empty(cupy.MEMORY + 1, np.uint8)

    monkeypatch.setattr(gpu_arrays.ResidentArrays, "__init__", taken)
    assert_same_model(*(fitted("RMSE", table(), iterations=2, task_type=own) for own in ("GPU", "CPU")))
    assert launches["streamed"]


def test_a_full_gpu_says_what_to_do(cupy):
    with pytest.raises(MemoryError, match="GPU 0 is out of memory.*lower gpu_ram_part"):
        gpu.find_gpu(0).empty(1 << 42, np.uint8)


@shim_only
def test_tiles_are_made_anew_where_only_the_rows_fit(cupy, launches, monkeypatch):
    expected = fitted("RMSE", table(), iterations=2, task_type="GPU")
    assert launches.pop("make_tiles") == 1
    monkeypatch.setattr(gpu_arrays.GpuRoom, "can_keep", lambda self, n_bytes: n_bytes != 32 * 3000)
    assert_same_model(fitted("RMSE", table(), iterations=2, task_type="GPU"), expected)
    assert launches["make_tiles"] == 2 * 4 and not launches["streamed"]


SLOW_COPY = """
KERNEL copy_late(i64 n, const float* source, float* target) {
#ifdef __CUDA_ARCH__
    for (i64 start = clock64(); clock64() < start + 1000000000;) {}
#endif
    FOR_ROWS(row, n) target[row] = source[row];
}
"""


def test_an_array_that_another_stream_still_writes_is_waited_for(cupy):
    model, X = fitted("RMSE", table(), iterations=2, task_type="GPU"), features(table()).to_numpy().copy(order="C")
    expected, source, target = raw(model, X), cupy.asarray(X), cupy.asarray(np.zeros_like(X))
    kernel = cupy.RawKernel(sources.source("common.cuh") + SLOW_COPY, "copy_late", sources.OPTIONS)
    with cupy.cuda.Stream(non_blocking=True):
        kernel((1,), (64,), (np.int64(X.size), source, target))
    assert_array_equal(raw(model, target), expected)


def test_cudf_is_refused_with_a_way_out():
    frame = type("DataFrame", (), {"__module__": "cudf.core.dataframe"})()
    with pytest.raises(zb.InputError, match=r"cuDF.*to_arrow\(\)"):
        estimator().fit(frame, "y")
    with pytest.raises(zb.InputError, match=r"cuDF.*to_backend\('pandas'\)"):
        estimator().fit(SimpleNamespace(_meta=frame, divisions=(), map_partitions=None), "y")


@shim_only
@pytest.mark.parametrize(
    ("broken", "error", "advice"),
    [
        ("cupy.cuda.runtime.getDeviceCount", RuntimeError, "NVIDIA's driver"),
        ("cupy.RawKernel", RuntimeError, "the CUDA toolkit"),
        ("cupy.RawKernel", None, "the CUDA toolkit"),
    ],
)
def test_cupy_without_a_driver_or_a_compiler_is_refused(broken, error, advice, cupy, monkeypatch):
    def fail(*arguments, **keywords):
        raise (error or cupy.cuda.compiler.CompileException)("CUDA's own words")

    forget_devices()
    monkeypatch.setattr(broken, fail)
    with pytest.raises(zb.InputError, match=f"CUDA's own words.*Install {advice}"):
        estimator(task_type="GPU").fit("no such file.parquet", "y")


def test_without_cupy_the_job_is_refused_at_once(client):
    client.run(lambda: sys.modules.update(cupy=None))
    with pytest.raises(zb.InputError, match=r"On the worker .* pip install '\.\[gpu\]'"):
        estimator(task_type="GPU").fit("no such file.parquet", "y")
    code = (
        "import sys, zarrboost.kernels.cuda.gpu; assert 'cupy' not in sys.modules; sys.modules['cupy'] = None;"
        "from zarrboost.cli.main import main; main(['fit', sys.argv[1], '--model', 'm.zbm', '--task-type', 'GPU'])"
    )
    ended = subprocess.run([sys.executable, "-c", code, __file__], capture_output=True, text=True)
    assert ended.returncode == 2 and "pip install '.[gpu]'" in ended.stderr


def test_devices_needs_the_task_type():
    with pytest.raises(zb.InputError, match="Set task_type='GPU'"):
        fitted("RMSE", table(), devices=0)
