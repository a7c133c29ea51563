"""Which live pod is where, and in which slot."""

from collections.abc import Collection, Mapping

from gangyard.model.placement import ReservationId
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.lodgers import VACANCY_TICKS, Lodgings
from gangyard_placement.core.occupancy import Occupancy, Occupant
from gangyard_placement.core.pods import Claim, Pod, Removal
from gangyard_placement.core.slots import Slots


class Roster:
    """Events only note what they disturb: the `stirred` claims and nodes await settling."""

    def __init__(self, holds: Mapping[ReservationId, Hold], ledger: Ledger) -> None:
        self.occupants: dict[str, Occupant] = {}
        self.slots: dict[Claim, Slots] = {}
        self.occupancy = Occupancy(ledger)
        self.lodgings = Lodgings()
        self.removals: list[Removal] = []
        self.stirred_slots: dict[Claim, Slots] = {}
        self.stirred_nodes: set[str] = set()
        self._holds = holds

    def put(self, pod: Pod) -> None:
        old = self.occupants.get(pod.uid)
        # A bind may be in flight, but the API server never binds a pod that is terminating.
        node = pod.node or (old.node if old and not pod.terminating else "")
        # A pod whose job was deleted loses its owner, and keeps its slot.
        kept = old and (old.rank is not None or old.pod.owners == pod.owners)
        if old and kept and node and (old.node, old.pod.claim) == (node, pod.claim):
            old.pod = pod
            self.recharge(old)
            self.stirred_nodes.add(node)
            return
        self.remove(pod.uid)
        if not node and not (pod.claim and pod.ours and not pod.gated and not pod.terminating):
            return
        occupant = self.occupants[pod.uid] = Occupant(pod, dismissed=bool(old and old.dismissed))
        if node:
            self.occupy(occupant, node)
            if pod.anchored and (vacancy := self.lodgings.vacancy_for(occupant)):
                self.remove(vacancy.pod.uid)
        if claim := pod.claim:
            if claim not in self.slots:
                self.slots[claim] = Slots(claim, self._holds.get(claim.reservation))
            self.slots[claim].join(occupant)
            self.stirred_slots[claim] = self.slots[claim]

    def remove(self, uid: str, succeeded: bool = False) -> None:
        occupant = self.occupants.pop(uid, None)
        if occupant is None:
            return
        self.lodgings.forget(occupant)
        if claim := occupant.pod.claim:
            slots = self.stirred_slots[claim] = self.slots[claim]
            if occupant.rank is not None:
                self.stirred_nodes.add(slots.nodes[occupant.rank])
                if succeeded:
                    slots.idle.add(occupant.rank)
            slots.leave(occupant)
            if not slots.members:
                del self.slots[claim]
        if occupant.node:
            self.occupancy.leave(occupant)
            self.stirred_nodes.add(occupant.node)

    def keep_vacant(self, uid: str) -> bool:
        """Whether a pod that has gone stays charged, for a replacement that needs its node."""
        occupant = self.occupants.get(uid)
        if not (occupant and occupant.pod.anchored and self._expects_successor(occupant)):
            return False
        self.lodgings.vacancies.setdefault(occupant, VACANCY_TICKS)
        return True

    def end_vacancies(self, ticks: int = 0) -> None:
        vacancies = self.lodgings.vacancies
        for occupant in list(vacancies):
            vacancies[occupant] -= ticks
            if vacancies[occupant] <= 0 or not self._expects_successor(occupant):
                self.remove(occupant.pod.uid)

    def _expects_successor(self, occupant: Occupant) -> bool:
        return any(not self._holds[host].retired for host in self.lodgings.hosts_of(occupant))

    def is_binding(self, uid: str) -> bool:
        occupant = self.occupants.get(uid)
        return bool(occupant and occupant.node and not occupant.pod.node)

    def slot_of(self, uid: str) -> tuple[Hold, Slot] | None:
        occupant = self.occupants.get(uid)
        if not (occupant and occupant.pod.claim and occupant.rank is not None):
            return None
        claim = occupant.pod.claim
        return self._holds[claim.reservation], Slot(claim.pod_set, occupant.rank)

    def hold_of(self, claim: Claim) -> Hold | None:
        return self._holds.get(claim.reservation)

    def slots_for(self, hold: Hold, pod_set: str) -> Slots | None:
        return self.slots.get(Claim(hold.id, hold.gang.namespace, pod_set))

    def pod_in(self, hold: Hold, slot: Slot) -> Occupant | None:
        """The pod that is bound there, or is being bound."""
        slots = self.slots_for(hold, slot.pod_set)
        occupant = slots.seated.get(slot.rank) if slots else None
        return occupant if occupant and occupant.node else None

    def lingers_at(self, hold: Hold, slot: Slot) -> bool:
        """Whether a dismissed pod may be this slot's. A sync gives such a pod no slot again."""
        claim = Claim(hold.id, hold.gang.namespace, slot.pod_set)
        return any(
            other.dismissed and other.rank is None and other.pod.claim == claim
            for other in self.occupancy.on(hold.node_of(slot))
        )

    def reopen(self, hold: Hold) -> None:
        """Call when the reservation has begun or ended."""
        self.lodgings.host(hold.gang, hold.id in self._holds)
        for slots in self._slots_of(hold):
            slots.open(self._holds.get(hold.id))
            for occupant in slots.members.values():
                self.recharge(occupant)
            self.stirred_slots[slots.claim] = slots

    def resized(self, hold: Hold, former_names: Collection[str]) -> None:
        """Call when its pod sets have changed. Pods keep their slots."""
        for name in dict.fromkeys((*former_names, *hold.pod_sets)):
            if slots := self.slots_for(hold, name):
                if slots.seated:
                    slots.pod_set = hold.pod_sets[name]
                    slots.follow_hold()
                else:
                    slots.open(hold)
                self.stirred_slots[slots.claim] = slots

    def stir(self, hold: Hold) -> None:
        for slots in self._slots_of(hold):
            slots.reconsider()
            self.stirred_slots[slots.claim] = slots

    def follow(self, hold: Hold) -> None:
        """Call when the reservation's slots have changed."""
        for slots in self._slots_of(hold):
            slots.follow_hold()
            self.stirred_slots[slots.claim] = slots

    def unseat(self, hold: Hold, leaving: Collection[Slot]) -> None:
        """The pods in these slots pay for themselves from now on."""
        for slot in leaving:
            slots = self.slots_for(hold, slot.pod_set)
            if slots and (occupant := slots.seated.get(slot.rank)):
                slots.leave(occupant)
                slots.join(occupant)
                self.recharge(occupant)
                self.stirred_slots[slots.claim] = slots

    def dismiss(self, occupant: Occupant, message: str) -> None:
        pod = occupant.pod
        if not occupant.leaving:
            self.removals.append(Removal(pod.uid, pod.namespace, pod.name, message))
        occupant.dismissed = True
        if pod.claim and occupant.rank is None:
            self.slots[pod.claim].leave(occupant)
            self.slots[pod.claim].join(occupant)

    def seat_bound(self) -> None:
        for slots in self.stirred_slots.values():
            for occupant in slots.seat_bound():
                self.recharge(occupant)

    def stays(self, other: Occupant, hold: Hold) -> bool:
        """Whether there is no point in this reservation's waiting for the pod to go."""
        pod = other.pod
        if hold.replaces and any(host in hold.replaces for host in self.lodgings.hosts_of(other)):
            return False
        if other.leaving or not pod.claim:
            return not other.leaving
        owner = pod.claim.reservation
        if owner not in self._holds:
            return not pod.ours
        spare = ReservationId(owner.uid, owner.attempt, pod.claim.pod_set, other.rank or 0)
        replaced = owner in hold.replaces or spare in hold.replaces
        return owner == hold.id or other.rank is None or not replaced

    def occupy(self, occupant: Occupant, node: str) -> None:
        self.occupancy.enter(occupant, node)
        self.stirred_nodes.add(node)
        self.recharge(occupant)

    def recharge(self, occupant: Occupant) -> None:
        claim, seated = occupant.pod.claim, occupant.rank is not None
        self.occupancy.recharge(occupant, self.slots[claim].admitted if claim and seated else {})
        self.lodgings.note(occupant)

    def _slots_of(self, hold: Hold) -> list[Slots]:
        if not self.slots:
            return []
        return [slots for name in hold.pod_sets if (slots := self.slots_for(hold, name))]
