"""Recounts the core's bookkeeping from the records. Tests and simulations run it."""

from collections import Counter
from copy import copy

from gangyard.errors import InvariantError
from gangyard.model.workloads import State
from gangyard_admission.core import grants
from gangyard_admission.core.entry import Entry, LocalKey, Tenure, shared_queue_of
from gangyard_admission.core.queues import Queue, Way
from gangyard_admission.core.quota_tree import Pool, QuotaNode
from gangyard_admission.core.registry import Registry


def check(registry: Registry) -> None:
    for entry in registry.entries.values():
        _check_filing(registry, entry)
    queues = registry.directory.queues.values()
    charged = {e for queue in queues for e in (*queue.holders, *queue.family.leaving)}
    holders = {e for holder in registry.holders for e in (holder, *holder.spares.values())}
    _expect(charged == holders, f"wrongly charged or not: {[e.name for e in charged ^ holders]}")
    for queue in queues:
        _check_lines(registry, queue)
    for root in {queue.family.root for queue in queues}:
        _recount(registry, root)
    parked = {line for queue in queues for line in queue.parked}
    _expect(parked == set(registry.parking.lines), "the parked lines differ from those on file")
    _expect(all(line.members for line in registry.lending.waiters), "room is kept for nobody")
    _check_bookings(registry)
    _check_shared(registry)
    waiting = Counter(
        entry.local_key
        for entry in registry.entries.values()
        if entry.record.spec.active and entry.state in (State.WAITING, State.PREEMPTING)
    )
    _expect(waiting == registry.waiting, f"{registry.waiting} wait, but a recount gives {waiting}")


def _expect(holds: bool, otherwise: str) -> None:
    if not holds:
        raise InvariantError(otherwise)


def _check_filing(registry: Registry, entry: Entry) -> None:
    record, state = entry.record, entry.state
    copies = state, entry.priority, entry.reservation.attempt
    originals = record.status.state, record.spec.priority, record.status.attempt
    _expect(copies == originals, f"{record.key} has changed without `set_record`")
    places = [place for place in (entry.line, entry.blocked, entry.queue) if place is not None]
    expected = int(state is not State.FINISHED or entry.lingers)
    _expect(len(places) == expected, f"{record.key} is {state}, and filed under {places}")
    _expect((entry.queue is None) == (entry not in registry.holders), f"{record.key} is astray")
    if entry.queue is None:
        _expect(state in (State.WAITING, State.FINISHED), f"{record.key} is {state} without quota")
        return
    grant, family = record.status.grant, entry.queue.family
    _expect(
        grant is not None and entry.usage == grants.usage_of(record, grant, entry.spares),
        f"{record.key} is charged {entry.usage}, against its grant {grant}",
    )
    claims, leaves = entry.tenure is Tenure.CLAIMS, entry.tenure is Tenure.LEAVES
    _expect(
        claims
        == (state is State.PREEMPTING)
        == (entry in registry.claims)
        == (entry in family.claims)
        and leaves == (entry in registry.leaving) == (entry in family.leaving)
        and leaves == (entry not in entry.queue.holders)
        and (leaves or state is not State.EVICTING),
        f"{record.key} is {state}, but on the books as {entry.tenure}",
    )


def _check_bookings(registry: Registry) -> None:
    bookings = registry.bookings
    carriers = {
        entry
        for entry in registry.entries.values()
        if entry.record.status.booking and entry.state is not State.PREEMPTING
    }
    _expect(carriers == {*bookings.promises, *bookings.unproven}, "a booking is not in force")
    for entry, promise in bookings.promises.items():
        _expect(promise.queue.booked is entry, f"{promise.queue.name} has two bookings")
        _expect(all(holder.queue for holder in promise.gone), f"{entry.name} awaits who has left")
        if promise.slack and not bookings.unproven:
            (recount := copy(promise)).measure_slack(
                other for other in bookings.promises.values() if other is not promise
            )
            _expect(recount.can_spare(promise.slack), f"{entry.name} has less slack than noted")
    holders = sum(1 + len(holder.spares) for holder in registry.holders)
    _expect(len(bookings.endings) == bookings.enabled * holders, "a holder's end is not on file")


def _check_shared(registry: Registry) -> None:
    indexed = Counter(e.local_key for entries in registry.waiting_in.values() for e in entries)
    due = {way: n for way, n in registry.waiting.items() if shared_queue_of(way)}
    _expect(indexed == due, "a SharedQueue miscounts those that wait")
    visitors = {entry for entries in registry.visitors_of.values() for entry in entries}
    _expect(visitors == registry.visitors.keys(), "a SharedQueue miscounts its visitors")
    for branch in registry.directory.shared.root.subtree():
        for resource, amount in branch.guarantee.items():
            below = sum(child.idle_guarantee(resource) for child in branch.below)
            idle = max(amount - branch.use(resource), below)
            _expect(idle == branch.idle_guarantee(resource), f"{branch.name}'s guarantee is off")


def _check_lines(registry: Registry, queue: Queue) -> None:
    series = [[line.place for line in lines] for lines in (queue.ready, queue.parked)]
    series += ([member.place for member in line.members] for line in queue.lines.values())
    for orders in series:
        _expect(orders == sorted(orders), f"a line of {queue.name} is out of order")
    listed = {*queue.ready, *queue.parked}
    _expect(listed == set(queue.lines.values()), f"{queue.name} has lost a line")
    if registry.usage.orders(queue):
        ways: dict[LocalKey, Way] = {}
        for line in (*queue.ready, *queue.parked):
            way = ways.setdefault(line.head.local_key, Way([], []))
            (way.parked if line.reasons else way.ready).append(line)
        _expect(ways == queue.ways, f"{queue.name} lists a line under the wrong way")
    for line in queue.lines.values():
        for member in line.members:
            known = registry.entries.get(member.record.uid) is member
            _expect(known and member.line is line, f"{member.record.key} is in the wrong line")


def _recount(registry: Registry, node: QuotaNode) -> Counter[Pool]:
    used: Counter[Pool] = Counter()
    if isinstance(node, Queue):
        for holder in node.holders:
            used.update(holder.usage)
    for child in node.children:
        for pool, amount in _recount(registry, child).items():
            used[pool] += max(0, amount - child.kept[pool])
    cached = {pool: amount for pool, amount in node.used.items() if amount}
    _expect(cached == +used, f"{node.name} is charged {cached}, but a recount gives {used}")
    return used
