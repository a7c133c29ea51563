"""Work as a stopped Volcano leaves it. Needs Volcano's CRDs, and no webhook that refuses it."""

import base64

from gangyard.kube.conditions import timestamp
from gangyard.runtime.clock import now_ms

GPU = "nvidia.com/gpu"
BATCH, SCHEDULING = "batch.volcano.sh/v1alpha1", "scheduling.volcano.sh/v1beta1"
QUEUES = f"/apis/{SCHEDULING}/queues"
GROUP_NAME = "scheduling.k8s.io/group-name"
GATE = "scheduling.volcano.sh/queue-allocation-gate"
OUT_OF_SYNC = "volcano.sh/controller-out-of-sync"
SSH_KEYS = {
    name: base64.b64encode(f"the {name} of Volcano".encode()).decode()
    for name in ("id_rsa", "id_rsa.pub", "authorized_keys")
}


def pod_spec(gpus=4, **fields):
    resources = {"limits": {GPU: str(gpus)}}
    containers = [{"name": "main", "image": "none", "resources": resources}]
    return {"restartPolicy": "Never", "containers": containers} | fields


def task(name="w", replicas=2, gpus=4, **fields):
    """With the defaults that Volcano's webhook fills in."""
    sizes = {"replicas": replicas, "minAvailable": replicas, "maxRetry": 3}
    return {"name": name, "template": {"spec": pod_spec(gpus)}} | sizes | fields


def add_queue(cluster, name, state="Open", **spec):
    spec = {"weight": 1, "reclaimable": True} | spec
    body = {"apiVersion": SCHEDULING, "kind": "Queue", "metadata": {"name": name}, "spec": spec}
    cluster.create(QUEUES, body)
    cluster.patch(f"{QUEUES}/{name}/status", {"status": {"state": state}})


def owned_by(owner):
    """The metadata of what goes with it."""
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"ownerReferences": [reference | {"controller": True, "blockOwnerDeletion": True}]}


class VolcanoRecords:
    """In one namespace. A pod's place is its node's name, or "" if it is unbound.

    The stand-in kubelet runs the bound pods.
    """

    def __init__(self, cluster, namespace, queue="default"):
        self.cluster, self.namespace, self.queue = cluster, namespace, queue
        self.jobs = f"/apis/{BATCH}/namespaces/{namespace}/jobs"
        self.groups = f"/apis/{SCHEDULING}/namespaces/{namespace}/podgroups"
        self.core = f"/api/v1/namespaces/{namespace}"

    def running_job(self, name, nodes, gpus=4, **spec):
        return self.job(name, [task("w", len(nodes), gpus)], {"w": nodes}, "Running", **spec)

    def inqueue_job(self, name, pods=2, gpus=4, gated=False, **spec):
        """It has its pods, and they have no nodes."""
        return self.job(name, [task("w", pods, gpus)], {"w": [""] * pods}, gated=gated, **spec)

    def pending_job(self, name, pods=2, gpus=4, **spec):
        """Its queue has not let it in, so it has no pods."""
        return self.job(name, [task("w", pods, gpus)], **spec)

    def job(self, name, tasks, places=None, phase="Pending", status=None, gated=False, **spec):
        """`places` has a list for each task, in which None is a pod that does not exist."""
        places, status = places or {}, status or {}
        defaults = {"schedulerName": "volcano", "queue": self.queue, "maxRetry": 3}
        least = sum(each["minAvailable"] for each in tasks)
        spec = defaults | {"minAvailable": least, "tasks": tasks} | spec
        head = {"apiVersion": BATCH, "kind": "Job", "metadata": {"name": name}}
        job = self.cluster.create(self.jobs, head | {"spec": spec})
        # Volcano deletes the PodGroup and the plugins' objects whenever it stops a job.
        stopped = phase not in ("Pending", "Running")
        resources = self._claims(job) | ({} if stopped else self._plugin_objects(job))
        nodes = [node for each in places.values() for node in each if node is not None]
        if not stopped:
            self._job_group(job, "Running" if phase == "Running" else nodes and "Inqueue")
        version = status.get("version", 0)
        for each in tasks:
            for index, node in enumerate(places.get(each["name"], ())):
                if node is not None:
                    self._job_pod(job, each, index, node, max(0, version - stopped), gated)
        since = {"lastTransitionTime": timestamp(now_ms())}
        counters = {"running": sum(map(bool, nodes)), "pending": nodes.count("")}
        shown = {
            "state": {"phase": phase} | since,
            "conditions": [{"status": phase} | since],
            "minAvailable": spec["minAvailable"],
            "controlledResources": resources,
            **({} if stopped else {key: n for key, n in counters.items() if n}),
        }
        return self.cluster.patch(f"{self.jobs}/{name}/status", {"status": shown | status})

    def group(self, name, minimum, phase="Pending", metadata=None, **spec):
        body = {
            "apiVersion": SCHEDULING,
            "kind": "PodGroup",
            "metadata": {"name": name} | (metadata or {}),
            "spec": {"minMember": minimum, "queue": self.queue} | spec,
            "status": {"phase": phase},
        }
        created = self.cluster.create(self.groups, body)
        if "status" not in created:  # Gangyard's CRD has a subresource for it, unlike Volcano's.
            self.cluster.patch(f"{self.groups}/{name}/status", {"status": body["status"]})
        return created

    def gang(self, name, places, gpus=4, minimum=None, gated=False, **spec):
        """A PodGroup that an operator or a user has declared, and its pods."""
        phase = "Running" if any(places) else "Inqueue"
        group = self.group(name, minimum or len(places), phase, **spec)
        for index, node in enumerate(places):
            marks = {"annotations": {GROUP_NAME: name}}
            self.pod(f"{name}-{index}", node, pod_spec(gpus), marks, gated)
        return group

    def bare_pod(self, name, node, gpus=4):
        marks = {"annotations": {"scheduling.volcano.sh/queue-name": self.queue}}
        pod = self.pod(name, node, pod_spec(gpus), marks)
        self.automatic_group(pod, [pod], [node])

    def automatic_group(self, owner, pods, places, minimum=1):
        """What Volcano adds to the pods of a controller, or to one that is its own `owner`."""
        name = f"podgroup-{owner['metadata']['uid']}"
        asked = {"pods": str(minimum), "count/pods": str(minimum)}
        phase = "Running" if any(places) else "Inqueue"
        self.group(name, minimum, phase, owned_by(owner), minResources=asked)
        for pod, node in zip(pods, places, strict=True):
            path = f"{self.core}/pods/{pod['metadata']['name']}"
            self.cluster.patch(path, {"metadata": {"annotations": {GROUP_NAME: name}}})
            if node and "nodeName" not in pod["spec"]:
                binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
                self.cluster.create(f"{path}/binding", binding)

    def pod(self, name, node, spec, metadata, gated=False):
        spec = {"schedulerName": "volcano"} | spec | ({"nodeName": node} if node else {})
        metadata = {"name": name} | metadata
        if gated and not node:
            spec["schedulingGates"] = [{"name": GATE}]
            metadata["annotations"] = metadata.get("annotations", {}) | {GATE: "true"}
        body = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        return self.cluster.create(f"{self.core}/pods", body)

    def _job_group(self, job, phase):
        spec = job["spec"]
        parts = {each["name"]: each["minAvailable"] for each in spec["tasks"]}
        given = {key: spec[key] for key in ("queue", "priorityClassName") if key in spec}
        name, least = _group_of(job), spec["minAvailable"]
        self.group(name, least, phase or "Pending", owned_by(job), minTaskMember=parts, **given)

    def _job_pod(self, job, of_task, index, node, version, gated):
        name = job["metadata"]["name"]
        common = {
            "volcano.sh/job-name": name,
            "volcano.sh/queue-name": job["spec"]["queue"],
            "volcano.sh/task-index": str(index),
            "volcano.sh/task-spec": of_task["name"],
        }
        marks = {
            "labels": common | {"volcano.sh/job-namespace": self.namespace},
            "annotations": {
                **common,
                GROUP_NAME: _group_of(job),
                "volcano.sh/job-version": str(version),
                "volcano.sh/job-retry-count": str(version),
                "volcano.sh/template-uid": f"{name}-{of_task['name']}",
            },
        }
        title, spec = f"{name}-{of_task['name']}-{index}", of_task["template"]["spec"]
        self.pod(title, node, spec, marks | owned_by(job), gated)

    def _claims(self, job):
        """Volcano writes the name that it has chosen into the job, beside the claim's spec."""
        volumes = job["spec"].get("volumes", ())
        for each in volumes:
            spec = each["volumeClaim"]
            self._add(job, "persistentvolumeclaims", each["volumeClaimName"], spec=spec)
        return {f"volume-pvc-{v['volumeClaimName']}": v["volumeClaimName"] for v in volumes}

    def _plugin_objects(self, job):
        name, plugins = job["metadata"]["name"], job["spec"].get("plugins", {})
        hosts = {
            each["name"]: [f"{name}-{each['name']}-{i}.{name}" for i in range(each["replicas"])]
            for each in job["spec"]["tasks"]
        }
        if "svc" in plugins:
            data = {}
            for each, names in hosts.items():
                data[f"{each}.host"] = "\n".join(names)
                data[f"VC_{each.upper()}_HOSTS"] = ",".join(names)
                data[f"VC_{each.upper()}_NUM"] = str(len(names))
            self._add(job, "configmaps", f"{name}-svc", data=data)
            selector = {"volcano.sh/job-name": name, "volcano.sh/job-namespace": self.namespace}
            self._add(job, "services", name, spec={"clusterIP": "None", "selector": selector})
        if "ssh" in plugins:
            config = base64.b64encode(b"StrictHostKeyChecking no\n").decode()
            self._add(job, "secrets", f"{name}-ssh", data=SSH_KEYS | {"config": config})
        return {f"plugin-{each}": each for each in plugins}

    def _add(self, job, plural, name, **contents):
        body = {"metadata": {"name": name} | owned_by(job)} | contents
        self.cluster.create(f"{self.core}/{plural}", body)


def _group_of(job):
    return "{name}-{uid}".format(**job["metadata"])
