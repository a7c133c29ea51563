"""Places all pod sets of a gang or none, and accounts for a miss."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from itertools import permutations
from typing import NamedTuple

from gangyard.model.devices import Seat
from gangyard.model.placement import Assignment, Gang, Placed
from gangyard.model.reasons import NoRoom
from gangyard_placement.core.backtracking import backtrack
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.nodes import Ints, Room
from gangyard_placement.core.packing import pack
from gangyard_placement.core.shapes import MOST_PODS, Part

# Every order of up to four pod sets.
MAX_ORDERS = 24


class Miss(NamedTuple):
    """The part that did not fit, and the room that was left for it."""

    part: Part
    room: Room
    crowded: bool = False


class Spot(NamedTuple):
    node: str
    seat: Seat


class GangSearch:
    """Valid until the topology changes."""

    def __init__(self, cluster: Cluster, gang: Gang) -> None:
        self.table = cluster.table
        self._pod_sets = gang.pod_sets
        self.parts = [Part(s, cluster.shape_of(s)) for s in gang.pod_sets if s.count]

    def place(self, ledger: Ledger) -> Placed | Miss:
        room = ledger.room(self.table)
        for part in self.parts:
            if part.shape.problem:
                return Miss(part, room)
        found = self._try_orders(room) if len(self.parts) > 1 else _in_order(self.parts, room)
        if isinstance(found, Miss):
            return found
        name_of = self.table.names.__getitem__
        return Placed(
            {
                s.name: tuple(map(name_of, found[s.name].tolist())) if s.count else ()
                for s in self._pod_sets
            }
        )

    def extend(
        self,
        ledger: Ledger,
        nodes: Assignment,
        ranks: Mapping[str, Sequence[int]],
        barred: Collection[str] = (),
    ) -> dict[str, dict[int, Spot]]:
        """Finds nodes for as many of these empty ranks as it can."""
        room, spots = ledger.room(self.table), {}
        for pod_set, shape in self.parts:
            fit = shape.fit(room).copy()
            fit[[self.table.row_of[n] for n in barred if n in self.table.row_of]] = 0
            for name in nodes.get(pod_set.name, ()):
                if name in self.table.row_of:
                    fit *= shape.domain_of == shape.domain_of[self.table.row_of[name]]
            wanted = sorted(ranks.get(pod_set.name, ()))
            rows = fit.nonzero()[0]
            rows = rows.repeat(fit[rows].clip(max=len(wanted)))[: len(wanted)]
            if len(rows):
                room = shape.room_after(rows, room)
                names = [Spot(self.table.names[row], Seat()) for row in rows]
                spots[pod_set.name] = dict(zip(wanted, names, strict=False))
        return spots

    def _try_orders(self, room: Room) -> dict[str, Ints] | Miss:
        hardness = {}
        for part in self.parts:
            pod_set, shape = part
            most = shape.most(shape.fit(room))
            if most < pod_set.count:
                return Miss(part, room)
            hardness[pod_set.name] = shape.bound is None, Fraction(most, pod_set.count), most
        parts = sorted(self.parts, key=lambda part: hardness[part.pod_set.name])
        untried = permutations(range(len(parts)))
        misses: dict[tuple[int, ...], Miss] = {}
        order: tuple[int, ...] | None = next(untried)
        while order and len(misses) < MAX_ORDERS:
            found = _in_order([parts[position] for position in order], room)
            if not isinstance(found, Miss):
                return found
            misses[order] = found
            # The set that was squeezed out is the likeliest to need first pick.
            loser = next(position for position in order if parts[position] is found.part)
            order = (loser, *(position for position in order if position != loser))
            if order in misses:
                order = next((other for other in untried if other not in misses), None)
        return backtrack(parts, room) or next(iter(misses.values()))

    def explain(self, miss: Miss, revision: int) -> NoRoom:
        pod_set, shape = miss.part
        fitting, if_idle, scarce = 0, 0, ""
        if not shape.problem:
            fitting, if_idle = shape.most(shape.fit(miss.room)), shape.most_if_idle
            scarce = shape.scarcest(miss.room, fitting, pod_set.count)
        if miss.crowded and isinstance(idle := self._try_orders(self.table.idle), Miss):
            # The gang is in its own way even on idle nodes, so waiting won't help.
            left = shape.most(shape.fit(idle.room)) if idle.part is miss.part else fitting
            if_idle = max(fitting, left)
        tier = shape.layout.tiers[shape.bound] if shape.layout and shape.bound is not None else None
        return NoRoom(
            pod_set=pod_set.name,
            requests={r: amount for r, amount in pod_set.requests.items() if amount},
            needed=pod_set.count,
            fitting=fitting,
            # The wire's counts have 32 bits.
            fitting_if_idle=min(if_idle, MOST_PODS),
            matching_nodes=shape.eligible.count,
            revision=revision,
            excluded=shape.eligible.excluded,
            scarce_resource=scarce,
            tier=(tier.name or f"tier {tier.number}") if tier else "",
            crowded=miss.crowded,
            problem=shape.problem,
        )


def _in_order(parts: Sequence[Part], room: Room) -> dict[str, Ints] | Miss:
    placed: dict[str, Ints] = {}
    for part in parts:
        pod_set, shape = part
        rows = pack(shape, pod_set.count, room)
        if rows is None:
            return Miss(part, room, crowded=bool(placed))
        placed[pod_set.name] = rows
        if part is not parts[-1]:
            room = shape.room_after(rows, room)
    return placed
