import time

import pytest

from gangyard.admission.v1.admission_pb2 import FinishWorkloadRequest, WorkloadReference
from gangyard.client import (
    AlreadyExistsError,
    AsyncClient,
    CheckState,
    Client,
    EventType,
    InvalidInputError,
    NotFoundError,
    Obstacle,
    PreconditionError,
    Result,
    UnavailableError,
    WorkloadState,
    avoidance,
    manifest_files,
    pod_set,
    submission,
)
from tests.support.processes import EXAMPLES, free_addresses, node_list
from tests.support.waiting import wait_until

TEAM = "research"
CHECKED_QUEUE = """
{apiVersion: kueue.x-k8s.io/v1beta2, kind: AdmissionCheck, metadata: {name: budget},
 spec: {controllerName: example.com/budget}, status: {conditions: [{type: Active, status: "True"}]}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: ClusterQueue, metadata: {name: checked}, spec: {
 namespaceSelector: {}, admissionChecksStrategy: {admissionChecks: [{name: budget}]},
 resourceGroups: [{coveredResources: [nvidia.com/gpu],
                   flavors: [{name: h100, resources: [{name: nvidia.com/gpu, nominalQuota: 8}]}]}]}}
---
{apiVersion: kueue.x-k8s.io/v1beta2, kind: LocalQueue, metadata: {name: checked},
 spec: {clusterQueue: checked}}
"""


def job(name, pods=1, gpus=8, **options):
    return submission(name, pod_set(pods, gpus=gpus), namespace=TEAM, queue="gpus", **options)


def start(client, name, pods=1, **options):
    client.submit(job(name, pods, **options))
    return client.wait_until_admitted(name, namespace=TEAM, timeout=30)


def test_both_clients_have_the_same_methods():
    def public(kind):
        return {name for name in dir(kind) if not name.startswith("_")}

    assert public(Client) == public(AsyncClient)


def test_a_gang_is_admitted_and_finished(client):
    gang = pod_set(2, gpus=8, cpu=0.5, memory="1Gi", required_tier="example.com/rack")
    request = submission("train", gang, namespace=TEAM, queue="gpus", priority_class="urgent")
    assert client.submit(request).created
    assert not client.submit(request).created
    workload = client.wait_until_admitted("train", namespace=TEAM)
    (granted,) = workload.admission.pod_sets
    assert len({node.rpartition("-")[0] for node in granted.nodes}) == 1
    assert granted.usage == {"nvidia.com/gpu": 16, "cpu": 1000, "memory": 2 * 2**30}
    assert workload.spec.priority == 1000
    (queue,) = client.local_queues(namespace=TEAM)
    assert queue.status.admitted_workloads == 1
    ended = client.finish("train", namespace=TEAM, result=Result.RESULT_FAILED, message="oom")
    assert (ended.outcome.result, ended.outcome.message) == (Result.RESULT_FAILED, "oom")
    assert {queue.status.admitted_workloads for queue in client.cluster_queues()} == {0}


def test_refusals_are_typed_errors(client):
    client.submit(job("taken"))
    with pytest.raises(AlreadyExistsError):
        client.submit(job("taken", pods=2))
    with pytest.raises(NotFoundError):
        client.get("taken")
    with pytest.raises(InvalidInputError, match="count"):
        client.submit(job("negative", pods=-1))
    with pytest.raises(PreconditionError):
        client.release("taken", namespace=TEAM, attempt=7)
    client.close()
    with pytest.raises(PreconditionError, match="closed"):
        client.list()


def test_batches_and_lists_longer_than_a_page(client):
    kind = type(client).__name__.lower()
    names, mine = [f"{kind}-{index:04}" for index in range(1010)], {"client": kind}
    gang = pod_set(9, gpus=8)
    requests = [submission(n, gang, namespace="product", queue="gpus", labels=mine) for n in names]
    client.submit_batch(requests[:1000])
    client.submit_batch(requests[1000:])
    assert [each.name for each in client.list(labels=mine)] == names
    client.finish_batch(FinishWorkloadRequest(namespace="product", name=n) for n in names[:2])
    finished = client.list(labels=mine, states=[WorkloadState.WORKLOAD_STATE_FINISHED])
    assert [each.name for each in finished] == names[:2]


def test_waiting_for_a_workload_that_does_not_start(client):
    client.submit(job("huge", pods=8))
    (reason,) = client.explain("huge", namespace=TEAM).workload.reasons
    assert reason.obstacle == Obstacle.OBSTACLE_QUOTA
    assert (reason.quota.needed, reason.quota.maximum) == (64, 56)
    with pytest.raises(TimeoutError):
        client.wait_until_admitted("huge", namespace=TEAM, timeout=0.2)
    client.cancel("huge", namespace=TEAM)
    with pytest.raises(PreconditionError, match="cancelled"):
        client.wait_until_admitted("huge", namespace=TEAM)
    with pytest.raises(NotFoundError):
        client.wait_until_admitted("nobody")


def test_a_watch_sends_the_present_and_then_changes(client):
    start(client, "first")
    events = client.watch(namespace=TEAM)
    assert next(events).workload.name == "first"
    assert next(events).type == EventType.EVENT_TYPE_SYNCED
    client.delete("Workload", "first", namespace=TEAM)
    assert next(events).type == EventType.EVENT_TYPE_DELETED


def test_keep_alive_outlasts_a_lease_that_then_lapses(client):
    with client.keep_alive(start(client, "kept", lease_seconds=3)) as must_stop:
        # Its lease began later, so by its end the other would have lapsed too.
        start(client, "dropped", lease_seconds=4)
        wait_until(lambda: client.get("dropped", namespace=TEAM).HasField("outcome"))
        assert client.get("kept", namespace=TEAM).state == WorkloadState.WORKLOAD_STATE_ADMITTED
        assert not must_stop.is_set()
        client.cancel("kept", namespace=TEAM)
        wait_until(must_stop.is_set)
    assert client.get("dropped", namespace=TEAM).outcome.result == Result.RESULT_FAILED


def test_keep_alive_tells_of_an_eviction(client):
    low = start(client, "low", pods=5, lease_seconds=4)
    with client.keep_alive(low) as must_stop:
        client.submit(job("high", pods=5, priority=10))
        wait_until(must_stop.is_set)
    waiting = client.release("low", namespace=TEAM, uid=low.uid, attempt=low.attempt)
    assert client.wait_until_admitted("high", namespace=TEAM, timeout=20).attempt == 1
    with pytest.raises(PreconditionError, match="no lease"), client.keep_alive(waiting):
        pass
    renewed = client.renew_leases([low, WorkloadReference(name="nobody")])
    assert [each.name for each in (*renewed.workloads, *renewed.missing)] == ["low", "nobody"]


def grown(client):
    """An elastic workload that has gone from one pod to three."""

    def at_three():
        workload = client.get("elastic", namespace=TEAM)
        return workload.admission.pod_sets[0].count == 3 and workload

    gang = pod_set(1, gpus=8, max_count=3)
    client.submit(submission("elastic", gang, namespace=TEAM, queue="gpus", lease_seconds=4))
    client.wait_until_admitted("elastic", namespace=TEAM, timeout=30)
    return wait_until(at_three)


def test_keep_alive_tells_a_job_that_can_shrink_which_pods_to_shed(client):
    elastic, changes = grown(client), []
    with client.keep_alive(elastic, on_change=changes.append) as must_stop:
        client.submit(job("rigid", pods=5))
        admission = wait_until(lambda: changes)[0].admission
        assert len(admission.pod_sets[0].shedding_ranks) == 1
        client.release("elastic", namespace=TEAM, attempt=1, shed_revision=admission.revision)
        client.wait_until_admitted("rigid", namespace=TEAM, timeout=20)
        wait_until(lambda: changes[-1].admission.pod_sets[0].count == 2)
        assert not must_stop.is_set()


def test_keep_alive_stops_a_job_that_cannot_and_it_starts_again_on_the_nodes_left(client):
    with client.keep_alive(grown(client)) as must_stop:
        client.submit(job("rigid", pods=5))
        wait_until(must_stop.is_set)
    client.release("elastic", namespace=TEAM, attempt=1)
    again = client.wait_until_admitted("elastic", namespace=TEAM, timeout=20)
    assert (again.attempt, again.admission.pod_sets[0].count) == (1, 2)
    client.wait_until_admitted("rigid", namespace=TEAM, timeout=20)


def test_a_group_shares_a_rack_and_its_request_is_read_back(client):
    leader, workers = (
        pod_set(count, name=name, gpus=4, required_tier=1, group="g", labels={"role": name})
        for name, count in (("leader", 1), ("workers", 3))
    )
    options = {"avoid": [avoidance({"app": "x"}, 2, weight=5)], "together": [["leader", "workers"]]}
    asked = submission("led", leader, workers, namespace=TEAM, queue="gpus", **options)
    client.submit(asked)
    workload = client.wait_until_admitted("led", namespace=TEAM, timeout=30)
    assert len({node[:6] for each in workload.admission.pod_sets for node in each.nodes}) == 1
    assert workload.spec.pod_sets == asked.spec.pod_sets
    assert workload.spec.affinity == asked.spec.affinity
    with pytest.raises(InvalidInputError, match="lists of names"):
        submission("led", leader, together=["leader"])


def test_an_admission_check_is_answered(client, tmp_path):
    (tmp_path / "queue.yaml").write_text(CHECKED_QUEUE)
    client.apply(manifest_files(tmp_path))
    client.submit(submission("audited", pod_set(gpus=1), queue="checked"))
    wait_until(lambda: client.get("audited").state == WorkloadState.WORKLOAD_STATE_RESERVED)
    ready = CheckState.CHECK_STATE_READY
    client.set_admission_check("audited", attempt=1, check="budget", state=ready)
    assert client.wait_until_admitted("audited", timeout=30).admission.cluster_queue == "checked"


def test_objects_and_the_topology(client, tmp_path):
    assert len(client.apply(manifest_files(EXAMPLES / "cluster")).objects) == 15
    assert [body["metadata"]["name"] for body in client.objects("topologies")] == ["network"]
    assert len(client.topology().nodes) == 8
    updates = client.watch_topology()
    assert next(updates).snapshot
    (tmp_path / "node.json").write_text(node_list(1))
    client.apply(manifest_files(tmp_path / "node.json"))
    assert [node.name for node in next(updates).nodes] == ["n00"]
    client.delete("Node", "n00")
    assert next(updates).removed_nodes == ["n00"]


def test_a_server_that_never_answered_is_not_waited_for(connect):
    (nowhere,) = free_addresses(1)
    client, began = connect(nowhere, timeout=120), time.monotonic()
    with pytest.raises(UnavailableError, match=nowhere):
        client.list()
    with pytest.raises(UnavailableError):
        next(client.watch())
    assert time.monotonic() - began < 60


@pytest.mark.parametrize(
    "build",
    [
        lambda: pod_set(2**31),
        lambda: pod_set(gpus=1, requests={"nvidia.com/gpu": 2}),
        lambda: pod_set(required_tier=1, preferred_tier=2),
        lambda: pod_set(required_tier=2**40),
        lambda: submission("a", pod_set(), priority=-(2**31) - 1),
    ],
)
def test_builders_refuse_what_no_message_can_hold(build):
    with pytest.raises(InvalidInputError):
        build()
