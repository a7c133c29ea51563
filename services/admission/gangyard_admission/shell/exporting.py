"""Streams the live state. Only taking the cut holds up scheduling, as records never change."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator

from msgspec.structs import replace

from gangyard.manifests import Json
from gangyard.manifests.volcano.queues import SHARED_QUEUE_KINDS
from gangyard.model.workloads import State, Workload
from gangyard.wire.state import FORMAT, VERSION, Header, History, Line, chunks, settings_line
from gangyard_admission.shell.backend import Backend
from gangyard_admission.shell.engine import Engine

# Training runtimes, claim templates and provisioning configs may hold commands or secrets.
_KINDS = (
    *("ResourceFlavor", "ClusterQueue", "Cohort", "LocalQueue", *SHARED_QUEUE_KINDS),
    *("AdmissionCheck", "Namespace"),
    *("WorkloadPriorityClass", "PriorityClass", "LimitRange", "RuntimeClass"),
)
_METADATA = ("name", "namespace", "labels", "deletionTimestamp")
_ANNOTATION_DOMAINS = (".gangyard.dev", ".volcano.sh", ".kueue.x-k8s.io")


async def export_state(engine: Engine, backend: Backend) -> AsyncIterator[bytes]:
    async with engine.turn() as core:
        now, records, histories = core.cut()
        bodies = backend.objects_in_force(_KINDS)

    def own_lines() -> Iterator[Line]:
        yield settings_line(core.settings)
        yield from (Line(object=_essentials(body)) for body in bodies)
        yield from (Line(history=History(*key, usage)) for key, usage in histories.items())
        yield from _workload_lines(records)

    (header,) = chunks([Header(FORMAT, VERSION, now, engine.has_pods)])
    yield header
    count = 1
    async for chunk in engine.export_placement():
        count += chunk.count(b"\n")
        yield chunk
    for chunk in chunks(own_lines()):
        count += chunk.count(b"\n")
        yield chunk
        await asyncio.sleep(0)
    (end,) = chunks([Line(end=count)])
    yield end


def _workload_lines(records: Iterable[Workload]) -> Iterator[Line]:
    for record in records:
        if record.status.state is not State.FINISHED:
            yield Line(workload=replace(record, trace="") if record.trace else record)


def _essentials(body: Json) -> Json:
    """Other tools' annotations may hold anything, and decide nothing."""
    given = body["metadata"]
    metadata = {key: given[key] for key in _METADATA if given.get(key)}
    if annotations := {
        key: value
        for key, value in (given.get("annotations") or {}).items()
        if f".{key}".partition("/")[0].endswith(_ANNOTATION_DOMAINS)
    }:
        metadata["annotations"] = annotations
    return body | {"metadata": metadata}
