"""The fewest victims that free a preemptor's quota, in one order of eviction."""

from operator import attrgetter

from gangyard_admission.core import books
from gangyard_admission.core.entry import HOLDS, Entry, Spare
from gangyard_admission.core.victims import Need, Sweep, Victims, stretch_after, stretches


def free_quota(need: Need, sweep: Sweep, trial: books.Trial) -> Victims | None:
    """Leaves the victims lifted."""
    victims: Victims = {}
    steps, too_few = sweep.run(trial), 0
    while not need.is_met(sweep.may_borrow):
        too_few = len(victims)
        next_look = too_few + stretch_after(too_few)
        while len(victims) < next_look and (step := next(steps, None)):
            victims |= step
        if len(victims) == too_few:
            return None
    # The last stretch may have gone too far.
    while len(victims) > too_few + 1 and _is_spared(
        need, sweep.may_borrow, trial, next(reversed(victims))
    ):
        victims.popitem()
    for spared in spare(need, sweep.may_borrow, trial, list(victims)[:-1]):
        del victims[spared]
    return victims


def with_their_spares(victims: Victims) -> Victims:
    """Spare pods go with their gang, and come before it."""
    return {
        spare: victims[gang]
        for gang in filter(attrgetter("spares"), victims)
        for spare in gang.spares.values()
        if spare.tenure is HOLDS
    } | victims


def fewest_victims(need: Need, sweep: Sweep) -> Victims | None:
    with need.trial() as trial:
        victims = free_quota(need, sweep, trial)
        # Staying within nominal is the price of reclaiming. If nothing is reclaimed after all,
        # nobody should be evicted to pay it.
        if victims and not sweep.may_borrow and sweep.permits_borrowing(victims):
            for spared in spare(need, True, trial, list(victims)):
                del victims[spared]
        return victims and with_their_spares(victims)


def spare(need: Need, may_borrow: bool, trial: books.Trial, victims: list[Entry]) -> list[Entry]:
    """Puts back, from the last, each victim that the quota does not need; returns those."""
    spared: list[Entry] = []
    alike = need.findings.alike
    too_large: set[Entry] = set()  # Where one can't be spared, no earlier one of its size can.
    for stretch in stretches(reversed(victims)):
        doubtful = [victim for victim in stretch if alike(victim) not in too_large]
        if len(doubtful) > 2 and Spare not in map(type, doubtful):
            trial.put_back_all(doubtful)
            if need.is_met(may_borrow):
                spared += doubtful
                continue
            trial.lift_all(doubtful)
        for victim in doubtful:
            goes_with_gang = isinstance(victim, Spare) and victim.gang in trial.lifted
            if goes_with_gang or alike(victim) in too_large:
                continue
            if _is_spared(need, may_borrow, trial, victim):
                spared.append(victim)
            else:
                too_large.add(alike(victim))
    return spared[::-1]


def _is_spared(need: Need, may_borrow: bool, trial: books.Trial, victim: Entry) -> bool:
    """Puts it back if the quota can do without it."""
    trial.put_back(victim)
    if not (is_met := need.is_met(may_borrow)):
        trial.lift(victim)
    return is_met
