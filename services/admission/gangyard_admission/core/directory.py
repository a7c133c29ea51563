"""The queues, cohorts and flavors that were applied, and how they connect."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from gangyard.model.queues import (
    ROOT_QUEUE,
    AdmissionCheck,
    ClusterQueue,
    Cohort,
    Flavor,
    LocalQueue,
    Namespace,
    Policy,
    SharedQueue,
    StopPolicy,
    VictimRule,
    grant_name,
    shared_key,
)
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.reports import Activity
from gangyard.model.selectors import NAMESPACE_NAME_LABEL, matches
from gangyard.model.settings import Sharing
from gangyard_admission.core.entry import LocalKey, shared_queue_of
from gangyard_admission.core.queues import Family, Queue
from gangyard_admission.core.quota_tree import QuotaNode
from gangyard_admission.core.shared_layout import BUILT_IN, SharedLayout
from gangyard_admission.core.shared_tree import SharedLeaf, SharedTree


class Directory:
    def __init__(self, sharing: Sharing) -> None:
        self.flavors: dict[str, Flavor] = {}
        self.cluster_queues: dict[str, ClusterQueue] = {}
        self.cohorts: dict[str, Cohort] = {}
        self.local_queues: dict[LocalKey, LocalQueue] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.checks: dict[str, AdmissionCheck] = {}
        self.trees: tuple[str, ...] = ()
        self.queues: dict[str, Queue] = {}
        self.cohort_nodes: dict[str, QuotaNode] = {}
        self.quota_revision = 0  # Grows whenever a queue's quota may have changed.
        self._by_target: dict[str, list[LocalKey]] | None = None
        self.shared_queues: dict[str, SharedQueue] = {}
        self.shared = SharedTree(sharing, self.flavors)
        self._relink_shared(set())

    def store(self, policy: Policy, present: bool) -> bool:
        """Adds, replaces or removes an object, and says whether that changed anything."""
        tables: dict[type, dict[Any, Any]] = {
            Flavor: self.flavors,
            ClusterQueue: self.cluster_queues,
            Cohort: self.cohorts,
            LocalQueue: self.local_queues,
            SharedQueue: self.shared_queues,
            Namespace: self.namespaces,
            AdmissionCheck: self.checks,
        }
        if isinstance(policy, ClusterQueue) and shared_key(policy.name):
            return False  # Reading a manifest refuses the name.
        table = tables[type(policy)]
        key = (policy.namespace, policy.name) if isinstance(policy, LocalQueue) else policy.name
        if isinstance(policy, LocalQueue):
            self._by_target = None
        elif isinstance(policy, SharedQueue):
            key = policy.key
        if not present:
            return table.pop(key, None) is not None
        changed: bool = table.get(key) != policy
        table[key] = policy
        return changed

    def queue(self, name: str) -> Queue:
        """Workloads may hold quota in a queue that does not exist, or not yet."""
        if name not in self.queues and shared_key(name):
            leaf = self.queues[name] = SharedLeaf(name, self.shared)
            self.layout.hang(leaf)
        elif name not in self.queues:
            self.queues[name] = Queue(name)
            self.queues[name].outside = self.shared.outside
        return self.queues[name]

    def relink(self, in_use: set[str]) -> None:
        """Rebuilds the trees, with nothing charged.

        A deleted queue that is `in_use` keeps its place, so that what it borrowed stays lent.
        """
        self.quota_revision += 1
        self._relink_shared(in_use)
        for name, queue in list(self.queues.items()):
            if not (queue.shared or name in self.cluster_queues or name in in_use):
                del self.queues[name]
        for name, spec in self.cluster_queues.items():
            self.queue(name).spec = spec
        self.cohort_nodes = {}
        for name in sorted(self.cohorts):
            self._cohort_node(name)
        families: dict[QuotaNode, Family] = {}
        for name, queue in sorted(self.queues.items()):
            if queue.shared:
                continue
            queue.reset(queue.spec.groups, queue.spec.weight)
            queue.demands.clear()
            queue.activity = next(self._faults(name), Activity())
            self._link(queue, queue.spec.parent)
            *_, root = queue.path()
            queue.family = families.setdefault(root, Family(root))
            queue.family.queues.append(queue)
            queue.family.reclaims |= queue.spec.preemption.reclaim is not VictimRule.NEVER
            queue.family.has_choices |= any(len(group.flavors) > 1 for group in queue.spec.groups)
        for root in families:
            root.add_up()

    def follow_quotas(self, name: str) -> None:
        """For a ClusterQueue of which only amounts have changed. Its tree stays charged."""
        queue = self.queues[name]
        queue.spec = self.cluster_queues[name]
        self.quota_revision += 1
        for flavor in (each for group in queue.spec.groups for each in group.flavors):
            for resource, quota in flavor.quotas.items():
                if quota != queue.quotas[flavor.flavor, resource]:
                    queue.set_quota((flavor.flavor, resource), quota)

    def _relink_shared(self, in_use: set[str]) -> None:
        specs = BUILT_IN | self.shared_queues
        specs[ROOT_QUEUE] = SharedQueue(ROOT_QUEUE, timing=specs[ROOT_QUEUE].timing)
        names = {grant_name(key) for key in specs if key != ROOT_QUEUE}
        for name in sorted(names - self.queues.keys()):
            self.queues[name] = SharedLeaf(name, self.shared)
        leaves = []
        for name, queue in sorted(self.queues.items()):
            if isinstance(queue, SharedLeaf) and (name in names or name in in_use):
                leaves.append(queue)
            elif queue.shared:
                del self.queues[name]
        self.layout = SharedLayout(self.shared, specs, leaves)

    def _cohort_node(self, name: str) -> QuotaNode:
        if name not in self.cohort_nodes:
            cohort = self.cohorts.get(name) or Cohort(name)
            node = self.cohort_nodes[name] = QuotaNode(name)
            node.reset(cohort.groups, cohort.weight)
            self._link(node, cohort.parent)
        return self.cohort_nodes[name]

    def _link(self, child: QuotaNode, parent: str) -> None:
        if parent and not self._in_cycle(parent):
            child.parent = self._cohort_node(parent)
            child.parent.children.append(child)

    def _in_cycle(self, cohort: str) -> bool:
        seen = set()
        while cohort in self.cohorts and cohort not in seen:
            seen.add(cohort)
            cohort = self.cohorts[cohort].parent
        return cohort in seen

    def _faults(self, name: str) -> Iterator[Activity]:
        def fault(cause: str, message: str) -> Activity:
            return Activity(False, cause, f"ClusterQueue {name} {message}.")

        spec = self.cluster_queues.get(name)
        if spec is None:
            yield fault("ClusterQueueDoesNotExist", "does not exist")
            return
        if spec.terminating:
            yield fault("Terminating", "is being deleted")
        if spec.stop is not StopPolicy.NONE:
            yield fault("Stopped", f"admits nothing while its stopPolicy is {spec.stop}")
        names = [quotas.flavor for group in spec.groups for quotas in group.flavors]
        if missing := [flavor for flavor in names if flavor not in self.flavors]:
            yield fault("FlavorNotFound", f"needs the missing ResourceFlavor {', '.join(missing)}")
            return
        for rule in spec.checks:
            if rule.name not in self.checks:
                yield fault("AdmissionCheckNotFound", f"needs the missing check {rule.name}")
            elif not self.checks[rule.name].active:
                yield fault("AdmissionCheckInactive", f"needs the inactive check {rule.name}")
        for flavor in map(self.flavors.__getitem__, names):
            if flavor.tree and flavor.tree not in self.trees:
                yield fault("TopologyNotFound", f"needs the missing Topology {flavor.tree}")
        if self._in_cycle(spec.parent):
            yield fault("CohortCycle", f"is in cohort {spec.parent}, whose parents form a cycle")

    def activity_if_resumed(self, name: str) -> Activity:
        return next((each for each in self._faults(name) if each.cause != "Stopped"), Activity())

    def route(self, key: LocalKey) -> Queue | Blocked:
        """The queue that a LocalQueue's workloads wait in, or what keeps them out of it."""
        namespace, name = key
        if shared := shared_queue_of(key):
            return self.layout.obstacle(namespace, shared) or self.queues[grant_name(shared)]
        local = self.local_queues.get(key)
        if local is None:
            message = f"LocalQueue {name} does not exist in namespace {namespace}."
            return Blocked(Obstacle.QUEUE_MISSING, message)
        if local.stop is not StopPolicy.NONE:
            message = f"LocalQueue {name} admits nothing while its stopPolicy is {local.stop}."
            return Blocked(Obstacle.QUEUE_STOPPED, message)
        spec = self.cluster_queues.get(local.cluster_queue)
        if spec is None:
            message = f"ClusterQueue {local.cluster_queue} of LocalQueue {name} does not exist."
            return Blocked(Obstacle.QUEUE_MISSING, message)
        queue = self.queue(spec.name)
        if not queue.activity.active:
            stopped = queue.activity.cause == "Stopped"
            kind = Obstacle.QUEUE_STOPPED if stopped else Obstacle.QUEUE_INACTIVE
            return Blocked(kind, queue.activity.message)
        if spec.namespaces is None:
            message = (
                f"ClusterQueue {spec.name} has no namespaceSelector, so it admits nobody; "
                "`namespaceSelector: {}` admits every namespace."
            )
            return Blocked(Obstacle.NAMESPACE_NOT_ALLOWED, message)
        if not matches(spec.namespaces, self.namespace_labels(namespace)):
            message = (
                f"Namespace {namespace} does not match the namespaceSelector of "
                f"ClusterQueue {spec.name}."
            )
            return Blocked(Obstacle.NAMESPACE_NOT_ALLOWED, message)
        return queue

    def namespace_labels(self, name: str) -> dict[str, str]:
        known = self.namespaces.get(name)
        return (known.labels if known else {}) | {NAMESPACE_NAME_LABEL: name}

    def local_queues_of(self, cluster_queue: str) -> Sequence[LocalKey]:
        if self._by_target is None:
            self._by_target = defaultdict(list)
            for key, local in self.local_queues.items():
                self._by_target[local.cluster_queue].append(key)
        return self._by_target.get(cluster_queue, ())

    def target_of(self, key: LocalKey) -> str:
        local = self.local_queues.get(key)
        return local.cluster_queue if local else ""

    def checks_for(self, queue: Queue, flavors: Collection[str]) -> list[str]:
        return [
            rule.name
            for rule in queue.spec.checks
            if not rule.flavors or any(flavor in flavors for flavor in rule.flavors)
        ]

    def defers(self, queue: Queue, flavors: Sequence[Flavor]) -> bool:
        """Whether a pod set on these flavors is admitted without nodes."""
        if any(flavor.deferred for flavor in flavors):
            return True
        names = self.checks_for(queue, [f.name for f in flavors]) if queue.spec.checks else ()
        return any(name in self.checks and self.checks[name].provisions for name in names)
