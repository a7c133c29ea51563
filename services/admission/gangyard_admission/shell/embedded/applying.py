"""Applies manifests: first every check that can refuse them, then every change."""

import secrets
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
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
    translate,
)
from gangyard.manifests.findings import quoted
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.model.queues import AdmissionCheck, LocalQueue, Policy
from gangyard.model.workloads import State, Submission, Workload, WorkloadSpec
from gangyard_admission.shell.embedded.objects import Objects
from gangyard_admission.shell.embedded.workloads import Workloads, digest
from gangyard_admission.shell.requests import MAX_OBJECT_BYTES

# Kubernetes' own alphabet for generated names, which spells no words.
_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"


class Manifest(NamedTuple):
    """`text` has sorted keys, so that equal objects are equal texts."""

    entry: Entry
    text: bytes
    request: str  # Only for a workload.


def read_manifests(
    documents: Sequence[Document], defaults: Defaults
) -> tuple[list[Manifest], list[str]]:
    """All that can be checked without the workloads and queues. Returns the warnings too."""
    bundle = translate(documents, defaults)
    manifests, errors, warnings = [], [], list(bundle.warnings)
    for entry in bundle.entries:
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
        # The body as it was written: `entry.body` changes with the value of its priority class.
        request = digest(entry.document.body) if isinstance(entry.value, Submission) else ""
        manifests.append(Manifest(entry, text, request))
    if errors:
        raise ManifestError(errors, warnings)
    return manifests, warnings


def not_yet_started(
    manifests: Sequence[Manifest], started: Mapping[str, str]
) -> Iterator[tuple[str, Manifest]]:
    """Leaves out the workloads that an earlier start applied, though they may be gone by now.

    Each workload comes with its name in `started`.
    """
    copies: Counter[str] = Counter()
    for manifest in manifests:
        entry, _, request = manifest
        name = f"{entry.ref.namespace}/{entry.ref.name}" if request else ""
        if entry.generate_name:
            copies[request] += 1
            name += f"/{request}/{copies[request]}"
        if started.get(name) != request:
            yield name, manifest


class Applier:
    """Use it only inside a turn."""

    def __init__(self, objects: Objects, workloads: Workloads) -> None:
        self._objects = objects
        self._workloads = workloads

    def check(self, manifests: Sequence[Manifest]) -> None:
        values = [manifest.entry.value for manifest in manifests]
        coming = {(each.namespace, each.name) for each in values if isinstance(each, LocalQueue)}
        errors = []
        for manifest, value in zip(manifests, values, strict=True):
            if not isinstance(value, Submission):
                continue
            before, spec = self._compare(manifest, value)
            queue = value.namespace, spec.queue
            joins = before is None or before.spec.queue != spec.queue
            if joins and not (queue in coming or self._objects.has_queue(*queue)):
                entry = manifest.entry
                is_job = entry.ref.kind != "Workload"
                field = f"metadata.labels[{QUEUE_LABEL}]" if is_job else "spec.queueName"
                errors.append(f"{entry.where(field)}: {missing_queue(*queue)}")
        if errors:
            raise ManifestError(errors)
        if conflicts := list(filter(None, map(self.conflict, manifests))):
            raise PreconditionError("\n".join(conflicts))

    def conflict(self, manifest: Manifest) -> str:
        """Why the workload that has this manifest's name can't take it, if it can't."""
        entry, submission = manifest.entry, manifest.entry.value
        if not isinstance(submission, Submission):
            return ""
        before, spec = self._compare(manifest, submission)
        if before is None or before.status.state is State.WAITING:
            return ""
        if before.status.state is State.FINISHED:
            if (spec, submission.labels) != (before.spec, before.labels):
                return f"{entry.where()}: has finished, and can't change; delete it to run it again"
        elif (spec.queue, spec.pod_sets) != (before.spec.queue, before.spec.pod_sets):
            return (
                f"{entry.where()}: its queue and its pods can't change while it holds quota; "
                "deactivate or delete it first"
            )
        return ""

    def apply(self, manifest: Manifest) -> pb.AppliedObject:
        """Takes any checked manifest but those of `TOPOLOGY_KINDS`."""
        entry = manifest.entry
        ref, value, name = entry.ref, entry.value, entry.ref.name
        if isinstance(value, Submission):
            name = self._generated_name(value) if entry.generate_name else name
            action = self._apply_workload(manifest, replace(value, name=name))
        else:
            assert isinstance(value, Policy | DefaultsSource)
            action = self._objects.put(ref, entry.body, manifest.text, value)
        reference = pb.ObjectReference(kind=ref.kind, namespace=ref.namespace, name=name)
        return pb.AppliedObject(object=reference, action=action)

    def _apply_workload(
        self, manifest: Manifest, submission: Submission
    ) -> "pb.ApplyAction.ValueType":
        before, spec = self._compare(manifest, submission)
        if before is None:
            self._workloads.create(submission, spec, manifest.request)
            return pb.APPLY_ACTION_CREATED
        if (spec, submission.labels) == (before.spec, before.labels):
            return pb.APPLY_ACTION_UNCHANGED
        self._workloads.update(before, spec, submission.labels, manifest.request)
        return pb.APPLY_ACTION_CONFIGURED

    def _compare(
        self, manifest: Manifest, submission: Submission
    ) -> tuple[Workload | None, WorkloadSpec]:
        """The workload of that name, and the spec that it should have."""
        entry = manifest.entry
        record = self._workloads.get(submission.namespace, submission.name)
        if record is None or entry.generate_name:
            return None, submission.spec
        before = record.workload
        if record.request != manifest.request:
            return before, submission.spec
        spec = before.spec
        if spec.unsupported and before.status.state is State.WAITING:
            # What it lacked, such as a claim template, may be there now.
            spec = replace(submission.spec, active=spec.active)
        # The same manifest again undoes a deactivation only if it says `active: true` itself.
        if entry.body["spec"].get("active") is True and before.status.state is not State.FINISHED:
            return before, replace(spec, active=True)
        return before, spec

    def _generated_name(self, submission: Submission) -> str:
        while True:
            name = submission.name + "".join(secrets.choice(_NAME_LETTERS) for _ in range(5))
            if self._workloads.get(submission.namespace, name) is None:
                return name


def missing_queue(namespace: str, name: str) -> str:
    return f"LocalQueue {quoted(name)} does not exist in namespace {quoted(namespace)}"
