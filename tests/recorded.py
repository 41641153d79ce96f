"""Fits whose saved models must never change. Run this file to record them again, after a change that is meant to."""

import functools
import hashlib
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import zarrboost as zb
from support import Watcher, estimator

DIGESTS = Path(__file__).with_name("recorded.json")


@functools.cache
def rows(n_rows=2500, seed=0):
    """Made from a fixed stream of bits by exact arithmetic, so that no library's version or processor matters."""
    bits = np.random.PCG64(seed).random_raw((12, n_rows)) >> np.uint64(48)
    uniform = bits / 2.0**16
    frame = pd.DataFrame((uniform[:6] - 0.5).T.astype(np.float32)).add_prefix("f")
    a, b, c, many = (bits[6:10] % np.uint64([[9], [40], [2], [900]])).astype(int)
    signal = 3 * uniform[0] + 4 * uniform[1] * uniform[2] + (a + b) % 2 + c * (uniform[3] > 0.5) + uniform[10] - 3
    return frame.assign(
        f1=frame["f1"].where(uniform[5] > 0.1),
        f4=(frame["f4"] * 8).round(),
        a=[f"a{level}" for level in a],
        b=[f"bé{level}" for level in b],
        c=np.array(["x", "y"])[c],
        many=[f"m{level}" for level in many],
        number=signal,
        count=np.floor(signal.clip(0)),
        share=(signal / 8 + 0.4).clip(0, 1),
        binary=(signal > 0.5).astype(int),
        other=(uniform[1] > uniform[4]).astype(int),
        kind=np.array(["low", "mid", "high", "top"])[np.digitize(signal, [-0.5, 0.5, 1.5])],
        twenty=(signal * 4).astype(int) % 20,
        w=uniform[11] * 2 * (uniform[11] > 0.05),
        group=np.arange(n_rows) // 7,
        group_w=1.0 + np.arange(n_rows) // 7 % 3,
        start=uniform[3] / 4,
    )


NUMBERS = [f"f{number}" for number in range(6)]
MIXED = [*NUMBERS, "a", "b", "c", "many"]


class Cubic:
    def calc_ders_range(self, scores, labels, weights):
        errors = labels - scores
        return np.column_stack([weights * errors * (1 + abs(errors)), -weights * (1 + 2 * abs(errors))])


def case(loss, label, features=NUMBERS, n_rows=2500, roles=None, evals=0, **params):
    """A function that fits the model, on whatever client is current."""

    def fit(folder, wrap=lambda frame: frame, callbacks=(), init_model=None, **more):
        def pool(frame):
            return zb.Pool(frame, label, features=features, **(roles or {}))

        model = estimator(loss if isinstance(loss, str) else "RMSE", **{"loss_function": loss} | params | more)
        held_out = [pool(rows(700, seed)) for seed in range(1, evals + 1)]
        return model.fit(pool(wrap(rows(n_rows))), eval_set=held_out, callbacks=callbacks, init_model=init_model)

    return fit


WEIGHTS, GROUPS = {"weight": "w"}, {"group_id": "group", "group_weight": "group_w"}
CASES = {
    "RMSE": case("RMSE", "number"),
    "RMSE, defaults": case("RMSE", "number", MIXED, iterations=25, learning_rate=None, depth=6),
    "RMSE, baseline": case("RMSE", "number", roles={"baseline": "start"}, evals=1),
    "RMSE, monotone": case("RMSE", "number", MIXED, monotone_constraints={"f0": 1, "f2": -1}),
    "RMSE, noise": case("RMSE", "number", MIXED, rsm=0.6, random_score_type="Gumbel", score_function="L2"),
    "RMSE, one order": case("RMSE", "number", MIXED, 110_000, iterations=3),
    "RMSE, deep": case("RMSE", "number", depth=10, iterations=3, nan_mode="Max", border_count=40),
    "MultiRMSE": case("MultiRMSE", ["number", "share"], MIXED, roles=WEIGHTS),
    "MAE": case("MAE", "number", roles=WEIGHTS, bootstrap_type="Bernoulli"),
    "Quantile": case("Quantile:alpha=0.8", "number", MIXED),
    "MultiQuantile": case("MultiQuantile:alpha=0.1,0.9", "number", bootstrap_type="No", evals=1),
    "Huber": case("Huber:delta=0.7", "number", leaf_estimation_iterations=4, custom_metric=["R2", "MAPE"]),
    "Poisson": case("Poisson", "count", MIXED, leaf_estimation_iterations=5, roles={"baseline": "start"}),
    "Tweedie": case("Tweedie:variance_power=1.4", "count", roles=WEIGHTS, bagging_temperature=0.6),
    "Logloss": case("Logloss", "binary", leaf_estimation_iterations=10, roles=WEIGHTS),
    "Logloss, categories": case("Logloss", "binary", MIXED, roles=WEIGHTS, evals=1, iterations=22),
    "Logloss, two orders": case("Logloss", "binary", MIXED, 12_000, evals=2, custom_metric=["AUC", "F1"]),
    "Logloss, time": case("Logloss", "binary", MIXED, has_time=True, ctr_leaf_count_limit=200),
    "Logloss, one-hot": case("Logloss", "binary", MIXED, one_hot_max_size=50, max_ctr_complexity=1),
    "Logloss, only categories": case("Logloss", "binary", ["a", "b", "many"], auto_class_weights="Balanced"),
    "Logloss, stopped": case("Logloss", "binary", evals=1, iterations=90, learning_rate=1, early_stopping_rounds=3),
    "CrossEntropy": case("CrossEntropy", "share", MIXED),
    "MultiLogloss": case("MultiLogloss", ["binary", "other"], leaf_estimation_iterations=3),
    "MultiClass": case("MultiClass", "kind", MIXED, evals=1, class_weights=[1, 2, 3, 4], eval_metric="TotalF1"),
    "MultiClass, steps": case("MultiClass", "kind", leaf_estimation_iterations=3, roles=WEIGHTS),
    "MultiClass, twenty": case("MultiClass", "twenty", MIXED, iterations=3),
    "QueryRMSE": case("QueryRMSE", "count", MIXED, roles=GROUPS),
    "blend with keys": case("RMSE", "number", MIXED, numeric_keys=[["f1", "f2"]], blend=[{"random_seed": 1}]),
    "LambdaMart": case("LambdaMart", "count", MIXED, roles=GROUPS | WEIGHTS, evals=1, custom_metric="NDCG:top=3"),
    "a loss of one's own": case(Cubic(), "number", roles=WEIGHTS),
    "Lossguide": case("Logloss", "binary", MIXED, grow_policy="Lossguide", depth=None, max_leaves=40),
    "Depthwise": case("MultiClass", "kind", MIXED, roles=WEIGHTS, grow_policy="Depthwise"),
    "filtered": case("RMSE", "number", MIXED, roles={"filters": [("f0", ">", -0.3)]}),
}
ON_A_CLUSTER = ["RMSE, baseline", "MAE", "Logloss, two orders", "MultiClass", "LambdaMart"]
RESUMED = ["Logloss, categories", "MultiQuantile", "LambdaMart"]


def continued(folder):
    return CASES["Poisson"](folder, init_model=CASES["Poisson"](folder))


def from_a_stored_pool(folder):
    pool = zb.quantize(rows(), folder / "pool.zarr", label="kind", features=MIXED, weight="w", chunk_rows=600)
    return estimator("MultiClass").fit(pool)


CASES |= {"continued": continued, "stored pool": from_a_stored_pool}


def interrupted(name, folder):
    """The name of the checkpoint that a fit leaves, by which later releases must find it too."""
    with pytest.raises(KeyboardInterrupt):
        CASES[name](folder, callbacks=[Watcher(5)], checkpoint_dir=folder / "checkpoints")
    [file] = (folder / "checkpoints").iterdir()
    return file.name


def digest(model, folder):
    model.get_metadata()["zarrboost_version"] = "any"
    model.save_model(folder / "model.zbm")
    return hashlib.sha256((folder / "model.zbm").read_bytes()).hexdigest()[:24]


if __name__ == "__main__":
    found = {"models": {}, "checkpoints": {}}
    for name, fit in CASES.items():
        with tempfile.TemporaryDirectory() as temporary:
            found["models"][name] = digest(fit(Path(temporary)), Path(temporary))
            if name in RESUMED:
                found["checkpoints"][name] = interrupted(name, Path(temporary))
    DIGESTS.write_text(json.dumps(found, indent=1) + "\n")
