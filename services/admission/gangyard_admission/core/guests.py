"""The order in which a booked gang evicts: its guests first, whatever the policy says."""

from collections.abc import Collection, Iterator

from gangyard.model.workloads import PreemptionGround
from gangyard_admission.core import books
from gangyard_admission.core.entry import Entry, Tenure
from gangyard_admission.core.victims import Need, Sweep, Victims


class GuestSweep:
    """`then` has the victims that it could take anyway."""

    def __init__(self, need: Need, guests: list[Entry], then: Sweep | None = None) -> None:
        self.may_borrow = then is None or then.may_borrow
        self._need, self._then = need, then
        settled = (g for g in guests if g.tenure is Tenure.HOLDS or g.may_be_overtaken)
        self._guests = need.in_order(settled)

    def run(self, trial: books.Trial, among: Collection[Entry] | None = None) -> Iterator[Victims]:
        for guest in self._guests:
            if guest not in trial.lifted and (among is None or guest in among):
                trial.lift(guest)
                own = guest.queue is self._need.queue
                yield {guest: PreemptionGround.IN_QUEUE if own else PreemptionGround.RECLAIM}
        if self._then:
            yield from self._then.run(trial, among)

    def eligible(self, trial: books.Trial) -> list[Entry]:
        guests = [guest for guest in self._guests if guest not in trial.lifted]
        return list(dict.fromkeys(guests + (self._then.eligible(trial) if self._then else [])))

    def permits_borrowing(self, victims: Collection[Entry]) -> bool:
        return self._then is None or self._then.permits_borrowing(victims)
