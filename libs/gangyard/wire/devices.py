"""The messages of gangyard/common/v1/devices.proto."""

from collections.abc import Mapping

from gangyard.common.v1 import devices_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.model.devices import (
    Anatomy,
    Card,
    CardFilter,
    Container,
    Geometry,
    Numa,
    Seat,
    Share,
    Zone,
)
from gangyard.model.resources import Resources, format_resources, parse_amount


def encode_anatomy(anatomy: Anatomy) -> pb.Anatomy:
    cards = anatomy.cards
    return pb.Anatomy(
        containers=[
            pb.Container(
                requests=format_resources(c.requests), ends_before_start=c.ends_before_start
            )
            for c in anatomy.containers
        ],
        guaranteed=anatomy.guaranteed,
        numa_policy=anatomy.numa_policy,
        cards=_encode_filter(cards) if cards else None,
    )


def decode_anatomy(message: pb.Anatomy) -> Anatomy:
    return Anatomy(
        tuple(_decode_container(each, index) for index, each in enumerate(message.containers)),
        message.guaranteed,
        message.numa_policy,
        _decode_filter(message.cards) if message.HasField("cards") else None,
    )


def decode_requests(quantities: Mapping[str, str], field: str) -> Resources:
    """Sorted, and without amounts of 0."""
    requests = {}
    for resource, text in sorted(quantities.items()):
        try:
            if amount := parse_amount(resource, text):
                requests[resource] = amount
        except InvalidInputError as error:
            raise InvalidInputError(f"{field}[{resource}]: {error}") from None
    return requests


def _decode_container(message: pb.Container, index: int) -> Container:
    requests = decode_requests(message.requests, f"anatomy.containers[{index}].requests")
    return Container(requests, message.ends_before_start)


def _encode_filter(cards: CardFilter) -> pb.CardFilter:
    return pb.CardFilter(
        mode=cards.mode,
        models=cards.models,
        not_models=cards.not_models,
        ids=cards.ids,
        not_ids=cards.not_ids,
    )


def _decode_filter(m: pb.CardFilter) -> CardFilter:
    return CardFilter(m.mode, tuple(m.models), tuple(m.not_models), tuple(m.ids), tuple(m.not_ids))


def encode_seat(seat: Seat) -> pb.Seat:
    return pb.Seat(
        zones=seat.zones,
        split=[pb.ZonePart(amounts=amounts) for amounts in seat.split],
        shares=[
            pb.CardShare(
                card=share.card,
                memory=share.memory,
                cores=share.cores,
                container=share.container,
                geometry=share.geometry,
                instance=share.instance,
            )
            for share in seat.shares
        ],
    )


def decode_seat(message: pb.Seat) -> Seat:
    return Seat(
        tuple(message.zones),
        tuple(dict(part.amounts) for part in message.split),
        tuple(
            Share(m.card, m.memory, m.cores, m.container, m.geometry, m.instance)
            for m in message.shares
        ),
    )


def encode_numa(numa: Numa) -> pb.Numa:
    zones = [
        pb.NumaZone(
            name=z.name, allocatable=z.allocatable, available=z.available, capacity=z.capacity
        )
        for z in numa.zones
    ]
    return pb.Numa(
        policy=numa.policy, zones=zones, pod_scope=numa.pod_scope, fingerprint=numa.fingerprint
    )


def decode_numa(message: pb.Numa) -> Numa:
    zones = tuple(
        Zone(m.name, dict(m.allocatable), dict(m.available), dict(m.capacity))
        for m in message.zones
    )
    return Numa(message.policy, zones, message.pod_scope, message.fingerprint)


def encode_card(card: Card) -> pb.Card:
    return pb.Card(
        id=card.id,
        memory=card.memory,
        shares=card.shares,
        model=card.model,
        mode=card.mode,
        healthy=card.healthy,
        geometries=[pb.MigGeometry(name=g.name, instances=g.instances) for g in card.geometries],
        unit_mib=card.unit_mib,
    )


def decode_card(m: pb.Card) -> Card:
    geometries = tuple(Geometry(each.name, tuple(each.instances)) for each in m.geometries)
    return Card(m.id, m.memory, m.shares, m.model, m.mode, m.healthy, geometries, m.unit_mib or 1)
