"""From the graph's inputs to the (rows, values) that `FlatModel` describes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from zarrboost.errors import InputError
from zarrboost.model import keys
from zarrboost.model.borders import LARGEST_VALUE
from zarrboost.model.ensemble import Model
from zarrboost.model.flat import FlatModel
from zarrboost.model.formats.onnx.builder import Builder
from zarrboost.model.formats.onnx.spellings import other_spellings
from zarrboost.model.inputs.cityhash import level_hash
from zarrboost.model.novelty import Listing, listings
from zarrboost.model.pairs import PRODUCT, RATIO, SUM, middles
from zarrboost.model.schema import MISSING_LEVEL
from zarrboost.model.splits import levels_of

_UNKNOWN = 1 << 32  # which no hash is


def values(graph: Builder, model: Model, flat: FlatModel, texts: Mapping[int, Iterable[str]]) -> str:
    parts = _of_numbers(graph, model, flat) if flat.numbers else []
    sources = []  # of the keys
    if flat.categories:
        hashes = graph.joined([_hashes(graph, model, feature, texts[feature]) for feature in flat.categories])
        parts += _of_levels(graph, flat, hashes)
        sources.append(hashes)
    if len(flat.part_rows):
        answers = graph("Greater", graph.columns(graph.joined(parts), flat.part_rows), flat.part_borders)
        sources.append(graph.cast(answers, np.int64))
    if flat.ctrs:
        parts.append(graph.cast(_statistics(graph, model, flat, graph.joined(sources)), flat.dtype))
    return graph.joined(parts)


def _of_levels(graph: Builder, flat: FlatModel, hashes: str) -> list[str]:
    parts = []
    if len(flat.one_hot_sources):
        flags = graph("Equal", graph.columns(hashes, flat.one_hot_sources), flat.one_hot_hashes)
        parts.append(graph.cast(flags, flat.dtype))
    for source, levels in flat.levels:
        codes = graph.looked_up(graph.columns(hashes, [source]), levels.tolist(), range(len(levels)), len(levels))
        parts.append(graph.cast(codes, flat.dtype))
    return parts


def _of_numbers(graph: Builder, model: Model, flat: FlatModel) -> list[str]:
    names = [model.schema.names[feature] for feature in flat.numbers]
    infinity = flat.dtype(np.inf)
    given = graph.joined([graph.cast(name, np.float64) for name in names] if flat.wide else names)
    known = graph("Clip", given, -LARGEST_VALUE, LARGEST_VALUE) if flat.wide else given
    numbers = graph("Where", graph("IsNaN", given), np.where(flat.nan_high, infinity, -infinity), known)
    parts = [numbers]
    if len(flat.sided):
        own, high = graph.columns(numbers, flat.sided), flat.nan_high[flat.sided]
        ordinary = graph("Xor", high, graph("Greater", own, flat.missing_borders))
        parts.append(graph("Where", ordinary, own, np.where(high, -infinity, infinity)))
    rounded = {}
    for part in flat.rounded:
        column = graph.columns(numbers, [flat.numbers.index(part.feature)])
        above = graph("Greater", column, flat.as_compared(part.borders))
        rounded[part] = graph("Gather", middles(part.borders), graph("ReduceSum", graph.cast(above, np.int32), [1]))
    for pair in flat.pairs:
        operator = {SUM: "Add", PRODUCT: "Mul", RATIO: "Div"}[pair.operation]
        second = graph("Mul", np.float64(pair.factor), rounded[pair.second])
        combined = graph.cast(graph(operator, rounded[pair.first], second), np.float32)
        parts.append(graph.cast(combined, flat.dtype))
    return parts


def _hashes(graph: Builder, model: Model, feature: int, of_table: Iterable[str]) -> str:
    name, texts = model.schema.names[feature], sorted({*of_table, MISSING_LEVEL})
    hashes = keys.signed(np.array(list(map(level_hash, texts))))
    named = [level.value for split in model.splits for level in levels_of(split) if level.feature == feature]
    known = [Listing.of(np.array(named)), *listings(model, feature)]
    if n_lacking := max(len(own.keys) - len(np.unique(hashes[own.has(hashes)])) for own in known):
        raise InputError(
            f"The table lacks {n_lacking:,} level(s) of {name!r} that the model knows, and ONNX would take them "
            "for new ones. Pass all the training rows as pool (--data)."
        )
    by_text = dict(zip(texts, hashes.tolist()))
    by_text |= {other: by_text[text] for other, text in other_spellings(model.schema, feature, texts).items()}
    return graph.looked_up(name, list(by_text), list(by_text.values()), _UNKNOWN)


def _statistics(graph: Builder, model: Model, flat: FlatModel, sources: str) -> str:
    """Add the nodes that look up statistics. Their products and sums of int64 wrap around, as the keys' do."""
    all_keys, n_tensors = None, len(flat.tensors)
    for term in flat.terms:
        padding = 0, n_tensors - len(term.sources)
        product = graph(
            "Mul", graph.columns(sources, np.pad(term.sources, padding)), np.pad(term.factors.view(np.int64), padding)
        )
        all_keys = graph("Add", all_keys, product) if all_keys else product
    assert all_keys is not None
    positions = []
    for number, tensor in enumerate(flat.tensors):
        listed = model.tables[tensor].keys.view(np.int64).tolist()
        positions.append(
            graph.looked_up(graph.columns(all_keys, [number]), listed or [0], range(len(listed) or 1), len(listed))
        )
    by_key = [model.tables[ctr.tensor].values(ctr) for ctr in flat.ctrs]
    number_of = {tensor: number for number, tensor in enumerate(flat.tensors)}
    of_ctrs = graph.columns(graph.joined(positions), [number_of[ctr.tensor] for ctr in flat.ctrs])
    return graph("Gather", np.concatenate(by_key), graph("Add", of_ctrs, np.cumsum([0, *map(len, by_key[:-1])])))
