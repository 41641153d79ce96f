"""`Pack`: fits on one fold that grow their trees in turn on one thread, and have their roots built together."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from zarrboost.kernels.cpu.roots import N_LANES, RootsBuilder
from zarrboost.train.boosting import Boosting
from zarrboost.train.growers.symmetric import Root

MOST_FITS = N_LANES
_LEAST_SHARES = 1.5  # of the rows, which the fits sample in all. The common pass meets every row.


class Pack:
    def __init__(self, targets: Mapping[Boosting, int]) -> None:
        """Each fit has the number of trees that it is to reach."""
        self._targets = targets

    def step(self) -> bool:
        """One more tree for those that are short of theirs. Says whether any still is."""
        due = self._due()
        if sum(fit.root_share for fit in due) >= _LEAST_SHARES:
            alike: dict[object, list[Root]] = {}
            for root in filter(None, (fit.draw_root() for fit in due if fit.root_share)):
                alike.setdefault(root.states[0].block, []).append(root)
            for roots in alike.values():
                _build(roots)
        for fit in due:
            fit.step()
        return bool(self._due())

    def rest(self) -> None:
        for fit in self._targets:
            fit.rest()

    def _due(self) -> list[Boosting]:
        return [fit for fit, n_trees in self._targets.items() if fit.is_short_of(n_trees)]


def _build(roots: Sequence[Root]) -> None:
    """Of fits that have the same blocks."""
    builder = RootsBuilder(len(roots), roots[0].offsets)
    for states in zip(*(root.states for root in roots), strict=True):
        builder.add(states[0].block.bins, [(state.sampled[: state.n_sampled], state.terms) for state in states])
    for root, histogram in zip(roots, builder.histograms):
        root.histogram = histogram
