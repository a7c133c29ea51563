"""Namespaces, logins, other projects' kinds, saved work, and flavors that share nodes."""

import pytest
import yaml

from gangyard_cli.reaching import connection
from tests.cli.lint.samples import (
    GPU,
    flavor,
    job,
    local,
    marked,
    nodes,
    policy,
    queue,
    shared,
    summary,
    template,
    written,
)
from tests.kube.test_kubeconfig import SOUND, with_plugin
from tests.support.cluster_objects import kueue
from tests.support.processes import free_addresses


@pytest.mark.parametrize("command", ["lint", "get cq", "hold main"])
def test_a_failed_login_fails_the_command(cli, tmp_path, command):
    (tmp_path / "config").write_bytes(with_plugin("false"))
    code, out, err = cli(*command.split(), "--kubeconfig", tmp_path / "config")
    assert (code, out) == (1, "")
    assert "credential plugin false failed" in err


def test_a_failed_login_is_told_when_the_cluster_was_a_guess(cli, tmp_path, monkeypatch):
    (tmp_path / "config").write_bytes(with_plugin("false"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("GANGYARD_SERVER", raising=False)
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.1)
    for name, address in zip(("ADMISSION", "TOPOLOGY"), free_addresses(2), strict=True):
        monkeypatch.setattr(f"gangyard_cli.addresses.{name}", address)
    assert "credential plugin false failed" in cli("get", "cq").err


def test_the_namespace_is_that_of_apply(cli, tmp_path, monkeypatch):
    objects = flavor(), queue(), marked(local(), namespace="team"), job()
    lint = "lint", "-f", written(tmp_path / "all.yaml", *objects)
    assert "LocalQueue default/main" in cli(*lint).out
    assert cli("-n", "team", *lint).code == 0
    assert "-n says 'other'" in cli(*lint, "-n", "other").err
    assert "LocalQueue default/main" in cli(*lint, program="kubectl-gangyard").out
    (tmp_path / "config").write_text(SOUND.replace("user: a}", "user: a, namespace: team}"))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    assert cli(*lint, program="kubectl-gangyard").code == 0


def test_another_projects_kind_is_skipped_but_a_slip_is_not(lint):
    others = [
        kueue("Queue", "a", "rabbitmq.com/v1beta1"),
        kueue("Queue", "a", "scheduling.run.ai/v2"),
        kueue("Node", "n0", "longhorn.io/v1beta2"),
        kueue("Workload", "w", "core.oam.dev/v1"),
    ]
    assert lint([*nodes(), *policy(), shared(), *others]) == []
    for version in ("kueue.k8s.io/v1beta2", "v1"):
        slip = flavor() | {"apiVersion": version}
        assert summary(lint([slip])) == ["error invalid-field apiVersion"]
    assert summary(lint([job() | {"apiVersion": "example.com/v1"}])) == ["error invalid-field kind"]


@pytest.mark.parametrize(
    ("offered", "asked", "advice"),
    [
        ("nvidia.com/mig-1g.10gb", "nvidia.com/mig-1g.5gb", "nvidia.com/mig-1g.10gb"),
        (GPU, "nvidia.com/gpus", f"did you mean {GPU}?"),
    ],
)
def test_a_jobs_unoffered_device_is_blamed_on_the_job(lint, offered, asked, advice):
    found = lint([*nodes(offers={offered: 8}), *policy(resource=offered), job(limits={asked: 1})])
    field = f"spec.template.spec.containers[0].resources.limits[{asked}]"
    assert summary(found) == [f"error unoffered-resource {field}"]
    assert advice in found[0]["fix"]


@pytest.mark.parametrize(("before", "after"), [("---\n", ""), ("", "---\n")])
def test_joined_files_keep_their_byte_order_marks(report, tmp_path, before, after):
    texts = (before + yaml.safe_dump(each) + after for each in (flavor(), queue(), local("tema")))
    (tmp_path / "all.yaml").write_bytes(b"".join(each.encode("utf-8-sig") for each in texts))
    found = report("-f", tmp_path / "all.yaml")["findings"]
    assert summary(found) == ["error missing-reference spec.clusterQueue"]


def test_saved_work_counts_once_and_only_while_it_waits(lint):
    saved = marked(job(pods=3), uid="1")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1"}
    pod_sets = [{"name": "main", "count": 3, "template": template()}]
    twin = kueue("Workload", "job-train-1", queueName="main", podSets=pod_sets)
    twin = marked(twin, uid="2", ownerReferences=[owner])

    def ended(body, condition):
        return body | {"status": {"conditions": [{"type": condition, "status": "True"}]}}

    assert summary(lint([*policy(), saved, twin])) == ["error never-starts spec.parallelism"]
    assert lint([*policy(), saved, ended(twin, "Finished")]) == []
    assert lint([*policy(), ended(saved, "Failed")]) == []


@pytest.mark.parametrize(
    ("labels", "quotas", "excess"),
    [
        ([{"pool": "gpu"}, {"pool": "gpu"}], (32, 32), 32),
        ([{"pool": "gpu"}, {"pool": "gpu"}], (16, 16), 0),
        ([{"rack": "r0"}, {"rack": "r1"}], (16, 16), 0),
        ([{"rack": "r0"}, {}], (16, 24), 8),
        ([{"rack": "r0"}, {"rack": "r0"}, {}], (16, 4, 1), 4),
    ],
)
def test_flavors_that_share_nodes_are_summed(lint, labels, quotas, excess):
    objects = nodes(4)
    for name, selector, quota in zip("abc", labels, quotas, strict=False):
        objects += [flavor(name, nodeLabels=selector), queue(name, quota, flavor=name)]
    found = [(each["rule"], each["fix"]) for each in lint(objects)]
    told = "quota-above-capacity", f"lower them by {excess}, or add nodes"
    assert found == [told] * bool(excess)


def test_a_wrong_configuration_is_one_sentence(report, tmp_path):
    path = written(tmp_path / "flavor.yaml", flavor())
    (found,) = report("-f", path, "--config", path)["findings"]
    assert "or this must be Volcano's" in found["cause"]
