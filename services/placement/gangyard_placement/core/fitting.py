"""What the nodes offer a pod set, given its rules, their insides and the gang's earlier pods."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from gangyard.model.devices import Seat
from gangyard.model.resources import MAX_AMOUNT
from gangyard.model.workloads import Affinity
from gangyard_placement.core.eligibility import Eligible
from gangyard_placement.core.inside import Interiors, View
from gangyard_placement.core.nodes import Ints, Mask, Room
from gangyard_placement.core.rules import Chooser, GangRules
from gangyard_placement.core.shapes import Part, Shape


class Offer(NamedTuple):
    """`fit` is how many pods each node can take, and a hard `chooser` may allow fewer.

    The rest are preferences: to stay within `soft_caps`, on nodes of a low `penalty`, on the
    emptiest ones (`spread`), and with few pods on each (`apart`).
    """

    shape: Shape
    room: Room
    fit: Ints
    eligible: Eligible
    chooser: Chooser | None = None
    soft_caps: Sequence[Ints] = ()
    penalty: Ints | None = None
    spread: bool = False
    apart: bool = False

    @property
    def has_wishes(self) -> bool:
        return bool(self.soft_caps) or self.penalty is not None or self.spread or self.apart


class Step(NamedTuple):
    part: Part
    rows: Ints
    seats: tuple[Seat, ...]


@dataclass(slots=True)
class Trial:
    """A gang that is partly placed. It is never changed: each step makes a new one.

    `steps` are pods that the ledger doesn't know yet, and `kept` the rows of those that it does.
    `limits` narrow the nodes of some sets. A `plain` trial has no preferences, and in one that is
    `hopeful`, sets don't take each other's place inside a node.
    """

    parts: Sequence[Part]
    free: Room
    interiors: Interiors
    view: View | None
    rules: GangRules | None
    affinity: Affinity | None
    steps: tuple[Step, ...] = ()
    kept: Mapping[str, Ints] = field(default_factory=dict)
    limits: Mapping[str, Mask] = field(default_factory=dict)
    plain: bool = False
    hopeful: bool = False
    # The last step is taken off the room only if another set asks for it.
    _owed: Step | None = None

    @property
    def room(self) -> Room:
        if self._owed:
            self.free = self._owed.part.shape.room_after(self._owed.rows, self.free)
            self._owed = None
        return self.free

    def after(self, part: Part, rows: Ints) -> "Trial":
        view = self.view
        seats: tuple[Seat, ...] = ()
        if view and not self.hopeful and (need := self.interiors.need_of(part.pod_set)):
            seats, view = view.seat(need, rows)
        step = Step(part, rows, seats)
        # Spelled out, as `replace` takes as long as choosing the node for a pod.
        return Trial(
            self.parts,
            self.room,
            self.interiors,
            view,
            self.rules,
            self.affinity,
            (*self.steps, step),
            self.kept,
            self.limits,
            self.plain,
            self.hopeful,
            step,
        )

    def limited(self, limits: Mapping[str, Mask]) -> "Trial":
        both = {name: mask & self.limits.get(name, True) for name, mask in limits.items()}
        return replace(self, limits={**self.limits, **both})

    def offer(self, part: Part, alone: bool = False) -> Offer:
        """With `alone`, no less than the set is offered after any of those yet to be placed."""
        (pod_set, shape), room = part, self.room
        fit, eligible, chooser = shape.fit(room), shape.eligible, None
        caps: list[Ints] = []
        criteria: list[Ints] = []
        if self.rules:
            placed = [(step.part.pod_set, step.rows) for step in self.steps]
            rules = (
                self.rules.alone(pod_set, eligible)
                if alone
                else self.rules.for_set(pod_set, eligible, placed, fit)
            )
            eligible, chooser, criteria = rules.eligible, rules.chooser, list(rules.criteria)
            fit = fit if rules.cap is None else np.minimum(fit, rules.cap)
        if self.view and (need := self.interiors.need_of(pod_set)):
            fit = np.minimum(fit, self.view.cap(need))
            if (aligned := self.view.aligned(need)) is not None:
                caps.append(aligned)
        if pod_set.name in self.limits:
            fit = fit * self.limits[pod_set.name]
        if shape.level is not None and len(fellows := self.fellows(part)) and shape.layout:
            if shape.bound is not None:
                fit = fit * shape.layout.home(shape.bound, fellows)
            elif pod_set.name not in self.kept:
                criteria.append(np.maximum(shape.layout.distance(fellows), shape.level))
        if self.plain:
            hard = chooser if chooser and chooser.hard else None
            return Offer(shape, room, fit, eligible, hard)
        spread, apart = bool(pod_set.rules and pod_set.rules.spread), False
        if self.affinity:
            apart = (pod_set.name,) in self.affinity.apart
            criteria += self._company(part, self.affinity)
            caps += self._beside_mates(part, self.affinity)
        penalty = _in_one(criteria) if criteria else None
        return Offer(shape, room, fit, eligible, chooser, caps, penalty, spread, apart)

    def rows_of(self, names: Sequence[str]) -> Ints:
        """The nodes of these sets' pods so far."""
        rows = [step.rows for step in self.steps if step.part.pod_set.name in names]
        rows += [self.kept[name] for name in names if name in self.kept]
        return np.concatenate(rows) if rows else np.zeros(0, np.int64)

    def fellows(self, part: Part) -> Ints:
        """The nodes of the pods with which this set's are to share a domain."""
        if not part.group:
            return self.rows_of([part.pod_set.name])
        return self.rows_of([p.pod_set.name for p in self.parts if p.group == part.group])

    def _company(self, part: Part, affinity: Affinity) -> Iterator[Ints]:
        name, nothing = part.pod_set.name, part.shape.table.nothing

        def pods_of(names: Sequence[str]) -> Ints:
            return np.bincount(self.rows_of(names), minlength=len(nothing))

        if (name,) in affinity.apart:
            yield pods_of([name])
        for liked in _named_with(name, affinity.together), [name] * ((name,) in affinity.together):
            if liked:
                yield 1 - pods_of(liked).clip(max=1)
        if disliked := _named_with(name, affinity.apart):
            yield pods_of(disliked)

    def _beside_mates(self, part: Part, affinity: Affinity) -> Iterator[Ints]:
        """Leaves room on each node for its share of the sets that are to join this one."""
        pod_set, shape = part
        names = _named_with(pod_set.name, affinity.together)
        mates = [p for p in self.parts if p.pod_set.name in names and p.pod_set.count]
        if mates and pod_set.count and not len(self.rows_of(names)):
            demand, allowed = dict(shape.demand), shape.eligible.mask
            for mate, its in mates:
                allowed = allowed & its.eligible.mask
                for resource, amount in its.demand.items():
                    share = -(-amount * mate.count // pod_set.count)
                    demand[resource] = min(MAX_AMOUNT, demand.get(resource, 0) + share)
            fit = shape.fit(self.room, demand) * allowed
            yield fit
            # Where a node can't hold a whole share, it may still hold one pod of each.
            for _, its in mates:
                yield shape.fit(its.room_beside_one(self.room)) * (its.fit(self.room) > 0)


def _named_with(name: str, lists: Sequence[Sequence[str]]) -> list[str]:
    return sorted({other for names in lists if name in names for other in names} - {name})


def _in_one(criteria: list[Ints]) -> Ints | None:
    """One number that ranks nodes as the criteria do in turn; None if they tell none apart."""
    penalty = None
    for values in criteria:
        if len(values) and (span := int(values.max()) - int(values.min())):
            digits = _compressed(values) if span > len(values) else values - values.min()
            penalty = (
                digits if penalty is None else _compressed(penalty) * (len(values) + 1) + digits
            )
    return penalty


def _compressed(values: Ints) -> Ints:
    return np.unique(values, return_inverse=True)[1]
