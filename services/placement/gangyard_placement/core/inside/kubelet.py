"""Predicts the kubelet's topology manager: whether it admits a pod, and into which zones."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

from gangyard.model.devices import SINGLE_NUMA_NODE
from gangyard_placement.core.inside.needs import Amounts, Need, Step, is_memory
from gangyard_placement.core.inside.zones import Load, Machine, Zones, members, within
from gangyard_placement.core.shapes import MOST_PODS

# Pods of one kind are counted one by one up to here. A kubelet runs 110 by default.
_MOST_COUNTED = 256
_MOST_ORDERS = 2000


class Admitted(NamedTuple):
    """Not `aligned` if best-effort let the pod in without a preferred hint."""

    load: Load
    aligned: bool


class _Wish(NamedTuple):
    """What one hint provider asks for, and the fewest zones that hold it on an idle machine."""

    amounts: Amounts
    width: int
    memory: bool


@cache
def _masks(zones: int) -> tuple[int, ...]:
    """Narrowest first, and of equals the lowest, which is the kubelet's preference."""
    return tuple(sorted(range(1, 1 << zones), key=lambda mask: (mask.bit_count(), mask)))


@lru_cache(maxsize=4096)
def _plan(machine: Machine, need: Need) -> tuple[tuple[tuple[_Wish, ...], bool], ...]:
    """The wishes of each step that has any, and whether later steps may reuse what it gets."""
    count = len(machine.names)

    def wish(amounts: Amounts, memory: bool) -> _Wish:
        holding = (
            mask.bit_count()
            for mask in _masks(count)
            if all(within(machine.size[r], mask) >= n for r, n in amounts)
        )
        return _Wish(amounts, next(holding, count), memory)

    plan = []
    for step in (Step(need.total),) if machine.pod_scope else need.steps:
        amounts = [(r, n) for r, n in step.amounts if r in machine.index]
        wishes = [wish(((r, n),), False) for r, n in amounts if not is_memory(r)]
        if memory := tuple((r, n) for r, n in amounts if is_memory(r)):
            wishes.append(wish(memory, True))
        if wishes:
            plan.append((tuple(wishes), step.ends_before_start))
    return tuple(plan)


def is_concerned(machine: Machine, need: Need) -> bool:
    return any(resource in machine.index for resource, _ in need.total)


class _Admission:
    """One pod's way through the kubelet, container by container."""

    def __init__(self, zones: Zones) -> None:
        self.machine = zones.machine
        self.free = {r: list(zones.free[index]) for r, index in self.machine.index.items()}
        self.groups = list(zones.groups)
        self.masks = _masks(len(self.groups))
        # What init containers leave: CPUs and devices by zone, memory by its set of zones.
        self.left = {resource: [0] * len(self.groups) for resource in self.free}
        self.left_memory: dict[tuple[str, int], int] = {}
        self.memory_zones = 0
        self.undecided: dict[str, int] = {}

    def is_hint(self, wish: _Wish, mask: int) -> bool:
        if wish.memory:
            return self._may_group(mask) and self._has_memory(wish, mask)
        ((resource, amount),) = wish.amounts
        left = self.left[resource]
        return (
            within(left, mask) == sum(left)
            and within(self.free[resource], mask) + sum(left) >= amount
        )

    def _may_group(self, mask: int) -> bool:
        return all(self.groups[zone] in (0, mask) for zone in members(mask))

    def _has_memory(self, wish: _Wish, mask: int) -> bool:
        return all(
            within(self.free[r], mask) + self.left_memory.get((r, mask), 0) >= amount
            for r, amount in wish.amounts
        )

    def preferred(self, wishes: Sequence[_Wish]) -> int:
        """The one set of zones that every provider prefers, or 0."""
        width = wishes[0].width
        if any(wish.width != width for wish in wishes):
            return 0
        if width > 1 and self.machine.policy == SINGLE_NUMA_NODE:
            return 0
        for mask in self.masks:
            if mask.bit_count() == width and all(self.is_hint(wish, mask) for wish in wishes):
                return mask
        return 0

    def second_best(self, wishes: Sequence[_Wish]) -> int:
        hints = []
        for wish in wishes:
            if masks := tuple(mask for mask in self.masks if self.is_hint(wish, mask)):
                hints += [masks] * len(wish.amounts)
        return _merge(tuple(hints), self.machine.all)

    def take_memory(self, wish: _Wish, hint: int, ends: bool) -> bool:
        if not all(within(self.free[r], hint) >= amount for r, amount in wish.amounts):
            wider = (m for m in self.masks if m & hint == hint and self.is_hint(wish, m))
            hint = next(wider, 0)
        if not hint or not self._may_group(hint):
            return False
        for resource, amount in wish.amounts:
            left = self.left_memory.get((resource, hint), 0)
            _drain(self.free[resource], members(hint), amount - min(left, amount))
            self.left_memory[resource, hint] = max(left, amount) if ends else max(left - amount, 0)
        for zone in members(hint):
            self.groups[zone] = hint
        self.memory_zones |= hint
        return True

    def take(self, wish: _Wish, hint: int, ends: bool) -> None:
        ((resource, amount),) = wish.amounts
        free, left = self.free[resource], self.left[resource]
        before = [*free], [*left]
        order = (*members(hint), *members(self.machine.all & ~hint))
        _drain(free, order, _drain(left, order, amount))
        if ends:
            left[:] = (had + was - now for was, had, now in zip(*before, free, strict=True))
        if hint.bit_count() > 1 and self.machine.strict:
            self.undecided[resource] = self.undecided.get(resource, 0) | hint


def _drain(amounts: list[int], order: Sequence[int], wanted: int) -> int:
    """Returns what is still wanted."""
    for zone in order:
        taken = min(amounts[zone], wanted)
        amounts[zone] -= taken
        wanted -= taken
    return wanted


@lru_cache(maxsize=1024)
def _merge(hints: tuple[tuple[int, ...], ...], everything: int) -> int:
    """Of all overlaps of one hint from each provider, the nearest in width to the widest need."""
    overlaps = {everything}
    for masks in hints:
        overlaps = {overlap & mask for overlap in overlaps for mask in masks} - {0}
    widest = max((masks[0].bit_count() for masks in hints), default=0)
    return min(
        overlaps,
        key=lambda mask: (mask.bit_count() > widest, abs(mask.bit_count() - widest), mask),
        default=everything,
    )


@lru_cache(maxsize=16384)
def admit(zones: Zones, need: Need) -> Admitted | None:
    machine, run, aligned = zones.machine, _Admission(zones), True
    for wishes, ends in _plan(machine, need):
        hint = run.preferred(wishes)
        if not hint:
            if machine.strict:
                return None
            hint, aligned = run.second_best(wishes), False
        for wish in wishes:
            if not wish.memory:
                run.take(wish, hint, ends)
            elif not run.take_memory(wish, hint, ends):
                return None
    amounts, used = [], run.memory_zones
    for resource, total in need.total:
        if resource in machine.index:
            before, open_to = zones.free[machine.index[resource]], run.undecided.get(resource, 0)
            taken = tuple(
                min(was, total) if open_to >> zone & 1 else was - run.free[resource][zone]
                for zone, was in enumerate(before)
            )
            amounts.append((resource, taken))
            used |= sum(1 << zone for zone, amount in enumerate(taken) if amount)
    return Admitted(Load(tuple(amounts), used, machine.group_of(need, run.memory_zones)), aligned)


def count_admitted(zones: Zones, need: Need) -> tuple[int, int]:
    """How many such pods the kubelet admits in a row, and how many of them it aligns."""
    machine = zones.machine
    plan = _plan(machine, need)
    if not plan:
        return MOST_PODS, MOST_PODS
    never_refused = not machine.strict and not any(w.memory for step, _ in plan for w in step)
    wishes = plan[0][0]
    aligned = None
    if len(plan) == 1 and all(wish.width == 1 for wish in wishes):
        rows = [(zones.free[machine.index[r]], n) for wish in wishes for r, n in wish.amounts]
        aligned = sum(
            min(free[zone] // amount for free, amount in rows)
            for zone, group in enumerate(zones.groups)
            if not (wishes[-1].memory and group.bit_count() > 1)
        )
        if machine.strict or never_refused:
            return aligned if machine.strict else MOST_PODS, aligned
    count = 0
    while count < _MOST_COUNTED and (admitted := admit(zones, need)):
        if not admitted.aligned:
            aligned = count if aligned is None else aligned
            if never_refused:
                return MOST_PODS, aligned
        zones, count = zones.less(admitted.load), count + 1
    return count, count if aligned is None else min(aligned, count)


def admits_all(zones: Zones, needs: Sequence[Need]) -> bool:
    """Whether some order of arrival gets every pod in. A search that grows too long says no."""
    kinds = list(dict.fromkeys(needs))
    start = zones, tuple(map(needs.count, kinds))
    seen, stack = {start}, [start]
    while stack and len(seen) < _MOST_ORDERS:
        zones, counts = stack.pop()
        if not any(counts):
            return True
        for state in _next_arrivals(zones, counts, kinds):
            if state not in seen:
                seen.add(state)
                stack.append(state)
    return False


def _next_arrivals(
    zones: Zones, counts: tuple[int, ...], kinds: Sequence[Need]
) -> Iterator[tuple[Zones, tuple[int, ...]]]:
    for index in reversed(range(len(kinds))):
        if counts[index] and (admitted := admit(zones, kinds[index])):
            rest = (*counts[:index], counts[index] - 1, *counts[index + 1 :])
            yield zones.less(admitted.load), rest
