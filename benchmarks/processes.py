"""Running each measurement in a process of its own, so that its peak memory is its own too."""

from __future__ import annotations

import importlib
import multiprocessing
import re
import resource
import sys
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


def compare(title: str, calls: Mapping[str, Sequence[Any]], repeats: int) -> None:
    """Make each call, a function and its arguments, in turn and repeatedly, and print the medians of what it returns.

    Figures whose names end in " s" are seconds, and are also given as multiples of the first call's.
    """
    import pandas as pd

    runs: dict[str, list[dict[str, float]]] = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            runs[name].append(in_new_process(*call))
            print(f"{name}: {next(iter(runs[name][-1].values())):.3g} s", file=sys.stderr)
    table = pd.DataFrame({name: pd.DataFrame(own).median() for name, own in runs.items()}).T
    table = table[list(dict.fromkeys(figure for own in runs.values() for figure in own[0]))]  # which pandas may sort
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
