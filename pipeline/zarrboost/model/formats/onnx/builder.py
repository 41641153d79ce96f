"""Writing an ONNX graph as calls. A value is known by its name."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

ML = "ai.onnx.ml"


def described(name: str, dtype: DTypeLike, shape: Sequence[int | str | None]) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)


class Builder:
    """A builder of ONNX graphs. An input that is an array or a list of whole numbers becomes a constant."""

    def __init__(self, taken: Sequence[str]) -> None:
        """Start a graph whose own names stay apart from those that are `taken`."""
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._names = (name for number in itertools.count() if (name := f"zarrboost_{number}") not in taken)

    def __call__(self, operator: str, *inputs: Any, name: str | None = None, **attributes: Any) -> str:
        name = name or next(self._names)
        self.nodes.append(helper.make_node(operator, list(map(self.value, inputs)), [name], **attributes))
        return name

    @property
    def n_bytes(self) -> int:
        return sum(own.ByteSize() for own in self.constants) + sum(own.ByteSize() for own in self.nodes)

    def value(self, given: Any) -> str:
        if isinstance(given, str):
            return given
        array = np.asarray(given, np.int64 if isinstance(given, int | list) else None)
        self.constants.append(numpy_helper.from_array(array, name := next(self._names)))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def columns(self, matrix: str, positions: Any) -> str:
        return self("Gather", matrix, np.asarray(positions, np.int64), axis=1)

    def joined(self, matrices: Sequence[str]) -> str:
        return self("Concat", *matrices, axis=1)

    def sorted(self, matrix: str, width: int) -> str:
        """Put each row in ascending order."""
        values, positions = itertools.islice(self._names, 2)
        self.nodes.append(helper.make_node("TopK", [matrix, self.value([width])], [values, positions], largest=0))
        return values

    def looked_up(self, value: str, keys: Sequence[Any], found: Sequence[int], default: int) -> str:
        """Look a value up among keys that are texts or whole numbers, giving int64. There must be one key at least."""
        listed: dict[str, Any] = {"keys_strings" if isinstance(keys[0], str) else "keys_int64s": keys}
        return self("LabelEncoder", value, domain=ML, values_int64s=found, default_int64=default, **listed)

    def repeated(self, count: Any, start: str, dtype: DTypeLike, step: Callable[[str, str], str]) -> str:
        """Add a loop, whose `step` takes its number and a matrix, and gives the next matrix."""
        outer, self.nodes = self.nodes, []
        number, going, state = itertools.islice(self._names, 3)
        inputs = [described(number, np.int64, []), described(going, bool, []), described(state, dtype, [None, None])]
        outputs = [described(self("Identity", going), bool, []), described(step(number, state), dtype, [None, None])]
        body = helper.make_graph(self.nodes, next(self._names), inputs, outputs)
        self.nodes = outer
        return self("Loop", count, np.array(True), start, body=body)
