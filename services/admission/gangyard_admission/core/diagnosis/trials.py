"""Tries a change out on a twin of a waiting workload, as a preview would. Nothing stays changed."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice

from msgspec.structs import replace

from gangyard.model.diagnoses import Change, Remedy
from gangyard.model.placement import WhatIf
from gangyard.model.queues import StopPolicy
from gangyard.model.reasons import Blocked, NoRoom, Obstacle, Reason
from gangyard.model.reports import Activity
from gangyard.model.workloads import PodSet, State, Workload, WorkloadSpec
from gangyard_admission.core import lasting
from gangyard_admission.core.combinations import reachable
from gangyard_admission.core.diagnosis.rivals import any_may_grow, rival_lines
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import Entry, shared_queue_of
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.preview import start_now
from gangyard_admission.core.queues import Line
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.staging import between_calls, in_line, route, wanting

_OF_QUOTA = (Change.NOMINAL_QUOTA, Change.BORROWING_LIMIT, Change.CAPABILITY)
_MAX_RIVALS = 16
_NO_NODE_HAS = {"gangyard.dev/nothing": 1}


def try_out(registry: Registry, entry: Entry, remedy: Remedy) -> Dialogue[Remedy | None]:
    """None if it would not do what `at_once` asks."""
    if entry.state is not State.WAITING:
        return None
    twin, line = _twin(registry, entry, remedy)
    if isinstance(line, Blocked):
        return None
    staged = partial(_staged, registry, entry, remedy, twin, line)
    outcome = yield from between_calls(staged, _judge(registry, twin, line, remedy))
    if outcome and outcome.at_once:
        with _policy(registry, entry, remedy):
            return replace(outcome, contested=_is_contested(registry, entry, remedy))
    return outcome


def lasting_after(registry: Registry, entry: Entry, remedy: Remedy) -> Dialogue[list[Reason]]:
    """What would stop it in an idle cluster, even with this change."""
    twin, line = _twin(registry, entry, remedy)
    if isinstance(line, Blocked):
        return [line] if lasting.lasts(line) else []
    staged = partial(_staged, registry, entry, remedy, twin, line)
    return (yield from between_calls(staged, _lasting(registry, twin, line)))


def _lasting(registry: Registry, twin: Entry, line: Line) -> Dialogue[list[Reason]]:
    contender = Contender(registry, line, twin)
    reasons = tuple(contender.choose().reasons)
    misses = yield from lasting.obstacles(contender, reasons)
    return [] if misses is None else [*filter(lasting.lasts, reasons), *misses]


def _twin(registry: Registry, entry: Entry, remedy: Remedy) -> tuple[Entry, Line | Blocked]:
    twin = Entry(_changed(entry.record, remedy))
    with _policy(registry, entry, remedy):
        usual = route(registry, twin)
    if isinstance(usual, Blocked):
        return twin, usual
    # Just ahead of the original, which stays where it is, and in a line of its own.
    twin.place = (*twin.place[:3], "")
    return twin, Line(usual.queue, ("twin", *usual.key), usual.shape)


def _judge(registry: Registry, twin: Entry, line: Line, remedy: Remedy) -> Dialogue[Remedy | None]:
    contender = Contender(registry, line, twin)
    if start := (yield from start_now(registry, twin, line)):
        evictions = sum(bool(victim.ground) and not victim.claim for victim in start.victims)
        remedy = replace(remedy, at_once=True, evictions=evictions)
    elif remedy.at_once or (
        (yield from lasting.obstacles(contender, tuple(contender.choose().reasons))) is not None
    ):
        return None
    return (yield from _with_tier(contender, remedy))


def _with_tier(contender: Contender, remedy: Remedy) -> Dialogue[Remedy | None]:
    """Only placement knows what a tier is called, and it says so when it refuses."""
    if remedy.change is not Change.WIDER_TIER:
        return remedy
    for choice in islice(reachable(contender), 1):
        gang = contender.gang(contender.grant(choice))
        own = (each for each in gang.pod_sets if each.name == remedy.pod_set)
        probe = tuple(replace(each, requests=_NO_NODE_HAS, anatomy=None) for each in own)
        miss = yield WhatIf(replace(gang, pod_sets=probe, affinity=None))
        if isinstance(miss, NoRoom) and miss.tier != f"tier {remedy.adjustments[0].proposed}":
            return replace(remedy, tier=miss.tier)
    return remedy


def _changed(record: Workload, remedy: Remedy) -> Workload:
    spec, status = record.spec, replace(record.status, booking=None)
    value = remedy.adjustments[0].proposed if remedy.adjustments else 0
    match remedy.change:
        case Change.PRIORITY:
            spec = replace(spec, priority=value)
        case Change.TIME_LIMIT:
            spec = replace(spec, attempt_seconds=value)
        case Change.INTERRUPTIBLE:
            spec = replace(spec, interruptible=True)
        case Change.ACTIVATE:
            spec = replace(spec, active=True)
        case _ if remedy.pod_set:
            spec = replace(spec, pod_sets=tuple(_pod_sets(spec, remedy, value)))
    return replace(record, spec=spec, status=status)


def _pod_sets(spec: WorkloadSpec, remedy: Remedy, value: int) -> Iterator[PodSet]:
    groups = {p.topology.group for p in spec.pod_sets if p.name == remedy.pod_set and p.topology}
    for pod_set in spec.pod_sets:
        named, topology = pod_set.name == remedy.pod_set, pod_set.topology
        if named and remedy.change is Change.FEWER_PODS:
            pod_set = replace(pod_set, count=value, min_count=None)
        elif named and remedy.change is Change.SMALLER_REQUEST:
            pod_set = _requesting(pod_set, remedy.adjustments[0].resource, value)
        elif topology and (named or topology.group in groups - {""}):
            if remedy.change is Change.WIDER_TIER:
                pod_set = replace(pod_set, topology=replace(topology, tier=value))
            elif remedy.change is Change.PREFERRED_TIER:
                pod_set = replace(pod_set, topology=replace(topology, required=False))
        yield pod_set


def _requesting(pod_set: PodSet, resource: str, amount: int) -> PodSet:
    if anatomy := pod_set.anatomy:
        containers = tuple(
            replace(each, requests=each.requests | {resource: amount})
            if resource in each.requests
            else each
            for each in anatomy.containers
        )
        anatomy = replace(anatomy, containers=containers)
    return replace(pod_set, requests=pod_set.requests | {resource: amount}, anatomy=anatomy)


@contextmanager
def _staged(
    registry: Registry, entry: Entry, remedy: Remedy, twin: Entry, line: Line
) -> Iterator[None]:
    """Neither the original's booking nor its demand may stand in the twin's way."""
    bookings, lending, queue = registry.bookings, registry.lending, line.queue
    before = bookings.promises, queue.booked, lending.waiters
    wanted = {resource: -n for resource, n in entry.wants[1].items()} if entry.wants else {}
    bookings.promises = {each: p for each, p in bookings.promises.items() if each is not entry}
    queue.booked = None if queue.booked is entry else queue.booked
    if entry.line and entry.line.members == [entry]:
        lending.waiters = {each: w for each, w in lending.waiters.items() if each is not entry.line}
    try:
        with _policy(registry, entry, remedy), wanting(queue, wanted), in_line(twin, line):
            yield
    finally:
        bookings.promises, queue.booked, lending.waiters = before


@contextmanager
def _policy(registry: Registry, entry: Entry, remedy: Remedy) -> Iterator[None]:
    """The queues as the remedy would have them."""
    directory, name = registry.directory, remedy.queue.partition("/")[2]
    with ExitStack() as undo:
        if remedy.change is Change.RESUME_QUEUE:
            _resume(registry, entry, remedy, undo)
        elif remedy.change is Change.CAPABILITY:
            if branch := (tree := directory.shared).branches.get(name):
                tree.refresh()
                undo.callback(setattr, tree, "changed", tree.changed)
                undo.callback(tree.set_capability, branch, branch.capability)
                raised = {each.resource: each.proposed for each in remedy.adjustments}
                tree.set_capability(branch, branch.capability | raised)
        elif remedy.change in _OF_QUOTA and (queue := directory.queues.get(name)):
            field = "nominal" if remedy.change is Change.NOMINAL_QUOTA else "borrowing_limit"
            for each in remedy.adjustments:
                if quota := queue.quotas.get(pool := (each.flavor, each.resource)):
                    undo.callback(queue.set_quota, pool, quota)
                    queue.set_quota(pool, replace(quota, **{field: each.proposed}))
        yield


def _resume(registry: Registry, entry: Entry, remedy: Remedy, undo: ExitStack) -> None:
    directory, key = registry.directory, entry.local_key
    kind, _, name = remedy.queue.partition("/")
    undo.callback(setattr, registry, "routes", registry.routes)
    registry.routes = {}
    if kind == "LocalQueue" and (local := directory.local_queues.get(key)):
        undo.callback(directory.local_queues.__setitem__, key, local)
        directory.local_queues[key] = replace(local, stop=StopPolicy.NONE)
    elif kind == "ClusterQueue" and name in directory.cluster_queues:
        queue = directory.queue(name)
        undo.callback(setattr, queue, "activity", queue.activity)
        queue.activity = directory.activity_if_resumed(name)
    elif (shared := shared_queue_of(key)) in (activities := directory.layout.activities):
        undo.callback(activities.__setitem__, shared, activities[shared])
        activities[shared] = Activity()


def _is_booked_out(line: Line) -> bool:
    return any(reason.kind is Obstacle.BOOKED for reason in line.reasons)


def _is_contested(registry: Registry, entry: Entry, remedy: Remedy) -> bool:
    """A change of the workload itself gives nothing to others, unless it ends its booking."""
    if remedy.pod_set and entry.record.status.booking and entry.line:
        lines = rival_lines(registry, entry, registry.directory.queues.values())
        return any(line.head.record.status.booking or _is_booked_out(line) for line in lines)
    if remedy.change is Change.RESUME_QUEUE:
        key = entry.local_key
        keys = registry.directory.local_queues_of(registry.directory.target_of(key))
        keys = keys or [each for each in registry.waiting if each[1] == key[1]]
        return sum(registry.waiting.get(each, 0) for each in keys) > 1
    if remedy.change not in _OF_QUOTA or entry.line is None:
        return False
    if remedy.change is Change.CAPABILITY and any_may_grow(registry):
        return True
    family = entry.line.queue.family
    queues = (
        registry.directory.queues.values() if remedy.change is Change.CAPABILITY else family.queues
    )
    # Those that lack only room have their quota already.
    rivals = (
        line
        for line in rival_lines(registry, entry, queues)
        if not (line.reasons and all(isinstance(each, NoRoom) for each in line.reasons))
    )
    first = list(islice(rivals, _MAX_RIVALS + 1))
    return len(first) > _MAX_RIVALS or any(
        Contender(registry, line, line.head).choose().victims is not None for line in first
    )
