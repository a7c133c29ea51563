"""Files each workload where its record says that it belongs: in a line, on the books, or aside."""

from typing import Any

from msgspec.structs import replace

from gangyard.model.placement import ReservationId
from gangyard.model.queues import VictimRule
from gangyard.model.reasons import Blocked
from gangyard.model.workloads import FINISHED, PREEMPTING, WAITING, Readiness, Workload
from gangyard_admission.core import books
from gangyard_admission.core.alarms import awaits_pods
from gangyard_admission.core.charging import charge, discharge
from gangyard_admission.core.entry import HOLDS, LEAVES, NO_SPARES, Entry, Tenure
from gangyard_admission.core.lining import line_for
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.shared_demand import full_size
from gangyard_admission.core.shared_tree import SharedLeaf
from gangyard_admission.core.tables import Tables
from gangyard_admission.core.victims import rights_of

# These count as waiting, while they are active.
_UNSTARTED = (WAITING, PREEMPTING)


class Registry(Tables):
    def add(self, record: Workload) -> Entry:
        entry = self.entries[record.uid] = Entry(record)
        self.renew_lease(entry)
        self._file(entry)
        if entry.line:
            self.wake_times.arrived(entry.line.queue)
        return entry

    def remove(self, entry: Entry) -> None:
        queue, tenure = entry.queue, entry.tenure
        self._unfile(entry)
        del self.entries[entry.record.uid]
        self.changes.pop(entry.record.uid, None)
        self.may_grow |= entry in self.bookings.promises
        self.bookings.end(entry, self.now)
        self.bookings.withdrawn(self.now)
        if queue:
            self._release(entry.reservation, queue, tenure)

    def set_status(self, entry: Entry, **fields: Any) -> None:
        self.put(entry, replace(entry.record, status=replace(entry.record.status, **fields)))

    def set_readiness(self, entry: Entry, readiness: Readiness) -> None:
        """Of an admitted workload. It stays on the books, as its charge doesn't depend on this."""
        status = replace(entry.record.status, readiness=readiness)
        record = self.changes[entry.record.uid] = replace(entry.record, status=status)
        for holder in (entry, *entry.spares.values()):
            holder.set_record(record)
        self.changed_local_queues.add(entry.local_key)
        self.changed_queues.add(books.queue_of(entry).name)
        self.alarms.set(entry, self.now)
        # A claim may have been waiting for these pods to be ready.
        self.claims_affected |= bool(self.claims) and entry in self.unready
        self.unready.pop(entry, None)
        if awaits_pods(record):
            self.unready[entry] = None

    def put(self, entry: Entry, record: Workload) -> None:
        """Changes a record, which must then be made durable."""
        # A preemptor keeps its booking, to fall back on.
        if record.status.booking and record.status.state not in (WAITING, PREEMPTING):
            record = replace(record, status=replace(record.status, booking=None))
        self.refile(entry, record)
        self.changes[record.uid] = record

    def refile(self, entry: Entry, record: Workload | None = None) -> None:
        queue = entry.queue if entry in self.holders else None  # An assumed grant doesn't count.
        usage, tenure, spares = entry.usage, entry.tenure, entry.spares
        spec, reservation = entry.record.spec, entry.reservation
        self._unfile(entry)
        if record:
            entry.set_record(record)
        self._file(entry)
        if queue is None:
            return
        if entry.queue is None:
            self._release(reservation, queue, tenure)
            return
        if self.bookings.enabled and (
            (entry.usage, entry.tenure, entry.spares.keys()) != (usage, tenure, spares.keys())
            or entry.record.spec != spec
            or entry.record.status.checks
        ):
            self.bookings.freed(None, self.now)
        if gone := [spare for key, spare in spares.items() if key not in entry.spares]:
            self._freed(queue, LEAVES if any(spare.doomed_by for spare in gone) else tenure)
        elif entry.usage != usage:
            self._freed(queue, tenure)
        if entry.tenure is LEAVES and tenure is not LEAVES:
            self.wake_times.stir(queue, self.now)

    def renew_lease(self, entry: Entry) -> None:
        seconds = entry.record.spec.lease_seconds
        entry.lease_ends = self.now + 1000 * seconds if seconds and self.alarms.in_service else None

    def enter_service(self) -> None:
        """Before the first sync no lease is renewed and no gang repaired, so neither is timed."""
        self.alarms.in_service = True
        for entry in self.holders:
            self.renew_lease(entry)
            self.alarms.set(entry, self.now)

    def set_hopeless(self, line: Line, hopeless: bool) -> None:
        """What can never start is no demand, or it would shrink other queues' shares."""
        if line.hopeless is hopeless or not isinstance(leaf := line.queue, SharedLeaf):
            return
        line.hopeless = hopeless
        if hopeless:
            self.hopeless[line] = None
        else:
            del self.hopeless[line]
        for entry in line.members:
            self._set_demand(entry, leaf)
        self._rights_changed()

    def reconsider(self) -> None:
        """The nodes or the policy have changed, and with them who could ever start."""
        self.bookings.doubt()
        self.never_starts.clear()
        for line in list(self.hopeless):
            self.set_hopeless(line, False)
            self.parking.wake([line])
        if self.lending.waiters:
            self.lending.doubt()
            self._rights_changed()

    def forget(self, line: Line) -> None:
        """Its last member has left."""
        self.parking.forget(line)
        self.stop_keeping_room(line)
        self.set_hopeless(line, False)
        self.bookings.forget(line, self.now)
        self.never_starts.pop(line, None)

    def stop_keeping_room(self, line: Line) -> None:
        if self.lending.drop(line):
            self._rights_changed()

    def _rights_changed(self) -> None:
        self.parking.shares_changed(self.now)
        self.may_grow = True

    def _set_demand(self, entry: Entry, leaf: SharedLeaf) -> None:
        if entry.wants:
            leaf.tree.demand(*entry.wants, -1)
        entry.wants = leaf, {} if entry.line and entry.line.hopeless else full_size(entry.record)
        leaf.tree.demand(*entry.wants, 1)

    def _release(self, reservation: ReservationId, queue: Queue, tenure: Tenure | None) -> None:
        if self.bookings.enabled:
            self.bookings.freed(reservation, self.now)
        self.outbox.releases.append(reservation)
        self._freed(queue, tenure)

    def _freed(self, queue: Queue, tenure: Tenure | None) -> None:
        self.wake_times.freed(queue, self.now, by_eviction=tenure is not HOLDS)
        self.claims_affected = self.may_grow = self.may_grow_to_share = True
        self.parking.quota_freed(self.now, by_eviction=tenure is not HOLDS)
        # A capability may be all that holds up a resting head, and any family can free that.
        for resting in list(self.agenda.rests) if self.visitors else ():
            if (line := self.agenda.first_line(resting)) and line.head in self.visitors:
                self.agenda.activate(resting)
        self._touch(queue)
        if tenure is LEAVES:
            self.resume_if_settled(queue)

    def resume_if_settled(self, queue: Queue) -> None:
        family = queue.family
        unsettled = (*family.claims, *(family.leaving if queue.strict else ()))
        if not any(entry.queue is queue for entry in unsettled):
            self.agenda.resume(queue)

    def _touch(self, queue: Queue) -> None:
        queue.family.progress += 1
        self.agenda.activate(queue)

    def _file(self, entry: Entry) -> None:
        record, key = entry.record, entry.local_key
        state, grant = entry.state, record.status.grant
        self.changed_local_queues.add(key)
        self.alarms.set(entry, self.now)
        if state is not FINISHED:
            self.by_local_queue.setdefault(key, {})[entry] = None
        if state in _UNSTARTED and record.spec.active:
            self.waiting[key] = self.waiting.get(key, 0) + 1
        if state is WAITING:
            self._file_waiting(entry)
        elif grant and (state is not FINISHED or entry.lingers):
            self.holders[entry] = None
            entry.reserved_at = grant.reserved_at
            charge(self, entry, self.directory.queue(grant.cluster_queue))
            self.changed_queues.add(grant.cluster_queue)
        if state is FINISHED or not record.spec.active:
            self.bookings.withdrawn(self.now)
        if record.status.booking or entry in self.bookings:
            self.may_grow = True
            self.bookings.refiled(entry, self.now)
        if entry.queue is None:
            entry.doomed_by, entry.spares = None, NO_SPARES
        if record.spec.shared_queue or (entry.queue and entry.queue.shared):
            self._file_shared(entry)
        elif entry.queue:
            self.parking.shares_changed(self.now)
        if self.lending.waiters:
            self._rights_changed()

    def _file_shared(self, entry: Entry) -> None:
        queue = entry.queue or (entry.line.queue if entry.line else None)
        key = entry.record.spec.shared_queue
        self.directory.shared.touch(key)
        self.parking.shares_changed(self.now)
        if entry.state in _UNSTARTED and entry.record.spec.active and not entry.record.spec.queue:
            self.waiting_in.setdefault(key, {})[entry] = None
        if isinstance(queue, SharedLeaf):
            self._set_demand(entry, queue)
            self.may_grow_to_share |= entry in self.elastic
        elif entry.record.spec.queue and entry.state is not FINISHED:
            self.visitors[entry] = self.visitors_of.setdefault(key, {})[entry] = None

    def _unfile_shared(self, entry: Entry) -> None:
        key = entry.record.spec.shared_queue
        self.directory.shared.touch(key)
        self.parking.shares_changed(self.now)
        self.visitors.pop(entry, None)
        for table in (self.visitors_of, self.waiting_in):
            if (entries := table.get(key)) is not None:
                entries.pop(entry, None)
                if not entries:
                    del table[key]
        if entry.wants:
            (leaf, amounts), entry.wants = entry.wants, None
            leaf.tree.demand(leaf, amounts, -1)
            leaf.tree.touch(leaf.key)
            # Its demand may be all that kept others from their share.
            self.may_grow = True

    def _file_waiting(self, entry: Entry) -> None:
        if isinstance(line := line_for(self, entry), Blocked):
            entry.blocked = line
            return
        route = line.queue
        route.join(entry, line)
        if line.head is entry:
            self._touch(route)
            if line.reasons:
                self._follow_new_head(line)

    def _follow_new_head(self, parked: Line) -> None:
        """It is older or of higher priority than the last, which may give it victims."""
        queue = parked.queue
        rights = rights_of(parked.head.record, queue)
        if rights and (queue.spares or rights.within_queue is VictimRule.LOWER_OR_NEWER):
            self.parking.wake([parked])
        if parked.reasons and self.bookings.enabled:
            self.bookings.contested[queue] = None
            self.parking.standing_changed(self.now, freed=False)

    def _unfile(self, entry: Entry) -> None:
        key = entry.local_key
        self.changed_local_queues.add(key)
        if (members := self.by_local_queue.get(key)) is not None:
            members.pop(entry, None)
            if not members:
                del self.by_local_queue[key]
                self.routes.pop(key, None)
        if entry.state in _UNSTARTED and entry.record.spec.active:
            self.waiting[key] -= 1
            if not self.waiting[key]:
                del self.waiting[key]
        entry.blocked = None
        if self.lending.waiters:
            self._rights_changed()
        if entry.wants or entry.record.spec.shared_queue:
            self._unfile_shared(entry)
        if line := entry.line:
            if line.head is entry:
                self._touch(line.queue)
            line.queue.leave(entry, line)
            if not line.members:
                self.forget(line)
        if entry.queue and entry in self.holders:
            self.changed_queues.add(entry.queue.name)
            discharge(self, entry)
            # A claim may have been waiting for these pods to be ready.
            self.claims_affected |= bool(self.claims) and entry in self.unready
            for table in (self.holders, self.claims, self.elastic, self.damaged, self.unready):
                table.pop(entry, None)
