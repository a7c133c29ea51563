"""The other workloads that wait."""

from collections.abc import Iterable, Iterator
from heapq import nsmallest

from gangyard_admission.core.entry import Entry
from gangyard_admission.core.grants import parts_of, pods_wanted
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.registry import Registry


def first_ahead(registry: Registry, entry: Entry, queue: Queue, most: int) -> list[Entry]:
    rank = registry.usage.order_in(queue)
    own = rank(entry)
    members = (member for line in queue.lines.values() for member in line.members[:most])
    return nsmallest(most, (member for member in members if rank(member) < own), key=rank)


def rival_lines(registry: Registry, entry: Entry, queues: Iterable[Queue]) -> Iterator[Line]:
    """Those whose heads may have their turns before it."""
    assert entry.line
    own = entry.line.queue
    for queue in queues:
        for line in queue.lines.values():
            in_order = queue is own and not (own.backfills or registry.usage.orders(own))
            if line.head is not entry and not (in_order and line.place > entry.place):
                yield line


def any_may_grow(registry: Registry) -> bool:
    """Up to its share, an elastic gang of a SharedQueue grows ahead of others that wait."""
    return any(
        part.count < pods_wanted(gang.record, pod_set)
        for gang in registry.elastic
        if gang.queue and gang.queue.shared and (grant := gang.record.status.grant)
        for pod_set, part in parts_of(gang.record, grant)
    )
