"""Service accounts whose requests the API server logs, and `gangyard up --shadow` under one."""

import json
from pathlib import Path
from typing import NamedTuple

from gangyard.kube.client import api_path
from tests.support.processes import ANY_PORT, up
from tests.support.waiting import wait_until

AUDIT_LOG = "audit.log"
READING = ["get", "list", "watch"]
ANY_PORTS = ("--metrics-listen", ANY_PORT, "--dashboard-listen", ANY_PORT)

_RBAC = "rbac.authorization.k8s.io"


class Account(NamedTuple):
    user: str
    kubeconfig: Path

    def requests(self):
        """Each as (verb, URI), from the API server's own log."""
        *lines, _ = (self.kubeconfig.parent / AUDIT_LOG).read_text().split("\n")
        events = (json.loads(line) for line in lines if f'"{self.user}"' in line)
        return [(event["verb"], event["requestURI"]) for event in events]

    def writes(self):
        return [request for request in self.requests() if request[0] not in READING]


def add_account(cluster, name, rules):
    """Returns once `rules` are in force."""
    accounts = api_path("v1", "serviceaccounts", "default")
    metadata = {"metadata": {"name": name}}
    cluster.create(accounts, metadata)
    cluster.create(api_path(f"{_RBAC}/v1", "clusterroles"), metadata | {"rules": rules})
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
    }
    cluster.create(api_path(f"{_RBAC}/v1", "clusterrolebindings"), metadata | binding)
    user = f"system:serviceaccount:default:{name}"
    review = {"spec": {"user": user, "resourceAttributes": {"verb": "list", "resource": "nodes"}}}
    reviews = api_path("authorization.k8s.io/v1", "subjectaccessreviews")
    wait_until(lambda: cluster.create(reviews, review)["status"]["allowed"])
    config = json.loads(cluster.kubeconfig.read_text())
    token = cluster.create(f"{accounts}/{name}/token", {})["status"]["token"]
    config["users"][0]["user"] = {"token": token}
    (kubeconfig := cluster.folder / f"{name}.kubeconfig").write_text(json.dumps(config))
    return Account(user, kubeconfig)


def add_reader(cluster, name):
    return add_account(cluster, name, [{"apiGroups": ["*"], "resources": ["*"], "verbs": READING}])


def shadow(account, *arguments):
    """A `Server`."""
    return up("--kubeconfig", account.kubeconfig, "--shadow", *ANY_PORTS, *arguments)
