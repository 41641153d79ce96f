"""`cv`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd

from zarrboost import doubts
from zarrboost.api.aliases import translated
from zarrboost.api.training import live_curves
from zarrboost.arrays import Array
from zarrboost.errors import ParameterError
from zarrboost.losses.names import higher_is_better
from zarrboost.model.ensemble import History
from zarrboost.params import ANY_TASK, checked, chosen_by_preset, clean, whole
from zarrboost.pool.folds import Fold
from zarrboost.pool.pool import FoldPool, Pool, as_pool
from zarrboost.train.fit import fit
from zarrboost.train.preset.trials import given
from zarrboost.train.stopping import Stopping


@doubts.job()
def cv(
    pool: Any,
    params: Mapping[str, Any] | None = None,
    *,
    fold_count: int = 3,
    type: str = "Classical",
    shuffle: bool = True,
    stratified: bool | None = None,
    partition_random_seed: int = 0,
    plot: bool = False,
    **more_params: Any,
) -> pd.DataFrame:
    """Train once per fold, and return the mean and deviation of each metric after each tree.

    A fold reads its rows from the one pool. Held-out rows take no part in its training, category statistics included.

    Parameters
    ----------
    pool
        A `Pool` with a label, or a stored pool.
    params, **more_params
        An estimator's parameters. They may also be passed as keywords, such as `iterations=100`.
    type, shuffle
        "Classical" folds go by a hash of the group, or else of the row's number; without `shuffle` they are blocks of
        consecutive rows. "TimeSeries" cuts the rows into `fold_count + 1` blocks, and trains on those before each.
    fold_count, partition_random_seed
        The number of folds, and the seed of their hash.
    stratified
        Give each Classical fold its share of each class. Without it, a hash does so up to chance.
    plot
        Draw the learning curves as `fit` does: each fold's in turn, and at the end their mean.

    Returns
    -------
    A DataFrame with the columns `iterations`, `test-<metric>-mean`, `test-<metric>-std`, and the same for `train`.

    Examples
    --------
    >>> import zarrboost as zb
    >>> pool = zb.Pool([[x] for x in range(30)], range(0, 60, 2))
    >>> zb.cv(pool, iterations=5, verbose=0).columns[:2].tolist()
    ['iterations', 'test-RMSE-mean']
    """
    if type not in ("Classical", "TimeSeries"):
        raise ParameterError(f"type must be 'Classical' or 'TimeSeries', not {type!r}.")
    count, source = clean("fold_count", fold_count, whole(2)), as_pool(pool)
    scheme = "time" if type == "TimeSeries" else "hash" if shuffle else "blocks"
    settings = checked(translated({**(params or {}), **more_params}))
    patience, settings = (
        settings.early_stopping_rounds,
        replace(settings, early_stopping_rounds=None, use_best_model=False),
    )

    histories, live = [], live_curves(plot)
    for number in range(count):
        train, held_out = (
            FoldPool(
                **{item.name: getattr(source, item.name) for item in fields(Pool)},
                fold=Fold(
                    scheme, number, count, is_held_out, partition_random_seed, bool(stratified) and scheme != "time"
                ),
            )
            for is_held_out in (False, True)
        )
        outcome = fit(train, [held_out], settings, ANY_TASK, live)
        outcome.settle()
        if (
            settings.preset
        ):  # chooses once, on the first fold's training rows, so that the folds' curves can be averaged
            settings = checked(given(settings) | {"preset": None} | chosen_by_preset(outcome.model.params))
        histories.append(outcome.model.history)

    columns: dict[str, Array | list[float]] = {"iterations": np.arange(settings.iterations)}
    means: History = {"learn": {}, "validation": {}}
    for metric in histories[0]["validation"]:
        for prefix, data_set in ("test", "validation"), ("train", "learn"):
            if metric in histories[0][data_set]:
                curves = np.array([history[data_set][metric] for history in histories])
                means[data_set][metric] = curves.mean(axis=0).tolist()
                columns |= {
                    f"{prefix}-{metric}-mean": means[data_set][metric],
                    f"{prefix}-{metric}-std": curves.std(axis=0, ddof=1),
                }
    for drawing in live:
        drawing.show(means, None)
    decisive = next(iter(histories[0]["validation"]))
    stopping, curve = Stopping(higher_is_better(decisive), patience), means["validation"][decisive]
    n_trees = next((count for count, score in enumerate(curve, 1) if not stopping.goes_on(score)), len(curve))
    return pd.DataFrame(columns)[:n_trees]
