"""How many pods of a kind the nodes have room for: one question settles it for many lines.

A *kind* keeps only a pod set's nodes, its required tier and the resource that it was short of. So
sets of all sizes and queues share it, and no more of their pods than of it can have room.
"""

from collections.abc import Callable, Iterable
from math import inf

import msgspec
from msgspec.structs import replace

from gangyard.model.devices import CARD_RESOURCES, Anatomy, Container
from gangyard.model.placement import CapacityChange, Gang, ReservationId, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.workloads import PodSet, TopologyRequest
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.needs import Pods, rounded_down

_KINDS_KEPT = 4096
_NOBODY = ReservationId("vacancies", 0)
# No container of it asks for anything, so no NUMA zone has a say.
_UNALIGNED = Anatomy((Container({}),))

_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.Decoder(PodSet).decode


def pods_lacking(miss: NoRoom, pod_sets: Iterable[PodSet], gang: Gang | None) -> Pods:
    """`gang` has these pod sets as placement saw them. Without it, they are of no kind."""
    resource = miss.scarce_resource
    least = rounded_down(min(pod_set.requests.get(resource, 0) for pod_set in pod_sets))
    if gang is None or any(pod_set.tiling for pod_set in gang.pod_sets):
        return Pods(resource, least)
    pod_set = next(each for each in gang.pod_sets if each.name == miss.pod_set)
    each = rounded_down(pod_set.requests.get(resource, 0))
    if not each or resource in CARD_RESOURCES:
        return Pods(resource, least)
    asked = pod_set.topology
    bound = TopologyRequest(asked.tier, True, asked.tree) if asked and asked.required else None
    kind = PodSet(
        "main",
        0,
        {resource: each},
        node_selector=pod_set.node_selector,
        node_affinity=pod_set.node_affinity,
        tolerations=pod_set.tolerations,
        topology=bound,
        anatomy=_UNALIGNED,
    )
    return Pods(resource, least, _encode(kind), each)


class Vacancies:
    """The room of those who are `leaving` counts as free."""

    def __init__(self, leaving: Callable[[], list[Entry]]) -> None:
        self.revision = 0  # The latest of placement's that it knows of.
        self.gains = 0  # How often room has come.
        self._leaving = leaving
        self._most: dict[bytes, int] = {}
        self._least: dict[bytes, float] = {}
        self._last_refusals: dict[bytes, NoRoom] = {}  # These outlast a gain.

    def most(self, kind: bytes) -> float:
        return self._most.get(kind, inf)

    def least(self, kind: bytes) -> float:
        """Up to so many, another question would rule nothing out."""
        return self._least.get(kind, 0) if kind else inf

    def recounted(self, miss: NoRoom, kind: bytes) -> NoRoom:
        """With the count that has since spared its gang a turn. That may be too high."""
        later = self._last_refusals.get(kind)
        if later and later.revision > miss.revision and later.fitting < miss.needed:
            return replace(miss, fitting=later.fitting)
        return miss

    def room_changed(self, change: CapacityChange) -> None:
        if change.reshaped:
            self._last_refusals.clear()
        if change.reshaped or change.largest_free is not None:
            # A placement that has restarted counts from the beginning.
            self._gained(change.revision)

    def heard_of(self, revision: int) -> None:
        """An answer may show a gain of room before its event has come."""
        if revision > self.revision:
            self._gained(revision)

    def _gained(self, revision: int) -> None:
        self.revision = revision
        self.gains += 1
        self.may_have_grown()

    def may_have_grown(self) -> None:
        self._most.clear()

    def may_have_shrunk(self) -> None:
        self._least.clear()

    def lack(self, kind: bytes, count: int) -> Dialogue[bool]:
        """Whether so many can't have room."""
        if self.least(kind) < count <= self.most(kind):
            yield from self.ask(kind, count)
        return count > self.most(kind)

    def ask(self, kind: bytes, count: int) -> Dialogue[None]:
        """Afterwards `count` is more than the most, or no more than the least."""
        gang = Gang(_NOBODY, "", (replace(_decode(kind), count=count),))
        answer = yield WhatIf(gang, tuple(entry.reservation for entry in self._leaving()))
        if not isinstance(answer, NoRoom):
            self._least[kind] = count
        elif answer.by_rules or answer.problem:
            self._least[kind] = inf
        else:
            for table in (self._most, self._last_refusals):
                if len(table) >= _KINDS_KEPT:
                    del table[next(iter(table))]
            self._last_refusals[kind] = answer
            self._most[kind] = self._least[kind] = answer.fitting
