"""A Kubernetes pod, cut down to what the core needs."""

from collections.abc import Container

import msgspec
import structlog

from gangyard.errors import InvalidInputError
from gangyard.kube.labels import (
    ADMISSION_GATE,
    KUEUE_WORKLOAD_ANNOTATION,
    OUR_SCHEDULERS,
    PIN_ANNOTATION,
    PLACED_ANNOTATION,
    PLACEMENT_GATE,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    STARTED_ANNOTATION,
)
from gangyard.manifests import requests_of
from gangyard.manifests.devices import read_presence
from gangyard.manifests.kueue_groups import group_name
from gangyard.manifests.pod_rules import live_pod_rules
from gangyard.manifests.selectors import read_requirements, read_tolerations
from gangyard.manifests.templates import TemplateSpec
from gangyard.manifests.volcano.pod_groups import GROUP_ANNOTATION
from gangyard.model.placement import ReservationId
from gangyard.model.resources import CPU, MAX_AMOUNT, Resources
from gangyard.model.selectors import HOSTNAME_LABEL, NodeTerm
from gangyard_placement.core.eligibility import Constraint
from gangyard_placement.core.pods import Claim, Pod

log = structlog.get_logger()


SUCCEEDED = "Succeeded"
FINISHED = (SUCCEEDED, "Failed")

# The kubelet starts the message of every pod that it doesn't admit like this.
_REJECTED = "Pod was rejected"
_REFUSAL_REASONS = (
    "OutOf",
    "TopologyAffinityError",
    "SMTAlignmentError",
    "UnexpectedAdmissionError",
    "NodeAffinity",
    "NodePorts",
)
_MAX_ATTEMPT_DIGITS = 10


class _Owner(msgspec.Struct):
    uid: str


class _Metadata(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str
    name: str
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: list[_Owner] = []
    deletion_timestamp: str | None = None


class _Spec(TemplateSpec):
    scheduling_gates: list[dict[str, str]] = []


class _Status(msgspec.Struct, rename="camel"):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: str | None = None


class KubePod(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status = msgspec.field(default_factory=_Status)


def kubelet_refusal(pod: KubePod) -> str:
    """For a pod that has finished: why the kubelet did not admit it, or "" if it did."""
    reason, message = pod.status.reason, pod.status.message
    if reason.startswith(_REFUSAL_REASONS) or message.startswith(_REJECTED):
        return f"{reason} ({message})" if message else reason
    return ""


def read_pod(pod: KubePod) -> Pod:
    metadata, spec = pod.metadata, pod.spec
    claim = _read_claim(metadata)
    gates = {gate["name"] for gate in spec.scheduling_gates}
    bound_by_us = spec.scheduler_name in OUR_SCHEDULERS
    pin = "" if bound_by_us else metadata.annotations.get(PIN_ANNOTATION, "")
    own_gate = pinning_gate(gates, metadata.annotations)
    pinned = not bound_by_us and bool(own_gate or pin)
    kueues = metadata.annotations.get(KUEUE_WORKLOAD_ANNOTATION, "")
    started = pod.status.start_time is not None or pod.status.phase not in ("", "Pending")
    return Pod(
        uid=metadata.uid,
        name=metadata.name,
        requests=_read_requests(pod),
        node=spec.node_name,
        claim=claim,
        ours=bound_by_us or pinned,
        gated=bool(gates - {own_gate} if pinned else gates),
        terminating=metadata.deletion_timestamp is not None,
        labels=metadata.labels,
        constraint=Constraint() if spec.node_name or not claim else _read_constraint(spec),
        namespace=metadata.namespace,
        owners=tuple(owner.uid for owner in metadata.owner_references),
        pinned=pinned,
        pin=pin,
        rules=live_pod_rules(metadata.name, spec),
        presence=read_presence(spec, metadata.annotations, started),
        placed=metadata.annotations.get(PLACED_ANNOTATION) == metadata.uid,
        group=kueues
        or group_name(metadata.labels, metadata.annotations)
        or metadata.annotations.get(GROUP_ANNOTATION, ""),
        anchored=bool(kueues) and HOSTNAME_LABEL in spec.node_selector,
    )


def pinning_gate(gates: Container[str], annotations: Container[str]) -> str:
    """No gate can be added to a pod that Kueue held, so admission leaves Kueue's for us to lift."""
    if PLACEMENT_GATE in gates:
        return PLACEMENT_GATE
    return ADMISSION_GATE if ADMISSION_GATE in gates and STARTED_ANNOTATION in annotations else ""


def _read_claim(metadata: _Metadata) -> Claim | None:
    uid, _, attempt = metadata.annotations.get(RESERVATION_ANNOTATION, "").rpartition("/")
    if not (uid and attempt.isdecimal() and len(attempt) <= _MAX_ATTEMPT_DIGITS):
        return None
    pod_set = metadata.annotations.get(POD_SET_ANNOTATION, "")
    return Claim(ReservationId(uid, int(attempt)), metadata.namespace, pod_set)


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
