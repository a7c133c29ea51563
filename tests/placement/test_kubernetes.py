"""Pods on a real API server. The kubelet is a stand-in."""

import asyncio
from contextlib import aclosing, asynccontextmanager
from datetime import UTC, datetime

import msgspec
import pytest
from msgspec.structs import replace

from gangyard.errors import PreconditionError
from gangyard.kube.client import ApiError, api_path, connect
from gangyard.kube.labels import (
    PLACED_ANNOTATION,
    PLACEMENT_GATE,
    POD_SET_ANNOTATION,
    RESERVATION_ANNOTATION,
    SCHEDULER_NAME,
    STARTED_ANNOTATION,
)
from gangyard.model.inventory import class_resource
from gangyard.model.labels import JOB_UID_LABEL
from gangyard.model.offers import PodOffer
from gangyard.model.placement import (
    Commit,
    Confirm,
    Grow,
    Release,
    Reservation,
    ReservationId,
    Reserve,
    Shed,
    Shrink,
    Sync,
    WhatIf,
)
from gangyard.model.resources import GPU
from gangyard.model.workloads import PodSet
from gangyard.remote.placement import RemotePlacement
from gangyard.runtime.server import serving
from gangyard_placement.core.pods import Bind
from gangyard_placement.shell import binding, writes
from gangyard_placement.shell.binding import bind_pod
from gangyard_placement.shell.pods import KubePod, read_pod
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.placement.caller import Caller
from tests.placement.support import RANK, gang, held, ids, pods
from tests.support.waiting import eventually, wait_until
from tests.topology.support import ANY_PORT

PODS = api_path("v1", "pods", "default")
ADMISSION = "/apis/admissionregistration.k8s.io/v1"
NODES = api_path("v1", "nodes")
JOBS = api_path("batch/v1", "jobs", "default")
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
DRA = "/apis/resource.k8s.io/v1"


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
        (placed,) = await self.send(Reserve((gang(name, pods(count)),), ids(*replacing)))
        await self.send(Commit(ids(name)))
        return placed.nodes["main"]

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
        async with serving(ANY_PORT, [topology, placement]) as address:
            admission = Admission(placement)
            admission.address = address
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


async def first(placement, found):
    """The first thing that `found` finds in a change, past or to come."""
    async with asyncio.timeout(30), aclosing(placement.watch_capacity()) as changes:
        return await anext(each async for change in changes for each in found(change))


async def repaired(placement, *nodes):
    def showing(change):
        return [d for d in change.damaged if d.repair and d.repair.nodes["main"] == nodes]

    return await first(placement, showing)


def running_pods(cluster):
    return [p["metadata"]["name"] for p in cluster.list(PODS) if p["status"]["phase"] == "Running"]


def scheduled_condition(cluster, name):
    conditions = cluster.get(f"{PODS}/{name}")["status"].get("conditions", ())
    return next((each for each in conditions if each["type"] == "PodScheduled"), {})


def foreign(cluster, name, gpus, on):
    spec = {"nodeName": on, "containers": [container(gpus)]}
    cluster.create(PODS, {"metadata": {"name": name}, "spec": spec})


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


async def test_a_pod_for_volcano_waits_for_its_annotations_and_is_then_bound(cluster):
    async with running(cluster) as (admission, _):
        [reserved] = await admission.start("job", 1)
        late = body("job-0", schedulerName="volcano")
        annotations = late["metadata"].pop("annotations")
        cluster.create(PODS, late)
        condition = await eventually(lambda: scheduled_condition(cluster, "job-0"))
        assert (condition["reason"], bound(cluster)) == ("WaitingForSlot", {})
        cluster.patch(f"{PODS}/job-0", {"metadata": {"annotations": annotations}})
        assert await eventually(lambda: bound(cluster)) == {"job-0": reserved}


async def test_a_restart_tells_an_orphan_from_a_copy_of_it(cluster):
    job = replace(gang("job", pods(1, 4)), labels={JOB_UID_LABEL: "the-job"})
    owner = {"apiVersion": "example.com/v1", "kind": "Unknown", "name": "job", "uid": "the-job"}
    reservation = Reservation(job, {"main": ("a",)}, committed=True)
    async with running(cluster, reservation):
        own = body("job-0", 4)
        own["metadata"]["ownerReferences"] = [owner]
        cluster.create(PODS, own)
        await eventually(lambda: bound(cluster))
    orphan = cluster.patch(f"{PODS}/job-0", {"metadata": {"ownerReferences": None}})
    async with running(cluster, reservation) as (admission, _):
        assert await admission.free_gpus() == 20
    copy = body("job-1", 4, nodeName="b")
    copy["metadata"]["annotations"] = orphan["metadata"]["annotations"]
    copy = cluster.create(PODS, copy)
    read = [read_pod(msgspec.convert(each, KubePod)) for each in (orphan, copy)]
    assert [each.placed for each in read] == [True, False]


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
    reservations = held("job", 8, "a", "b", "c", main=2), held("next", 8, "a")
    async with running(cluster, *reservations) as (admission, _):
        assert (await admission.send(Shrink(*ids("job"), {"main": 2}))).damaged == ()
        expected = {"job-0": "a", "job-1": "b", "job-3": "c", "next-0": "a"}
        await eventually(lambda: bound(cluster) == expected)


async def test_the_real_pod_is_checked_against_the_node(cluster):
    term = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["a"]}]}
    rule = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    async with running(cluster, held("job", 8, "a")) as (_, placement):
        create(cluster, "job-0", affinity={"nodeAffinity": rule})
        damage = await repaired(placement, "b")
        assert "node a is outside the pod's node affinity" in damage.message
    assert bound(cluster) == {}


async def test_a_bind_that_fails_halfway_is_repaired_or_ends_the_gang(cluster):
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    allowed = "request.name != 'never-0' && (request.name != 'half-1' || object.target.name != 'b')"
    policy = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["CREATE"]}]},
        "validations": [{"expression": allowed, "message": "not this one"}],
    }
    use = {"policyName": "deny", "validationActions": ["Deny"]}
    for plural, spec in ("policies", policy), ("policybindings", use):
        path = f"{ADMISSION}/validatingadmission{plural}"
        cluster.create(path, {"metadata": {"name": "deny"}, "spec": spec})
    create(cluster, "never-0")

    def in_force():
        target = {"metadata": {"name": "never-0"}, "target": {"name": "a"}}
        try:
            cluster.create(f"{PODS}/never-0/binding?dryRun=All", target)
        except ApiError as error:
            return "not this one" in str(error)
        return False

    await eventually(in_force)
    async with running(cluster, held("half", 8, "a", "b")) as (admission, placement):
        create(cluster, "half-0", "half-1")
        assert "not this one" in (await repaired(placement, "a", "c")).message
        await admission.send(Confirm(*ids("half"), {"main": ("a", "c")}))
        await eventually(lambda: bound(cluster) == {"half-0": "a", "half-1": "c"})
        for name in "half-0", "half-1":
            cluster.delete(f"{PODS}/{name}", gracePeriodSeconds=0)
        await admission.send(Release(ids("half")))
        await admission.until_free(24)
        await admission.start("never", 1)
        for name in "bc":
            await repaired(placement, name)
            await admission.send(Confirm(*ids("never"), {"main": (name,)}))
        fatal = await first(placement, lambda change: [d for d in change.damaged if not d.repair])
        assert "not this one" in fatal.message
        await admission.send(Release(ids("never")))
        assert await admission.free_gpus() == 24


async def test_a_bind_whose_outcome_stays_unknown_has_its_pod_deleted(cluster, monkeypatch):
    monkeypatch.setattr(writes, "MOST_TRIES", 3)
    hooks = f"{ADMISSION}/validatingwebhookconfigurations"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods/binding"]}
    hook = {
        "name": "absent.example.com",
        "rules": [rule | {"operations": ["CREATE"]}],
        "matchConditions": [{"name": "one", "expression": "request.name == 'stuck-0'"}],
        "clientConfig": {"service": {"namespace": "default", "name": "absent"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    cluster.create(hooks, {"metadata": {"name": "absent"}, "webhooks": [hook]})
    create(cluster, "stuck-0")
    trial = f"{PODS}/stuck-0/binding?dryRun=All"
    target = {"metadata": {"name": "stuck-0"}, "target": {"name": "a"}}
    await eventually(lambda: cluster.request("POST", trial, target).status == 500)
    async with running(cluster, held("stuck", 8, "a")) as (admission, placement):
        assert "failed calling webhook" in (await repaired(placement, "b")).message
        await eventually(lambda: not cluster.list(PODS))
        await admission.until_free(16)


async def test_with_four_and_two_gpus_free_pods_of_two_and_then_four_both_run(cluster):
    for name, gpus in ("a", 4), ("b", 6), ("c", 8):
        foreign(cluster, f"busy-{name}", gpus, name)
    async with running(cluster) as (admission, _):
        for name, gpus in ("two", 2), ("four", 4):
            await admission.send(Reserve((gang(name, pods(1, gpus)),)))
            await admission.send(Commit(ids(name)))
            create(cluster, f"{name}-0", gpus=gpus)
        await eventually(lambda: {"two-0", "four-0"} <= set(running_pods(cluster)))
    assert (bound(cluster)["two-0"], bound(cluster)["four-0"]) == ("b", "a")


async def test_a_drained_gang_is_repaired_before_a_newcomer_gets_the_node(cluster):
    foreign(cluster, "busy", 8, "c")
    async with running(cluster) as (admission, placement):
        assert await admission.start("job", 2) == ("a", "b")
        create(cluster, "job-0", "job-1")
        await eventually(lambda: len(running_pods(cluster)) == 3)
        try:
            await asyncio.to_thread(cluster.kubectl, "drain", "b", "--force")
            assert (await repaired(placement, "a", "")).missing == 1
            create(cluster, "job-1-again")
        finally:
            cluster.kubectl("uncordon", "b")

        async def newcomer_sees_the_node():
            (refusal,) = await admission.send(Reserve((gang("newcomer", pods(1)),)))
            return refusal.matching_nodes == 3

        await eventually(newcomer_sees_the_node)
        assert (await repaired(placement, "a", "b")).missing == 0
        await admission.send(Confirm(*ids("job"), {"main": ("a", "b")}))
        await eventually(lambda: bound(cluster).get("job-1-again") == "b")


async def test_a_pod_that_the_kubelet_refuses_moves_its_slot(cluster):
    async with running(cluster, held("job", 8, "a", "b")) as (_, placement):
        create(cluster, "job-0", "job-1")
        await eventually(lambda: len(running_pods(cluster)) == 2)
        cluster.kubelet.finish("default", "job-0", "Failed")
        cluster.kubelet.finish("default", "job-1", "Failed", reason="TopologyAffinityError")
        assert "TopologyAffinityError" in (await repaired(placement, "a", "c")).message


async def test_a_job_sheds_a_pod_without_failing_and_its_surplus_pods_say_why_they_wait(cluster):
    template = body("job-x", restartPolicy="Never")
    template["metadata"] = {"annotations": template["metadata"]["annotations"]}
    size = {"parallelism": 3, "completions": 3, "completionMode": "Indexed", "backoffLimit": 0}
    job = cluster.create(JOBS, {"metadata": {"name": "job"}, "spec": size | {"template": template}})
    pod_set = PodSet("main", 1, {GPU: 8}, spare=2, rank_label=COMPLETION_INDEX)
    elastic = replace(gang("job", pod_set), labels={JOB_UID_LABEL: job["metadata"]["uid"]})
    spare = ReservationId("job", 1, "main", 1)
    create(cluster, "job-0-stranger", gpus=100)

    def reasons():
        names = [each["metadata"]["name"] for each in cluster.list(PODS)]
        return sorted(scheduled_condition(cluster, name).get("reason", "") for name in names)

    try:
        async with running(cluster, Reservation(elastic, {"main": ("a",)}, True)) as (
            admission,
            placement,
        ):
            grown = await admission.send(Grow(elastic.id, {"main": 1}))
            await admission.send(Confirm(elastic.id, grown.nodes))
            await eventually(lambda: len(running_pods(cluster)) == 2)
            kept, shed = running_pods(cluster)
            assert (kept[:6], shed[:6]) == ("job-0-", "job-1-")
            await admission.send(Shed((spare,)))
            assert await first(placement, lambda change: change.vacated) == spare
            await admission.send(Release((spare,)))
            await eventually(lambda: not cluster.find(f"{PODS}/{shed}"))
            await eventually(lambda: reasons() == ["", *["WaitingForSlot"] * 3])
            assert placement.core.overview().damaged == ()
        status = cluster.get(f"{JOBS}/job")["status"]
        assert (status["active"], status.get("failed"), bound(cluster)) == (3, None, {kept: "a"})
    finally:
        cluster.delete(f"{JOBS}/job")


@pytest.fixture(scope="module")
def devices(cluster):
    """The resource of a class with two devices on each of a and b."""
    cluster.start_scheduler()
    selector = {"cel": {"expression": 'device.driver == "gpu.example.com"'}}
    cluster.create(
        f"{DRA}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": {"selectors": [selector]}}
    )
    for name in "ab":
        spec = {
            "driver": "gpu.example.com",
            "nodeName": name,
            "pool": {"name": name, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": "gpu-0"}, {"name": "gpu-1"}],
        }
        cluster.create(f"{DRA}/resourceslices", {"metadata": {"name": name}, "spec": spec})
    for count in 1, 2, 3:
        request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}
        template = {
            "metadata": {"name": f"gpus-{count}"},
            "spec": {"spec": {"devices": {"requests": [request]}}},
        }
        cluster.create(f"{DRA}/namespaces/default/resourceclaimtemplates", template)
    return class_resource("gpu")


@pytest.fixture
def _no_claims(cluster, _no_pods):
    wait_until(lambda: not cluster.list(f"{DRA}/resourceclaims"))


def claiming(count, gated=True):
    return {
        "schedulerName": "default-scheduler",
        "schedulingGates": [{"name": PLACEMENT_GATE}] if gated else [],
        "containers": [
            {"name": "main", "image": "none", "resources": {"claims": [{"name": "gpu"}]}}
        ],
        "resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": f"gpus-{count}"}],
    }


def pinned(devices, count, node):
    job = gang("job", PodSet("main", 1, {devices: count}, pinned=True))
    return Reservation(job, {"main": (node,)}, committed=True)


@pytest.mark.usefixtures("_no_claims")
async def test_kube_scheduler_allocates_a_pinned_pods_devices_on_its_reserved_node(
    cluster, devices
):
    spec = claiming(1, gated=False) | {"nodeSelector": {"kubernetes.io/hostname": "a"}}
    cluster.create(PODS, {"metadata": {"name": "foreign"}, "spec": spec})
    await eventually(lambda: bound(cluster) == {"foreign": "a"}, 60)
    async with running(cluster) as (admission, _):

        async def free():
            probe = gang("probe", PodSet("main", 9, {devices: 1}))
            return (await admission.send(WhatIf(probe))).fitting

        assert await free() == 3
        (placed,) = await admission.send(Reserve((pinned(devices, 1, "").gang,)))
        await admission.send(Commit(ids("job")))
        either = [
            {
                "matchExpressions": [
                    {"key": "kubernetes.io/hostname", "operator": "In", "values": [n]}
                ]
            }
            for n in "ba"
        ]
        rule = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": either}}
        create(cluster, "job-0", "job-1", **claiming(1), affinity={"nodeAffinity": rule})
        await eventually(lambda: running_pods(cluster) == ["foreign", "job-0"])
        assert (placed.nodes["main"], bound(cluster)["job-0"], await free()) == (("a",), "a", 2)
        allocations = [c["status"].get("allocation") for c in cluster.list(f"{DRA}/resourceclaims")]
        taken = [
            (r["pool"], r["device"]) for a in allocations if a for r in a["devices"]["results"]
        ]
        assert sorted(taken) == [("a", "gpu-0"), ("a", "gpu-1")]
        await eventually(lambda: "none is free" in scheduled_condition(cluster, "job-1")["message"])
        assert scheduled_condition(cluster, "job-1")["reason"] == "SchedulingGated"
        await admission.send(Release(ids("job")))
        assert await free() == 2
        cluster.delete(PODS)

        async def all_free():
            return await free() == 4

        await eventually(all_free)


@pytest.mark.usefixtures("_no_claims")
async def test_a_pinned_pod_that_kube_scheduler_cannot_place_loses_its_slot(
    cluster, devices, monkeypatch
):
    monkeypatch.setattr(binding, "PIN_CHECK_SECONDS", 0.5)
    create(cluster, "job-0", **claiming(3))
    async with running(cluster, pinned(devices, 2, "a")) as (_, placement):
        assert "cannot allocate all claims" in (await repaired(placement, "b")).message
        await eventually(lambda: not cluster.list(PODS))


@pytest.mark.usefixtures("_no_claims")
async def test_a_pod_that_claims_more_devices_than_were_admitted_ends_its_gang(cluster, devices):
    create(cluster, "job-0", **claiming(2))
    async with running(cluster, pinned(devices, 1, "a")) as (_, placement):
        damage = await first(placement, lambda change: change.damaged)
        assert (damage.repair, "has claimed 2 devices" in damage.message) == (None, True)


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

    async def is_open():
        return next(still_open)

    async with connect(cluster.kubeconfig, qps=0) as kube:
        assert await bind_pod(kube, stale, is_open) is None
    assert bound(cluster) == {}


def unmarked(cluster, name, **spec):
    """Creates the pod without its annotations, and returns admission's offer of them."""
    bare = body(name, **spec)
    marks = bare["metadata"].pop("annotations").values()
    stored = cluster.create(PODS, bare)["metadata"]
    return PodOffer("default", name, stored["uid"], int(stored["resourceVersion"]), *marks, "mark")


async def test_the_binding_of_an_offered_pod_carries_its_annotations(cluster):
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "not-bound"}}
    offers = [unmarked(cluster, name) for name in ("job-0", "job-1", "early-0")]
    offers.append(unmarked(cluster, "job-2", volumes=[claim]))
    cluster.patch(f"{PODS}/job-1", {"metadata": {"labels": {"changed": "since"}}})
    async with running(cluster) as (admission, _):
        await admission.send(Reserve((gang("early", pods(1)),)))
        nodes = await admission.start("job", 2)
        remote = RemotePlacement(admission.address)
        assert await remote.offer_pods(offers) == [offers[0].uid]
        await remote.close()
        assert await eventually(lambda: bound(cluster)) == {"job-0": nodes[0]}
        assert cluster.get(f"{PODS}/job-0")["metadata"]["annotations"] == {
            RESERVATION_ANNOTATION: "job/1",
            POD_SET_ANNOTATION: "main",
            STARTED_ANNOTATION: "mark",
            PLACED_ANNOTATION: offers[0].uid,
        }


async def test_an_offer_lapses_when_its_pod_changes_under_the_bind(cluster):
    offer = unmarked(cluster, "job-0")
    async with running(cluster) as (admission, placement):
        [node] = await admission.start("job", 1)
        # The event loop is blocked meanwhile, so the watch is behind when the offer comes.
        cluster.patch(f"{PODS}/job-0", {"metadata": {"labels": {"changed": "since"}}})
        assert await placement.offer_pods([offer]) == [offer.uid]
        await eventually(lambda: not placement.core.is_binding(offer.uid))
        await placement.drain()
        assert (bound(cluster), sum(placement._binds.values())) == ({}, 0)
        cluster.patch(f"{PODS}/job-0", {"metadata": body("job-0")["metadata"]})
        assert await eventually(lambda: bound(cluster)) == {"job-0": node}
