"""`Predictor` beside CatBoost on the same trees: one row, 100 rows, and a new process to its first answer.

Each library has the rows as lists, as an array and as a DataFrame, and its quickest counts.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import tables
from processes import compare

FIRST_ANSWER = {
    "zarrboost": "import zarrboost; zarrboost.Predictor.load({path!r} + '.zbm').predict({row}, 'Probability')",
    "catboost": "import catboost; catboost.CatBoostClassifier().load_model({path!r} + '.cbm').predict_proba({row})",
}
PEAK = "; print(open('/proc/self/status').read().partition('VmHWM:')[2].split()[0])"


def cases(folder: Path | None) -> dict[str, tuple[pd.DataFrame, Any]]:
    data = tables.synthetic(50_000, 50, 2)
    floats = pd.DataFrame(data.X).add_prefix("f")
    mixed = floats.iloc[:, :14].assign(
        **{name: "level " + floats[name].round(1).astype(str) for name in floats.columns[6:14]}
    )
    found = {"50 floats": (floats, data.y), "6 floats and 8 categories": (mixed, data.y)}
    if folder:
        found |= {name: ((real := tables.real(folder, name)).X, real.y) for name in ("adult", "amazon")}
    return found


def first_answer(library: str, path: str, row: list[Any]) -> dict[str, float]:
    script, began = FIRST_ANSWER[library].format(path=path, row=row), time.perf_counter()
    peak = int(subprocess.check_output([sys.executable, "-c", script + PEAK]))
    return {"first answer s": time.perf_counter() - began, "its MB": peak * 1024 / 1e6}


def latencies(path: str, frame: pd.DataFrame, repeats: int) -> pd.DataFrame:
    """The libraries take turns within one process, since a machine's speed drifts within seconds."""
    from catboost import CatBoostClassifier

    from zarrboost import Predictor

    predicts = {
        "zarrboost": Predictor.load(f"{path}.zbm").predict_proba,
        "catboost": partial(CatBoostClassifier().load_model(f"{path}.cbm").predict_proba, thread_count=1),
    }
    rows, hundreds = frame.to_numpy(), [slice(start, start + 100) for start in range(0, len(frame), 100)]
    sizes = {  # each form has several batches, so that no one of them stays in the cache
        "one row us": [rows[:200].tolist(), list(rows[:200])],
        "100 rows us": [[whole[some] for some in hundreds] for whole in (rows.tolist(), rows, frame)],
    }

    def seconds(predict: Callable[[Any], Any], batches: list[Any]) -> float:
        return timeit.timeit(lambda: list(map(predict, batches)), number=1) / len(batches)

    table = pd.DataFrame(index=list(predicts))
    for size, forms in sizes.items():
        runs = [[[seconds(own, form) for own in predicts.values()] for form in forms] for _ in range(10 * repeats)]
        table[size] = np.median(runs, axis=0).min(axis=0) * 1e6
    return table.assign(probability=[own(frame)[:, 1].mean() for own in predicts.values()])


def main() -> None:
    import zarrboost as zb

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="the folder with adult and amazon")
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, (X, y) in cases(options.data).items():
            model = zb.ZarrBoostClassifier(iterations=options.trees, learning_rate=0.08, verbose=0).fit(X, y)
            for suffix in "zbm", "cbm":
                model.save_model(f"{folder}/model.{suffix}")
            path, row = f"{folder}/model", X[:1].to_numpy()[0].tolist()
            compare(name, {own: (first_answer, own, path, row) for own in FIRST_ANSWER}, options.repeats)
            print(latencies(path, X[:2000], options.repeats).round(4).to_string(), flush=True)


if __name__ == "__main__":
    main()
