"""DRA: the devices that a pod asks for through ResourceClaimTemplates, as plain requests."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import ObjectRef
from gangyard.manifests.metadata import Object
from gangyard.manifests.names import KEY, NAME
from gangyard.manifests.shapes import KubernetesShape, Positive, Shape
from gangyard.model.inventory import class_resource
from gangyard.model.resources import Resources
from gangyard.model.value import Value

CLAIM_TEMPLATE = "ResourceClaimTemplate"


class ClaimTemplate(Value, frozen=True):
    """`beyond` names what it asks for other than a class and a count."""

    ref: ObjectRef
    devices: Resources
    beyond: tuple[str, ...] = ()


class _Exactly(KubernetesShape):
    unread = "tolerations"  # Tainted devices are never counted on.

    device_class_name: str
    allocation_mode: Literal["ExactCount", "All"] = "ExactCount"
    count: Positive = 1
    selectors: list[Any] = []
    admin_access: bool = False
    capacity: dict[str, Any] = {}


class _Request(KubernetesShape):
    unread = "name"

    exactly: _Exactly | None = None
    first_available: list[Any] = []


class _Devices(KubernetesShape):
    unread = "config"

    requests: list[_Request] = []
    constraints: list[Any] = []


class _Claim(KubernetesShape):
    devices: _Devices = msgspec.field(default_factory=_Devices)


class _Spec(Shape):
    unread = "metadata"

    spec: _Claim


class ClaimTemplateShape(Object):
    spec: _Spec


def read_claim_template(shape: ClaimTemplateShape, findings: Findings) -> ClaimTemplate:
    asked = shape.spec.spec.devices
    devices: Counter[str] = Counter()
    beyond = ["constraints between devices"] if asked.constraints else []
    for index, request in enumerate(asked.requests):
        field = f"spec.spec.devices.requests[{index}]"
        if request.first_available:
            beyond.append("a choice of devices")
        elif exactly := request.exactly:
            NAME.check(exactly.device_class_name, f"{field}.exactly.deviceClassName", findings)
            if more := list(_beyond_a_count(exactly)):
                beyond += more
            else:
                devices[class_resource(exactly.device_class_name)] += exactly.count
        else:
            findings.broken_rule(field, "needs `exactly` or `firstAvailable`")
            beyond.append("an unknown kind of request")
    ref = ObjectRef(CLAIM_TEMPLATE, shape.metadata.namespace_or_default, shape.metadata.name)
    return ClaimTemplate(ref, dict(devices), tuple(dict.fromkeys(beyond)))


def _beyond_a_count(request: _Exactly) -> Iterator[str]:
    if request.selectors:
        yield "device selectors"
    if request.allocation_mode == "All":
        yield "all devices of a class"
    if request.admin_access:
        yield "admin access to devices"
    if request.capacity:
        yield "a share of a device's capacity"
    if not KEY.pattern.fullmatch(class_resource(request.device_class_name)):
        yield "a device class name of over 63 characters"
