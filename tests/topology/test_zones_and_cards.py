"""From exporters' and device plugins' objects to a node's zones and cards."""

import re

import pytest

from gangyard.manifests import ManifestError
from gangyard.model.devices import GPU_SHARE, MIG, Card, Geometry, Numa, Zone
from gangyard_topology.core.topology import TopologyCore
from tests.topology.reports import (
    MIG_CONFIG,
    device_config,
    manifest,
    numatopology,
    published,
    put,
    read,
    resource_topology,
    vgpu_node,
    zone,
)
from tests.topology.support import node

A100 = "NVIDIA-NVIDIA A100-SXM4-40GB"


def numa(report):
    return published(node("n1"), report).numa


@pytest.mark.parametrize(
    ("fields", "policy", "pod_scope"),
    [
        ({}, "none", False),
        ({"old": ["None"]}, "none", False),
        ({"old": ["Restricted"]}, "restricted", False),
        ({"old": ["BestEffortPodLevel", "Restricted"]}, "best-effort", True),
        ({"old": ["SingleNUMANodeContainerLevel"]}, "single-numa-node", False),
        ({"topologyManagerPolicy": "restricted"}, "restricted", False),
        ({"old": ["RestrictedPodLevel"], "topologyManagerPolicy": "none"}, "none", True),
        ({"old": ["Unheard"], "topologyManagerPolicy": "restricted"}, "restricted", False),
        ({"old": ["BestEffort"], "topologyManagerScope": "pod"}, "best-effort", True),
    ],
)
def test_attributes_override_the_deprecated_policies(fields, policy, pod_scope):
    seen = numa(resource_topology("n1", **fields))
    assert (seen.policy, seen.pod_scope) == (policy, pod_scope)


def test_zones_hold_only_what_is_aligned_in_the_order_of_their_ids():
    memory = ("8Gi", 0, 0)
    zones = [
        zone("node-10", cpu=(8, 8, 0), gpu=(4, 4, 9), memory=memory),
        zone("node-2", cpu=(8, 6, 5), gpu=(4, 3, 3), memory=memory),
        zone("node-3", memory=memory),
        zone("socket-0", "Socket", cpu=(16, 14, 5)),
    ]
    assert numa(resource_topology("n1", zones)).zones == (
        Zone("node-2", {"cpu": 6000, "gpu": 3}, {"cpu": 5000, "gpu": 3}, {"cpu": 8000, "gpu": 4}),
        Zone("node-10", {"cpu": 8000, "gpu": 4}, {"gpu": 4}),
    )


@pytest.mark.parametrize(
    ("settings", "aligned"),
    [
        ({"cpuManagerPolicy": "none"}, {"gpu", "memory", "hugepages-1Gi"}),
        ({"cpuManagerPolicy": "static", "memoryManagerPolicy": "None"}, {"gpu", "cpu"}),
    ],
)
def test_a_manager_that_is_off_aligns_nothing(settings, aligned):
    resources = dict.fromkeys(("cpu", "gpu", "memory", "hugepages-1Gi"), (2, 2, 2))
    report = resource_topology("n1", [zone("node-0", **resources)], **settings)
    assert numa(report).zones[0].allocatable.keys() == aligned


def test_numatopology_leaves_out_reserved_and_taken_cpus():
    # 1.5 reserves both threads of core 0: CPUs 0 and 4.
    assert numa(numatopology("n1", free="0,2-5, 7", reserved="1500m")) == Numa(
        "restricted",
        (
            Zone("node-0", {"cpu": 2000}, {"cpu": 1000}, {"cpu": 4000}),
            Zone("node-1", {"cpu": 4000}, {"cpu": 3000}),
        ),
    )
    assert numa(numatopology("n1", cpu_manager="none")) == Numa("restricted", ())


def test_the_fuller_report_counts_and_either_may_precede_its_node():
    core = TopologyCore(1)
    assert put(core, resource_topology("n1"), numatopology("n1")) is None
    assert put(core, node("n1")).nodes[0].numa.policy == "none"
    assert put(core, numatopology("n1", free="")) is None
    update = core.apply(reports={("NodeResourceTopology", "n1"): None})
    assert update.nodes[0].numa.policy == "restricted"
    core.apply(removed_nodes=["n1"])
    assert put(core, node("n1")).nodes[0].numa.policy == "restricted"
    assert core.apply(reports={("Numatopology", "n1"): None}).nodes[0].numa is None


BAD_REPORTS = {
    "attributes[0].value: must be one of none, best-effort": resource_topology(
        "n1", topologyManagerPolicy="strict"
    ),
    "must be one of container, pod, not 'node'": resource_topology(
        "n1", topologyManagerScope="node"
    ),
    "topologyPolicies[0]: must be one of None": resource_topology("n1", old=["restricted"]),
    "zones[1].name: 'a' is listed twice": resource_topology("n1", [zone("a"), zone("a")]),
    "zones[0].resources[0].available: 'many'": resource_topology(
        "n1", [zone("a", gpu=(1, 1, "many"))]
    ),
    "zones: is required": manifest("NodeResourceTopology", "n1"),
    "'7-3' is not a set of CPUs": numatopology("n1", free="7-3"),
    "'all' is not a set of CPUs": numatopology("n1", free="all"),
    "data[device-config.yaml]: line 2: not valid YAML": device_config("a: [\n"),
    "geometries[0].count: must be at most 64": device_config(
        MIG_CONFIG.replace("count: 4", "count: 4000000000")
    ),
    "data[device-config.yaml]: is required": device_config() | {"data": {}},
}


@pytest.mark.parametrize("message", BAD_REPORTS)
def test_a_bad_report_names_its_field(message):
    with pytest.raises(ManifestError, match=re.escape(message)):
        read(BAD_REPORTS[message])


def test_both_formats_of_the_register_give_cards():
    register = "GPU-a,10,1126,NVIDIA-GeForce GTX 1080 Ti,true:GPU-b,4,2048,T4,false,hami-core:"
    seen = published(vgpu_node("n1", register))
    assert seen.cards == (
        Card("GPU-a", 1126, 10, "NVIDIA-GeForce GTX 1080 Ti"),
        Card("GPU-b", 2048, 4, "T4", healthy=False),
    )
    assert seen.allocatable["nvidia.com/gpu-memory"] == (1126 + 2048) * 2**20
    assert seen.warnings == ()


def test_mig_cards_are_unusable_until_their_geometries_are_known():
    core = TopologyCore(1)
    (seen,) = put(core, vgpu_node("n1", f"GPU-a,10,20480,{A100},true,mig:")).nodes
    assert seen.cards == (Card("GPU-a", 20480, 10, A100, MIG),)
    assert A100 in seen.warnings[0]
    (seen,) = put(core, device_config()).nodes
    geometry = Geometry("group2", (10240, 10240, 10240, 5120))
    assert seen.cards == (Card("GPU-a", 20480, 10, A100, MIG, True, (geometry,), unit_mib=2),)
    assert (seen.allocatable["nvidia.com/gpu-memory"], seen.warnings) == (40 * 2**30, ())


def test_cards_whose_plugin_has_gone_are_unhealthy():
    seen = published(vgpu_node("n1", "GPU-a,10,1024,T4,true:", number="0"))
    assert [card.healthy for card in seen.cards] == [False]
    assert "no volcano.sh/vgpu-number is allocatable" in seen.warnings[0]


@pytest.mark.parametrize(
    "register",
    ["GPU-a,10,1024:", "GPU-a,ten,1024,T4,true:", "GPU-a,1,1,T4,true:GPU-a,1,1,T4,true:"],
)
def test_a_bad_register_costs_a_node_only_its_cards(register):
    seen = published(vgpu_node("n1", register))
    assert (seen.ready, seen.cards) == (True, ())
    assert "volcano.sh/node-vgpu-register: 'GPU-a" in seen.warnings[0]


def test_the_older_plugin_divides_capacity_evenly():
    body = node("n1")
    body["metadata"]["annotations"] = {"volcano.sh/gpu-unhealthy-ids": "1"}
    body["status"] = {
        "capacity": {"volcano.sh/gpu-number": "2", "volcano.sh/gpu-memory": "32k"},
        "allocatable": {"volcano.sh/gpu-number": "1", "volcano.sh/gpu-memory": "16k"},
    }
    assert published(body).cards == (
        Card("0", 16000, mode=GPU_SHARE),
        Card("1", 16000, mode=GPU_SHARE, healthy=False),
    )
    body["status"] = {"capacity": {"volcano.sh/gpu-memory": "32k"}}
    assert "needs a volcano.sh/gpu-number" in published(body).warnings[0]


def test_other_config_maps_are_skipped():
    bundle = read(manifest("ConfigMap", "scripts", data={"run": "true"}))
    assert (bundle.entries, len(bundle.warnings)) == ([], 1)
