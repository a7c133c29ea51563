"""What one pod takes from its node, as the kubelet counts it."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import msgspec

from gangyard.manifests.findings import Findings
from gangyard.manifests.kinds import Json
from gangyard.manifests.quantities import Quantity, read_resources
from gangyard.manifests.shapes import KubernetesShape, Shape, shaped
from gangyard.model.resources import CPU, Resources


class Requirements(Shape):
    unread = "claims"

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class Container(KubernetesShape):
    resources: Requirements = msgspec.field(default_factory=Requirements)
    restart_policy: str = ""


class PodSpec(KubernetesShape):
    """The fields that decide what a pod requests."""

    containers: list[Container] = []
    init_containers: list[Container] = []
    resources: Requirements | None = None
    overhead: dict[str, Quantity] = {}


class Demand(NamedTuple):
    """The amounts of a container or of the whole pod, and the path of its `resources`."""

    requests: Resources
    limits: Resources
    field: str
    ends_before_start: bool = False


class PodDemand(NamedTuple):
    """Init containers come first in `containers`, in order."""

    containers: list[Demand]
    whole: Demand
    overhead: Resources

    def requests(self) -> Resources:
        total = self.container_requests() | self.whole.requests
        _add(total, self.overhead)
        return {name: amount for name, amount in total.items() if amount}

    def container_requests(self) -> Resources:
        return _peak(self.containers, lambda each: each.requests)

    def limits(self) -> Resources:
        return _peak(self.containers, lambda each: each.limits) | self.whole.limits


def pod_requests(pod_spec: Json) -> Resources:
    findings = Findings()
    spec = shaped(pod_spec, PodSpec, findings, "spec")
    findings.raise_errors()
    assert spec is not None
    return requests_of(spec)


def requests_of(spec: PodSpec) -> Resources:
    findings = Findings()
    demand = read_demand(spec, "spec", findings)
    findings.raise_errors()
    return demand.requests()


def read_demand(spec: PodSpec, field: str, findings: Findings) -> PodDemand:
    """Reads the amounts, and fills missing requests from limits as the API server does."""

    def read(resources: Requirements, path: str) -> tuple[Resources, Resources]:
        return (
            read_resources(resources.requests, f"{path}.requests", findings),
            read_resources(resources.limits, f"{path}.limits", findings),
        )

    containers = []
    for name, listed in (("initContainers", spec.init_containers), ("containers", spec.containers)):
        for index, container in enumerate(listed):
            path = f"{field}.{name}[{index}].resources"
            requests, limits = read(container.resources, path)
            ends = name == "initContainers" and container.restart_policy != "Always"
            containers.append(Demand(limits | requests, limits, path, ends))
    whole = Demand({}, {}, f"{field}.resources")
    if spec.resources:
        requests, limits = read(spec.resources, whole.field)
        for name in requests | limits:
            if not _has_pod_level(name):
                findings.broken_rule(
                    whole.field,
                    f"takes only cpu, memory and hugepages; ask for {name} in a container",
                )
        if limits:
            summed = _peak(containers, lambda each: each.requests)
            requests = limits | {n: summed[n] for n in (CPU, "memory") if n in summed} | requests
        whole = whole._replace(requests=_pod_level(requests), limits=_pod_level(limits))
    return PodDemand(
        containers, whole, read_resources(spec.overhead, f"{field}.overhead", findings)
    )


def _has_pod_level(resource: str) -> bool:
    return resource in (CPU, "memory") or resource.startswith("hugepages-")


def _pod_level(resources: Resources) -> Resources:
    return {name: amount for name, amount in resources.items() if _has_pod_level(name)}


def _peak(containers: Sequence[Demand], amounts: Callable[[Demand], Resources]) -> Resources:
    """The most held at once: an init container runs beside the sidecars that started before it."""
    running: Resources = {}
    peak: Resources = {}
    for container in containers:
        if container.ends_before_start:
            _raise(
                peak,
                (
                    (name, amount + running.get(name, 0))
                    for name, amount in amounts(container).items()
                ),
            )
        else:
            _add(running, amounts(container))
    _raise(running, peak.items())
    return running


def _add(total: Resources, more: Resources) -> None:
    for name, amount in more.items():
        total[name] = total.get(name, 0) + amount


def _raise(peak: Resources, amounts: Iterable[tuple[str, int]]) -> None:
    for name, amount in amounts:
        peak[name] = max(peak.get(name, 0), amount)
