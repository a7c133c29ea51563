"""Tests a real pod against its real node, and the real pods there, just before it is bound."""

from typing import NamedTuple

from gangyard.model.devices import Seat
from gangyard.model.resources import Resources, describe_resources
from gangyard_placement.core import inside
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.eligibility import objection
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.occupancy import shortage
from gangyard_placement.core.pods import Pod
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.rules import recheck


class Wait(NamedTuple):
    """Until something changes on one of `nodes`. Only a wait for pods to go is `sure` to end."""

    cause: str
    nodes: frozenset[str]
    sure: bool = True


class Unfit(NamedTuple):
    """`cause` follows the node's name. Unless it is `plain`, the search may pick the node again."""

    cause: str
    plain: bool = False


def check_pod(
    cluster: Cluster,
    ledger: Ledger,
    roster: Roster,
    hold: Hold,
    slot: Slot,
    pod: Pod,
    demand: Resources,
) -> Seat | Wait | Unfit:
    node = cluster.nodes[hold.node_of(slot)]
    others, here = roster.occupancy.on(node.name), frozenset((node.name,))
    if cause := objection(node, pod.constraint):
        return Unfit(cause)
    if shortage(node, demand, others):
        if short := shortage(node, demand, (o for o in others if roster.stays(o, hold))):
            return Unfit(f"is short of {describe_resources(short)}", plain=True)
        return Wait("other pods have yet to leave", here)
    if conflict := recheck(ledger.census, cluster, pod.uid, pod.resident, node.name):
        blockers = [roster.occupants[uid] for uid in conflict.blockers]
        if not blockers or any(roster.stays(blocker, hold) for blocker in blockers):
            return Unfit(conflict.cause)
        return Wait(f"it {conflict.cause}", here | {blocker.node for blocker in blockers})
    leaving = [other.pod.uid for other in others if not roster.stays(other, hold)]
    verdict = ledger.interiors.admit(
        pod.uid, node.name, pod.requests, pod.presence, (hold.id, *slot), leaving
    )
    if isinstance(verdict, inside.Wait):
        return Wait(verdict.cause, here, sure=bool(leaving))
    return Unfit(verdict.cause) if isinstance(verdict, inside.Refusal) else verdict
