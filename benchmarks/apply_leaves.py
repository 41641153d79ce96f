"""Predictions and SHAP values of Lossguide trees beside LightGBM's. Each applies its own model of the same size."""

from __future__ import annotations

import argparse
import tempfile
from functools import partial
from pathlib import Path

import tables
from apply import seconds
from libraries import Settings, held_out_loss, lightgbm_parameters
from processes import compare, in_new_process


def write_models(folder: Path, settings: Settings, n_rows: int) -> None:
    import lightgbm as lgb

    import zarrboost as zb

    data = tables.synthetic(n_rows, 50, 2)
    ours = zb.ZarrBoostClassifier(iterations=settings.trees, learning_rate=settings.learning_rate, **settings.shape)
    ours.fit(data.X, data.y, verbose=0).save_model(folder / "model.zbm")
    lgb.train(lightgbm_parameters(settings), lgb.Dataset(data.X, data.y), settings.trees).save_model(
        folder / "model.txt"
    )


def measure(library: str, folder: Path, options: argparse.Namespace) -> dict[str, float]:
    data = tables.synthetic(options.rows, 50, 2)
    if library == "zarrboost":
        from zarrboost import load_model

        model = load_model(folder / "model.zbm").set_params(thread_count=2)
        predict, shap = model.predict_proba, partial(model.get_feature_importance, type="ShapValues")
    else:
        from lightgbm import Booster

        predict = partial(Booster(model_file=folder / "model.txt").predict, num_threads=2)
        shap = partial(predict, pred_contrib=True)
    predict(data.X[:100]), shap(data.X[:2])  # loads the kernels
    return {
        "predict s": seconds(lambda: predict(data.X)),
        "SHAP s": seconds(lambda: shap(data.X[: options.shap_rows])),
        "one row ms": 1e3 * seconds(lambda: predict(data.X[:1]), 100),
        "held-out": held_out_loss(2, data.y_test, predict(data.X_test)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--shap-rows", type=int, default=500)
    parser.add_argument("--trees", type=int, default=500)
    parser.add_argument("--leaves", type=int, default=255)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        settings = Settings(2, options.trees, 6, 0.03, leaves=options.leaves)
        in_new_process(write_models, Path(folder), settings, options.rows)
        calls = {library: (measure, library, Path(folder), options) for library in ("zarrboost", "lightgbm")}
        title = (
            f"{options.trees} trees of {options.leaves} leaves, {options.rows:,} rows, SHAP on {options.shap_rows:,}"
        )
        compare(title, calls, options.repeats)


if __name__ == "__main__":
    main()
