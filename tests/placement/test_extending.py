"""Where the pods go that are added to a gang which is partly placed."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard.model.workloads import Affinity, TopologyRequest
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.gangs import GangSearch
from gangyard_placement.core.ledger import Ledger
from gangyard_placement.core.shapes import demand_of
from tests.placement.support import (
    TREE,
    gang,
    in_racks,
    pods,
    preferred,
    required,
    sliced,
    snapshot,
)

PAIRS = sliced(TopologyRequest(tree=TREE.name), ("rack", 2))


def extended(members, wanted, barred=(), **places):
    """A place is a node's name, "?" for a rank to fill, or "-" for one that stays empty."""
    cluster, ledger = Cluster(), Ledger()
    cluster.apply(snapshot(members))
    places = {name: text.split() for name, text in places.items()}
    nodes = {name: tuple(n.strip("?-") for n in names) for name, names in places.items()}
    for pod_set in wanted.pod_sets:
        ledger.charge(demand_of(pod_set.requests), Counter(filter(None, nodes[pod_set.name])))
    ranks = {name: [r for r, n in enumerate(names) if n == "?"] for name, names in places.items()}
    for name, spots in GangSearch(cluster, wanted).extend(ledger, nodes, ranks, barred).items():
        for rank, spot in spots.items():
            places[name][rank] = spot.node
    return " / ".join(map(" ".join, places.values()))


@pytest.mark.parametrize(
    ("topology", "before", "after"),
    [
        (required("rack"), "b1 ? ? ?", "b1 b2 b3 ?"),
        (required("block"), "b1 ? ? ? ? ?", "b1 b2 b3 a1 a2 ?"),
        (preferred("rack"), "d1 ? ? ?", "d1 c1 c2 a1"),
        (None, "a1 ? b1 ?", "a1 a2 b1 b2"),
        (required("rack"), "? ? ?", "b1 b2 b3"),
        (required("rack"), "? ? ? ?", "? ? ? ?"),
        (PAIRS, "d1 ? a1 ?", "d1 ? a1 a2"),
        (PAIRS, "? ? b1 ?", "a1 a2 b1 b2"),
        (PAIRS, "a1 a2 b1 b2 c1 c2 ? ?", "a1 a2 b1 b2 c1 c2 ? ?"),
        (PAIRS, "a1 a2 b1 b2 c1 c2 - ?", "a1 a2 b1 b2 c1 c2 - d1"),
        (PAIRS, "- - - - - - ? ?", "- - - - - - c1 c2"),
    ],
)
def test_added_pods_stay_in_bounds_and_near_their_neighbours(topology, before, after):
    wanted = gang("job", pods(len(before.split()), topology=topology))
    assert extended(in_racks({"a": 2, "b": 3}, {"c": 2, "d": 1}), wanted, main=before) == after


def test_a_lost_leader_goes_only_to_its_workers_domain():
    request = replace(required("rack"), group="all")
    wanted = gang("job", *(pods(1, 8, name, topology=request) for name in ("leader", "work")))
    members = in_racks({"a": 1, "b": 2})
    assert extended(members, wanted, leader="?", work="b2") == "b1 / b2"
    assert extended(members, wanted, ["b1"], leader="?", work="b2") == "? / b2"
    assert extended(members, wanted, ["b1"], leader="?", work="?") == "? / ?"


def test_pods_that_should_be_apart_stay_so():
    wanted = replace(gang("job", pods(3, 1)), affinity=Affinity(apart=(("main",),)))
    assert extended(in_racks({"a": 3}), wanted, main="a1 ? ?") == "a1 a2 a3"
