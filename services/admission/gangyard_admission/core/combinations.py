"""The ways to give a workload its flavors, whatever is in use at present."""

from collections.abc import Iterator
from itertools import islice, product

from gangyard.model.queues import Flavor
from gangyard_admission.core.demand import Demand, flavor_clash
from gangyard_admission.core.nomination import Choice, Contender
from gangyard_admission.core.prospects import least_counts
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.room import MAX_COMBINATIONS


def reachable(contender: Contender) -> Iterator[Choice]:
    """The flavors on which its least size would have quota in an idle cohort."""
    demand, queue = contender.demand, contender.queue
    for choice in combinations(demand, least_counts(demand)):
        if all(amount <= queue.potential(pool) for pool, amount in choice.usage.items()):
            yield choice


def combinations(demand: Demand, counts: tuple[int, ...]) -> Iterator[Choice]:
    """The first of the ways to give each slot a flavor that suits its pods."""
    for flavors in islice(product(*suitable_flavors(demand)), MAX_COMBINATIONS):
        taken = list(zip(demand.slots, flavors, strict=True))
        if len(taken) > 1 and any(
            flavor_clash(pod_set, [flavor for slot, flavor in taken if index in slot.per_pod])
            for index, pod_set in enumerate(demand.pod_sets)
        ):
            continue
        usage: Usage = {}
        for slot, flavor in taken:
            for resource, amount in slot.amounts(counts).items():
                if amount:
                    usage[flavor.name, resource] = usage.get((flavor.name, resource), 0) + amount
        yield Choice(counts, list(flavors), usage)


def suitable_flavors(demand: Demand) -> list[list[Flavor]]:
    """By slot."""
    return [[flavor for flavor, mismatch in s.options if not mismatch] for s in demand.slots]
