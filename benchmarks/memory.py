"""Peak memory of a fit from files under a memory limit, as the rows grow."""

from __future__ import annotations

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from processes import in_new_process, peak_megabytes


def write(path: Path, n_rows: int, n_features: int) -> None:
    import tables

    (tables.write_zarr if path.suffix == ".zarr" else tables.write_parquet)(path, n_rows, n_features, 2)


def measure(path: Path, n_rows: int, options: argparse.Namespace) -> str:
    import zarrboost as zb

    with ExitStack() as stack:
        if options.workers:
            from distributed import Client

            client = Client(
                n_workers=options.workers, threads_per_worker=1, memory_limit=options.limit, dashboard_address=None
            )
            stack.enter_context(client)
            workers = set(client.nthreads())
        model = zb.ZarrBoostClassifier(
            iterations=options.trees, depth=6, memory_limit=options.limit, thread_count=2, verbose=0
        )
        start = time.perf_counter()
        model.fit(path, "y")
        seconds = time.perf_counter() - start
        line = f"fit {seconds:6.1f} s, {seconds / options.trees / n_rows * 1e9:.0f} ns a row and tree"
        line += f", {model._report.bytes_on_disk / 1e6:5.0f} MB on disk"
        start = time.perf_counter()
        model.leaf_statistics(path)
        line += f", leaf statistics {time.perf_counter() - start:5.1f} s, peak {peak_megabytes():4.0f} MB"
        if options.workers:
            peaks = ", ".join(f"{peak:.0f}" for peak in client.run(peak_megabytes).values())
            events = [event for own in client.get_events().values() for _, event in own if isinstance(event, dict)]
            pauses = sum(event.get("status") == "paused" for event in events)
            line += f", workers {peaks} MB, {pauses} paused, {len(set(client.nthreads()) - workers)} restarted"
    return line


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("--format", choices=["zarr", "parquet"], default="zarr")
    parser.add_argument("--limit", default="600MB")
    parser.add_argument("--trees", type=int, default=20)
    parser.add_argument("--workers", type=int, default=0, help="one-thread worker processes, in place of two threads")
    options = parser.parse_args()
    for n_rows in options.rows:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"table.{options.format}")
            in_new_process(write, path, n_rows, options.features)
            print(f"{n_rows:>11,} rows: {in_new_process(measure, path, n_rows, options)}", flush=True)


if __name__ == "__main__":
    main()
