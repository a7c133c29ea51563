"""Places all pod sets of a gang or none, adds pods to one, and accounts for a miss."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import structs

from gangyard.model.devices import Seat
from gangyard.model.placement import Assignment, Gang, Placed
from gangyard.model.reasons import NoRoom
from gangyard.model.workloads import PodSet
from gangyard_placement.core.arranging import Miss, arrange
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.earmarks import Clearance
from gangyard_placement.core.extending import extend
from gangyard_placement.core.fitting import Offer, Trial
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.nodes import Mask
from gangyard_placement.core.packing import pack
from gangyard_placement.core.refusals import refusal
from gangyard_placement.core.rules import GangRules
from gangyard_placement.core.shapes import Part, units_of
from gangyard_placement.core.tile_homes import TileHomes
from gangyard_placement.core.tilings import why_not_tiled

__all__ = ["GangSearch", "Miss", "Spot"]

_count = attrgetter("pod_set.count")


class Spot(NamedTuple):
    node: str
    seat: Seat


class GangSearch:
    """Valid until the topology changes. It leaves the ledger as it was."""

    def __init__(
        self,
        cluster: Cluster,
        gang: Gang,
        homes: TileHomes | None = None,
        clearance: Clearance | None = None,
    ) -> None:
        """A gang that is reserved has `homes`, and can only be extended."""
        self.table, self.clearance = cluster.table, clearance
        self._cluster, self._gang, self._homes = cluster, gang, homes
        self._all_parts = cluster.parts_of(gang.pod_sets, homes is not None)
        if gang.affinity:
            self._all_parts = list(map(self._joined, self._all_parts))
        self.parts = list(filter(_count, self._all_parts))
        self._ledger: Ledger
        self._narrowed = False  # Whether earmarks took anything from the latest trial.

    def place(self, ledger: Ledger) -> Placed | Miss:
        self._ledger = ledger
        if len(self._all_parts) == 1 and not self._gang.affinity and self.reads_only_room(ledger):
            pod_set, shape = part = self._all_parts[0]
            if pod_set.count and not (pod_set.spare or pod_set.tiling or shape.problem):
                return self._place_alone(part, ledger)
        return self._place(self._trial(ledger))

    def _place_alone(self, part: Part, ledger: Ledger) -> Placed | Miss:
        """Most gangs are one set that only needs room. It is offered all that it fits on."""
        (pod_set, shape), room = part, ledger.room(self.table)
        rows = pack(Offer(shape, room, shape.fit(room), shape.eligible), pod_set.count)
        if rows is None:
            return Miss(part, Trial([part], room, ledger.interiors, None, None, None))
        return Placed({pod_set.name: self.table.names_of(rows)})

    def reads_only_room(self, ledger: Ledger) -> bool:
        """Whether no rule, earmark or inside of a node concerns it, whoever is left out."""
        return not (
            self.clearance
            or any(map(ledger.interiors.need_of, self._gang.pod_sets))
            or GangRules.of(ledger.census, self._cluster, self._gang)
        )

    def _place(self, trial: Trial) -> Placed | Miss:
        # A set that starts empty and could never grow must not go unnoticed.
        wanting = [part for part in self._all_parts if part.pod_set.count or part.pod_set.spare]
        found = _unanswerable(wanting, trial) or arrange(self.parts, trial)
        if isinstance(found, Miss):
            return found
        if len(self.parts) < len(self._all_parts):
            found = self._with_room_for_empty_sets(trial) or found
        nodes: Assignment = {pod_set.name: () for pod_set in self._gang.pod_sets}
        seats = {}
        for (pod_set, _), rows, its_seats in found.steps:
            nodes[pod_set.name] = self.table.names_of(rows)
            if its_seats:
                seats[pod_set.name] = its_seats
        return Placed(nodes, seats)

    def _with_room_for_empty_sets(self, trial: Trial) -> Trial | None:
        """Puts each group where its sets that start without pods could have many."""
        groups = {part.group for part in self.parts} - {""}
        empty = [p for p in self._all_parts if p.group in groups and not p.pod_set.count]
        most = max((part.pod_set.spare for part in empty), default=0)
        for halvings in range(most.bit_length()):
            grown = [
                Part(structs.replace(pod_set, count=count, spare=0), shape)
                for pod_set, shape in empty
                if (count := pod_set.spare >> halvings)
            ]
            roomy = arrange([*self.parts, *grown], trial)
            if isinstance(roomy, Miss):
                continue
            homes = {
                part.pod_set.name: shape.layout.home(shape.level, rows)
                for part, rows, _ in roomy.steps
                if part.group and (shape := part.shape).layout and shape.level is not None
            }
            found = arrange(self.parts, trial.limited(homes))
            return None if isinstance(found, Miss) else found
        return None

    def welcome(self, ledger: Ledger) -> Mask:
        """By pod set and row, whether the rules allow a pod there."""
        rules = GangRules.of(ledger.census, self._cluster, self._gang)
        return np.array(
            [
                (rules.alone(pod_set, shape.eligible) if rules else shape).eligible.mask
                for pod_set, shape in self.parts
            ]
        )

    def explain(self, miss: Miss, revision: int) -> NoRoom:
        """Of the latest miss, while the ledger is as it was."""
        if not (self.clearance and self._narrowed) or miss.problem:
            return self._refusal(miss, revision)
        regardless = self._place(self._unbound_trial(self._ledger))
        if isinstance(regardless, Miss):
            return self._refusal(regardless, revision)
        refused = self._refusal(miss, revision)
        return structs.replace(
            refused,
            by_earmarks=True,
            by_rules=refused.by_rules or self.clearance.closures.by_rules,
            advice="",
        )

    def _refusal(self, miss: Miss, revision: int) -> NoRoom:
        trial, rules = miss.trial, None
        # Where other pods can help a gang, idle nodes are not the best case: its rules don't count.
        if trial.rules and trial.rules.monotone:
            rules = GangRules.of(self._ledger.census.idle(), self._cluster, self._gang)
        view = trial.view and trial.interiors.view(self.table, idle=True)
        idle = Trial(trial.parts, self.table.idle, trial.interiors, view, rules, None)
        idle.plain = idle.hopeful = True
        return refusal(miss, idle, revision)

    def extend(
        self,
        ledger: Ledger,
        nodes: Assignment,
        ranks: Mapping[str, Sequence[int]],
        barred: Collection[str] = (),
        regardless: bool = False,
    ) -> dict[str, dict[int, Spot]]:
        """Finds nodes for as many of these empty ranks as it can, beside the charged `nodes`.

        With `regardless` it heeds no earmark.
        """
        trial = self._unbound_trial(ledger) if regardless else self._trial(ledger)
        row_of = self.table.row_of
        wanted = {name: sorted(each) for name, each in ranks.items() if each}
        if _unanswerable([p for p in trial.parts if p.pod_set.name in wanted], trial):
            return {}
        if barred:
            allowed = np.ones(len(row_of), np.bool_)
            allowed[[row_of[node] for node in barred if node in row_of]] = False
            trial = trial.limited(dict.fromkeys(wanted, allowed))
        kept = {
            name: {rank: row_of[node] for rank, node in enumerate(names) if node in row_of}
            for name, names in nodes.items()
        }
        return {
            name: {rank: Spot(self.table.names[row], seat) for rank, (row, seat) in spots.items()}
            for name, spots in extend(trial, kept, wanted, self._tile_of).items()
        }

    def loosely(self, nodes: Assignment, ranks: Mapping[str, Sequence[int]]) -> list[Part]:
        """Sets that must fit if `extend` is to fill all these ranks. Slices are left out."""
        parts, row_of = [], self.table.row_of
        for unit, (pod_set, shape) in ((u, p) for u in units_of(self._all_parts) for p in u):
            if wanted := ranks.get(pod_set.name):
                loose = replace(shape, runs=(), bound=None)
                kept = nodes.get(pod_set.name, ())
                # Spare slots may go, and then they tie the set to nothing.
                if shape.layout and shape.bound is not None and any(kept[: pod_set.count]):
                    fellows = [n for part in unit for n in nodes.get(part.pod_set.name, ())]
                    domains = shape.domain_of[[row_of[n] for n in fellows if n in row_of]]
                    loose = loose.only(np.isin(shape.domain_of, domains))
                parts.append(Part(structs.replace(pod_set, count=len(wanted)), loose).at_home)
        return parts

    def _joined(self, part: Part) -> Part:
        (pod_set, shape), affinity = part, self._gang.affinity
        if affinity and (pod_set.name,) in affinity.together and not shape.compact:
            return Part(pod_set, replace(shape, layout=self._cluster.layout(""), level=0))
        return part

    def _tile_of(self, pod_set: PodSet, rank: int) -> Mask:
        assert self._homes is not None
        return self._homes.nodes_for(pod_set, rank, self._cluster.traits)

    def _trial(self, ledger: Ledger) -> Trial:
        trial = self._unbound_trial(ledger)
        if self.clearance:
            room, limits = self.clearance.room(self._all_parts), self.clearance.closures.open
            self._narrowed = room is not trial.free or bool(limits)
            trial.free, trial.limits = room, limits
        return trial

    def _unbound_trial(self, ledger: Ledger) -> Trial:
        interiors, gang = ledger.interiors, self._gang
        view = interiors.view(self.table) if any(map(interiors.need_of, gang.pod_sets)) else None
        rules = GangRules.of(ledger.census, self._cluster, gang)
        room = ledger.room(self.table)
        return Trial(self._all_parts, room, interiors, view, rules, gang.affinity)


def _unanswerable(parts: Sequence[Part], trial: Trial) -> Miss | None:
    """The first set with a constraint that can't be evaluated."""
    for part in parts:
        problem = part.shape.problem
        if tiling := part.pod_set.tiling:
            problem = problem or why_not_tiled(part, tiling)
        if trial.rules and not problem:
            problem = trial.rules.problem(part.pod_set, part.shape.eligible)
        if problem:
            return Miss(part, trial, problem=problem)
    for first, *others in units_of(parts) if len(parts) > 1 else ():
        for other in others:
            if other.shape.place_in_tree != first.shape.place_in_tree:
                problem = f"it is in group {other.group} with pod set {first.pod_set.name}"
                return Miss(other, trial, problem=f"{problem}, but has another tree or tier")
    return None
