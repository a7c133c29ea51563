"""The room half of the victim search: which reservations must go for a gang to fit."""

from collections.abc import Callable

from gangyard.model.placement import Fits
from gangyard.model.reasons import NoRoom
from gangyard_placement.core.gangs import GangSearch, Miss
from gangyard_placement.core.holds import Hold, LeavingOut
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.tallies import Tallies


def find_victims(
    search: GangSearch, ledger: Ledger, candidates: list[Hold], revision: int
) -> Fits | NoRoom:
    """The answer always comes from the real search, with exactly the victims left out."""
    found = search.place(ledger)
    if not isinstance(found, Miss):
        return Fits(found.nodes)
    shape = found.part.shape
    if not candidates or shape.problem:
        return search.explain(found, revision)

    with LeavingOut(ledger) as out:

        def fits_without(holds: list[Hold]) -> bool:
            out.only(holds)
            return not isinstance(search.place(ledger), Miss)

        victims = _by_counting(Tallies(search, ledger), candidates)
        if victims is not None and not fits_without(victims):
            out.only(())
            victims = _by_searching(Tallies(search, ledger), candidates, fits_without)
        out.only(candidates if victims is None else victims)
        found = search.place(ledger)
        if isinstance(found, Miss):
            return search.explain(found, revision)
        return Fits(found.nodes, tuple(hold.gang.id for hold in victims or ()))


def _shortest_prefix(tallies: Tallies, candidates: list[Hold]) -> int | None:
    for length, candidate in enumerate(candidates):
        if tallies.met():
            return length
        tallies.leave_out([candidate])
    return len(candidates) if tallies.met() else None


def _by_counting(tallies: Tallies, candidates: list[Hold]) -> list[Hold] | None:
    """Victims of which the counts prove each one necessary. They may not be enough."""
    length = _shortest_prefix(tallies, candidates)
    if length is None:
        return None
    tallies.no_more_to_leave_out()
    victims = []
    for candidate in reversed(candidates[:length]):
        tallies.put_back([candidate])
        if not tallies.met():
            tallies.leave_out([candidate])
            victims.append(candidate)
    return victims[::-1]


def _by_searching(
    tallies: Tallies, candidates: list[Hold], fits_without: Callable[[list[Hold]], bool]
) -> list[Hold] | None:
    """For pod sets that get in each other's way in a manner that the counts don't show."""
    counted = length = _shortest_prefix(tallies, candidates) or 0
    stride = 1
    while not fits_without(candidates[:length]):
        if length >= len(candidates):
            return None
        length += stride
        stride *= 2
    victims = candidates[:length]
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

    # With several pod sets, less room can make the search luckier: repeat until nobody is spared.
    while True:
        before = len(victims)
        spare(0, before)
        if len(victims) == before:
            return victims
