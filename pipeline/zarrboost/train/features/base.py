"""`FeatureGenerator`: what the boosting loop asks of anything that gives the trees derived columns."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from zarrboost.engine.memory.arena import Arena
from zarrboost.model.splits import CtrTable, Tensor
from zarrboost.model.tree import Tree
from zarrboost.train.binned_tree import BinnedTree


class FeatureGenerator(ABC):
    """A generator proposes derived columns from the trees so far, and has the rows fill them through the fit's log.

    It runs in the caller, and what it does must follow from the trees alone, so that a checkpoint can replay it.
    """

    def start(self) -> None:  # noqa: B027
        """Fill the columns that the first tree may use."""

    @abstractmethod
    def after_tree(self, tree: BinnedTree, n_trees: int) -> None:
        """Take note of a finished tree, and change the columns if that is due."""

    @abstractmethod
    def assignments(self) -> Sequence[object]:
        """Give the log's entries with which new rows get the columns as they are now."""

    def model_tables(self, trees: Iterable[Tree]) -> dict[Tensor, CtrTable]:
        """Give the tables that a model of these trees needs."""
        return {}

    def fetch_tables(self) -> None:  # noqa: B027
        """Get what the trees so far need, so that `model_tables` works even once the workers are gone."""

    def spill_to(self, arena: Arena) -> None:  # noqa: B027
        """Keep the model's tables in an arena from now on, since other fits need the memory."""

    def put_away(self) -> None:  # noqa: B027
        """Release the pages of the tables that are on disk, so that they no longer count as memory."""
