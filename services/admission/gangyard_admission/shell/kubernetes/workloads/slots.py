"""What a grant knows of its slots and a topologyAssignment can't say. This is a stored format."""

import re
from collections.abc import Iterator
from uuid import UUID

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.model.devices import Seat
from gangyard.model.value import Value
from gangyard.model.workloads import Grant, PodSetGrant

_GPU_UUID = re.compile(r"GPU-([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})")
_UUID_BYTES = 16


class Slots(Value, frozen=True):
    """`holes` are the ranks without a node. `seat_of` has, by rank, an index into `seats`.

    Those are the distinct ones, once the cards that are named by a UUID have been blanked.
    `cards` has these UUIDs in the order of ranks and shares; as text, 10,000 would not fit.
    """

    holes: tuple[int, ...] = ()
    seats: tuple[Seat, ...] = ()
    seat_of: tuple[int, ...] = ()
    cards: bytes = b""


def slots_of(grant: Grant) -> dict[str, Slots]:
    """By pod set, for those with a hole or a seat."""
    return {part.name: _packed(part) for part in grant.pod_sets if part.seats or "" in part.nodes}


def with_slots(grant: Grant, slots: dict[str, Slots]) -> Grant:
    """For a grant with the nodes of its topologyAssignments. Raises InvalidInputError."""
    parts = (_unpacked(p, slots[p.name]) if p.name in slots else p for p in grant.pod_sets)
    return replace(grant, pod_sets=tuple(parts))


def _packed(part: PodSetGrant) -> Slots:
    cards = bytearray()
    known: dict[str, tuple[int, Seat]] = {}  # By repr: a seat holds dicts, and has no hash.
    seat_of = []
    for seat in part.seats:
        shares = list(seat.shares)
        for index, share in enumerate(shares):
            if match := _GPU_UUID.fullmatch(share.card):
                cards += UUID(match[1]).bytes
                shares[index] = replace(share, card="")
        blanked = replace(seat, shares=tuple(shares))
        seat_of.append(known.setdefault(repr(blanked), (len(known), blanked))[0])
    holes = tuple(rank for rank, node in enumerate(part.nodes) if not node)
    return Slots(holes, tuple(seat for _, seat in known.values()), tuple(seat_of), bytes(cards))


def _unpacked(part: PodSetGrant, slots: Slots) -> PodSetGrant:
    holes, named = set(slots.holes), iter(part.nodes)
    ranks = range(len(part.nodes) + len(holes))
    uuids = _uuids(slots.cards)
    try:
        nodes = tuple(["" if rank in holes else next(named) for rank in ranks])
        seats = tuple([_with_cards(slots.seats[index], uuids) for index in slots.seat_of])
    except (StopIteration, IndexError, ValueError):
        nodes, seats = (), ()
    if not nodes or len(seats) not in (0, len(nodes)):
        raise InvalidInputError(f"the slots of pod set {part.name} don't match its nodes")
    return replace(part, nodes=nodes, seats=seats)


def _uuids(cards: bytes) -> Iterator[UUID]:
    starts = range(0, len(cards), _UUID_BYTES)
    return (UUID(bytes=cards[start : start + _UUID_BYTES]) for start in starts)


def _with_cards(seat: Seat, uuids: Iterator[UUID]) -> Seat:
    shares = [
        each if each.card else replace(each, card=f"GPU-{next(uuids)}") for each in seat.shares
    ]
    return replace(seat, shares=tuple(shares))
