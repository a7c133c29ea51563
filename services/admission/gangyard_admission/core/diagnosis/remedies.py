"""The changes that might let a workload start, and the search for the least of each that does."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace

from gangyard.model.diagnoses import Adjustment, Change, Remedy
from gangyard.model.queues import StopPolicy, shared_title
from gangyard.model.reasons import NoRoom, Obstacle, QuotaShort, ShareShort
from gangyard.model.reports import Explanation
from gangyard.model.resources import CPU, format_amount
from gangyard.model.workloads import PodSet
from gangyard_admission.core.backfill_order import limit_in
from gangyard_admission.core.combinations import combinations
from gangyard_admission.core.diagnosis.verdicts import binding
from gangyard_admission.core.entry import Entry, shared_queue_of
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.prospects import least_counts
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import NO_QUOTA, Usage
from gangyard_admission.core.registry import Registry

_MAX_POD_SETS, _MAX_FLAVORS, _MAX_TIER = 2, 2, 15
_MAX_PRIORITY = 2**31 - 1
_GIB = 2**30


class Ladder(NamedTuple):
    """`steps` go from the smallest change to the greatest."""

    steps: Sequence[int]
    remedy: Callable[[int], Remedy]


def least(ladder: Ladder) -> Generator[Remedy, Remedy | None, Remedy | None]:
    """Yields changes to try, and is sent the outcomes. The step before its result has failed."""
    found, low, high = None, 0, len(ladder.steps) - 1
    # The greatest goes first: if that fails, one trial has settled it.
    index = high
    while low <= high:
        if outcome := (yield ladder.remedy(ladder.steps[index])):
            found, high = outcome, index - 1
        else:
            low = index + 1
        index = (low + high) // 2
    return found


def ladders(registry: Registry, entry: Entry, explanation: Explanation) -> list[Ladder]:
    """First those that the workload's owner can climb alone."""
    kinds = {reason.kind for reason in explanation.reasons}
    if entry.line is None:
        return [_one(each) for each in ways_in(registry, entry, kinds)]
    if kinds <= {Obstacle.NOT_EVALUATED}:
        return []
    contender, never = Contender(registry, entry.line, entry), explanation.never_starts
    found = [*_smaller(contender, explanation), *_wider(entry, explanation)]
    if not never:
        found += _out_of_turn(registry, entry, contender.queue, kinds)
    found += _more_quota(contender, never)
    found += _more_capability(explanation)
    return [_aiming(ladder, at_once=not never) for ladder in found if ladder.steps]


def grain(resource: str) -> int:
    """The step in which an amount is suggested: a core, a GiB or a device."""
    is_bytes = format_amount(resource, _GIB) == "1Gi" and "gpu" not in resource
    return 1000 if resource == CPU else _GIB if is_bytes else 1


def _one(remedy: Remedy) -> Ladder:
    return Ladder((0,), lambda _: remedy)


def _aiming(ladder: Ladder, at_once: bool) -> Ladder:
    return Ladder(ladder.steps, lambda step: replace(ladder.remedy(step), at_once=at_once))


def _numbers(steps: Sequence[int], remedy: Remedy, first: Adjustment, *rest: Adjustment) -> Ladder:
    def at(step: int) -> Remedy:
        return replace(remedy, adjustments=(replace(first, proposed=step), *rest))

    return Ladder(steps, at)


def _named(title: str) -> str:
    return title.replace(" ", "/", 1)


def ways_in(registry: Registry, entry: Entry, kinds: set[Obstacle]) -> Iterator[Remedy]:
    if Obstacle.DEACTIVATED in kinds:
        yield Remedy(Change.ACTIVATE, at_once=False)
    if Obstacle.QUEUE_STOPPED in kinds and len(titles := held_queues(registry, entry)) == 1:
        yield Remedy(Change.RESUME_QUEUE, queue=_named(titles[0]), at_once=False)


def held_queues(registry: Registry, entry: Entry) -> list[str]:
    """The titles of all that must be resumed to let it in."""
    directory, key = registry.directory, entry.local_key
    titles = []
    if (local := directory.local_queues.get(key)) and local.stop is not StopPolicy.NONE:
        titles.append(f"LocalQueue {local.name}")
    queue = directory.cluster_queues.get(directory.target_of(key))
    if queue and queue.stop is not StopPolicy.NONE:
        titles.append(f"ClusterQueue {queue.name}")
    branch = directory.shared.branches.get(shared_queue_of(key))
    above = branch.line if branch else ()
    titles += (shared_title(each.spec.key) for each in above if each.spec and each.spec.closed)
    return titles


def _smaller(contender: Contender, explanation: Explanation) -> Iterator[Ladder]:
    record, reason = contender.entry.record, binding(explanation)
    if record.status.reclaimable:
        return
    resource, blamed = "", ""
    if isinstance(reason, QuotaShort):
        resource = reason.resource
    elif isinstance(reason, NoRoom):
        resource, blamed = reason.scarce_resource, reason.pod_set

    def weight(pod_set: PodSet) -> tuple[bool, int]:
        return pod_set.name == blamed, pod_set.count * pod_set.requests.get(resource, 1)

    # Tiles come in fixed shapes.
    pod_sets = [each for each in record.spec.pod_sets if each.count and not each.tiling]
    for pod_set in sorted(pod_sets, key=weight, reverse=True)[:_MAX_POD_SETS]:
        slices = pod_set.topology.slices if pod_set.topology else ()
        step, fewest = slices[0].size if slices else 1, pod_set.min_count or pod_set.count
        remedy = Remedy(Change.FEWER_PODS, pod_set=pod_set.name)
        yield _numbers(_below(fewest, step), remedy, Adjustment(0, pod_set.count))
        # Which container would give it up is not ours to say.
        containers = pod_set.anatomy.containers if pod_set.anatomy else ()
        if sum(resource in each.requests for each in containers) <= 1:
            amount = pod_set.requests.get(resource, 0)
            remedy = Remedy(Change.SMALLER_REQUEST, pod_set=pod_set.name)
            yield _numbers(_below(amount, grain(resource)), remedy, Adjustment(0, amount, resource))


def _below(amount: int, step: int) -> range:
    return range((amount - 1) // step * step, 0, -step)


def _wider(entry: Entry, explanation: Explanation) -> Iterator[Ladder]:
    misses = (each for each in explanation.reasons if isinstance(each, NoRoom))
    blamed = next((miss.pod_set for miss in misses if miss.tier), "")
    pod_set = next((each for each in entry.record.spec.pod_sets if each.name == blamed), None)
    if pod_set is None or pod_set.tiling or not (pod_set.topology and pod_set.topology.required):
        return

    def at(tier: int) -> Remedy:
        if tier > _MAX_TIER:
            return Remedy(Change.PREFERRED_TIER, pod_set=blamed)
        return Remedy(Change.WIDER_TIER, (Adjustment(tier),), blamed)

    yield Ladder(range(1, _MAX_TIER + 2), at)


def _out_of_turn(
    registry: Registry, entry: Entry, queue: Queue, kinds: set[Obstacle]
) -> Iterator[Ladder]:
    promises = [each for each in registry.bookings.promises.values() if each.entry is not entry]
    if promises and Obstacle.BOOKED in kinds:
        limit = limit_in(entry.record, queue)
        window = max(each.horizon(registry.now) for each in promises) - registry.now
        seconds = _below(min(window + 1000, limit or window + 1000) // 1000, 60)
        yield _numbers(seconds, Remedy(Change.TIME_LIMIT), Adjustment(0, limit and limit // 1000))
        if not entry.record.spec.interruptible:
            yield _one(Remedy(Change.INTERRUPTIBLE))
    # Only at these does its standing towards another workload change.
    others = {priority for each in queue.family.queues for priority in each.priorities}
    others.update(line.head.priority for line in queue.first_lines())
    others.update(each.entry.priority for each in promises)
    steps = {step for each in others for step in (each, each + 1)}
    higher = sorted(step for step in steps if entry.priority < step <= _MAX_PRIORITY)
    yield _numbers(higher, Remedy(Change.PRIORITY), Adjustment(0, entry.priority))


def _more_quota(contender: Contender, never: bool) -> Iterator[Ladder]:
    queue, demand = contender.queue, contender.demand
    if queue.shared or demand.uncovered:
        return
    has = queue.potential if never else queue.available
    lacks = (
        {pool: n - has(pool) for pool, n in choice.usage.items() if n > has(pool)}
        for choice in combinations(demand, least_counts(demand))
    )
    for lack in islice(_closest(filter(None, lacks)), _MAX_FLAVORS):
        quotas = {pool: queue.quotas.get(pool, NO_QUOTA) for pool in lack}
        nominal = {pool: quota.nominal for pool, quota in quotas.items()}
        yield _raising(Remedy(Change.NOMINAL_QUOTA, queue=_named(queue.title)), nominal, lack)
        limits = {p: q.borrowing_limit for p, q in quotas.items() if q.borrowing_limit is not None}
        if limits.keys() == lack.keys():
            yield _raising(Remedy(Change.BORROWING_LIMIT, queue=_named(queue.title)), limits, lack)


def _closest(lacks: Iterable[Usage]) -> Iterator[Usage]:
    """Leaves out flavors that lack all that others do, and more."""
    seen: list[Usage] = []
    for lack in sorted(lacks, key=lambda u: (len(u), sum(n / grain(p[1]) for p, n in u.items()))):
        if not any(each.keys() <= lack.keys() for each in seen):
            seen.append(lack)
            yield lack


def _more_capability(explanation: Explanation) -> Iterator[Ladder]:
    shortages = [r for r in explanation.reasons if isinstance(r, ShareShort) and r.limiter]
    for limiter in islice(dict.fromkeys(each.limiter for each in shortages), _MAX_FLAVORS):
        own = {("", each.resource): each for each in shortages if each.limiter == limiter}
        ceilings = {pool: each.ceiling for pool, each in own.items()}
        lack = {pool: r.needed + r.taken + r.withheld - r.ceiling for pool, r in own.items()}
        yield _raising(
            Remedy(Change.CAPABILITY, queue=_named(shared_title(limiter))), ceilings, lack
        )


def _raising(remedy: Remedy, current: Usage, lack: Usage) -> Ladder:
    """Varies the most precious resource, as preemption may make up for a part of what it lacks."""
    raised = []
    for flavor, resource in sorted(lack, key=lambda pool: grain(pool[1])):
        amount, step = current[flavor, resource], grain(resource)
        enough = amount + lack[flavor, resource]
        raised.append(Adjustment(enough + -enough % step, amount, resource, flavor))
    first = raised[0]
    step, amount = grain(first.resource), first.current or 0
    steps = range(amount // step * step + step, first.proposed + 1, step)
    return _numbers(steps, remedy, *raised)
