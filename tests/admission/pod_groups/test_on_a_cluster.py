"""The tests play the operators. Deployments and Jobs have their real controllers."""

import json
import sys

import pytest

from gangyard.client import InvalidInputError
from gangyard.common.v1.common_pb2 import ManifestFile
from gangyard.kube.client import api_path
from gangyard.manifests.kinds import kind_of
from tests.admission.kubernetes.support import (
    QUEUE_LABEL,
    Team,
    attempt,
    conditions,
    connect,
    start,
    uids,
)
from tests.admission.pod_groups.support import (
    COSCHEDULING,
    GPU,
    MIN_MEMBER,
    QUEUE_NAME,
    deployment,
    group,
    pod,
    template,
)
from tests.support.volcano_queues import queue
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def server(cluster):
    with start(cluster) as running:
        assert running.address
        cluster.collect_new_kinds()
        priority = {"metadata": {"name": "urgent"}, "value": 100}
        cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", priority)
        for index in range(16):
            labels = {"rack": f"r{index // 2}"}
            cluster.add_node(f"node-{index}", {GPU: "4", "cpu": "8"}, labels)
        topology = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "Topology"}
        levels = [{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]
        topology |= {"metadata": {"name": "racks"}, "spec": {"levels": levels}}
        cluster.create("/apis/kueue.x-k8s.io/v1beta2/topologies", topology)
        yield running


class Tenant(Team):
    """A namespace, and a Volcano queue of the same name that is its default."""

    def open(self, gpus):
        self.put(queue(self.name, capability={GPU: gpus}))
        namespace = {"name": self.name, "annotations": {QUEUE_NAME: self.name}}
        self.cluster.create("/api/v1/namespaces", {"metadata": namespace})
        return self

    def put(self, body):
        kind = kind_of(body["apiVersion"], body["kind"])
        path = api_path(kind.api_version, kind.plural, self.name if kind.namespaced else "")
        created = self.cluster.create(path, body)
        return f"{path}/{created['metadata']['name']}"

    def all_pods(self):
        return self.cluster.list(f"/api/v1/namespaces/{self.name}/pods")

    def runs(self, running, waiting=0):
        def check():
            pods = [p for p in self.all_pods() if p["status"]["phase"] in ("Pending", "Running")]
            live = [p for p in pods if p["status"]["phase"] == "Running"]
            unbound = [p for p in pods if "nodeName" not in p["spec"]]
            settled = not any("deletionTimestamp" in p["metadata"] for p in pods)
            counts = len(live), len(unbound), len(pods)
            return settled and counts == (running, waiting, running + waiting) and [live]

        return wait_until(check)[0]

    def status(self, path, **wanted):
        return self.until(path, lambda b: wanted.items() <= b.get("status", {}).items())["status"]

    def gangs_workload(self, name):
        def find():
            listed = (each["metadata"] for each in self.cluster.list(self.workloads))
            return [m for m in listed if m["annotations"]["gangyard.dev/gang"].endswith(f"/{name}")]

        return f"{self.workloads}/{wait_until(find)[0]['name']}"

    def sole_workload(self):
        [workload] = self.cluster.list(self.workloads)
        return workload

    def drop(self, name):
        self.cluster.delete(f"/api/v1/namespaces/{self.name}/pods/{name}")


@pytest.fixture
def tenant(cluster, server, request):
    earlier = len(server.log)
    yield Tenant(cluster, request.node.name)
    print(log := server.log[earlier:], file=sys.stderr)
    assert "Traceback" not in log


def test_kubeflow_waits_for_inqueue_and_its_gang_starts_whole(tenant):
    tenant.open(8)
    bound = {"mode": "hard", "highestTierAllowed": "rack"}
    path = tenant.put(group("train", minMember=4, minResources={GPU: 8}, networkTopology=bound))
    tenant.status(path, phase="Inqueue")
    tenant.put(pod("master-0", "train", 2, "master"))
    for index in range(2):
        tenant.put(pod(f"worker-{index}", "train", 2, "worker"))
    tenant.until(
        path, lambda b: "3 of the 4" in conditions(b).get("Unschedulable", {}).get("message", "")
    )
    assert tenant.cluster.list(tenant.workloads) == []

    tenant.put(pod("worker-2", "train", 2, "worker"))
    pods = tenant.runs(4)
    assert len({int(p["spec"]["nodeName"].removeprefix("node-")) // 2 for p in pods}) == 1
    status = tenant.status(path, phase="Running", running=4)
    assert [each["type"] for each in status["conditions"]] == ["Scheduled"]

    rival = tenant.put(group("rival", minMember=1))
    tenant.put(pod("rival-0", "rival", 2))
    tenant.until(rival, Unschedulable="True NotEnoughResources")
    tenant.end(pods[:1], "Failed")
    tenant.put(pod("again", "train", 2, "master"))
    pods = tenant.runs(4, waiting=1)
    assert "again" in [each["metadata"]["name"] for each in pods]

    tenant.end(pods[:1])
    tenant.until(tenant.gangs_workload("train"), lambda b: len(b["spec"]["podSets"]) == 1)
    tenant.end(pods[1:])
    tenant.status(path, phase="Completed", succeeded=4, failed=1, running=0)
    tenant.status(rival, phase="Running")


def test_pods_that_need_only_annotations_get_them_with_their_binds(tenant):
    tenant.open(8)
    tenant.put(group("train", minMember=4))
    for index in range(4):
        tenant.put(pod(f"worker-{index}", "train"))
    written = [each["metadata"] for each in tenant.runs(4)]
    assert all("gangyard.dev/started" in each["annotations"] for each in written)
    # A pod that is told why it waits at just that moment is patched after all.
    writers = [{(f["manager"], f.get("subresource")) for f in m["managedFields"]} for m in written]
    assert sum(("gangyard", None) in each for each in writers) <= 1


def test_sparks_executors_come_and_go_beside_their_driver(tenant):
    tenant.open(8)
    asked = {GPU: 7, f"requests.{GPU}": 7}
    first, second = (tenant.put(group(name, minMember=1, minResources=asked)) for name in "ab")
    tenant.put(pod("driver-a", "a"))
    [driver] = tenant.runs(1)
    tenant.put(pod("driver-b", "b"))
    held_back = tenant.status(second, phase="Pending")
    assert "minResources has 7" in held_back["conditions"][0]["message"]

    for index in range(4):
        tenant.put(pod(f"executor-{index}", "a", 2))
    tenant.runs(4, waiting=2)
    tenant.drop("executor-0")
    tenant.runs(4, waiting=1)
    for index in (1, 2):
        tenant.drop(f"executor-{index}")
    pods = tenant.runs(2, waiting=1)
    assert set(uids([driver])) < set(uids(pods))
    tenant.until(
        f"/apis/scheduling.volcano.sh/v1beta1/queues/{tenant.name}",
        lambda b: str(b.get("status", {}).get("allocated", {}).get(GPU)) == "3",
    )
    workload = tenant.sole_workload()
    assert (attempt(workload), len(workload["spec"]["podSets"])) == (1, 2)

    tenant.end(pods)
    tenant.status(first, phase="Completed")
    tenant.status(second, phase="Running")


def test_a_deployment_is_scaled_and_rolled_without_eviction(tenant):
    tenant.open(6)
    path = tenant.put(deployment("web", 2, template(), {MIN_MEMBER: "2"}))
    before = tenant.runs(2)
    name = f"podgroup-{before[0]['metadata']['ownerReferences'][0]['uid']}"
    assert tenant.sole_workload()["metadata"]["name"] == name

    tenant.cluster.patch(path, {"spec": {"replicas": 7}})
    assert set(uids(before)) < set(uids(tenant.runs(6, waiting=1)))
    [pod_set] = tenant.sole_workload()["spec"]["podSets"]
    assert (pod_set["minCount"], pod_set["count"]) == (2, 7)
    tenant.cluster.patch(path, {"spec": {"replicas": 3}})
    kept = tenant.runs(3)
    assert attempt(tenant.sole_workload()) == 1

    strategy = {"rollingUpdate": {"maxSurge": 2}}
    changed = {"metadata": {"labels": {"version": "2"}}}
    tenant.cluster.patch(path, {"spec": {"template": changed, "strategy": strategy}})
    tenant.until(
        path,
        lambda b: (
            b["status"].get("updatedReplicas") == b["status"]["replicas"] == 3
            and b["status"]["observedGeneration"] == b["metadata"]["generation"]
        ),
    )
    assert set(uids(kept)).isdisjoint(uids(tenant.runs(3)))
    wait_until(lambda: len(tenant.cluster.list(tenant.workloads)) == 1)
    tenant.cluster.delete(path)
    wait_until(lambda: not tenant.cluster.list(tenant.workloads))


def test_a_groups_priority_takes_spare_pods_and_then_whole_gangs(tenant):
    tenant.open(4)
    tenant.put(deployment("web", 4, template(), {MIN_MEMBER: "2"}))
    tenant.runs(4)
    tenant.put(group("small", priorityClassName="urgent"))
    tenant.put(pod("small-0", "small", 2))
    # The counts alone also hold for a moment while the Deployment's pods go one by one.
    wait_until(lambda: "small-0" in [p["metadata"]["name"] for p in tenant.runs(3, waiting=2)])
    tenant.put(group("other", priorityClassName="urgent"))
    tenant.put(pod("other-0", "other", 2))
    wait_until(
        lambda: [p["metadata"]["name"] for p in tenant.runs(2, waiting=4)] == ["other-0", "small-0"]
    )
    for name in ("small-0", "other-0"):
        tenant.drop(name)
    tenant.runs(4)


def test_pods_stay_charged_without_their_group_until_they_are_evicted(tenant):
    tenant.open(2)
    path = tenant.put(group("train", minMember=2))
    for name in "ab":
        tenant.put(pod(name, "train"))
    before, workload = tenant.runs(2), tenant.sole_workload()["metadata"]
    assert "ownerReferences" not in workload  # Or the garbage collector would take it.
    tenant.cluster.delete(path)
    rival = tenant.put(group("rival"))
    tenant.put(pod("rival-0", "rival", 2))
    tenant.until(rival, Unschedulable="True NotEnoughResources")
    tenant.status(tenant.put(group("train", minMember=2)), phase="Running")
    assert uids(tenant.runs(2, waiting=1)) == uids(before)
    assert tenant.cluster.get(tenant.gangs_workload("train"))["metadata"]["uid"] == workload["uid"]

    urgent = tenant.put(group("urgent", priorityClassName="urgent"))
    tenant.put(pod("urgent-0", "urgent", 2))
    tenant.status(urgent, phase="Running")
    wait_until(lambda: len(tenant.cluster.list(tenant.workloads)) == 2)
    [condition] = tenant.status(path, phase="Inqueue", failed=0, running=0)["conditions"]
    assert (condition["reason"], "reempted" in condition["message"]) == ("Evicted", True)

    tenant.cluster.delete(urgent)
    tenant.end(tenant.runs(1, waiting=1))
    tenant.status(rival, phase="Running")
    tenant.sole_workload()


@pytest.mark.parametrize(("kind", "workloads"), [("DaemonSet", 20), ("ReplicationController", 3)])
def test_past_18_shapes(tenant, kind, workloads):
    """Neither kind's controller runs here, so the test makes their pods."""
    tenant.open(0)
    version = "apps/v1" if kind == "DaemonSet" else "v1"
    labels = {"app": "agent"}
    spec = {"selector": {"matchLabels": labels} if kind == "DaemonSet" else labels}
    owner = tenant.cluster.create(
        api_path(version, f"{kind.lower()}s", tenant.name),
        {"metadata": {"name": "agent"}, "spec": spec | {"template": template(labels=labels)}},
    )
    reference = {"apiVersion": version, "kind": kind, "name": "agent", "controller": True}
    for index in range(20):
        pin = {"key": "metadata.name", "operator": "In", "values": [f"node-{index % 16}"]}
        terms = {"nodeSelectorTerms": [{"matchFields": [pin]}]}
        affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
        body = pod(f"agent-{index}", affinity=affinity)
        body["spec"]["containers"][0]["resources"] = {"requests": {"cpu": f"{index + 1}m"}}
        body["metadata"]["ownerReferences"] = [reference | {"uid": owner["metadata"]["uid"]}]
        tenant.put(body)
    tenant.runs(20)
    assert len(tenant.cluster.list(tenant.workloads)) == workloads


def test_an_orphaned_stateful_set_stays_charged(tenant):
    tenant.set_up(gpus=2, nodes=1)
    body = deployment("db", 2, template(schedulerName="default-scheduler"))
    body["metadata"]["labels"] = {QUEUE_LABEL: "main"}
    path = tenant.put(body | {"kind": "StatefulSet"})
    before = tenant.runs(2)
    tenant.cluster.delete(path, propagationPolicy="Orphan")
    wait_until(lambda: tenant.cluster.find(path) is None)
    assert "ownerReferences" not in tenant.sole_workload()["metadata"]
    tenant.put(pod("next", labels={QUEUE_LABEL: "main"}, schedulerName="default-scheduler"))
    tenant.until(tenant.gangs_workload("next"), lambda b: "QuotaReserved" in conditions(b))
    assert uids(tenant.runs(2, waiting=1)) == uids(before)
    for name in ("db-0", "db-1"):
        tenant.drop(name)
    tenant.runs(1)
    tenant.sole_workload()


def test_coscheduling_and_the_guides_spellings(tenant):
    tenant.open(8)
    tenant.put(pod("early", annotations={"scheduling.volcano.sh/pod-group-name": "late"}))
    tenant.event("PodGroupNotFound", "early")
    tenant.put(group("late"))
    tenant.runs(1)

    path = tenant.put(group("mpi", "CoschedulingPodGroup", minMember=2, scheduleTimeoutSeconds=10))
    tenant.put(pod("mpi-0", labels={COSCHEDULING: "mpi"}, schedulerName="default-scheduler"))
    tenant.status(path, phase="Pending")
    tenant.put(pod("mpi-1", labels={COSCHEDULING: "mpi"}, schedulerName="default-scheduler"))
    tenant.status(path, phase="Running", running=2)
    tenant.end(tenant.runs(3))
    tenant.status(path, phase="Finished", succeeded=2)

    faulty = tenant.put(group("faulty", queue="a/b"))
    assert "names no queue" in tenant.status(faulty, phase="Pending")["conditions"][0]["message"]


def test_the_group_of_a_queued_job_is_not_charged_again(tenant):
    tenant.set_up(gpus=4, nodes=1)
    pods = template("train", 4, restartPolicy="Never")
    workload = tenant.add_job("train", template=pods)
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": True}
    made = group("train", minMember=1)
    made["metadata"]["ownerReferences"] = [
        owner | {"uid": tenant.get_job("train")["metadata"]["uid"]}
    ]
    tenant.status(tenant.put(made), phase="Running")
    tenant.runs(1)
    assert workload.endswith(tenant.sole_workload()["metadata"]["name"])


def test_apply_takes_groups_and_names_what_the_cluster_lacks(tenant, server):
    def here(*bodies):
        placed = [b | {"metadata": b["metadata"] | {"namespace": tenant.name}} for b in bodies]
        return [
            ManifestFile(name="all.yaml", content="\n---\n".join(map(json.dumps, placed)).encode())
        ]

    tenant.open(8)
    replicas = {"Worker": {"replicas": 1, "template": template()}}
    job = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "metadata": {"name": "a"}}
    with connect(server) as client:
        with pytest.raises(InvalidInputError, match=r"install the CRD pytorchjobs\.kubeflow\.org"):
            client.apply(here(job | {"spec": {"pytorchReplicaSpecs": replicas}}))
        with pytest.raises(InvalidInputError, match="Queue 'absent' does not exist"):
            client.apply(here(pod("lost", annotations={QUEUE_NAME: "absent"})))
        client.apply(here(pod("a", "pair"), pod("b", "pair"), group("pair", minMember=2)))
        tenant.runs(2)
        client.delete("Pod", "a", namespace=tenant.name)
        assert [
            each["metadata"]["name"] for each in client.objects("PodGroup", namespace=tenant.name)
        ] == ["pair"]


@pytest.mark.shared
def test_volcanos_example_deployment_runs_in_its_queue(cluster, tenant, shared):
    tenant.open(0)
    for part in ("queue", "deployment"):
        file = shared / f"manifests/volcano/deployment-{part}.yaml"
        cluster.kubectl("apply", "-n", tenant.name, "-f", str(file))
    tenant.runs(1)
    assert tenant.sole_workload()["metadata"]["annotations"]["gangyard.dev/volcano-queue"] == "test"
    cluster.kubectl("scale", "-n", tenant.name, "deployment/deploy-with-volcano", "--replicas=8")
    tenant.runs(6, waiting=2)  # Its capability is 2 CPUs, and a pod takes 300m.
