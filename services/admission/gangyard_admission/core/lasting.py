"""Which waiting workloads even an idle cluster would not start. No decision depends on it.

The scheduler doesn't ask placement about a workload that lacks quota, so it may never find out.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from math import prod

from msgspec.structs import replace

from gangyard.model.placement import Fits, WhatIf
from gangyard.model.reasons import Blocked, NoRoom, Obstacle, Reason, ShareShort
from gangyard.model.reports import Explanation
from gangyard_admission.core import explanations
from gangyard_admission.core.combinations import reachable, suitable_flavors
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.estimates.snapshot import lines_in_sight
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.parking import could_pass, refused_by_rules
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room import MAX_COMBINATIONS

_LASTING = (
    Obstacle.QUEUE_MISSING,
    Obstacle.NAMESPACE_NOT_ALLOWED,
    Obstacle.UNSUPPORTED,
    Obstacle.RESOURCE_NOT_COVERED,
    Obstacle.FLAVOR_MISMATCH,
)


def explain(registry: Registry, entry: Entry) -> Dialogue[Explanation]:
    """Puts first what would stop it even if it had its quota."""
    if entry.line:
        yield from judge_head(registry, entry, entry.line.queue)
    explanation = yield from explanations.explain(registry, entry)
    line, reasons = entry.line, explanation.reasons
    if line is None:
        return replace(explanation, never_starts=any(map(lasts, reasons)))
    if _placement_has_judged(reasons):
        return explanation
    if (misses := (yield from obstacles(Contender(registry, line, entry), reasons))) is None:
        return explanation
    # The opposite is not noted: it is also what a placement that can't be reached leads to.
    if misses:
        registry.never_starts[line] = True
    return replace(explanation, reasons=(*untold(misses, reasons), *reasons), never_starts=True)


def judge_head(registry: Registry, entry: Entry, queue: Queue) -> Dialogue[None]:
    """Lets the reasons say so if it is behind one that can never start."""
    first = registry.agenda.first_line(queue) if queue.strict else None
    if first and first.head is not entry:
        yield from is_hopeless(registry, first)


def is_hopeless(registry: Registry, line: Line) -> Dialogue[bool]:
    """For a line of others. As in `explain`, only a yes is noted."""
    if line not in registry.never_starts and not _placement_has_judged(line.reasons):
        misses = yield from obstacles(Contender(registry, line, line.head), ())
        if _settles(line, misses):
            registry.never_starts[line] = True
    return registry.never_starts.get(line, False)


def _settles(line: Line, misses: list[NoRoom] | None) -> bool:
    """What a SharedQueue could have at most also changes as ClusterQueues' workloads end."""
    return bool(misses) or (misses is not None and not line.queue.shared)


def unjudged(registry: Registry, most: int) -> list[list[Line]]:
    """Lines that get estimates and that `judge` has yet to see, in groups of one demand."""
    groups: dict[tuple[str, bytes], list[Line]] = {}
    for line in lines_in_sight(registry):
        if line not in registry.never_starts and not _placement_has_judged(line.reasons):
            groups.setdefault((line.queue.name, line.shape), []).append(line)
    return list(islice(groups.values(), most))


def judge(registry: Registry, group: Sequence[Line]) -> Dialogue[None]:
    """The answer holds until the nodes or the policy change."""
    if lines := [line for line in group if line.members]:
        misses = yield from obstacles(Contender(registry, lines[0], lines[0].head), ())
        registry.never_starts |= dict.fromkeys(lines, _settles(lines[0], misses))


def untold(misses: Sequence[NoRoom], reasons: Sequence[Reason]) -> Iterator[NoRoom]:
    known = {each.flavors for each in reasons if isinstance(each, NoRoom) and lasts(each)}
    return (miss for miss in misses if miss.flavors not in known)


def _placement_has_judged(reasons: Sequence[Reason]) -> bool:
    return any(isinstance(each, NoRoom) and not lasts(each) for each in reasons)


def lasts(reason: Reason) -> bool:
    if isinstance(reason, Blocked):
        return reason.kind in _LASTING
    if isinstance(reason, NoRoom) and reason.awaits_nodes:
        return False
    return not (could_pass(reason) or refused_by_rules([reason]))


def obstacles(contender: Contender, reasons: tuple[Reason, ...]) -> Dialogue[list[NoRoom] | None]:
    """None if an idle cluster might start it. Otherwise, where it would have quota but no room."""
    demand, queue = contender.demand, contender.queue
    if demand.uncovered or any(isinstance(r, ShareShort) and lasts(r) for r in reasons):
        return []
    misses: list[NoRoom] = []
    for choice in reachable(contender):
        answer = yield WhatIf(contender.gang(contender.grant(choice)))
        if isinstance(answer, Fits) or not lasts(answer):
            return None
        taken = zip(demand.slots, choice.flavors, strict=True)
        names = (f.name for slot, f in taken if demand.serves(slot, answer.pod_set))
        miss = replace(answer, flavors=() if queue.shared else tuple(names))
        if all(miss.flavors != other.flavors for other in misses):
            misses.append(miss)
    return misses if prod(map(len, suitable_flavors(demand))) <= MAX_COMBINATIONS else None
