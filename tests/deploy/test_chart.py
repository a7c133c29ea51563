"""What the chart renders, against the code that it must keep up with."""

import tomllib

import pytest
import yaml

from gangyard.kube.crds.definitions import CRDS
from gangyard.kube.crds.optional import OPTIONAL_CRDS
from gangyard.manifests.kinds import KINDS, group_of
from gangyard_admission.shell.kubernetes.applying import CLUSTERS_OWN_KINDS
from gangyard_admission.shell.kubernetes.jobs import job_controls
from gangyard_cli.inputs import Given, load_given, load_settings
from tests.deploy.helm import CHART, IMAGE, NAMESPACE, ROOT, helm, named, render

DEFAULTS = yaml.safe_load((CHART / "values.yaml").read_text())
SWEEP = {"apiVersion": "example.com/v1", "kind": "Sweep", "plural": "sweeps"}
SWEEP |= {"suspend": "spec.paused", "podSets": [{"name": "main", "template": "spec.pod"}]}
SASL = {"mechanism": "SCRAM-SHA-512", "username": "gangyard"}
SASL |= {"passwordFile": "/etc/gangyard/kafka/password"}
MONITORS = {"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}
CLIENTS = {"namespaceSelector": {"matchLabels": {"team": "ml"}}}
EVERYTHING = {
    "config": {
        "gangyard": {
            "jobKinds": [SWEEP],
            "kafka": {"bootstrapServers": ["kafka:9092"], "sasl": SASL},
            "topology": {
                "sources": [{"preset": "nvlink"}, {"volcano": {}}],
                "outputs": {"hyperNodes": ["nvlink"], "nodeLabels": []},
            },
        },
        "kueue": {
            "waitForPodsReady": {
                "timeout": "10m",
                "requeuingStrategy": {"backoffMaxSeconds": 10**6},
            },
            "managedJobsNamespaceSelector": {"matchLabels": {"batch": "yes"}},
        },
        "volcano": "actions: allocate\ntiers:\n- plugins: [{name: priority}, {name: capacity}]\n",
    },
    "kafka": {"secret": "kafka-login"},
    "topology": {"replicas": 1},
    "topologyDataClaim": "answers",
    "features": dict.fromkeys(DEFAULTS["features"], True),
    "certificates": {"managed": False, "secrets": {"placement": "mine"}},
    "networkPolicy": {"clients": [CLIENTS], "metrics": [MONITORS], "egress": [{"to": [CLIENTS]}]},
    "monitoring": {"serviceMonitor": True, "prometheusRule": True, "labels": {"release": "prom"}},
}


@pytest.fixture(scope="module")
def everything():
    return render(EVERYTHING)


@pytest.fixture(scope="module")
def least():
    return render({"features": dict.fromkeys(DEFAULTS["features"], False)})


def rights(objects, role):
    """Those that hold whatever an object's name is."""
    return {
        (verb, group, resource)
        for rule in named(objects, "ClusterRole", f"gangyard-{role}")["rules"]
        if "resourceNames" not in rule
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }


def on(kinds, *verbs):
    return {(verb, group_of(kind.api_version), kind.plural) for kind in kinds for verb in verbs}


def pod_of(objects, component):
    return named(objects, "Deployment", f"gangyard-{component}")["spec"]["template"]["spec"]


def settings_of(objects, component, folder):
    text = named(objects, "ConfigMap", f"gangyard-{component}")["data"]["config.yaml"]
    (folder / component).write_text(text)
    return load_settings(folder / component, False, component == "admission")


def test_the_chart_passes_lint_and_has_the_packages_version():
    done = helm("lint", "--strict", CHART, values=IMAGE | EVERYTHING)
    assert done.returncode == 0, done.stdout
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "image.repository is required"),
        (IMAGE | {"admission": {"replica": 3}}, "'replica' not allowed"),
        (IMAGE | {"pods": {"labels": {"kueue.x-k8s.io/queue-name": "q"}}}, "wait for Gangyard"),
        (IMAGE | {"topologyDataClaim": "answers"}, "needs topology.replicas: 1"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = helm("template", CHART, values=values)
    assert done.returncode
    assert cause in done.stderr


def test_the_default_namespace_is_refused():
    done = helm("template", CHART, "--namespace", "default", values=IMAGE)
    assert "a namespace of its own" in done.stderr


def test_sources_last_answers_can_outlast_a_pod(everything):
    pod = pod_of(everything, "topology")
    assert {"name": "data", "persistentVolumeClaim": {"claimName": "answers"}} in pod["volumes"]
    [container] = pod["containers"]
    [mount] = (each["mountPath"] for each in container["volumeMounts"] if each["name"] == "data")
    assert f"--data-dir={mount}" in container["args"]
    strategy = named(everything, "Deployment", "gangyard-topology")["spec"]["strategy"]
    assert strategy["type"] == "Recreate"


def test_topologys_own_tests_run_with_no_more_rights_than_the_charts(everything):
    def granted(objects):
        return {
            (verb, group, resource)
            for role in objects
            if role["kind"].endswith("Role") and "topology" in role["metadata"]["name"]
            for rule in role["rules"]
            for verb in rule["verbs"]
            for group in rule["apiGroups"]
            for resource in rule["resources"]
        }

    tested = granted(yaml.safe_load_all((ROOT / "tests/topology/outputs/roles.yaml").read_text()))
    assert tested
    assert tested - granted(everything) == set()


def test_the_configuration_is_read_as_given(everything, tmp_path, capsys):
    admission, topology = (settings_of(everything, c, tmp_path) for c in ("admission", "topology"))
    assert capsys.readouterr().err == ""
    assert admission.readiness.timeout_ms == 600_000
    assert [(each.key, each.values) for each in admission.managed_namespaces] == [
        ("batch", ("yes",))
    ]
    assert (topology.kafka, topology.topology) == (admission.kafka, admission.topology)
    for component in ("admission", "topology"):
        pod = pod_of(everything, component)
        assert {"name": "kafka", "secret": {"secretName": "kafka-login"}} in pod["volumes"]
        mounts = {each["name"]: each["mountPath"] for each in pod["containers"][0]["volumeMounts"]}
        assert topology.kafka.sasl.password_file == f"{mounts['kafka']}/password"


def test_no_values_change_no_setting_and_replace_no_peers_configuration(least, tmp_path):
    settings_of(least, "admission", tmp_path)
    assert load_given(tmp_path / "admission", False) == Given()
    # Admission spares this Service's namespace, so that its own pods never wait for it.
    arguments = pod_of(least, "admission")["containers"][0]["args"]
    assert any(each.startswith(f"--webhook-service={NAMESPACE}/") for each in arguments)


def test_the_roles_cover_every_kind_in_the_code(everything, least, tmp_path):
    settings = settings_of(everything, "admission", tmp_path)
    jobs = [control.definition.kind for control in job_controls(settings)]
    applied = [kind for name, kind in KINDS.items() if name not in CLUSTERS_OWN_KINDS]
    granted = rights(everything, "admission")
    assert on(jobs, "get", "list", "watch", "update", "patch", "delete") - granted == set()
    assert on(applied, "get", "create", "patch") - granted == set()
    assert on(jobs, "create", "delete") - rights(everything, "tenant-rules") == set()
    listed = [kind for name, kind in KINDS.items() if name != "ConfigMap"]
    assert on(listed, "list") - rights(least, "admission") == set()
    unlinted = on([KINDS[name] for name in ("CronJob", "Deployment", "StatefulSet")], "list")
    admin = rights(least, "admin-rules") | rights(least, "viewer-rules")
    assert on(listed, "list") - admin == unlinted

    [updated] = (
        rule["resourceNames"]
        for rule in named(least, "ClusterRole", "gangyard-admission")["rules"]
        if rule["resources"] == ["customresourcedefinitions"] and "update" in rule["verbs"]
    )
    optional = [crd.definition()["metadata"]["name"] for crd in OPTIONAL_CRDS]
    assert sorted(updated) == sorted([crd.name for crd in CRDS] + optional)


@pytest.mark.parametrize(
    ("role", "right"),
    [
        ("admission", ("get", "", "secrets")),
        ("admission", ("get", "", "configmaps")),
        ("admission", ("create", "", "pods")),
        ("admission", ("create", "", "namespaces")),
        ("admission", ("create", "", "podtemplates")),
        ("admission", ("delete", "accelerator.gke.io", "slices")),
        ("admission", ("update", "example.com", "sweeps")),
        ("topology", ("patch", "", "nodes")),
        ("topology", ("delete", "topology.volcano.sh", "hypernodes")),
        ("admin-rules", ("patch", "", "nodes")),
    ],
)
def test_an_optional_right_follows_the_values(everything, least, role, right):
    assert right in rights(everything, role) - rights(least, role)


def test_a_users_own_secrets_need_no_job(everything):
    assert not [each for each in everything if "certificates" in each["metadata"]["name"]]
    volume = {"name": "tls", "secret": {"secretName": "mine"}}
    assert volume in pod_of(everything, "placement")["volumes"]


def sources(objects, component):
    """For each port, the components and other peers that are let in. None is anyone."""

    def title(peer):
        labels = peer.get("podSelector", {}).get("matchLabels", {})
        return labels.get("app.kubernetes.io/component", peer)

    rules = named(objects, "NetworkPolicy", f"gangyard-{component}")["spec"]["ingress"]
    return {r["ports"][0]["port"]: r.get("from") and [*map(title, r["from"])] for r in rules}


def test_network_policies_keep_the_services_own_calls(everything, least):
    assert sources(least, "admission") == {7470: None, 9443: None, 9464: None}
    assert sources(least, "placement") == {7471: ["admission", "placement"], 9465: None}
    assert sources(everything, "topology") == {7472: ["admission", "placement"], 9466: [MONITORS]}
    assert sources(everything, "admission")[7470] == [CLIENTS, "admission", "dashboard"]


def test_prometheus_gets_every_alert_and_every_service(everything):
    alerts = yaml.safe_load((ROOT / "deploy" / "prometheus" / "alerts.yaml").read_text())
    assert named(everything, "PrometheusRule", "gangyard-monitoring")["spec"] == alerts
    monitor = named(everything, "ServiceMonitor", "gangyard-monitoring")
    assert monitor["metadata"]["labels"]["release"] == "prom"
    scraped = [
        each["metadata"]["name"]
        for each in everything
        if each["kind"] == "Service"
        and monitor["spec"]["selector"]["matchLabels"].items() <= each["metadata"]["labels"].items()
        and any(p["name"] == monitor["spec"]["endpoints"][0]["port"] for p in each["spec"]["ports"])
    ]
    assert scraped == ["gangyard-admission", "gangyard-placement", "gangyard-topology"]
