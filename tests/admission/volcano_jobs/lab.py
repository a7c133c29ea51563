"""One Gangyard for a module. Volcano's queues share all nodes, so a test takes its own away."""

import re
from contextlib import ExitStack

import pytest

from tests.admission.kubernetes.support import conditions, start
from tests.support.waiting import wait_until

JOBS = "/apis/batch.volcano.sh/v1alpha1"
SCHEDULING = "/apis/scheduling.volcano.sh/v1beta1"
WORKLOADS = "/apis/kueue.x-k8s.io/v1beta2"


class Process:
    def __init__(self, cluster, **settings):
        self._cluster, self._settings, self._stack = cluster, settings, ExitStack()

    def start(self):
        self.server = self._stack.enter_context(start(self._cluster, own=self._settings))
        assert self.server.address

    def kill(self):
        log = self.server.log
        self._stack.close()
        assert "Traceback" not in log


@pytest.fixture(scope="module")
def process(cluster):
    running = Process(cluster)
    try:
        running.start()
        cluster.collect_new_kinds()
        yield running
    finally:
        running.kill()


@pytest.fixture
def lab(cluster, process, request):
    name = re.sub(r"[^a-z0-9]+", "-", request.node.name.lower().removeprefix("test_"))
    cluster.add_namespace(name := name[:50].strip("-"))
    yield Lab(cluster, name)
    print(process.server.log[-5000:])
    for job in cluster.list(f"{JOBS}/jobs"):
        cluster.delete("{}/namespaces/{namespace}/jobs/{name}".format(JOBS, **job["metadata"]))
    cluster.delete(f"/api/v1/namespaces/{name}/pods")  # Orphans would hold up the later tests.
    wait_until(lambda: not cluster.list(f"{WORKLOADS}/workloads"))
    cluster.call("DELETE", "/api/v1/nodes")


class Lab:
    def __init__(self, cluster, namespace):
        self.cluster, self.name, self.nodes = cluster, namespace, []
        self.jobs = f"{JOBS}/namespaces/{namespace}/jobs"
        self.core = f"/api/v1/namespaces/{namespace}"
        self.workloads = f"{WORKLOADS}/namespaces/{namespace}/workloads"

    def add_nodes(self, count, cpu, **resources):
        for _ in range(count):
            self.nodes.append(name := f"{self.name}-{len(self.nodes)}")
            self.cluster.add_node(name, {"cpu": str(cpu)} | resources)

    def add_queue(self, name, **spec):
        head = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
        self.cluster.create(
            f"{SCHEDULING}/queues", head | {"metadata": {"name": name}, "spec": spec}
        )

    def add_hypernode(self, name, tier, tier_name, members, kind="Node"):
        members = [{"type": kind, "selector": {"exactMatch": {"name": each}}} for each in members]
        head = {"apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode"}
        spec = {"tier": tier, "tierName": tier_name, "members": members}
        path = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
        self.cluster.create(path, head | {"metadata": {"name": name}, "spec": spec})

    def submit(self, body):
        return self.cluster.create(self.jobs, body)

    def command(self, action, name="train"):
        job = self.cluster.get(f"{self.jobs}/{name}")
        target = {"apiVersion": job["apiVersion"], "kind": "Job", "name": name}
        body = {
            "apiVersion": "bus.volcano.sh/v1alpha1",
            "kind": "Command",
            "metadata": {"generateName": f"{name}-"},
            "action": action,
            "target": target | {"uid": job["metadata"]["uid"]},
        }
        self.cluster.create(f"/apis/bus.volcano.sh/v1alpha1/namespaces/{self.name}/commands", body)

    def status(self, name="train"):
        return self.cluster.get(f"{self.jobs}/{name}").get("status", {})

    def until(self, phase, name="train", **counters):
        def reached():
            status = self.status(name)
            met = all(status.get(key, 0) == count for key, count in counters.items())
            return met and status.get("state", {}).get("phase") == phase and status

        try:
            return wait_until(reached)
        except AssertionError:
            events = [each["message"] for each in self.cluster.list(f"{self.core}/events")]
            raise AssertionError(f"{name} has {self.status(name)} after {events}") from None

    def pods(self, name="train"):
        """By the rest of their names."""
        found = self.cluster.list(f"{self.core}/pods?labelSelector=volcano.sh/job-name={name}")
        return {pod["metadata"]["name"].removeprefix(f"{name}-"): pod for pod in found}

    def uids(self, name="train"):
        return {key: pod["metadata"]["uid"] for key, pod in self.pods(name).items()}

    def end(self, pod, phase="Succeeded", **status):
        self.cluster.kubelet.finish(self.name, pod, phase, **status)

    def workload(self, name="train"):
        found = self.cluster.list(self.workloads)
        return next((w for w in found if w["metadata"]["name"][:-6] == f"job-{name}"), None)

    def waits(self, reason, name="train"):
        def message():
            reserved = conditions(self.workload(name)).get("QuotaReserved", {})
            return reserved.get("reason") == reason and reserved["message"]

        try:
            return wait_until(message)
        except AssertionError:
            raise AssertionError(f"{name} has {conditions(self.workload(name))}") from None

    def event(self, reason):
        path = f"{self.core}/events?fieldSelector=reason={reason}"
        return wait_until(lambda: self.cluster.list(path))[0]["message"]
