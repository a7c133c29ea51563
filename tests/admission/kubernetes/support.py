"""Tests that share a cluster each get a team: a namespace, a queue, a flavor and nodes."""

import json
import re
import sys
from pathlib import Path

from gangyard.client import Client
from gangyard.kube.client import ApiError
from gangyard.kube.lease import LEASES
from gangyard.manifests import decode_nodes
from gangyard.manifests.kinds import V1BETA2
from tests.support.cluster_objects import apply_status, condition, create, job, kueue
from tests.support.processes import GANGYARD, up
from tests.support.waiting import wait_until

GPU = "nvidia.com/gpu"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
RECORD = "gangyard.dev/Record"
KUEUE = f"/apis/{V1BETA2}"
PREEMPTING = {"preemption": {"withinClusterQueue": "LowerPriority"}}
ELASTIC = {"gangyard.dev/min-parallelism": "1"}
DRA_CLASS, DRA_QUOTA = "gpu.example.com", "example.com/gpu"

_HURRIED = (sys.executable, Path(__file__).with_name("hurried.py"))


def start(cluster, *arguments, install=True, own=None, hurried=True, **configuration):
    """`own` has Gangyard's settings, and the keywords are Kueue's."""
    versions = {"config.kueue.x-k8s.io/v1beta2": configuration, "gangyard.dev/v1": own}
    documents = [{"apiVersion": v, "kind": "Configuration"} | c for v, c in versions.items() if c]
    if documents:
        file = cluster.folder / "configuration.yaml"
        file.write_text("\n---\n".join(map(json.dumps, documents)))
        arguments += ("--config", file)
    forget_leases(cluster)
    flags = ["--install"] if install else []
    flags += ["--kubeconfig", cluster.kubeconfig, "--kube-qps", 0]
    return up(*flags, *arguments, command=_HURRIED if hurried else GANGYARD)


def forget_leases(cluster):
    """Or a successor would wait for those of a killed process to run out."""
    for service in ("admission", "placement"):
        cluster.call("DELETE", f"{LEASES}?fieldSelector=metadata.name%3Dgangyard-{service}")


def connect(server):
    return Client(server.address)


def conditions(body):
    return {each["type"]: each for each in (body or {}).get("status", {}).get("conditions", [])}


def shown(body, name):
    """Such as "True Admitted"."""
    found = conditions(body).get(name)
    return found and f"{found['status']} {found['reason']}"


def template(gpus, **spec):
    container = {"name": "main", "image": "none", "resources": {"limits": {GPU: str(gpus)}}}
    return {"spec": {"restartPolicy": "Never", "containers": [container]} | spec}


def quota(flavor, gpus, resource=GPU):
    flavors = [{"name": flavor, "resources": [{"name": resource, "nominalQuota": gpus}]}]
    return [{"coveredResources": [resource], "flavors": flavors}]


def add_class(cluster, name, value):
    body = kueue("WorkloadPriorityClass", name) | {"value": value}
    del body["spec"]
    create(cluster, body)


class Team:
    """Its pods' names start with those of their Jobs, which the kubelet's holds go by."""

    def __init__(self, cluster, title, client=None):
        self.cluster = cluster
        self._client = client
        self.name = re.sub(r"[^a-z0-9]+", "-", title.lower().removeprefix("test_"))[:40].strip("-")
        self.workloads = f"{KUEUE}/namespaces/{self.name}/workloads"
        self.jobs = f"/apis/batch/v1/namespaces/{self.name}/jobs"
        self.queue = f"{KUEUE}/clusterqueues/{self.name}"
        self.local_queue = f"{KUEUE}/namespaces/{self.name}/localqueues/main"
        self.nodes = []

    def set_up(self, gpus=8, nodes=2, flavor=None, annotations=None, active=True, **queue):
        """Each node has 4 GPUs."""
        self.cluster.add_namespace(self.name)
        flavor = {"nodeLabels": {"team": self.name}} | (flavor or {})
        body = kueue("ResourceFlavor", self.name, **flavor)
        body["metadata"]["annotations"] = annotations or {}
        create(self.cluster, body)
        for _ in range(nodes):
            self.add_node()
        spec = {"namespaceSelector": {}, "resourceGroups": quota(self.name, gpus)} | queue
        create(self.cluster, kueue("ClusterQueue", self.name, **spec))
        self.create(kueue("LocalQueue", "main", clusterQueue=self.name))
        if active and self._client:  # This is a second ahead of the queue's status.
            wait_until(
                lambda: any(q.status.active for q in self._client.local_queues(namespace=self.name))
            )
        elif active:
            self.until(self.local_queue, Active="True Ready")
        return self

    def add_node(self, taints=None, gpus=4, labels=None):
        self.nodes.append(name := f"{self.name}-{len(self.nodes)}")
        self.cluster.add_node(name, {GPU: str(gpus)}, {"team": self.name} | (labels or {}), taints)
        return name

    def create(self, body):
        return create(
            self.cluster, body | {"metadata": body["metadata"] | {"namespace": self.name}}
        )

    def add_workload(self, name, pods=1, gpus=4, **spec):
        """Returns its path."""
        pod_sets = [{"name": "main", "count": pods, "template": template(gpus)}]
        self.create(kueue("Workload", name, **{"queueName": "main", "podSets": pod_sets} | spec))
        return f"{self.workloads}/{name}"

    def job(self, name, pods=1, gpus=4, labels=None, annotations=None, **spec):
        spec = {"parallelism": pods, "completions": pods, "template": template(gpus)} | spec
        labels = {QUEUE_LABEL: "main"} if labels is None else labels
        body = job(name, labels, self.name, **spec)
        body["metadata"]["annotations"] = annotations or {}
        return body

    def add_job(self, name, *arguments, **options):
        """Returns the path of its Workload."""
        self.create(self.job(name, *arguments, **options))
        return self.workload_of(name)

    def workload_of(self, name, other_than=None):
        def find():
            for each in self.cluster.list(self.workloads):
                owners = [owner["name"] for owner in each["metadata"].get("ownerReferences", [])]
                if owners == [name] and each["metadata"]["uid"] != other_than:
                    return f"{self.workloads}/{each['metadata']['name']}"
            return None

        return wait_until(find)

    def get_job(self, name):
        return self.cluster.get(f"{self.jobs}/{name}")

    def pods(self, name):
        """Those that have not ended."""
        pods = self.cluster.list(
            f"/api/v1/namespaces/{self.name}/pods?labelSelector=job-name={name}"
        )
        return [pod for pod in pods if pod["status"]["phase"] in ("Pending", "Running")]

    def running(self, name, count, pending=0):
        def check():
            pods = self.pods(name)
            live = [
                pod
                for pod in pods
                if pod["status"]["phase"] == "Running"
                and "deletionTimestamp" not in pod["metadata"]
            ]
            unbound = [pod for pod in pods if "nodeName" not in pod["spec"]]
            return (len(live), len(unbound), len(pods)) == (
                count,
                pending,
                count + pending,
            ) and live

        return wait_until(check)

    def end(self, pods, phase="Succeeded"):
        for pod in pods:
            self.cluster.kubelet.finish(self.name, pod["metadata"]["name"], phase)

    def until(self, path, check=lambda body: True, **wanted):
        """Waits for the object to have these conditions, and returns it."""
        seen = []

        def reached():
            seen[:] = [body := self.cluster.find(path)]
            met = body and all(shown(body, name) == value for name, value in wanted.items())
            return met and check(body) and body

        try:
            return wait_until(reached)
        except AssertionError:
            last = json.dumps(seen[0] and seen[0].get("status"), indent=1)
            raise AssertionError(f"{path} never had {wanted}; its status is {last}") from None

    def admitted(self, path):
        return self.until(path, Admitted="True Admitted", QuotaReserved="True QuotaReserved")

    def waits(self, path, reason="WaitingForQuota"):
        return self.until(path, QuotaReserved=f"False {reason}")

    def counts(self, pending, reserving, admitted, path=None):
        def match(body):
            fields = ("pendingWorkloads", "reservingWorkloads", "admittedWorkloads")
            return [body.get("status", {}).get(f) for f in fields] == [pending, reserving, admitted]

        return self.until(path or self.queue, match)["status"]

    def event(self, reason, name_part=""):
        def find():
            events = self.cluster.list(f"/api/v1/events?fieldSelector=reason={reason}")
            for event in events:
                subject = event["involvedObject"]
                ours = self.name in (subject.get("namespace"), subject["name"])
                if ours and name_part in subject["name"]:
                    return event
            return None

        return wait_until(find)

    def report(self, path, name, status="True", reason="Testing"):
        """As a Workload's owner does."""
        body = self.cluster.get(path)
        apply_status(
            self.cluster, body, f"owner-{name}", conditions=[condition(name, status, reason)]
        )

    def answer(self, path, check, state, **fields):
        """As a check's controller does."""
        entry = {"name": check, "state": state, "message": f"it is {state}"} | fields
        apply_status(self.cluster, self.cluster.get(path), check, admissionChecks=[entry])

    def edit_status(self, path, change):
        """Read, change and replace, as typed clients do."""
        while True:
            body = self.cluster.get(path)
            change(body.setdefault("status", {}))
            try:
                return self.cluster.call("PUT", f"{path}/status", body)
            except ApiError as error:
                if error.status != 409:
                    raise

    def release(self, path):
        def change(status):
            del status["admission"]
            dropped = ("QuotaReserved", "Admitted")
            kept = [each for each in status["conditions"] if each["type"] not in dropped]
            status["conditions"] = kept + [condition(name, "False", "Pending") for name in dropped]

        self.edit_status(path, change)

    def add_check(self, *names):
        """Active checks of an outside controller. Returns the ClusterQueue's field."""
        names = names or (self.name,)
        for name in names:
            body = create(self.cluster, kueue("AdmissionCheck", name, controllerName="example/x"))
            apply_status(self.cluster, body, "controller", conditions=[condition("Active")])
        return {"admissionChecksStrategy": {"admissionChecks": [{"name": n} for n in names]}}


def attempt(workload):
    return json.loads(conditions(workload)[RECORD]["message"])["status"]["attempt"]


def _assignment(workload):
    return workload.get("status", {}).get("admission", {}).get("podSetAssignments", [{}])[0]


def nodes_of(workload):
    found = _assignment(workload).get("topologyAssignment")
    return decode_nodes(found) if found else ()


def granted(workload, resource=GPU):
    return _assignment(workload)["count"], _assignment(workload)["resourceUsage"][resource]


def evictions(workload):
    listed = workload["status"].get("schedulingStats", {}).get("evictions", ())
    return {(each["reason"], each["underlyingCause"]): each["count"] for each in listed}


def uids(pods):
    return sorted(pod["metadata"]["uid"] for pod in pods)


def check_entry(workload):
    return (workload.get("status", {}).get("admissionChecks") or [{}])[0]
