"""Collects changes of policy, and brings the trees and the workloads' filing up to date at once."""

from collections.abc import Generator, Iterator

from msgspec.structs import replace

from gangyard.model.queues import ClusterQueue, Cohort, LocalQueue, Namespace, Policy, SharedQueue
from gangyard.model.resources import Resources
from gangyard_admission.core import books
from gangyard_admission.core.charging import charge, discharge
from gangyard_admission.core.dialogue import PAUSE
from gangyard_admission.core.entry import Entry, LocalKey
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.reach import far_rules
from gangyard_admission.core.registry import Registry


class PolicyChanges:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._queues: set[str] = set()
        self._quotas: set[str] = set()  # ClusterQueues of which only amounts have changed.
        self._cohorts: set[str] = set()
        self._local_queues: set[LocalKey] = set()
        self._namespaces: set[str] = set()
        self._shared = False
        self._everything = False

    def __bool__(self) -> bool:
        return bool(self._reshapes_trees or self._quotas or self._local_queues or self._namespaces)

    @property
    def _reshapes_trees(self) -> bool:
        return bool(self._everything or self._shared or self._queues or self._cohorts)

    def store(self, policy: Policy, present: bool) -> None:
        registry = self._registry
        if isinstance(policy, LocalQueue):
            key = policy.namespace, policy.name
            registry.changed_queues.add(registry.directory.target_of(key) or policy.cluster_queue)
            if not present:
                registry.usage.histories.pop(key, None)
        former = registry.directory.cluster_queues.get(policy.name)
        if not registry.directory.store(policy, present):
            return
        match policy:
            case ClusterQueue() if present and former and _differ_only_in_amounts(former, policy):
                self._quotas.add(policy.name)
            case ClusterQueue():
                self._queues.add(policy.name)
            case Cohort():
                self._cohorts.add(policy.name)
            case LocalQueue():
                self._local_queues.add((policy.namespace, policy.name))
            case Namespace():
                self._namespaces.add(policy.name)
            case SharedQueue():
                self._shared = True
            case _:
                self._everything = True

    def set_trees(self, trees: tuple[str, ...]) -> None:
        if trees != self._registry.directory.trees:
            self._registry.directory.trees = trees
            self._everything = True

    def set_total(self, total: Resources) -> None:
        """Shares follow the nodes. That evicts nobody, but may let a waiting workload reclaim."""
        registry, tree = self._registry, self._registry.directory.shared
        if total != tree.total:
            tree.total = total
            tree.changed = True
            for leaf in tree.leaves:
                registry.parking.wake(leaf.lines.values())

    def settle(self) -> Generator[None, None, list[Entry]]:
        """Returns the holders whose queue may now want them gone."""
        registry = self._registry
        registry.wake_times.events += 1
        suspects = set(self._local_queues)
        suspects.update(key for key in registry.by_local_queue if key[0] in self._namespaces)
        shaken: set[Queue] = set()
        regroups = False
        if self._reshapes_trees or self._quotas:
            shaken = yield from self._update_trees()
            queues = registry.directory.queues.values()
            specs: list[ClusterQueue | SharedQueue] = [queue.spec for queue in queues]
            specs += registry.directory.layout.specs.values()
            regroups = registry.bookings.follow_policy(specs, registry.holders, registry.now)
            # A SharedQueue's strategy and default limit decide its lines and their order.
            regroups |= self._shared and registry.bookings.enabled
            registry.reconsider()
            suspects.update(registry.by_local_queue)
        registry.changed_local_queues |= self._local_queues
        for key in sorted(suspects):
            yield from self._reroute(key, regroups)
        for entry in list(registry.visitors) if self._shared else ():
            if entry.queue is None:
                registry.refile(entry)
                registry.parking.wake([entry.line] if entry.line else [])
                yield PAUSE
        holders = [
            entry
            for entry in registry.holders
            if entry.queue in shaken or entry.local_key in self._local_queues
        ]
        registry.claims_affected = registry.may_grow = registry.may_grow_to_share = True
        self._shared = self._everything = False
        self._queues, self._quotas, self._cohorts = set(), set(), set()
        self._local_queues, self._namespaces = set(), set()
        return holders

    def _update_trees(self) -> Generator[None, None, set[Queue]]:
        """Returns the queues of the families that changed."""
        registry, directory = self._registry, self._registry.directory
        shaken = self._affected()
        before = list(directory.queues.values())
        registry.agenda.end_rests()
        if self._reshapes_trees:
            self._relink()
            shaken |= self._affected()
        else:
            for name in sorted(self._quotas):
                directory.follow_quotas(name)
                yield PAUSE
        for queue in sorted(shaken, key=lambda queue: queue.name):
            registry.parking.wake(queue.lines.values())
            registry.parking.changed.add(queue.name)
            for line in queue.ready:
                line.scan = None
            yield PAUSE
        for queue in before:
            if queue.name not in directory.queues:
                registry.parking.drop_queue(queue)
        return shaken

    def _relink(self) -> None:
        """It can't pause, as `reasons` would be read from books that are half empty."""
        registry = self._registry
        holders = [(entry, books.queue_of(entry)) for entry in registry.holders]
        for entry, _ in holders:
            discharge(registry, entry)
        registry.directory.relink({queue.name for _, queue in holders})
        for entry, queue in holders:
            charge(registry, entry, queue)

    def _affected(self) -> set[Queue]:
        queues = self._registry.directory.queues.values()
        families = {
            queue.family
            for queue in queues
            if self._everything
            or queue.name in self._queues
            or queue.name in self._quotas
            or (self._shared and queue.shared)
            # A cycle of cohorts leaves its queues without a path.
            or (self._cohorts and not queue.activity.active)
            or any(node.name in self._cohorts for node in queue.path() if node is not queue)
        }
        return {queue for queue in queues if queue.family in families}

    def _reroute(self, key: LocalKey, regroups: bool) -> Iterator[None]:
        registry = self._registry
        before = registry.routes.pop(key, None)
        if key not in registry.by_local_queue:
            return
        after = registry.route(key)
        if isinstance(after, Queue) and key in self._local_queues:
            # Its weight decides who the head is.
            registry.agenda.activate(after)
        # A queue's own policy decides how its workloads are grouped into lines.
        if regroups or after != before or (isinstance(after, Queue) and after.name in self._queues):
            for entry in list(registry.by_local_queue[key]):
                if entry.queue is None:
                    registry.refile(entry)
                    yield PAUSE
        elif key[0] in self._namespaces and registry.settings.separates_tenants:
            for entry in list(registry.by_local_queue[key]):
                if entry.queue is None and any(far_rules(entry.record)):
                    registry.refile(entry)
                yield PAUSE


def _differ_only_in_amounts(one: ClusterQueue, other: ClusterQueue) -> bool:
    def without_amounts(spec: ClusterQueue) -> tuple[object, ...]:
        pools = [(g.resources, [(f.flavor, *f.quotas) for f in g.flavors]) for g in spec.groups]
        return replace(spec, groups=()), pools

    return without_amounts(one) == without_amounts(other)
