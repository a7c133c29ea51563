"""Keeps what earlier versions stored meaningful: digests of files, and records without limits."""

from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from gangyard.manifests import KINDS, Defaults, Entry, ManifestError, translate
from gangyard.manifests.jobs import job_kind_of
from gangyard.manifests.jobs.described import described_kind
from gangyard.manifests.work import Work
from gangyard.model.workloads import PodSet, WorkloadSpec
from gangyard_admission.shell.embedded.store import Record
from gangyard_admission.shell.embedded.workloads import digest, origin_of

# Digests are stored, and a changed one applies its file again. So these never gain a field.
_SPEC_FIELDS = """queue priority_class active max_run_seconds lease_seconds unsupported affinity
    shared_queue preemptable""".split()  # noqa: SIM905
_POD_SET_FIELDS = """name count requests min_count node_selector node_affinity tolerations topology
    rank_label ranking spare labels rules anatomy pinned""".split()  # noqa: SIM905
_SERVING_KINDS = ("Deployment", "StatefulSet", "LeaderWorkerSet")


def requests_of(entries: Sequence[Entry], defaults: Defaults) -> list[str]:
    """A digest for each of a bundle's entries; empty unless it stands for workloads."""
    if any(map(_is_tiled, entries)):
        # A tiling rewrites a pod set's rules, and follows the settings.
        plain = defaults.copy()
        plain.reads_slices = False
        with suppress(ManifestError):  # Then no release without slices has stored these files.
            entries = translate([each.document for each in entries], plain).entries
    return list(map(_request, entries))


def _is_tiled(entry: Entry) -> bool:
    submissions = entry.value.submissions if isinstance(entry.value, Work) else ()
    return any(pod_set.tiling for each in submissions for pod_set in each.spec.pod_sets)


def _request(entry: Entry) -> str:
    """From the body as it was written: `entry.body` changes with its priority class's value."""
    if isinstance(entry.value, Work):  # These depend on other objects too.
        asked = [_digested(each.spec) for each in entry.value.submissions]
        return digest((entry.document.body, asked))
    return digest(entry.document.body) if entry.work else ""


def _digested(spec: WorkloadSpec) -> WorkloadSpec:
    pod_sets = (PodSet(**{f: getattr(each, f) for f in _POD_SET_FIELDS}) for each in spec.pod_sets)
    return WorkloadSpec(pod_sets=tuple(pod_sets), **{f: getattr(spec, f) for f in _SPEC_FIELDS})


def with_timing_of(spec: WorkloadSpec, given: WorkloadSpec) -> WorkloadSpec:
    """The fields that digests leave out, and that a record of the same request may lack."""
    return replace(
        spec,
        attempt_seconds=given.attempt_seconds,
        interruptible=given.interruptible,
        endless=given.endless,
    )


def upgraded(record: Record, defaults: Defaults) -> Record:
    """Endless, if the kind of object that made it is."""
    kind, workload = origin_of(record).partition("/")[0], record.workload
    if workload.spec.endless or not (kind and _serves(kind, defaults)):
        return record
    return Record(replace(workload, spec=replace(workload.spec, endless=True)), record.request)


def _serves(kind: str, defaults: Defaults) -> bool:
    if known := KINDS.get(kind):
        job = job_kind_of({"apiVersion": known.api_version, "kind": known.kind}, defaults)
        return kind in _SERVING_KINDS or bool(job and job.endless)
    described = (described_kind(each) for each in defaults.job_kinds)
    return any(each.endless and each.kind.id == kind for each in described)
