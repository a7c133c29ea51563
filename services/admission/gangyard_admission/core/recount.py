"""Counts the quota in use again from the records, and puts right what differs.

Unlike `invariants`, it visits only holders, and in steps between which the core may change.
"""

from collections import Counter
from collections.abc import Iterator

from gangyard.model.fingerprints import fingerprint
from gangyard.model.workloads import State
from gangyard_admission.core import grants
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Pool, QuotaNode
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.slots import revised


class Recount:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    def repairs(self) -> Iterator[str]:
        """Each step yields what it has put right, or nothing."""
        registry = self._registry
        for entry in list(registry.holders):
            yield self._recharge(entry) if entry in registry.holders else ""
        for name in list(registry.directory.queues):
            queue = registry.directory.queues.get(name)
            yield self._add_up(queue) if queue else ""
        roots = {each.family.root: name for name, each in registry.directory.queues.items()}
        for name in roots.values():
            queue = registry.directory.queues.get(name)
            yield self._add_up_cohort(queue.family.root) if queue else ""

    def reservations(self) -> Iterator[tuple[str, bool, int | None]]:
        """Of each holder: its name in placement, whether it has nodes, and its fingerprint.

        That is None where placement may differ: it keeps the ranks that a gang has given up.
        """
        for entry in list(self._registry.holders):
            status = entry.record.status
            if not (status.grant and entry.queue):
                continue
            nodes = grants.assignment_of(status.grant)
            is_steady = status.state is State.ADMITTED and entry.state_is_durable
            is_whole = not (revised(status) or status.reclaimable or entry.spares)
            known = fingerprint(nodes, True) if nodes and is_steady and is_whole else None
            yield str(entry.reservation), any(map(any, nodes.values())), known

    def record_again(self, uid: str) -> None:
        if entry := self._registry.entries.get(uid):
            self._registry.changes[uid] = entry.record

    def _recharge(self, entry: Entry) -> str:
        record, charged = entry.record, entry.usage
        assert record.status.grant
        assert entry.queue
        if charged == (due := grants.usage_of(record, record.status.grant, entry.spares)):
            return ""
        self._registry.refile(entry)
        self._wake(entry.queue)
        return f"workload {record.key} was charged {charged}, and its grant is {due}"

    def _add_up(self, queue: Queue) -> str:
        used: Counter[Pool] = Counter()
        for holder in queue.holders:
            used.update(holder.usage)
        if not (shortfall := _shortfall(queue, used)):
            return ""
        queue.charge(shortfall)
        self._wake(queue)
        return f"queue {queue.name} lacked charges of {shortfall}"

    def _add_up_cohort(self, node: QuotaNode) -> str:
        if isinstance(node, Queue):
            return ""
        found = [self._add_up_cohort(child) for child in node.children]
        used: Counter[Pool] = Counter()
        for child in node.children:
            for pool, amount in child.used.items():
                used[pool] += max(0, amount - child.kept[pool])
        if shortfall := _shortfall(node, used):
            node.charge(shortfall)
            for queue in self._registry.directory.queues.values():
                if node in queue.path():
                    self._wake(queue)
            found.append(f"cohort {node.name} lacked charges of {shortfall}")
        return "; ".join(filter(None, found))

    def _wake(self, queue: Queue) -> None:
        registry = self._registry
        registry.changed_queues.add(queue.name)
        registry.parking.wake(queue.lines.values())
        registry.agenda.activate(queue)


def _shortfall(node: QuotaNode, used: Counter[Pool]) -> dict[Pool, int]:
    pools = sorted(used.keys() | node.used.keys())
    return {pool: gap for pool in pools if (gap := used[pool] - node.used.get(pool, 0))}
