"""The whole graph: inputs, trees and outputs.

Trees are walked with Gather in a Loop. TreeEnsembleRegressor gives float32, and needs a node for each level of a set.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import IO

import numpy as np
import onnx
from onnx import helper

from zarrboost.errors import InputError, shorten
from zarrboost.model import links, outputs
from zarrboost.model.ensemble import Model
from zarrboost.model.flat import FlatModel
from zarrboost.model.formats.onnx import features
from zarrboost.model.formats.onnx.builder import ML, Builder, described
from zarrboost.model.schema import CATEGORY
from zarrboost.model.splits import wide_features
from zarrboost.version import __version__

_OPERATOR_SETS, _IR_VERSION = {"": 17, ML: 2}, 8
_LEAVES_AT_ONCE = 1 << 18  # rows times trees, which bounds a run's memory
_MOST_BYTES = 2**31 - 2**20  # of protobuf


def write_onnx(model: Model, file: IO[bytes], find_texts: Callable[[], Mapping[int, Iterable[str]]] | None) -> None:
    flat, schema, baseline = FlatModel(model), model.schema, model.roles.get("baseline", [])
    if flat.categories and find_texts is None:
        raise InputError(
            f"ONNX needs the texts of the levels of {shorten(schema.names[at] for at in flat.categories)}, of "
            "which a model has only hashes. Pass the training rows as pool= (--data)."
        )
    if model.roles.get("baseline") == []:  # an array has no names, so its inputs get some
        baseline = _baseline_names(model)
    kinds = {name: kind for name, kind in zip(schema.names, schema.uses) if kind != "ignored"}
    kinds |= {name: "number" for name in baseline if name not in kinds}
    results = ["label", "probabilities"] if outputs.classifies(model) else ["predictions"]
    if unfit := [
        name for name, kind in kinds.items() if name in ("", *results) or (name in baseline and kind == CATEGORY)
    ]:
        raise InputError(f"ONNX cannot have an input named {unfit[0]!r} here. Train with other feature_names.")
    graph = Builder(list(kinds))
    texts = find_texts() if flat.categories and find_texts else {}
    n_rows = graph("Shape", next(iter(kinds)), end=1)
    raw = _sums(graph, flat, features.values(graph, model, flat, texts) if model.splits else None, n_rows)
    raw = graph("Add", graph("Mul", raw, np.float64(model.scale)), model.bias)
    raw = graph("Add", raw, graph.joined([graph.cast(name, np.float64) for name in baseline])) if baseline else raw
    ends = (_classes if outputs.classifies(model) else _predictions)(graph, model, raw)
    types: dict[str, type] = {name: object if kind == CATEGORY else np.float32 for name, kind in kinds.items()}
    types |= {schema.names[feature]: np.float64 for feature in wide_features(model.splits)}
    inputs = [described(name, dtype, ["n", 1]) for name, dtype in types.items()]
    if graph.n_bytes > _MOST_BYTES:
        raise InputError(
            "An ONNX file holds 2 GB. Train with fewer iterations or leaves, or a lower ctr_leaf_count_limit."
        )
    whole = helper.make_model(
        helper.make_graph(graph.nodes, "zarrboost", inputs, ends, graph.constants),
        opset_imports=[helper.make_opsetid(*pair) for pair in _OPERATOR_SETS.items()],
        ir_version=_IR_VERSION,
        producer_name="zarrboost",
        producer_version=__version__,
    )
    helper.set_model_props(whole, model.metadata)
    file.write(whole.SerializeToString())


def _baseline_names(model: Model) -> list[str]:
    names = ["baseline"] if model.dimensions == 1 else [f"baseline_{at}" for at in range(model.dimensions)]
    while not set(names).isdisjoint(model.schema.names):
        names = [f"_{name}" for name in names]
    return names


def _sums(graph: Builder, flat: FlatModel, values: str | None, n_rows: str) -> str:
    """Add the nodes that sum the rows' leaf values, as float64 (rows, dimensions)."""
    shape = graph("Concat", n_rows, [flat.leaf_values.shape[1]], axis=0)
    if values is None:
        return graph("Expand", flat.leaf_values.sum(axis=0), shape)
    nodes = flat.nodes(range(len(flat.compiled.model.trees)))
    tables = nodes.splits, flat.rows, nodes.children, nodes.roots
    splits, columns, children, roots = (graph.value(table.astype(np.int32)) for table in tables)

    def descend(_: str, at: str) -> str:
        split = graph("Gather", splits, at)
        value = graph("GatherElements", values, graph("Gather", columns, split), axis=1)
        answer = graph.cast(graph("Greater", value, graph("Gather", flat.borders, split)), np.int32)
        if flat.levels:
            start = graph("Gather", flat.set_starts, split)
            is_set = graph("Greater", start, -1)
            position = graph("Where", is_set, graph("Add", start, graph.cast(value, np.int64)), 0)
            answer = graph("Where", is_set, graph.cast(graph("Gather", flat.members, position), np.int32), answer)
        return graph("Gather", children, graph("Add", graph("Add", at, at), answer))

    def add_trees(number: str, sums: str) -> str:
        first = graph("Mul", number, at_once)
        some = graph("Slice", roots, first, graph("Add", first, at_once))
        leaves = graph.repeated(
            nodes.depth, graph("Expand", some, graph("Concat", n_rows, [1], axis=0)), np.int32, descend
        )
        return graph("Add", sums, graph("ReduceSum", graph("Gather", flat.leaf_values, leaves), [1], keepdims=0))

    at_once = graph("Add", graph("Div", _LEAVES_AT_ONCE, graph("Add", n_rows, 1)), 1)
    n_runs = graph("Squeeze", graph("Div", graph("Add", at_once, len(nodes.roots) - 1), at_once))
    return graph.repeated(n_runs, graph("Expand", np.float64(0), shape), np.float64, add_trees)


def _predictions(graph: Builder, model: Model, raw: str) -> list[onnx.ValueInfoProto]:
    if (kind := links.usual_type(model)) == links.WITH_VARIANCE:
        raw = graph.joined(
            [graph.columns(raw, [0]), graph("Exp", graph("Mul", graph.columns(raw, [1]), np.float64(2)))]
        )
    if kind == links.SORTED:
        raw = graph.columns(graph.sorted(raw, model.dimensions), links.Link(model, kind).ranks)
    shape = [model.dimensions] * (model.dimensions > 1)
    graph("Reshape", graph("Exp", raw) if kind == links.EXPONENT else raw, [-1, *shape], name="predictions")
    return [described("predictions", np.float64, ["n", *shape])]


def _classes(graph: Builder, model: Model, raw: str) -> list[onnx.ValueInfoProto]:
    link, one = links.Link(model, links.CLASS), np.float64(1)
    if link.independent or model.dimensions == 1:
        against = graph("Neg", raw) if link.independent else graph.joined([raw, graph("Neg", raw)])
        graph("Div", one, graph("Add", one, graph("Exp", against)), name="probabilities")
    else:
        graph("Softmax", raw, axis=1, name="probabilities")
    probabilities = described("probabilities", np.float64, ["n", len(link.classes)])
    if link.each_label:
        graph("Identity", graph.cast(graph("Greater", raw, np.float64(0)), np.int64), name="label")
        return [described("label", np.int64, ["n", model.dimensions]), probabilities]
    if model.dimensions == 1:
        chosen = graph("Reshape", graph.cast(graph("Greater", raw, np.float64(link.dividing)), np.int64), [-1])
    else:
        chosen = graph("ArgMax", raw, axis=1, keepdims=0)
    graph("Gather", link.classes, chosen, name="label")
    return [described("label", link.dtype, ["n"]), probabilities]
