"""Checks a real pod against the real inside of its node, just before it is bound."""

from collections.abc import Collection
from typing import NamedTuple

from gangyard.model.devices import VGPU_NUMBER, VGPU_RESOURCES, Container, Seat, Share
from gangyard_placement.core.inside import cards, kubelet
from gangyard_placement.core.inside.interior import Interior, Resident, State
from gangyard_placement.core.inside.needs import Need
from gangyard_placement.core.inside.view import objection
from gangyard_placement.core.inside.zones import Load, Zones


class Wait(NamedTuple):
    cause: str


class Refusal(NamedTuple):
    """`cause` follows the node's name."""

    cause: str


def check(
    interior: Interior | None, pod: Resident, leaving: Collection[str]
) -> Seat | Wait | Refusal:
    need = pod.need
    if cause := objection(interior.idle if interior else State(), need):
        return Refusal(f"is a node {cause}")
    if interior is None:
        return Seat()
    if _lacks_a_count(pod):
        return Refusal(f"gives a shared GPU only to a container that asks for {VGPU_NUMBER}")
    seat = _zones(interior, pod, need, leaving)
    if not (isinstance(seat, Seat) and need.asks):
        return seat
    shares = _shares(interior, pod, need, leaving)
    return shares if isinstance(shares, Wait | Refusal) else Seat(seat.zones, seat.split, shares)


def _lacks_a_count(pod: Resident) -> bool:
    anatomy = pod.presence.anatomy
    return any(
        VGPU_NUMBER not in each.requests and not VGPU_RESOURCES.isdisjoint(each.requests)
        for each in (anatomy and anatomy.containers) or (Container(pod.requests),)
    )


def _zones(
    interior: Interior, pod: Resident, need: Need, leaving: Collection[str]
) -> Seat | Wait | Refusal:
    present, reading = interior.footprints, interior.reading
    if reading is None or not kubelet.is_concerned(reading.machine, need):
        return Seat()
    machine, admitted = reading.machine, kubelet.admit(reading.zones(present), need)
    staying = {uid: each for uid, each in present.items() if uid not in leaving}
    if admitted is None:
        if len(staying) < len(present):
            return Wait("pods have yet to leave its zone")
        if present.keys() != reading.pods.keys() and _report_may_help(interior, need):
            return Wait("the node has yet to report its zones")
        return Refusal(f"has no NUMA zones in which {machine.policy} admits the pod")
    if machine.strict:
        others = [slot.need for slot in interior.waiting(pod.slot)]
        soon = reading.zones(staying)
        harmless = kubelet.admits_all(soon.less(admitted.load), others)
        if not harmless and kubelet.admits_all(soon, [*others, need]):
            return Wait("the kubelet would give it a zone that another pod needs")
        if _may_overtake(interior, need, admitted.load):
            return Wait("the kubelet has yet to admit the pod before it")
    return machine.seat_of(admitted.load)


def _report_may_help(interior: Interior, need: Need) -> bool:
    """Whether the pod fits beside those whose single zone we know."""
    assert interior.idle.zones is not None
    zones = interior.idle.zones
    for pod in interior.footprints.values():
        if pod.load.zones.bit_count() == 1:
            zones = zones.less(pod.load)
    return kubelet.admit(zones, need) is not None


def _may_overtake(interior: Interior, need: Need, load: Load) -> bool:
    """Whether it matters if the kubelet takes this pod before others that we have just bound."""
    starting = {
        uid: pod
        for uid, pod in interior.footprints.items()
        if not pod.admitted and interior.residents[uid].given is not None
    }
    if all(interior.residents[uid].need.steps == need.steps for uid in starting):
        return False
    before: Zones | None = interior.zones_with(interior.footprints.keys() - starting.keys())
    first = kubelet.admit(before, need) if before else None
    return first is None or first.load != load


def _shares(
    interior: Interior, pod: Resident, need: Need, leaving: Collection[str]
) -> tuple[Share, ...] | Wait | Refusal:
    residents = interior.residents
    # The device plugin isn't told which pod it serves, and takes the oldest that is waiting.
    if any(each.seat.shares and not each.presence.admitted for each in residents.values()):
        return Wait("the device plugin has yet to serve the pod before it")
    now = interior.cards_with(residents)
    soon = interior.cards_with([uid for uid in residents if uid not in leaving])
    assert now is not None
    assert soon is not None
    slot = interior.slots.get(pod.slot) if pod.slot else None
    if slot and slot.seat.shares and (slot.need.asks, slot.need.cards) == (need.asks, need.cards):
        picks = interior.picks(slot.seat.shares)
        if len(picks) == len(slot.seat.shares) and soon.holds(picks):
            return slot.seat.shares if now.holds(picks) else Wait("pods have yet to leave its GPU")
    reserved = interior.picks(s for other in interior.waiting(pod.slot) for s in other.seat.shares)
    barred = cards.barred_by_id(interior.cards, need.cards)
    if found := cards.fit(now.plus(reserved), need, 1, barred):
        return interior.shares(found[0])
    if cards.fit(soon.plus(reserved), need, 1, barred):
        return Wait("pods have yet to leave a GPU")
    return Refusal("has no shared GPU with room for the pod")
