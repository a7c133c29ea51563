"""What a pod asks of the inside of a node, in a form that can key a cache."""

from typing import NamedTuple

from gangyard.model.devices import (
    CARD_RESOURCES,
    GPU_BYTES,
    MIB,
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
    peak_requests,
)
from gangyard.model.resources import CPU, Resources

Amounts = tuple[tuple[str, int], ...]

_PLAIN = Anatomy()


def is_memory(resource: str) -> bool:
    return resource == "memory" or resource.startswith("hugepages-")


class Step(NamedTuple):
    """What the kubelet may align of one container."""

    amounts: Amounts
    ends_before_start: bool = False


class Ask(NamedTuple):
    """One container's wish on each of `number` cards: `percent`, else `mib`, else `memory`."""

    number: int
    memory: int = 0
    mib: int = 0
    percent: int = 0
    cores: int = 0
    older_plugin: bool = False


class Need(NamedTuple):
    """`total` is what the `steps` hold in the end."""

    steps: tuple[Step, ...]
    total: Amounts
    policy: str = ""
    asks: tuple[Ask, ...] = ()
    cards: CardFilter = CardFilter()

    @property
    def scarce(self) -> str:
        return "room on one GPU" if self.asks else "room in one NUMA zone"


def is_particular(requests: Resources, anatomy: Anatomy | None) -> bool:
    """Whether the pod can't use a node that has neither zones nor cards."""
    return bool(anatomy and anatomy.numa_policy) or not CARD_RESOURCES.isdisjoint(requests)


def need_of(requests: Resources, anatomy: Anatomy | None) -> Need:
    anatomy = anatomy or _PLAIN
    containers = anatomy.containers or (Container(requests),)
    aligned = [
        Container(_alignable(each.requests, anatomy.guaranteed), each.ends_before_start)
        for each in containers
    ]
    return Need(
        tuple(Step(_amounts(c.requests), c.ends_before_start) for c in aligned if c.requests),
        _amounts(peak_requests(aligned)),
        anatomy.numa_policy,
        () if CARD_RESOURCES.isdisjoint(requests) else _asks(requests, containers),
        anatomy.cards or CardFilter(),
    )


def _amounts(requests: Resources) -> Amounts:
    return tuple(sorted(requests.items()))


def _alignable(requests: Resources, guaranteed: bool) -> Resources:
    """Devices in every QoS class; memory and whole CPUs only for Guaranteed pods."""
    return {
        resource: amount
        for resource, amount in requests.items()
        if amount
        and (
            "/" in resource
            or (guaranteed and (is_memory(resource) or (resource == CPU and not amount % 1000)))
        )
    }


def _asks(requests: Resources, containers: tuple[Container, ...]) -> tuple[Ask, ...]:
    if memory := requests.get(SHARE_MEMORY):
        return (Ask(1, memory, older_plugin=True),)
    if number := requests.get(SHARE_NUMBER):
        return (Ask(number, percent=100, cores=100, older_plugin=True),)
    asking = [c.requests for c in containers if any(map(c.requests.get, VGPU_RESOURCES))]
    return tuple(map(_ask, asking))


def _ask(requests: Resources) -> Ask:
    memory, mib = requests.get(VGPU_MEMORY, 0), -(-requests.get(GPU_BYTES, 0) // MIB)
    percent = requests.get(VGPU_PERCENTAGE) or (0 if memory or mib else 100)
    return Ask(requests.get(VGPU_NUMBER) or 1, memory, mib, percent, requests.get(VGPU_CORES, 0))
