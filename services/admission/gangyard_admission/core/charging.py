"""Puts a holder and its spare pods on the books, and takes them off."""

from gangyard.model.workloads import ADMITTED, PREEMPTING, RESERVED, Grant, Owner
from gangyard_admission.core import books, grants
from gangyard_admission.core.alarms import awaits_pods, is_overdue
from gangyard_admission.core.entry import CLAIMS, HOLDS, LEAVES, NO_SPARES, Entry, Spare, Tenure
from gangyard_admission.core.queues import Queue
from gangyard_admission.core.quota_tree import Capped, Usage
from gangyard_admission.core.shared_demand import capped_grant
from gangyard_admission.core.tables import Tables


def charge(tables: Tables, entry: Entry, queue: Queue) -> None:
    """Enters a holder and its spare pods in the books, as its record says."""
    record, status = entry.record, entry.record.status
    assert status.grant
    if status.state is PREEMPTING:
        tenure = CLAIMS
        tables.claims[entry] = None
    else:
        tenure = LEAVES if entry.doomed_by or entry.told_to_stop else HOLDS
    is_elastic = grants.is_elastic(record)
    spares = _spares_of(entry, status.grant) if is_elastic else {}
    entry.spares = {key: spare for key, (spare, _) in spares.items()} if spares else NO_SPARES
    usage = grants.usage_of(record, status.grant, spares)
    if record.spec.shared_queue and not queue.shared:
        usage, spares = capped_grant(usage, spares, record, tables.directory.shared)
    _enter(tables, entry, queue, usage, tenure)
    for spare, usage in spares.values():
        _enter(tables, spare, queue, usage, LEAVES if spare.doomed_by or spare.shedding else tenure)
    if record.owner is not Owner.CLIENT and (status.state is RESERVED or awaits_pods(record)):
        tables.unready[entry] = None
    if is_elastic and status.state is ADMITTED:
        tables.elastic[entry] = None
    if status.grant.damaged_at is not None and status.state is ADMITTED:
        tables.damaged[entry] = None


def discharge(tables: Tables, entry: Entry) -> None:
    if entry.queue:
        tables.lending.holdings_changed(entry.queue, more=False)
    for holder in (entry, *entry.spares.values()):
        tables.usage.hold(holder, -1)
        tables.bookings.left(holder)
        books.strike(holder)
        tables.leaving.pop(holder, None)


def _enter(tables: Tables, holder: Entry, queue: Queue, usage: Usage, tenure: Tenure) -> None:
    # A batch has entered it already, if it assumed the grant. Equal sums may differ in their caps.
    if holder.queue and ((holder.usage, holder.tenure) != (usage, tenure) or type(usage) is Capped):
        books.strike(holder)
    if holder.queue is None:
        books.enter(holder, queue, usage, tenure)
    tables.lending.holdings_changed(queue, more=True)
    tables.usage.hold(holder, 1)
    if tenure is LEAVES:
        tables.leaving[holder] = None
        tables.parking.offers.vacancies.may_have_grown()
        if is_overdue(holder, tables.now):
            queue.family.stuck[holder] = None
            tables.claims_affected = True
    if tables.bookings.enabled:
        tables.bookings.entered(holder, tables.now)


def _spares_of(entry: Entry, grant: Grant) -> dict[tuple[str, int], tuple[Spare, Usage]]:
    record = entry.record
    spares = {}
    for pod_set, part in grants.parts_of(record, grant):
        for rank in grants.spare_ranks(pod_set, part):
            spare = entry.spares.get((part.name, rank)) or Spare(entry, part.name, rank)
            spare.set_record(record)
            spare.reserved_at = grant.reserved_at
            # Once it has more slots than it needs, only placement knows which are still in use.
            surplus = record.status.reclaimable.get(part.name) and part.count > grants.pods_wanted(
                record, pod_set
            )
            # A job picks the pods that go when it is scaled down, and would lose a victim as well.
            surplus = surplus or (
                rank >= pod_set.count + pod_set.spare and record.owner is not Owner.CLIENT
            )
            if spare.doomed_by or spare.shedding or not surplus:
                spares[part.name, rank] = spare, grants.pods_usage(part, 1)
    return spares
