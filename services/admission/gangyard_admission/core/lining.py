"""Which line a waiting workload stands in, or what keeps it out of all lines."""

from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.workloads import Workload
from gangyard_admission.core.backfill_order import limit_in, place_in
from gangyard_admission.core.demand import identity_of, shape_of
from gangyard_admission.core.entry import Entry
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.reach import overreach
from gangyard_admission.core.tables import Tables
from gangyard_admission.core.victims import NO_PREEMPTION, rights_of


def line_for(tables: Tables, entry: Entry) -> Line | Blocked:
    """Where a waiting workload belongs; the line may be new. Also sets its place."""
    route = _own_obstacle(entry.record, tables.now) or tables.route(entry.local_key)
    if tables.settings.separates_tenants and isinstance(route, Queue):
        route = overreach(entry.record, tables.directory) or route
    visits = entry.record.spec.shared_queue if entry.record.spec.queue else ""
    if visits and isinstance(route, Queue):
        obstacle = tables.directory.layout.obstacle(entry.record.namespace, visits)
        route = obstacle if obstacle and obstacle.kind is not Obstacle.QUEUE_MISSING else route
    if isinstance(route, Blocked):
        return route
    entry.place = place_in(entry, route)
    shape, rights = shape_of(entry.record), rights_of(entry.record, route)
    key = (
        shape,
        rights is None,
        entry.priority if rights not in (None, NO_PREEMPTION) else None,
        entry.local_key if tables.usage.orders(route) else None,
        identity_of(entry.record) if entry.personal else None,
        visits,
        _timing_of(entry, route) if tables.bookings.enabled else None,
    )
    return route.lines.get(key) or Line(route, key, shape)


def _timing_of(entry: Entry, queue: Queue) -> tuple[object, ...]:
    """All that a booking can tell workloads of one shape apart by."""
    record = entry.record
    alone = record.uid if record.status.booking else ""
    return limit_in(record, queue), entry.priority, record.spec.interruptible, alone


def _own_obstacle(record: Workload, now: int) -> Blocked | None:
    status = record.status
    if not record.spec.active:
        cause = status.eviction.message if status.eviction and status.eviction.deactivation else ""
        remedy = "It is not active; setting spec.active to true queues it again."
        return Blocked(Obstacle.DEACTIVATED, f"{cause} {remedy}".strip())
    if record.spec.unsupported:
        names = "; ".join(record.spec.unsupported)
        return Blocked(
            Obstacle.UNSUPPORTED, f"It can't start, as this is invalid or not supported: {names}."
        )
    if status.requeue_at and status.requeue_at > now:
        evicted_at = status.eviction.at if status.eviction else now
        seconds = round((status.requeue_at - evicted_at) / 1000)
        cause = status.eviction.message if status.eviction else ""
        message = f"{cause} It returns to its queue {seconds} s after that eviction."
        return Blocked(Obstacle.BACKOFF, message.strip())
    return None
