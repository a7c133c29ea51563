"""The leader of a LeaderWorkerSet's group on a TPU slice: inside it with chips, else outside."""

from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import Json
from gangyard.manifests.paths import read, written
from gangyard.manifests.pods import PodSpec, read_demand
from gangyard.manifests.roles import annotated
from gangyard.manifests.shapes import shaped
from gangyard.manifests.templates import Template
from gangyard.manifests.tpu.keys import SLICE_TOPOLOGY_ANNOTATION, TPU
from gangyard.manifests.tpu.slices import NO_SLICE, asked_shapes
from gangyard.model.resources import Resources, format_resources

_ANNOTATION = ("metadata", "annotations", SLICE_TOPOLOGY_ANNOTATION)
_INIT = ("spec", "initContainers")
_ROOM = "gangyard-room"
_CONSTRAINTS = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints"),
    *("runtimeClassName", "resourceClaims", "resources"),
)


def shared_shape(leader: Json | None, worker: Json) -> str:
    """The slice that the leader is in together with its workers, if any."""
    if not leader or NO_SLICE in (read(leader, _ANNOTATION), read(worker, _ANNOTATION)):
        return ""
    if not (_requests(leader).get(TPU) and _requests(worker).get(TPU)):
        return ""
    return next(iter(_shapes(worker) or _shapes(leader)), "")


def shared_template(leader: Json, worker: Json) -> Json:
    """One pod set stands for both, since a partition goes to one pod set whole."""
    if not _shapes(worker):
        worker = annotated(worker, {SLICE_TOPOLOGY_ANNOTATION: shared_shape(leader, worker)})
    return with_room_for(worker, _requests(leader))


def difference(leader: Json, worker: Json) -> str:
    """What keeps one pod set from standing for both."""
    if _requests(leader)[TPU] != _requests(worker)[TPU]:
        return f"{TPU} limit"
    if read(leader, _ANNOTATION) not in (None, shared_shape(leader, worker)):
        return "slice topology"
    fields = ((f, read(leader, ("spec", f)), read(worker, ("spec", f))) for f in _CONSTRAINTS)
    return next((field for field, one, other in fields if (one or None) != (other or None)), "")


def with_room_for(template: Json, requests: Resources) -> Json:
    """A first init container raises a pod's requests to its own, and adds nothing to them."""
    own = _requests(template)
    more = {name: amount for name, amount in requests.items() if amount > own.get(name, 0)}
    if not more:
        return template
    others = [each for each in read(template, _INIT) or () if each.get("name") != _ROOM]
    room = {"name": _ROOM, "resources": {"requests": format_resources(own | more)}}
    roomier: Json = written(template, _INIT, [room, *others])
    return roomier


def outside_the_slice(leader: Json) -> Json:
    """Google's webhook wants the annotation on both templates, even on one without chips."""
    if read(leader, _ANNOTATION) and not _requests(leader).get(TPU):
        return annotated(leader, {SLICE_TOPOLOGY_ANNOTATION: NO_SLICE})
    return leader


def _shapes(template: Json) -> list[str]:
    shape = shaped(template, Template, Findings())
    return asked_shapes(shape) if shape else []


def _requests(template: Json) -> Resources:
    """Nothing for a faulty template, which is then read as a pod set of its own, and reported."""
    findings = Findings()
    spec = shaped(template.get("spec") or {}, PodSpec, findings)
    requests = read_demand(spec, "", findings).requests() if spec else {}
    return {} if findings.errors else requests
