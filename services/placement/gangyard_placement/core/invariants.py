"""Recounts from the reservations and the pods, so that drift in the running totals shows."""

from collections import Counter
from collections.abc import Mapping

from gangyard.errors import InvariantError
from gangyard.model.inventory import DEVICE_CLASS_PREFIX
from gangyard.model.placement import ReservationId
from gangyard_placement.core.allocations import Allocations
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.holds import Hold, Slot
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.news import News
from gangyard_placement.core.repair import Repairs
from gangyard_placement.core.roster import Roster
from gangyard_placement.core.shapes import demand_of


def check_invariants(
    cluster: Cluster,
    ledger: Ledger,
    holds: Mapping[ReservationId, Hold],
    roster: Roster,
    allocations: Allocations,
    repairs: Repairs,
    news: News,
) -> None:
    recount: Counter[tuple[str, str]] = Counter()
    for hold in holds.values():
        for slot in hold.slots():
            node = hold.node_of(slot)
            _add(recount, node, demand_of(hold.pod_sets[slot.pod_set].requests))
            if node not in cluster.nodes and not (hold.id in news.doomed or slot in hold.shedding):
                raise InvariantError(f"{hold.id} keeps a slot on {node}, which is gone")
        for demand, pods_on in hold.former.load:
            for node in Counter(pods_on).elements():
                _add(recount, node, demand)
        _check_repair(hold, repairs, news)
    _add_pods(recount, holds, roster)
    for node, devices in allocations.unused.items():
        _add(recount, node, devices)
    charged = {(node, r): n for r, used in ledger.used.items() for node, n in used.items()}
    if difference := charged.items() ^ recount.items():
        raise InvariantError(f"the ledger and a recount differ in {sorted(difference)[:6]}")
    if cluster.table.names != sorted(cluster.nodes):
        raise InvariantError("the node table is out of date")
    overdrawn = {
        name
        for (name, resource), amount in recount.items()
        if resource.startswith(DEVICE_CLASS_PREFIX)
        and name in cluster.nodes
        and amount > cluster.nodes[name].allocatable.get(resource, 0)
    }
    for resource, column in ledger.room(cluster.table).items():
        balances = ledger.balances(cluster.table, resource).tolist()
        for name, free, balance in zip(cluster.table.names, column.tolist(), balances, strict=True):
            left = cluster.nodes[name].allocatable.get(resource, 0) - recount[name, resource]
            if balance != left:
                raise InvariantError(f"{name} has a balance of {balance} {resource}, not {left}")
            if resource.startswith(DEVICE_CLASS_PREFIX) and name in overdrawn:
                left = 0
            if free != max(0, left):
                raise InvariantError(f"{name} shows {free} {resource} free, but has {left}")
    if stale := {*news.doomed, *news.repairs, *repairs.queue} - holds.keys():
        raise InvariantError(f"damage has outlived {sorted(stale)}")


def _check_repair(hold: Hold, repairs: Repairs, news: News) -> None:
    holes = {
        Slot(name, rank)
        for name, nodes in hold.assignment.items()
        for rank, node in enumerate(nodes[: hold.pod_sets[name].count])
        if not node
    }
    if hold.missing != holes - hold.dropped:
        raise InvariantError(f"{hold.id} misses {sorted(hold.missing)}, but has {sorted(holes)}")
    awaits_repair = bool(hold.missing) and hold.id not in news.doomed
    if awaits_repair != (hold.id in repairs.queue and hold.id in news.repairs):
        raise InvariantError(f"{hold.id} and the repair queue disagree")
    if not all(map(hold.has, hold.unconfirmed)):
        raise InvariantError(f"{hold.id} awaits confirmation of a slot that it doesn't have")


def _add_pods(
    recount: Counter[tuple[str, str]], holds: Mapping[ReservationId, Hold], roster: Roster
) -> None:
    taken = set()
    for occupant in roster.occupants.values():
        pod, rank = occupant.pod, occupant.rank
        demand = Counter(demand_of(pod.requests)) | Counter(occupant.devices)
        if pod.node not in ("", occupant.node):
            raise InvariantError(f"pod {pod.name} is on {pod.node}, not {occupant.node!r}")
        if rank is not None:
            hold = holds.get(pod.claim.reservation) if pod.claim else None
            if not (pod.claim and hold and hold.gang.namespace == pod.claim.namespace):
                raise InvariantError(f"pod {pod.name} has a slot in no reservation of its own")
            slot = Slot(pod.claim.pod_set, rank)
            if not hold.has(slot) or occupant.node not in ("", hold.node_of(slot)):
                raise InvariantError(f"pod {pod.name} has a slot on another node")
            if (pod.claim, rank) in taken:
                raise InvariantError(f"pod {pod.name} shares slot {rank}")
            taken.add((pod.claim, rank))
            pod_set = next(s for s in hold.gang.pod_sets if s.name == pod.claim.pod_set)
            demand -= Counter(demand_of(pod_set.requests))
        if occupant.node:
            _add(recount, occupant.node, demand)
    for claim, slots in roster.slots.items():
        ranks = slots.hold.ranks(claim.pod_set) if slots.hold else []
        if list(slots.free) != [rank for rank in ranks if (claim, rank) not in taken]:
            raise InvariantError(f"the free slots of {claim} differ from a recount")
        if slots.hold and slots.free and slots.hold.surplus(claim.pod_set):
            raise InvariantError(f"{claim} keeps a free slot that it doesn't need")


def _add(recount: Counter[tuple[str, str]], node: str, demand: Mapping[str, int]) -> None:
    for resource, amount in demand.items():
        recount[node, resource] += amount
