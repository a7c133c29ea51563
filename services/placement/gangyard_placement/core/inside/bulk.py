"""Counts, with arrays, the commonest kind of pod: one container that one zone can hold.

Nodes seldom have the same free memory, so there may be as many states as nodes.
"""

from collections.abc import Sequence

import numpy as np

from gangyard.model.devices import BEST_EFFORT, SINGLE_NUMA_NODE
from gangyard_placement.core.inside.interior import State
from gangyard_placement.core.inside.needs import Need, is_memory
from gangyard_placement.core.nodes import Ints, Mask
from gangyard_placement.core.shapes import MOST_PODS


class Sheet:
    """States as rows. A resource that a machine doesn't align has no size there."""

    def __init__(self, states: Sequence[State]) -> None:
        shape = len(states), max(len(s.zones.groups) if s.zones else 1 for s in states)
        self._policies = np.array([state.policy for state in states])
        self._grouped = np.zeros(shape, np.bool_)
        self._free: dict[str, Ints] = {}
        self._size: dict[str, Ints] = {}
        for row, state in enumerate(states):
            if zones := state.zones:
                count = len(zones.groups)
                self._grouped[row, :count] = [group.bit_count() > 1 for group in zones.groups]
                for resource, index in zones.machine.index.items():
                    if resource not in self._free:
                        self._free[resource], self._size[resource] = np.zeros((2, *shape), np.int64)
                    self._free[resource][row, :count] = zones.free[index]
                    self._size[resource][row, :count] = zones.machine.size[resource]
        self._aligns = {resource: size.max(axis=1) > 0 for resource, size in self._size.items()}

    def __len__(self) -> int:
        return len(self._policies)

    def count(self, need: Need) -> tuple[Ints, Ints, Mask]:
        """The pods that fit and that align, and the rows for which that is the answer."""
        per_zone = np.full(self._grouped.shape, MOST_PODS)
        holds_memory = np.ones_like(self._grouped)
        concerned, with_memory = np.zeros((2, len(self)), np.bool_)
        narrow = np.ones(len(self), np.bool_)
        for resource, amount in need.total:
            if resource not in self._free:
                continue
            aligns = self._aligns[resource]
            elsewhere = ~aligns[:, None]
            fitting = np.minimum(per_zone, self._free[resource] // amount)
            per_zone = np.where(elsewhere, per_zone, fitting)
            holds = elsewhere | (self._size[resource] >= amount)
            concerned |= aligns
            if is_memory(resource):
                with_memory |= aligns
                holds = holds_memory = holds_memory & holds
            narrow &= holds.any(axis=1)
        per_zone[self._grouped & with_memory[:, None]] = 0
        aligned = per_zone.sum(axis=1).clip(max=MOST_PODS)
        lenient = self._policies == BEST_EFFORT
        settled = (narrow | (self._policies == SINGLE_NUMA_NODE)) & ~(lenient & with_memory)
        if need.policy:
            settled &= self._policies == need.policy
        return np.where(lenient, MOST_PODS, aligned), aligned, settled & concerned
