"""Time reading: a fit of one tree, and its predictions, from each kind of source beside CatBoost's from a DataFrame."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from processes import compare, from_checkout, load_library

SOURCES = ("frame", "parquet", "csv")


def write_tables(folder: Path, n_rows: int) -> None:
    """One table of floats, and one that also has words, ids as text, ids as numbers, dates and gaps."""
    rng = np.random.default_rng(0)
    floats = pd.DataFrame(rng.normal(size=(n_rows, 50)).round(4)).add_prefix("f")
    floats["y"] = floats["f0"] + floats["f1"]
    mixed = floats.iloc[:, 40:].assign(
        f40=floats["f40"].where(floats["f41"] < 1),
        word=np.char.add("w", rng.integers(30, size=n_rows).astype(str)),
        code=np.char.add("c", rng.integers(20_000, size=n_rows).astype(str)),
        digits=rng.integers(5000, size=n_rows).astype(str),
        shop=rng.integers(500, size=n_rows),
        day=pd.to_datetime(rng.integers(19_000, 20_000, n_rows), unit="D"),
    )
    for name, table in ("floats", floats), ("mixed", mixed):
        table.to_parquet(folder / f"{name}.parquet", row_group_size=100_000)
        table.to_csv(folder / f"{name}.csv", index=False)


def measure(library: str, stem: Path) -> dict[str, float]:
    load_library(library)
    frame = pd.read_parquet(stem.with_suffix(".parquet"))
    categories = [name for name in ("word", "code", "digits", "shop") if name in frame]
    settings = {"iterations": 1, "depth": 1, "max_ctr_complexity": 1, "verbose": 0, "cat_features": categories}
    seconds = {}
    for source in SOURCES if library == "zarrboost" else SOURCES[:1]:
        data = frame if source == "frame" else stem.with_suffix(f".{source}")
        for _ in "to load the kernels", "to be timed":
            start = time.perf_counter()
            if library == "zarrboost":
                from zarrboost import ZarrBoostRegressor

                model = ZarrBoostRegressor(**settings).fit(data, "y")
            else:
                from catboost import CatBoostRegressor

                data = frame.drop(columns="y").assign(**{"day": frame["day"].astype("int64")} if categories else {})
                model = CatBoostRegressor(**settings, allow_writing_files=False).fit(data, frame["y"])
            np.asarray(model.predict(data))
            seconds[f"{source} s"] = time.perf_counter() - start
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time the zarrboost of another checkout")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        write_tables(Path(folder), options.rows)
        for stem in Path(folder, "floats"), Path(folder, "mixed"):
            calls = {library: (measure, library, stem) for library in ("zarrboost", "catboost")}
            if options.against:
                calls["the other checkout"] = from_checkout, options.against, measure, "zarrboost", stem
            compare(f"{stem.name}, {options.rows:,} rows", calls, options.repeats)


if __name__ == "__main__":
    main()
