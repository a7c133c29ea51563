"""Accounts for a miss in numbers, and says that waiting can't help only where that is certain."""

from collections.abc import Sequence

from gangyard.model.reasons import NoRoom
from gangyard_placement.core.arranging import Miss, is_impossible
from gangyard_placement.core.conditions import conditions
from gangyard_placement.core.entangled import most_chosen
from gangyard_placement.core.fitting import Offer, Trial
from gangyard_placement.core.shapes import MOST_PODS, Part


def refusal(miss: Miss, idle: Trial, revision: int) -> NoRoom:
    """`idle` must offer each set no less than any state of these nodes could."""
    part, trial = miss.part, miss.trial
    pod_set, shape = part
    fitting, if_idle, scarce, eligible = 0, 0, "", shape.eligible
    if not miss.problem:
        offer = trial.offer(part, alone=not miss.crowded)
        if (fitting := _most(part, offer)[0]) >= pod_set.count:
            # Either it follows pods that have no place, or its slices and its rules conflict.
            offer = trial.offer(part)
            fitting = min(_most(part, offer)[0], pod_set.count - 1)
        if_idle = max(fitting, _most_if_idle(part, idle))
        if miss.crowded and if_idle >= pod_set.count and _in_its_own_way(idle):
            if_idle = fitting
        eligible, scarce = offer.eligible, _scarce(part, trial, offer, fitting)
        if trial.view and (need := trial.interiors.need_of(pod_set)):
            for remaining, cause in trial.view.excluded(need):
                eligible = eligible.only(remaining, cause)
    return NoRoom(
        pod_set=pod_set.name,
        requests={r: amount for r, amount in pod_set.requests.items() if amount},
        needed=pod_set.count,
        fitting=fitting,
        # The wire's counts have 32 bits.
        fitting_if_idle=min(if_idle, MOST_PODS),
        matching_nodes=eligible.count,
        revision=revision,
        excluded=eligible.excluded,
        scarce_resource=scarce,
        tier=_tier(part),
        crowded=miss.crowded,
        problem=miss.problem,
        slices=", ".join(
            f"{each.size} to a {each.tier}"
            if isinstance(each.tier, str)
            else f"{each.size} to a domain of tier {each.tier}"
            for each in (pod_set.topology.slices if pod_set.topology else ())
            if each.required
        ),
        by_rules=bool(trial.rules and trial.rules.refused()),
    )


def _most(part: Part, offer: Offer) -> tuple[int, int]:
    """The pods that are known to fit, and the most that might."""
    most = part.shape.most(offer.fit)
    if not (offer.chooser and offer.chooser.hard):
        return most, most
    found, possible = most_chosen(offer, offer.chooser, part.pod_set.count)
    # The chooser can't get one rule wrong, but may miss a way to meet two.
    exact = possible < part.pod_set.count and len(offer.chooser.limits) < 2
    return min(most, found), min(most, possible) if exact else most


def _most_if_idle(part: Part, idle: Trial) -> int:
    if idle.rules is None and idle.view is None:
        return part.shape.most_if_idle
    return _most(part, idle.offer(part, alone=True))[1]


def _in_its_own_way(idle: Trial) -> bool:
    parts: Sequence[Part] = [part for part in idle.parts if part.pod_set.count]
    table = parts[0].shape.table
    if not all(condition.holds(idle.room, table) for condition in conditions(parts, table)):
        return True
    return is_impossible(parts, idle)


def _scarce(part: Part, trial: Trial, offer: Offer, fitting: int) -> str:
    """Nothing is, where rules alone are in the way."""
    pod_set, shape = part
    by_resources = shape.fit(offer.room)
    if shape.bound is not None and shape.layout and len(fellows := trial.fellows(part)):
        home = shape.layout.home(shape.bound, fellows)
        shape, by_resources = shape.only(home), by_resources * home
    if (most := shape.most(by_resources)) < pod_set.count:
        return shape.scarcest(offer.room, most, pod_set.count)
    need = trial.interiors.need_of(pod_set)
    if trial.view and need and shape.most(by_resources.clip(max=trial.view.cap(need))) < most:
        return need.scarce
    return ""


def _tier(part: Part) -> str:
    shape = part.shape
    if shape.layout is None or shape.bound is None:
        return ""
    tier = shape.layout.tiers[shape.bound]
    return tier.name or f"tier {tier.number}"
