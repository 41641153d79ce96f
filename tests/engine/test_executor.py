"""One executor runs every reduction and map, as graphs that a Dask user would expect."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import dask
import dask.dataframe as dd
import numpy as np
import pytest
from dask.blockwise import Blockwise

import zarrboost as zb
from support import fitted, table
from zarrboost.engine import graph
from zarrboost.engine.current import current_executor
from zarrboost.engine.fit_cache import RoundSettings
from zarrboost.engine.reduction import Sum, add_up


@dataclass
class Numbers:
    """A span whose rows Dask must first compute."""

    rows: object

    def lazy_inputs(self):
        return [self.rows]

    def with_inputs(self, values):
        return Numbers(*values)


@pytest.fixture(params=["threads", "cluster"])
def executor(request):
    if request.param == "cluster":
        request.getfixturevalue("client")
    return current_executor(2)


def spans(count):
    return [Numbers(dask.delayed(range)(3 * number, 3 * number + 3)) for number in range(count)]


@pytest.fixture
def by_value():
    """Workers cannot import this file."""
    import sys

    import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


class Listing(Sum):
    name = "listing"

    def start(self):
        return ()

    def add(self, listed, row):
        return (*listed, row)

    def merge(self, first, second):
        return first + second


@pytest.mark.parametrize("count", [0, 1, 8, 9, 70])
def test_reductions_and_maps_keep_the_order_of_the_spans(count, executor, by_value):
    assert executor.reduce(Listing(), lambda span: span.rows, spans(count)) == tuple(range(3 * count))
    in_waves = replace(executor, in_waves=True)
    assert in_waves.reduce(Listing(), lambda span: span.rows, spans(count)) == tuple(range(3 * count))
    for streaming in False, True:
        firsts = executor.map("first", lambda span: span.rows[0], spans(count), streaming=streaming)
        assert list(firsts) == list(range(0, 3 * count, 3))


def test_a_streaming_map_runs_no_further_than_its_threads():
    ran = []
    next(current_executor(2).map("note", ran.append, spans(9), streaming=True))
    assert len(ran) == 2


def test_no_task_merges_more_than_a_few_summaries():
    pass_ = graph.Pass(Listing(), lambda span: span.rows)
    needs = pass_.tree_reduce(pass_.map_blocks(spans(70))).dask.get_all_dependencies()
    assert max(map(len, needs.values())) == graph.FAN_IN


def test_summaries_add_up_field_by_field():
    class Sums(NamedTuple):
        total: object
        by_metric: list

    first = Sums(np.ones(2), [None, np.ones(1), None])
    total = add_up(first, Sums(np.ones(2), [np.ones(1), np.ones(1), None]))
    assert type(total) is Sums and total.total.tolist() == [2, 2] and total.by_metric == [1, 2, None]
    assert first.total.tolist() == [1, 1]


def test_the_main_sums_are_map_blocks_and_a_tree_reduction(monkeypatch, tmp_path, request):
    mapped, tree_reduce = set(), graph.Reducer.tree_reduce

    def noting(self, summaries):
        assert isinstance(summaries.dask.layers[summaries.name], Blockwise)
        mapped.add(summaries.name.rpartition("-")[0].removeprefix("zarrboost-").split("-")[0])
        return tree_reduce(self, summaries)

    monkeypatch.setattr(graph.Reducer, "tree_reduce", noting)
    request.getfixturevalue("client")
    lazy = dd.from_pandas(table(), npartitions=3)
    pool = zb.quantize(lazy, tmp_path / "pool.zarr", label="y", weight="w")
    fitted("RMSE", pool, iterations=1, rounds="graph").leaf_statistics(lazy, sample_weight="w")
    assert mapped >= {"profile", "quantize", "histogram", "leaves", "leaf"}


def test_rounds_over_no_rows_are_an_error():
    with pytest.raises(RuntimeError, match="no rows"):
        current_executor(2).cache([], RoundSettings(0, None, 2, False, "auto", 1), None)
