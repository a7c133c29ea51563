import json
import re

import pytest
import yaml

from gangyard.client import Obstacle, PreconditionError, WorkloadState, pod_set, submission
from tests.admission.kubernetes.support import (
    GPU,
    KUEUE,
    PREEMPTING,
    QUEUE_LABEL,
    Team,
    add_class,
    attempt,
    conditions,
    evictions,
    quota,
    shown,
)
from tests.support.cluster_objects import kueue
from tests.support.waiting import wait_until

CLASS_LABEL = "kueue.x-k8s.io/priority-class"
URGENT = {QUEUE_LABEL: "main", CLASS_LABEL: "urgent"}


def table(cluster, *arguments):
    """The rows of `kubectl get`, by name."""
    head, *rows = cluster.kubectl("get", *arguments).stdout.splitlines()
    head = head.replace("RESERVED IN", "RESERVED_IN")
    titles, starts = head.split(), [word.start() for word in re.finditer(r"\S+", head)]
    spans = dict(zip(titles, map(slice, starts, [*starts[1:], None]), strict=True))
    cells = [{title: row[span].strip() for title, span in spans.items()} for row in rows]
    return {row["NAME"]: row for row in cells}


def test_a_gang_waits_for_its_fourth_node(cluster, team, client):
    team.set_up(gpus=16, nodes=3)
    cluster.kubectl("create", "-f", "-", stdin=team.job("train", pods=4))
    path = team.workload_of("train")
    workload = team.waits(path, "TopologyPlacementFailed")
    assert "admission" not in workload["status"]
    assert workload["status"]["resourceRequests"] == [{"name": "main", "resources": {GPU: "16"}}]
    assert team.get_job("train")["spec"]["suspend"]
    assert not team.pods("train")
    assert team.counts(1, 0, 0)["flavorsReservation"][0]["resources"][0]["total"] == "0"
    [row] = table(cluster, "workloads", "-n", team.name, "-o", "wide").values()
    assert (row["QUEUE"], row["RESERVED_IN"], row["ADMITTED"]) == ("main", "", "False")
    assert "room for 3" in row["MESSAGE"]
    [reason] = client.explain("train", namespace=team.name).workload.reasons
    assert reason.obstacle == Obstacle.OBSTACLE_ROOM

    team.add_node()
    pods = team.running("train", 4)
    assert sorted(pod["spec"]["nodeName"] for pod in pods) == team.nodes
    assert "resourceRequests" not in team.until(path, PodsReady="True Started")["status"]
    assert team.counts(0, 1, 1)["flavorsUsage"][0]["resources"][0]["total"] == "16"
    row = table(cluster, "clusterqueues")[team.name]
    assert (row["ACTIVE"], row["PENDING"], row["ADMITTED"]) == ("True", "0", "1")
    [row] = table(cluster, "workloads", "-n", team.name).values()
    assert (row["RESERVED_IN"], row["ADMITTED"]) == (team.name, "True")

    team.end(pods)
    assert team.until(path, Finished="True Succeeded")["status"]["admission"]
    team.counts(0, 0, 0)
    for reason in ("CreatedWorkload", "QuotaReserved", "Admitted", "Started", "FinishedWorkload"):
        assert team.event(reason)["type"] == "Normal"


def own_two_teams():
    def queue(name, **limits):
        groups = quota("fast", 0)
        groups[0]["flavors"][0]["resources"][0] |= limits
        return kueue(
            "ClusterQueue",
            name,
            "kueue.x-k8s.io/v1beta1",
            cohort="lab",
            namespaceSelector={},
            resourceGroups=groups,
        )

    local = kueue("LocalQueue", "work", "kueue.x-k8s.io/v1beta1", clusterQueue="big")
    local["metadata"]["namespace"] = "big"
    objects = [
        kueue("ResourceFlavor", "fast", nodeLabels={"accelerator": "fast"}),
        queue("big", nominalQuota=16, borrowingLimit=8),
        queue("small", nominalQuota=8, lendingLimit=4),
        local,
    ]
    return yaml.safe_dump_all(objects)


def reaches_20_and_not_24(cluster, client, manifest, namespace, queue, accelerator):
    team = Team(cluster, namespace)
    cluster.add_namespace(namespace)
    for index in range(8):
        cluster.add_node(f"{accelerator}-{index}", {GPU: "4"}, {"accelerator": accelerator})
    cluster.kubectl("apply", "-f", "-", stdin=manifest)
    for name, pods in (("twenty-four", 6), ("twenty", 5)):
        cluster.kubectl("apply", "-f", "-", stdin=team.job(name, pods, labels={QUEUE_LABEL: queue}))
    pods = team.running("twenty", 5)
    refused = team.waits(team.workload_of("twenty-four"), "ExceedsMaxQuota")
    assert "can reach only 20" in conditions(refused)["QuotaReserved"]["message"]
    team.waits(team.add_job("four", labels={QUEUE_LABEL: queue}))
    cluster.kubectl("delete", "job", "-n", namespace, "four")
    team.end(pods)

    for name, count in (("by-grpc-24", 6), ("by-grpc-20", 5)):
        client.submit(submission(name, pod_set(count, gpus=4), queue=queue, namespace=namespace))
    team.admitted(f"{team.workloads}/by-grpc-20")
    team.waits(f"{team.workloads}/by-grpc-24", "ExceedsMaxQuota")


def test_a_queue_borrows_only_what_is_lent(cluster, client):
    reaches_20_and_not_24(cluster, client, own_two_teams(), "big", "work", "fast")
    old = "/apis/kueue.x-k8s.io/v1beta1"
    use = {"name": GPU, "total": "20", "borrowed": "4"}
    Team(cluster, "big").until(
        f"{old}/clusterqueues/big",
        lambda queue: queue["status"]["flavorsUsage"] == [{"name": "fast", "resources": [use]}],
    )
    local = Team(cluster, "big").counts(2, 1, 1, f"{old}/namespaces/big/localqueues/work")
    assert local["flavorUsage"][0]["resources"][0]["total"] == "20"
    admission = cluster.get(f"{old}/namespaces/big/workloads/by-grpc-20")["status"]["admission"]
    assert len(admission["podSetAssignments"][0]["topologyAssignment"]["domains"]) == 5


@pytest.mark.shared
def test_the_guides_two_teams(cluster, client, shared):
    cluster.add_namespace("ns-ia")
    manifest = (shared / "manifests/guides/kueue-two-teams.yaml").read_text()
    reaches_20_and_not_24(cluster, client, manifest, "ns-datos", "lq-datos", "h100-sxm")


def test_preemption_restores_the_victim_and_runs_it_again(team):
    toleration = {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"}
    team.set_up(nodes=0, flavor={"tolerations": [toleration]}, **PREEMPTING)
    for _ in range(2):
        team.add_node(taints=[{"key": "gpu", "effect": "NoSchedule"}])
    before = team.create(team.job("low", pods=2))["spec"]["template"]
    low = team.workload_of("low")
    for pod in team.running("low", 2):
        assert pod["spec"]["nodeSelector"] == {"team": team.name}
        assert toleration in pod["spec"]["tolerations"]

    team.add_job("high", pods=2, labels=URGENT)
    pods = team.running("high", 2)
    workload = team.until(
        low,
        QuotaReserved="False WaitingForQuota",
        Evicted="True Preempted",
        Preempted="True InClusterQueue",
        Requeued="True Preempted",
    )
    assert "admission" not in workload["status"]
    stopped = team.get_job("low")
    assert stopped["spec"]["suspend"]
    assert stopped["spec"]["template"]["spec"] == before["spec"]
    assert stopped["spec"]["template"]["metadata"] == before["metadata"]
    assert evictions(workload) == {("Preempted", ""): 1}
    assert "high" in team.event("Preempted", "low")["message"]

    team.end(pods)
    team.running("low", 2)
    assert attempt(team.until(low, Evicted="False QuotaReserved", Admitted="True Admitted")) == 2


def test_a_stuck_victim_blocks_only_its_preemptor(cluster, team, client):
    team.set_up(gpus=12, nodes=3, **PREEMPTING)
    victim = team.add_job("stuck", pods=2)
    team.running("stuck", 2)
    with cluster.kubelet.holding_termination("stuck"):
        high = team.add_job("high", pods=2, labels=URGENT)
        assert "admission" not in team.waits(high, "WaitingForPreemptedWorkloads")["status"]
        team.until(victim, Evicted="True Preempted", QuotaReserved="True QuotaReserved")
        team.add_job("small", gpus=1, labels=URGENT)
        team.running("small", 1)
        [reason] = client.explain("high", namespace=team.name).workload.reasons
        assert victim.rpartition("/")[2] in reason.message
        assert shown(cluster.get(victim), "QuotaReserved") == "True QuotaReserved"
        assert not team.pods("high")
    team.running("high", 2)


def test_partial_admission_lowers_parallelism_until_eviction(cluster, team):
    team.set_up(gpus=8)
    annotations = {
        "kueue.x-k8s.io/job-min-parallelism": "1",
        "kueue.x-k8s.io/job-completions-equal-parallelism": "true",
    }
    path = team.add_job("elastic", pods=5, annotations=annotations, completionMode="Indexed")
    team.running("elastic", 2)
    spec = team.get_job("elastic")["spec"]
    assert (spec["parallelism"], spec["completions"]) == (2, 2)
    uid = team.until(path, PodsReady="True Started")["metadata"]["uid"]

    cluster.patch(path, {"spec": {"active": False}})
    workload = team.until(path, Evicted="True Deactivated", Requeued="False Deactivated")
    assert workload["metadata"]["uid"] == uid
    spec = team.get_job("elastic")["spec"]
    assert (spec["suspend"], spec["parallelism"], spec["completions"]) == (True, 5, 5)
    assert not team.pods("elastic")

    cluster.patch(path, {"spec": {"active": True}})
    team.running("elastic", 2)
    team.until(path, Requeued="True Reactivated")


def test_finished_pods_give_their_quota_and_nodes_back(team):
    team.set_up()
    first = team.add_job("first", pods=2)
    pods = team.running("first", 2)
    team.waits(team.add_job("second"))
    team.end(pods[:1])
    [pod] = team.running("second", 1)
    assert pod["spec"]["nodeName"] == pods[0]["spec"]["nodeName"]
    workload = team.until(first, lambda body: "reclaimablePods" in body["status"])
    assert workload["status"]["reclaimablePods"] == [{"name": "main", "count": 1}]


def test_a_failed_or_deleted_job_frees_its_quota(cluster, team):
    team.set_up(gpus=4)
    failing = team.add_job("failing", backoffLimit=0)
    deleted = team.add_job("deleted")
    team.add_job("last")
    team.end(team.running("failing", 1), "Failed")
    team.until(failing, Finished="True Failed")
    team.running("deleted", 1)
    # With this, the garbage collector leaves the Workload alone.
    cluster.delete(f"{team.jobs}/deleted", propagationPolicy="Orphan")
    team.running("last", 1)
    assert cluster.find(deleted) is None


def test_edits_to_a_waiting_job_reach_its_workload(cluster, team):
    team.set_up(gpus=4)
    path = team.add_job("train", pods=2, labels={QUEUE_LABEL: "main", "project": "a", "x": "y"})
    labels = team.waits(path, "ExceedsMaxQuota")["metadata"]["labels"]
    job_uid = team.get_job("train")["metadata"]["uid"]
    assert labels == {"project": "a", "kueue.x-k8s.io/job-uid": job_uid}

    job = f"{team.jobs}/train"
    cluster.patch(job, {"metadata": {"labels": {QUEUE_LABEL: "other", "project": "b"} | URGENT}})
    workload = team.until(path, lambda body: body["spec"]["priority"] == 100)
    assert workload["metadata"]["labels"]["project"] == "b"
    cluster.patch(job, {"metadata": {"labels": {QUEUE_LABEL: "other"}}})
    team.waits(path, "Misconfigured")
    cluster.patch(job, {"metadata": {"labels": URGENT}, "spec": {"parallelism": 1}})
    team.running("train", 1)


@pytest.mark.parametrize("forged", [False, True])
def test_growing_past_the_grant(cluster, team, forged):
    team.set_up(gpus=4)
    path = team.add_job("train", pods=1, completions=3)
    [pod] = team.running("train", 1)
    uid = cluster.get(path)["metadata"]["uid"]
    changes = {"spec": {"parallelism": 3}}
    if forged:  # The mark claims that Gangyard itself raised it.
        mark = json.loads(team.get_job("train")["metadata"]["annotations"]["gangyard.dev/started"])
        mark["edits"].append({"path": ["spec", "parallelism"], "before": 1, "after": 3})
        changes["metadata"] = {"annotations": {"gangyard.dev/started": json.dumps(mark)}}
    cluster.patch(f"{team.jobs}/train", changes)
    if forged:
        wait_until(lambda: team.running("train", 1)[0]["metadata"]["uid"] != pod["metadata"]["uid"])
        assert team.get_job("train")["spec"]["parallelism"] == 1
    else:
        team.waits(team.workload_of("train", other_than=uid), "ExceedsMaxQuota")
        assert not team.pods("train")


def test_unsuspending_by_hand_gains_nothing(cluster, team):
    team.set_up(gpus=4)
    team.add_job("first")
    pods = team.running("first", 1)
    team.waits(team.add_job("pushy"))
    cluster.patch(f"{team.jobs}/pushy", {"spec": {"suspend": False}})
    wait_until(lambda: team.get_job("pushy")["spec"]["suspend"])
    assert not any("nodeName" in pod["spec"] for pod in team.pods("pushy"))
    team.end(pods)
    team.running("pushy", 1)


def test_a_deleted_workload_is_made_anew(cluster, team, client):
    team.set_up()
    path = team.add_job("train")
    [old] = team.running("train", 1)
    with pytest.raises(PreconditionError, match="delete its Job train"):
        client.delete("Workload", path.rpartition("/")[2], namespace=team.name)
    cluster.delete(path)
    wait_until(
        lambda: old["metadata"]["uid"] not in [p["metadata"]["uid"] for p in team.pods("train")]
    )
    [new] = team.running("train", 1)
    uid = cluster.get(path)["metadata"]["uid"]
    assert new["metadata"]["annotations"]["gangyard.dev/reservation"] == f"{uid}/1"


def test_cancelling_its_workload_stops_a_job(team, client):
    team.set_up()
    path = team.add_job("train")
    team.running("train", 1)
    answer = client.cancel(path.rpartition("/")[2], namespace=team.name)
    assert answer.state == WorkloadState.WORKLOAD_STATE_FINISHED
    team.until(path, Finished="True Cancelled")
    wait_until(lambda: not team.pods("train"))
    assert team.get_job("train")["spec"]["suspend"]


def test_an_unlabelled_job_needs_the_default_queue(team):
    team.set_up()
    workload = team.waits(team.add_job("plain", labels={}), "Misconfigured")
    assert "default" in conditions(workload)["QuotaReserved"]["message"]
    assert not team.pods("plain")
    team.create(kueue("LocalQueue", "default", clusterQueue=team.name))
    team.running("plain", 1)
    assert team.create(team.job("next", labels={}))["metadata"]["labels"][QUEUE_LABEL] == "default"


def test_a_job_waits_for_its_priority_class(cluster, team):
    team.set_up()
    team.create(team.job("early", labels={QUEUE_LABEL: "main", CLASS_LABEL: "later"}))
    assert "'later' does not exist" in team.event("Misconfigured", "early")["message"]
    add_class(cluster, "later", 5)
    team.running("early", 1)
    cluster.delete(f"{KUEUE}/workloadpriorityclasses/later")
    workload = team.until(team.workload_of("early"), PodsReady="True Started")
    assert (workload["spec"]["priority"], attempt(workload)) == (5, 1)


def test_a_deferred_flavors_pods_go_to_kube_scheduler(team):
    team.set_up(nodes=0, annotations={"gangyard.dev/placement": "deferred"})
    [assignment] = team.admitted(team.add_job("train"))["status"]["admission"]["podSetAssignments"]
    assert "topologyAssignment" not in assignment
    [pod] = wait_until(lambda: team.pods("train"))
    assert pod["spec"]["schedulerName"] == "default-scheduler"
    assert pod["spec"]["nodeSelector"] == {"team": team.name}


def test_the_maximum_execution_time_deactivates(cluster, team):
    team.set_up()
    labels = {QUEUE_LABEL: "main", "kueue.x-k8s.io/max-exec-time-seconds": "1"}
    path = team.add_job("long", labels=labels)
    workload = team.until(
        path,
        Evicted="True DeactivatedDueToMaximumExecutionTimeExceeded",
        QuotaReserved="False Inadmissible",
    )
    assert workload["spec"]["active"] is False
    assert team.get_job("long")["spec"]["suspend"]
    assert not team.pods("long")
