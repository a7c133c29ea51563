"""`gangyard lint` on the API server, as a user who may only list."""

import json

from gangyard.kube.client import api_path
from tests.admission.kubernetes.support import quota
from tests.cli.lint.samples import QUEUE_LABEL, written
from tests.support.cluster_objects import create, kueue
from tests.support.processes import gangyard

RBAC = "rbac.authorization.k8s.io/v1"


def lister(cluster, name, folder):
    """A kubeconfig whose context of that name may list Kueue's objects, nodes and namespaces."""
    accounts = api_path("v1", "serviceaccounts", name)
    cluster.create(accounts, {"metadata": {"name": name}})
    token = cluster.create(f"{accounts}/{name}/token", {})["status"]["token"]
    rules = [
        {"apiGroups": ["kueue.x-k8s.io"], "resources": ["*"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["nodes", "namespaces"], "verbs": ["list"]},
        {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["list"]},
    ]
    cluster.create(api_path(RBAC, "clusterroles"), {"metadata": {"name": name}, "rules": rules})
    binding = {
        "metadata": {"name": name},
        "roleRef": {"kind": "ClusterRole", "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": name}],
    }
    cluster.create(api_path(RBAC, "clusterrolebindings"), binding)
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"].append({"name": name, "user": {"token": token}})
    config["contexts"].append({"name": name, "context": {"cluster": "test", "user": name}})
    config["contexts"][-1]["context"]["namespace"] = name
    (folder / "kubeconfig").write_text(json.dumps(config))
    return "--kubeconfig", folder / "kubeconfig", "--context", name


def test_lint_reads_a_cluster(cluster, team, tmp_path):
    flags = lister(cluster, team.set_up(gpus=12).name, tmp_path)
    team.add_workload("wide", pods=3)
    orphan = f"{team.name}-orphan"
    create(cluster, kueue("ClusterQueue", orphan, resourceGroups=quota(orphan, 1)))
    labels = {QUEUE_LABEL: "main", "kueue.x-k8s.io/priority-class": "hihg"}
    team.create(team.job("classless", labels=labels))
    stray = team.job("stray", pods=3)
    stray["spec"]["template"]["metadata"] = {
        "annotations": {"kueue.x-k8s.io/podset-requierd-topology": "rack"}
    }
    team.create(stray)
    team.workload_of("stray")
    gated = team.job("gated")
    gated["metadata"]["annotations"] = {"kueue.x-k8s.io/admission-gated-by": "example.com/budget"}
    team.create(gated)

    def lint(*files):
        done = gangyard("lint", *flags, *files, "-o", "json")
        data = json.loads(done.stdout)
        assert done.returncode == bool(data["errors"])
        assert any("may not list" in n and "PriorityClass" in n for n in data["notChecked"])
        assert "unlisted-kind" in [each["rule"] for each in data["findings"]]
        return {
            (each["rule"], each["object"]["name"], each["line"] > 0)
            for each in data["findings"]
            if team.name in str(each["object"])
        }

    assert lint() == {
        ("quota-above-capacity", team.name, False),
        ("never-starts", "wide", False),
        ("missing-reference", "classless", False),
        ("never-starts", "stray", False),
        ("unsupported-constraint", "gated", False),
        ("unknown-field", "stray", False),
        ("missing-namespace-selector", orphan, False),
        ("missing-reference", orphan, False),
    }
    fat = team.job("fat", gpus=5)
    del fat["metadata"]["namespace"]  # The context gives it.
    jobs = written(tmp_path / "jobs.yaml", team.job("fits", pods=2), fat)
    assert lint("-f", jobs) == {("never-starts", "fat", True)}


def test_a_user_who_may_list_no_queue_gets_no_verdict(cluster, tmp_path):
    config = json.loads(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": ""}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    done = gangyard("lint", "--kubeconfig", tmp_path / "kubeconfig")
    assert (done.returncode, done.stdout) == (1, "")
    assert "without its queues" in done.stderr
