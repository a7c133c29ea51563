"""Shared GPUs, from what device plugins put on a Node and from the vGPU plugin's ConfigMap."""

import re
from collections.abc import Mapping
from typing import Annotated

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.manifests.decoding import DecodingError, YamlReader
from gangyard.manifests.findings import Findings, quoted
from gangyard.manifests.metadata import Object
from gangyard.manifests.quantities import Quantity
from gangyard.manifests.shapes import Count, KubernetesShape, Positive, shaped
from gangyard.model.devices import (
    GPU_SHARE,
    HAMI_CORE,
    MIG,
    SHARE_MEMORY,
    SHARE_NUMBER,
    VGPU_NUMBER,
    Card,
    Geometry,
)
from gangyard.model.inventory import CardConfig, MigModel
from gangyard.model.resources import parse_amount
from gangyard.model.topology import Node

REGISTER_ANNOTATION = "volcano.sh/node-vgpu-register"
UNHEALTHY_ANNOTATION = "volcano.sh/gpu-unhealthy-ids"
DEVICE_CONFIG = "volcano-vgpu-device-config"

_CONFIG_KEY = "device-config.yaml"
_MAX_CARDS = 64
# Before the plugin had modes, an entry ended with the health.
_ENTRY = re.compile(r"([^,]+),([0-9]{1,9}),([0-9]{1,9}),([^,]*),(true|false)(?:,([^,]*))?")


class _Instances(KubernetesShape):
    memory: Positive
    count: Annotated[int, msgspec.Meta(ge=1, le=64)]


class _Geometry(KubernetesShape):
    group: str
    geometries: list[_Instances]


class _MigModel(KubernetesShape):
    models: list[str]
    allowed_geometries: list[_Geometry]


class _Nvidia(KubernetesShape):
    known_mig_geometries: list[_MigModel] = []
    gpu_memory_factor: Count = 1


class _DeviceConfig(KubernetesShape):
    nvidia: _Nvidia = msgspec.field(default_factory=_Nvidia)


class DeviceConfigShape(Object):
    unread = f"{Object.unread} binaryData immutable"

    data: dict[str, str] = {}


def with_cards(
    node: Node, annotations: Mapping[str, str], capacity: Mapping[str, Quantity], findings: Findings
) -> Node:
    """A fault here costs the node only its cards: its health and capacity must still be known."""
    if not (annotations or SHARE_MEMORY in node.allocatable or SHARE_MEMORY in capacity):
        return node

    def amount(resource: str, first: Mapping[str, Quantity], then: Mapping[str, Quantity]) -> int:
        return parse_amount(resource, str(first.get(resource, then.get(resource, 0))))

    cards: tuple[Card, ...] = ()
    fault = ""
    try:
        if REGISTER_ANNOTATION in annotations:
            cards = _registered(annotations[REGISTER_ANNOTATION])
            if cards and not amount(VGPU_NUMBER, node.allocatable, capacity):
                # The annotation outlives the plugin.
                cards = tuple(msgspec.structs.replace(card, healthy=False) for card in cards)
                fault = f"Its shared GPUs count as unhealthy: no {VGPU_NUMBER} is allocatable"
        # Allocatable lacks the unhealthy cards, so only capacity divides evenly.
        if not (cards and not fault) and (
            memory := amount(SHARE_MEMORY, capacity, node.allocatable)
        ):
            count = amount(SHARE_NUMBER, capacity, node.allocatable)
            cards, fault = _numbered(count, memory, annotations.get(UNHEALTHY_ANNOTATION, "")), ""
    except InvalidInputError as error:
        cards, fault = (), f"Its shared GPUs are left out: {error}"
    if fault:
        findings.warn("", fault)
    return msgspec.structs.replace(node, cards=cards, warnings=(fault,) if fault else ())


def _registered(text: str) -> tuple[Card, ...]:
    cards: dict[str, Card] = {}
    for entry in filter(None, map(str.strip, text.split(":"))):
        if not (match := _ENTRY.fullmatch(entry)):
            form = "UUID,shares,memory,model,true|false[,mode]"
            raise InvalidInputError(f"{REGISTER_ANNOTATION}: {quoted(entry)} is not {form}")
        uuid, shares, memory, model, health, mode = match.groups()
        if uuid in cards:
            raise InvalidInputError(f"{REGISTER_ANNOTATION}: {quoted(uuid)} is listed twice")
        mode = MIG if mode == MIG else HAMI_CORE
        cards[uuid] = Card(uuid, int(memory), int(shares), model, mode, healthy=health == "true")
    if len(cards) > _MAX_CARDS:
        raise InvalidInputError(f"{REGISTER_ANNOTATION} lists more than {_MAX_CARDS} cards")
    return tuple(cards.values())


def _numbered(count: int, memory: int, unhealthy: str) -> tuple[Card, ...]:
    if not 1 <= count <= _MAX_CARDS:
        raise InvalidInputError(
            f"{SHARE_MEMORY} needs a {SHARE_NUMBER} from 1 to {_MAX_CARDS}, not {count}"
        )
    broken = {each.strip() for each in unhealthy.split(",")}
    return tuple(
        Card(index, memory // count, mode=GPU_SHARE, healthy=index not in broken)
        for index in map(str, range(count))
    )


def read_device_config(shape: DeviceConfigShape, findings: Findings) -> CardConfig:
    field = f"data[{_CONFIG_KEY}]"
    if _CONFIG_KEY not in shape.data:
        findings.error(field, "is required")
        return CardConfig()
    try:
        documents = YamlReader(shape.data[_CONFIG_KEY].encode()).documents()
    except DecodingError as error:
        findings.error(field, f"line {error.line}: {error}")
        return CardConfig()
    # Not strict: the file is the plugin's, and most of its settings don't concern a scheduler.
    inner = Findings()
    config = shaped(next(iter(documents), None) or {}, _DeviceConfig, inner, field)
    for finding in inner.errors:
        findings.error(*finding)
    if config is None:
        return CardConfig()
    models = tuple(
        MigModel(tuple(model.models), tuple(map(_geometry, model.allowed_geometries)))
        for model in config.nvidia.known_mig_geometries
    )
    return CardConfig(models, max(config.nvidia.gpu_memory_factor, 1))


def _geometry(shape: _Geometry) -> Geometry:
    sizes = (each.memory for each in shape.geometries for _ in range(each.count))
    return Geometry(shape.group, tuple(sizes))
