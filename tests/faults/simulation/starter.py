"""Starts the pods that waited for their gang's admission, as shell/kubernetes/pods does."""

from gangyard.model.offers import PodOffer
from gangyard.model.placement import ReservationId
from gangyard_placement.core.pods import Claim

PATIENCE_MS, PATCH_RETRY_MS = 5000, 2000


def claim_in(offer):
    uid, attempt = offer.reservation.split("/")
    return Claim(ReservationId(uid, int(attempt)), offer.namespace, offer.pod_set)


class Starter:
    """One leader's. Its successor knows nothing of the offers that it leaves open."""

    def __init__(self, leader):
        self._leader, self.clock = leader, leader.clock
        self.world, self.cluster = leader.world, leader.world.cluster
        self._offers = {}

    def start(self, name, claim):
        if not self._leader.alive or self._is_open(self._offers.get(name)):
            return
        version, reservation = self.cluster.unstarted[name].version, claim.reservation
        named = f"{reservation.uid}/{reservation.attempt}"
        offer = PodOffer(claim.namespace, name, name, version, named, claim.pod_set, "")
        self._offers[name] = offer
        self._leader.receive(self._offer, offer)

    def is_busy_with(self, uid):
        """Until it is done, it takes no other step for that job."""
        offers = filter(self._is_open, self._offers.values()) if self._leader.alive else ()
        return any(claim_in(offer).reservation.uid == uid for offer in offers)

    def _is_open(self, offer):
        return bool(offer) and self._offers.get(offer.uid) is offer and self.cluster.awaits(offer)

    def _offer(self, offer):
        placement, reply = self.world.placement, (self._leader.receive, self._on_answer, offer)
        self.clock.send("offer", placement.receive, placement.offer_pod, offer, reply)
        self._leader.after(PATIENCE_MS, self._patch, offer)

    def _on_answer(self, offer, is_taken):
        if is_taken or not self._is_open(offer):
            return
        reservation = claim_in(offer).reservation
        if self.world.owners.is_admitted(reservation):
            self._patch(offer)
        else:
            del self._offers[offer.uid]
            self.world.owners.stir(reservation.uid)

    def _patch(self, offer):
        if self._is_open(offer):
            self.clock.send("pod patch", self.cluster.annotate, offer)
            self._leader.after(PATCH_RETRY_MS, self._patch, offer)
