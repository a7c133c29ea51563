"""The workloads by name, as of the latest turn. Finished ones live only here, not in the core."""

import hashlib
import uuid
from collections import defaultdict
from collections.abc import Iterable

import msgspec

from gangyard.manifests import ObjectRef
from gangyard.model.workloads import Submission, Workload, WorkloadSpec
from gangyard.runtime.clock import now_ms
from gangyard.runtime.telemetry import begin_trace
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.embedded.journal import Journal
from gangyard_admission.shell.embedded.store import Record
from gangyard_admission.shell.retention import Retention
from gangyard_admission.shell.waiting_room import WaitingRoom

_canonical = msgspec.json.Encoder(order="sorted").encode


def digest(request: object) -> str:
    """Recognises a repeated request, whatever has since become of the workload or its class."""
    return hashlib.blake2b(_canonical(request), digest_size=12).hexdigest()


def origin(ref: ObjectRef, name: str) -> str:
    """What the request of the object's workload with this name starts with.

    A Job is one with the Workload of its name, so neither has a mark.
    """
    return "" if ref.kind in ("Workload", "Job") and name == ref.name else _mark(ref)


def _mark(ref: ObjectRef) -> str:
    return f"{ref.kind}/{ref.name} "


def origin_of(record: Record) -> str:
    return record.request[: record.request.rfind(" ") + 1]


class Workloads:
    """Use it only inside a turn. Each change goes to the core, and is staged in the journal."""

    def __init__(self, core: AdmissionCore, journal: Journal) -> None:
        self._core = core
        self._journal = journal
        self._records: dict[str, Record] = {}
        self.room = WaitingRoom(core.settings.max_waiting_per_namespace)
        self._retention = Retention(core.settings)
        self._made_from: dict[tuple[str, str], set[str]] = defaultdict(set)  # Names, by origin.
        self._sequence = 0

    def restore(self, records: Iterable[Record]) -> None:
        for record in records:
            workload = record.workload
            self._file(workload.key, record)
            self._retention.note(workload.key, workload)
            self._note_origin(record)
            self._sequence = max(self._sequence, workload.sequence)
            if not workload.status.outcome:
                self._core.add(workload)

    def get(self, namespace: str, name: str) -> Record | None:
        record = self._records.get(f"{namespace}/{name}")
        if record and (latest := self._core.get(record.workload.uid)):
            return Record(latest, record.request)
        return record

    def made_from(self, ref: ObjectRef) -> list[Workload]:
        """The workloads of an applied object."""
        marked = self._made_from.get((ref.namespace, _mark(ref)))
        names = None if ref.kind == "Workload" and self.get(ref.namespace, ref.name) else marked
        records = filter(None, (self.get(ref.namespace, n) for n in sorted(names or [ref.name])))
        return [
            record.workload
            for record in records
            if ref.kind == "Workload" or origin_of(record) == origin(ref, record.workload.name)
        ]

    def create(
        self, submission: Submission, spec: WorkloadSpec, request: str, traceparent: str = ""
    ) -> Workload:
        self._sequence += 1
        key = f"{submission.namespace}/{submission.name}"
        workload = Workload(
            uid=str(uuid.uuid4()),
            namespace=submission.namespace,
            name=submission.name,
            spec=spec,
            created_at=now_ms(),
            sequence=self._sequence,
            labels=submission.labels,
            trace=begin_trace(key, traceparent),
        )
        self._put(key, Record(workload, request))
        self._core.add(workload)
        return workload

    def update(
        self, workload: Workload, spec: WorkloadSpec, labels: dict[str, str], request: str
    ) -> None:
        self._core.update(workload.uid, spec, labels)
        workload = self._core.get(workload.uid) or workload
        self._put(workload.key, Record(workload, request))
        self._retention.note(workload.key, workload)

    def delete(self, workload: Workload) -> None:
        self._core.delete(workload.uid)
        self._drop(workload.key)

    def expired(self, now: int, most: int) -> list[Workload]:
        """Safe outside a turn too."""
        return [self._records[key].workload for key in self._retention.expired(now, most)]

    def take(self, changes: Iterable[Workload]) -> list[Workload]:
        """Stages and returns the core's changes, but for those of deleted workloads."""
        staged, taken = self._journal.staged, {}
        for workload in changes:
            record = self._records.get(key := workload.key)
            if record and record.workload.uid == workload.uid:
                taken[workload.uid] = record = Record(workload, record.request)
                self._file(key, record)
                self._retention.note(key, workload)
        if taken:
            # A workload that is admitted at once is written once.
            staged.records = [each for each in staged.records if each.workload.uid not in taken]
            staged.records += taken.values()
        for key in self._retention.surplus():
            self._drop(key)
        return [record.workload for record in taken.values()]

    def _put(self, key: str, record: Record) -> None:
        """For a new request."""
        self._file(key, record)
        self._note_origin(record)
        self._journal.staged.records.append(record)

    def _file(self, key: str, record: Record) -> None:
        self._records[key] = record
        self.room.note(record.workload)

    def _note_origin(self, record: Record) -> None:
        if mark := origin_of(record):
            self._made_from[record.workload.namespace, mark].add(record.workload.name)

    def _drop(self, key: str) -> None:
        record = self._records.pop(key)
        self._retention.forget(key)
        self.room.note(record.workload, gone=True)
        self._journal.staged.records.append(Record(record.workload, record.request, deleted=True))
        source = record.workload.namespace, origin_of(record)
        if names := self._made_from.get(source):
            names.discard(record.workload.name)
            if not names:
                del self._made_from[source]
