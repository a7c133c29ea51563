"""Preferences, weighed as kube-scheduler's default profile weighs its plugins."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gangyard_placement.core.nodes import Ints, Mask
from gangyard_placement.core.rules.domains import Domains

Floats = NDArray[np.float64]

_TOP = 100
_TAINT_WEIGHT = 3
_NODE_AFFINITY_WEIGHT = _POD_AFFINITY_WEIGHT = _SPREAD_WEIGHT = 2
# One pod of an avoided workload outweighs all the rest.
_AVOIDANCE_WEIGHT = 1000


class Lean(NamedTuple):
    """What each pod of the set adds to the scores of its own domain."""

    domains: Domains
    attraction: int = 0
    crowding: float = 0.0

    @property
    def repels(self) -> bool:
        """Whether each pod shows in the scores, which round crowding, and makes them worse."""
        return self.attraction < 0 or self.crowding >= 1


@dataclass
class Scores:
    """By row; None where nothing applies. `crowding` is negative on nodes that lack a key."""

    fixed: Ints | None = None
    attraction: Ints | None = None
    crowding: Floats | None = None
    leans: list[Lean] = field(default_factory=list)

    def add_taints(self, untolerated: Ints, eligible: Mask) -> None:
        self._add(_TAINT_WEIGHT * _of_highest(untolerated, eligible))

    def add_node_affinity(self, weights: Ints, eligible: Mask) -> None:
        self._add(-_NODE_AFFINITY_WEIGHT * _of_highest(weights, eligible))

    def add_avoidance(self, weights: Ints) -> None:
        self._add(_AVOIDANCE_WEIGHT * weights)

    def attract(self, weights: Ints) -> None:
        self.attraction = weights if self.attraction is None else self.attraction + weights

    def _add(self, penalty: Ints) -> None:
        self.fixed = penalty if self.fixed is None else self.fixed + penalty

    def columns(self) -> list[NDArray[Any]]:
        return [each for each in (self.fixed, self.attraction, self.crowding) if each is not None]

    def at(self, rows: Ints) -> "Scores":
        return Scores(
            None if self.fixed is None else self.fixed[rows],
            None if self.attraction is None else self.attraction[rows],
            None if self.crowding is None else self.crowding[rows],
        )

    def is_best_by_each(self, row: int, eligible: Mask) -> bool:
        """If so, only the rows that equal it have the lowest penalty, whatever the scales."""
        costs = [] if self.fixed is None else [self.fixed]
        if self.attraction is not None:
            costs.append(-self.attraction)
        if self.crowding is not None:
            costs.append(_rounded(self.crowding))
        return all(each[row] == each[eligible].min() for each in costs)

    def penalty(self, eligible: Mask) -> Ints | None:
        """Lower is better. Each plugin's scores are scaled to their range on the eligible nodes."""
        parts = [] if self.fixed is None else [self.fixed]
        if self.attraction is not None and eligible.any():
            above = self.attraction - self.attraction[eligible].min()
            score = (_TOP * (above / max(1, above[eligible].max()))).astype(np.int64)
            parts.append(-_POD_AFFINITY_WEIGHT * score)
        if self.crowding is not None and (judged := eligible & (self.crowding >= 0)).any():
            crowding = _rounded(self.crowding)
            least, most = crowding[judged].min(), crowding[judged].max()
            score = _TOP * (most + least - crowding) // most if most else _TOP
            parts.append(-_SPREAD_WEIGHT * score * judged)
        return sum(parts[1:], parts[0]) if parts else None


def _rounded(crowding: Floats) -> Ints:
    return (crowding + 0.5).astype(np.int64)


def _of_highest(values: Ints, eligible: Mask) -> Ints:
    return _TOP * values // int(values.max(initial=1, where=eligible))
