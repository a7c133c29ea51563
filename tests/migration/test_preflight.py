"""Preflight on a real API server, under accounts that can only read."""

import asyncio
import json
import re
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
import yaml

from gangyard.kube.client import ApiError, api_path, connect
from gangyard.kube.conditions import timestamp
from gangyard.manifests.kinds import V1BETA2
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard.runtime.clock import now_ms
from gangyard_cli.inputs import Given, load_given
from gangyard_cli.migration.preflight import blockers, session, survey
from gangyard_cli.migration.preflight.findings import Rule
from gangyard_cli.migration.preflight.snapshot import Snapshot
from gangyard_cli.migration.preflight.versions import SUPPORTED_MINORS, check_kubernetes
from tests.migration import installations
from tests.migration.installations import STOCK_VOLCANO
from tests.migration.volcano_records import (
    BATCH,
    GPU,
    VolcanoRecords,
    add_queue,
    owned_by,
    pod_spec,
    task,
)
from tests.shadow.support import add_account, add_reader
from tests.support.cluster_objects import (
    CRD_PATH,
    annotated,
    apply_status,
    condition,
    create,
    job,
    kueue,
)
from tests.support.cluster_objects import path_of as path
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]
DISK = {"volumes": [{"name": "disk", "gcePersistentDisk": {"pdName": "disk"}}]}
STOCK_KUEUE = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
health: {healthProbeBindAddress: ":8081"}
clientConnection: {qps: 300}
integrations: {frameworks: [batch/job, ray.io/rayservice]}
"""


def cluster_queue(name, flavor, **spec):
    quota = {"name": flavor, "resources": [{"name": GPU, "nominalQuota": 16}]}
    groups = [{"coveredResources": [GPU], "flavors": [quota]}]
    return kueue("ClusterQueue", name, namespaceSelector={}, resourceGroups=groups, **spec)


def add_nodes(cluster):
    for name in ("n1", "n2"):
        cluster.add_node(name, {GPU: "8"}, {"pool": "gpu"})


@pytest.fixture(scope="module")
def reader(cluster):
    """The cluster has two nodes of 8 GPUs, and a queue of each peer for them."""
    installations.add_kueue_crds(cluster)
    installations.add_volcano_crds(cluster)
    add_nodes(cluster)
    create(cluster, kueue("ResourceFlavor", "gpu", nodeLabels={"pool": "gpu"}))
    create(cluster, cluster_queue("main", "gpu"))
    create(cluster, kueue("LocalQueue", "main", clusterQueue="main"))
    # Volcano's scheduler keeps the cluster's size in the root.
    add_queue(cluster, "root", capability={GPU: "16"})
    add_queue(cluster, "default")
    return add_reader(cluster, "reader").kubeconfig


class Scene:
    """Adds to the cluster what `undo` takes away."""

    def __init__(self, cluster, reader, undo):
        self.cluster, self.reader, self.undo = cluster, reader, undo
        self.volcano = VolcanoRecords(cluster, "default")

    def add(self, body):
        created = create(self.cluster, body)
        self.undo.callback(self.remove, path(body))
        return created

    def remove(self, *paths):
        for each in paths:
            with suppress(ApiError):
                self.cluster.delete(each, gracePeriodSeconds=0)

    def workload(self, name, owner=None, running=False, count=1, metadata=(), **pod):
        pod_set = {"name": "main", "count": count, "template": {"spec": pod_spec(**pod)}}
        body = kueue("Workload", name, queueName="main", podSets=[pod_set])
        body["metadata"] |= dict(metadata) | (owned_by(owner) if owner else {})
        self.add(body)
        if running:
            apply_status(self.cluster, body, "kueue", conditions=[condition("QuotaReserved")])

    def job(self, name, running=False, count=1, **pod):
        spec = {"suspend": True, "parallelism": count, "template": {"spec": pod_spec(**pod)}}
        owner = self.add(job(name, {QUEUE_LABEL: "main"}, **spec))
        self.workload(f"job-{name}", owner, running, count, **pod)

    def install(self, install, **options):
        """The peer is stopped, so its webhooks would refuse whatever is added afterwards."""
        paths = install(self.cluster, running=False, **options)
        self.undo.callback(wait_until, self._admits_work)
        self.undo.callback(self.remove, *paths)
        return paths

    def install_kueue(self, configuration):
        paths = self.install(installations.install_kueue, configuration=configuration)
        self.kueue = next(each for each in paths if "/deployments/" in each)
        self.set_container(self.kueue, image="kueue:v0.19.2")
        return paths

    def set_container(self, deployment, **fields):
        pod = self.cluster.get(deployment)["spec"]["template"]["spec"]
        pod["containers"][0] |= fields
        self.cluster.patch(deployment, {"spec": {"template": {"spec": pod}}})

    def _admits_work(self):
        bodies = {api_path("batch/v1", "jobs", "default"): job("probe")}
        head = {"apiVersion": BATCH, "kind": "Job", "metadata": {"name": "probe"}}
        bodies[self.volcano.jobs] = head | {"spec": {"tasks": [task()]}}
        calls = (self.cluster.request("POST", f"{at}?dryRun=All", b) for at, b in bodies.items())
        return all(each.status == 201 for each in calls)

    def survey(self, settings=None, kubeconfig=None, check=survey):
        async def run():
            async with connect(kubeconfig or self.reader, 0) as kube:
                return await check(kube, settings or Given())

        return asyncio.run(run())

    def found(self, settings=None):
        return in_brief(self.survey(settings).findings)


def in_brief(findings):
    """Each as its severity, rule and objects' names."""
    return sorted((e.severity, e.rule, *(ref.name for ref in e.objects)) for e in findings)


@pytest.fixture
def scene(cluster, reader):
    with ExitStack() as undo:
        scene = Scene(cluster, reader, undo)
        for collection in (f"{scene.volcano.core}/pods", scene.volcano.groups, scene.volcano.jobs):
            undo.callback(scene.remove, collection)
        yield scene


def settings_of(tmp_path, text):
    (file := tmp_path / "config.yaml").write_text(text)
    return load_given(file, False, False)


def test_a_clean_cluster_passes_and_its_work_is_counted(scene, cli, capsys):
    scene.job("runs", running=True)
    scene.job("waits")
    held = {"labels": {QUEUE_LABEL: "main", "kueue.x-k8s.io/managed": "true"}}
    gates = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
    gated = scene.volcano.pod("gated", "", pod_spec() | gates, held)
    scene.workload("pod-gated", {"apiVersion": "v1", "kind": "Pod"} | gated)
    scene.volcano.running_job("train", ["n1", "n2"], gpus=1)
    scene.volcano.inqueue_job("inqueue")
    scene.volcano.pending_job("pending")
    scene.volcano.gang("gang", ["n1", "n1"], gpus=1)
    scene.volcano.gang("waiting-gang", ["", ""])
    scene.volcano.bare_pod("bare", "n2", gpus=1)
    scene.install_kueue(STOCK_KUEUE)

    done = cli("preflight", "--kubeconfig", scene.reader, "-o", "json")
    report = json.loads(done.out)
    assert any("kueue-mutating-webhook-configuration" in each for each in report.pop("changes"))
    assert (done.code, done.err) == (0, "")
    assert report == {
        "adopted": {"running": 4, "waiting": 4, "gated": 1},
        "findings": [],
        "notChecked": [],
        "blockers": 0,
        "warnings": 0,
    }
    assert asyncio.run(session.run(scene.reader, None, Given(), None))
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "Gangyard would adopt 4 running, 4 waiting and 1 gated jobs.",
        "",
        "0 blockers, 0 warnings",
    ]


def test_a_flavor_without_nodes_blocks_until_it_is_deferred(scene, cli):
    scene.add(flavor := kueue("ResourceFlavor", "spot", nodeLabels={"pool": "spot"}))
    scene.add(cluster_queue("spot", "spot"))
    done = cli("preflight", "--kubeconfig", scene.reader)
    assert done.code == 1
    cause, objects, fix, total = done.out.splitlines()[-4:]
    assert re.fullmatch(r"blocker: .*no node has all these labels.*\[flavor-without-nodes\]", cause)
    assert (objects, total) == ("    in: ResourceFlavor spot", "1 blocker, 0 warnings")
    assert "gangyard.dev/placement: deferred" in fix
    deferred = {"metadata": {"annotations": {"gangyard.dev/placement": "deferred"}}}
    scene.cluster.patch(path(flavor), deferred)
    assert scene.survey(check=blockers) == []


def test_without_any_node_every_flavor_with_quota_blocks(scene):
    for node in scene.cluster.list("/api/v1/nodes"):
        scene.cluster.delete(f"/api/v1/nodes/{node['metadata']['name']}")
    scene.undo.callback(add_nodes, scene.cluster)
    assert scene.found() == [("blocker", "flavor-without-nodes", "gpu")]


def test_work_with_one_problem_is_one_finding_whatever_its_kind_and_state(scene):
    scene.job("waits", **DISK)
    scene.job("runs", running=True, **DISK)
    prebuilt = {QUEUE_LABEL: "main", "kueue.x-k8s.io/prebuilt-workload-name": "made"}
    scene.workload("made", scene.add(job("prebuilt", prebuilt)), running=True)
    scene.volcano.job("vc", [task() | {"template": {"spec": pod_spec(**DISK)}}])
    scene.volcano.pod("bound", "n1", pod_spec(**DISK), {})
    for count in range(5, 12):
        scene.job(f"big-{count:02}", count=count)
    scene.volcano.gang("huge", ["", ""], gpus=9)
    big = [f"big-{count:02}" for count in range(5, 12)]
    findings = scene.survey().findings
    assert in_brief(findings) == [
        ("blocker", "unsupported-constraint", "prebuilt"),
        ("blocker", "unsupported-constraint", "waits", "bound", "vc", "job-runs"),
        ("warning", "never-starts", *big),
        ("warning", "never-starts", "huge-0"),
    ]
    [many] = (each for each in findings if len(each.objects) == len(big))
    assert list(many.lines())[1].endswith("Job default/big-09 and 2 more")


def test_features_that_only_kueue_has(scene, tmp_path):
    for name in ("used", "spare"):
        scene.add(kueue("AdmissionCheck", name, controllerName="kueue.x-k8s.io/multikueue"))
    scene.add(kueue("AdmissionCheck", "outside", controllerName="example.com/budget"))
    scene.add(annotated(kueue("ResourceFlavor", "any"), placement="deferred"))
    checks = {"admissionChecks": [{"name": "used"}, {"name": "outside"}]}
    scene.add(cluster_queue("far", "any", admissionChecksStrategy=checks))
    concurrent = {"migration": {"mode": "TryPreferredFlavors"}}
    scene.add(kueue("ClusterQueue", "racing", concurrentAdmissionPolicy=concurrent))
    stray = {"admissionChecks": [{"name": "outside", "onFlavors": ["gone"]}]}
    scene.add(kueue("ClusterQueue", "untidy", admissionChecksStrategy=stray))
    scene.workload("copy", metadata={"labels": {"kueue.x-k8s.io/multikueue-origin": "hub"}})
    scene.workload("boosted", metadata={"annotations": {"kueue.x-k8s.io/priority-boost": "9"}})
    owner = {"apiVersion": "example.com/v1", "kind": "Fit", "metadata": {"name": "a", "uid": "1"}}
    scene.workload("fit", owner)
    scene.add(
        {"apiVersion": V1BETA2, "kind": "WorkloadPriorityClass", "value": 1}
        | {"metadata": {"name": "default"}}
    )
    expected = [
        ("blocker", "invalid-field", "racing"),
        ("blocker", "unsupported-feature", "copy"),
        ("blocker", "unsupported-feature", "used"),
        ("warning", "changed-meaning", "default"),
        ("warning", "ineffective-field", "boosted"),
        ("warning", "invalid-field", "untidy"),
    ]
    assert scene.found() == sorted([*expected, ("blocker", "unsupported-integration", "fit")])
    kind = {"apiVersion": "example.com/v1", "kind": "Fit", "plural": "fits"}
    kind |= {"suspend": "spec.suspend", "podSets": [{"name": "main", "template": "spec.template"}]}
    described = {"apiVersion": "gangyard.dev/v1", "kind": "Configuration", "jobKinds": [kind]}
    assert scene.found(settings_of(tmp_path, json.dumps(described))) == expected


def test_work_whose_adoption_deserves_a_look(scene):
    scene.workload("slice", running=True, schedulingGates=[{"name": "kueue.x-k8s.io/elastic-job"}])
    scene.add(job("unseen", {QUEUE_LABEL: "main"}, managedBy="example.com/nobody"))
    gates = [{"name": "kueue.x-k8s.io/admission"}]
    scene.volcano.pod("unmarked", "", pod_spec(schedulerName="", schedulingGates=gates), {})
    labelled = {"labels": {QUEUE_LABEL: "main"}}
    scene.volcano.pod("loose", "n1", pod_spec(schedulerName=""), labelled)
    deployments = api_path("apps/v1", "deployments", "default")
    scene.undo.callback(scene.remove, deployments)
    for name, marks in (("served", {}), ("managed", {"kueue.x-k8s.io/pod-suspending-parent": "d"})):
        template = {"metadata": labelled | {"annotations": marks}, "spec": pod_spec()}
        template["spec"]["restartPolicy"] = "Always"
        spec = {"selector": {"matchLabels": labelled["labels"]}, "template": template}
        spec["replicas"] = 0
        scene.cluster.create(deployments, {"metadata": {"name": name} | labelled, "spec": spec})
    scene.volcano.gang("half", ["n2", ""])
    for name, *conditions in (
        ("unready", condition("QuotaReserved"), condition("PodsReady", "False")),
        ("old", condition("Finished") | {"lastTransitionTime": "2020-01-01T00:00:00Z"}),
        ("recent", condition("Finished") | {"lastTransitionTime": timestamp(now_ms())}),
    ):
        scene.workload(name)
        apply_status(scene.cluster, kueue("Workload", name), "kueue", conditions=conditions)
    assert scene.found() == [
        ("blocker", "unqueued-work", "unmarked"),
        ("warning", "partial-gang", "half"),
        ("warning", "partial-gang", "unready"),
        ("warning", "peer-configuration", "old"),
        ("warning", "unqueued-work", "served", "unseen", "loose"),
        ("warning", "unsupported-feature", "slice"),
    ]


def test_features_that_only_volcano_has(scene):
    cluster, volcano = scene.cluster, scene.volcano
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    for group, kind, idle in (
        ("batch.volcano.sh", "CronJob", {"spec": {"suspend": True}}),
        ("flow.volcano.sh", "JobFlow", {"status": {"state": {"phase": "Succeed"}}}),
    ):
        plural, version = f"{kind.lower()}s", {"name": "v1alpha1", "served": True, "storage": True}
        spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}}
        spec["versions"] = [version | {"schema": schema}]
        cluster.create(CRD_PATH, {"metadata": {"name": f"{plural}.{group}"}, "spec": spec})
        collection = api_path(f"{group}/v1alpha1", plural, "default")
        wait_until(lambda at=collection: cluster.find(at))
        scene.undo.callback(scene.remove, collection)
        head = {"apiVersion": f"{group}/v1alpha1", "kind": kind}
        cluster.create(collection, head | {"metadata": {"name": plural}})
        cluster.create(collection, head | {"metadata": {"name": "idle"}} | idle)
    volcano.job("ray", [task()], phase="Aborted", plugins={"ray": []})
    cluster.patch(f"{volcano.jobs}/ray/status", {"status": {"state": {"phase": "Running"}}})
    volcano.running_job("classless", ["n1"], priorityClassName="gone")
    volcano.job("edited", [task()], policies=[{"events": ["JobUpdated"], "action": "RestartJob"}])
    add_queue(cluster, "line", dequeueStrategy="fifo")
    scene.undo.callback(
        scene.remove, api_path("scheduling.volcano.sh/v1beta1", "queues", "", "line")
    )
    assert scene.found() == [
        ("blocker", "invalid-field", "ray"),
        ("blocker", "missing-reference", "classless"),
        ("blocker", "unsupported-feature", "cronjobs"),
        ("blocker", "unsupported-feature", "jobflows"),
        ("warning", "changed-meaning", "edited"),
        ("warning", "changed-meaning", "line"),
    ]


def test_kueues_configuration_applies_unless_it_is_replaced(scene, tmp_path):
    strategies = "fairSharing: {preemptionStrategies: [LessThanInitialShare]}\n"
    paths = scene.install_kueue(STOCK_KUEUE + strategies)
    name = "kueue-manager-config"
    assert scene.found() == []
    own = settings_of(tmp_path, STOCK_KUEUE)
    [lost] = scene.survey(own).findings
    assert not lost.blocks
    assert lost.cause.endswith("drops fairSharing")
    assert scene.found(settings_of(tmp_path, json.dumps(scene.cluster.get(paths[0])))) == []

    def configure(text):
        scene.cluster.patch(paths[0], {"data": {"controller_manager_config.yaml": text}})

    configure(STOCK_KUEUE + "featureGates: {TASBalancedPlacement: true}")
    assert scene.found() == [("warning", "ineffective-setting", name)]
    configure(STOCK_KUEUE + "fromTheFuture: 1")
    assert scene.found() == [("blocker", "peer-configuration", name)]
    ours = settings_of(tmp_path, "{apiVersion: gangyard.dev/v1, kind: Configuration}")
    [unread] = scene.survey(ours, check=blockers)
    assert "fromTheFuture" in unread.cause
    assert scene.found(own) == []

    scene.set_container(scene.kueue, image=f"kueue@sha256:{'a' * 64}")
    [unknown] = scene.survey(own).not_checked
    assert "older than 0.19" in unknown
    scene.set_container(scene.kueue, args=["--feature-gates=DisableWaitForPodsReady=true"])
    [endless] = scene.survey(own).findings
    assert "featureGates.DisableWaitForPodsReady" in endless.fix


def test_volcanos_plugins_flags_and_webhook(scene, tmp_path):
    cluster = scene.cluster
    scene.volcano.pod("other", "", pod_spec(schedulerName="batch"), {})
    config_map, _, scheduler, _, admission, *_ = scene.install(installations.install_volcano)
    cluster.patch(config_map, {"data": {"volcano-scheduler.conf": STOCK_VOLCANO}})
    name = "volcano-scheduler-configmap"
    assert scene.found() == []
    stock = settings_of(tmp_path, STOCK_VOLCANO)
    assert scene.found(stock) == []

    evicting = STOCK_VOLCANO.replace("backfill", "backfill, reclaim")
    cluster.patch(config_map, {"data": {"volcano-scheduler.conf": evicting}})
    [unshielded] = scene.survey().findings
    assert "conformance" in unshielded.cause

    more = "- plugins: [{name: tdm}, {name: sla}]"
    data = {"volcano-scheduler.conf": STOCK_VOLCANO + more}
    data["volcano-admission.conf"] = "resourceGroups: [{resourceGroup: cpu}]"
    cluster.patch(config_map, {"data": data})
    pod = cluster.get(scheduler)["spec"]["template"]["spec"]
    flags = ["--scheduler-name", "batch", "--default-queue=default", "--node-selector=role:train"]
    pod["containers"][0]["args"] += flags
    cluster.patch(scheduler, {"spec": {"template": {"spec": pod}}})
    cluster.patch(admission, {"spec": {"template": {"spec": {"volumes": pod["volumes"]}}}})
    scene.set_container(admission, args=["--inherit-owner-annotations=false"])
    assert scene.found(stock) == [
        ("blocker", "ineffective-setting", "volcano-scheduler"),
        ("blocker", "ineffective-setting", name),
        ("blocker", "unsupported-feature", "other"),
        ("blocker", "unsupported-feature", name),
        ("warning", "ineffective-setting", "volcano-admission"),
        ("warning", "ineffective-setting", name),
    ]


def test_old_crds_and_objects_that_nobody_can_convert(scene):
    cluster, crd = scene.cluster, f"{CRD_PATH}/cohorts.kueue.x-k8s.io"
    spec = cluster.get(crd)["spec"]
    cohorts = api_path("kueue.x-k8s.io/v1beta1", "cohorts")

    def serve(stored, *served):
        versions = [
            each | {"storage": each["name"] == stored, "served": each["name"] in served}
            for each in spec["versions"]
        ]
        cluster.patch(crd, {"spec": {"versions": versions}})

    def restore():
        serve("v1beta1", "v1beta1")
        wait_until(lambda: cluster.request("DELETE", f"{cohorts}/old").status == 200)
        serve("v1beta2", "v1beta1", "v1beta2")
        cluster.patch(f"{crd}/status", {"status": {"storedVersions": ["v1beta2"]}})
        wait_until(lambda: cluster.request("GET", api_path(V1BETA2, "cohorts")).status == 200)

    serve("v1beta1", "v1beta1")
    old = kueue("Cohort", "old", "kueue.x-k8s.io/v1beta1")
    wait_until(lambda: cluster.request("POST", cohorts, old).status == 201)
    scene.undo.callback(restore)
    assert scene.found() == [("blocker", "old-crd", "cohorts.kueue.x-k8s.io")]
    serve("v1beta2", "v1beta1", "v1beta2")
    wait_until(lambda: cluster.request("GET", f"{api_path(V1BETA2, 'cohorts')}/old").status == 500)
    stored, unread = scene.survey().findings
    assert (stored.rule, stored.blocks, unread.blocks) == ("stored-version", False, False)
    assert "reading Cohort failed" in unread.cause
    for error, blocks in ((unread.cause, False), ("etcdserver: request timed out", True)):
        [gap] = Snapshot(None, {}, frozenset(), failed={"Workload": error}).gaps()
        assert gap.blocks == blocks


def test_it_says_what_the_account_may_not_see(scene, capsys):
    rules = [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list"]}]
    narrow = add_account(scene.cluster, "narrow", rules).kubeconfig
    assert not asyncio.run(session.run(narrow, None, Given(), "json"))
    report = json.loads(capsys.readouterr().out)
    [finding] = report["findings"]
    assert (finding["severity"], finding["rule"]) == ("blocker", "unlisted-kind")
    unseen = set(re.findall(r"\w+", finding["cause"]))
    assert unseen >= {"Workload", "Pod", "Deployment", "ConfigMap", "CustomResourceDefinition"}
    assert unseen.isdisjoint({"Node", "RayJob"})  # Ray is not installed.
    assert report["changes"] is None
    assert any("what a takeover would change" in each for each in report["notChecked"])


def test_the_version_of_kubernetes():
    def severities(minor, suffix=""):
        version = {"gitVersion": f"v1.{minor}.4{suffix}"}
        return [each.severity for each in check_kubernetes(version)]

    oldest, newest = SUPPORTED_MINORS[0], SUPPORTED_MINORS[-1]
    assert severities(oldest) == severities(newest, "-gke.1036000") == []
    assert (severities(oldest - 1, "+k3s1"), severities(newest + 1)) == (["blocker"], ["warning"])
    chart = yaml.safe_load((ROOT / "deploy/helm/gangyard/Chart.yaml").read_text())
    assert chart["kubeVersion"] == f">=1.{oldest}.0-0"


def test_every_rule_is_documented():
    page = (ROOT / "docs/preflight.md").read_text()
    assert [rule for rule in Rule if f"| `{rule}` |" not in page] == []
