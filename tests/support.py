"""Tables and shorthands that tests share."""

import re
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zarrboost as zb

ROOT = Path(__file__).parents[1]
REAL_TABLES = ROOT.parent / "shared" / "data"
LOSSES = ["RMSE", "Logloss", "MultiClass"]


def table(loss="RMSE", n_rows=3000, seed=0, categories=False):
    """Features f0 to f5 with missing values and ties, a label y and a weight w that is sometimes zero."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 6)).astype(np.float32)
    X[:, 4] = np.round(X[:, 4])
    signal = X[:, 0] + np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 4] + rng.normal(scale=0.5, size=n_rows)
    X[rng.random(n_rows) < 0.1, 1] = np.nan
    frame = pd.DataFrame(X).add_prefix("f")
    if categories:
        a, b, c = rng.integers(12, size=n_rows), rng.integers(40, size=n_rows), rng.integers(2, size=n_rows)
        signal += 1.5 * ((a + b) % 2) + (a % 3) - 1.75 + c * (b % 4 == 0) + 4 * (a % 2 - 0.5) * np.sign(X[:, 4] - 0.5)
        frame = frame.assign(a=[f"a{value}" for value in a], b=[f"bé{value}" for value in b], c=np.array(["x", "y"])[c])
    labels = {"Logloss": (signal > 0).astype(int), "MultiClass": np.digitize(signal, [-1, 0, 1])}
    weight = rng.exponential(size=n_rows).astype(np.float32) * (rng.random(n_rows) > 0.05)
    return frame.assign(y=labels.get(loss, signal.astype(np.float32)), w=weight)


def features(frame):
    return frame.drop(columns=["y", "w"])


def estimator(loss="RMSE", **params):
    classifies = loss.startswith(("Logloss", "MultiClass", "CrossEntropy", "MultiLogloss"))
    kind = zb.ZarrBoostClassifier if classifies else zb.ZarrBoostRegressor
    kind = zb.ZarrBoostRanker if loss.startswith(("Query", "LambdaMart", "PairLogit", "YetiRank")) else kind
    return kind(**{"loss_function": loss, "iterations": 8, "learning_rate": 0.3, "depth": 4, "verbose": 0} | params)


def fitted(loss, frame, **params):
    return estimator(loss, **params).fit(frame, "y", sample_weight="w")


def change_plan(monkeypatch, most_bins=None, **changes):
    """Give fits these fields in place of their plan's own, and groups of columns of at most `most_bins`."""
    from zarrboost.train import caching
    from zarrboost.train.setup import histogram_plan, plan

    def changed(executor, workload, concurrency):
        made = replace(plan.make_plan(executor, workload, concurrency), **changes)
        if most_bins is None:
            return made
        groups = histogram_plan.group_columns(workload.n_bins, most_bins)
        assert len(groups) > 1
        return replace(made, groups=groups)

    monkeypatch.setattr(caching, "make_plan", changed)


def raw(model, data):
    return np.asarray(model.predict(data, prediction_type="RawFormulaVal"))


def slow(*values):
    """A case for `make test-slow`."""
    return pytest.param(*values, marks=pytest.mark.slow)


def real_table(name):
    if not REAL_TABLES.exists():
        pytest.skip(f"the real tables are not in {REAL_TABLES}")
    return [pd.read_parquet(REAL_TABLES / f"{name}.{part}.parquet") for part in ("train", "test")]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)


class At:
    """A callback that calls functions, by the number of the tree that each follows."""

    def __init__(self, acts):
        self.acts = acts

    def after_iteration(self, info):
        self.acts.get(info.iteration, int)()


class Watcher:
    def __init__(self, interrupt_at=None):
        self.interrupt_at, self.seen = interrupt_at, []

    def after_iteration(self, info):
        self.seen.append(info.iteration)
        if info.iteration == self.interrupt_at:
            raise KeyboardInterrupt


@contextmanager
def warns(*patterns):
    """Exactly one warning for each pattern, in this order, and addressed to the test's own line."""
    with pytest.warns(zb.InputWarning) as said:
        yield
    ours = [warning for warning in said if warning.category is zb.InputWarning]
    assert len(ours) == len(patterns), [str(warning.message) for warning in ours]
    for warning, pattern in zip(ours, patterns):
        assert re.search(pattern, str(warning.message)), warning.message
        assert Path(warning.filename).name.startswith("test_")
