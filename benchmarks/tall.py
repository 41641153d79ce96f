"""Training on a tall table from Parquet: in memory, and with its cache on a disk that is really read.

For "beyond", another process leaves only 700 MB of the machine's memory free, so that the system cannot cache the
file. "limited" has the limit alone. Every run is a new process, and its times leave out imports and compiling.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import psutil

from libraries import Settings, held_out_loss, xgboost_parameters
from processes import compare, in_new_process, load_library, peak_megabytes

FILE_ROWS = 1_000_000
_FREE_BYTES, _PIECE_BYTES = 700e6, 40_000_000


class Table(NamedTuple):
    n_floats: int = 8
    n_levels: int = 200  # of the one category
    n_classes: int = 2


class Case(NamedTuple):
    table: Table = Table()
    stored: bool = False  # whether it is quantized first, which is not timed
    with_eval_set: bool = False  # of a fifth of the rows


CASES = {
    "narrow": Case(),
    "pool": Case(stored=True),
    "wide": Case(Table(n_floats=99)),
    "categories": Case(Table(n_levels=100_000)),
    "eval": Case(with_eval_set=True),
    "classes": Case(Table(n_classes=10)),
}
WAYS = ["memory", "limited", "beyond", "workers", "workers-beyond", "xgboost"]


def rows_of(table: Table, seed: int, n_rows: int = FILE_ROWS) -> pd.DataFrame:
    """Normal floats and a category, and a noisy class from a product, a wave, a sum and the levels' effects."""
    rng = np.random.default_rng([3, seed])
    X, level = rng.standard_normal((table.n_floats, n_rows), np.float32), rng.integers(table.n_levels, size=n_rows)
    score = X[0] * X[1] + np.sin(2 * X[2]) + 0.3 * X[3:8].sum(axis=0) + np.sin(level) + rng.logistic(size=n_rows)
    label = np.digitize(score, np.linspace(-4, 4, table.n_classes + 1)[1:-1]).astype(np.int8)
    shop = pd.Categorical.from_codes(level, np.arange(table.n_levels).astype(str))
    return pd.DataFrame(X.T).add_prefix("x").assign(shop=shop, y=label)


def write(folder: Path, table: Table, options: argparse.Namespace, share: float = 1.0) -> Path:
    """Write a table's files, unless they are there. Beyond `--distinct` of them, the first are linked again."""
    n_files, n_rows = max(round(options.files * share), 1), options.file_rows
    name = "-".join(map(str, [*table, n_rows]))
    made, path = folder / f"made-{name}", folder / f"{name}-{n_files}-{options.distinct}"
    if not path.exists():
        made.mkdir(exist_ok=True)
        path.mkdir()
        for number in range(n_files):
            if not (file := made / f"{number % options.distinct}.parquet").exists():
                rows_of(table, 1 + number % options.distinct, n_rows).to_parquet(file, row_group_size=250_000)
            os.link(file, path / f"{number}.parquet")
    return path


def _hold_memory(free_bytes: float, held: Any, done: Any) -> None:
    """Take memory and give it back, so that about so much stays free while the fit grows."""
    pieces = []
    while not done.is_set():
        while psutil.virtual_memory().available > free_bytes + _PIECE_BYTES:
            pieces.append(np.ones(_PIECE_BYTES, np.uint8))
        while pieces and psutil.virtual_memory().available < free_bytes - 3 * _PIECE_BYTES:
            pieces.pop()
        held.set()
        done.wait(0.05)


@contextmanager
def only_free(free_bytes: float) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    held, done = context.Event(), context.Event()
    holder = context.Process(target=_hold_memory, args=(free_bytes, held, done))
    holder.start()
    try:
        held.wait()
        yield
        assert holder.is_alive(), "The process that held the memory was killed."
    finally:
        done.set()
        holder.join()


class Meter:
    """A callback that notes after each tree the time, the bytes moved and held by the disk, and the free memory."""

    def __init__(self, folder: Path) -> None:
        self.readings: list[tuple[float, ...]] = []
        self._folder, self._used = folder, shutil.disk_usage(folder).used

    def after_iteration(self, info: Any) -> None:
        counts = [own.io_counters() for own in (psutil.Process(), *psutil.Process().children(recursive=True))]
        read, written = sum(own.read_bytes for own in counts), sum(own.write_bytes for own in counts)
        on_disk = shutil.disk_usage(self._folder).used - self._used
        self.readings.append((time.perf_counter(), read, written, on_disk, psutil.virtual_memory().available))

    def figures(self, n_rows: int) -> dict[str, float]:
        """Give the means over the trees. The last reading is left out, since no tree was grown for it."""
        readings = np.array(self.readings[:-1])
        seconds, read, written = np.diff(readings[:, :3], axis=0).mean(axis=0) / n_rows
        figures = {"ns a row and tree": seconds * 1e9, "bytes read": read, "written": written}
        return figures | dict(zip(["disk MB", "free MB"], readings[:, 3:].max(axis=0) / 1e6))


def ours(way: str, case: Case, paths: list[Path], settings: Settings, options: argparse.Namespace) -> dict[str, float]:
    import zarrboost as zb

    limit = None if way in ("memory", "workers") else options.limit
    with ExitStack() as stack:
        client = None
        if way.startswith("workers"):
            from distributed import Client

            client = Client(n_workers=2, threads_per_worker=1, memory_limit=limit or "auto", dashboard_address=None)
            stack.enter_context(client).run(load_library, "zarrboost")
        load_library("zarrboost")
        if way.endswith("beyond"):
            stack.enter_context(only_free(_FREE_BYTES))
        model = zb.ZarrBoostClassifier(
            iterations=settings.trees,
            learning_rate=settings.learning_rate,
            memory_limit=limit,
            work_dir=options.folder,
            thread_count=settings.threads,
            use_best_model=False,
            verbose=0,
            **settings.shape,
        )
        learn = zb.Pool(paths[0]) if case.stored else zb.Pool(paths[0], "y")
        meter, start = Meter(options.folder), time.perf_counter()
        model.fit(learn, eval_set=paths[1:] or None, callbacks=[meter])
        seconds, figures = time.perf_counter() - start, meter.figures(options.files * options.file_rows)
        figures |= {"first tree s": meter.readings[0][0] - start, "fit s": seconds}
        figures["peak MB"] = max(client.run(peak_megabytes).values()) if client else peak_megabytes()
        loss = loss_of(model.predict_proba, case.table)
        return figures | (applying(model, paths[0]) if options.apply else {}) | {"held-out": loss}


def applying(model: Any, path: Path) -> dict[str, float]:
    """Apply the first few trees, which take the same memory as all but for the model's own."""
    model.shrink(min(model.tree_count_, 4))
    start = time.perf_counter()
    model.predict(path).sum().compute()
    predicted = time.perf_counter()
    model.leaf_statistics(path)
    figures = {"predict s": predicted - start, "leaf statistics s": time.perf_counter() - predicted}
    return figures | {"peak with them": peak_megabytes()}


def xgboost(case: Case, paths: list[Path], settings: Settings, options: argparse.Namespace) -> dict[str, float]:
    """Train in external-memory mode. It has all of the machine's memory, since it needs several times our limit."""
    import xgboost as xgb

    class Files(xgb.DataIter):
        def reset(self) -> None:
            self.left = sorted(paths[0].iterdir())

        def next(self, input_data: Callable[..., None]) -> bool:
            batch, self.left = self.left[:5], self.left[5:]  # its manual asks for batches as large as will fit
            if batch:
                frame = in_order(pd.read_parquet(batch))
                input_data(label=frame.pop("y"), data=frame)
            return bool(batch)

    class Metering(xgb.callback.TrainingCallback):
        def after_iteration(self, *arguments: Any) -> bool:
            return bool(meter.after_iteration(None))

    def in_order(frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(shop=frame["shop"].cat.set_categories(np.arange(case.table.n_levels).astype(str)))

    meter, start = Meter(options.folder), time.perf_counter()
    with tempfile.TemporaryDirectory(dir=options.folder) as cache:
        files = Files(cache_prefix=f"{cache}/cache")
        files.reset()
        matrix = xgb.ExtMemQuantileDMatrix(files, max_bin=255, nthread=settings.threads, enable_categorical=True)
        booster = xgb.train(xgboost_parameters(settings), matrix, settings.trees, callbacks=[Metering()])
        seconds, figures = time.perf_counter() - start, meter.figures(options.files * options.file_rows)
        del matrix
    figures |= {"first tree s": meter.readings[0][0] - start, "fit s": seconds, "peak MB": peak_megabytes()}
    return figures | {"held-out": loss_of(lambda frame: booster.inplace_predict(in_order(frame)), case.table)}


def arrow_seconds(path: Path) -> float:
    """Time reading each file into an Arrow table, on all cores."""
    import pyarrow.parquet as pq

    start = time.perf_counter()
    for file in path.iterdir():
        pq.read_table(file)
    return time.perf_counter() - start


def loss_of(predict: Callable[[pd.DataFrame], Any], table: Table) -> float:
    rows = rows_of(table, seed=0)
    return held_out_loss(table.n_classes, rows.pop("y"), predict(rows))


def quantize(path: Path) -> Path:
    import zarrboost as zb

    if not (pool := path.with_name(f"{path.name}.zarr")).exists():
        zb.quantize(path, pool, label="y")
    return pool


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["narrow"], help=f"of {', '.join(CASES)}")
    parser.add_argument("--ways", nargs="+", default=["memory", "beyond"], choices=WAYS)
    parser.add_argument("--leaves", nargs="+", type=int, default=[0, 255], help="0 for symmetric trees of depth 6")
    parser.add_argument("--files", type=int, default=150)
    parser.add_argument("--file-rows", type=int, default=FILE_ROWS)
    parser.add_argument("--distinct", type=int, default=20, help="files, which are then repeated")
    parser.add_argument("--trees", type=int, default=12)
    parser.add_argument("--learning-rate", type=float, default=0.2)
    parser.add_argument("--limit", default="1GB")
    parser.add_argument("--apply", action="store_true", help="also predict for all rows, and take leaf statistics")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--folder", type=Path, help="on the disk to test, where the tables are then kept")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.folder) as temporary:
        options.folder = options.folder or Path(temporary)
        for name in options.cases:
            case = CASES[name]
            path = write(options.folder, case.table, options)
            paths = [in_new_process(quantize, path) if case.stored else path]
            paths += [write(options.folder, case.table, options, 0.2)] if case.with_eval_set else []
            print(f"\nArrow reads the files in {in_new_process(arrow_seconds, path):.3g} s")
            for leaves in options.leaves:
                settings = Settings(case.table.n_classes, options.trees, 6, options.learning_rate, leaves=leaves)
                calls = {
                    way: (*((xgboost,) if way == "xgboost" else (ours, way)), case, paths, settings, options)
                    for way in options.ways
                }
                compare(f"{name}, {options.files * options.file_rows:,} rows: {settings}", calls, options.repeats)


if __name__ == "__main__":
    main()
