"""Takes reservations off the ledger for the length of a search."""

from collections.abc import Sequence

from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.holds import Portion
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.loads import FEW
from gangyard_placement.core.lodgers import Lodgers


class LeavingOut:
    """Until the `with` block ends.

    If it is told all the `searches` that will run, and they read only room, many reservations stay
    charged, and their room is credited to the nodes in one step.
    """

    def __init__(
        self, ledger: Ledger, portions: Sequence[Portion] = (), searches: Sequence[GangSearch] = ()
    ) -> None:
        self._ledger = ledger
        self._searches = searches
        self._out: set[Portion] = set()
        self.only(portions)

    def only(self, portions: Sequence[Portion]) -> None:
        ledger, searches = self._ledger, self._searches
        ledger.credits.pop(self, None)
        if len(portions) > FEW and searches and all(s.reads_only_room(ledger) for s in searches):
            credited, portions = _without_and_with_lodgers(portions)
            ledger.credits[self] = ledger.footprints(searches[0].table).of(credited)
        wanted = set(portions)
        for portion in wanted ^ self._out:
            portion.charge(ledger, -1 if portion in wanted else 1)
        ledger.left_out -= self._out
        ledger.left_out |= wanted
        self._out = wanted

    def __enter__(self) -> "LeavingOut":
        return self

    def __exit__(self, *_: object) -> None:
        self.only(())


def _without_and_with_lodgers(
    portions: Sequence[Portion],
) -> tuple[Sequence[Portion], Sequence[Portion]]:
    """Two reservations may name one lodger, so their room can't be added up."""
    if Lodgers not in map(type, portions):
        return portions, ()
    return (
        [each for each in portions if not isinstance(each, Lodgers)],
        [each for each in portions if isinstance(each, Lodgers)],
    )
