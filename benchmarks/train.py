"""Train zarrboost, CatBoost, XGBoost and LightGBM on the same data and cores, in turn and repeated.

Every run is a new process. Times include quantization, and memory includes the table itself.
"""

from __future__ import annotations

import argparse
import os
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import tables
from libraries import LIBRARIES, MORE_LIBRARIES, Settings, as_preferred, held_out_loss
from processes import compare, from_checkout, in_new_process, load_library, peak_megabytes

_LEAVES = Settings(2, 200, 6, 0.1, leaves=255)
_ALL_LIBRARIES = LIBRARIES | MORE_LIBRARIES
_AS_NUMBERS = {"tennis": ["a", "b"]}  # ids, which would be categories
# Rows and features of a generated table, or None for a real one, and the settings.
CASES = {
    "binary": ((2_000_000, 50), Settings(2, 100, 6, 0.1)),
    "deep": ((2_000_000, 50), Settings(0, 100, 8, 0.1)),
    "classes": ((500_000, 50), Settings(7, 100, 6, 0.1)),
    "wide": ((100_000, 1_000), Settings(2, 100, 6, 0.1)),
    "large": ((20_000_000, 50), Settings(2, 100, 6, 0.1)),
    "california": (None, Settings(0, 500, 6, 0.08)),
    "letter": (None, Settings(26, 500, 6, 0.08)),
    "adult": (None, Settings(2, 500, 6, 0.08)),
    "amazon": (None, Settings(2, 500, 6, 0.08)),
    "flights": (None, Settings(0, 500, 6, 0.08)),
    "tennis": (None, _LEAVES),
    "fremtpl": (None, _LEAVES),
    "covertype": (None, _LEAVES),
    "tall": ((20_000_000, 9), _LEAVES),
    "leaves": ((1_000_000, 50), _LEAVES),
}


def measure(library: str, case: str, options: argparse.Namespace, changes: dict[str, int]) -> dict[str, float]:
    shape, settings = CASES[case]
    settings = replace(settings, **{"threads": options.threads, "trees": options.trees or settings.trees} | changes)
    if shape:
        data = tables.synthetic(int(shape[0] * options.scale), shape[1], settings.classes)
    else:
        data = tables.real(options.data, case, _AS_NUMBERS.get(case, ()))
    data.X = as_preferred(library, data.X)
    load_library(library.partition(".")[0])
    start = time.perf_counter()
    predict = _ALL_LIBRARIES[library](data, settings)
    figures = {"fit s": time.perf_counter() - start, "peak MB": peak_megabytes()}
    if options.twice:
        start = time.perf_counter()
        _ALL_LIBRARIES[library](data, settings)
        figures["second fit s"] = time.perf_counter() - start
    return figures | {"held-out": held_out_loss(settings.classes, data.y_test, predict(data.X_test))}


def contestants(options: argparse.Namespace) -> dict[str, tuple[str, dict[str, int]]]:
    """Each row's library, and its changes to the settings."""
    rows = {name: (name, {}) for name in options.libraries}
    return rows | ({"zarrboost, 1 thread": ("zarrboost", {"threads": 1})} if options.one_thread else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["binary"], help=f"of {', '.join(CASES)}")
    parser.add_argument("--libraries", nargs="+", default=list(LIBRARIES), choices=_ALL_LIBRARIES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--trees", type=int, help="in place of the case's own")
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the rows of generated tables")
    parser.add_argument("--data", type=Path, help="the folder with the real tables' NAME.{train,test}.parquet")
    parser.add_argument("--compile", action="store_true", help="also time a first run, with no kernel compiled")
    parser.add_argument("--one-thread", action="store_true", help="also time zarrboost on one thread")
    parser.add_argument("--twice", action="store_true", help="also time a second fit in the same process")
    parser.add_argument("--against", type=Path, metavar="CHECKOUT", help="also time the zarrboost of another checkout")
    options = parser.parse_args()
    for case in options.cases:
        if case not in CASES or (CASES[case][0] is None and options.data is None):
            parser.error(f"{case} is no case, or is a real table and needs --data")

    rows = contestants(options)
    with tempfile.TemporaryDirectory() as empty:
        if options.compile:
            os.environ["NUMBA_CACHE_DIR"] = empty
        for case in options.cases:
            short = argparse.Namespace(**vars(options) | {"trees": 12, "scale": options.scale / 50})
            for library, changes in rows.values():  # compiles, if nothing has yet
                first = in_new_process(measure, library, case, short, changes) if library == "zarrboost" else None
                if first and options.compile and not changes:
                    second = in_new_process(measure, library, case, short, changes)
                    print(f"\nCompiling took {first['fit s'] - second['fit s']:.1f} s")
            calls = {name: (measure, library, case, options, changes) for name, (library, changes) in rows.items()}
            if options.against:
                in_new_process(from_checkout, options.against, measure, "zarrboost", case, short, {})
                calls["the other checkout"] = from_checkout, options.against, measure, "zarrboost", case, options, {}
            compare(f"{case}: {CASES[case][1]}", calls, options.repeats)


if __name__ == "__main__":
    main()
