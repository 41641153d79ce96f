"""Sums that kernels add to on their own device, and that come to the host once a round."""

from __future__ import annotations

from abc import abstractmethod
from typing import Generic

from zarrboost.arrays import Array
from zarrboost.engine.reduction import Reduction, Summary
from zarrboost.kernels.devices import CPU, to_host
from zarrboost.kernels.protocol import Device
from zarrboost.train.state import FitState


class Tally(Generic[Summary]):
    """A tally holds a round's sums while devices add to them. The arrays in `total` are complete once it is settled."""

    def __init__(self, total: Summary) -> None:
        self.total = total
        self._stand_ins: dict[int, tuple[Array, Array]] = {}

    def on(self, device: Device, sums: Array) -> Array:
        """Give the array that the device's kernels add to, for one of the total's arrays."""
        if device is CPU:
            return sums
        if id(sums) not in self._stand_ins:
            self._stand_ins[id(sums)] = sums, device.memory.zeros(sums.shape, sums.dtype)
        return self._stand_ins[id(sums)][1]

    def settle(self) -> Summary:
        while self._stand_ins:
            sums, stand_in = self._stand_ins.popitem()[1]
            sums += to_host(stand_in)
        return self.total


class KernelSum(Reduction[FitState, Tally[Summary], Summary]):
    @abstractmethod
    def zero(self) -> Summary: ...

    def start(self) -> Tally[Summary]:
        return Tally(self.zero())

    def finish(self, tally: Tally[Summary]) -> Summary:
        return tally.settle()
