"""The order of a Backfill queue: small and short workloads may overtake, for a bounded time."""

from gangyard.model.limits import limit_ms
from gangyard.model.resources import counts_accelerators
from gangyard.model.workloads import Workload
from gangyard_admission.core.entry import Entry, Order
from gangyard_admission.core.queues import Queue

HOUR_MS = 3_600_000
MAX_HANDICAP_MS = 7 * 24 * HOUR_MS
_UNLIMITED_MS = 24 * HOUR_MS
# Several pods with more accelerators than a common node has are a gang, whatever the nodes are.
_NODE_SIZE = 8
_GANG_DIVISOR = 32


def limit_in(record: Workload, queue: Queue) -> int | None:
    return limit_ms(record, queue.spec.timing.default_limit_seconds)


def place_in(entry: Entry, queue: Queue) -> Order:
    if not queue.backfills:
        return entry.order
    priority, queued_at, sequence, uid = entry.order
    handicap = handicap_ms(entry.record, limit_in(entry.record, queue))
    return priority, queued_at + handicap, sequence, uid


def handicap_ms(record: Workload, limit: int | None) -> int:
    """A gang gets almost none: it waits long enough for its nodes to drain."""
    pods = accelerators = 0
    for pod_set in record.spec.pod_sets:
        # What it insists on counts, or a large maximum would buy a better place.
        count = pod_set.count if pod_set.min_count is None else pod_set.min_count
        pods += count
        for name in filter(counts_accelerators, pod_set.requests):
            accelerators += count * pod_set.requests[name]
    size, length = accelerators or pods or 1, _UNLIMITED_MS if limit is None else limit
    is_gang = pods > 1 and size > _NODE_SIZE
    return min(MAX_HANDICAP_MS, length // _GANG_DIVISOR if is_gang else length * size // 2)
