"""Workloads of other controllers and of gRPC clients, and the queues' own objects."""

import json

import pytest

from gangyard.client import (
    AlreadyExistsError,
    InvalidInputError,
    NotFoundError,
    PreconditionError,
    Result,
    WorkloadState,
    pod_set,
    submission,
)
from gangyard.common.v1 import common_pb2
from gangyard.manifests import decode_nodes
from tests.admission.kubernetes.support import (
    GPU,
    KUEUE,
    PREEMPTING,
    RECORD,
    attempt,
    conditions,
    evictions,
    quota,
    shown,
    template,
)
from tests.support.cluster_objects import apply_status, condition, create, kueue
from tests.support.waiting import wait_until

FINALIZER = "kueue.x-k8s.io/resource-in-use"


def gang(team, name, pods=1, **options):
    return submission(name, pod_set(pods, gpus=4), queue="main", namespace=team.name, **options)


def file_of(*objects):
    content = "\n---\n".join(map(json.dumps, objects))
    return [common_pb2.ManifestFile(name="objects.yaml", content=content.encode())]


def test_one_write_admits_and_the_owners_finish_is_kept(cluster, team):
    team.set_up()
    since = cluster.get(team.workloads)["metadata"]["resourceVersion"]
    path = team.add_workload("first", pods=2)
    [assignment] = team.admitted(path)["status"]["admission"]["podSetAssignments"]
    assert sorted(decode_nodes(assignment.pop("topologyAssignment"))) == team.nodes
    flavors, usage = {GPU: team.name}, {GPU: "8"}
    assert assignment == {"name": "main", "count": 2, "flavors": flavors, "resourceUsage": usage}
    second = team.add_workload("second")
    team.waits(second)
    team.add_workload("third", pods=2)
    team.report(path, "Finished", reason="ByTest")
    team.admitted(second)
    team.waits(f"{team.workloads}/third")
    team.counts(1, 1, 1)

    watch = f"{team.workloads}?watch=true&resourceVersion={since}&timeoutSeconds=1"
    events = [json.loads(line) for line in cluster.request("GET", watch).data.splitlines()]
    changes = [e["object"]["metadata"]["name"] for e in events if e["type"] == "MODIFIED"]
    # Admission and the owner's finish; a reason and admission; a reason, though its numbers moved.
    assert sorted(changes) == ["first", "first", "second", "second", "third"]
    finished = cluster.get(f"{path}?showManagedFields=true")
    assert shown(finished, "Finished") == "True ByTest"
    managers = {(e["manager"], e["operation"]) for e in finished["metadata"]["managedFields"]}
    assert ("kueue-admission", "Apply") in managers


def release_by_apply(team, path):
    """As Kueue's performance runner does. It takes our own condition away too."""
    body = team.cluster.get(path)
    released = [condition(name, "False", "Pending") for name in ("QuotaReserved", "Admitted")]
    kept = [conditions(body)["Evicted"]]
    apply_status(team.cluster, body, "kueue-admission", conditions=released + kept)


@pytest.mark.parametrize("how", ["put", "apply"])
def test_eviction_in_two_steps(team, how):
    team.set_up(gpus=4, **PREEMPTING)
    low = team.add_workload("low", priority=1)
    team.admitted(low)
    high = team.add_workload("high", priority=2)
    team.until(low, Evicted="True Preempted", Admitted="True Admitted")
    team.waits(high, "WaitingForPreemptedWorkloads")
    team.counts(1, 1, 1)

    team.release(low) if how == "put" else release_by_apply(team, low)
    team.admitted(high)
    assert "admission" not in team.waits(low)["status"]
    team.report(high, "Finished")
    again = team.until(low, Admitted="True Admitted", Evicted="False QuotaReserved")
    assert (attempt(again), shown(again, "Preempted")) == (2, "False QuotaReserved")
    team.add_workload("higher", priority=3)
    team.until(low, Evicted="True Preempted")
    team.release(low) if how == "put" else release_by_apply(team, low)
    assert evictions(team.waits(low)) == {("Preempted", ""): 2}


def test_an_owner_reports_reclaimable_pods(cluster, team):
    team.set_up()
    first = team.admitted(team.add_workload("first", pods=2))
    team.waits(second := team.add_workload("second"))
    apply_status(cluster, first, "owner", reclaimablePods=[{"name": "main", "count": 1}])
    team.admitted(second)


@pytest.mark.parametrize("kind", ["ClusterQueue", "LocalQueue"])
def test_stop_of(cluster, team, kind):
    team.set_up()
    queue = team.queue if kind == "ClusterQueue" else team.local_queue
    team.admitted(first := team.add_workload("first"))
    cluster.patch(queue, {"spec": {"stopPolicy": "Hold"}})
    team.until(queue, Active="False Stopped")
    team.waits(second := team.add_workload("second"), "Suspended")
    assert "Evicted" not in conditions(cluster.get(first))

    cluster.patch(queue, {"spec": {"stopPolicy": "HoldAndDrain"}})
    team.until(first, Evicted=f"True {kind}Stopped")
    team.release(first)
    team.until(first, QuotaReserved="False Suspended", Requeued=f"False {kind}Stopped")

    cluster.patch(queue, {"spec": {"stopPolicy": "None"}})
    team.until(first, Admitted="True Admitted", Requeued=f"True {kind}Restarted")
    team.admitted(second)


def test_a_deactivated_workload_needs_no_release(cluster, team):
    team.set_up(gpus=4)
    team.admitted(first := team.add_workload("first"))
    # Another manager comes to own `admission`, so that our apply alone can't remove it.
    body = cluster.get(first)
    apply_status(cluster, body, "someone", admission=body["status"]["admission"])
    cluster.patch(first, {"spec": {"active": False}})
    team.admitted(team.add_workload("second"))
    team.until(first, lambda body: "admission" not in body["status"], Evicted="True Deactivated")


def test_editing_the_pods_of_a_holder_evicts_it(cluster, team):
    team.set_up()
    team.admitted(path := team.add_workload("first"))
    pod_sets = [{"name": "other", "count": 2, "template": template(4)}]
    cluster.patch(path, {"spec": {"podSets": pod_sets}})
    team.until(path, Evicted="True SpecChanged")
    team.release(path)
    again = team.until(path, lambda body: attempt(body) == 2, Admitted="True Admitted")
    assert again["status"]["admission"]["podSetAssignments"][0]["count"] == 2


def test_making_a_holder_elastic_evicts_it(cluster, team):
    team.set_up()
    pod_sets = [{"name": "main", "count": 2, "minCount": 1, "template": template(4)}]
    team.admitted(path := team.add_workload("first", podSets=pod_sets))
    cluster.patch(path, {"metadata": {"annotations": {"gangyard.dev/elastic": "main"}}})
    team.until(path, Evicted="True SpecChanged")


def test_a_forged_grant_is_reverted(cluster, team):
    team.set_up(gpus=0)
    body = team.waits(path := team.add_workload("first"), "ExceedsMaxQuota")
    admission = {"clusterQueue": team.name, "podSetAssignments": [{"name": "main"}]}
    granted = [condition("QuotaReserved"), condition("Admitted")]
    apply_status(cluster, body, "forger", conditions=granted, admission=admission)
    team.until(path, lambda body: "admission" not in body["status"], Admitted="False NoReservation")


def test_a_malformed_workload_stops_only_itself(cluster, team):
    team.set_up()
    broken = team.add_workload("broken", gpus="9E18", pods=2)
    message = conditions(team.waits(broken, "Misconfigured"))["QuotaReserved"]["message"]
    assert "spec.podSets[0]" in message
    empty = team.add_workload("empty", podSets=[{"name": "main", "template": {}}])
    assert "container" in conditions(team.waits(empty, "Misconfigured"))["QuotaReserved"]["message"]
    team.admitted(team.add_workload("sound"))
    cluster.patch(broken, {"spec": {"podSets": [{"name": "main", "template": template(4)}]}})
    team.admitted(broken)


def test_a_limit_range_counts_for_waiting_workloads_only(cluster, team):
    team.set_up(gpus=4)
    team.admitted(first := team.add_workload("first"))
    team.waits(second := team.add_workload("second"))
    limits = [{"type": "Container", "defaultRequest": {"cpu": "1"}}]
    body = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "cpu"}}
    team.create(body | {"spec": {"limits": limits}})
    team.waits(second, "NoMatchingFlavor")
    cluster.patch(first, {"metadata": {"annotations": {"note": "edited"}}})
    cluster.delete(f"/api/v1/namespaces/{team.name}/limitranges/cpu")
    team.waits(second)
    assert "Evicted" not in conditions(cluster.get(first))


def test_a_queue_and_its_flavor_stay_while_in_use(cluster, team, client):
    team.set_up()
    flavor = f"{KUEUE}/resourceflavors/{team.name}"
    team.admitted(path := team.add_workload("first"))
    with pytest.raises(PreconditionError, match="first holds quota"):
        client.delete("ClusterQueue", team.name)
    for each in (team.queue, flavor):
        team.until(each, lambda body: body["metadata"].get("finalizers") == [FINALIZER])
        cluster.delete(each)
    team.until(team.queue, Active="False Terminating")
    team.until(team.local_queue, Active="False ClusterQueueIsInactive")
    assert cluster.find(flavor)
    cluster.delete(path)
    wait_until(lambda: not (cluster.find(team.queue) or cluster.find(flavor)))
    team.until(team.local_queue, Active="False ClusterQueueDoesNotExist")


def test_shares_of_queues_and_cohorts(cluster, team):
    root, branch = f"{team.name}-root", f"{team.name}-branch"
    create(cluster, kueue("Cohort", root, resourceGroups=quota(team.name, 8)))
    create(cluster, kueue("Cohort", branch, parentName=root))
    team.set_up(gpus=0, cohortName=branch)
    team.admitted(team.add_workload("first"))
    half = {"weightedShare": 500}
    for path in (team.queue, f"{KUEUE}/cohorts/{branch}"):
        team.until(path, lambda body: body.get("status", {}).get("fairSharing") == half)


def test_grpc_and_kubectl_see_the_same_workloads(cluster, team, client):
    team.set_up(gpus=4, **PREEMPTING)
    low = f"{team.workloads}/low"
    request = gang(team, "low", labels={"project": "a"})
    answer = client.submit(request)
    assert answer.created
    assert not client.submit(request).created
    with pytest.raises(AlreadyExistsError):
        client.submit(gang(team, "low", pods=2))
    body = team.admitted(low)
    assert body["metadata"]["uid"] == answer.workload.uid
    assert body["metadata"]["labels"] == {"project": "a"}

    high = team.add_workload("high", priority=5)
    team.until(low, Evicted="True Preempted")
    evicting = WorkloadState.WORKLOAD_STATE_EVICTING
    wait_until(lambda: client.get("low", namespace=team.name).state == evicting)
    client.release("low", attempt=1, namespace=team.name)
    assert "admission" not in cluster.get(low)["status"]
    team.admitted(high)

    client.finish("high", namespace=team.name, result=Result.RESULT_FAILED, message="out of memory")
    finished = conditions(cluster.get(high))["Finished"]
    assert (finished["reason"], finished["message"]) == ("Failed", "out of memory")
    team.admitted(low)
    client.delete("Workload", "low", namespace=team.name)
    assert cluster.find(low) is None
    with pytest.raises(NotFoundError):
        client.get("low", namespace=team.name)
    with pytest.raises(NotFoundError):
        client.delete("Workload", "low", namespace=team.name)


def test_a_batch_keeps_its_order_or_is_refused_whole(cluster, team, client):
    team.set_up(gpus=0)
    stray = submission("stray", pod_set(gpus=4), queue="nowhere", namespace=team.name)
    with pytest.raises(InvalidInputError, match="'nowhere' does not exist"):
        client.submit_batch([gang(team, "fine"), stray])
    assert not cluster.list(team.workloads)
    names = ["c", "a", "d", "b"]
    client.submit_batch([gang(team, name) for name in names])
    positions = [client.explain(name, namespace=team.name).position for name in names]
    assert positions == [1, 2, 3, 4]


def test_a_lease_that_lapses_finishes_the_workload(team, client):
    team.set_up()
    client.submit(gang(team, "silent", lease_seconds=1))
    body = team.until(f"{team.workloads}/silent", Finished="True Failed")
    assert RECORD in conditions(body)
    team.counts(0, 0, 0)


def test_manifests_are_applied_whole_or_not_at_all(cluster, team, client):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team.name}}
    queue = kueue("ClusterQueue", team.name, "kueue.x-k8s.io/v1beta1", cohort="applied")
    local = kueue("LocalQueue", "main", clusterQueue=team.name)
    local["metadata"]["namespace"] = team.name
    with pytest.raises(InvalidInputError, match=r"objects.yaml:3: LocalQueue .* not found"):
        client.apply(file_of(queue, local))
    assert cluster.find(team.queue) is None

    def actions(*objects):
        answer = client.apply(file_of(*objects))
        names = (common_pb2.ApplyAction.Name(each.action) for each in answer.objects)
        return [name.removeprefix("APPLY_ACTION_") for name in names]

    assert actions(queue, local, namespace, team.job("train")) == ["CREATED"] * 4
    assert cluster.get(team.queue)["spec"]["cohortName"] == "applied"
    assert team.name in [each.name for each in client.cluster_queues()]
    team.waits(team.workload_of("train"), "Misconfigured")
    queue["spec"]["queueingStrategy"] = "StrictFIFO"
    assert actions(queue, local, team.job("train")) == ["CONFIGURED", "UNCHANGED", "UNCHANGED"]
    [listed] = client.objects("lq", namespace=team.name)
    assert listed["spec"]["clusterQueue"] == team.name
    client.delete("cq", team.name)
    assert cluster.find(team.queue) is None
