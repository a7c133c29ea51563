"""The inside of a node: NUMA zones and shared GPUs, and a pod's place among them."""

from collections.abc import Sequence

from gangyard.model.resources import Resources
from gangyard.model.value import Value

BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE = "best-effort", "restricted", "single-numa-node"
NUMA_POLICIES = (BEST_EFFORT, RESTRICTED, SINGLE_NUMA_NODE)
# The kubelet's own default limit. Its hints are subsets of the zones.
MAX_ZONES = 8

# How a card is shared: by volcano-vgpu-device-plugin in two modes, or by the plugin before it.
HAMI_CORE, MIG, GPU_SHARE = "hami-core", "mig", "gpushare"

VGPU_NUMBER = "volcano.sh/vgpu-number"
VGPU_MEMORY = "volcano.sh/vgpu-memory"
VGPU_PERCENTAGE = "volcano.sh/vgpu-memory-percentage"
VGPU_CORES = "volcano.sh/vgpu-cores"
GPU_BYTES = "nvidia.com/gpu-memory"
SHARE_NUMBER = "volcano.sh/gpu-number"
SHARE_MEMORY = "volcano.sh/gpu-memory"
VGPU_RESOURCES = frozenset((VGPU_NUMBER, VGPU_MEMORY, VGPU_PERCENTAGE, VGPU_CORES, GPU_BYTES))
CARD_RESOURCES = VGPU_RESOURCES | {SHARE_NUMBER, SHARE_MEMORY}
MIB = 2**20


class Zone(Value, frozen=True):
    """Lists only what the kubelet aligns: no cpu or memory unless that manager is static.

    `available` is as last reported, and a resource that it lacks has none left. `capacity`
    includes reserved CPUs and unhealthy devices; a resource that it lacks has its `allocatable`.
    """

    name: str
    allocatable: Resources = {}
    available: Resources = {}
    capacity: Resources = {}


class Numa(Value, frozen=True):
    """`policy` is one of NUMA_POLICIES, or "none". Zones are in the order of their NUMA ids.

    `fingerprint` changes with the pods that the report covers, if its exporter has one.
    """

    policy: str
    zones: tuple[Zone, ...]
    pod_scope: bool = False
    fingerprint: str = ""


class Geometry(Value, frozen=True):
    """One way to cut a card into MIG instances: the MiB of each, in the plugin's order."""

    name: str
    instances: tuple[int, ...]


class Card(Value, frozen=True):
    """A GPU that up to `shares` containers use at once. With GPU_SHARE, `id` is its index.

    `memory` is as the plugin registers it, in units of `unit_mib`. Only MIG has `geometries`.
    """

    id: str
    memory: int
    shares: int = 0
    model: str = ""
    mode: str = HAMI_CORE
    healthy: bool = True
    geometries: tuple[Geometry, ...] = ()
    unit_mib: int = 1


class Container(Value, frozen=True):
    requests: Resources
    ends_before_start: bool = False


class CardFilter(Value, frozen=True):
    """The cards that a pod accepts. A model is matched by any part of its name, in any case."""

    mode: str = ""
    models: tuple[str, ...] = ()
    not_models: tuple[str, ...] = ()
    ids: tuple[str, ...] = ()
    not_ids: tuple[str, ...] = ()


class Anatomy(Value, frozen=True):
    """What the kubelet and device plugins see of a pod beyond its total.

    Without `containers`, one container has all the requests. `numa_policy` is a policy that the
    node's kubelet must have. `containers` are in the order in which they start.
    """

    containers: tuple[Container, ...] = ()
    guaranteed: bool = False
    numa_policy: str = ""
    cards: CardFilter | None = None


class Share(Value, frozen=True):
    """One container's part of a card. `container` counts only those that ask for cards.

    On a MIG card it is the `instance` at that position of the `geometry`.
    """

    card: str
    memory: int = 0
    cores: int = 0
    container: int = 0
    geometry: str = ""
    instance: int = 0


class Seat(Value, frozen=True):
    """Where one pod goes inside its node. With several `zones`, `split` is its part of each.

    Where the kubelet is free to divide a resource among them, each part is the most it may take.
    """

    zones: tuple[str, ...] = ()
    split: tuple[Resources, ...] = ()
    shares: tuple[Share, ...] = ()


NO_SEAT = Seat()


class Presence(Value, frozen=True):
    """What a live pod shows of its place inside its node.

    `seat` is what its annotations say. The kubelet has `admitted` it once it has a start time,
    or has left Pending.
    """

    anatomy: Anatomy | None = None
    seat: Seat = Seat()
    admitted: bool = False


def peak_requests(containers: Sequence[Container]) -> Resources:
    """The most held at once: an init container runs beside those that started before it."""
    running: Resources = {}
    peak: Resources = {}
    for container in containers:
        for resource, amount in container.requests.items():
            held = running.get(resource, 0) + amount
            peak[resource] = max(peak.get(resource, 0), held)
            if not container.ends_before_start:
                running[resource] = held
    return peak


def unadvertised(cards: Sequence[Card]) -> Resources:
    """What a node with these cards holds of the resources that no device plugin advertises."""
    shared = [card for card in cards if card.mode != GPU_SHARE]
    if not shared:
        return {}
    memory = sum(card.memory * card.unit_mib for card in shared)
    return {VGPU_PERCENTAGE: 100 * len(shared), GPU_BYTES: memory * MIB}


def quota_requests(requests: Resources, anatomy: Anatomy | None) -> Resources:
    """What one pod is charged: a container asks for memory and cores on each of its cards."""
    if VGPU_NUMBER not in requests:
        return requests
    charged = dict(requests)
    for container in (anatomy and anatomy.containers) or (Container(requests),):
        further_cards = max(container.requests.get(VGPU_NUMBER, 1) - 1, 0)
        for resource in VGPU_RESOURCES.intersection(container.requests, charged) - {VGPU_NUMBER}:
            charged[resource] += further_cards * container.requests[resource]
    return charged
