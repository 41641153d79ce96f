"""Each estimate of memory is at least the measured peak, and not so far above it that a limit would go unused."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr

import zarrboost as zb
from support import ROOT
from zarrboost.engine.current import current_executor
from zarrboost.engine.executor import Executor
from zarrboost.engine.memory import allocators, budget
from zarrboost.engine.memory.budget import MB, Budget
from zarrboost.pool.dataset import Dataset

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="only Linux resets a peak")]


def size(name):
    return 1024 * int(Path("/proc/self/status").read_text().partition(f"{name}:")[2].split()[0])


def start_measuring():
    allocators.return_free_memory()
    Path("/proc/self/clear_refs").write_text("5")
    return size("VmRSS")


def in_new_process(function, *arguments):
    code = f"import test_memory as tests; print(list(tests.{function.__name__}(*{arguments!r})))"
    paths = f"import sys; sys.path[:0] = {[str(ROOT / 'tests'), str(ROOT / 'tests/engine')]}"
    return json.loads(subprocess.check_output([sys.executable, "-c", f"{paths}; {code}"]))


def check(estimate, peak):
    print(f"estimated {estimate / MB:.0f} MB, measured {peak / MB:.0f} MB")
    assert peak <= estimate <= 5 * peak + 30 * MB


def floats(n_rows, n_columns, classes=2):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.random((n_rows, n_columns), np.float32)).add_prefix("f")
    return frame.assign(y=rng.integers(classes, size=n_rows))


def write(frame, path):
    if path.name == "pool.zarr":
        zb.quantize(frame, path, label="y")
    elif path.suffix == ".zarr":
        group = zarr.create_group(path)
        group.create_array("X", data=frame.drop(columns="y").to_numpy(), chunks=(100_000, frame.shape[1] - 1))
        group.create_array("y", data=frame["y"].to_numpy())
    else:
        getattr(frame, f"to_{path.suffix[1:]}")(path, index=False)
    return str(path)


def reading(small, path):
    def read(dataset):
        for span in dataset.spans():
            with allocators.reading():
                assert sum(batch.n_rows for batch in span.batches()) == span.n_rows

    executor = current_executor(1, "450MB")
    read(Dataset(zb.Pool(small, "y"), executor))
    dataset = Dataset(zb.Pool(path, "y"), executor)
    before = start_measuring()
    read(dataset)
    return dataset.task_bytes + dataset.reading.slack, size("VmHWM") - before


@pytest.mark.parametrize(
    ("name", "n_rows", "n_columns"),
    [
        ("rows.parquet", 1_500_000, 50),
        ("rows.parquet", 50_000, 1000),
        ("rows.csv", 400_000, 30),
        ("rows.zarr", 1_000_000, 50),
        ("pool.zarr", 1_000_000, 50),
    ],
)
def test_reading(name, n_rows, n_columns, tmp_path):
    (tmp_path / "small").mkdir()
    small = write(floats(100, n_columns), tmp_path / "small" / name)
    check(*in_new_process(reading, small, write(floats(n_rows, n_columns), tmp_path / name)))


def quantizing(folder):
    def noting(self, task_bytes, purpose, advice=""):
        noted.append((task_bytes, start_measuring()))
        return self

    noted, Executor.within_budget = [], noting
    zb.quantize(floats(100, 50), f"{folder}/small.zarr", label="y", thread_count=1)
    zb.quantize(f"{folder}/rows.zarr", f"{folder}/pool.zarr", label="y", thread_count=1, chunk_rows=500_000)
    estimate, before = noted[-1]
    return estimate, size("VmHWM") - before


def test_quantizing(tmp_path):
    write(floats(1_000_000, 50), tmp_path / "rows.zarr")
    check(*in_new_process(quantizing, str(tmp_path)))


def training(n_rows, n_columns, classes, levels, depth):
    """With the cache on disk, all that a fit adds to its process is what the plan counts as working memory."""

    def noting(self, working_bytes):
        noted.append((working_bytes, start_measuring()))
        return 0

    noted, Budget.cache_ceiling = [], noting
    frame = floats(n_rows, n_columns, classes)
    if levels:
        frame = frame.assign(**{name: np.random.default_rng(1).permutation(n_rows) % levels for name in "ab"})
    model = zb.ZarrBoostClassifier(iterations=3, cat_features=["a", "b"] if levels else None, thread_count=2, verbose=0)
    model.set_params(depth=2, memory_limit="2GB").fit(frame[:3000], "y")
    model.set_params(depth=depth).fit(frame, "y")
    estimate, before = noted[-1]
    return estimate, size("VmHWM") - before


@pytest.mark.parametrize(
    "case",
    [
        (2_000_000, 50, 2, 0, 6),
        (200_000, 50, 2, 0, 12),
        (50_000, 1000, 2, 0, 6),
        (200_000, 20, 50, 0, 6),
        (2_000_000, 2, 2, 500_000, 6),
        (6_000_000, 30, 3, 0, 6),
    ],
    ids=["tall", "deep", "wide", "classes", "tables", "streamed"],
)
def test_training(case):
    check(*in_new_process(training, *case))


def test_the_interpreter(tmp_path):
    code = (
        "import sys, zarrboost as zb; zb.ZarrBoostClassifier(iterations=2, verbose=0).fit(sys.argv[1], 'y');"
        "print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"
    )
    command = [sys.executable, "-c", code, write(floats(100, 5), tmp_path / "rows.parquet")]
    peak = min(1024 * int(subprocess.check_output(command)) for _ in range(2))  # the first may have to compile
    assert budget.INTERPRETER * 0.7 <= peak <= budget.INTERPRETER + budget._LOADING
