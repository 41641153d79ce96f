"""The order in time of texts that name periods, such as 2026-1, Jan 2026, Q3 2025, week 10 or 1/15/2026."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from zarrboost.model.inputs.grammar import MONTHS
from zarrboost.model.inputs.parsing import parse_value

_YEAR_LAST = r"^(?P<one>\d\d?)[-./](?P<other>\d\d?)[-./](?P<year>\d{4})\b"
_AS_ISO = r"\g<year>-\g<one>-\g<other>", r"\g<year>-\g<other>-\g<one>"  # with the month first, or the day
_WORD, _NUMBER = r"[^\W\d_]+", r"\d+"


def in_order(texts: Sequence[str]) -> list[int] | None:
    """Give the texts' positions from the earliest on, if there is a way to read them all and every such way agrees."""
    orders = {order for iso in _AS_ISO if (order := _order_by(partial(_values, iso), texts))}
    if not orders and (order := _order_by(_counts, texts)):
        return list(order)
    return list(orders.pop()) if len(orders) == 1 else None


def are_bare_months(texts: Sequence[str]) -> bool:
    """Tell whether the texts are names of months and nothing else."""
    return all(text.lower().strip(". ") in MONTHS for text in texts)


def _order_by(way: Callable[[Sequence[str]], list[Any]], texts: Sequence[str]) -> tuple[int, ...] | None:
    with suppress(ValueError, TypeError):  # for text that is no value, or values of different kinds
        if len(set(keys := way(texts))) == len(texts):
            return tuple(sorted(range(len(texts)), key=keys.__getitem__))
    return None


def _values(iso: str, texts: Sequence[str]) -> list[Any]:
    """Read numbers, dates or lengths of time. A date that ends in its year is first rewritten as `iso`."""
    if all(re.fullmatch(r"-?\d+", text) for text in texts):
        return list(map(int, texts))  # which floats could merge
    return [parse_value(re.sub(_YEAR_LAST, iso, text)) for text in texts]


def _counts(texts: Sequence[str]) -> list[Any]:
    """Read texts that differ only in a year, in one more number or month, or in both."""
    numbered = [re.sub(_WORD, lambda word: f" {MONTHS.get(word[0], word[0])} ", text.lower()) for text in texts]
    if len({tuple(re.findall(r"\w+", re.sub(_NUMBER, "0", text))) for text in numbered}) > 1:
        raise ValueError("their words differ")
    columns = zip(*(map(int, re.findall(_NUMBER, text)) for text in numbered))
    varying = [column for column in columns if len(set(column)) > 1]
    years = [column for column in varying if 1000 <= min(column) <= max(column) <= 9999]
    others = [column for column in varying if column not in years]
    if len(others) > 1:
        raise ValueError("it is not known which number counts for more")
    if are_bare_months(texts) and others and max(others[0]) - min(others[0]) >= len(texts):
        raise ValueError("the months may run over the end of a year")
    return list(zip(*years, *others))
