"""Gangs that are bound to a tier of an uneven HyperNode tree."""

import pytest
from msgspec.structs import replace

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.manifests import ManifestFile
from gangyard.model.topology import Capacity, TopologyUpdate, Tree
from gangyard.model.workloads import PodSet
from gangyard_cli.simulation.scenario import build_scenario
from gangyard_placement.core.cluster import Cluster
from gangyard_placement.core.tiers import describe_tiers
from tests.admission.embedded import support as embedded
from tests.admission.embedded.support import ADMITTED, WAITING, content, nodes_of
from tests.topology.support import hypernode

# Leaf c skips the spines, d1 and d2 the leaves, and x1 to x5 are outside the tree.
SIZES = {"a": 2, "b": 3, "c": 4, "d": 2, "x": 5}
NAMES = [f"{letter}{i + 1}" for letter, size in SIZES.items() for i in range(size)]
TREE = [
    hypernode("leaf-a", 1, "a1", "a2", tier_name="leaf"),
    hypernode("leaf-b", 1, "~^b"),
    hypernode("leaf-c", 1, "~^c"),
    hypernode("empty", 1, "gone"),
    hypernode("spine", 2, "@leaf-a", "@leaf-b", "@empty", "~^d", tier_name="spine"),
    hypernode("core", 4, "@spine", "@leaf-c"),
]


def cluster(**flavor):
    return [
        *map(embedded.node, NAMES),
        *TREE,
        embedded.kueue("ResourceFlavor", "gpu", **flavor),
        embedded.cluster_queue(gpus=1000),
        embedded.local_queue(),
    ]


def gang(name, pods, tier, **annotations):
    body = embedded.job(8, pods, name=name)
    annotations = {
        f"gangyard.dev/{k}": v for k, v in (annotations | {"required-tier": tier}).items()
    }
    body["spec"]["template"]["metadata"] = {"annotations": annotations}
    return body


# Pods, the tier, and the first letters of the nodes that it gets on an idle cluster.
GANGS = [
    (2, "1", "aa"),
    (3, "leaf", "bbb"),
    (4, "leaf", "cccc"),
    (5, "1", None),
    (4, "2", "cccc"),
    (7, "spine", "aabbbdd"),
    (8, "2", None),
    (11, "4", "aabbbccccdd"),
    (12, "4", None),
]


@pytest.mark.parametrize("named_by", ["annotation", "flavor"])
async def test_a_gang_lands_within_its_tier(tmp_path, named_by):
    flavor = {"topologyName": "hypernodes", "nodeLabels": {"pool": "gpu"}}
    bodies = cluster(**flavor if named_by == "flavor" else {})
    for body in bodies[: len(NAMES)]:
        body["metadata"]["labels"] = {"pool": "gpu"}
    tree = {"tree": "hypernodes"} if named_by == "annotation" else {}
    async with embedded.running(tmp_path) as yard:
        (warning,) = (await yard.apply(*bodies)).warnings
        assert warning.endswith("HyperNode empty: there is no node gone")
        for index, (pods, tier, letters) in enumerate(GANGS):
            name = f"gang-{index}"
            await yard.apply(gang(name, pods, tier, **tree))
            workload = await yard.until(name, ADMITTED if letters else WAITING)
            assert "".join(sorted(node[0] for node in nodes_of(workload))) == (letters or "")
            if not letters:
                (reason,) = (await yard.blocked_by(name, pb.OBSTACLE_ROOM)).reasons
                named = {"1": "leaf", "2": "spine", "4": "tier 4"}[tier]
                assert f"inside one {named}" in reason.message
            await yard.delete("Job", name)


def test_a_simulation_has_the_tree_and_its_problems_but_placement_only_its_shape():
    bodies = [*cluster(), gang("train", 3, "leaf", tree="hypernodes")]
    scenario = build_scenario([ManifestFile("c.yaml", content(bodies))], None)
    assert "c.yaml:39: HyperNode empty: there is no node gone" in scenario.warnings
    placement = Cluster()
    placement.apply(scenario.topology)
    layout = placement.layout("hypernodes")
    assert describe_tiers(layout.tiers) == "0 (kubernetes.io/hostname), 1 (leaf), 2 (spine), 4"
    (tree,), supernodes = scenario.topology.trees, scenario.topology.supernodes
    cosmetic = TopologyUpdate(
        1,
        2,
        trees=(replace(tree, stale="unreachable", problems=("a clash",)),),
        supernodes=tuple(replace(s, healthy=Capacity(), problems=("new",)) for s in supernodes),
    )
    assert placement.apply(cosmetic) == (set(), set(), False)
    assert placement.layout("hypernodes") is layout
    moved = TopologyUpdate(1, 3, supernodes=(replace(supernodes[1], nodes=("x1",)),))
    assert placement.apply(moved).trees_changed
    assert placement.layout("hypernodes") is not layout


def test_a_gang_that_names_no_tree_is_not_packed_by_an_empty_one():
    bodies = [*cluster(), gang("train", 3, "leaf", tree="hypernodes")]
    placement = Cluster()
    placement.apply(build_scenario([ManifestFile("c.yaml", content(bodies))], None).topology)
    placement.apply(TopologyUpdate(1, 2, trees=(Tree("fabric", (), stale="never answered"),)))
    [part] = placement.parts_of([PodSet("main", 2, {})])
    assert part.shape.layout is placement.layout("hypernodes")
