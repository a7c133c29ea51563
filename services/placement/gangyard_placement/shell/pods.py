"""A Kubernetes pod, cut down to what the core needs."""

import msgspec
import structlog

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, SCHEDULER_NAME
from gangyard.manifests import requests_of
from gangyard.manifests.selectors import read_requirements, read_tolerations
from gangyard.manifests.templates import TemplateSpec
from gangyard.model.placement import ReservationId
from gangyard.model.resources import CPU, MAX_AMOUNT, Resources
from gangyard.model.selectors import NodeTerm
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.pods import Claim, Pod

log = structlog.get_logger()

# With this field selector, a pod that finishes is reported as deleted.
UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

_MAX_ATTEMPT_DIGITS = 10


class _Annotations(msgspec.Struct):
    reservation: str = msgspec.field(default="", name=RESERVATION_ANNOTATION)
    pod_set: str = msgspec.field(default="", name=POD_SET_ANNOTATION)


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    name: str
    labels: dict[str, str] = {}
    annotations: _Annotations = msgspec.field(default_factory=_Annotations)
    deletion_timestamp: str | None = None


class _Spec(TemplateSpec):
    scheduler_name: str = ""
    scheduling_gates: list[dict[str, str]] = []


class KubePod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec


def read_pod(pod: KubePod) -> Pod:
    metadata, spec = pod.metadata, pod.spec
    claim = _read_claim(metadata)
    return Pod(
        uid=metadata.uid,
        name=metadata.name,
        requests=_read_requests(pod),
        node=spec.node_name,
        claim=claim,
        ours=spec.scheduler_name == SCHEDULER_NAME,
        gated=bool(spec.scheduling_gates),
        terminating=metadata.deletion_timestamp is not None,
        labels=metadata.labels,
        constraint=Constraint() if spec.node_name or not claim else _read_constraint(spec),
    )


def _read_claim(metadata: _Metadata) -> Claim | None:
    uid, _, attempt = metadata.annotations.reservation.rpartition("/")
    if not (uid and attempt.isdecimal() and len(attempt) <= _MAX_ATTEMPT_DIGITS):
        return None
    return Claim(ReservationId(uid, int(attempt)), metadata.namespace, metadata.annotations.pod_set)


def _read_requests(pod: KubePod) -> Resources:
    try:
        return requests_of(pod.spec)
    except InvalidInputError as error:
        # The API server takes amounts beyond 64 bits. Such a pod fits no node and no slot.
        name = f"{pod.metadata.namespace}/{pod.metadata.name}"
        log.warning("can't read a pod's requests", pod=name, error=str(error))
        return {CPU: MAX_AMOUNT, "memory": MAX_AMOUNT}


def _read_constraint(spec: _Spec) -> Constraint:
    required = spec.affinity.node_affinity.required
    terms = tuple(
        NodeTerm(read_requirements(term.match_expressions), read_requirements(term.match_fields))
        for term in (required.node_selector_terms if required else ())
    )
    return Constraint(tuple(spec.node_selector.items()), terms, read_tolerations(spec.tolerations))
