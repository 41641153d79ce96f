"""The largest model that a file may hold. docs/formats.md lists the same limits."""

from __future__ import annotations

from zarrboost.errors import InputError

MAX_DEPTH = 16  # of a symmetric tree
MAX_LEAVES = 1 << MAX_DEPTH
MAX_BORDERS = 255
LIMITS = {
    "trees": 1_000_000,
    "leaves in one tree": MAX_LEAVES,
    "features": 1_000_000,
    "outputs": 100_000,
    "leaf values": 2**31,
    "numeric combinations": 4096,
    "category tables": 1_000_000,
    "keys in one table": 2**31,
    "bytes in its file": 32 << 30,
    "bytes in its header": 256 << 20,
    "bytes of CatBoost's JSON": 4 << 30,
}


def require_within(what: str, amount: int) -> None:
    if amount > LIMITS[what]:
        raise InputError(
            f"The model has {amount:,} {what}, but the limit is {LIMITS[what]:,}. Train a smaller one or, if its "
            "file may be damaged, copy it again."
        )
