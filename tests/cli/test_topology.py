"""`gangyard topology`, and the other commands against the topology service alone."""

import json
import random
import re

import pytest

from gangyard.manifests.tree_sources.hostlists import expand
from gangyard.manifests.tree_sources.slurm import read_topology_conf
from gangyard.topology.v1 import topology_pb2 as pb
from gangyard_cli import addresses
from gangyard_cli.reaching import connection
from gangyard_cli.views.ranges import compress
from gangyard_cli.views.slurm import topology_conf
from gangyard_cli.views.topology import Detail, outline
from tests.support.processes import ANY_PORT, EXAMPLES, Server, free_addresses
from tests.topology.reports import manifest, resource_topology, zone
from tests.topology.support import node, topology


def hypernode(name, tier, nodes=(), children=()):
    members = [
        {"type": kind, "selector": {"exactMatch": {"name": each}}}
        for kind, names in (("Node", nodes), ("HyperNode", children))
        for each in names
    ]
    return manifest("HyperNode", name, spec={"tier": tier, "members": members})


def listing(*objects):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("topology")
    nodes = [node(f"gpu-{n:02}", block="b1", rack=f"r{n // 11}") for n in range(8, 13)]
    nodes[4]["spec"] = {"unschedulable": True}
    objects = listing(
        *nodes,
        node("login", "0"),
        resource_topology("gpu-08", [zone("node-0", cpu=(48, 47, 40))]),
        topology("network", "block", "rack"),
        hypernode("leaf", 1, ["gpu-08", "gpu-09"]),
        hypernode("void", 1, ["gone"]),
        hypernode("spine", 2, ["gpu-10"], ["leaf", "void"]),
    )
    (folder / "objects.json").write_text(objects)
    flags = ("--listen", ANY_PORT, "--data-dir", folder / "data", "-f", folder / "objects.json")
    with Server("serve", "topology", *flags) as server:
        yield server.address


@pytest.fixture
def cli(cli, alone, monkeypatch):
    """Without flags, as if only `gangyard serve topology` ran."""
    monkeypatch.delenv("GANGYARD_SERVER", raising=False)
    monkeypatch.setattr(addresses, "ADMISSION", free_addresses(1)[0])
    monkeypatch.setattr(addresses, "TOPOLOGY", alone)
    return cli


def test_the_outline(cli):
    assert cli("topology", "--tree", "network").out.splitlines() == [
        "Cluster: 5/6 nodes, 32/40 nvidia.com/gpu healthy",
        "",
        "Tree network (from Topology)",
        "  b1 (tier 2, block): 4/5 nodes, 32/40 nvidia.com/gpu healthy",
        "    b1/r0 (tier 1, rack): 3/3 nodes, 24/24 nvidia.com/gpu healthy",
        "      gpu-[08-10]",
        "    b1/r1 (tier 1, rack): 1/2 nodes, 8/16 nvidia.com/gpu healthy",
        "      gpu-11",
        "      gpu-12 [cordoned]",
        "  Outside this tree: 1 node",
        "    login",
    ]
    assert re.search(r"void \(tier 1\): 0/0 nodes healthy\n +problem: .*gone", cli("topology").out)
    folded = cli("topology", "--min-tier", 2).out
    assert re.search(r"spine \(tier 2\).*\n    problem in void: .*gone", folded)
    assert not re.search("tier 1|gpu-", folded)
    assert "node-0" not in cli("topology", "--nodes").out
    assert "\n        node-0: 40/47 cpu available\n" in cli("topology", "--numa").out
    data = cli("topology", "--tree", "network", "-o", "json").data
    assert [len(data[key]) for key in ("trees", "supernodes", "nodes")] == [1, 3, 6]


def test_the_common_supernode(cli):
    assert cli("topology", "--common", "gpu-[08-09]", "--common", "gpu-10").out.splitlines() == [
        "hypernodes: spine (tier 2): 3/3 nodes, 24/24 nvidia.com/gpu healthy",
        "network: b1/r0 (tier 1, rack): 3/3 nodes, 24/24 nvidia.com/gpu healthy",
    ]
    assert cli("topology", "--common", "login", "-o", "json").data["supernodes"] == []


def test_topology_conf_splits_a_mixed_supernode_and_drops_an_empty_one(cli):
    _, out, err = cli("topology", "--tree", "hypernodes", "-o", "topology.conf")
    assert out.splitlines()[1:] == [
        "SwitchName=leaf Nodes=gpu-[08-09]",
        "SwitchName=spine-nodes Nodes=gpu-10",
        "SwitchName=spine Switches=leaf,spine-nodes",
    ]
    assert "under no switch: gpu-[11-12],login" in err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-o topology.conf", "--tree among hypernodes, network"),
        ("--tree net", "the trees are: hypernodes, network"),
        ("--common gpu-08,login", "no supernode of any tree"),
        ("--common gpu-99", "gpu-99"),
        ("--common gpu-[08", "gpu-[08"),
        ("--common gpu-08 -o topology.conf", "--common"),
        ("--numa -o json", "--numa"),
        ("--nodes --min-tier 2", "--min-tier hides"),
    ],
)
def test_a_mistake_gets_a_message(cli, flags, message):
    code, out, err = cli("topology", *flags.split())
    assert (code, out) == (1, "")
    assert message in err


def test_nodes_are_applied_listed_and_deleted_without_admission(cli, alone, tmp_path, monkeypatch):
    monkeypatch.setattr("gangyard.client._calls.MAX_PAGE_SIZE", 4)
    (tmp_path / "node.json").write_text(listing(node("new")))
    assert cli("apply", "-f", tmp_path).out == "Node new created\n"
    assert len(cli("get", "nodes", "-o", "json").data["items"]) == 7
    assert cli("delete", "node", "new").out == "Node new deleted\n"
    assert "holds only" in cli("apply", "-f", EXAMPLES / "cluster", "--server", alone).err
    # Queues wait for admission, which may be about to start.
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.2)
    assert f"{addresses.ADMISSION} is unavailable" in cli("apply", "-f", EXAMPLES / "cluster").err


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("n8 n9 n10 n12", "n[8-10,12]"),
        ("n098 n099 n100", "n[098-100]"),
        ("n1 n01 n2 n02 n n0", "n n[0-2,01-02]"),
        ("r1n1 r1n2 r2n1 a1.b", "a1.b r1n[1-2] r2n1"),
    ],
)
def test_ranges(names, expected):
    assert compress(names.split()) == expected.split()


def test_ranges_expand_to_the_same_names():
    chance = random.Random(0)
    for _ in range(200):
        names = {
            chance.choice(["", "n", "r1n", "n" + "9" * 20])
            + str(chance.choice([0, 90]) + chance.randrange(15)).zfill(chance.randint(1, 4))
            for _ in range(chance.randint(1, 60))
        }
        assert sorted(expand(",".join(compress(names)))) == sorted(names)


def supernode(name, tier, nodes=(), children=()):
    total = pb.Capacity(nodes=len(nodes) + len(children))
    tier = pb.Tier(number=tier)
    return pb.Supernode(tree="t", name=name, tier=tier, nodes=nodes, children=children, total=total)


def test_any_names_give_distinct_switches_that_are_read_back(tmp_path):
    names = ["a/b", "a_b", "a b", "a/b_c", "a_b/c", "", "/", "x[1-2],#=\\\n", "é", "top-nodes"]
    names += ["y" * 64, "y" * 65, "y" * 66]
    leaves = [supernode(name, 1, [f"n{n}-01", f"n{n}-02"]) for n, name in enumerate(names)]
    top = supernode("top", 2, ["direct"], names)
    lines, warnings = topology_conf(pb.Update(trees=[pb.Tree(name="t")], supernodes=[*leaves, top]))
    (tmp_path / "topology.conf").write_text("\n".join(lines))
    switches = {
        each.name: {member.name for member in each.members}
        for each in read_topology_conf(tmp_path / "topology.conf", "t").shape.declarations
    }
    assert all(re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII) for name in switches)
    assert switches.pop("top") == switches.keys()
    expected = [["direct"], *(each.nodes[:] for each in leaves)]
    assert sorted(map(sorted, switches.values())) == sorted(expected)
    assert (switches["a_b"], switches["top-nodes"]) == ({"n1-01", "n1-02"}, {"n9-01", "n9-02"})
    assert warnings == []


def test_a_stale_tree_and_separate_fabrics_are_marked():
    tree = pb.Tree(name="t", source="ufm", stale=True, stale_reason="timed out", problems=["odd"])
    snapshot = pb.Update(
        trees=[tree],
        nodes=[pb.Node(name=name) for name in "ab"],
        supernodes=[supernode(name, 1, [name]) for name in "ab"],
    )
    lines = list(outline(snapshot, Detail.RANGES))
    assert lines[2:4] == ["Tree t (from ufm) [stale: timed out]", "  problem: odd"]
    stale, problem, split = topology_conf(snapshot)[1]
    assert (stale, problem) == ("tree t is stale: timed out", "odd")
    assert "2 top switches" in split
