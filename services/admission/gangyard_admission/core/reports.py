"""The status of queues, as Kueue counts it: a preemptor still waits, and a victim still holds."""

from collections import Counter
from collections.abc import Iterable

from gangyard.model.queues import ClusterQueue, StopPolicy
from gangyard.model.reports import (
    Activity,
    ClusterQueueReport,
    Counts,
    LocalQueueReport,
    QuotaUse,
    SharedQueueReport,
)
from gangyard_admission.core.entry import Entry, LocalKey, Spare, Tenure
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Capped, Pool
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shares import reported_share


def cluster_queue_report(registry: Registry, name: str) -> ClusterQueueReport | None:
    directory = registry.directory
    if name not in directory.cluster_queues:
        return None
    queue = directory.queues[name]
    waiting = sum(
        registry.waiting.get(key, 0)
        for key in directory.local_queues_of(name)
        if directory.local_queues[key].stop is StopPolicy.NONE
    )
    counts, quotas = _tally(queue.spec, waiting, _holders(queue))
    share = reported_share(queue) if registry.settings.share_rules else None
    return ClusterQueueReport(queue.spec, queue.activity, counts, quotas, share)


def local_queue_report(registry: Registry, key: LocalKey) -> LocalQueueReport | None:
    directory = registry.directory
    local = directory.local_queues.get(key)
    if local is None:
        return None
    spec = directory.cluster_queues.get(local.cluster_queue)
    queue = directory.queues.get(local.cluster_queue)
    if local.stop is not StopPolicy.NONE:
        activity = Activity(
            False, "Stopped", f"Admits nothing while its stopPolicy is {local.stop}."
        )
    elif spec is None or queue is None:
        message = f"ClusterQueue {local.cluster_queue} does not exist."
        activity = Activity(False, "ClusterQueueDoesNotExist", message)
    elif not queue.activity.active:
        activity = Activity(False, "ClusterQueueIsInactive", queue.activity.message)
    else:
        activity = Activity()
    holders = [entry for entry in _holders(queue) if entry.local_key == key] if queue else []
    counts, quotas = _tally(spec, registry.waiting.get(key, 0), holders)
    return LocalQueueReport(local, activity, counts, quotas, registry.usage.histories.get(key))


def shared_queue_report(registry: Registry, key: str) -> SharedQueueReport | None:
    layout, tree = registry.directory.layout, registry.directory.shared
    if key not in layout.specs:
        return None
    tree.refresh()
    branch = tree.branches[key]
    below = [each.spec.key for each in branch.subtree() if each.spec]
    leaves = [c for each in branch.subtree() for c in each.children if isinstance(c, Queue)]
    holders = [entry for leaf in leaves for entry in _holders(leaf)]
    waiting = sum(len(registry.waiting_in.get(each, ())) for each in below)
    for entry in (entry for each in below for entry in registry.visitors_of.get(each, ())):
        if entry.tenure in (None, Tenure.CLAIMS):
            waiting += entry.record.spec.active
        else:
            holders += (entry, *entry.spares.values())
    allocated: Counter[str] = Counter()
    for entry in holders:
        if isinstance(entry.usage, Capped):
            allocated.update(entry.usage.requests)
        elif entry.queue and entry.queue.shared:
            allocated.update({resource: n for (_, resource), n in entry.usage.items()})
    limit = tree.reach(branch)
    deserved = {
        resource: max(share, min(branch.promised.get(resource, 0), limit[resource]))
        if share >= branch.wanted.get(resource, 0)
        else share
        for resource, share in branch.share.items()
    }
    return SharedQueueReport(
        layout.specs[key],
        layout.activities[key],
        _tally(None, waiting, holders)[0],
        dict(+allocated),
        {resource: amount for resource, amount in deserved.items() if amount},
        limit,
    )


def cohort_shares(registry: Registry) -> dict[str, int]:
    if not registry.settings.share_rules:
        return {}
    nodes = registry.directory.cohort_nodes
    return {name: reported_share(nodes[name]) for name in sorted(registry.directory.cohorts)}


def _holders(queue: Queue) -> list[Entry]:
    staying = (entry for entry in queue.holders if entry.tenure is Tenure.HOLDS)
    return [*staying, *(entry for entry in queue.family.leaving if entry.queue is queue)]


def _tally(
    spec: ClusterQueue | None, waiting: int, holders: Iterable[Entry]
) -> tuple[Counts, tuple[QuotaUse, ...]]:
    reserved: Counter[Pool] = Counter()
    admitted: Counter[Pool] = Counter()
    reserving = running = 0
    for entry in holders:
        gangs = not isinstance(entry, Spare)
        reserving += gangs
        reserved.update(entry.usage)
        if (grant := entry.record.status.grant) and grant.admitted_at is not None:
            running += gangs
            admitted.update(entry.usage)
    quotas = tuple(
        QuotaUse(*pool, quota, reserved[pool], admitted[pool])
        for group in (spec.groups if spec else ())
        for flavor in group.flavors
        for resource, quota in flavor.quotas.items()
        for pool in [(flavor.flavor, resource)]
    )
    return Counts(waiting, reserving, running), quotas
