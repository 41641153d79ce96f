"""Running each measurement in a process of its own, so that its peak memory is its own too."""

from __future__ import annotations

import importlib
import math
import multiprocessing
import re
import resource
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """This process's largest resident size so far."""
    if sys.platform == "linux":  # where ru_maxrss starts from the parent's
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


class Clock:
    """A callback that notes when each tree was scored, and ends the fit after so many seconds."""

    def __init__(self, most_seconds: float = math.inf) -> None:
        self.start, self._most_seconds = time.perf_counter(), most_seconds
        self.seconds: list[float] = []

    def after_iteration(self, _: object) -> bool:
        self.seconds.append(time.perf_counter() - self.start)
        return self.seconds[-1] < self._most_seconds


def medians(runs: Mapping[str, list[dict[str, float]]]) -> Any:
    """Give a DataFrame with a row for each contestant, which has the medians of its runs' figures."""
    import pandas as pd

    table = pd.DataFrame({name: pd.DataFrame(own).median() for name, own in runs.items()}).T
    return table[list(dict.fromkeys(figure for own in runs.values() for figure in own[0]))]  # which pandas may sort


def compare(title: str, calls: Mapping[str, Sequence[Any]], repeats: int) -> None:
    """Make each call, a function and its arguments, in turn and repeatedly, and print the medians of what it returns.

    Figures whose names end in " s" are seconds, and are also given as multiples of the first call's.
    """
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            runs[name].append(in_new_process(*call))
            print(f"{name}: {next(iter(runs[name][-1].values())):.3g} s", file=sys.stderr)
    table = medians(runs)
    for column in [name for name in table if name.endswith(" s")]:
        table.insert(table.columns.get_loc(column) + 1, "times", table[column] / table[column].iloc[0], True)
    table["all runs"] = [" ".join(f"{next(iter(run.values())):.3g}" for run in own) for own in runs.values()]
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)


def from_checkout(checkout: Path, function: Callable[..., Any], *arguments: Any) -> Any:
    """The call, with the zarrboost of another checkout. It must be the first to import zarrboost in its process."""
    sys.path.insert(0, str(checkout / "pipeline"))
    assert Path(importlib.import_module("zarrboost").__path__[0]).is_relative_to(checkout), f"{checkout} is no checkout"
    return function(*arguments)


def load_library(name: str) -> None:
    """Import all that a fit will need, so that no timing includes it."""
    module = importlib.import_module(name)
    if name == "zarrboost":  # which imports its parts as they are first used
        importlib.import_module("dask.array")
        _ = module.ZarrBoostRegressor, module.cv
        if "distributed" in sys.modules:
            importlib.import_module("zarrboost.engine.dask")
