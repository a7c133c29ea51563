"""Reads the whole registry for overviews, in steps between which scheduling goes on.

Each step walks a copy, so the result mixes moments that are close together. No decision reads it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from heapq import merge
from itertools import islice
from typing import NamedTuple

from gangyard.model.estimates import Basis
from gangyard.model.queues import ROOT_QUEUE, StopPolicy, shared_key
from gangyard.model.reports import Activity
from gangyard.model.resources import PODS
from gangyard.model.workloads import PodSet, State, Workload
from gangyard_admission.core.entry import Entry, LocalKey, Tenure, shared_queue_of
from gangyard_admission.core.estimates.answers import estimate_of
from gangyard_admission.core.estimates.forecast import Forecast
from gangyard_admission.core.loans import Balance, balances
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Capped, Pool, QuotaNode
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.shared_layout import BUILT_IN

_STEP = 200
_NO_FORECAST = Forecast()
# Where those that are in no line are listed.
FIRST, LAST = 0, 2**31

Steps = Iterator[None]


@dataclass(slots=True)
class Totals:
    running: int = 0
    waiting: int = 0
    never_starting: int = 0
    used: int = 0
    wanted: int = 0

    def add(self, other: "Totals") -> None:
        self.running += other.running
        self.waiting += other.waiting
        self.never_starting += other.never_starting
        self.used += other.used
        self.wanted += other.wanted


@dataclass(slots=True)
class QueueRow:
    queue: str
    parent: str
    activity: Activity | None = None
    totals: Totals = field(default_factory=Totals)
    balance: Balance = field(default_factory=Balance)
    flavors: dict[str, Balance] = field(default_factory=dict)


class Run(NamedTuple):
    """Workloads that have not started, and follow each other in a queue from `position` on.

    Those that are in no line all have the position FIRST or LAST.
    """

    queue: str
    position: int
    records: list[Workload]


@dataclass
class Census:
    """`totals` is by queue and namespace, and `queues` lists parents first.

    `visits` counts again, by Volcano queue, the workloads that have both kinds of queue.
    `routes` has each LocalQueue's target and namespace.
    """

    resource: str
    resources: set[str] = field(default_factory=set)
    totals: dict[tuple[str, str], Totals] = field(default_factory=lambda: defaultdict(Totals))
    visits: dict[str, Totals] = field(default_factory=lambda: defaultdict(Totals))
    queues: dict[str, QueueRow] = field(default_factory=dict)
    runs: list[Run] = field(default_factory=list)
    routes: set[tuple[str, str]] = field(default_factory=set)


def shared_id(key: str) -> str:
    return f"NamespaceQueue/{key}" if "/" in key else f"Queue/{key}"


def queue_id(cluster_queue: str) -> str:
    key = shared_key(cluster_queue)
    return shared_id(key) if key else f"ClusterQueue/{cluster_queue}"


def second_queue(record: Workload) -> str:
    """The Volcano queue of a workload that also has a LocalQueue, or nothing."""
    key = record.spec.shared_queue
    if key and record.spec.queue and key.rpartition("/")[0] in ("", record.namespace):
        return shared_id(key)
    return ""


def amount_per_pod(pod_set: PodSet, resource: str) -> int:
    return 1 if resource == PODS else pod_set.requests.get(resource, 0)


def amount_wanted(record: Workload, resource: str) -> int:
    return sum(each.count * amount_per_pod(each, resource) for each in record.spec.pod_sets)


class Onlooker:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def records(self) -> Iterator[Workload]:
        return (entry.record for entry in list(self._registry.entries.values()))

    def node_holders(self) -> list[Workload]:
        return [e.record for e in self._registry.holders if e.tenure is not Tenure.CLAIMS]

    def queue_of(self, record: Workload) -> str:
        entry = self._registry.entries.get(record.uid) or Entry(record)
        return queue_id(entry.queue.name) if entry.queue else self._target(entry.local_key)

    def count(self, census: Census) -> Steps:
        used: dict[tuple[str, str], int] = Counter()
        yield from self._count_holders(census, used)
        for queue in list(self._registry.directory.queues.values()):
            if queue.lines:
                yield from self._count_lines(census, queue)
        for key in list(self._registry.by_local_queue):
            yield from self._count_blocked(census, key)
        yield from self._list_cluster_queues(census, used)
        yield from self._list_shared_queues(census)
        yield from _add_up(census)

    def _target(self, key: LocalKey) -> str:
        if shared := shared_queue_of(key):
            return shared_id(shared)
        name = self._registry.directory.target_of(key)
        return name and queue_id(name)

    def _never_starts(self, entry: Entry) -> bool:
        estimate = estimate_of(self._registry, entry, _NO_FORECAST, self._registry.now)
        return estimate is not None and estimate.basis is Basis.CANNOT_START

    def _count_holders(self, census: Census, used: dict[tuple[str, str], int]) -> Steps:
        """Adds to `used`, by ClusterQueue and flavor. A preemptor waits, and its victims hold."""
        for entry in list(self._registry.holders):
            yield None
            if entry.queue is None:
                continue
            record, queue = entry.record, queue_id(entry.queue.name)
            totals, holders = Totals(), [entry, *entry.spares.values()]
            if entry.state in (State.PREEMPTING, State.RESERVED):
                totals.waiting = 1
                census.runs.append(Run(queue, FIRST, [record]))
            else:
                totals.running = 1
            if entry.tenure is Tenure.CLAIMS:
                totals.wanted, holders = amount_wanted(record, census.resource), []
            for holder in holders:
                for (flavor, resource), amount in holder.usage.items():
                    if resource == census.resource:
                        totals.used += amount
                        used[entry.queue.name, flavor] += amount
            if census.resource == PODS and holders and not totals.used and record.status.grant:
                # A ClusterQueue is charged for pods only if it has a quota of them.
                totals.used = sum(part.count for part in record.status.grant.pod_sets)
            census.totals[queue, record.namespace].add(totals)
            if second := second_queue(record):
                capped = (each.usage for each in holders if isinstance(each.usage, Capped))
                totals.used = sum(each.requests.get(census.resource, 0) for each in capped)
                census.visits[second].add(totals)

    def _count_lines(self, census: Census, queue: Queue) -> Steps:
        name, usage, copies = queue_id(queue.name), self._registry.usage, []
        for line in list(queue.lines.values()):
            if not line.members:
                continue
            copies.append(members := list(line.members))
            amount = amount_wanted(line.head.record, census.resource)
            never = self._never_starts(line.head)
            for part in _parts(members):
                ways = Counter((e.record.namespace, second_queue(e.record)) for e in part)
                for (namespace, second), count in ways.items():
                    totals = Totals(0, count, count * never, 0, count * amount)
                    _tally(census, name, namespace, second, totals)
                yield None
        order = merge(*copies, key=usage.order_in(queue))
        position = 1
        while records := [entry.record for entry in islice(order, _STEP)]:
            census.runs.append(Run(name, position, records))
            position += len(records)
            yield None

    def _count_blocked(self, census: Census, key: LocalKey) -> Steps:
        queue = self._target(key)
        for part in _parts(list(self._registry.by_local_queue.get(key, ()))):
            if blocked := [entry for entry in part if entry.blocked]:
                for entry in blocked:
                    wanted = amount_wanted(entry.record, census.resource)
                    totals = Totals(0, 1, self._never_starts(entry), 0, wanted)
                    _tally(census, queue, key[0], second_queue(entry.record), totals)
                census.runs.append(Run(queue, LAST, [entry.record for entry in blocked]))
            yield None

    def _list_cluster_queues(self, census: Census, used: dict[tuple[str, str], int]) -> Steps:
        directory = self._registry.directory
        census.routes = {
            (f"ClusterQueue/{local.cluster_queue}", local.namespace)
            for local in directory.local_queues.values()
        }
        own = (queue for queue in directory.queues.values() if not queue.shared)
        roots = [node for node in (*directory.cohort_nodes.values(), *own) if not node.parent]
        for root in sorted(roots, key=_cohorts_first):
            # A change of policy replaces nodes, so each tree is looked up and read in one step.
            nodes = directory.queues if isinstance(root, Queue) else directory.cohort_nodes
            if (current := nodes.get(root.name)) and not current.parent:
                _list_family(census, current, used)
            yield None

    def _list_shared_queues(self, census: Census) -> Steps:
        directory, resource = self._registry.directory, census.resource
        layout, tree = directory.layout, directory.shared
        in_use = any(not queue.startswith("ClusterQueue/") for queue, _ in census.totals if queue)
        if not (in_use or census.visits or layout.specs.keys() - BUILT_IN.keys()):
            return
        branches = [(key, tree.branches[key]) for key in layout.specs]
        keys = {branch: key for key, branch in branches}
        tree.refresh()
        for key, branch in sorted(branches, key=lambda each: (len(each[1].line), each[0])):
            above = next((keys[each] for each in branch.line[1:] if each in keys), "")
            row = QueueRow(shared_id(key), above and shared_id(above))
            if not layout.activities[key].active and key != ROOT_QUEUE:
                row.activity = layout.activities[key]
            share = branch.share.get(resource, 0)
            if share >= branch.wanted.get(resource, 0) and resource in branch.promised:
                share = max(share, min(branch.promised[resource], tree.total.get(resource, 0)))
            row.balance.nominal = share
            census.queues[row.queue] = row
            yield None


def _tally(census: Census, queue: str, namespace: str, second: str, totals: Totals) -> None:
    census.totals[queue, namespace].add(totals)
    if second:
        census.visits[second].add(totals)


def _parts(entries: Sequence[Entry]) -> Iterator[Sequence[Entry]]:
    return (entries[start : start + _STEP] for start in range(0, len(entries), _STEP))


def _cohorts_first(node: QuotaNode) -> tuple[bool, str]:
    return isinstance(node, Queue), node.name


def _id_of(node: QuotaNode | None) -> str:
    if node is None:
        return ""
    return f"ClusterQueue/{node.name}" if isinstance(node, Queue) else f"Cohort/{node.name}"


def _list_family(census: Census, root: QuotaNode, used: dict[tuple[str, str], int]) -> None:
    nodes, rows = [root], {}
    members: dict[Pool, list[QuotaNode]] = defaultdict(list)
    for node in nodes:
        nodes += sorted(node.children, key=_cohorts_first)
        rows[node] = row = QueueRow(_id_of(node), _id_of(node.parent))
        census.queues[row.queue] = row
        if isinstance(node, Queue) and not node.activity.active:
            row.activity = node.activity
            if node.spec.stop is not StopPolicy.NONE:
                row.activity = Activity(False, node.spec.stop, node.activity.message)
        census.resources.update(resource for _, resource in node.quotas)
        for pool in node.quotas:
            if pool[1] == census.resource:
                members[pool].append(node)
    for pool, owners in members.items():
        involved = {above for node in owners for above in node.path()}
        taken: dict[QuotaNode, int] = {
            n: used.get((n.name, pool[0]), 0) for n in owners if isinstance(n, Queue)
        }
        for node, balance in balances([n for n in nodes if n in involved], pool, taken).items():
            rows[node].flavors[pool[0]] = balance


def _add_up(census: Census) -> Steps:
    for (queue, _), totals in census.totals.items():
        if row := census.queues.get(queue):
            row.totals.add(totals)
        yield None
    for row in reversed(census.queues.values()):
        if parent := census.queues.get(row.parent):
            parent.totals.add(row.totals)
        balance = row.balance
        if row.flavors:
            balance.used = sum(each.used for each in row.flavors.values())
            balance.nominal = sum(each.nominal for each in row.flavors.values())
            balance.borrowed = sum(each.borrowed for each in row.flavors.values())
            balance.lent = sum(each.lent for each in row.flavors.values())
        elif not row.queue.startswith(("ClusterQueue/", "Cohort/")):
            balance.used = row.totals.used
            balance.borrowed = max(0, balance.used - balance.nominal) if row.parent else 0
        yield None
    # Last, as these borrow no share: their ClusterQueues pay.
    for queue, totals in census.visits.items():
        while row := census.queues.get(queue):
            row.totals.add(totals)
            row.balance.used += totals.used
            queue = row.parent
        yield None
