"""Dominant resource fairness: a gang's share is that of the resource of which it has most."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

from gangyard.model.resources import PODS, Resources
from gangyard_admission.core.entry import Entry, Spare


def dominant_share(holder: Entry, total: Resources) -> Fraction:
    """Of the whole gang or, for a spare pod, of the gang once its higher ranks have gone."""
    grant = holder.record.status.grant
    held: Counter[str] = Counter()
    for part in grant.pod_sets if grant else ():
        held.update(part.usage)
        if isinstance(holder, Spare) and part.name == holder.pod_set:
            higher = max(0, part.count - 1 - holder.rank)
            held.subtract({name: higher * each for (_, name), each in holder.usage.items()})
    return largest_share(held.items(), total)


def largest_share(amounts: Iterable[tuple[str, int]], total: Resources) -> Fraction:
    shares = (Fraction(n, total[r]) for r, n in amounts if r != PODS and total.get(r))
    return max(shares, default=Fraction(0))
