"""Real Jobs that are repaired, grow and shrink, or need more than a node's totals."""

from collections import Counter
from types import SimpleNamespace

import pytest

from gangyard.client import PreconditionError, WorkloadState, pod_set, submission
from gangyard.kube.client import ApiError
from tests.admission.kubernetes.support import (
    DRA_CLASS,
    DRA_QUOTA,
    ELASTIC,
    GPU,
    Team,
    attempt,
    conditions,
    granted,
    nodes_of,
    quota,
    shown,
    template,
    uids,
)
from tests.support.cluster_objects import create, kueue
from tests.support.waiting import wait_until
from tests.topology.reports import resource_topology, zone

DRA = "/apis/resource.k8s.io/v1"
ZONE_REPORTS = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
INDEX = "batch.kubernetes.io/job-completion-index"
SLICES = {
    "kueue.x-k8s.io/podset-slice-required-topology": "rack",
    "kueue.x-k8s.io/podset-slice-size": "2",
}


def by_rank(pods):
    return sorted(pods, key=lambda pod: int(pod["metadata"]["labels"][INDEX]))


def hosts(pods):
    return [pod["spec"]["nodeName"] for pod in pods]


@pytest.fixture(scope="module")
def drained(cluster, server):
    """A gang of 2 x 8 loses a node to a drain, an 8-GPU job arrives, and the node returns."""
    team = Team(cluster, "drained").set_up(gpus=24, nodes=0)
    for _ in range(2):
        team.add_node(gpus=8)
    path = team.add_job("train", pods=2, gpus=8, completionMode="Indexed")
    pods = by_rank(team.running("train", 2))
    team.until(path, PodsReady="True Started")
    lost, kept = hosts(pods)
    cluster.kubectl("drain", lost, "--timeout=60s")
    damaged = team.until(path, lambda body: nodes_of(body) == (kept,), Admitted="True Admitted")
    team.waits(newcomer := team.add_job("newcomer", gpus=8), "TopologyPlacementFailed")
    cluster.kubectl("uncordon", lost)
    return SimpleNamespace(team=team, path=path, pods=pods, damaged=damaged, newcomer=newcomer)


def test_a_drained_gang_gets_its_node_back_before_a_newcomer(cluster, drained):
    team, nodes = drained.team, tuple(hosts(drained.pods))
    assert granted(drained.damaged) == (2, "16")
    assert nodes[0] in team.event("Damaged")["message"]
    assert attempt(team.until(drained.path, lambda body: nodes_of(body) == nodes)) == 1
    assert "whole again" in team.event("Repaired")["message"]
    assert shown(cluster.get(drained.newcomer), "QuotaReserved") == "False TopologyPlacementFailed"


def test_only_the_pods_of_lost_nodes_move(cluster, team):
    team.set_up(gpus=12, nodes=5)
    path = team.add_job("train", pods=3, completionMode="Indexed", backoffLimit=0)
    before = by_rank(team.running("train", 3))
    lost = hosts(before)[::2]
    for node in lost:
        cluster.delete(f"/api/v1/nodes/{node}")
    nodes = nodes_of(team.until(path, lambda body: len({*nodes_of(body)} - {*lost}) == 3))
    wait_until(lambda: tuple(hosts(by_rank(team.running("train", 3)))) == nodes)
    assert uids(before[1:2])[0] in uids(team.pods("train"))
    workload = team.until(path, lambda body: conditions(body)["PodsReady"]["status"] == "True")
    assert (attempt(workload), shown(workload, "Evicted")) == (1, None)


@pytest.mark.parametrize("mode", ["Indexed", "NonIndexed"])
def test_elastic(cluster, team, mode):
    team.set_up(gpus=12, nodes=2)
    options = {"annotations": ELASTIC, "completionMode": mode, "backoffLimit": 0}
    path = team.add_job("train", pods=4, **options)
    first = team.running("train", 2, pending=2)
    assert granted(team.until(path, PodsReady="True Started")) == (2, "8")
    team.add_node()
    pods = team.running("train", 3, pending=1)
    grown = cluster.get(path)
    assert (granted(grown), sorted(nodes_of(grown))) == ((3, "12"), team.nodes)
    assert set(uids(first)) < set(uids(pods))
    assert team.event("Grew")

    team.add_job("peer")
    peer = team.running("peer", 1)
    assert uids(team.running("train", 2, pending=2)) == uids(first)
    shrunk = cluster.get(path)
    assert (granted(shrunk), shown(shrunk, "PodsReady")) == ((2, "8"), "True Started")
    assert hosts(peer)[0] in team.event("Shedding")["message"]
    assert "now has 2 pods" in team.event("Shrank")["message"]

    team.end(peer)
    team.end(team.running("train", 3, pending=1))
    last = team.running("train", 1)
    team.until(path, lambda body: body["status"].get("reclaimablePods", [{}])[0].get("count") == 3)
    assert team.get_job("train")["spec"]["parallelism"] == 4
    team.end(last)
    assert attempt(team.until(path, Finished="True Succeeded")) == 1
    assert not team.get_job("train")["status"].get("failed")


def test_a_deferred_elastic_job_runs_at_its_minimum(team):
    team.set_up(gpus=16, nodes=0, annotations={"gangyard.dev/placement": "deferred"})
    team.admitted(team.add_job("train", pods=4, annotations=ELASTIC))
    assert wait_until(lambda: team.pods("train"))
    assert team.get_job("train")["spec"]["parallelism"] == 1


def test_a_waiting_job_becomes_elastic(cluster, team, client):
    team.set_up()
    team.waits(path := team.add_job("train", pods=3), "ExceedsMaxQuota")
    cluster.patch(f"{team.jobs}/train", {"metadata": {"annotations": ELASTIC}})
    team.running("train", 2, pending=1)
    assert client.get("train", namespace=team.name).uid == cluster.get(path)["metadata"]["uid"]
    with pytest.raises(PreconditionError, match="Job"):
        client.release("train", attempt=1, shed_revision=1, namespace=team.name)


def test_a_client_confirms_that_it_has_shed(cluster, team, client):
    team.set_up()
    elastic = pod_set(1, gpus=4, max_count=2)
    client.submit(submission("elastic", elastic, queue="main", namespace=team.name))
    team.until(path := f"{team.workloads}/elastic", lambda body: len(nodes_of(body)) == 2)
    team.waits(peer := team.add_workload("peer"), "WaitingForPreemptedWorkloads")

    def shedding():
        admission = client.get("elastic", namespace=team.name).admission
        return admission.HasField("shed_deadline") and admission

    revision = wait_until(shedding).revision
    assert granted(cluster.get(path)) == (2, "8")
    answer = client.release("elastic", attempt=1, shed_revision=revision, namespace=team.name)
    assert answer.state == WorkloadState.WORKLOAD_STATE_ADMITTED
    assert granted(cluster.get(path)) == (1, "4")
    team.admitted(peer)


def test_slices_stay_in_racks(cluster, team):
    levels = [{"nodeLabel": label} for label in ("rack", "kubernetes.io/hostname")]
    create(cluster, kueue("Topology", team.name, levels=levels))
    team.set_up(gpus=32, nodes=0, flavor={"topologyName": team.name})
    sliced = template(4) | {"metadata": {"annotations": SLICES}}
    with pytest.raises(ApiError, match=r"(?s)slice.*5|5.*slice"):
        team.create(team.job("odd", pods=5, template=sliced))

    racks = {team.add_node(labels={"rack": rack}): rack for rack in "aaabc"}
    path = team.add_job("train", pods=4, template=sliced, completionMode="Indexed")
    team.waits(path, "TopologyPlacementFailed")
    racks[team.add_node(labels={"rack": "c"})] = "c"
    chosen = "".join(racks[host] for host in hosts(by_rank(team.running("train", 4))))
    assert chosen in ("aacc", "ccaa")


def test_a_job_waits_for_one_free_numa_zone(cluster, team):
    team.set_up(gpus=16, nodes=0)
    node = f"{team.name}-0"

    def report(*free):
        zones = [zone(f"node-{index}", **{GPU: (4, 4, left)}) for index, left in enumerate(free)]
        return resource_topology(node, zones, topologyManagerPolicy="single-numa-node")

    cluster.create(ZONE_REPORTS, report(3, 3))
    assert team.add_node(gpus=8) == node
    for name in ("first", "second"):
        pod = {"metadata": {"name": name}} | template(1, nodeName=node)
        cluster.create(pods := f"/api/v1/namespaces/{team.name}/pods", pod)
    waiting = team.waits(team.add_job("train", gpus=4), "TopologyPlacementFailed")
    assert not team.pods("train")
    assert "admission" not in waiting["status"]

    cluster.delete(f"{pods}/second", gracePeriodSeconds=0)
    cluster.patch(f"{ZONE_REPORTS}/{node}", report(3, 4))
    (pod,) = team.running("train", 1)
    assert pod["metadata"]["annotations"]["gangyard.dev/numa-zones"] == "node-1"


def test_a_stray_annotation_is_refused_or_holds_the_job_until_it_goes(cluster, team):
    team.set_up(nodes=0)
    key = "gangyard.dev/required-tier"
    with pytest.raises(ApiError, match="did you mean to put it on the pod template"):
        team.create(team.job("train", annotations={key: "1"}))
    team.waits(path := team.add_job("train"), "TopologyPlacementFailed")

    def annotate(own, pods):
        spec = {"template": {"metadata": {"annotations": {"gangyard.dev/pined": pods}}}}
        cluster.patch(f"{team.jobs}/train", {"metadata": {"annotations": {key: own}}, "spec": spec})

    annotate("1", "true")
    message = conditions(team.waits(path, "Misconfigured"))["QuotaReserved"]["message"]
    assert key in message
    assert "did you mean gangyard.dev/pinned" in message
    team.add_node()
    annotate(None, None)
    team.running("train", 1)


def test_a_job_goes_to_its_volume(cluster, team):
    team.set_up(nodes=3)
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}
    path = team.add_job("train", template=template(4, volumes=[claim]))
    waiting = team.waits(path, "TopologyPlacementFailed")
    assert "data" in conditions(waiting)["QuotaReserved"]["message"]

    named = {"metadata": {"name": team.name}}
    late = {"provisioner": "kubernetes.io/no-provisioner"}
    late["volumeBindingMode"] = "WaitForFirstConsumer"
    cluster.create("/apis/storage.k8s.io/v1/storageclasses", named | late)
    kind = {"storageClassName": team.name, "accessModes": ["ReadWriteOnce"]}
    there = {"key": "kubernetes.io/hostname", "operator": "In", "values": team.nodes[1:2]}
    disk = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/mnt/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [there]}]}},
    }
    cluster.create("/api/v1/persistentvolumes", named | {"spec": kind | disk})
    claims = f"/api/v1/namespaces/{team.name}/persistentvolumeclaims"
    size = {"resources": {"requests": {"storage": "1Gi"}}}
    cluster.create(claims, {"metadata": {"name": "data"}, "spec": kind | size})
    assert hosts(team.running("train", 1)) == team.nodes[1:2]
    assert cluster.get(f"{claims}/data")["spec"]["volumeName"] == team.name


def test_dra_devices_are_charged_and_pinned(cluster, team):
    cluster.start_scheduler()
    team.set_up(nodes=3, resourceGroups=quota(team.name, 4, DRA_QUOTA))
    selector = {"cel": {"expression": f"device.driver == '{DRA_CLASS}'"}}
    cluster.create(
        f"{DRA}/deviceclasses", {"metadata": {"name": DRA_CLASS}, "spec": {"selectors": [selector]}}
    )
    for node, count in zip(team.nodes, (1, 2, 4), strict=True):
        spec = {
            "driver": DRA_CLASS,
            "nodeName": node,
            "pool": {"name": node, "generation": 1, "resourceSliceCount": 1},
            "devices": [{"name": f"gpu-{index}"} for index in range(count)],
        }
        cluster.create(f"{DRA}/resourceslices", {"metadata": {"name": node}, "spec": spec})
    asking = {
        "restartPolicy": "Never",
        "schedulerName": "gangyard",
        "resourceClaims": [{"name": "gpus", "resourceClaimTemplateName": "pair"}],
        "containers": [
            {"name": "main", "image": "none", "resources": {"claims": [{"name": "gpus"}]}}
        ],
    }
    path = team.add_job("train", pods=2, template={"spec": asking}, completionMode="Indexed")
    assert "'pair'" in conditions(team.waits(path, "Misconfigured"))["QuotaReserved"]["message"]

    request = {"name": "gpus", "exactly": {"deviceClassName": DRA_CLASS, "count": 2}}
    pair = {"metadata": {"name": "pair"}, "spec": {"spec": {"devices": {"requests": [request]}}}}
    cluster.create(f"{DRA}/namespaces/{team.name}/resourceclaimtemplates", pair)
    pods = by_rank(team.running("train", 2))
    workload = cluster.get(path)
    assert (granted(workload, DRA_QUOTA), nodes_of(workload)) == ((2, "4"), tuple(hosts(pods)))
    assert {pod["spec"]["schedulerName"] for pod in pods} == {"default-scheduler"}
    claims = cluster.list(f"{DRA}/namespaces/{team.name}/resourceclaims")
    taken = [each["status"]["allocation"]["devices"]["results"] for each in claims]
    assert Counter(each["pool"] for results in taken for each in results) == Counter(
        hosts(pods) * 2
    )
    for pod in pods:
        required = pod["spec"]["affinity"]["nodeAffinity"]
        [[term]] = (each["nodeSelectorTerms"] for each in required.values())
        assert term["matchFields"][0]["values"] == hosts([pod])

    waiting = team.waits(team.add_job("second", template={"spec": asking}))
    assert waiting["status"]["resourceRequests"] == [
        {"name": "main", "resources": {DRA_QUOTA: "2"}}
    ]
    team.end(pods)
    team.running("second", 1)


def test_a_request_for_gpu_memory_gets_the_count_that_calls_the_plugin(team):
    team.set_up(nodes=0)
    sharing = template(1)
    memory = {"name": "shares", "image": "none", "resources": {"limits": {f"{GPU}-memory": "8Gi"}}}
    sharing["spec"]["containers"].append(memory)
    containers = team.create(team.job("a", template=sharing))["spec"]["template"]["spec"][
        "containers"
    ]
    assert [each["resources"]["limits"] for each in containers] == [
        {GPU: "1"},
        {f"{GPU}-memory": "8Gi", "volcano.sh/vgpu-number": "1"},
    ]


def test_the_drained_pod_comes_back_beside_the_one_that_stayed(drained):
    """Comes last, since the Job controller takes ten seconds to replace an evicted pod."""
    pods = by_rank(drained.team.running("train", 2))
    assert (hosts(pods), uids(pods[1:])) == (hosts(drained.pods), uids(drained.pods[1:]))
    assert attempt(drained.team.until(drained.path, PodsReady="True Recovered")) == 1
    assert not drained.team.pods("newcomer")
