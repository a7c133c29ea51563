"""Zones, cards and DRA devices from a real API server, and selectors beside kube-scheduler's."""

from contextlib import asynccontextmanager

import pytest
from structlog.testing import capture_logs

from gangyard.kube.client import api_path, connect
from gangyard.manifests import Defaults, translate_object
from gangyard.manifests.cards import REGISTER_ANNOTATION
from gangyard.manifests.kinds import KINDS
from gangyard.model.device_selectors import SelectorError, compile_selector
from gangyard.model.inventory import class_resource
from gangyard.remote.topology import RemoteTopology
from gangyard.runtime.server import serving
from gangyard_topology.shell import cluster as source
from gangyard_topology.shell import optional_kind
from gangyard_topology.shell.service import TopologyService
from tests.support.cluster_objects import CRD_PATH, collection_of, create, path_of, pod
from tests.support.waiting import eventually, wait_until
from tests.topology.reports import (
    DRIVER,
    IS_GPU,
    MIG_CONFIG,
    device_class,
    device_config,
    numatopology,
    resource_slice,
    resource_topology,
    zone,
)
from tests.topology.support import ANY_PORT, following


@pytest.fixture(autouse=True)
def _quick_version_checks(monkeypatch):
    monkeypatch.setattr(optional_kind, "VERSION_CHECK_SECONDS", 0.2)


@asynccontextmanager
async def followed_over_grpc(cluster):
    async with (
        connect(cluster.kubeconfig, qps=0) as kube,
        serving(ANY_PORT, [TopologyService.kubernetes(kube)]) as address,
    ):
        remote = RemoteTopology(address)
        async with following(remote) as (mirror, deltas):
            yield mirror.nodes, deltas
        await remote.close()


def install_lax_crd(cluster, name):
    kind = KINDS[name]
    group, version = kind.api_version.split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    metadata = {
        "name": f"{kind.plural}.{group}",
        "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
    }
    spec = {
        "group": group,
        "names": {"kind": name, "plural": kind.plural},
        "scope": "Cluster",
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    cluster.create(CRD_PATH, {"metadata": metadata, "spec": spec})
    wait_until(lambda: cluster.find(api_path(kind.api_version, kind.plural)))
    return f"{CRD_PATH}/{metadata['name']}"


async def test_zones_come_and_go_with_crds_installed_later(cluster):
    cluster.add_node("z1", {"cpu": "8"})
    async with followed_over_grpc(cluster) as (nodes, deltas):
        install_lax_crd(cluster, "Numatopology")
        create(cluster, numatopology("z1"))
        await eventually(lambda: nodes["z1"].numa and nodes["z1"].numa.policy == "restricted")

        crd = install_lax_crd(cluster, "NodeResourceTopology")
        report = resource_topology("z1", old=["SingleNUMANodePodLevel"])
        with capture_logs() as logs:
            create(cluster, resource_topology("broken") | {"zones": "none"})
            create(cluster, resource_topology("z2"))
            create(cluster, report)
            await eventually(lambda: nodes["z1"].numa.pod_scope)
        assert any("NodeResourceTopology broken: zones" in e.get("error", "") for e in logs)

        deltas.clear()
        costly = [zone("node-0", gpu=(4, 4, 3)) | {"costs": [{"name": "node-0", "value": 10}]}]
        cluster.patch(path_of(report), {"metadata": {"annotations": {"at": "9"}}, "zones": costly})
        cluster.patch(path_of(resource_topology("z2")), {"zones": [zone("a", gpu=(1, 1, 1))]})
        cluster.add_node("z2", {"cpu": "8"})
        await eventually(lambda: "z2" in nodes and nodes["z2"].numa.zones[0].name == "a")
        assert {each.name for delta in deltas for each in delta.nodes} == {"z2"}

        annotations = {"topology.node.k8s.io/fingerprint": "pfp0v001aa"}
        cluster.patch(path_of(report), {"metadata": {"annotations": annotations}})
        await eventually(lambda: nodes["z1"].numa.fingerprint == "pfp0v001aa")
        attribute = {"name": "nodeTopologyPodsFingerprint", "value": "pfp0v001bb"}
        cluster.patch(path_of(report), {"attributes": [attribute]})
        await eventually(lambda: nodes["z1"].numa.fingerprint == "pfp0v001bb")

        cluster.delete(crd)
        await eventually(lambda: not nodes["z2"].numa and nodes["z1"].numa.policy == "restricted")


async def test_cards_follow_the_annotation_and_only_the_plugins_config(cluster):
    def register(health):
        annotations = {REGISTER_ANNOTATION: f"GPU-a,10,12288,NVIDIA-A30,{health},mig:"}
        cluster.patch("/api/v1/nodes/c1", {"metadata": {"annotations": annotations}})

    cluster.add_node("c1", {"volcano.sh/vgpu-number": "10"})
    register("true")
    cluster.add_namespace("volcano-system")
    create(cluster, device_config(MIG_CONFIG.replace("group1", "tenants"), "default"))
    create(cluster, device_config(MIG_CONFIG.replace("group1", "fallback"), "volcano-system"))
    create(cluster, device_config())
    async with followed_over_grpc(cluster) as (nodes, _):

        def geometries():
            return [geometry.name for geometry in nodes["c1"].cards[0].geometries]

        assert geometries() == ["group1"]
        cluster.delete(path_of(device_config()))
        await eventually(lambda: geometries() == ["fallback"])
        register("false")
        await eventually(lambda: not nodes["c1"].cards[0].healthy)


async def test_devices_follow_slices_and_classes(cluster, monkeypatch):
    monkeypatch.setattr(source, "COALESCE_SECONDS", 0.3)
    gpus, rival = device_class("gpus", IS_GPU), device_class("rival")
    resource = class_resource("gpus")
    create(cluster, gpus)
    async with followed_over_grpc(cluster) as (nodes, _):
        for name in ("d1", "d2"):
            create(cluster, resource_slice(name, name, ["gpu-0", "gpu-1"]))
            cluster.add_node(name, {"cpu": "8"})
        await eventually(lambda: "d2" in nodes and nodes["d2"].allocatable.get(resource) == 2)
        assert nodes["d1"].devices == {f"{DRIVER}/d1/gpu-{n}": resource for n in range(2)}
        with capture_logs() as logs:
            create(cluster, rival)
            await eventually(lambda: nodes["d1"].warnings and nodes["d2"].warnings)
        assert [e["event"] for e in logs if "rival" in e["event"]] == list(nodes["d1"].warnings)
        cluster.delete(path_of(gpus))
        await eventually(lambda: nodes["d1"].allocatable.get(class_resource("rival")) == 2)
        assert resource not in nodes["d1"].allocatable
        cluster.delete(collection_of(resource_slice("d1", "d1", [])))
        await eventually(lambda: not nodes["d1"].devices and not nodes["d2"].devices)


DEVICES = [
    {
        "name": "big",
        "attributes": {
            "type": {"string": "gpu"},
            "productName": {"string": "NVIDIA H100 80GB"},
            "index": {"int": 0},
            "ecc": {"bool": True},
            "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    },
    {
        "name": "small",
        "attributes": {
            "type": {"string": "gpu"},
            "productName": {"string": "Tesla T4"},
            "index": {"int": 1},
            "ecc": {"bool": False},
        },
        "capacity": {"memory": {"value": "16384Mi"}},
    },
    {
        "name": "part",
        "attributes": {"type": {"string": "mig"}, "profile": {"string": "1g.10gb"}},
        "capacity": {"memory": {"value": "10Gi"}},
    },
]
# A stands for the driver's attributes, and C for its capacity.
EXPRESSIONS = [
    IS_GPU,
    f'device.driver == "{DRIVER}" // all\n',
    "A.type != 'gpu' || A.index >= 1",
    "A.index == 0 && A.type == 'gpu'",
    "A.index == 0 || A['type'] == 'mig'",
    "A.type == 'mig' || A.type == 'gpu' && A.ecc",
    "(A.type == 'mig' || A.type == 'gpu') && has(A.ecc) && !A.ecc",
    "!('profile' in A) && A.index in [-1, 1]",
    "A.type in ['mig', 'vfio']",
    "A.type == 'gpu' && (A.productName.contains('H100') || A.productName.endsWith('T5'))",
    "has(A.productName) && A.productName.startsWith('Tesla')",
    "has(device.attributes['resource.kubernetes.io'].pcieRoot)",
    "C.memory.compareTo(quantity('16Gi')) >= 0",
    "C.memory.isLessThan(quantity('16Gi')) || C.memory.isGreaterThan(quantity('79Gi'))",
    "C.memory == quantity('16Gi')",
    "A.type == 'mig' || A.ecc == 1 || A.index == '0'",
    "A.index == 0",
    "A.type > 0",
]


def test_selectors_agree_with_kube_scheduler(cluster):
    cluster._spawn(
        "kube-scheduler", kubeconfig=cluster.kubeconfig, leader_elect="false", secure_port=0
    )
    claims = api_path("resource.k8s.io/v1", "resourceclaims", "default")
    ours = {}
    for index, short in enumerate(EXPRESSIONS):
        name = f"cel-{index}"
        expression = short.replace("C.", f"device.capacity['{DRIVER}'].")
        for form in ("A.", "A[", "A)"):
            expression = expression.replace(form, f"device.attributes['{DRIVER}']{form[1]}")
        cluster.add_node(name, {"cpu": "1"})
        stored = create(cluster, resource_slice(name, name, DEVICES))
        create(cluster, device_class(name, expression))
        selects = compile_selector(expression)
        try:
            ours[short] = {
                d.name for d in translate_object(stored, Defaults()).devices if selects(d)
            }
        except SelectorError:
            ours[short] = "error"
        request = {"name": "all", "exactly": {"deviceClassName": name, "allocationMode": "All"}}
        spec = {"devices": {"requests": [request]}}
        cluster.create(claims, {"metadata": {"name": name}, "spec": spec})
        uses = [{"name": "all", "resourceClaimName": name}]
        create(
            cluster, pod(name, nodeSelector={"kubernetes.io/hostname": name}, resourceClaims=uses)
        )

    def verdict(name):
        if allocation := cluster.get(f"{claims}/{name}")["status"].get("allocation"):
            return {result["device"] for result in allocation["devices"]["results"]}
        conditions = cluster.get(path_of(pod(name)))["status"].get("conditions", [])
        return any("CEL runtime error" in c.get("message", "") for c in conditions) and "error"

    theirs = {
        short: wait_until(lambda index=index: verdict(f"cel-{index}"), 60)
        for index, short in enumerate(EXPRESSIONS)
    }
    assert ours == theirs
    assert list(ours.values()).count("error") == 2
