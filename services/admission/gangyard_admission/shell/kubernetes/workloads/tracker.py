"""Follows Workload objects, and tells the core what others have written in them."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.kube.client import Kube
from gangyard.kube.conditions import Conditions, milliseconds
from gangyard.kube.containment import contained
from gangyard.kube.events import Events
from gangyard.kube.labels import TRACE_ANNOTATION
from gangyard.manifests import ObjectRef
from gangyard.manifests.metadata import ENDLESS_ANNOTATION, NOT_ENDLESS
from gangyard.model.workloads import (
    Outcome,
    Owner,
    Readiness,
    Result,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
    is_adopted,
)
from gangyard.runtime.clock import now_ms
from gangyard.runtime.telemetry import begin_trace
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.collection import Collection, Key
from gangyard_admission.shell.kubernetes.queues.catalog import DEFAULTS_KINDS, Catalog
from gangyard_admission.shell.kubernetes.tending import WorkloadsByJob
from gangyard_admission.shell.kubernetes.workloads import reading
from gangyard_admission.shell.kubernetes.workloads.announcements import announce
from gangyard_admission.shell.kubernetes.workloads.grants import holds_quota, shows_grant
from gangyard_admission.shell.kubernetes.workloads.limits import with_owners_limit
from gangyard_admission.shell.kubernetes.workloads.owners import Owners
from gangyard_admission.shell.kubernetes.workloads.record import Record, read_record
from gangyard_admission.shell.kubernetes.workloads.stored import WORKLOAD, StoredWorkload
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.published import Published

# In place of a revision of the defaults, for a holder that was read as before a restart.
_FORMER_SETTINGS = -1


class Tracker:
    """`listeners` hear of each change to a workload's object or to its durable record.

    A Workload is a job's only if the job's kind is registered in `owners`.
    """

    def __init__(
        self, kube: Kube, engine: Engine, published: Published, catalog: Catalog, events: Events
    ) -> None:
        self.collection = Collection(kube, WORKLOAD, StoredWorkload, self._on_change)
        self.listeners: list[Callable[[Tracked], None]] = []
        # These hear of a new `waiting_kind`, which the watch may overtake.
        self.reason_listeners: list[Callable[[Tracked], None]] = []
        self.owners = Owners()
        self._engine, self._core = engine, engine.core
        self._published = published
        self._catalog = catalog
        self._events = events
        self._by_uid: dict[str, Tracked] = {}
        self._by_owner: dict[str, dict[str, None]] = {}
        self._by_job: WorkloadsByJob[str] = WorkloadsByJob()
        self._heard: list[Tracked] = []
        catalog.listen(DEFAULTS_KINDS, self._on_defaults)

    def __iter__(self) -> Iterator[Tracked]:
        return iter(self._by_uid.values())

    def get(self, uid: str) -> Tracked | None:
        return self._by_uid.get(uid)

    def named(self, key: Key) -> Tracked | None:
        stored = self.collection.get(*key)
        return self._by_uid.get(stored.metadata.uid) if stored else None

    def owned_by(self, owner_uid: str, namespace: str = "") -> list[Tracked]:
        """The Workloads that name this object as any of their owners, or whose job it is.

        Give the owner's `namespace`: a Workload of another can name it all the same.
        """
        named = filter(None, map(self.get, self._by_owner.get(owner_uid, ())))
        owned = dict.fromkeys((*named, *self._by_job.get(owner_uid, ())))
        return [each for each in owned if namespace in ("", each.durable.namespace)]

    def tell(self, tracked: Tracked, event: Callable[[], None]) -> None:
        """Until the core has decided on `event`, a write might undo what another has written."""
        tracked.unheard += 1

        def deliver() -> None:
            with contained(WORKLOAD.kind, tracked.durable.key):
                event()
            self._heard.append(tracked)

        self._engine.post(deliver)

    def tell_finished(self, tracked: Tracked, result: Result, message: str) -> None:
        self.tell(
            tracked, partial(self._core.finish, tracked.uid, Outcome(result, now_ms(), message))
        )

    async def delete(self, tracked: Tracked) -> None:
        if tracked.stored.metadata.deletion_timestamp is None:
            await self.collection.delete(tracked.stored.key, tracked.uid)

    def take_heard(self) -> list[Tracked]:
        """Call after a pass."""
        heard, self._heard = self._heard, []
        for tracked in heard:
            tracked.unheard -= 1
        return heard

    def tell_recorded(self, workload: Workload) -> None:
        self._engine.post(partial(self._core.recorded, workload))
        if workload.status.outcome:
            self._engine.post(partial(self._core.delete, workload.uid))

    def landed(self, tracked: Tracked, serial: int, reply: bytes | None = None) -> None:
        """A decision is durable: `reply` answered its write, or it needed none."""
        self._confirm(tracked, serial)
        before = tracked.stored
        if reply:
            self.collection.observe(reply)
        if tracked.stored is before and not tracked.gone:
            self._review(tracked, before.conditions())

    def _on_change(self, old: StoredWorkload | None, new: StoredWorkload | None) -> None:
        self._index_owners(old, new)
        if new is None:
            assert old is not None
            if known := self._by_uid.pop(old.metadata.uid, None):
                self._forget(known)
            return
        conditions = new.conditions()
        if tracked := self._by_uid.get(new.metadata.uid):
            tracked.stored = new
            if tracked.sent:
                with suppress(InvalidInputError):
                    record = read_record(conditions)
                    if record and record.epoch == self._engine.epoch:
                        tracked.waiting_kind = record.waiting
                        self._confirm(tracked, record.serial)
        else:
            tracked = self._by_uid[new.metadata.uid] = self._meet(new, conditions)
            self._index_job(tracked)
        tracked.evictions = new.status.get("schedulingStats", {}).get(
            "evictions", tracked.evictions
        )
        self._review(tracked, conditions)

    def _index_owners(self, old: StoredWorkload | None, new: StoredWorkload | None) -> None:
        if old and new and old.metadata.owner_references == new.metadata.owner_references:
            return
        if old:
            for owner in {each["uid"] for each in old.metadata.owner_references}:
                del self._by_owner[owner][old.metadata.uid]
                if not self._by_owner[owner]:
                    del self._by_owner[owner]
        if new:
            for each in new.metadata.owner_references:
                self._by_owner.setdefault(each["uid"], {})[new.metadata.uid] = None

    def _index_job(self, tracked: Tracked) -> None:
        if tracked.job and tracked.job.uid:
            self._by_job.follow(tracked.job.uid, tracked)

    def _on_defaults(self, ref: ObjectRef) -> None:
        for tracked in self._by_uid.values():
            workload = tracked.durable
            if ref.namespace in ("", workload.namespace) and not workload.status.outcome:
                self._review_spec(tracked)

    def _meet(self, stored: StoredWorkload, conditions: Conditions) -> Tracked:
        metadata = stored.metadata
        job, job_kind = self.owners.job_of(stored)
        owner = Owner.JOB if job else stored.owner
        spec = granted = self._read_spec(stored, owner)
        record, status = self._read_status(stored, conditions, spec)
        if job and not record and (queued_at := self.owners.queued_at(job)):
            status = replace(status, queued_at=queued_at)
        revision = self._catalog.defaults_revision
        if status.grant and holds_quota(status):
            if record:
                spec = reading.with_granted_health(stored, spec, record, self._catalog.defaults)
                revision = revision if spec is granted else _FORMER_SETTINGS
                spec = with_owners_limit(spec, stored, owner)
            granted = reading.granted_spec(stored, spec, status.grant, record)
        if not status.outcome and (outcome := reading.read_outcome(conditions)):
            status = replace(status, state=State.FINISHED, outcome=outcome)
        trace = record.trace if record else metadata.annotations.get(TRACE_ANNOTATION, "")
        if not (record or owner is Owner.CLIENT):
            trace = begin_trace("/".join(stored.key), trace)
        workload = Workload(
            metadata.uid,
            *stored.key,
            granted,
            created_at=milliseconds(metadata.creation_timestamp),
            # Timestamps count seconds. Until its first write, its version tells when it came.
            sequence=record.sequence if record else int(metadata.resource_version),
            labels=stored.all_labels(),
            owner=owner,
            trace=trace,
            status=status,
        )
        inherited = record is None or is_adopted(status)
        tracked = Tracked(stored, workload, job, inherited, spec, stored, revision)
        tracked.job_kind = job_kind
        tracked.waiting_kind = record.waiting if record else ""
        self._published.publish(workload, is_news=self.collection.synced.is_set())
        if status.outcome:
            return tracked
        # A deadline that passed while nobody watched must not be held against it unseen.
        current = replace(workload, status=self._caught_up(tracked, conditions, status))
        if current != workload:
            tracked.unwritten, tracked.serial = current, 1
        self.tell(tracked, partial(self._core.add, current))
        if granted != spec:
            self.tell(tracked, partial(self._core.update, workload.uid, spec, workload.labels))
        return tracked

    def _read_spec(self, stored: StoredWorkload, owner: Owner) -> WorkloadSpec:
        given = reading.read_spec(stored.body(), self._catalog.defaults)
        spec = with_owners_limit(given, stored, owner)
        if given.endless and not spec.endless:
            message = f"{ENDLESS_ANNOTATION} {NOT_ENDLESS}"
            self._events.warn(stored.subject, "IgnoredAnnotation", message)
        return spec

    def _caught_up(
        self, tracked: Tracked, conditions: Conditions, status: WorkloadStatus
    ) -> WorkloadStatus:
        job, stored = tracked.job, tracked.stored
        outcome, ready = (
            self.owners.news(job, stored) if job else (None, conditions.holds("PodsReady"))
        )
        if outcome:
            # The job's clock may be behind ours.
            began = (status.grant.admitted_at or status.grant.reserved_at) if status.grant else 0
            outcome = replace(outcome, at=max(outcome.at, began))
            return replace(status, state=State.FINISHED, outcome=outcome)
        if ready and status.state is State.ADMITTED and not _is_ready(status):
            return replace(status, readiness=Readiness(True, now_ms()))
        return status

    def _read_status(
        self, stored: StoredWorkload, conditions: Conditions, spec: WorkloadSpec
    ) -> tuple[Record | None, WorkloadStatus]:
        try:
            if record := read_record(conditions):
                return record, reading.recorded_status(stored, record)
        except InvalidInputError as error:
            message = f"{error}; its state is taken from the rest of its status"
            self._events.warn(stored.subject, "UnreadableRecord", message)
        try:
            return None, reading.inherited_status(stored, spec, self._core.settings)
        except InvalidInputError as error:
            message = f"status.admission: {error}; it is queued afresh"
            self._events.warn(stored.subject, "UnreadableAdmission", message)
            return None, WorkloadStatus()

    def _forget(self, tracked: Tracked) -> None:
        tracked.gone = True
        self._index_job(tracked)
        tracked.settle(tracked.serial)
        self._published.retract(tracked.durable)
        self._engine.post(partial(self._core.delete, tracked.uid))
        self._notify(tracked)

    def _confirm(self, tracked: Tracked, serial: int) -> None:
        workload = tracked.sent.get(serial)
        if workload is None:
            return
        before, tracked.durable = tracked.durable, workload
        tracked.inherited &= workload.status.attempt == before.status.attempt
        tracked.settle(serial)
        if workload != before:
            self._published.publish(workload)
            announce(self._events, tracked.stored.subject, before, workload)
        self.tell_recorded(workload)

    def _review(self, tracked: Tracked, conditions: Conditions) -> None:
        """Compares the object with what we last wrote, so it is safe to repeat."""
        if not tracked.durable.status.outcome:
            if outcome := reading.read_outcome(conditions):
                self._finish(tracked, outcome)
            else:
                self._review_spec(tracked)
                self._review_status(tracked, conditions)
        if tracked.durable.status.outcome:
            tracked.spec_source = tracked.stored  # Lets go of an earlier version.
        self._notify(tracked)

    def _finish(self, tracked: Tracked, outcome: Outcome) -> None:
        status = replace(tracked.durable.status, state=State.FINISHED, outcome=outcome)
        tracked.durable = replace(tracked.durable, status=status)
        tracked.settle(tracked.serial)
        self._published.publish(tracked.durable)
        self.tell(tracked, partial(self._core.finish, tracked.uid, outcome))

    def _review_spec(self, tracked: Tracked) -> None:
        stored, source, before = tracked.stored, tracked.spec_source, tracked.spec
        now, then = stored.metadata, source.metadata
        state = (tracked.unwritten or tracked.durable).status.state
        # Its next attempt may begin in the pass that ends this one, and needs today's settings.
        leaves = state is State.EVICTING and tracked.defaults_revision == _FORMER_SETTINGS
        waits = leaves or state is State.WAITING
        tracked.spec_source = stored
        edited = now.generation != then.generation or now.annotations != then.annotations
        if edited or (waits and tracked.defaults_revision != self._catalog.defaults_revision):
            tracked.spec = self._read_spec(stored, tracked.durable.owner)
            if waits:
                tracked.defaults_revision = self._catalog.defaults_revision
            elif _pod_sets(stored) == _pod_sets(source):
                # A LimitRange that came after its grant is no reason to evict it.
                tracked.spec = replace(tracked.spec, pod_sets=before.pod_sets)
        remarked = (now.labels, now.annotations) != (then.labels, then.annotations)
        if tracked.spec != before or (remarked and stored.all_labels() != source.all_labels()):
            labels, toggled = stored.all_labels(), tracked.spec.active != before.active
            self.tell(tracked, partial(self._update, tracked.uid, tracked.spec, labels, toggled))

    def _update(self, uid: str, spec: WorkloadSpec, labels: dict[str, str], toggled: bool) -> None:
        if not toggled and (current := self._core.get(uid)):
            # The core may have deactivated it, and the object does not say so yet.
            spec = replace(spec, active=current.spec.active)
        self._core.update(uid, spec, labels)

    def _review_status(self, tracked: Tracked, conditions: Conditions) -> None:
        uid, status, core = tracked.uid, tracked.durable.status, self._core
        by_others = tracked.durable.owner is not Owner.JOB
        if by_others and (counts := reading.read_reclaimable(tracked.stored)) != status.reclaimable:
            self.tell(tracked, partial(core.set_reclaimable, uid, counts))
        if not shows_grant(status):
            return
        if not conditions.holds("QuotaReserved"):
            self.tell(tracked, partial(core.released, uid, status.attempt))
            return
        if answers := reading.new_answers(tracked.stored, status.checks):
            self.tell_attempt(tracked, partial(core.set_checks, uid, answers))
        if by_others and "PodsReady" in conditions:
            self.tell_readiness(tracked, conditions.holds("PodsReady"))

    def tell_attempt(self, tracked: Tracked, event: Callable[[], None]) -> None:
        """For news of the durable attempt, which must not be taken for news of a later one."""
        attempt = tracked.durable.status.attempt

        def if_current() -> None:
            current = self._core.get(tracked.uid)
            if current and current.status.attempt == attempt:
                event()

        self.tell(tracked, if_current)

    def tell_readiness(self, tracked: Tracked, ready: bool) -> None:
        status = tracked.durable.status
        if status.state is State.ADMITTED and ready != _is_ready(status):
            self.tell_attempt(tracked, partial(self._core.set_pods_ready, tracked.uid, ready))

    def _notify(self, tracked: Tracked) -> None:
        guard = contained(WORKLOAD.kind, tracked.durable.key)
        for listener in self.listeners:
            with guard:
                listener(tracked)


def _pod_sets(stored: StoredWorkload) -> object:
    return stored.body()["spec"].get("podSets"), stored.elastic


def _is_ready(status: WorkloadStatus) -> bool:
    return status.readiness is not None and status.readiness.ready
