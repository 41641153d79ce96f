"""Held-out loss against time, from a DataFrame to a model, beside LightGBM and XGBoost at several settings each.

Times include binning. They leave out imports, compiling and the scoring of held-out rows. Every run is a new process.
A machine's speed drifts, so the quickest settings on either side then race again, in turn, over the trees they needed.
"""

from __future__ import annotations

import argparse
import itertools
import json
import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import tables
from libraries import held_out_loss, with_categories
from processes import Clock, compare, in_new_process, load_library


class Point(NamedTuple):
    seconds: float
    loss: float
    trees: int


Curve = list[Point]
Settings = dict[str, Any]

THREADS, EARLY_SECONDS, _MOST_TREES = 2, 10, 10**5
# Each table's classes (0 for a number), and the learning rates that every library tries.
TABLES = {
    "covertype": (2, (0.15, 0.25, 0.4)),
    "weather": (2, (0.03, 0.1)),
    "flights": (0, (0.03, 0.1)),
    "generated": (2, (0.15, 0.4)),
    "letter": (26, (0.1, 0.25)),
    "fars": (7, (0.1, 0.15, 0.25)),
}
SHAPES: dict[str, list[Settings]] = {
    "lightgbm": [{"num_leaves": 255}, {"num_leaves": 1023}],
    "xgboost": [{"max_depth": 8}, {"max_depth": 12}],
    "zarrboost": [{"grow_policy": "Lossguide", "max_leaves": leaves} for leaves in (255, 2047)],
}
# The tables of many classes are small, and LightGBM has a tree for each class.
SHAPES_FOR_CLASSES: dict[str, list[Settings]] = {
    "lightgbm": [{"num_leaves": 15}, {"num_leaves": 63}, {"num_leaves": 15, "feature_fraction": 0.5}],
    "xgboost": [{"max_depth": 8}, {"max_depth": 4, "colsample_bytree": 0.5}],
    "zarrboost": [
        {"grow_policy": "Lossguide", "max_leaves": 47, "subsample": 0.15, "boost_from_average": True},
        {"grow_policy": "Lossguide", "max_leaves": 63, "l2_leaf_reg": 0.3},
        {"grow_policy": "Lossguide", "max_leaves": 63, "colsample_bytree": 0.5, "boost_from_average": True},
    ],
}


class Limit(NamedTuple):
    """Given a number of `trees`, only the last is scored."""

    seconds: float = np.inf
    trees: int = _MOST_TREES


class Stopwatch:
    """Scores held-out rows whenever the trees have grown by a thirtieth, with the clock stopped."""

    def __init__(self, data: tables.Split, classes: int, limit: Limit) -> None:
        self.curve: Curve = []
        self._label, self._classes, self._limit = data.y_test, classes, limit
        self._scores: Any = 0.0
        self._n_scored, self._start = 0, time.perf_counter()

    def goes_on(self, n_trees: int, scores_of: Callable[[int, int], Any]) -> bool:
        """Until the time is up, or the least loss lies a third of the way back."""
        spent, (seconds, most) = time.perf_counter() - self._start, self._limit
        if n_trees < most < _MOST_TREES or (n_trees <= self._n_scored * 31 // 30 and spent < seconds):
            return True
        self._scores = self._scores + scores_of(self._n_scored, n_trees).astype(np.float64)
        link = partial(softmax, axis=1) if self._classes > 2 else expit if self._classes else np.asarray
        self.curve.append(Point(spent, held_out_loss(self._classes, self._label, link(self._scores)), n_trees))
        self._n_scored, self._start = n_trees, time.perf_counter() - spent
        return spent < min(seconds, 1.5 * least(self.curve, spent).seconds + 0.5)


def lightgbm(data: tables.Split, classes: int, settings: Settings, limit: Limit) -> Curve:
    import lightgbm as lgb

    def after_tree(env: Any) -> None:
        def scores_of(first: int, end: int) -> Any:
            return env.model.predict(held_out, first, end - first, raw_score=True, num_threads=THREADS)

        if not watch.goes_on(env.iteration + 1, scores_of):
            raise lgb.callback.EarlyStopException(env.iteration, [])

    held_out, watch = with_categories(data)(data.X_test), Stopwatch(data, classes, limit)
    parameters = {"objective": "binary" if classes else "regression", "num_threads": THREADS, "verbose": -1}
    parameters |= {"objective": "multiclass", "num_class": classes, "lambda_l2": 1} if classes > 2 else {}
    rows = lgb.Dataset(with_categories(data)(data.X), data.y)
    lgb.train(parameters | settings, rows, limit.trees, callbacks=[after_tree], keep_training_booster=True)
    return watch.curve


def xgboost(data: tables.Split, classes: int, settings: Settings, limit: Limit) -> Curve:
    import xgboost as xgb

    class AfterTree(xgb.callback.TrainingCallback):
        def after_iteration(self, model: Any, epoch: int, _: Any) -> bool:
            def scores_of(first: int, end: int) -> Any:
                base = np.zeros((len(held_out), classes if classes > 2 else 1)) if first else None
                return model.inplace_predict(
                    held_out, iteration_range=(first, end), predict_type="margin", base_margin=base
                )

            return not watch.goes_on(epoch + 1, scores_of)

    held_out, watch = with_categories(data)(data.X_test), Stopwatch(data, classes, limit)
    parameters = {"objective": "binary:logistic" if classes else "reg:squarederror", "nthread": THREADS}
    parameters |= {"objective": "multi:softprob", "num_class": classes} if classes > 2 else {}
    rows = xgb.QuantileDMatrix(with_categories(data)(data.X), data.y, nthread=THREADS, enable_categorical=True)
    xgb.train(parameters | settings, rows, limit.trees, callbacks=[AfterTree()])
    return watch.curve


def zarrboost(data: tables.Split, classes: int, settings: Settings, limit: Limit) -> Curve:
    """A callback cannot predict, so the trees are scored afterwards. Each time includes that of finishing the model."""
    import zarrboost as zb

    kind = zb.ZarrBoostClassifier if classes else zb.ZarrBoostRegressor
    model, clock = kind(**settings, iterations=limit.trees, thread_count=THREADS, verbose=0), Clock(limit.seconds)
    model.fit(data.X, data.y, callbacks=[clock])
    finishing = time.perf_counter() - clock.start - clock.seconds[-1]
    [losses] = model.eval_metrics(zb.Pool(data.X_test, data.y_test), [model.get_all_params()["loss_function"]]).values()
    return [Point(clock.seconds[trees - 1] + finishing, loss, trees) for trees, loss in enumerate(losses, 1)]


LIBRARIES = {function.__name__: function for function in (lightgbm, xgboost, zarrboost)}


def load(name: str, folder: Path, rows: int) -> tables.Split:
    if name != "generated":
        return tables.real(folder, name)
    data = tables.synthetic(rows, 50, 2)
    return tables.Split(
        pd.DataFrame(data.X).add_prefix("f"), data.y, pd.DataFrame(data.X_test).add_prefix("f"), data.y_test
    )


def measure(library: str, name: str, options: argparse.Namespace, settings: Settings, limit: Limit) -> Curve:
    data, classes = load(name, options.data, options.rows), TABLES[name][0]
    load_library(library)
    if library == "zarrboost":  # compiles, or loads what was compiled
        every = slice(None, None, len(data.y) // 5000)
        few = tables.Split(data.X[every], data.y[every], data.X[:99], data.y[:99], data.categories)
        zarrboost(few, classes, settings, Limit(0))
    return LIBRARIES[library](data, classes, settings, limit)


def measure_last(*arguments: Any) -> dict[str, float]:
    seconds, loss, trees = measure(*arguments)[-1]
    return {"fit s": seconds, "trees": trees, "held-out": loss}


def entries(name: str, library: str) -> dict[str, Settings]:
    """By their labels."""
    classes, rates = TABLES[name]
    shapes = (SHAPES_FOR_CLASSES if classes > 2 else SHAPES)[library]
    every = (shape | {"learning_rate": rate} for shape, rate in itertools.product(shapes, rates))
    return {" ".join([library, *(f"{key}={value}" for key, value in own.items())]): own for own in every}


def least(curve: Curve, seconds: float) -> Point:
    in_time = (point for point in curve if point.seconds <= seconds)
    return min(in_time, key=lambda point: point.loss, default=Point(seconds, np.inf, 0))


def report(name: str, curves: dict[str, Curve], seconds: float) -> dict[str, Point]:
    """Gives where the quickest peer first has the target, and then we, unless we never do."""
    ours = {label: curve for label, curve in curves.items() if label.startswith("zarrboost")}
    peers = {label: curve for label, curve in curves.items() if label not in ours}
    peer = min(peers, key=lambda label: least(peers[label], EARLY_SECONDS).loss)
    peer_seconds, target, _ = least(peers[peer], EARLY_SECONDS)
    arrivals = {label: at for label, curve in curves.items() for at in curve[::-1] if at.loss <= target}
    rows = {
        label: {
            "s to the target": arrivals[label].seconds if label in arrivals else np.nan,
            f"least in {EARLY_SECONDS} s": least(curve, EARLY_SECONDS).loss,
            "least": least(curve, seconds).loss,
            "at s": least(curve, seconds).seconds,
        }
        for label, curve in curves.items()
    }
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(f"\n{name}: the target is {target:.5g}, which {peer} has after {peer_seconds:.2f} s")
    print(table.to_string(float_format="{:.5g}".format, na_rep="never"))
    if ours:
        ratio = table["least"][list(ours)].min() / table["least"][list(peers)].min()
        print(f"Our least loss is {ratio - 1:+.2%} from the best peer's.", flush=True)
    sides = ([label for label in side if label in arrivals] for side in (peers, ours))
    return {label: arrivals[label] for label in (min(side, key=arrivals.__getitem__) for side in sides if side)}


def race(name: str, options: argparse.Namespace, arrivals: dict[str, Point]) -> None:
    calls = {
        label: (measure_last, library, name, options, entries(name, library)[label], Limit(trees=point.trees))
        for label, point in arrivals.items()
        for library in label.split()[:1]
    }
    compare(f"{name}: to the target", calls, options.repeats)


def plot(by_table: dict[str, dict[str, Curve]], path: Path) -> None:
    """For each library, the least loss that any of its settings has reached."""
    from matplotlib.figure import Figure

    n_columns = min(len(by_table), 3)
    n_rows = math.ceil(len(by_table) / n_columns)
    figure = Figure((3.2 * n_columns, 2.4 * n_rows), layout="constrained")
    for axes, (name, curves) in zip(figure.subplots(n_rows, n_columns, squeeze=False).flat, by_table.items()):
        for library in LIBRARIES:
            if points := sorted(point for label, curve in curves.items() if library in label for point in curve):
                times, losses, _ = np.array(points).T
                axes.plot(times, np.minimum.accumulate(losses), label=library)
        lowest = min(least(curve, np.inf).loss for curve in curves.values())
        above = min(np.median([least(curve, 1.5).loss for curve in curves.values()]) - lowest, lowest / 2)
        axes.set(
            title=name,
            xscale="log",
            xlabel="seconds",
            ylim=(lowest - 0.04 * above, lowest + above),
        )
        axes.set_xticks([0.3, 1, 3, 10], ["0.3", "1", "3", "10"])
        axes.minorticks_off()
    figure.supylabel("held-out loss", fontsize="medium")
    figure.axes[0].legend()
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=f"of {', '.join(TABLES)}")
    parser.add_argument("--data", type=Path, help="the folder with NAME.{train,test}.parquet")
    parser.add_argument("--libraries", nargs="*", default=list(LIBRARIES), choices=LIBRARIES)
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the generated table")
    parser.add_argument("--seconds", type=float, default=EARLY_SECONDS)
    parser.add_argument("--repeats", type=int, default=3, help="of the race")
    parser.add_argument("--curves", type=Path, help="a JSON file for the curves. Those that are not run again stay.")
    parser.add_argument("--plot", type=Path, default=Path("time_to_loss.png"))
    options = parser.parse_args()

    for name in options.tables:
        if name not in TABLES or (name != "generated" and options.data is None):
            parser.error(f"{name} is no table, or is a real one and needs --data")

    saved = json.loads(options.curves.read_text()) if options.curves and options.curves.exists() else {}
    by_table = {
        name: {label: [Point(*point) for point in curve] for label, curve in curves.items()}
        for name, curves in saved.items()
    }
    for name in options.tables:
        curves = by_table.setdefault(name, {})
        for library in options.libraries:
            seconds = options.seconds
            if library == "zarrboost":  # which cannot stop when the loss rises, and so stops with the slowest peer
                ends = [curve[-1].seconds for label, curve in curves.items() if library not in label]
                seconds = min(seconds, max(ends, default=seconds))
            for label, settings in entries(name, library).items():
                curves[label] = in_new_process(measure, library, name, options, settings, Limit(seconds))
                if options.curves:
                    options.curves.write_text(json.dumps(by_table))
        race(name, options, report(name, curves, options.seconds))
    plot({name: by_table[name] for name in options.tables}, options.plot)


if __name__ == "__main__":
    main()
