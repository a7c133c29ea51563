"""Zones and cards through a real API server. The kubelet and the exporter are stand-ins."""

from contextlib import asynccontextmanager

from gangyard.kube.client import api_path, connect
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, SCHEDULER_NAME
from gangyard.manifests.cards import REGISTER_ANNOTATION
from gangyard.model.devices import GPU_BYTES, VGPU_CORES, VGPU_MEMORY, VGPU_NUMBER
from gangyard.model.placement import Commit, Placed, Reserve, Sync, WhatIf
from gangyard.model.resources import GPU
from gangyard.runtime.server import serving
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.placement.caller import Caller
from tests.placement.inside.machines import gpus, made_of, vgpu
from tests.placement.support import RANK, gang, ids
from tests.support.waiting import eventually
from tests.topology.reports import resource_topology, zone
from tests.topology.support import ANY_PORT
from tests.topology.test_kubernetes_reports import install_lax_crd

PODS = api_path("v1", "pods", "default")
REPORTS = api_path("topology.node.k8s.io/v1alpha2", "noderesourcetopologies")


class Admission(Caller):
    async def place(self, name, pod_set):
        (answer,) = await self.send(Reserve((gang(name, pod_set),)))
        if isinstance(answer, Placed):
            await self.send(Commit(ids(name)))
        return answer

    async def until_room_for(self, count, requests):
        async def reached():
            probe = WhatIf(gang("probe", made_of(requests, count=100)))
            return (await self.send(probe)).fitting == count

        await eventually(reached)


@asynccontextmanager
async def running(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        topology = TopologyService.kubernetes(kube)
        placement = PlacementService(topology, kube)
        async with serving(ANY_PORT, [topology, placement]):
            admission = Admission(placement)
            await admission.send(Sync(()))
            yield admission
            placement.core.check_invariants()


def create(cluster, name, requests, annotations=None, **spec):
    limits = {resource: str(amount) for resource, amount in requests.items()}
    spec["containers"] = [{"name": "main", "image": "none", "resources": {"limits": limits}}]
    metadata = {"name": name, "labels": {RANK: name[-1]}, "annotations": annotations}
    cluster.create(PODS, {"metadata": metadata, "spec": spec})


async def bound(cluster, name, requests):
    claim = {RESERVATION_ANNOTATION: f"{name[:-2]}/1", POD_SET_ANNOTATION: "main"}
    create(cluster, name, requests, claim, schedulerName=SCHEDULER_NAME)
    await eventually(lambda: cluster.get(f"{PODS}/{name}")["spec"].get("nodeName"))
    return cluster.get(f"{PODS}/{name}")["metadata"]["annotations"]


def report(*free):
    zones = [zone(f"node-{index}", **{GPU: (4, 4, left)}) for index, left in enumerate(free)]
    return resource_topology("numa", zones, topologyManagerPolicy="single-numa-node")


async def test_four_gpus_wait_while_one_is_busy_in_each_zone_and_small_pods_share_one(cluster):
    install_lax_crd(cluster, "NodeResourceTopology")
    cluster.add_node("numa", {GPU: "8"})
    cluster.create(REPORTS, report(3, 3))
    for name in ("first", "second"):
        create(cluster, name, {GPU: 1}, nodeName="numa")
    async with running(cluster) as admission:
        await admission.until_room_for(2, {GPU: 3})
        refusal = await admission.place("big", gpus(4))
        assert (refusal.fitting, refusal.scarce_resource) == (0, "room in one NUMA zone")

        for name in ("first", "second"):
            cluster.delete(f"{PODS}/{name}", gracePeriodSeconds=0)
        cluster.patch(f"{REPORTS}/numa", report(4, 4))
        await admission.until_room_for(2, {GPU: 4})
        for name, count, expected in (("x", 1, "node-0"), ("y", 1, "node-0"), ("big", 4, "node-1")):
            placed = await admission.place(name, gpus(count))
            assert placed.seats["main"][0].zones == (expected,)
            annotations = await bound(cluster, f"{name}-0", {GPU: count})
            assert annotations["gangyard.dev/numa-zones"] == expected


async def test_pods_get_the_device_plugins_annotations_and_a_restart_reads_them(cluster):
    cluster.add_node("cards", {VGPU_NUMBER: "20", VGPU_MEMORY: "81920", VGPU_CORES: "200"})
    register = "".join(f"GPU-{n},10,40960,NVIDIA-A100,true,hami-core:" for n in "ab")
    annotated = {"metadata": {"annotations": {REGISTER_ANNOTATION: register}}}
    cluster.patch("/api/v1/nodes/cards", annotated)
    theirs = {"volcano.sh/vgpu-ids-new": "GPU-b,NVIDIA,20000,0:"}
    create(cluster, "theirs", vgpu(20000), theirs, nodeName="cards")
    requests = {VGPU_NUMBER: 1, GPU_BYTES: 20 * 2**30, VGPU_CORES: 30}
    async with running(cluster) as admission:
        await admission.until_room_for(3, requests)
        await admission.place("job", made_of(requests, count=2))
        for name, card in (("job-0", "GPU-b"), ("job-1", "GPU-a")):
            annotations = await bound(cluster, name, requests)
            assert annotations["volcano.sh/devices-to-allocate"] == f"{card},NVIDIA,20480,30:"
            assert annotations["volcano.sh/vgpu-node"] == "cards"
            assert annotations["volcano.sh/bind-phase"] == "allocating"
    async with running(cluster) as admission:
        await admission.until_room_for(1, vgpu(20480))
        assert (await admission.place("late", made_of(vgpu(20481)))).fitting == 0
