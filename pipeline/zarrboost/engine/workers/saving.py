"""The workers' side of the copies: saving states, holding what others saved, and restoring from it."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from zarrboost.arrays import Array
from zarrboost.engine import cache
from zarrboost.engine.cache import CacheMiss, CacheSettings

_copying = threading.Lock()


class CopyMiss(CacheMiss):
    """This process lacks a copy that it was thought to hold."""


class Part(NamedTuple):
    """One of the `n_parts` interleaved parts of a span's states."""

    span: int
    number: int
    n_parts: int

    @property
    def is_last(self) -> bool:
        return self.number == self.n_parts - 1


Saved = dict[tuple[int, int], Array]  # by span and state


def save_states(fit: str, position: int, parts: Sequence[Part]) -> Saved:
    saved = {}
    for part in parts:
        for number, state in list(enumerate(cache.states_of(fit, part.span)))[part.number :: part.n_parts]:
            with state.lock:
                if state.applied != position:
                    raise CacheMiss
                saved[part.span, number] = state.save()
                state.put_away()
    return saved


def hold_copies(settings: CacheSettings, position: int, saved: Saved) -> None:
    with cache.filling(settings) as fit, _copying:
        for (span, number), array in saved.items():
            held = fit.copies.setdefault(span, {})
            if number not in held:
                held[number] = fit.arena.allocate({"saved": (array.shape, array.dtype), "position": ((), np.int64)})
            held[number]["saved"][...], held[number]["position"][...] = array, position
            held[number].put_away()


def read_copies(fit: str, position: int, parts: Sequence[Part]) -> Saved:
    saved = {}
    with _copying:
        for part in parts:
            if part.span not in cache.copies_of(fit):
                raise CopyMiss
            for number, held in cache.copies_of(fit)[part.span].items():
                if number % part.n_parts == part.number:
                    if held["position"] != position:
                        raise CopyMiss
                    saved[part.span, number] = held["saved"].copy()
                    held.put_away()
    return saved


def restore_states(fit: str, position: int, attempt: int, saved: Saved) -> None:
    for (span, number), array in saved.items():
        state = cache.states_of(fit, span)[number]
        with state.lock:
            if state.attempt != attempt:
                raise CacheMiss
            state.restore(array)
            state.applied = position
            state.put_away()


def drop_copies(fit: str, spans: Sequence[int]) -> None:
    for span in spans:
        cache.copies_of(fit).pop(span, None)
