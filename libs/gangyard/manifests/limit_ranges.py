"""LimitRange: the defaults that it gives containers, and the pods that it refuses."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import msgspec

from gangyard.manifests.findings import Finding, Findings
from gangyard.manifests.kinds import ObjectRef
from gangyard.manifests.metadata import Object
from gangyard.manifests.pods import Demand, PodDemand
from gangyard.manifests.quantities import Quantity, read_fraction, read_resources
from gangyard.manifests.shapes import Shape
from gangyard.model.resources import Resources, format_amount
from gangyard.model.value import Value


class Limit(Value, frozen=True):
    per_pod: bool
    minimum: Resources
    maximum: Resources
    max_ratio: dict[str, Fraction]
    default_limits: Resources
    default_requests: Resources


class LimitRange(Value, frozen=True):
    ref: ObjectRef
    limits: tuple[Limit, ...]


class _Item(Shape):
    type: str
    min: dict[str, Quantity] = {}
    max: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}
    max_limit_request_ratio: dict[str, Quantity] = {}


class _Spec(Shape):
    limits: list[_Item] = []


class LimitRangeShape(Object):
    spec: _Spec = msgspec.field(default_factory=_Spec)


def read_limit_range(shape: LimitRangeShape, findings: Findings) -> LimitRange:
    limits = []
    for index, item in enumerate(shape.spec.limits):
        field = f"spec.limits[{index}]"
        if item.type not in ("Container", "Pod"):
            if item.type != "PersistentVolumeClaim" and "/" not in item.type:
                findings.broken_rule(
                    f"{field}.type", "must be Container, Pod or PersistentVolumeClaim"
                )
            continue
        minimum = read_resources(item.min, f"{field}.min", findings)
        maximum = read_resources(item.max, f"{field}.max", findings)
        ratios = {
            name: read_fraction(ratio, f"{field}.maxLimitRequestRatio[{name}]", findings)
            for name, ratio in item.max_limit_request_ratio.items()
        }
        # The API server completes a LimitRange's defaults from its bounds in this order.
        default_limits = maximum | read_resources(item.default, f"{field}.default", findings)
        requests = read_resources(item.default_request, f"{field}.defaultRequest", findings)
        default_requests = minimum | default_limits | requests
        limits.append(
            Limit(item.type == "Pod", minimum, maximum, ratios, default_limits, default_requests)
        )
    ref = ObjectRef("LimitRange", shape.metadata.namespace_or_default, shape.metadata.name)
    return LimitRange(ref, tuple(limits))


def with_defaults(pod: PodDemand, ranges: Sequence[LimitRange]) -> PodDemand:
    """The first range that has a default for a resource gives it."""
    for limit in (limit for each in ranges for limit in each.limits if not limit.per_pod):
        containers = [
            each._replace(
                requests=limit.default_requests | each.requests,
                limits=limit.default_limits | each.limits,
            )
            for each in pod.containers
        ]
        pod = pod._replace(containers=containers)
    return pod


def refusals(pod: PodDemand, ranges: Sequence[LimitRange], field: str) -> Iterator[Finding]:
    """Why the API server would refuse to create the pod whose spec is at `field`."""
    for demand in (*pod.containers, pod.whole):
        for name, limit in demand.limits.items():
            if (request := demand.requests.get(name, 0)) > limit:
                amounts = f"{format_amount(name, request)} {name}"
                yield Finding(
                    demand.field,
                    f"a request of {amounts} above its limit of {format_amount(name, limit)}",
                )
    yield from _beyond_pod_level(pod)
    for limit_range in ranges:
        whole = Demand(pod._replace(overhead={}).requests(), pod.limits(), field)
        for bounds in limit_range.limits:
            for demand in [whole] if bounds.per_pod else pod.containers:
                for breach in _breaches(demand, bounds):
                    yield Finding(demand.field, f"{breach} in LimitRange {limit_range.ref.name}")


def _beyond_pod_level(pod: PodDemand) -> Iterator[Finding]:
    for name, request in pod.whole.requests.items():
        if (summed := pod.container_requests().get(name, 0)) > request:
            yield Finding(
                pod.whole.field,
                f"container requests of {format_amount(name, summed)} {name} "
                f"above the pod's of {format_amount(name, request)}",
            )
    for name, limit in pod.whole.limits.items():
        for container in pod.containers:
            # The API server spares init containers and sidecars.
            if container.limits.get(name, 0) > limit and ".initContainers[" not in container.field:
                yield Finding(
                    container.field,
                    f"a {name} limit above the pod's of {format_amount(name, limit)}",
                )


def _breaches(demand: Demand, bounds: Limit) -> Iterator[str]:
    requests, limits = demand.requests, demand.limits
    for name, least in bounds.minimum.items():
        if min(requests.get(name, 0), limits.get(name, least)) < least:
            yield f"{name} below the minimum of {format_amount(name, least)}"
    for name, most in bounds.maximum.items():
        if name not in limits:
            yield f"no {name} limit, despite the maximum of {format_amount(name, most)}"
        elif max(requests.get(name, 0), limits[name]) > most:
            yield f"{name} above the maximum of {format_amount(name, most)}"
    for name, ratio in bounds.max_ratio.items():
        if not 0 < limits.get(name, 0) <= ratio * requests.get(name, 0):
            yield f"a {name} limit and request outside the ratio of {float(ratio):g}"
