"""Counts workloads and quota for the metrics, in small steps. No decision depends on it."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import nan
from typing import NamedTuple

from gangyard.model.queues import Flavor, LocalQueue, StopPolicy, grant_name, shared_key
from gangyard.model.reasons import Obstacle
from gangyard.model.workloads import State, Workload, evictions_of
from gangyard_admission.core.entry import Entry, LocalKey, shared_queue_of
from gangyard_admission.core.explanations import known_reasons
from gangyard_admission.core.lasting import lasts
from gangyard_admission.core.queues import Line
from gangyard_admission.core.quota_tree import Pool, QuotaNode, Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_demand import full_size
from gangyard_admission.core.shares import share_of

_ENTRIES_PER_STEP = 50
_IN_LINE = (Obstacle.NOT_EVALUATED, Obstacle.BEHIND, Obstacle.VICTIMS, Obstacle.PODS_READY)
_NOT_PENDING = (Obstacle.DEACTIVATED, Obstacle.ADMISSION_CHECKS)


@dataclass
class Tally:
    """`parked` are the pending workloads that aren't tried until something changes."""

    pending: int = 0
    parked: int = 0
    hopeless: int = 0
    oldest: int | None = None  # Since when the longest wait lasts, of those that may end.
    obstacles: Counter[Obstacle] = field(default_factory=Counter)
    wanted: Counter[str] = field(default_factory=Counter)
    reserving: int = 0
    admitted: int = 0
    damaged: int = 0
    reserved: Counter[Pool] = field(default_factory=Counter)
    used: Counter[Pool] = field(default_factory=Counter)


class Place(NamedTuple):
    """Of a ClusterQueue or cohort. `above` is nearest first. `share` is NaN with weight 0."""

    above: tuple[str, ...]
    share: float
    quota: Usage


class Census:
    """Reads only. `place` is right only between passes, and all else at any time."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._directory = registry.directory

    @property
    def granted(self) -> int:
        return len(self._registry.holders) - len(self._registry.claims)

    @property
    def has_candidates(self) -> bool:
        registry = self._registry
        return any(queue.ready for queue in registry.agenda.active) or (
            registry.wake_times.has_due(())
        )

    def exists(self, queue: str | LocalKey) -> bool:
        """A LocalQueue, or a queue by the name that its grants have."""
        if isinstance(queue, str):
            return queue in self._directory.cluster_queues or queue in self._directory.queues
        return queue in self._directory.local_queues

    def flavors(self) -> list[Flavor]:
        return list(self._directory.flavors.values())

    def local_queues(self) -> list[LocalQueue]:
        return list(self._directory.local_queues.values())

    def cohort_names(self) -> list[str]:
        return list(self._directory.cohort_nodes)

    def place_of_queue(self, name: str) -> Place:
        return _place(self._directory.queues[name])

    def place_of_cohort(self, name: str) -> Place | None:
        node = self._directory.cohort_nodes.get(name)
        return _place(node) if node else None

    def cohort_quota(self, name: str) -> Usage:
        """Only what it adds to that of its members."""
        quotas = self._directory.cohort_nodes[name].quotas
        return {pool: quota.nominal for pool, quota in quotas.items()}

    def defers(self, cluster_queue: str, flavor: str) -> bool:
        """Without a queue, only the flavor's own word counts."""
        known, queue = (
            self._directory.flavors.get(flavor),
            self._directory.queues.get(cluster_queue),
        )
        return bool(known and (self._directory.defers(queue, [known]) if queue else known.deferred))

    def count(
        self, queues: defaultdict[str, Tally], local_queues: defaultdict[LocalKey, Tally]
    ) -> Iterator[None]:
        """The core may change between steps. Each workload counts once, as it is at its step.

        Workloads that have no queue to wait in are tallied under "".
        """
        for key in list(self._registry.by_local_queue):
            entries = list(self._registry.by_local_queue.get(key, ()))
            for start in range(0, len(entries), _ENTRIES_PER_STEP):
                self._count(
                    key, entries[start : start + _ENTRIES_PER_STEP], queues, local_queues[key]
                )
                yield

    def _count(
        self, key: LocalKey, entries: list[Entry], queues: defaultdict[str, Tally], local: Tally
    ) -> None:
        alike: defaultdict[object, list[Entry]] = defaultdict(list)
        for entry in entries:
            status, line = entry.record.status, entry.line
            if status.state is State.FINISHED:
                continue
            if status.grant and status.state is not State.PREEMPTING:
                for tally in queues[status.grant.cluster_queue], local:
                    _count_holder(tally, entry.record)
            if status.state is not State.ADMITTED:
                alike[line if line and line.head is not entry else entry].append(entry)
        target, way = self._target(key), self._directory.local_queues.get(key)
        is_offered = way is None or way.stop is StopPolicy.NONE
        for group in alike.values():
            if not (reasons := known_reasons(self._registry, group[0])):
                continue
            obstacle, size, tally = reasons[0].kind, len(group), queues[target]
            tally.obstacles[obstacle] += size
            if obstacle in _NOT_PENDING:
                continue
            # As in Kueue, a stopped LocalQueue's workloads are not pending in its ClusterQueue.
            for each in (tally, local) if is_offered else (local,):
                each.pending += size
                each.parked += size * (obstacle not in _IN_LINE)
            for resource, amount in full_size(group[0].record).items() if is_offered else ():
                tally.wanted[resource] += size * amount
            if obstacle is Obstacle.UNSUPPORTED or self._is_hopeless(group[0].line):
                tally.hopeless += size
            else:
                since = min(waiting_since(each.record, self._registry.now) for each in group)
                tally.oldest = since if tally.oldest is None else min(since, tally.oldest)

    def _target(self, key: LocalKey) -> str:
        shared = shared_queue_of(key)
        name = grant_name(shared) if shared else self._directory.target_of(key)
        return name if self.exists(name) and bool(shared) == bool(shared_key(name)) else ""

    def _is_hopeless(self, line: Line | None) -> bool:
        """As far as the scheduler, an explanation or a forecast has found out."""
        if line is None:
            return False
        if line.hopeless or self._registry.never_starts.get(line):
            return True
        return bool(line.reasons) and all(map(lasts, line.reasons))


def waiting_since(record: Workload, until: int) -> int:
    """When it was created or, if that is later, last evicted or let back into its queue."""
    status = record.status
    if not (status.attempt and (status.requeue_at or status.eviction or status.past_evictions)):
        return record.created_at
    moments = (status.requeue_at or 0, *(each.at for each in evictions_of(status)))
    return max([record.created_at, *(moment for moment in moments if moment <= until)])


def _count_holder(tally: Tally, record: Workload) -> None:
    grant = record.status.grant
    assert grant
    is_admitted = grant.admitted_at is not None
    tally.reserving += 1
    tally.admitted += is_admitted
    tally.damaged += grant.damaged_at is not None
    for part in grant.pod_sets:
        for resource, flavor in part.flavors.items():
            amount = part.usage.get(resource, 0)
            tally.reserved[flavor, resource] += amount
            tally.used[flavor, resource] += amount * is_admitted


def _place(node: QuotaNode) -> Place:
    _, *above = node.path()
    is_unweighted, share = share_of(node)
    quota = {pool: amount for pool, amount in node.total.items() if amount}
    return Place(tuple(each.name for each in above), nan if is_unweighted else share, quota)
