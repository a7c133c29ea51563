"""What is taken in each NUMA zone and on each shared GPU of the cluster."""

from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from gangyard.model.devices import Presence, Seat
from gangyard.model.resources import Resources
from gangyard.model.topology import Node
from gangyard.model.workloads import PodSet
from gangyard_placement.core.inside.binding import Refusal, Wait, check
from gangyard_placement.core.inside.interior import (
    Directory,
    Interior,
    Resident,
    Slot,
    SlotKey,
    State,
    has_interior,
)
from gangyard_placement.core.inside.needs import Need, is_particular, need_of
from gangyard_placement.core.inside.view import Catalogue, View
from gangyard_placement.core.nodes import NodeTable

# States that no node has any more are forgotten once there are this many for each node.
_STATES_PER_NODE = 4
_FEWEST_STATES = 4096


class Reported(NamedTuple):
    """`new` nodes had no interior, so their slots are not charged. `loosened` may hold more."""

    new: set[str]
    loosened: set[str]


class Interiors:
    def __init__(self) -> None:
        self._nodes = Directory()
        # Pods are kept for every node, since its first report may come after them.
        self._residents: dict[str, dict[str, Resident]] = {}
        self._node_of: dict[str, str] = {}
        self._given: tuple[str, str, Seat] | None = None
        self._catalogue = Catalogue()
        self._table: NodeTable | None = None
        self._codes = self._idle_codes = np.zeros(0, np.int64)
        self._code_of: dict[str, tuple[int, int]] = {}
        self._stale: set[str] = set()  # Nodes whose codes are out of date.
        self._recoded: set[str] = set()  # Nodes whose new codes are not in the arrays yet.

    def update(self, nodes: Mapping[str, Node], changed: Iterable[str]) -> Reported:
        reported = Reported(set(), set())
        for name in changed:
            node, interior = nodes.get(name), self._nodes.get(name)
            if node is None or not has_interior(node):
                if interior is None:
                    continue
                del self._nodes[name]
                if node:
                    reported.loosened.add(name)
            elif interior is None:
                self._nodes[name] = Interior(node, self._residents.get(name, {}))
                reported.new.add(name)
                reported.loosened.add(name)
            elif (node.numa, node.cards) != (interior.numa, interior.cards):
                before, cards = interior.state(), interior.cards
                had_waiting = interior.waiting(None) and interior.residents
                interior.describe(node)
                if cards != node.cards or had_waiting or _gained(before, interior.state()):
                    reported.loosened.add(name)
                if cards == node.cards:
                    self._stale.add(name)
                    continue
            else:
                continue
            self._nodes.cards_changed()
            self._stale.add(name)
        return reported

    def charge(
        self,
        owner: Hashable,
        pod_set: PodSet,
        slots: Iterable[tuple[int, str, Seat]],
        sign: int = 1,
    ) -> None:
        """`slots` are rank, node and seat. Charging one twice, or not at all, does no harm."""
        if not self._nodes:
            return
        need = need_of(pod_set.requests, pod_set.anatomy)
        for rank, node, seat in slots:
            if interior := self._nodes.get(node):
                if sign > 0:
                    interior.slots[owner, pod_set.name, rank] = Slot(need, seat)
                else:
                    interior.slots.pop((owner, pod_set.name, rank), None)
                self._stale.add(node)

    def put_pod(
        self, uid: str, node: str, requests: Resources, presence: Presence, slot: SlotKey | None
    ) -> None:
        if self._node_of.get(uid, node) != node:
            self.remove_pod(uid)
        self._node_of[uid] = node
        residents = self._residents.setdefault(node, {})
        old = residents.get(uid)
        given = old.given if old else None
        if self._given and self._given[:2] == (uid, node):
            given, self._given = self._given[2], None
        resident = residents[uid] = Resident(requests, presence, slot, given)
        if resident != old and (interior := self._nodes.get(node)):
            interior.put(uid, resident)
            self._stale.add(node)

    def remove_pod(self, uid: str) -> None:
        if (node := self._node_of.pop(uid, None)) is None:
            return
        del self._residents[node][uid]
        if not self._residents[node]:
            del self._residents[node]
        if interior := self._nodes.get(node):
            interior.remove(uid)
            self._stale.add(node)

    def admit(
        self,
        uid: str,
        node: str,
        requests: Resources,
        presence: Presence,
        slot: SlotKey | None,
        leaving: Collection[str] = (),
    ) -> Seat | Wait | Refusal:
        """The seat that the pod gets if it is bound now. The `put_pod` that follows keeps it."""
        interior = self._nodes.get(node)
        if interior is None and not is_particular(requests, presence.anatomy):
            return Seat()
        verdict = check(interior, Resident(requests, presence, slot, None), leaving)
        self._given = (uid, node, verdict) if isinstance(verdict, Seat) else None
        return verdict

    def need_of(self, pod_set: PodSet) -> Need | None:
        """None if no node's inside can matter to these pods."""
        if is_particular(pod_set.requests, pod_set.anatomy):
            return need_of(pod_set.requests, pod_set.anatomy)
        need = need_of(pod_set.requests, pod_set.anatomy) if self._nodes else None
        return need if need and need.steps else None

    def view(self, table: NodeTable, idle: bool = False) -> View:
        """Valid until anything here changes."""
        if len(self._catalogue.states) > _FEWEST_STATES + _STATES_PER_NODE * len(self._nodes):
            self._catalogue, self._table = Catalogue(), None
            self._stale.update(self._nodes)
        while self._stale:
            self._recode(self._stale.pop())
        if table is not self._table:
            self._table, self._recoded = table, set(self._code_of)
            self._codes, self._idle_codes = np.zeros((2, len(table.names)), np.int64)
        for name in self._recoded:
            if (row := table.row_of.get(name)) is not None:
                self._codes[row], self._idle_codes[row] = self._code_of.get(name, (0, 0))
        self._recoded = set()
        return View(table, self._nodes, self._catalogue, self._idle_codes if idle else self._codes)

    def _recode(self, name: str) -> None:
        if interior := self._nodes.get(name):
            code = self._catalogue.code
            self._code_of[name] = code(interior.state()), code(interior.idle)
        else:
            self._code_of.pop(name, None)
        self._recoded.add(name)


def _gained(before: State, after: State) -> bool:
    old, new = before.zones, after.zones
    if not (old and new and old.machine is new.machine):
        return before != after
    return old.groups != new.groups or any(
        now > was
        for rows in zip(old.free, new.free, strict=True)
        for was, now in zip(*rows, strict=True)
    )
