"""Volumes on a real API server and controller manager. The tests stand in for a provisioner."""

import asyncio
from contextlib import aclosing

import pytest

from gangyard.kube.client import api_path
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, SCHEDULER_NAME
from gangyard.model.placement import Commit, Release, Reserve, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard.model.resources import GPU
from gangyard_placement.shell import volumes
from tests.placement.rules.live import pod_set_of, running
from tests.placement.rules.random_objects import HOST, MANY, ONCE, ONE_POD, ZONE
from tests.placement.support import gang, ids
from tests.support.waiting import eventually, wait_until

PODS = api_path("v1", "pods", "default")
CLAIMS = api_path("v1", "persistentvolumeclaims", "default")
VOLUMES = api_path("v1", "persistentvolumes")
SELECTED_NODE = "volume.kubernetes.io/selected-node"


@pytest.fixture(scope="module", autouse=True)
def _storage(cluster):
    cluster._stop("kube-controller-manager")
    cluster._spawn(
        "kube-controller-manager",
        kubeconfig=cluster.kubeconfig,
        controllers="persistentvolume-binder,ephemeral-volume,pvc-protection,pv-protection",
        pvclaimbinder_sync_period="1s",
        leader_elect="false",
        secure_port=0,
        kube_api_qps=2000,
        kube_api_burst=2000,
    )
    for name in "a1", "b1", "b2", "c1":
        cluster.add_node(name, {GPU: "8"}, {ZONE: name[0]})
    waits = {"volumeBindingMode": "WaitForFirstConsumer", "provisioner": "example.com/disk"}
    allowed = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b", "c"]}]}]
    for name, fields in {
        "static": waits | {"provisioner": "kubernetes.io/no-provisioner"},
        "zonal": waits | {"allowedTopologies": allowed},
        "immediate": {"provisioner": "example.com/disk"},
    }.items():
        cluster.create(
            api_path("storage.k8s.io/v1", "storageclasses"), {"metadata": {"name": name}} | fields
        )


@pytest.fixture(autouse=True)
def _nothing_left(cluster):
    for path in PODS, CLAIMS, VOLUMES:
        cluster.delete(path, gracePeriodSeconds=0)
    wait_until(lambda: not any(map(cluster.list, (PODS, CLAIMS, VOLUMES))))


def claim_spec(storage_class, mode=ONCE):
    size = {"requests": {"storage": "1Gi"}}
    return {"storageClassName": storage_class, "accessModes": [mode], "resources": size}


def add_claim(cluster, name, storage_class, mode=ONCE):
    cluster.create(CLAIMS, {"metadata": {"name": name}, "spec": claim_spec(storage_class, mode)})


def add_volume(cluster, name, storage_class, place, mode=ONCE, size="1Gi", **spec):
    """`place` is a zone or a node."""
    where = {"key": HOST if len(place) > 1 else ZONE, "operator": "In", "values": [place]}
    spec |= {
        "storageClassName": storage_class,
        "accessModes": [mode],
        "capacity": {"storage": size},
        "csi": {"driver": "disk.example.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [where]}]}},
    }
    cluster.create(VOLUMES, {"metadata": {"name": name}, "spec": spec})
    wait_until(lambda: cluster.get(f"{VOLUMES}/{name}")["status"]["phase"] != "Pending")


async def selected_node(cluster, name):
    def selected():
        claim = cluster.find(f"{CLAIMS}/{name}") or {"metadata": {}}
        return claim["metadata"].get("annotations", {}).get(SELECTED_NODE)

    return await eventually(selected)


def provision(cluster, name, storage_class, place, mode=ONCE):
    uid = cluster.get(f"{CLAIMS}/{name}")["metadata"]["uid"]
    reference = {"namespace": "default", "name": name, "uid": uid}
    add_volume(cluster, f"for-{name}", storage_class, place, mode, claimRef=reference)


def mounting(claim="", new="", gpus=8):
    source = {"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(new)}}}
    source = {"persistentVolumeClaim": {"claimName": claim}} if claim else source
    container = {"name": "main", "image": "none", "resources": {"limits": {GPU: str(gpus)}}}
    return {"spec": {"containers": [container], "volumes": [{"name": "data"} | source]}}


async def reserve(admission, name, template, count=1):
    (answer,) = await admission.send(Reserve((gang(name, pod_set_of(template, count)),)))
    return answer if isinstance(answer, NoRoom) else answer.nodes["main"]


async def start(cluster, admission, name, template, count=1):
    nodes = await reserve(admission, name, template, count)
    await admission.send(Commit(ids(name)))
    annotations = {RESERVATION_ANNOTATION: f"{name}/1", POD_SET_ANNOTATION: "main"}
    for rank in range(count):
        metadata = {"name": f"{name}-{rank}", "annotations": annotations}
        spec = template["spec"] | {"schedulerName": SCHEDULER_NAME}
        cluster.create(PODS, {"metadata": metadata, "spec": spec})
    return nodes


def bound(cluster):
    return sorted(filter(None, (pod["spec"].get("nodeName") for pod in cluster.list(PODS))))


def volume_of(cluster, claim):
    return cluster.get(f"{CLAIMS}/{claim}")["spec"].get("volumeName")


async def first_change(changes, wanted):
    async with asyncio.timeout(30):
        return await anext(change async for change in changes if wanted(change))


async def test_a_gang_waits_for_its_claim_and_is_woken_at_each_step(cluster):
    async with (
        running(cluster) as (admission, placement),
        aclosing(placement.watch_capacity()) as changes,
    ):
        await anext(changes)

        async def retry_until(problem):
            probe = WhatIf(gang("probe", pod_set_of(mounting("data"), 2)))
            while getattr(answer := await admission.send(probe), "problem", "") != problem:
                await first_change(changes, lambda change: change.loosened)
            return answer

        assert (await retry_until("PersistentVolumeClaim data doesn't exist")).by_rules
        waiting = asyncio.create_task(retry_until("PersistentVolumeClaim data is not bound yet"))
        await asyncio.to_thread(add_claim, cluster, "data", "immediate", MANY)
        await waiting
        waiting = asyncio.create_task(retry_until(""))
        await asyncio.to_thread(provision, cluster, "data", "immediate", "b", MANY)
        await waiting
        assert await start(cluster, admission, "job", mounting("data"), 2) == ("b1", "b2")
        await eventually(lambda: bound(cluster) == ["b1", "b2"])
        cluster.delete(f"{CLAIMS}/data")
        await retry_until("PersistentVolumeClaim data is being deleted")


async def test_pods_that_share_a_new_claim_stay_in_one_zone_and_are_bound_after_it(cluster):
    add_claim(cluster, "data", "zonal", MANY)
    async with running(cluster) as (admission, _):
        assert (await reserve(admission, "large", mounting("data"), 3)).fitting == 2
        assert await start(cluster, admission, "job", mounting("data"), 2) == ("b1", "b2")
        assert await selected_node(cluster, "data") in ("b1", "b2")
        assert bound(cluster) == []
        provision(cluster, "data", "zonal", "b", MANY)
        await eventually(lambda: bound(cluster) == ["b1", "b2"])


async def test_gangs_that_share_a_new_claim_for_one_node_go_to_that_node(cluster):
    add_claim(cluster, "data", "zonal")
    async with running(cluster) as (admission, _):
        assert (await reserve(admission, "large", mounting("data"), 2)).fitting == 1
        assert await reserve(admission, "first", mounting("data", gpus=3), 2) == ("b1", "b1")
        refusal = await reserve(admission, "second", mounting("data", gpus=3))
        assert refusal.excluded["away from the other pods of claim data"] == 2


async def test_each_pod_gets_the_smallest_free_volume_and_none_is_promised_twice(cluster):
    for name, place, size in (
        ("a-large", "a1", "9Gi"),
        ("a-small", "a1", "2Gi"),
        ("b-only", "b", "1Gi"),
        ("c-tiny", "c1", "1Mi"),
    ):
        add_volume(cluster, name, "static", place, size=size)
    async with running(cluster) as (admission, _):
        small = mounting(new="static", gpus=1)
        assert (await reserve(admission, "large", small, 4)).fitting == 3
        assert await reserve(admission, "early", small, 2) == ("a1", "a1")
        assert (await reserve(admission, "late", small, 2)).fitting == 1
        await admission.send(Release(ids("early")))
        assert await start(cluster, admission, "job", mounting(new="static"), 2) == ("a1", "b1")
        await eventually(lambda: bound(cluster) == ["a1", "b1"])
        assert {volume_of(cluster, f"job-{rank}-data") for rank in (0, 1)} == {"a-small", "b-only"}


async def test_pods_that_are_bound_at_once_take_different_volumes(cluster):
    for number in range(4):
        add_volume(cluster, f"disk-{number}", "static", "b")
    async with running(cluster) as (admission, _):
        await start(cluster, admission, "job", mounting(new="static", gpus=1), 4)
        await eventually(lambda: len(bound(cluster)) == 4)
        assert len({volume_of(cluster, f"job-{rank}-data") for rank in range(4)}) == 4


async def test_a_claim_for_one_pod_has_one_slot_at_a_time(cluster):
    add_claim(cluster, "data", "immediate", ONE_POD)
    provision(cluster, "data", "immediate", "b", ONE_POD)
    wait_until(lambda: cluster.get(f"{CLAIMS}/data")["status"]["phase"] == "Bound")
    async with running(cluster) as (admission, _):
        assert (await reserve(admission, "pair", mounting("data"), 2)).fitting == 1
        assert await reserve(admission, "first", mounting("data")) == ("b1",)
        refusal = await reserve(admission, "second", mounting("data"))
        assert refusal.excluded == {"while another pod has claim data": 4}
        assert (await admission.send(Release(ids("first")))).loosened


def give_up(cluster, _):
    cluster.patch(f"{CLAIMS}/job-0-data", {"metadata": {"annotations": {SELECTED_NODE: None}}})


@pytest.mark.parametrize(
    ("fail", "cause"),
    [
        (give_up, "no volume could be made for PersistentVolumeClaim job-0-data on node b1"),
        (
            lambda cluster, name: provision(cluster, name, "zonal", "c"),
            "node b1 can't reach the volume of PersistentVolumeClaim job-0-data",
        ),
        (None, "after 2 seconds, PersistentVolumeClaim job-0-data"),
    ],
)
async def test_a_volume_that_does_not_come_is_damage(cluster, monkeypatch, fail, cause):
    if not fail:
        monkeypatch.setattr(volumes, "BIND_TIMEOUT_SECONDS", 2)
    async with (
        running(cluster) as (admission, placement),
        aclosing(placement.watch_capacity()) as changes,
    ):
        await anext(changes)
        assert await start(cluster, admission, "job", mounting(new="zonal")) == ("b1",)
        if fail:
            assert await selected_node(cluster, "job-0-data") == "b1"
            fail(cluster, "job-0-data")
        change = await first_change(changes, lambda change: change.damaged)
        assert cause in change.damaged[0].message
        assert bound(cluster) == []
