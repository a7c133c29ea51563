"""Work as Kueue 0.19 leaves it, written by us from its source and from what it was seen to write.

No webhook may be in the way. Each builder returns the path of the Workload. `nodes` has one for
each pod: the work is admitted and its pods are bound there. Without it, the work waits.
"""

import hashlib
import json

from gangyard.kube.client import api_path
from gangyard.kube.conditions import timestamp
from gangyard.manifests import KINDS, encode_nodes
from gangyard.manifests.jobs.building import owner_reference, workload_name
from gangyard.manifests.paths import read, written
from gangyard.runtime.clock import now_ms
from tests.admission.kubernetes import pod_support
from tests.admission.kubernetes.support import GPU, QUEUE_LABEL
from tests.support.cluster_objects import apply_status, condition, kueue
from tests.support.waiting import wait_until

K = "kueue.x-k8s.io"
ADMISSION, TOPOLOGY, ELASTIC = (
    {"name": f"{K}/{n}"} for n in ("admission", "topology", "elastic-job")
)
HOSTNAME = "kubernetes.io/hostname"


def said(name, status="True", reason=None, seconds_ago=0):
    at = {"lastTransitionTime": timestamp(now_ms() - 1000 * seconds_ago)}
    return condition(name, status, reason or name) | at


class KueueRecords:
    """`team` is a PodTeam that has been set up, with `active=False`."""

    def __init__(self, team):
        self.team, self._cluster = team, team.cluster

    def job(self, name, nodes=None, *, pods=1, gpus=4, tas=False, elastic=False, **status):
        """With `nodes=()`, it is admitted and its pods are unbound. `status` goes to `workload`."""
        team, pods = self.team, len(nodes or ()) or pods
        body = team.job(name, pods, gpus, suspend=True, completions=100 if elastic else pods)
        if elastic:
            body["metadata"]["annotations"] = {f"{K}/elastic-job": "true"}
            body["spec"]["template"]["spec"]["schedulingGates"] = [ELASTIC]
        job = team.create(body)
        template = written(
            job["spec"]["template"],
            ("metadata",),
            {"labels": {"batch.kubernetes.io/job-name": name}},
        )
        pod_set = _pod_set("main", pods, template, "batch.kubernetes.io/job-completion-index")
        path = self.workload(_owned_by(job), [pod_set], nodes, tas=tas, **status)
        if nodes is not None:
            changes = self._injected(path, "main")
            if tas:
                changes["spec"]["schedulingGates"] = [TOPOLOGY]
            self._cluster.patch(
                f"{team.jobs}/{name}", {"spec": {"suspend": False, "template": changes}}
            )
            made = wait_until(lambda: len(found := team.pods(name)) == pods and found)
            for pod, node in zip(made, nodes, strict=False):
                self._start(pod, node, tas=tas)
        return path

    def reserved_job(self, name, check, retries=0):
        """It has quota, and waits for an admission check."""
        path = self.job(name)
        body = self._cluster.get(path)
        entry = {"name": check, "state": "Pending", "message": "", "retryCount": retries}
        entry["lastTransitionTime"] = timestamp(now_ms())
        parts = [self._assignment(each, ()) for each in body["spec"]["podSets"]]
        apply_status(
            self._cluster,
            body,
            "kueue-admission",
            conditions=[said("QuotaReserved")],
            admission={"clusterQueue": self.team.name, "podSetAssignments": parts},
            admissionChecks=[entry],
        )
        return path

    def provisioning_request(self, path, attempt):
        workload = self._cluster.get(path)
        [check] = workload["status"]["admissionChecks"]
        name = f"{workload['metadata']['name']}-{check['name']}-{attempt}"
        metadata = {"name": name, "labels": {f"{K}/managed": "true"}}
        pod_sets = [{"count": 1, "podTemplateRef": {"name": f"ppt-{name}-main"}}]
        body = {
            "apiVersion": "autoscaling.x-k8s.io/v1",
            "kind": "ProvisioningRequest",
            "metadata": metadata | {"ownerReferences": [_reference(workload)]},
            "spec": {"provisioningClassName": "queued", "podSets": pod_sets},
        }
        requests = api_path(body["apiVersion"], "provisioningrequests", self.team.name)
        self._cluster.create(requests, body)

    def pod(self, name, nodes=None, *, gpus=4):
        pod = self.team.add(_held(pod_support.pod(name, gpus)))
        pod_set = _pod_set("main", 1, {"spec": pod["spec"]})
        path = self.workload(_owned_by(pod), [pod_set], nodes)
        for node in nodes or ():
            self._start(pod, node, self._injected(path, "main"))
        return path

    def group(self, name, nodes=None, *, pods=2, gpus=2):
        pods = len(nodes or ()) or pods
        members = (pod_support.member(f"{name}-{i}", pods, gpus, name) for i in range(pods))
        made = [self.team.add(_held(each)) for each in members]
        role = made[0]["metadata"]["annotations"][f"{K}/role-hash"]
        metadata = {
            "name": name,
            "annotations": {f"{K}/is-group-workload": "true"},
            "finalizers": [f"{K}/resource-in-use"],
            "ownerReferences": [_reference(each, controller=False) for each in made],
        }
        path = self.workload(metadata, [_pod_set(role, pods, {"spec": made[0]["spec"]})], nodes)
        for pod, node in zip(made, nodes or (), strict=False):
            self._start(pod, node, self._injected(path, role))
        return path

    def stateful_set(self, name, nodes=None, *, pods=2, gpus=2, tas=False):
        """Waiting pods are unbound but not gated, as only a webhook could do that."""
        team, pods = self.team, len(nodes or ()) or pods
        body = pod_support.serving("StatefulSet", name, pods, gpus, podManagementPolicy="Parallel")
        parent = {f"{K}/pod-suspending-parent": "statefulset"}
        body["spec"]["template"]["metadata"]["annotations"] = parent
        owner = team.add(body)
        made = wait_until(lambda: len(found := team.all_pods(f"{name}-")) == pods and found)
        metadata = _owned_by(owner) | {
            "annotations": {f"{K}/is-group-workload": "true"},
            "finalizers": [],
            "ownerReferences": [_reference(e, controller=False) for e in (owner, *_pods(made))],
        }
        template = {"spec": owner["spec"]["template"]["spec"]}
        pod_set = _pod_set("main", pods, template, "apps.kubernetes.io/pod-index")
        path = self.workload(metadata, [pod_set], nodes, tas=tas)
        terms = {"pod-group-name": metadata["name"], "prebuilt-workload-name": metadata["name"]}
        terms |= {"pod-group-total-count": str(pods), "role-hash": "main"}
        terms |= {"pod-group-fast-admission": "true", "pod-group-serving": "true"}
        for index, pod in enumerate(_pods(made)):
            marks = (
                self._injected(path, "main")["metadata"]
                if nodes
                else {"labels": {}, "annotations": {}}
            )
            marks["labels"] |= {f"{K}/managed": "true", QUEUE_LABEL: "main"}
            marks["annotations"] |= {f"{K}/{key}": text for key, text in terms.items()}
            self._cluster.patch(team.path("Pod", pod["metadata"]["name"]), {"metadata": marks})
            if nodes:
                self._start(pod, nodes[index])
        return path

    def workload(
        self, metadata, pod_sets, nodes, *, tas=False, ready=True, age=0, conditions=(), **status
    ):
        """`ready=None` is a Kueue without waitForPodsReady. It was admitted `age` seconds ago."""
        team = self.team
        body = kueue("Workload", "", queueName="main", priority=0, active=True, podSets=pod_sets)
        body = team.create(body | {"metadata": metadata})
        held = [said("QuotaReserved", "False", "WaitingForQuota")]
        if nodes is not None:
            held = [said(name, seconds_ago=age) for name in ("QuotaReserved", "Admitted")]
            parts = [self._assignment(each, nodes if tas else ()) for each in pod_sets]
            status["admission"] = {"clusterQueue": team.name, "podSetAssignments": parts}
        by_type = {each["type"]: each for each in (*held, *conditions)}
        apply_status(
            self._cluster, body, "kueue-admission", conditions=[*by_type.values()], **status
        )
        if ready is not None:
            state = ("True", "Started") if ready and nodes else ("False", "WaitForStart")
            readiness = [said("PodsReady", *state, seconds_ago=age)]
            apply_status(
                self._cluster, body, "kueue-job-controller-PodsReady", conditions=readiness
            )
        return f"{team.workloads}/{metadata['name']}"

    def _assignment(self, pod_set, nodes):
        gpus = read(pod_set, ("template", "spec", "containers", 0, "resources", "limits", GPU))
        return {
            "name": pod_set["name"],
            "count": pod_set["count"],
            "flavors": {GPU: self.team.name},
            "resourceUsage": {GPU: str(int(gpus) * pod_set["count"])},
        } | ({"topologyAssignment": encode_nodes(nodes)} if nodes else {})

    def _injected(self, path, pod_set):
        """What Kueue adds to a template or a pod as it starts it."""
        labels = {
            "podset": pod_set,
            "cluster-queue-name": self.team.name,
            "local-queue-name": "main",
        }
        metadata = {
            "labels": {f"{K}/{key}": text for key, text in labels.items()},
            "annotations": {f"{K}/workload": path.rpartition("/")[2]},
        }
        return {"metadata": metadata, "spec": {"nodeSelector": {"team": self.team.name}}}

    def _start(self, pod, node, changes=None, tas=False):
        """As Kueue and then kube-scheduler do."""
        name = pod["metadata"]["name"]
        changes = written(changes or {}, ("spec", "schedulingGates"), [])
        if tas:
            changes = written(changes, ("spec", "nodeSelector", HOSTNAME), node)
        self._cluster.patch(self.team.path("Pod", name), changes)
        bind(self.team, name, node)


def bind(team, name, node):
    binding = {"metadata": {"name": name}, "target": {"name": node}}
    team.cluster.create(f"/api/v1/namespaces/{team.name}/bindings", binding)


def _pods(by_name):
    return [by_name[name] | {"kind": "Pod"} for name in sorted(by_name)]


def _held(pod):
    """As Kueue's webhook leaves it. Its own hash of the spec is another, but as opaque to us."""
    role = hashlib.sha256(json.dumps(pod["spec"]).encode()).hexdigest()[:8]
    pod["metadata"]["labels"][f"{K}/managed"] = "true"
    pod["metadata"]["annotations"][f"{K}/role-hash"] = role
    pod["metadata"]["finalizers"] = [f"{K}/managed"]
    pod["spec"]["schedulingGates"] = [ADMISSION, TOPOLOGY]
    return pod


def _pod_set(name, count, template, index_label=f"{K}/pod-group-pod-index"):
    request = {"podIndexLabel": index_label}
    return {"name": name, "count": count, "template": template, "topologyRequest": request}


def _reference(owner, controller=True):
    metadata = owner["metadata"]
    return owner_reference(KINDS[owner["kind"]], metadata["name"], metadata["uid"], controller)


def _owned_by(owner):
    metadata = owner["metadata"]
    return {
        "name": workload_name(KINDS[owner["kind"]], metadata["name"], metadata["uid"]),
        "labels": {f"{K}/job-uid": metadata["uid"]},
        "finalizers": [f"{K}/resource-in-use"],
        "ownerReferences": [_reference(owner)],
    }
