"""The shim shows the faults that a GPU would show only now and then."""

import re
from pathlib import Path

import numpy as np
import pytest

from gpus import forget_devices, shim_only
from support import fitted, raw, table
from zarrboost.kernels import devices
from zarrboost.kernels.cuda import gpu, sources


@shim_only
def test_the_shim_shows_a_missing_barrier(cupy, monkeypatch):
    def total(code):
        out = cupy.asarray(np.zeros(24, np.int64))
        arguments = np.int64(999), out, np.int64(1), cupy.asarray(np.ones(999, np.float32))
        cupy.RawKernel(code, "add_weights", sources.OPTIONS)((2,), (64,), arguments, shared_mem=56)
        return devices.CPU.exact.to_float(out.get())

    code = sources.source("exact.cu")
    assert total(code) == 999
    first, _, last = re.finditer(r"__syncthreads\(\);", code)  # the second is for sums of another kind
    for barrier in first, last:
        assert total(code[: barrier.start()] + code[barrier.end() :]) != 999


@shim_only
@pytest.mark.parametrize("missing", ["cupy.Stream.wait_event", "cupy.Event.synchronize"])
def test_the_shim_shows_a_copy_that_is_not_waited_for(missing, cupy, monkeypatch):
    forget_devices()
    monkeypatch.setattr(missing, lambda *arguments: None)
    values = np.arange(7_000_000.0)
    assert (gpu.find_gpu(0).copy(values).get() != values).any()
    forget_devices()


@pytest.fixture
def finding_races(cupy, monkeypatch):
    monkeypatch.setattr(cupy, "FINDS_RACES", True)
    forget_devices()
    yield
    forget_devices()


@shim_only
def test_no_kernel_has_a_race(finding_races, launches, request):
    frame = table("Logloss", 1101, categories=True)
    frame["y"] |= frame["c"] == "x"
    model = fitted("Logloss", frame, iterations=3, depth=3, leaf_estimation_iterations=2, task_type="GPU")
    model.calc_leaf_indexes(frame), model.leaf_statistics(frame, "y", sample_weight="w")
    raw(fitted("MAE", table(n_rows=1101, categories=True), iterations=12, depth=3, task_type="GPU"), frame)
    fitted("Logloss", frame, iterations=2, grow_policy="Lossguide", numeric_combinations=1, task_type="GPU")
    fitted("Logloss", frame, iterations=2, category_splits="sets", task_type="GPU")
    request.getfixturevalue("as_tall")
    fitted("Logloss", frame, iterations=2, grow_policy="Lossguide", subsample=0.2, task_type="GPU")
    code = "".join(path.read_text() for path in Path(sources.__file__).parent.glob("code/*.cu"))
    assert launches.keys() >= set(re.findall(r"^KERNEL (\w+)", code, re.MULTILINE))


@shim_only
@pytest.mark.parametrize(
    ("atomic", "plain"),
    [
        ("atomicAdd(counts + slot, 1u)", "counts[slot]++"),
        ("atomicAdd(sizes + slot, counts[slot])", "(sizes[slot] += counts[slot]) - counts[slot]"),
    ],
    ids=["shared", "global"],
)
def test_the_shim_shows_a_missing_atomic(atomic, plain, finding_races, monkeypatch):
    monkeypatch.setattr(gpu, "source", lambda name: sources.source(name).replace(atomic, plain))
    with pytest.raises(AssertionError, match="count_rows: a thread writes what another uses"):
        fitted("RMSE", table(), iterations=1, task_type="GPU")
