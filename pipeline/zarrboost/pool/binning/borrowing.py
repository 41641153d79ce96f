"""Borders that a pool takes from another by `like=`, and the features that they leave of no use for training."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from zarrboost import input_warnings
from zarrboost.arrays import Array
from zarrboost.errors import InputError, shorten
from zarrboost.model.borders import Borders, are_for_missing, bins_among, ordinary, to_float32
from zarrboost.model.limits import MAX_BORDERS
from zarrboost.pool.cutting import Sample, with_missing_border
from zarrboost.pool.dataset import Dataset
from zarrboost.pool.profiling.profiles import Profile
from zarrboost.store.contents import Contents
from zarrboost.store.layout import Header

_MANY_ROWS = 100  # which do not fall in one bin by chance
_ENDLESS = np.array([[-np.inf], [np.inf]])


def own_contents(dataset: Dataset, found: Profile) -> Contents:
    """Describe a table whose borders are chosen for it."""
    extremes = np.array([found.lowest, found.highest], np.float64)
    given = np.array([name in dataset.borders.by_column for name in dataset.reading.numbers], bool)
    return Contents(found.n_weighted, extremes, np.where(given, _ENDLESS, extremes), np.zeros_like(given), False)


def borrow(dataset: Dataset, found: Profile, like: Header) -> tuple[Borders, Contents | None]:
    """Give `like`'s borders, with one more for each feature whose missing values are new, and what they stand for."""
    gaps, extremes = _gaps_and_extremes(dataset, found)
    values = list(like.borders.values)
    hidden_gaps = gaps & ~np.array([are_for_missing(own).any() for own in values], bool)
    for row in np.flatnonzero(hidden_gaps):
        if len(values[row]) < MAX_BORDERS:
            ends = np.empty(0) if extremes is None else extremes[:, row]
            values[row] = with_missing_border(values[row], Sample(ends), like.nan_mode)
            hidden_gaps[row] = False
    borders = Borders(values, like.borders.nan_high)
    if extremes is None:
        return borders, None
    covered = like.contents.covered_range if like.contents else _outer_borders(like.borders)
    return borders, Contents(found.n_weighted, extremes, covered, hidden_gaps, True)


def _gaps_and_extremes(dataset: Dataset, found: Profile) -> tuple[Array, Array | None]:
    """Find which features have gaps, and their extremes. For stored pools these come from their records, if any."""
    if not (header := dataset.table.header):
        return found.has_nan, np.array([found.lowest, found.highest], np.float64)
    rows = [header.border_rows[name] for name in dataset.reading.numbers]
    gaps = np.array([are_for_missing(header.borders.values[row]).any() for row in rows], bool)
    if (whole := _together(header)) is None:
        return gaps, None
    return gaps | whole.hidden_gaps[rows], whole.own_range[:, rows]


def _outer_borders(borders: Borders) -> Array:
    """Give the range that is known to be covered by the borders of a pool with no record of it."""
    known = map(ordinary, borders.values)
    return np.array([own[[0, -1]] if len(own) else [np.nan] * 2 for own in known], np.float64).reshape(-1, 2).T


def _together(header: Header) -> Contents | None:
    """Describe all pools of a list as one, if each has a record."""
    parts = [pool.contents for pool in header.pools if pool.contents]
    if len(parts) < len(header.pools):
        return None
    lowest, highest = np.stack([part.own_range for part in parts], axis=1)
    return replace(
        max(parts, key=lambda part: part.borrowed),
        n_rows=sum(part.n_rows for part in parts),
        own_range=np.array([np.fmin.reduce(lowest), np.fmax.reduce(highest)]),
        hidden_gaps=np.any([part.hidden_gaps for part in parts], axis=0),
    )


def warn_of_lost_features(header: Header) -> None:
    """Tell of a new pool's features that training will refuse. It is still scored as its table is."""
    if loss := _describe_loss(header, list(header.border_rows), as_whole=False):
        input_warnings.warn(f"{loss} The pool can be scored, but training on it must ignore those features.")


def refuse_lost_features(header: Header, names: Sequence[str]) -> None:
    """Refuse to train on features whose different values, or whose gaps, the pools' bins do not tell apart."""
    if loss := _describe_loss(header, names, as_whole=True):
        raise InputError(
            f"{loss} No tree could learn from them. Quantize all the rows together, without like=, or list those "
            "features in ignored_features."
        )


def _describe_loss(header: Header, names: Sequence[str], as_whole: bool) -> str:
    """Say which of these features are lost in any of the pools, or with `as_whole` also in all of them together."""
    parts = [pool.contents for pool in header.pools if pool.contents and pool.contents.borrowed]
    whole = _together(header) if parts and as_whole else None
    flat, gaps = [], []
    for name in names if parts else ():
        row = header.border_rows[name]
        known = ordinary(header.borders.values[row])
        # With borders to spare, each value had a bin of its own, so values that share one are new.
        spare = len(known) < header.border_count - 1
        if any(_is_flat(part, row, known, spare) for part in parts) or (whole and _is_flat(whole, row, known, True)):
            flat.append(name)
        if any(part.hidden_gaps[row] for part in parts):
            gaps.append(name)
    losses = [f"put all of a pool's values of {shorten(flat)} in one bin, though they differ"] if flat else []
    losses += [f"are too many to leave a bin for the missing values of {shorten(gaps)}"] if gaps else []
    return f"The borders from like= {', and '.join(losses)}." if losses else ""


def _is_flat(contents: Contents, row: int, borders: Array, in_any_bin: bool) -> bool:
    """Tell whether a feature varies, but only within one bin.

    Within the covered range that counts only `in_any_bin`, since a part of a sorted table may well lie in one.
    """
    ends = contents.own_range[:, row]
    low, high = to_float32(ends) if borders.dtype == np.float32 else ends
    start, stop = contents.covered_range[:, row]
    if not low < high or (start, stop) == (-np.inf, np.inf) or np.ptp(bins_among(borders, ends)):
        return False
    if not len(borders) or ends[0] > stop or ends[1] < start:
        return True
    return contents.n_rows >= _MANY_ROWS and bool(in_any_bin or ends[0] < start or ends[1] > stop)
