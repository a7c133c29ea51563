"""From UFM's ports to a tree."""

import json
import random

import pytest

from gangyard.manifests.tree_sources.ufm import read_ports
from gangyard.model.topology_settings import UfmSource
from gangyard_topology.shell.sources.host_names import match_hosts
from gangyard_topology.shell.sources.trees import ufm_tree
from tests.support.waiting import eventually
from tests.topology.sources.support import StandInUfm, members, outline, ports, running
from tests.topology.support import node

# Two pods of two units. Each unit has four hosts on three rails.
HOST_LINKS = [(f"n{u}{h}", f"leaf{u}{r}") for u in range(4) for h in range(4) for r in "abc"]
UPLINKS = [(f"leaf{u}{r}", f"spine{u // 2}{r}") for u in range(4) for r in "abc"]
UPLINKS += [(f"spine{p}{r}", f"top{c}") for p in (0, 1) for r in "abc" for c in (0, 1)]
NODES = {host for host, _ in HOST_LINKS}
TREE = {f"leaf{u}a": (1, " ".join(f"n{u}{h}" for h in range(4))) for u in range(4)} | {
    "spine0a": (2, "leaf0a leaf1a"),
    "spine1a": (2, "leaf2a leaf3a"),
    "top0": (3, "spine0a spine1a"),
}


def tree(rows, nodes=NODES):
    request = ufm_tree(UfmSource("ufm", ""), read_ports(json.dumps(rows).encode()), nodes)
    return outline(request.shape.declarations), request.problems


def test_neither_the_order_nor_any_one_link_changes_the_tree():
    shuffle = random.Random(1).shuffle
    for lost in [None, *HOST_LINKS, *UPLINKS]:
        rows = ports(*([link for link in links if link != lost] for links in (HOST_LINKS, UPLINKS)))
        shuffle(rows)
        assert tree(rows) == (TREE, ()), lost


def test_no_one_host_changes_a_name():
    for lost in NODES:
        found, _ = tree(ports([link for link in HOST_LINKS if link[0] != lost], UPLINKS))
        assert found.keys() == TREE.keys()


def test_other_hosts_and_their_leaves_change_nothing():
    others = [("ufm", "spine0a"), ("nas", "leaf0a"), ("nas", "leaf3a"), ("nas2", "a-storage")]
    rows = ports(
        HOST_LINKS + others, [*UPLINKS, ("a-storage", "spine0a"), ("a-storage", "spine0b")]
    )
    rows += [{"description": "Computer IB Port", "system_name": "n00", "peer_node_name": "N/A"}, {}]
    assert tree(rows) == (TREE, ())
    half = {name: TREE[name] for name in ("leaf0a", "leaf1a", "spine0a")}
    assert tree(rows, {node for node in NODES if node < "n2"}) == (half, ())


def test_a_miscabled_host_stays_where_most_of_its_links_are():
    links = [("n30", "leaf0a") if link == ("n30", "leaf3a") else link for link in HOST_LINKS]
    problem = "nodes with two parents: n30 (kept in leaf3a, not leaf0a)"
    assert tree(ports(links, UPLINKS)) == (TREE, (problem,))


@pytest.mark.parametrize("switch", sorted({upper for _, upper in UPLINKS}))
def test_a_node_on_a_spine_or_core_hangs_there(switch):
    home = "top0" if switch.startswith("top") else f"{switch[:-1]}a"
    tier, below = TREE[home]
    problems = (f"nodes cabled to a switch that is no leaf: login (on {switch})",)
    found = tree(ports([*HOST_LINKS, ("login", switch)], UPLINKS), NODES | {"login"})
    assert found == (TREE | {home: (tier, f"login {below}")}, problems)
    assert tree(ports([*HOST_LINKS, ("n00", switch)], UPLINKS))[0] == TREE


def test_a_storage_leaf_across_racks_merges_nothing():
    links = HOST_LINKS + [(host, "a-storage") for host in NODES]
    found, (problem,) = tree(ports(links, [*UPLINKS, ("a-storage", "spine0a")]))
    assert found == TREE
    assert "n00 (kept in leaf0a, not a-storage)" in problem


def test_idle_leaves_and_links_between_leaves_change_nothing():
    more = [("idle0", "spine0a"), ("idle1", "spine1a"), ("leaf0a", "leaf1a")]
    assert tree(ports(HOST_LINKS, UPLINKS + more)) == (TREE, ())


def test_spines_that_are_cabled_to_each_other_get_one_root():
    links = [link for link in UPLINKS if "top" not in link[1]] + [("spine0b", "spine1b")]
    pods = {name: each for name, each in TREE.items() if name != "top0"}
    assert tree(ports(HOST_LINKS, links)) == (pods | {"spine0a-joined": TREE["top0"]}, ())


async def test_a_node_on_a_spine_is_served(tmp_path):
    hosts = [(f"n{n}", f"leaf{n // 2}") for n in range(4)] + [("n4", "spine0")]
    links = [(f"leaf{n}", f"spine{s}") for n in (0, 1) for s in (0, 1)]
    (tmp_path / "token").write_text("abc")
    async with StandInUfm(ports(hosts, links)) as server:
        source = {"ufm": {"endpoint": server.url, "tokenFile": "token"}}
        async with running(tmp_path, [source], [node(n) for n, _ in hosts]) as (_, mirror):
            await eventually(lambda: members(mirror, "ufm").get("spine0") == "n4 leaf0 leaf1")


def test_unnamed_switches_are_told_apart_by_guid():
    rows = []
    for host, guid in (("n00", "01"), ("n01", "02")):
        up, down = ports([(f"{host} mlx5_0", "Quantum")])
        rows += [up | {"peer_node_guid": guid}, down | {"systemID": guid}]
    assert tree(rows)[0] == {"Quantum-01": (1, "n00"), "Quantum-02": (1, "n01")}


@pytest.mark.parametrize(
    ("hosts", "nodes", "matched"),
    [
        ("GPU1 gpu2.ib.example", "gpu1 gpu2", {"GPU1": "gpu1", "gpu2.ib.example": "gpu2"}),
        ("gpu1", "gpu1.example", {"gpu1": "gpu1.example"}),
        ("gpu1", "gpu1.east gpu1.west", {}),
        ("gpu1.east gpu1.west", "gpu1", {}),
        ("gpu1.east gpu1.west", "gpu1.east", {"gpu1.east": "gpu1.east"}),
        ("10.0.0.1", "10.0.0.2", {}),
    ],
)
def test_host_names(hosts, nodes, matched):
    assert match_hosts(hosts.split(), nodes.split()) == matched
