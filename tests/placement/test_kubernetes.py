"""Pods on a real API server. The kubelet is a stand-in."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime

import pytest

from gangyard.errors import PreconditionError
from gangyard.kube.client import ApiError, api_path, connect
from gangyard.kube.labels import POD_SET_ANNOTATION, RESERVATION_ANNOTATION, SCHEDULER_NAME
from gangyard.model.placement import Commit, Release, Reserve, Shrink, Sync, WhatIf
from gangyard.model.resources import GPU
from gangyard.runtime.server import serving
from gangyard_placement.core.pods import Bind
from gangyard_placement.shell.binding import bind_pod
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.placement.caller import Caller
from tests.placement.support import RANK, gang, held, ids, pods
from tests.support.waiting import eventually, wait_until
from tests.topology.support import ANY_PORT

PODS = api_path("v1", "pods", "default")
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


@pytest.fixture(scope="module", autouse=True)
def _nodes(cluster):
    for name in "abc":
        cluster.add_node(name, {GPU: "8", "cpu": "64"})


@pytest.fixture(autouse=True)
def _no_pods(cluster):
    cluster.delete(PODS, gracePeriodSeconds=0)
    wait_until(lambda: not cluster.list(PODS))


class Admission(Caller):
    async def start(self, name, count, replacing=()):
        (assignment,) = await self.send(Reserve((gang(name, pods(count)),), ids(*replacing)))
        await self.send(Commit(ids(name)))
        return assignment["main"]

    async def free_gpus(self):
        return (await self.send(WhatIf(gang("probe", pods(100, 1))))).fitting

    async def until_free(self, gpus):
        async def reached():
            return await self.free_gpus() == gpus

        await eventually(reached)


@asynccontextmanager
async def running(cluster, *reservations):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        topology = TopologyService.kubernetes(kube)
        placement = PlacementService(topology, kube)
        async with serving(ANY_PORT, [topology, placement]):
            admission = Admission(placement)
            await admission.send(Sync(reservations))
            yield admission, placement
            placement.core.check_invariants()


def container(gpus):
    return {"name": f"gpus-{gpus}", "image": "none", "resources": {"limits": {GPU: str(gpus)}}}


def body(name, gpus=8, **spec):
    owner, rank, *_ = name.split("-")
    annotations = {RESERVATION_ANNOTATION: f"{owner}/1", POD_SET_ANNOTATION: "main"}
    return {
        "metadata": {"name": name, "labels": {RANK: rank}, "annotations": annotations},
        "spec": {"schedulerName": SCHEDULER_NAME, "containers": [container(gpus)]} | spec,
    }


def create(cluster, *names, **spec):
    return [cluster.create(PODS, body(name, **spec)) for name in names]


def bound(cluster):
    listed = {pod["metadata"]["name"]: pod["spec"].get("nodeName") for pod in cluster.list(PODS)}
    return {name: node for name, node in listed.items() if node}


async def first_damage(placement):
    async with asyncio.timeout(30), aclosing(placement.watch_capacity()) as changes:
        return await anext(change.damaged[0].message async for change in changes if change.damaged)


async def test_pods_are_bound_by_rank_and_only_when_committed_and_ungated(cluster):
    async with running(cluster) as (admission, _):
        await admission.send(Reserve((gang("early", pods(1)),)))
        assert await admission.start("job", 2) == ("b", "c")
        create(cluster, "early-0")
        create(cluster, "job-0", schedulingGates=[{"name": "example.com/wait"}])
        create(cluster, "job-1")
        assert await eventually(lambda: bound(cluster)) == {"job-1": "c"}
        await admission.send(Commit(ids("early")))
        cluster.patch(f"{PODS}/job-0", {"spec": {"schedulingGates": None}})
        await eventually(lambda: bound(cluster) == {"early-0": "a", "job-0": "b", "job-1": "c"})


async def test_other_schedulers_pods_count_until_they_end(cluster):
    spec = {"nodeName": "a", "containers": [container(1)], "initContainers": [container(3)]}
    cluster.create(PODS, {"metadata": {"name": "foreign"}, "spec": spec})
    await eventually(lambda: cluster.get(f"{PODS}/foreign")["status"]["phase"] == "Running")
    async with running(cluster) as (admission, placement):
        assert await admission.free_gpus() == 21
        assert await admission.start("job", 2) == ("b", "c")
        async with asyncio.timeout(30), aclosing(placement.watch_capacity()) as changes:
            await anext(changes)
            cluster.kubelet.finish("default", "foreign")
            assert (await anext(changes)).largest_free[GPU] == 8


async def test_revoked_room_stays_charged_and_a_preemptor_waits_for_it(cluster):
    async with running(cluster) as (admission, _):
        await admission.start("old", 2)
        create(cluster, "old-0", "old-1")
        await eventually(lambda: len(bound(cluster)) == 2)
        with cluster.kubelet.holding_termination("old"):
            assert await admission.start("new", 1, replacing=["old"]) == ("a",)
            cluster.delete(PODS)
            await admission.send(Release(ids("old")))
            assert await admission.start("other", 1) == ("c",)
            create(cluster, "new-0", "other-0")
            await eventually(lambda: "other-0" in bound(cluster))
            assert ("new-0" in bound(cluster), await admission.free_gpus()) == (False, 0)
        await eventually(lambda: bound(cluster) == {"new-0": "a", "other-0": "c"})
        await admission.until_free(8)


async def test_a_shrunk_gang_survives_a_restart(cluster):
    async with running(cluster) as (admission, _):
        await admission.start("job", 3)
        create(cluster, "job-0", "job-1")
        await eventually(
            lambda: [p["status"]["phase"] for p in cluster.list(PODS)] == ["Running"] * 2
        )
        create(cluster, "job-2")
        await eventually(lambda: "job-2" in bound(cluster))
        cluster.kubelet.finish("default", "job-0")
        await admission.send(Shrink(*ids("job"), {"main": 2}))
        await admission.until_free(8)
        assert await admission.start("next", 1) == ("a",)
    cluster.delete(f"{PODS}/job-2", gracePeriodSeconds=0)
    create(cluster, "job-3", "next-0")
    reservations = held("job", 8, "a", "b", "c"), held("next", 8, "a")
    async with running(cluster, *reservations) as (admission, _):
        assert (await admission.send(Shrink(*ids("job"), {"main": 2}))).damaged == ()
        expected = {"job-0": "a", "job-1": "b", "job-3": "c", "next-0": "a"}
        await eventually(lambda: bound(cluster) == expected)


async def test_the_real_pod_is_checked_against_the_node(cluster):
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    async with running(cluster, held("job", 8, "a")) as (_, placement):
        create(cluster, "job-0", affinity={"nodeAffinity": rule})
        assert "node a is outside the pod's node affinity" in await first_damage(placement)
    assert bound(cluster) == {}


async def test_a_bind_that_a_policy_denies_damages_the_gang(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE"]}]},
        "validations": [{"expression": "request.name != 'denied-0'", "message": "not this one"}],
    }
    binding = {"policyName": "deny", "validationActions": ["Deny"]}
    for plural, spec in ("policies", policy), ("policybindings", binding):
        path = f"{ADMISSION}/validatingadmission{plural}"
        cluster.create(path, {"metadata": {"name": "deny"}, "spec": spec})
    create(cluster, "denied-0")

    def in_force():
        target = {"metadata": {"name": "denied-0"}, "target": {"name": "a"}}
        try:
            cluster.create(f"{PODS}/denied-0/binding?dryRun=All", target)
        except ApiError as error:
            return "not this one" in str(error)
        return False

    await eventually(in_force)
    async with running(cluster, held("denied", 8, "a")) as (admission, placement):
        assert "not this one" in await first_damage(placement)
        await admission.send(Release(ids("denied")))
        assert await admission.free_gpus() == 24


async def test_it_does_not_start_beside_a_live_peer(cluster):
    leases = api_path("coordination.k8s.io/v1", "leases", "default")
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    spec = {"holderIdentity": "leader", "renewTime": now, "leaseDurationSeconds": 600}
    cluster.create(leases, {"metadata": {"name": "volcano"}, "spec": spec})
    try:
        with pytest.raises(PreconditionError, match="Volcano"):
            async with running(cluster):
                pass
    finally:
        cluster.delete(f"{leases}/volcano")


async def test_a_bind_never_reaches_another_pod_of_the_same_name(cluster):
    create(cluster, "job-0")
    stale, still_open = Bind("an-earlier-uid", "default", "job-0", "a"), iter([True, False])
    async with connect(cluster.kubeconfig, qps=0) as kube:
        assert await bind_pod(kube, stale, lambda _: next(still_open)) is None
    assert bound(cluster) == {}
