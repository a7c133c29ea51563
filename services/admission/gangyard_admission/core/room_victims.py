"""One set of victims that frees both the quota and the room, of which none could be spared."""

from collections.abc import Iterable, Sequence
from functools import partial
from operator import attrgetter

from gangyard.model.placement import Fits, Gang, ReservationId, WhatIf
from gangyard_admission.core import books
from gangyard_admission.core.dialogue import Dialogue
from gangyard_admission.core.entry import LEAVES, Entry
from gangyard_admission.core.quota_victims import free_quota, spare, with_their_spares
from gangyard_admission.core.victims import Need, Sweep, Victims, all_of


def reservations(entries: Iterable[Entry]) -> tuple[ReservationId, ...]:
    return tuple(map(attrgetter("reservation"), entries))


def pick(
    gang: Gang,
    gone: Iterable[Entry],
    candidates: Sequence[Entry],
    more: dict[str, int] | None = None,
    named: dict[ReservationId, Entry] | None = None,
) -> Dialogue[list[Entry] | None]:
    """The candidates that must go too for the gang to have room; None if all are not enough.

    `named` keeps whose each reservation is, for further questions about the same candidates.
    """
    offered, named = reservations(candidates), {} if named is None else named
    answer = yield WhatIf(gang, reservations(gone), offered, more or {})
    if not isinstance(answer, Fits):
        return None
    if not all(map(named.__contains__, answer.victims)):
        named.update(zip(offered, candidates, strict=True))
    return list(map(named.__getitem__, answer.victims))


class RoomVictims:
    """The room of those who are `leaving` anyway is counted on before anyone is evicted.

    With `more`, the gang runs already, and the room is for that many spare pods.
    """

    def __init__(
        self,
        gang: Gang,
        need: Need,
        sweep: Sweep,
        leaving: list[Entry],
        more: dict[str, int] | None = None,
        trial: type[books.Trial] = books.Trial,
    ) -> None:
        self._trial = partial(trial, alike=need.findings.alike)
        self._more = more
        self._gang = gang
        self._need = need
        self._sweep = sweep
        self._leaving = leaving
        self._awaited: list[Entry] = []

    def run(self) -> Dialogue[tuple[Victims, list[Entry]] | None]:
        """The victims, and the leaving workloads to wait for."""
        with self._trial() as trial:
            for_quota = free_quota(self._need, self._sweep, trial)
        if for_quota is None:
            return None
        if (for_room := (yield from self._for_room(for_quota))) is not None:
            victims = yield from self._minimise(for_quota | for_room, list(for_quota))
            return victims, self._awaited
        # A borrower gives up only so much, and quota's pick may have spent that on scattered nodes.
        if not for_quota or (for_room := (yield from self._for_room({}))) is None:
            return None
        with self._trial(for_room) as trial:
            for_quota = free_quota(self._need, self._sweep, trial)
        if for_quota is None:
            return None
        victims = yield from self._minimise(for_room | for_quota, [*for_room, *for_quota])
        return victims, self._awaited

    def _for_room(self, gone: Victims) -> Dialogue[Victims | None]:
        with self._trial(gone) as trial:
            eligible = self._sweep.eligible(trial)
        picked = yield from self._pick(gone, eligible)
        if picked is None:
            return None
        with self._trial(gone) as trial:
            victims = all_of(self._sweep.run(trial, set(picked)))
        if len(victims) == len(picked):
            return victims
        # Each of them could go, but not all. Placement picks again, from a series that can.
        with self._trial(gone) as trial:
            series = all_of(self._sweep.run(trial))
        picked = yield from self._pick(gone, series)
        return None if picked is None else {victim: series[victim] for victim in picked}

    def _minimise(self, victims: Victims, doubtful: list[Entry]) -> Dialogue[Victims]:
        """Offers placement those that quota can do without; it keeps the ones that room needs."""
        if len(whole := with_their_spares(victims)) > len(victims):
            victims, doubtful = whole, list(whole)
        while doubtful:
            with self._trial(victims) as trial:
                may_borrow = self._sweep.permits_borrowing(victims)
                spared = dict.fromkeys(spare(self._need, may_borrow, trial, doubtful))
            if not spared:
                break
            rest = {victim: victims[victim] for victim in victims if victim not in spared}
            if (pinned := (yield from self._pick(rest, spared))) is not None:
                victims = rest | {victim: victims[victim] for victim in pinned}
            doubtful = [victim for victim in doubtful if victim not in spared]
        return with_their_spares(victims)

    def _pick(self, gone: Victims, candidates: Iterable[Entry]) -> Dialogue[list[Entry] | None]:
        """Different orders of eviction often come to the same question, which is asked once."""
        findings, offered = self._need.findings, (*self._leaving, *candidates)
        if (picked := findings.picks.get(question := (frozenset(gone), offered))) is None:
            picked = yield from pick(self._gang, gone, offered, self._more, findings.named)
            if picked is None:
                return None
            findings.picks[question] = picked
        self._awaited = [entry for entry in picked if entry.tenure is LEAVES]
        return [entry for entry in picked if entry.tenure is not LEAVES]
