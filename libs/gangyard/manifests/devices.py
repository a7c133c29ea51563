"""How pods spell their needs inside a node, and the annotations that device plugins read."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.names import comma_separated
from gangyard.manifests.pods import Demand, PodDemand, PodSpec, read_demand
from gangyard.model.devices import (
    CARD_RESOURCES,
    GPU_BYTES,
    HAMI_CORE,
    MIB,
    MIG,
    NUMA_POLICIES,
    SHARE_MEMORY,
    SHARE_NUMBER,
    VGPU_CORES,
    VGPU_MEMORY,
    VGPU_NUMBER,
    VGPU_PERCENTAGE,
    VGPU_RESOURCES,
    Anatomy,
    CardFilter,
    Container,
    Presence,
    Seat,
    Share,
    peak_requests,
)
from gangyard.model.resources import CPU, GPU, Resources
from gangyard.model.workloads import PodSet

ZONES_ANNOTATION = "gangyard.dev/numa-zones"
NUMA_POLICY_ANNOTATION = "volcano.sh/numa-topology-policy"
_MODE = "volcano.sh/vgpu-mode"
_GROUP_POLICY = "volcano.sh/vgpu-podgroup-policy"
_FILTERS = {
    "models": "nvidia.com/use-gputype",
    "not_models": "nvidia.com/nouse-gputype",
    "ids": "volcano.sh/vgpu-use-gpuuuid",
    "not_ids": "volcano.sh/vgpu-nouse-gpuuuid",
}
_SHARES = "volcano.sh/vgpu-ids-new"
_PHASE = "volcano.sh/bind-phase"
_INDEXES = "volcano.sh/gpu-index"


_MAX_CONTAINERS = 64
_MEMORY_SPELLINGS = (VGPU_MEMORY, GPU_BYTES)
_SHARE = re.compile(r"([^,\[]+)(?:\[(.+)-([0-9]{1,4})\])?,[^,]*,([0-9]{1,10}),([0-9]{1,3})")


def read_anatomy(
    demand: PodDemand, annotations: Mapping[str, str], field: str, findings: Findings
) -> tuple[Anatomy | None, list[tuple[str, str]]]:
    """Also gives what can't be honoured, as phrase and field. `field` is the template's path."""
    anatomy = _anatomy(demand, annotations)
    where = f"{field}.metadata.annotations"
    gaps = []
    if anatomy:
        _check_names(anatomy, f"{where}[{NUMA_POLICY_ANNOTATION}]", f"{where}[{_MODE}]", findings)
    for container in demand.containers:
        if CARD_RESOURCES.isdisjoint(container.requests):
            continue
        _check_cards(container.requests, f"{container.field}.limits", findings)
        if ".initContainers[" in container.field:
            gaps.append(("a shared GPU in an init container", container.field))
        if annotations.get(_GROUP_POLICY) == "spread":
            gaps.append(("spreading a group over shared GPUs", f"{where}[{_GROUP_POLICY}]"))
    if _mixes_plugins(demand.container_requests()):
        gaps.append(("more than one way of asking for GPUs", f"{field}.spec.containers"))
    return anatomy, list(dict.fromkeys(gaps))


def check_anatomy(pod_set: PodSet, field: str, findings: Findings) -> None:
    """For a pod set that comes from no template."""
    anatomy, path = pod_set.anatomy or Anatomy(), f"{field}.anatomy"
    _check_names(anatomy, f"{path}.numa_policy", f"{path}.cards.mode", findings)
    findings.at_most(_MAX_CONTAINERS, len(anatomy.containers), f"{path}.containers")
    if _mixes_plugins(pod_set.requests):
        findings.error(f"{field}.requests", "has more than one way of asking for GPUs")
    for name in _FILTERS if anatomy.cards else ():
        if any(comma_separated(text) != (text,) for text in getattr(anatomy.cards, name)):
            findings.error(f"{path}.cards.{name}", "has a blank, padded or comma-separated entry")
    for index, container in enumerate(anatomy.containers):
        where = f"{path}.containers[{index}]"
        _check_cards(container.requests, f"{where}.requests", findings)
        if container.ends_before_start and not CARD_RESOURCES.isdisjoint(container.requests):
            findings.error(where, "an init container can't have a shared GPU")
    if anatomy.containers and anatomy.containers[-1].ends_before_start:
        findings.error(f"{path}.containers", "ends with an init container")
    for index, container in enumerate(anatomy.containers or (Container(pod_set.requests),)):
        if anatomy.guaranteed and not {CPU, "memory"} <= container.requests.keys():
            findings.error(f"{path}.guaranteed", f"needs cpu and memory in container {index}")
    if not anatomy.containers:
        _check_cards(pod_set.requests, f"{field}.requests", findings)
        return
    peak = peak_requests(anatomy.containers)
    for resource in sorted(peak.keys() | CARD_RESOURCES.intersection(pod_set.requests)):
        need, given = peak.get(resource, 0), pod_set.requests.get(resource, 0)
        if need > given or (need < given and "/" in resource):
            findings.error(f"{field}.requests[{resource}]", "is not what the containers add up to")


def missing_card_counts(pod_spec: Json) -> list[int]:
    """The containers that ask for a card's memory, but for nothing that calls the device plugin."""
    missing = []
    for index, container in enumerate(pod_spec.get("containers") or ()):
        resources = container.get("resources") or {}
        asked = {*(resources.get("limits") or ()), *(resources.get("requests") or ())}
        if asked & VGPU_RESOURCES and VGPU_NUMBER not in asked:
            missing.append(index)
    return missing


def read_presence(spec: PodSpec, annotations: Mapping[str, str], started: bool) -> Presence:
    """Never fails: the pod exists, whatever it says."""
    demand = read_demand(spec, "spec", Findings())
    requests = demand.container_requests()
    shares: tuple[Share, ...] = ()
    if not VGPU_RESOURCES.isdisjoint(requests):
        shares = tuple(_read_shares(annotations.get(_SHARES, "")))
    elif SHARE_MEMORY in requests or SHARE_NUMBER in requests:
        memory = requests.get(SHARE_MEMORY, 0)
        cards = comma_separated(annotations.get(_INDEXES, ""))
        shares = tuple(Share(card, memory, 0 if memory else 100) for card in cards)
    return Presence(
        _anatomy(demand, annotations),
        Seat(comma_separated(annotations.get(ZONES_ANNOTATION, "")), shares=shares),
        started or (bool(shares) and annotations.get(_PHASE) in ("success", "failed")),
    )


def bind_annotations(seat: Seat, node: str, now_seconds: float) -> dict[str, str]:
    annotations = {ZONES_ANNOTATION: ",".join(seat.zones)} if seat.zones else {}
    if not seat.shares:
        return annotations
    if seat.shares[0].card.isdecimal():
        return annotations | {
            _INDEXES: ",".join(share.card for share in seat.shares),
            "volcano.sh/predicate-time": str(int(now_seconds * 10**9)),
        }
    by_container = groupby(seat.shares, lambda share: share.container)
    devices = ";".join("".join(map(_spell_share, shares)) for _, shares in by_container)
    return annotations | {
        _SHARES: devices,
        _PHASE: "allocating",
        "volcano.sh/devices-to-allocate": devices,
        "volcano.sh/vgpu-node": node,
        "volcano.sh/vgpu-time": str(int(now_seconds)),
        "volcano.sh/bind-time": str(int(now_seconds)),
    }


def _spell_share(share: Share) -> str:
    instance = f"[{share.geometry}-{share.instance}]" if share.geometry else ""
    return f"{share.card}{instance},NVIDIA,{share.memory},{share.cores}:"


def _read_shares(text: str) -> Iterator[Share]:
    for container, devices in enumerate(text.split(";")):
        for match in filter(None, map(_SHARE.fullmatch, devices.split(":"))):
            card, geometry, instance, memory, cores = match.groups("")
            yield Share(card, int(memory), int(cores), container, geometry, int(instance or 0))


def _anatomy(demand: PodDemand, annotations: Mapping[str, str]) -> Anatomy | None:
    # With resources of the whole pod, the kubelet aligns neither CPUs nor memory.
    guaranteed = bool(demand.containers) and not (demand.whole.requests or demand.whole.limits)
    guaranteed = guaranteed and all(map(_is_guaranteed, demand.containers))
    containers = _containers(demand.containers, guaranteed)
    if len(containers) == 1 and not (guaranteed and demand.overhead):
        containers = ()
    cards = None
    if annotations and any(not CARD_RESOURCES.isdisjoint(c.requests) for c in demand.containers):
        lists = {name: comma_separated(annotations.get(key, "")) for name, key in _FILTERS.items()}
        if any(lists.values()) or annotations.get(_MODE):
            cards = CardFilter(annotations.get(_MODE, ""), **lists)
    policy = annotations.get(NUMA_POLICY_ANNOTATION, "")
    anatomy = Anatomy(containers, guaranteed, "" if policy == "none" else policy, cards)
    return None if anatomy == Anatomy() else anatomy


def _containers(demands: Sequence[Demand], guaranteed: bool) -> tuple[Container, ...]:
    """Keeps only what can be aligned or shared, so that most pods have nothing to store."""
    containers = [
        Container(
            {r: n for r, n in each.requests.items() if n and (guaranteed or "/" in r)},
            each.ends_before_start,
        )
        for each in demands
    ]
    kept = [container for container in containers if container.requests]
    if len(kept) > 1 and kept[-1].ends_before_start:
        kept.append(Container({}))
    return tuple(kept)


def _is_guaranteed(container: Demand) -> bool:
    limits = container.limits
    return all(limits.get(r) and limits[r] == container.requests.get(r) for r in (CPU, "memory"))


def _mixes_plugins(requests: Resources) -> bool:
    asked = {resource for resource, amount in requests.items() if amount}
    old = len(asked & {SHARE_MEMORY, SHARE_NUMBER})
    return old + bool(asked & VGPU_RESOURCES) > 1 or {GPU, GPU_BYTES} <= asked


def _check_names(anatomy: Anatomy, policy_field: str, mode_field: str, findings: Findings) -> None:
    if anatomy.numa_policy not in ("", *NUMA_POLICIES):
        known = ", ".join(NUMA_POLICIES)
        findings.error(policy_field, f"{quoted(anatomy.numa_policy)} is not one of {known}")
    if anatomy.cards and anatomy.cards.mode not in ("", HAMI_CORE, MIG):
        findings.error(mode_field, f"{quoted(anatomy.cards.mode)} is neither {HAMI_CORE} nor {MIG}")


def _check_cards(requests: Resources, field: str, findings: Findings) -> None:
    for resource in (VGPU_CORES, VGPU_PERCENTAGE):
        if requests.get(resource, 0) > 100:
            findings.error(f"{field}[{resource}]", "is a percentage of one card, so at most 100")
    if all(requests.get(resource) for resource in _MEMORY_SPELLINGS):
        findings.error(f"{field}[{GPU_BYTES}]", f"can't be combined with {VGPU_MEMORY}")
    if 0 < requests.get(GPU_BYTES, 0) < MIB:
        findings.error(f"{field}[{GPU_BYTES}]", "is in bytes: give a unit, as in 20Gi")
    if requests.get(VGPU_MEMORY, 0) >= MIB * 16:
        findings.error(f"{field}[{VGPU_MEMORY}]", "is in MiB: give no unit, as in 20480")
