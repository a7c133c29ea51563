"""The grant of a gang that Volcano has placed: where its pods are, whatever its queue allows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import msgspec

from gangyard.errors import InvalidInputError
from gangyard.manifests import Json
from gangyard.manifests.devices import read_presence
from gangyard.manifests.templates import TemplateSpec
from gangyard.model.devices import NO_SEAT, Seat
from gangyard.model.queues import DEFAULT_QUEUE, SHARED_FLAVOR, grant_name
from gangyard.model.workloads import Grant, PodSet, PodSetGrant, State, WorkloadSpec, WorkloadStatus
from gangyard_admission.core.shared_demand import requests_of


class Runner(NamedTuple):
    """A pod that has a node. `rank` is the one that it would like, if it cares."""

    uid: str
    pod_set: str
    node: str
    rank: int | None = None
    seat: Seat = NO_SEAT


def seat_of(spec: Json, annotations: Mapping[str, str]) -> Seat:
    """Its shares of GPUs, which then wait for its replacement as those of our own pods do."""
    return read_presence(msgspec.convert(spec, TemplateSpec), annotations, started=True).seat


def running_status(
    spec: WorkloadSpec,
    runners: Sequence[Runner],
    since: int,
    *,
    is_whole: bool,
    ended: Mapping[str, int] | None = None,
) -> WorkloadStatus:
    """Raises InvalidInputError. `ended` counts the pods of each set that need no node again.

    A gang that `is_whole` by Volcano's rule is owed nothing, even if we would have picked other
    pods for its minimum. Any other gets holes, which placement repairs before it serves anyone.
    """
    if not spec.pod_sets:
        raise InvalidInputError("\n".join(spec.unsupported))
    parts = []
    for pod_set in spec.pod_sets:
        own = [each for each in runners if each.pod_set == pod_set.name]
        needed = 0 if is_whole else pod_set.count - (ended or {}).get(pod_set.name, 0)
        parts.append(_part(pod_set, own, min(pod_set.count, max(len(own), needed))))
    queue = grant_name(spec.shared_queue or DEFAULT_QUEUE)
    return WorkloadStatus(State.ADMITTED, 1, Grant(queue, tuple(parts), since, since))


def _part(pod_set: PodSet, runners: Sequence[Runner], least: int) -> PodSetGrant:
    seated = _by_rank(runners, least)
    ranks = range(max(least, max(seated, default=-1) + 1))
    pods = max(least, len(runners))
    each = requests_of([(pod_set, 1)])
    seats = tuple(seated[rank].seat if rank in seated else NO_SEAT for rank in ranks)
    return PodSetGrant(
        pod_set.name,
        pods,
        dict.fromkeys(each, SHARED_FLAVOR),
        {resource: pods * amount for resource, amount in each.items()},
        tuple(seated[rank].node if rank in seated else "" for rank in ranks),
        seats if any(seat != NO_SEAT for seat in seats) else (),
        least=least if least < pod_set.count else None,
    )


def _by_rank(runners: Sequence[Runner], least: int) -> dict[int, Runner]:
    """Each keeps its own rank, unless one below `least` would stay empty."""
    seated = {each.rank: each for each in runners if each.rank is not None and each.rank < least}
    others = [each for each in runners if each.rank is None or seated.get(each.rank) is not each]
    others.sort(key=lambda each: each.rank or 0)
    empty = [rank for rank in range(least) if rank not in seated]
    seated |= zip(empty, others, strict=False)
    free = (rank for rank in count(least) if rank not in seated)
    for each in others[len(empty) :]:
        seated[next(free) if each.rank is None or each.rank in seated else each.rank] = each
    return seated


def paid_for(
    grant: Grant, runners: Sequence[Runner], claimed: Sequence[Runner]
) -> Iterator[Runner]:
    """Those for which it has a slot on their node, beside the pods that have `claimed` theirs."""
    slots = Counter((part.name, node) for part in grant.pod_sets for node in part.nodes)
    slots.subtract((each.pod_set, each.node) for each in claimed)
    for each in runners:
        if slots[each.pod_set, each.node] > 0:
            slots[each.pod_set, each.node] -= 1
            yield each
