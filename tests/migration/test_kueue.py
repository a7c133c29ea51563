"""One cluster with what a stopped Kueue leaves, one Gangyard that adopts it, and the way back.

kube-scheduler does not run: the tests bind what it would, where the pods' constraints say.
"""

import asyncio
from contextlib import suppress
from types import SimpleNamespace

import pytest

from gangyard.kube.client import ApiError, connect
from gangyard.kube.conditions import timestamp
from gangyard.manifests.assignments import unpack
from gangyard.runtime.clock import now_ms
from gangyard_cli.migration import back_to_kueue
from tests.admission.kubernetes import pod_support, support
from tests.admission.kubernetes.pod_support import PodTeam
from tests.admission.kubernetes.support import (
    ELASTIC,
    KUEUE,
    PREEMPTING,
    QUEUE_LABEL,
    conditions,
    evictions,
    granted,
    nodes_of,
    shown,
    uids,
)
from tests.admission.kubernetes.test_checks import Autoscaler
from tests.migration.installations import add_kueue_crds
from tests.migration.kueue_records import HOSTNAME, K, KueueRecords, bind, said
from tests.support.cluster_objects import create, kueue
from tests.support.operators import is_running
from tests.support.waiting import wait_until

HOUR = 3600


@pytest.fixture(scope="module")
def left(cluster):
    """The teams, and the pods and Workloads as Kueue left them."""
    add_kueue_crds(cluster)
    support.add_class(cluster, "urgent", 100)

    def team(name, **options):
        made = teams[name] = PodTeam(cluster, name).set_up(active=False, **options)
        return KueueRecords(made), made.nodes

    teams = {}
    records, nodes = team("kinds", gpus=1, nodes=4)  # Far over its quota.
    records.job("train", nodes[:2], tas=True, gpus=2, age=HOUR)
    records.stateful_set("db", nodes[:2], tas=True)
    records.group("group", nodes[2:], gpus=1)
    records.pod("single", nodes[2:3], gpus=1)
    records.job("elastic", nodes[3:], gpus=1, elastic=True)
    records.job("unplaceable", (), gpus=8, age=HOUR)
    records.job("untimed", (), gpus=8, age=HOUR, ready=None)
    records.job("done", conditions=[said("Finished", reason="Succeeded", seconds_ago=999 * HOUR)])
    records.team.create(records.team.job("unqueued", gpus=1))

    records, nodes = team("room", gpus=100, nodes=1, **PREEMPTING)
    records.job("low", nodes, tas=True)

    records, nodes = team("line", gpus=4, nodes=1, queueingStrategy="StrictFIFO")
    records.job("running", nodes)
    evicted = said("Evicted", reason="PodsReadyTimeout", seconds_ago=-HOUR)
    records.job("sent-back", conditions=[evicted])
    backoff = {"count": 2, "requeueAt": timestamp(now_ms() + 1000 * HOUR)}
    records.job("backing-off", requeueState=backoff)
    records.job("next")

    records, nodes = team("gated", gpus=8)
    records.pod("single")
    records.group("group")

    records, nodes = team("checked", **PodTeam(cluster, "checked").add_check())
    records.reserved_job("outside", "checked")

    autoscaler = Autoscaler(PodTeam(cluster, "provisioned")).install().configure()
    records, _ = team("provisioned", nodes=0, **autoscaler.add_check())
    records.provisioning_request(records.reserved_job("train", "provisioned", retries=2), 3)

    records, nodes = team("evicting", gpus=0, nodes=1)
    preempted = [said("Evicted", reason="Preempted"), said("Preempted", reason="InClusterQueue")]
    records.job("victim", nodes, tas=True, conditions=preempted)
    stopping = {"metadata": {"annotations": {f"{K}/stopping": "true"}}, "spec": {"suspend": True}}
    cluster.patch(f"{records.team.jobs}/victim", stopping)

    wait_until(lambda: len(running_pods(cluster)) == 10)
    return SimpleNamespace(**teams, pods=running_pods(cluster), workloads=workloads(cluster))


@pytest.fixture(scope="module")
def server(cluster, left):
    with support.start(cluster, own={"auditInterval": "1s"}) as running:
        assert running.address
        yield running
        assert "Traceback" not in running.log
        assert "drift" not in running.log


def running_pods(cluster):
    return set(uids(filter(is_running, cluster.list("/api/v1/pods"))))


def workloads(cluster):
    return {each["metadata"]["uid"]: each for each in cluster.list(f"{KUEUE}/workloads")}


def successor(team, prefix):
    """Deletes a running pod, and returns it and its replacement, once that has no gate."""
    known = team.all_pods(prefix)
    old = next(filter(is_running, reversed(known.values())))
    team.cluster.delete(team.path("Pod", old["metadata"]["name"]))

    def ungated():
        new = [
            p for p in team.all_pods(prefix).values() if uids([p])[0] not in uids(known.values())
        ]
        return next((pod for pod in new if not pod["spec"].get("schedulingGates")), None)

    return old, wait_until(ungated)


def test_nothing_is_evicted_and_no_workload_is_lost_or_added(cluster, left, server):
    left.kinds.event("Uncharged", "unqueued")
    left.line.waits(left.line.workload_of("next"))
    left.kinds.until(left.kinds.workload_of("untimed"), lambda w: w["metadata"].get("annotations"))
    now = workloads(cluster)
    assert now.keys() == left.workloads.keys()
    assert running_pods(cluster) == left.pods
    assert not any(shown(each, "Evicted") for each in cluster.list(left.kinds.workloads))
    assert not any(
        left.kinds.get_job(name)["spec"]["suspend"] for name in ("unplaceable", "unqueued")
    )


@pytest.mark.parametrize("name", ["train", "db"])
def test_a_replacement_follows_kueues_assignment(left, server, name):
    team = left.kinds
    old, new = successor(team, name)
    assert new["spec"]["nodeSelector"] == {"team": team.name, HOSTNAME: old["spec"]["nodeName"]}
    assert new["spec"]["schedulerName"] == "default-scheduler"
    path = team.workload_of(name)
    team.until(path, PodsReady="False WaitForRecovery")
    bind(team, new["metadata"]["name"], old["spec"]["nodeName"])
    assert nodes_of(team.until(path, PodsReady="True Recovered")) == tuple(team.nodes[:2])


def test_a_new_pod_of_a_group_finds_the_set_that_kueue_named(cluster, left, server):
    team = left.kinds
    team.end([team.all_pods()["group-0"]], "Failed")
    team.add(pod_support.member("group-2", 2, 1))
    started = team.until(team.path("Pod", "group-2"), lambda p: "schedulingGates" not in p["spec"])
    assert started["spec"]["nodeSelector"] == {"team": team.name}
    assert not cluster.get(f"{team.workloads}/group")["metadata"].get("ownerReferences")


def test_an_elastic_job_gets_replacements_and_no_more_pods_than_were_granted(cluster, left, server):
    team = left.kinds
    _, new = successor(team, "elastic")
    cluster.patch(f"{team.jobs}/elastic", {"spec": {"parallelism": 2}})
    team.event("CannotGrow")
    pods = wait_until(lambda: len(found := team.pods("elastic")) == 2 and found)
    assert uids(p for p in pods if not p["spec"].get("schedulingGates")) == uids([new])


def test_adopted_work_is_preempted_for_room_and_comes_back_as_ours(cluster, left, server):
    team = left.room
    path = team.workload_of("low")
    team.add_job("high", labels={QUEUE_LABEL: "main", f"{K}/priority-class": "urgent"})
    team.end(team.running("high", 1))
    [pod] = team.running("low", 1)
    assert pod["spec"]["schedulerName"] == "gangyard"
    assert f"{K}/podset" not in pod["metadata"]["labels"]
    workload = cluster.get(path)
    assert workload["metadata"]["uid"] in left.workloads
    assert evictions(workload) == {("Preempted", ""): 1}


def test_the_line_keeps_kueues_order_and_backoff(left, server):
    team = left.line
    team.end(team.pods("running"))
    team.until(team.workload_of("running"), Finished="True Succeeded")
    team.running("next", 1)
    assert (
        team.waits(team.workload_of("backing-off"), "Pending")["status"]["requeueState"]["count"]
        == 2
    )
    assert shown(team.waits(team.workload_of("sent-back")), "Evicted") == "True PodsReadyTimeout"


def test_pods_that_kueue_gated_are_pinned_to_their_reserved_nodes(cluster, left, server):
    team = left.gated
    for name, path in (
        ("single", team.workload_of("single")),
        ("group-1", f"{team.workloads}/group"),
    ):
        pod = team.until(team.path("Pod", name), lambda p: not p["spec"].get("schedulingGates"))
        workload = cluster.get(path)
        assert pod["metadata"]["annotations"]["gangyard.dev/pinned-node"] in nodes_of(workload)
        assert not evictions(workload)


def test_a_job_that_waited_for_a_check_gets_nodes_before_it_starts(cluster, left, server):
    team = left.checked
    team.answer(path := team.workload_of("outside"), "checked", "Ready")
    [pod] = team.running("outside", 1)
    assert nodes_of(cluster.get(path)) == (pod["spec"]["nodeName"],)


def test_kueues_provisioning_request_is_the_one_that_is_consumed(cluster, left, server):
    team, autoscaler = left.provisioned, Autoscaler(left.provisioned)
    autoscaler.report(3, said("Provisioned"))
    [pod] = wait_until(lambda: team.pods("train"))
    consumed = pod["metadata"]["annotations"]["autoscaling.x-k8s.io/consume-provisioning-request"]
    assert consumed == autoscaler.request(3)["metadata"]["name"]


def test_an_eviction_that_kueue_began_is_finished(left, server):
    team = left.evicting
    workload = team.until(team.workload_of("victim"), lambda w: "admission" not in w["status"])
    assert workload["metadata"]["uid"] in left.workloads
    assert shown(workload, "Preempted") == "True InClusterQueue"
    job = team.get_job("victim")
    assert f"{K}/stopping" not in job["metadata"].get("annotations", {})
    assert job["spec"]["template"]["spec"].keys().isdisjoint({"nodeSelector", "schedulingGates"})


def test_replacing_a_stateful_set_causes_no_rollout(cluster, left, server):
    path = left.kinds.path("StatefulSet", "db")
    file = pod_support.serving("StatefulSet", "db", 2, podManagementPolicy="Parallel")
    before = cluster.get(path)["spec"]["template"]
    assert cluster.call("PUT", path, file)["spec"]["template"] == before


def test_the_way_back_leaves_what_kueue_would_have_made(cluster, left, server):
    levels = [{"nodeLabel": "team"}, {"nodeLabel": "rack"}]
    create(cluster, kueue("Topology", "racks", levels=levels))
    team = PodTeam(cluster, "ours").set_up(12, 0, {"topologyName": "racks"}, active=False)
    for rack in "abcd":
        team.add_node(labels={"rack": rack})
    racked = team.job("racked", 2, 1)
    racked["spec"]["template"]["metadata"] = {
        "annotations": {f"{K}/podset-required-topology": "rack"}
    }
    team.create(racked)
    single = pod_support.pod("single", 1, volumes=[{"name": "kube-api-access-x", "emptyDir": {}}])
    mounts = [{"name": "kube-api-access-x", "mountPath": "/token"}]
    single["spec"]["containers"][0] |= {"volumeMounts": mounts}
    team.add(single)
    team.add(pod_support.serving("StatefulSet", "db", 1, 1))
    for name, gpus in (("group-a", 1), ("group-b", 2)):
        team.add(pod_support.member(name, 2, gpus))
    rack = next(p for p in team.settled("", 6) if "racked" in p["metadata"]["name"])["spec"][
        "nodeName"
    ]
    team.end(team.pods("racked")[:1])
    team.until(team.workload_of("racked"), lambda w: w["status"].get("reclaimablePods"))
    spare = team.add_job("spare", 4, 2, annotations=ELASTIC)
    team.running("spare", 3, pending=1)
    assert server.stop() == 0
    for stage in ("mutating", "validating"):
        cluster.delete(
            f"/apis/admissionregistration.k8s.io/v1/{stage}webhookconfigurations/gangyard"
        )
    pods, before = running_pods(cluster), workloads(cluster)

    async def give_back():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            for step in await back_to_kueue.plan(kube):
                await step.run()
            return await back_to_kueue.plan(kube)

    wait_until(lambda: accepts_updates(team))
    assert asyncio.run(give_back()) == []
    after = workloads(cluster)
    assert (running_pods(cluster), after.keys()) == (pods, before.keys())
    for body in after.values():
        names = (*conditions(body), *body["metadata"].get("annotations", {}))
        assert not any(name.startswith("gangyard.dev/") for name in names)
    assert nodes_of(cluster.get(left.kinds.workload_of("train"))) == tuple(left.kinds.nodes[:2])

    workload = cluster.get(team.workload_of("racked"))
    assignment = workload["status"]["admission"]["podSetAssignments"][0]["topologyAssignment"]
    assert unpack(assignment) == [(("ours", "abcd"[team.nodes.index(rack)]), 2)]
    managers = {each["manager"] for each in workload["metadata"]["managedFields"]}
    assert managers >= {"kueue-reclaimable-pods", "kueue-job-controller-PodsReady"}

    workload = cluster.get(spare)
    assert "minCount" not in workload["spec"]["podSets"][0]
    assert (granted(workload), nodes_of(workload)) == ((4, "8"), ())

    live = team.all_pods()
    [pod_set] = cluster.get(team.workload_of("single"))["spec"]["podSets"]
    assert pod_set["template"]["spec"]["containers"] == live["single"]["spec"]["containers"]

    workload = cluster.get(f"{team.workloads}/group")
    roles = sorted(
        live[n]["metadata"]["annotations"][f"{K}/role-hash"] for n in ("group-a", "group-b")
    )
    for parts in (
        workload["spec"]["podSets"],
        workload["status"]["admission"]["podSetAssignments"],
    ):
        assert [each["name"] for each in parts] == roles

    workload = cluster.get(team.workload_of("db"))["metadata"]
    assert live["db-0"]["metadata"]["labels"][f"{K}/pod-group-name"] == workload["name"]
    assert workload["annotations"][f"{K}/is-group-workload"] == "true"
    assert "controller" not in workload["ownerReferences"][0]


def accepts_updates(team):
    """The API server goes on calling a deleted webhook for a moment."""
    change = {"metadata": {"labels": {QUEUE_LABEL: "other"}}}
    with suppress(ApiError):
        return team.cluster.patch(f"{team.path('Pod', 'single')}?dryRun=All", change)
