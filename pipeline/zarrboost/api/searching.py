"""From the arguments of `grid_search` and `randomized_search` to a search."""

from __future__ import annotations

import inspect
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import ParameterGrid, ParameterSampler

from zarrboost import input_warnings
from zarrboost.api.catboost.names import overruled, translated
from zarrboost.documents import Document
from zarrboost.errors import ParameterError
from zarrboost.jobs.fit import Outcome, fit
from zarrboost.model_selection.crossing import checked_folding
from zarrboost.model_selection.curves import table_of
from zarrboost.model_selection.search import Search, Searched
from zarrboost.param_rules import FRACTION, whole
from zarrboost.params import Params, checked, clean
from zarrboost.pool.pool import as_pool

_MOST_CANDIDATES = 100_000  # since the parameters and curves of all are held until the search ends


class How(NamedTuple):
    cv: Any
    seed: int
    cross_validates_best: bool = True
    by_one_split: bool = False
    refit: bool = True
    shuffle: bool = True
    stratified: bool | None = None
    train_size: float = 0.8
    verbose: bool | int | None = None
    plot: bool = False
    halving: bool = False
    type: str | None = None


class Found(dict[str, Any]):
    """A search's result, which is a dict of the best "params" and of their curves as "cv_results".

    The attribute `candidates` is a DataFrame of all candidates, the best first. `settings` has the parameters that the
    estimator took on, which with early stopping include the best number of trees.
    """

    candidates: pd.DataFrame
    settings: Document  # since "params" has only those that were searched, as in CatBoost


def on_grid(grid: Any) -> list[Document]:
    try:
        candidates = ParameterGrid(_listed(grid))
        size = _size(candidates.param_grid)
    except (TypeError, ValueError, OverflowError) as error:
        raise ParameterError(f"param_grid must have a list of values for each parameter. {error}") from None
    if size > _MOST_CANDIDATES:
        raise ParameterError(
            f"The grid has {size:,} candidates, but a search takes at most {_MOST_CANDIDATES:,}. Give fewer values, "
            "or draw some of the candidates with randomized_search (--n-iter)."
        )
    return _plain(list(candidates))


def _size(grids: Sequence[Document]) -> int:
    """Count the candidates, which may be more than `len` can give."""
    return sum(math.prod(map(len, grid.values())) for grid in grids)


class _OneOf(NamedTuple):
    """This draws from a list of values, for a grid whose candidates are too many for scikit-learn to number."""

    values: Sequence[object]

    def rvs(self, random_state: np.random.RandomState) -> object:
        return self.values[random_state.randint(len(self.values))]


class _Seeded(NamedTuple):
    """This passes the seed to a distribution only if its `rvs` has arguments, since CatBoost takes either kind."""

    distribution: Any

    def rvs(self, random_state: object) -> object:
        seeded = inspect.signature(self.distribution.rvs).parameters
        return self.distribution.rvs(random_state=random_state) if seeded else self.distribution.rvs()


def drawn(given: Document, distributions: Any, count: int, seed: int) -> list[Document]:
    """Draw candidates, leaving out repeats and those that are out of range or do not suit the `given` parameters."""
    count = clean("n_iter", count, whole(1))
    seed = clean("partition_random_seed", seed, whole(0)) or 0
    try:
        grids = _listed(distributions)
        if not any(hasattr(values, "rvs") for grid in grids for values in grid.values()):
            size = _size(ParameterGrid(grids).param_grid)
            count = min(count, size)
            if size > sys.maxsize:
                grids = [{name: _OneOf(values) for name, values in grid.items()} for grid in grids]
        clean("n_iter", count, whole(1, _MOST_CANDIDATES))
        draws = _plain(list(ParameterSampler(grids, count, random_state=seed % 2**32)))
    except ParameterError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise ParameterError(
            f"param_distributions must have a list or a distribution for each parameter. {error}"
        ) from None
    usable, faults = [], []
    for draw in {repr(draw): draw for draw in draws}.values():
        try:
            _settings(given, draw, None)
            usable.append(draw)
        except ParameterError as error:
            faults.append(error)
    if faults and not usable:
        raise faults[0]
    if faults:
        input_warnings.warn(f"{len(faults)} of the drawn candidates are left out. {faults[0]}")
    return usable


def _listed(grid: Any) -> list[Document]:
    def values_of(values: Any) -> object:
        return _Seeded(values) if hasattr(values, "rvs") else values

    grids = [grid] if isinstance(grid, Mapping) else list(grid)
    if not grids or not all(isinstance(own, Mapping) for own in grids):
        raise TypeError("It must be a dict, or a list of them.")
    return [{name: values_of(values) for name, values in own.items()} for own in grids]


def _plain(candidates: Sequence[Document]) -> list[Document]:
    return [
        {name: value.item() if isinstance(value, np.generic) else value for name, value in candidate.items()}
        for candidate in candidates
    ]


def _settings(given: Document, candidate: Document, verbose: object) -> Params:
    return checked(translated(given | overruled(candidate) | candidate) | translated({"verbose": verbose}))


@contextmanager
def searched(
    given: Document, task: str, candidates: list[Document], table: object, label: object, how: How
) -> Iterator[tuple[Found, Outcome | None]]:
    """Search from an estimator's `given` parameters, and yield the results and any last fit with the best.

    Checkpoints are removed after the block, which is to keep the model.
    """
    settings = [_settings(given, own, how.verbose) for own in candidates]
    counted = isinstance(how.cv, Number | None)
    dealt = checked_folding(
        None if counted else how.cv, how.cv if counted else None, how.type, how.shuffle, how.stratified, how.seed
    )
    dealt = replace(dealt, has_time=any(own.has_time for own in settings))
    if how.by_one_split:
        latest = not how.shuffle or dealt.has_time or dealt.follows_time
        dealt = replace(dealt, aside=1 - clean("train_size", how.train_size, FRACTION), latest_aside=latest)
    job = Search(settings, task, dealt, how.halving, how.cross_validates_best)
    with job.run(as_pool(table, label=label)) as ended:
        at = ended.ranking[0]
        outcome = None
        best = dict(candidates[at])
        score = ended.scores[at]
        keeps_its_trees = settings[at].eval_fraction or settings[at].preset or settings[at].blend
        if settings[at].early_stopping_rounds and not keeps_its_trees:
            best |= {"iterations": score.n_trees}  # since the last fit has no rows to stop by
            best |= {} if settings[at].learning_rate else {"learning_rate": score.result.learning_rate}
        if how.refit:
            outcome = fit(ended.pool, [], _settings(given, best, how.verbose), task, opened=ended.opened)
        found = Found(
            params=dict(candidates[at]), **{"cv_results": table_of(ended.histories)} if ended.histories else {}
        )
        found.candidates = _ranked(candidates, ended)
        found.settings = best
        yield found, outcome
        if outcome:
            outcome.settle()
    if how.plot:
        from zarrboost.plots.diagnostics import dots

        names = [", ".join(f"{name}={value}" for name, value in candidates[at].items()) for at in ended.ranking]
        dots(pd.Series(found.candidates.iloc[:, -1].to_numpy(), names), str(found.candidates.columns[-1]))


def _ranked(candidates: Sequence[Document], searched: Searched) -> pd.DataFrame:
    metric = searched.scores[0].result.metric
    rows = [own | {"trees": score.n_trees, metric.name: score.value} for own, score in zip(candidates, searched.scores)]
    names = dict.fromkeys(name for own in candidates for name in own)
    return pd.DataFrame(rows, columns=[*names, "trees", metric.name]).iloc[searched.ranking]
