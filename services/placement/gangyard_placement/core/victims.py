"""The room half of the victim search: which reservations must go for a gang to fit."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from gangyard.model.placement import Assignment, Fits, Placed
from gangyard.model.reasons import NoRoom
from gangyard_placement.core.gangs import GangSearch, Miss
from gangyard_placement.core.holds import Hold, Portion, Slot, ranks_by_set, whole_id
from gangyard_placement.core.leaving_out import LeavingOut
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.nodes import Mask
from gangyard_placement.core.tallies import Tallies

# Where an eviction can harm the gang, every choice among so few candidates is tried.
MAX_EXHAUSTED = 6


def find_victims(
    search: GangSearch, ledger: Ledger, candidates: Sequence[Portion], revision: int
) -> Fits | NoRoom:
    """The answer always comes from the real search, with exactly the victims left out."""
    found = search.place(ledger)
    if not isinstance(found, Miss):
        return Fits(found.nodes)
    if not candidates or found.problem:
        return search.explain(found, revision)
    rules = found.trial.rules

    with LeavingOut(ledger, (), [search]) as out:

        def place_without(holds: Sequence[Portion]) -> Placed | Miss:
            out.only(holds)
            return search.place(ledger)

        def fits_without(holds: Sequence[Portion]) -> bool:
            return not isinstance(place_without(holds), Miss)

        def welcome_without(holds: Sequence[Portion]) -> Mask:
            out.only(holds)
            return search.welcome(ledger)

        def tallies() -> Tallies:
            out.only(())
            return Tallies(search.parts, search.table, ledger, search.clearance)

        victims = tallies().fewest_of(candidates)
        found = place_without(candidates if victims is None else victims)
        if victims is not None and isinstance(found, Miss):
            victims = _by_searching(tallies(), candidates, fits_without)
            if victims is None and rules and not rules.monotone:
                for fewer in _choices(candidates, welcome_without, fits_without):
                    if victims := _by_searching(tallies(), fewer, fits_without):
                        break
            found = place_without(candidates if victims is None else victims)
        if isinstance(found, Miss):
            return search.explain(found, revision)
        return Fits(found.nodes, tuple(hold.id for hold in victims or ()))


def find_repair_victims(
    search: GangSearch,
    ledger: Ledger,
    hold: Hold,
    empty: Sequence[Slot],
    gone: Sequence[Portion],
    candidates: Sequence[Portion],
    revision: int,
) -> Fits | NoRoom:
    """For all these empty ranks of a reserved gang. Its own spare slots may be victims too."""
    wanted = ranks_by_set(empty)
    parts = search.loosely(hold.standing(), wanted)

    with LeavingOut(ledger) as out:

        def repaired_without(victims: Sequence[Portion], regardless: bool = False) -> Assignment:
            leaving = [*gone, *victims]
            out.only(leaving)
            own = {Slot(p.id.pod_set, p.id.rank) for p in leaving if whole_id(p.id) == hold.id}
            nodes = hold.standing(own)
            for name, ranks in wanted.items():
                had = nodes.get(name, ())
                nodes[name] = had + ("",) * (ranks[-1] + 1 - len(had))
            found = search.extend(ledger, nodes, wanted, hold.barred(), regardless)
            for name, spots in found.items():
                nodes[name] = tuple(
                    spots[rank].node if rank in spots else node
                    for rank, node in enumerate(nodes[name])
                )
            return nodes

        def fits_without(victims: Sequence[Portion], regardless: bool = False) -> bool:
            nodes = repaired_without(victims, regardless)
            return all(nodes[name][rank] for name, rank in empty)

        def tallies() -> Tallies:
            out.only(gone)
            return Tallies(parts, search.table, ledger, search.clearance)

        victims = tallies().fewest_of(candidates)
        if victims is not None and not fits_without(victims):
            victims = _by_searching(tallies(), candidates, fits_without)
        nodes = repaired_without(candidates if victims is None else victims)
        if victims is not None:
            return Fits(nodes, tuple(victim.id for victim in victims))
        by_earmarks = search.clearance is not None and fits_without(candidates, regardless=True)
    fitting = {name: sum(bool(nodes[name][r]) for r in ranks) for name, ranks in wanted.items()}
    short = min(wanted, key=lambda name: fitting[name] - len(wanted[name]))
    part = next(part for part in parts if part.pod_set.name == short)
    return NoRoom(
        pod_set=short,
        requests={r: amount for r, amount in part.pod_set.requests.items() if amount},
        needed=len(wanted[short]),
        fitting=fitting[short],
        fitting_if_idle=len(wanted[short]),  # Not worked out, so it rules nothing out.
        matching_nodes=part.shape.eligible.count,
        revision=revision,
        by_earmarks=by_earmarks,
    )


def _choices(
    candidates: Sequence[Portion],
    welcome_without: Callable[[Sequence[Portion]], Mask],
    fits_without: Callable[[Sequence[Portion]], bool],
) -> Iterator[Sequence[Portion]]:
    """Fewer candidates, for a gang that needs some of them to stay: to be near them, say."""
    harmless: list[Portion] = []

    def add(run: Sequence[Portion], before: Mask) -> Mask:
        after = welcome_without([*harmless, *run])
        if not np.any(before & ~after):
            harmless.extend(run)
            return after
        if len(run) == 1:
            return before
        return add(run[len(run) // 2 :], add(run[: len(run) // 2], before))

    add(candidates, welcome_without(()))
    if 0 < len(harmless) < len(candidates):
        yield harmless
    if len(candidates) <= MAX_EXHAUSTED:
        for size in range(1, len(candidates)):
            yield from filter(fits_without, combinations(candidates, size))


def _by_searching(
    tallies: Tallies,
    candidates: Sequence[Portion],
    fits_without: Callable[[Sequence[Portion]], bool],
) -> list[Portion] | None:
    """For what the counts don't show: rules, seats, and pod sets in each other's way."""
    counted = length = tallies.leave_out_until_met(candidates) or 0
    stride = 1
    while not fits_without(candidates[:length]):
        if length >= len(candidates):
            return None
        length += stride
        stride *= 2
    victims = list(candidates[:length])
    tallies.leave_out(victims[counted:])
    tallies.no_more_to_leave_out()

    def spare(start: int, end: int) -> None:
        """Tries a run of victims at once, and else its later half and then its earlier one."""
        run = victims[start:end]
        tallies.put_back(run)
        if tallies.met() and fits_without(victims[:start] + victims[end:]):
            del victims[start:end]
            return
        tallies.leave_out(run)
        if len(run) > 1:
            spare((start + end) // 2, end)
            spare(start, (start + end) // 2)

    # Less room can make the search luckier: repeat until nobody is spared.
    while True:
        before = len(victims)
        spare(0, before)
        if len(victims) == before:
            return victims
