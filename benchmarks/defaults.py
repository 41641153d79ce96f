"""Held-out loss and CPU time without tuning, on one thread, beside the untuned peers' losses in defaults.json.

CatBoost's defaults are run again, since times compare only on one machine. Every fit is in a new process.
"""

from __future__ import annotations

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd

from libraries import held_out_loss
from processes import in_new_process, load_library

CONTESTANTS = {"auto": ("zarrboost", {"preset": "auto"}), "plain": ("zarrboost", {}), "catboost": ("catboost", {})}


def measure(contestant: str, folder: Path, name: str, rows: int | None, seed: int) -> dict[str, float]:
    train, test = (pd.read_parquet(folder / f"{name}.{part}.parquet") for part in ("train", "test"))
    train = train.sample(rows, random_state=seed) if rows else train
    y, y_test, (library, settings) = train.pop("target"), test.pop("target"), CONTESTANTS[contestant]
    classes = 0 if y.dtype.kind in "fiu" and y.nunique() > 2 else y.nunique()
    if classes:
        y, y_test = map(pd.Index(sorted(y.unique())).get_indexer, (y, y_test))
    categories = [column for column in train if train[column].dtype.kind not in "fiub"]
    load_library(library)
    prefix = {"zarrboost": "ZarrBoost", "catboost": "CatBoost"}[library]
    kind = getattr(__import__(library), prefix + ("Classifier" if classes else "Regressor"))
    model = kind(**settings, thread_count=1, random_seed=seed, verbose=0, allow_writing_files=False)
    start = time.process_time()
    model.fit(train, y, cat_features=categories)
    seconds, predict = time.process_time() - start, model.predict_proba if classes else model.predict
    return {contestant: held_out_loss(classes, np.asarray(y_test), predict(test)), f"{contestant} s": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", help="all in defaults.json unless given")
    parser.add_argument("--data", type=Path, required=True, help="the folder with defaults.json and the tables")
    parser.add_argument("--contestants", nargs="+", default=list(CONTESTANTS), choices=CONTESTANTS)
    parser.add_argument("--rows", type=int, help="train on samples of so many rows, with three seeds")
    options = parser.parse_args()

    peers, found = json.loads((options.data / "defaults.json").read_text()), {}
    for name in options.tables or peers:
        runs = [
            in_new_process(measure, contestant, options.data, name, options.rows, seed)
            for seed in range(3 if options.rows else 1)
            for contestant in options.contestants
        ]
        found[name] = pd.DataFrame(runs).mean().to_dict()
        if name in peers and not options.rows:
            losses = {peer: own["loss"] for peer, own in peers[name].items() if peer != "zarrboost"}
            found[name] |= {"best peer": min(losses, key=losses.__getitem__), "its loss": min(losses.values())}
    table = pd.DataFrame.from_dict(found, orient="index")
    for ours, theirs in ("auto", "its loss"), ("plain", "catboost"):
        if {ours, theirs} <= set(table):
            ratios = table[name := f"{ours} / {theirs}"] = table[ours] / table[theirs]
            print(f"{name}: {np.exp(np.log(ratios).mean()):.4f} as a geometric mean, {ratios.max():.4f} at worst")
    print("CPU seconds in all:", table.filter(regex=" s$").sum().round(1).to_dict())
    print(table.to_string(float_format="{:.5g}".format))


if __name__ == "__main__":
    main()
