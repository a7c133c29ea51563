"""NUMA zones, from NodeResourceTopology and from Volcano's Numatopology."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable

import msgspec

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import Object
from gangyard.manifests.quantities import Quantity, read_amount, read_fraction
from gangyard.manifests.shapes import Count, KubernetesShape
from gangyard.model.devices import (
    BEST_EFFORT,
    NUMA_POLICIES,
    RESTRICTED,
    SINGLE_NUMA_NODE,
    Numa,
    Zone,
)
from gangyard.model.inventory import ZoneReport
from gangyard.model.resources import CPU, Resources, units_per_whole

FINGERPRINT_ANNOTATION = "topology.node.k8s.io/fingerprint"

_NONE = "none"
_POLICIES = (_NONE, *NUMA_POLICIES)
_OLD_POLICIES = {
    "None": (_NONE, "container"),
    "BestEffort": (BEST_EFFORT, "container"),
    "BestEffortContainerLevel": (BEST_EFFORT, "container"),
    "BestEffortPodLevel": (BEST_EFFORT, "pod"),
    "Restricted": (RESTRICTED, "container"),
    "RestrictedContainerLevel": (RESTRICTED, "container"),
    "RestrictedPodLevel": (RESTRICTED, "pod"),
    "SingleNUMANodeContainerLevel": (SINGLE_NUMA_NODE, "container"),
    "SingleNUMANodePodLevel": (SINGLE_NUMA_NODE, "pod"),
}
_NUMBER = re.compile(r"[0-9]{1,9}\Z")
_CPU_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class _Attribute(KubernetesShape):
    name: str
    value: str


class _Resource(KubernetesShape):
    name: str
    allocatable: Quantity
    available: Quantity
    capacity: Quantity = 0


class _Zone(KubernetesShape):
    unread = "parent costs attributes"

    name: str
    type: str
    resources: list[_Resource] = []


class ResourceTopologyShape(Object):
    zones: list[_Zone]
    attributes: list[_Attribute] = []
    topology_policies: list[str] = []


class _Policies(KubernetesShape):
    cpu_manager: str = msgspec.field(default="", name="CPUManagerPolicy")
    topology_manager: str = msgspec.field(default="", name="TopologyManagerPolicy")


class _FreeSet(KubernetesShape):
    unread = "capacity"

    allocatable: str = ""


class _Cpu(KubernetesShape):
    numa: Count = 0
    socket: Count = 0
    core: Count = 0


class _NumatopologySpec(KubernetesShape):
    unread = "podAllocations"

    policies: _Policies = msgspec.field(default_factory=_Policies)
    res_reserved: dict[str, Quantity] = {}
    numares: dict[str, _FreeSet] = {}
    cpu_detail: dict[str, _Cpu] = {}


class NumatopologyShape(Object):
    spec: _NumatopologySpec


def read_resource_topology(shape: ResourceTopologyShape, findings: Findings) -> ZoneReport:
    policy, scope = _read_policy(shape, findings)
    zones: dict[str, Zone] = {}
    for index, zone in enumerate(shape.zones):
        if zone.type == "Node":  # The others are sockets, dies or cores.
            if zone.name in zones:
                findings.error(f"zones[{index}].name", f"{quoted(zone.name)} is listed twice")
            zones[zone.name] = _read_zone(zone, f"zones[{index}]", findings)
    if not zones:
        findings.warn("zones", "has none of type Node, so nothing is aligned")
    # An exporter lists CPUs and memory with nothing allocatable where their manager is off.
    aligned = {name for zone in zones.values() for name, n in zone.allocatable.items() if n}
    settings = {attribute.name: attribute.value for attribute in shape.attributes}
    if settings.get("cpuManagerPolicy", "").lower() == _NONE:
        aligned.discard(CPU)
    if settings.get("memoryManagerPolicy", "").lower() == _NONE:
        aligned = {name for name in aligned if not re.match(r"memory\Z|hugepages-", name)}
    narrowed = (_narrowed(zone, aligned) for zone in sorted(zones.values(), key=_numa_id))
    # Some machines have dozens of NUMA nodes that hold only a GPU's own memory.
    kept = tuple(zone for zone in narrowed if zone.allocatable or zone.capacity)
    annotated = shape.metadata.annotations.get(FINGERPRINT_ANNOTATION, "")
    fingerprint = settings.get("nodeTopologyPodsFingerprint") or annotated
    return ZoneReport(shape.metadata.name, Numa(policy, kept, scope == "pod", fingerprint))


def _read_policy(shape: ResourceTopologyShape, findings: Findings) -> tuple[str, str]:
    """The attributes override the deprecated list, of which only the first counts."""
    old = next(iter(shape.topology_policies), "") or "None"
    policy, scope = _OLD_POLICIES.get(old, ("", "container"))
    for index, attribute in enumerate(shape.attributes):
        field = f"attributes[{index}].value"
        if attribute.name == "topologyManagerPolicy":
            policy = _one_of(attribute.value or _NONE, _POLICIES, field, findings)
        elif attribute.name == "topologyManagerScope":
            scope = _one_of(attribute.value or scope, ("container", "pod"), field, findings)
    return policy or _one_of(old, _OLD_POLICIES, "topologyPolicies[0]", findings), scope


def _one_of(value: str, choices: Iterable[str], field: str, findings: Findings) -> str:
    if value not in choices:
        findings.error(field, f"must be one of {', '.join(choices)}, not {quoted(value)}")
    return value


def _read_zone(zone: _Zone, path: str, findings: Findings) -> Zone:
    allocatable: Resources = {}
    available: Resources = {}
    capacity: Resources = {}
    for index, each in enumerate(zone.resources):
        name, field = each.name, f"{path}.resources[{index}]"
        if name in allocatable:
            findings.error(f"{field}.name", f"{quoted(name)} is listed twice")
        allocatable[name] = read_amount(name, each.allocatable, f"{field}.allocatable", findings)
        free = read_amount(name, each.available, f"{field}.available", findings)
        available[name] = min(free, allocatable[name])
        whole = read_amount(name, each.capacity, f"{field}.capacity", findings)
        if whole > allocatable[name]:
            capacity[name] = whole
    return Zone(zone.name, allocatable, available, capacity)


def _narrowed(zone: Zone, aligned: set[str]) -> Zone:
    def kept(amounts: Resources) -> Resources:
        return {name: n for name, n in sorted(amounts.items()) if n and name in aligned}

    return Zone(zone.name, kept(zone.allocatable), kept(zone.available), kept(zone.capacity))


def _numa_id(zone: Zone) -> tuple[int, str]:
    number = _NUMBER.search(zone.name)
    return int(number[0]) if number else 0, zone.name


def read_numatopology(shape: NumatopologyShape, findings: Findings) -> ZoneReport:
    spec = shape.spec
    field = "spec.policies.TopologyManagerPolicy"
    policy = _one_of(spec.policies.topology_manager or _NONE, _POLICIES, field, findings)
    zones = _cpu_zones(spec, findings) if spec.policies.cpu_manager == "static" else ()
    return ZoneReport(shape.metadata.name, Numa(policy, zones), only_cpus=True)


def _cpu_zones(spec: _NumatopologySpec, findings: Findings) -> tuple[Zone, ...]:
    cpus: dict[int, _Cpu] = {}
    for key, cpu in spec.cpu_detail.items():
        if _NUMBER.match(key):
            cpus[int(key)] = cpu
        else:
            findings.error(f"spec.cpuDetail[{key}]", "a key here is the number of a CPU")
    # Despite its name, this is the set that no container has to itself, reserved CPUs included.
    is_free = _read_cpu_set(spec.numares.get(CPU, _FreeSet()).allocatable, findings)
    reserved = read_fraction(spec.res_reserved.get(CPU, 0), "spec.resReserved.cpu", findings)
    # The kubelet reserves core by core, from the lowest.
    by_core = sorted(cpus, key=lambda number: (cpus[number].socket, cpus[number].core, number))
    usable = by_core[math.ceil(reserved) :]
    capacity = Counter(cpu.numa for cpu in cpus.values())
    allocatable = Counter(cpus[number].numa for number in usable)
    available = Counter(cpus[number].numa for number in usable if is_free(number))

    def amounts(count: int) -> Resources:
        return {CPU: count * units_per_whole(CPU)} if count else {}

    return tuple(
        Zone(
            f"node-{numa}",
            amounts(allocatable[numa]),
            amounts(available[numa]),
            amounts(whole) if whole > allocatable[numa] else {},
        )
        for numa, whole in sorted(capacity.items())
    )


def _read_cpu_set(text: str, findings: Findings) -> Callable[[int], bool]:
    ranges = []
    for part in text.split(",") if text.strip() else ():
        match = _CPU_RANGE.fullmatch(part.strip())
        if not (match and (span := range(int(match[1]), int(match[2] or match[1]) + 1))):
            cause = f"{quoted(text)} is not a set of CPUs such as 0-3,8"
            findings.error("spec.numares.cpu.allocatable", cause)
            break
        ranges.append(span)
    return lambda number: any(number in span for span in ranges)
