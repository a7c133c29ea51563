"""Applies manifests: first every check that can refuse them, then every change."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from gangyard.common.v1 import common_pb2 as pb
from gangyard.errors import PreconditionError
from gangyard.manifests import (
    Defaults,
    DefaultsSource,
    Document,
    Entry,
    ManifestError,
    ObjectRef,
    translate,
)
from gangyard.manifests.metadata import ENDLESS_ANNOTATION, NOT_ENDLESS
from gangyard.manifests.names import random_suffix
from gangyard.manifests.queue_uses import QueueUse, queue_uses
from gangyard.manifests.work import second_name
from gangyard.model.queues import AdmissionCheck, Policy
from gangyard.model.workloads import State, Submission, Workload, WorkloadSpec
from gangyard_admission.core.resizing import only_resizes
from gangyard_admission.shell.drafts import Draft, draft
from gangyard_admission.shell.embedded.objects import Objects
from gangyard_admission.shell.embedded.upgrades import requests_of, with_timing_of
from gangyard_admission.shell.embedded.workloads import Workloads, origin, origin_of
from gangyard_admission.shell.requests import MAX_OBJECT_BYTES


class Manifest(NamedTuple):
    """`text` has sorted keys, so that equal objects are equal texts."""

    entry: Entry
    text: bytes
    request: str  # Only for an object that stands for workloads.


def read_manifests(
    documents: Sequence[Document], defaults: Defaults
) -> tuple[list[Manifest], list[str]]:
    """All that can be checked without the workloads and queues. Returns the warnings too."""
    bundle = translate(documents, defaults)
    manifests, errors, warnings = [], [], list(bundle.warnings)
    for entry, request in zip(bundle.entries, requests_of(bundle.entries, defaults), strict=True):
        text = msgspec.json.encode(entry.body, order="sorted")
        if len(text) > MAX_OBJECT_BYTES:
            errors.append(
                f"{entry.where()}: is {len(text):,} bytes as JSON; "
                f"the limit is {MAX_OBJECT_BYTES:,}"
            )
        if isinstance(entry.value, AdmissionCheck) and entry.value.provisions:
            warnings.append(
                f"{entry.where('spec.controllerName')}: a ProvisioningRequest needs Kubernetes and "
                "its cluster autoscaler, so this check is inactive, and so is a ClusterQueue "
                "that uses it"
            )
        if entry.work and entry.work.lack:
            errors.append(f"{entry.where()}: {entry.work.lack}")
        if _claims_to_serve(entry):
            field = f"metadata.annotations[{ENDLESS_ANNOTATION}]"
            warnings.append(f"{entry.where(field)}: {NOT_ENDLESS}")
        manifests.append(Manifest(entry, text, request))
    if errors:
        raise ManifestError(errors, warnings)
    return manifests, warnings


def _source(entry: Entry) -> ObjectRef:
    """A pod that has only a prefix goes by the name of the group that it carries."""
    if entry.work and entry.generate_name and not entry.generates_workload_names:
        return replace(entry.ref, name=entry.work.submissions[0].name)
    return entry.ref


def _claims_to_serve(entry: Entry) -> bool:
    is_bare = entry.ref.kind == "Workload"
    return is_bare and isinstance(entry.value, Submission) and entry.value.spec.endless


def not_yet_started(
    manifests: Sequence[Manifest], started: Mapping[str, str]
) -> Iterator[tuple[str, Manifest]]:
    """Leaves out the workloads that an earlier start applied, though they may be gone by now.

    Each workload comes with its name in `started`.
    """
    copies: Counter[str] = Counter()
    for manifest in manifests:
        entry, _, request = manifest
        name = (
            f"{entry.ref.namespace}/{origin(_source(entry), entry.ref.name) or entry.ref.name}"
            if request
            else ""
        )
        if entry.generates_workload_names:
            copies[request] += 1
            name += f"/{request}/{copies[request]}"
        if started.get(name) != request:
            yield name, manifest


class Applier:
    """Use it only inside a turn."""

    def __init__(self, objects: Objects, workloads: Workloads) -> None:
        self._objects = objects
        self._workloads = workloads
        self._carried: dict[ObjectRef, pb.ApplyAction.ValueType] = {}

    def check(self, manifests: Sequence[Manifest]) -> None:
        """Begins a call."""
        self._carried.clear()
        if errors := _complaints(use for use in self._unmet(manifests) if use.required):
            raise ManifestError(errors)
        if conflicts := list(filter(None, map(self.conflict, manifests))):
            raise PreconditionError("\n".join(conflicts))

    def require_room(self, manifests: Sequence[Manifest]) -> None:
        self._workloads.room.require_room(
            each.namespace
            for manifest in manifests
            for each in self._submissions(manifest)
            if manifest.entry.generates_workload_names
            or not self._workloads.get(each.namespace, each.name)
        )

    def warnings(self, manifests: Sequence[Manifest]) -> list[str]:
        """Call before they are applied."""
        return _complaints(use for use in self._unmet(manifests) if not use.required)

    def drafts(self, manifests: Sequence[Manifest]) -> list[Draft]:
        """What applying these checked manifests would queue."""
        return [
            draft(submission, spec, exists=before is not None)
            for manifest in manifests
            for submission in self._submissions(manifest)
            for before, spec in [self._compare(manifest, submission)]
        ]

    def _unmet(self, manifests: Sequence[Manifest]) -> Iterator[QueueUse]:
        """The missing queues that workloads would join."""
        coming = {manifest.entry.ref for manifest in manifests}
        for manifest in manifests:
            for submission in self._submissions(manifest):
                before, spec = self._compare(manifest, submission)
                if before and _queues(before.spec) == _queues(spec):
                    continue
                for use in queue_uses(manifest.entry, submission):
                    if not (use.queue in coming or self._objects.has(use.queue)):
                        yield use

    def conflict(self, manifest: Manifest) -> str:
        """Why a workload that this manifest has made before can't take it, if one can't."""
        causes = (self._conflict(manifest, each) for each in self._submissions(manifest))
        return next(filter(None, causes), "")

    def _conflict(self, manifest: Manifest, submission: Submission) -> str:
        entry = manifest.entry
        if not entry.generates_workload_names and self._is_anothers(
            _source(entry), submission.name
        ):
            return f"{entry.where()}: other objects have both names that its workload could have"
        before, spec = self._compare(manifest, submission)
        if before is None or before.status.state is State.WAITING:
            return ""
        if before.status.state is State.FINISHED:
            if (spec, submission.labels) != (before.spec, before.labels):
                return f"{entry.where()}: has finished, and can't change; delete it to run it again"
        elif (_queues(spec), spec.pod_sets) != (
            _queues(before.spec),
            before.spec.pod_sets,
        ) and not only_resizes(before, spec):
            return (
                f"{entry.where()}: its queue and its pods can't change while it holds quota, "
                "but for the number of pods once it runs; deactivate or delete it first"
            )
        return ""

    def apply(self, manifest: Manifest) -> pb.AppliedObject:
        """Takes any checked manifest but those of `TOPOLOGY_KINDS`."""
        entry = manifest.entry
        ref, value, name = entry.ref, entry.value, entry.ref.name
        if entry.work and entry.work.carrier:
            if not entry.generate_name:
                self._apply_work(manifest)  # It may have had a workload of its own.
            # Nothing is stored of a group's later pods, so they fare as its workload does.
            action = self._carried.get(entry.work.carrier, pb.APPLY_ACTION_UNCHANGED)
        elif entry.generates_workload_names and entry.work:
            name, action = self._create_under_new_name(manifest), pb.APPLY_ACTION_CREATED
        elif entry.work:
            action = self._apply_work(manifest)
        else:
            assert isinstance(value, Policy | DefaultsSource)
            action = self._objects.put(ref, entry.body, manifest.text, value)
        if entry.work and entry.work.submissions:
            self._carried[ref] = action
        reference = pb.ObjectReference(kind=ref.kind, namespace=ref.namespace, name=name)
        return pb.AppliedObject(object=reference, action=action)

    def refresh(self, manifest: Manifest) -> None:
        """For one that an earlier start applied: only completes the workloads that are left."""
        for each in self._submissions(manifest):
            record = self._workloads.get(each.namespace, each.name)
            if record and record.request == _recorded(manifest, each):
                before = record.workload
                if (spec := _completed(before, each.spec)) != before.spec:
                    self._workloads.update(before, spec, before.labels, record.request)

    def _apply_work(self, manifest: Manifest) -> "pb.ApplyAction.ValueType":
        before = self._workloads.made_from(_source(manifest.entry))
        submissions = self._submissions(manifest)
        wanted = {each.name for each in submissions}
        surplus = [each for each in before if each.name not in wanted]
        for workload in surplus:
            self._workloads.delete(workload)
        actions = {self._apply_workload(manifest, each) for each in submissions}
        if not before:
            return pb.APPLY_ACTION_CREATED
        changed = surplus or actions != {pb.APPLY_ACTION_UNCHANGED}
        return pb.APPLY_ACTION_CONFIGURED if changed else pb.APPLY_ACTION_UNCHANGED

    def _submissions(self, manifest: Manifest) -> list[Submission]:
        """Under the names that they have here, or will."""
        entry = manifest.entry
        named = []
        for each in entry.work.submissions if entry.work else ():
            if _claims_to_serve(entry):
                each = replace(each, spec=replace(each.spec, endless=False))
            second = second_name(entry.ref, each.name)
            record = self._workloads.get(each.namespace, second)
            has_second = record and origin_of(record) == origin(_source(entry), second)
            if not entry.generates_workload_names and (
                has_second or self._is_anothers(_source(entry), each.name)
            ):
                each = replace(each, name=second)
            named.append(each)
        return named

    def _is_anothers(self, ref: ObjectRef, name: str) -> bool:
        record = self._workloads.get(ref.namespace, name)
        return record is not None and origin_of(record) != origin(ref, name)

    def _apply_workload(
        self, manifest: Manifest, submission: Submission
    ) -> "pb.ApplyAction.ValueType":
        before, spec = self._compare(manifest, submission)
        if before is None:
            self._workloads.create(submission, spec, _recorded(manifest, submission))
            return pb.APPLY_ACTION_CREATED
        if (spec, submission.labels) == (before.spec, before.labels):
            return pb.APPLY_ACTION_UNCHANGED
        self._workloads.update(before, spec, submission.labels, _recorded(manifest, submission))
        return pb.APPLY_ACTION_CONFIGURED

    def _compare(
        self, manifest: Manifest, submission: Submission
    ) -> tuple[Workload | None, WorkloadSpec]:
        """The workload of that name, and the spec that it should have."""
        entry = manifest.entry
        record = self._workloads.get(submission.namespace, submission.name)
        if record is None or entry.generates_workload_names:
            return None, submission.spec
        before = record.workload
        if record.request != _recorded(manifest, submission):
            return before, submission.spec
        spec = _completed(before, submission.spec)
        # The same manifest again undoes a deactivation only if it says `active: true` itself.
        if (
            entry.body.get("spec", {}).get("active") is True
            and before.status.state is not State.FINISHED
        ):
            return before, replace(spec, active=True)
        return before, spec

    def _create_under_new_name(self, manifest: Manifest) -> str:
        ref, submissions = manifest.entry.ref, self._submissions(manifest)
        while True:
            name = ref.name + random_suffix()
            names = [name + each.name.removeprefix(ref.name) for each in submissions]
            if not any(self._workloads.get(ref.namespace, each) for each in names):
                break
        for each, own_name in zip(submissions, names, strict=True):
            request = origin(replace(ref, name=name), own_name) + manifest.request
            self._workloads.create(replace(each, name=own_name), each.spec, request)
        return name


def _completed(before: Workload, given: WorkloadSpec) -> WorkloadSpec:
    """The spec of a workload whose manifest has not changed."""
    spec, state = before.spec, before.status.state
    if spec.unsupported and state is State.WAITING:
        # What it lacked, such as a claim template, may be there now.
        return replace(given, active=spec.active)
    return spec if state is State.FINISHED else with_timing_of(spec, given)


def _recorded(manifest: Manifest, submission: Submission) -> str:
    return origin(_source(manifest.entry), submission.name) + manifest.request


def _queues(spec: WorkloadSpec) -> tuple[str, str]:
    return spec.queue, spec.shared_queue


def _complaints(uses: Iterable[QueueUse]) -> list[str]:
    return list(dict.fromkeys(use.complaint() for use in uses))
