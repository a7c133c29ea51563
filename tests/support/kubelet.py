"""Stands in for every node's kubelet, since the tests have no container runtime."""

import contextlib
import json
import threading
import time

from urllib3.exceptions import HTTPError

from gangyard.kube.client import ApiError, api_path

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D"
_ENDED = ("Succeeded", "Failed")


class Kubelet:
    """Makes bound pods Running and Ready, and removes terminating ones."""

    def __init__(self, cluster):
        self._cluster = cluster
        self._stopped = threading.Event()
        self._unready = []
        self._stuck = []

    def start(self):
        threading.Thread(target=self._follow_pods, daemon=True).start()

    def stop(self):
        self._stopped.set()

    def finish(self, namespace, name, phase="Succeeded", **status):
        """Ends a pod. `status` adds fields, such as the `reason` for a refusal."""
        self._report(self._cluster.get(api_path("v1", "pods", namespace, name)), phase, **status)

    def holding_unready(self, name_prefix=""):
        """Within this context, pods with such names are Running but not Ready."""
        return self._holding(self._unready, name_prefix)

    def holding_termination(self, name_prefix=""):
        """Within this context, deleted pods with such names keep running."""
        return self._holding(self._stuck, name_prefix)

    @contextlib.contextmanager
    def _holding(self, prefixes, prefix):
        prefixes.append(prefix)
        try:
            self._tend_all()
            yield
        finally:
            prefixes.remove(prefix)
            self._tend_all()

    def _tend_all(self):
        for pod in self._cluster.list(_BOUND_PODS):
            self._tend(pod)

    def _follow_pods(self):
        while not self._stopped.wait(0.1):
            with contextlib.suppress(HTTPError, ApiError):
                listing = self._cluster.get(_BOUND_PODS)
                for pod in listing["items"]:
                    self._tend(pod)
                version = listing["metadata"]["resourceVersion"]
                watch = f"{_BOUND_PODS}&watch=true&resourceVersion={version}"
                for line in self._cluster.request("GET", watch, preload_content=False):
                    event = json.loads(line)
                    if event.get("type") in ("ADDED", "MODIFIED"):
                        self._tend(event["object"])

    def _tend(self, pod):
        try:
            if "deletionTimestamp" in pod["metadata"]:
                self._terminate(pod)
            elif pod["status"]["phase"] not in _ENDED:
                self._run(pod)
        except ApiError as error:
            # The pod changed or went meanwhile, and the watch will say so.
            if error.status not in (404, 409):
                raise

    def _run(self, pod):
        ready = not pod["metadata"]["name"].startswith(tuple(self._unready))
        conditions = {c["type"]: c["status"] for c in pod["status"].get("conditions", [])}
        if (pod["status"]["phase"], conditions.get("Ready")) != ("Running", str(ready)):
            self._report(pod, "Running", ready, if_unchanged=True)

    def _terminate(self, pod):
        metadata = pod["metadata"]
        if metadata["name"].startswith(tuple(self._stuck)):
            return
        if pod["status"]["phase"] not in _ENDED:
            self._report(pod, "Failed", if_unchanged=True)
        elif metadata["deletionGracePeriodSeconds"]:
            path = api_path("v1", "pods", metadata["namespace"], metadata["name"])
            self._cluster.delete(path, gracePeriodSeconds=0, preconditions={"uid": metadata["uid"]})

    def _report(self, pod, phase, ready=False, *, if_unchanged=False, **status):
        metadata = pod["metadata"]
        conditions = [{"type": "Ready", "status": str(ready)}]
        status.setdefault(
            "startTime", pod["status"].get("startTime") or time.strftime("%FT%TZ", time.gmtime())
        )
        self._cluster.patch(
            api_path("v1", "pods", metadata["namespace"], metadata["name"], "status"),
            {
                "metadata": {"resourceVersion": metadata["resourceVersion"]}
                if if_unchanged
                else {},
                "status": {"phase": phase, "conditions": conditions, **status},
            },
            "application/strategic-merge-patch+json",
        )
