"""Tables that are hard on memory, under a limit of 1 GB: very wide, with many classes, or with very many levels."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from processes import in_new_process, peak_megabytes

LIMIT = "1GB"
LEVELS = {"iterations": 30, "depth": 6, "learning_rate": 0.3, "verbose": 0}


def write(case: str, folder: Path) -> None:
    import tables

    if case != "levels":
        shape = {"wide": (20_000, 5_000, 2), "classes": (500_000, 20, 300)}[case]
        tables.write_zarr(folder / "train.zarr", *shape, chunk_rows=1_000 if case == "wide" else 100_000)
        return
    rng = np.random.default_rng(0)
    effects = rng.normal(size=(3, 1_000_000))
    for name in [*(f"train-{number}" for number in range(10)), "test"]:
        levels, x = rng.integers(1_000_000, size=(3, 500_000)), rng.normal(size=500_000)
        y = np.take_along_axis(effects, levels, axis=1).sum(axis=0) + x + rng.logistic(size=len(x)) > 0
        pd.DataFrame(dict(zip("abc", levels.astype(str))) | {"x": x, "y": y}).to_parquet(folder / f"{name}.parquet")


def few_trees(case: str, folder: Path, limit: str) -> str:
    import zarrboost as zb

    start = time.perf_counter()
    try:
        model = zb.ZarrBoostClassifier(iterations=2, depth=10 if case == "wide" else 6, memory_limit=limit, verbose=0)
        outcome = f"{model.fit(folder / 'train.zarr', 'y').tree_count_} trees"
    except zb.InputError:
        outcome = "refused"
    return f"{case} under {limit}: {outcome} in {time.perf_counter() - start:.1f} s, peak {peak_megabytes():.0f} MB"


def logloss(folder: Path, probability: np.ndarray) -> float:
    label = pd.read_parquet(folder / "test.parquet", columns=["y"])["y"]
    return float(-np.log(np.where(label, probability[:, 1], probability[:, 0])).mean())


def own_levels(folder: Path, ignored: list[str]) -> tuple[float, str]:
    import zarrboost as zb

    start = time.perf_counter()
    model = zb.ZarrBoostClassifier(**LEVELS, memory_limit=LIMIT, ignored_features=ignored)
    model.fit(folder / "train-*.parquet", "y").save_model(folder / "model.zbm")
    seconds, model = time.perf_counter() - start, zb.load_model(folder / "model.zbm")
    loss = logloss(folder, model.predict_proba(folder / "test.parquet").compute())
    return loss, f"{seconds:.0f} s, peak {peak_megabytes():.0f} MB"


def catboost_levels(folder: Path) -> tuple[float, str]:
    import catboost

    train = pd.read_parquet(sorted(folder.glob("train-*.parquet")))
    start = time.perf_counter()
    model = catboost.CatBoostClassifier(**LEVELS, allow_writing_files=False)
    model.fit(train.drop(columns="y"), train["y"], cat_features=list("abc"))
    seconds = time.perf_counter() - start
    loss = logloss(folder, model.predict_proba(pd.read_parquet(folder / "test.parquet").drop(columns="y")))
    return loss, f"{seconds:.0f} s, peak {peak_megabytes():.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["wide", "classes", "levels"])
    case = parser.parse_args().case
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        in_new_process(write, case, folder)
        if case != "levels":
            for limit in "100MB", LIMIT:
                print(in_new_process(few_trees, case, folder, limit), flush=True)
            return
        without, _ = in_new_process(own_levels, folder, list("abc"))
        for name, *call in ("zarrboost", own_levels, folder, []), ("CatBoost", catboost_levels, folder):
            loss, cost = in_new_process(*call)
            print(
                f"{name}: the three columns lower logloss from {without:.4f} by {without - loss:.4f}; {cost}",
                flush=True,
            )


if __name__ == "__main__":
    main()
