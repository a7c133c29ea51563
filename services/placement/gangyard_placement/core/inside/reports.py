"""Squares a node's report of its zones, which lags and names no pods, with the pods that it has."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from gangyard.model.devices import Numa
from gangyard_placement.core.inside.needs import Amounts
from gangyard_placement.core.inside.zones import Load, Machine, Zones


class Footprint(NamedTuple):
    """A live pod. Where its `load` adds up to its `total`, we know exactly where that lies."""

    total: Amounts
    load: Load
    admitted: bool


class _Sums:
    """Per resource: the pods' total, and by zone the part of it that lies in a known place."""

    def __init__(self, machine: Machine, pods: Collection[Footprint]) -> None:
        self.total = dict.fromkeys(machine.index, 0)
        self.known = {resource: [0] * len(machine.names) for resource in machine.index}
        for pod in pods:
            totals = dict(pod.total)
            for resource, amounts in pod.load.amounts:
                self.total[resource] += totals[resource]
                if sum(amounts) == totals[resource]:
                    _add(self.known[resource], amounts)


class Reading:
    """A report, and the pods that were on the node when it came.

    If their requests add up to what it shows, it is believed, even against our own predictions.
    If not, what we can't place is charged to every zone. `surplus` is use that no pod explains.
    """

    def __init__(self, machine: Machine, numa: Numa, pods: Mapping[str, Footprint]) -> None:
        self.machine = machine
        self.pods = dict(pods)
        self.surplus: dict[str, int] = {}
        self._beside_known: dict[str, list[int]] = {}
        sums = _Sums(machine, pods.values())
        all_admitted = all(pod.admitted for pod in pods.values())
        for resource, idle in machine.allocatable.items():
            known = sums.known[resource]
            rest = [
                max(whole - zone.available.get(resource, 0), 0) - ours
                for whole, zone, ours in zip(idle, numa.zones, known, strict=True)
            ]
            unplaced = sums.total[resource] - sum(known)
            # A pod that is only starting may just have the size of one that the report still shows.
            if sum(rest) != unplaced or not (all_admitted or min(rest) >= 0):
                rest = [max(amount, 0) for amount in rest]
                if (excess := sum(rest) - unplaced) > 0:
                    self.surplus[resource] = excess
                rest = [amount + max(-excess, 0) for amount in rest]
            self._beside_known[resource] = rest

    def zones(self, pods: Mapping[str, Footprint]) -> Zones:
        """The zones with just these pods in them."""
        stayed = _Sums(self.machine, [pod for uid, pod in self.pods.items() if uid in pods])
        used = {}
        for resource, rest in self._beside_known.items():
            most = stayed.total[resource] + self.surplus.get(resource, 0)
            pairs = zip(rest, stayed.known[resource], strict=True)
            used[resource] = [max(min(beside + known, most), 0) for beside, known in pairs]
        for uid, pod in pods.items():
            if uid not in self.pods:
                for resource, amounts in pod.load.amounts:
                    _add(used[resource], amounts)
        return self.machine.zones(used, [pod.load.group for pod in pods.values()])


def _add(sums: list[int], amounts: tuple[int, ...]) -> None:
    for zone, amount in enumerate(amounts):
        sums[zone] += amount
