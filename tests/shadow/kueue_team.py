"""A team whose Workloads are written as Kueue writes them."""

import time

from gangyard.kube.client import api_path
from tests.support.cluster_objects import condition, create, job, kueue, path_of, pod

GPU = "nvidia.com/gpu"


class Team:
    """A namespace with a queue and nodes of 8 GPUs, all its own."""

    def __init__(self, cluster, name, nodes, quota, **queue):
        self.cluster, self.name, self.workloads = cluster, name, {}
        cluster.add_namespace(name)
        self.nodes = [f"{name}-{index}" for index in range(nodes)]
        for node in self.nodes:
            cluster.add_node(node, {GPU: "8", "example.com/nic": "4"}, {"team": name})
        create(cluster, kueue("ResourceFlavor", name, nodeLabels={"team": name}))
        flavor = {"name": name, "resources": [{"name": GPU, "nominalQuota": quota}]}
        queue["resourceGroups"] = [{"coveredResources": [GPU], "flavors": [flavor]}]
        queue["preemption"] = {"withinClusterQueue": "LowerPriority"}
        create(cluster, kueue("ClusterQueue", name, namespaceSelector={}, **queue))
        self.create(kueue("LocalQueue", "q", clusterQueue=name))

    def create(self, body, **metadata):
        body["metadata"] |= metadata | {"namespace": self.name}
        return create(self.cluster, body)

    def submit(self, name, count, verdict="", **spec):
        owner = self.create(job(name, suspend=True))
        reference = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": True}
        pod_sets = [{"name": "main", "count": count, "template": {"spec": pod_spec()}}]
        body = kueue("Workload", f"job-{name}-1a2b3", queueName="q", podSets=pod_sets, **spec)
        owners = [reference | {"uid": owner["metadata"]["uid"]}]
        self.workloads[name] = self.create(body, ownerReferences=owners)
        if verdict:
            self.write(name, condition("QuotaReserved", "False", "Pending", verdict))

    def admit(self, name, *nodes, reserved_at=None):
        (wanted,) = self.workloads[name]["spec"]["podSets"]
        part = {"name": "main", "count": wanted["count"], "flavors": {GPU: self.name}}
        part["resourceUsage"] = {GPU: str(8 * wanted["count"])}
        now = {"lastTransitionTime": reserved_at or time.strftime("%FT%TZ", time.gmtime())}
        admission = {"clusterQueue": self.name, "podSetAssignments": [part]}
        held = condition("QuotaReserved") | now, condition("Admitted") | now
        self.write(name, *held, admission=admission)
        for index, node in enumerate(nodes):
            marks = {"kueue.x-k8s.io/workload": self.workloads[name]["metadata"]["name"]}
            body = pod(f"{name}-{index}", nodeName=node, **pod_spec())
            self.create(body, annotations=marks)

    def preempt(self, name, by):
        uid = self.workloads[by]["metadata"]["uid"]
        said = f"Preempted to accommodate a workload (UID: {uid}, JobUID: UNKNOWN) due to ..."
        before = self.workloads[name]["status"]["conditions"]
        evicted = condition("Evicted", reason="Preempted", message=said)
        self.write(name, *before, evicted, condition("Preempted", reason="InClusterQueue"))

    def write(self, name, *conditions, **status):
        path = f"{path_of(self.workloads[name])}/status"
        changes = {"status": status | {"conditions": conditions}}
        self.workloads[name] = self.cluster.patch(path, changes)

    def delete_pod(self, name):
        self.cluster.delete(api_path("v1", "pods", self.name, name), gracePeriodSeconds=0)


def pod_spec(**more):
    container = {"name": "main", "image": "none", "resources": {"limits": {GPU: "8"} | more}}
    return {"restartPolicy": "Never", "containers": [container]}
