"""Time every call on every kind of source at one and at ten times the size. Linear work gives a ratio of 10 or less."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd
import zarr

import zarrboost as zb

SHORT = {"iterations": 5, "depth": 4, "verbose": 0}


def sources(folder: Path, n_rows: int) -> dict[str, Any]:
    """Of 50 features, so that a task's SHAP values are for few rows. Files have no cuts that would help."""
    frame = pd.DataFrame(np.random.default_rng(0).integers(9, size=(n_rows, 50), dtype=np.int8)).add_prefix("f")
    frame["y"] = frame["f0"] + frame["f1"]
    folder.mkdir()
    frame.to_parquet(folder / "rows.parquet", row_group_size=n_rows)
    frame.to_csv(folder / "rows.csv", index=False)
    frame.to_csv(folder / "rows.csv.gz", index=False, compression={"method": "gzip", "compresslevel": 1})
    group = zarr.create_group(folder / "rows.zarr")
    for name in frame:
        group.create_array(name, data=frame[name].to_numpy(), chunks=(100_000,))
    return {
        "frame": frame,
        "dask": dd.from_pandas(frame, chunksize=100_000),
        **{name: folder / f"rows.{name}" for name in ("parquet", "csv", "csv.gz", "zarr")},
        "pool": zb.quantize(frame, folder / "pool.zarr", label="y"),
    }


def calls(model: Any, source: Any, folder: Path) -> dict[str, Callable[[], object]]:
    pool = zb.Pool(source, "y")
    like = {"like": source} if isinstance(source, zb.StoredPool) else {}
    return {
        "fit": lambda: zb.ZarrBoostRegressor(**SHORT).fit(pool),
        "cv": lambda: zb.cv(pool, SHORT, fold_count=2),
        "quantize": lambda: zb.quantize(pool, folder / "out.zarr", overwrite=True, **like),
        "predict": lambda: np.asarray(model.predict(pool)),
        "indexes": lambda: float(model.calc_leaf_indexes(pool).sum()),
        "metrics": lambda: model.eval_metrics(pool, "RMSE"),
        "leaves": lambda: model.leaf_statistics(pool),
        "drift": lambda: model.leaf_drift(pool),
        "shap": lambda: float(model.get_feature_importance(pool, "ShapValues").sum()),
        "loss change": lambda: model.get_feature_importance(pool, "LossFunctionChange"),
    }


def seconds(call: Callable[[], object]) -> float:
    """Of all threads, so that it does not matter how many a size keeps busy."""
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--sources", nargs="*", help="such as csv.gz or pool; all unless given")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        found = []
        for n_rows in 1000, options.rows, 10 * options.rows:  # the first loads the kernels
            of_size = sources(folder := Path(temporary, str(n_rows)), n_rows)
            model = zb.ZarrBoostRegressor(**SHORT).fit(of_size["frame"][:1000], "y")
            timed = {
                kind: {name: seconds(call) for name, call in calls(model, source, folder).items()}
                for kind, source in of_size.items()
                if kind in (options.sources or of_size)
            }
            found.append(pd.DataFrame(timed))
    print(f"CPU time for {10 * options.rows:,} rows over that for {options.rows:,}\n{(found[2] / found[1]).round(1)}")


if __name__ == "__main__":
    main()
