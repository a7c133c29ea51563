"""What users see while the webhook is up."""

import json

import pytest
import yaml

from gangyard.kube.client import ApiError
from gangyard.kube.labels import RESERVATION_ANNOTATION, ROUTE_LABEL
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA1, V1BETA2
from gangyard.manifests.metadata import QUEUE_LABEL
from tests.support.cluster_objects import (
    POD_SPEC,
    apply_status,
    collection_of,
    condition,
    create,
    job,
    kueue,
    path_of,
    pod,
)
from tests.support.waiting import wait_until

QUEUED = {QUEUE_LABEL: "team"}
RACK, HOST = {"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}


@pytest.fixture(scope="module", autouse=True)
def _serving(cluster, webhook):
    for name in ("managed", "managed-with-default"):
        cluster.add_namespace(name, {"gangyard.dev/managed": "true"})
    cluster.add_namespace("unmanaged-with-default")
    with webhook():
        yield


def hold(body):
    """A Job's queue, whether it is suspended, and the route of its pods."""
    pod_labels = body["spec"]["template"]["metadata"]["labels"]
    queue = body["metadata"].get("labels", {}).get(QUEUE_LABEL)
    return queue, body["spec"]["suspend"], pod_labels.get(ROUTE_LABEL)


def relabel(cluster, body, queue, **spec):
    patch = {"metadata": {"labels": {QUEUE_LABEL: queue}}, "spec": spec}
    return cluster.patch(path_of(body), patch)


def groups(*covered, **quota):
    flavors = [{"name": "a", "resources": [{"name": "cpu", "nominalQuota": 4} | quota]}]
    return [{"coveredResources": list(covered), "flavors": flavors}]


@pytest.mark.parametrize(
    ("namespace", "labels", "expected"),
    [
        ("default", QUEUED, ("team", True, "bind")),
        ("managed-with-default", QUEUED, ("team", True, "bind")),
        ("managed-with-default", {}, ("default", True, "bind")),
        ("managed", {}, (None, False, None)),
        ("unmanaged-with-default", {}, (None, False, None)),
    ],
)
def test_which_jobs_are_held(cluster, namespace, labels, expected):
    body = job("", labels, namespace) | {"metadata": {"generateName": "job-", "labels": labels}}
    result = cluster.kubectl("create", "-f-", "-ojson", "-n", namespace, stdin=body)
    assert hold(json.loads(result.stdout)) == expected
    assert not result.stderr


def test_a_default_queue_opts_its_namespace_in_while_it_exists(cluster):
    cluster.add_namespace("new-with-default")
    body = job("plain", {}, "new-with-default")

    def would_be():
        return hold(cluster.create(f"{collection_of(body)}?dryRun=All", body))

    assert would_be() == (None, False, None)
    queue = kueue("LocalQueue", "default", clusterQueue="research")
    queue["metadata"]["namespace"] = "new-with-default"
    create(cluster, queue)
    wait_until(lambda: would_be() == ("default", True, "bind"))
    cluster.delete(path_of(queue))
    wait_until(lambda: would_be() == (None, False, None))


def test_a_copy_of_a_running_job_keeps_only_the_users_marks(cluster):
    marks = {
        "labels": {ROUTE_LABEL: "other", "role": "worker"},
        "annotations": {RESERVATION_ANNOTATION: "uid/1", "note": "mine"},
    }
    body = job("copy", QUEUED, suspend=False, template={"metadata": marks, "spec": POD_SPEC})
    created = create(cluster, body | {"status": {"startTime": "2030-01-01T00:00:00Z"}})
    assert hold(created) == ("team", True, "bind")
    assert created["spec"]["template"]["metadata"]["labels"]["role"] == "worker"
    assert created["spec"]["template"]["metadata"]["annotations"] == {"note": "mine"}


def test_pods_of_a_job_that_a_user_unsuspends_come_to_our_scheduler(cluster):
    cluster.patch(path_of(create(cluster, job("eager", QUEUED))), {"spec": {"suspend": False}})
    pods = wait_until(lambda: cluster.list("/api/v1/pods?labelSelector=job-name=eager"))
    assert pods[0]["spec"]["schedulerName"] == "gangyard"


@pytest.mark.parametrize(
    ("route", "scheduler"), [("bind", "gangyard"), ("other", "default-scheduler")]
)
def test_pod_routes(cluster, route, scheduler):
    assert create(cluster, pod(route, {ROUTE_LABEL: route}))["spec"]["schedulerName"] == scheduler


@pytest.mark.parametrize(
    ("labels", "annotations", "message"),
    [
        ({QUEUE_LABEL: ""}, {}, f"metadata.labels[{QUEUE_LABEL}]: is empty"),
        ({QUEUE_LABEL: "Team_A"}, {}, f"metadata.labels[{QUEUE_LABEL}]: 'Team_A'"),
        ({f"{KUEUE_GROUP}/max-exec-time-seconds": "soon"}, {}, "max-exec-time-seconds]: "),
        ({}, {f"{KUEUE_GROUP}/job-min-parallelism": "9"}, "job-min-parallelism]: 9 is more"),
    ],
)
def test_a_job_that_cant_be_translated_is_refused(cluster, labels, annotations, message):
    body = job("bad", QUEUED | labels)
    body["metadata"]["annotations"] = annotations
    assert message in cluster.kubectl("create", "-f-", stdin=body, check=False).stderr
    assert cluster.find(path_of(body)) is None


def test_an_unknown_priority_class_is_left_to_the_controller(cluster):
    template = {"spec": POD_SPEC | {"priorityClassName": "unknown"}}
    labels = QUEUED | {f"{KUEUE_GROUP}/priority-class": "unknown"}
    assert hold(create(cluster, job("classy", labels, template=template)))[1]


def test_what_we_cant_honour_is_a_warning(cluster):
    template = {"spec": POD_SPEC | {"nodeName": "chosen"}}
    result = cluster.kubectl("create", "-f-", stdin=job("pinned", QUEUED, template=template))
    assert "Warning: spec.template.spec.nodeName: Gangyard can't honour" in result.stderr


@pytest.mark.parametrize(("before", "after"), [(None, "team"), ("team", "other"), ("team", None)])
def test_the_queue_changes_only_while_the_job_is_suspended(cluster, before, after):
    labels = {QUEUE_LABEL: before} if before else {}
    waiting = create(cluster, job(f"waiting-{before}-{after}".lower(), labels, suspend=True))
    running = create(cluster, job(f"running-{before}-{after}".lower(), labels))
    cluster.patch(path_of(running), {"spec": {"suspend": False}})
    for body, spec in ((running, {}), (running, {"suspend": True}), (waiting, {"suspend": False})):
        with pytest.raises(ApiError, match=r"queue-name\]: .* only while the Job is suspended"):
            relabel(cluster, body, after, **spec)
    assert hold(relabel(cluster, waiting, after)) == (after, True, after and "bind")


def test_a_job_that_has_run_leaves_its_queue_once_its_pods_can_be_rerouted(cluster):
    body = create(cluster, job("has-run", QUEUED))
    status = f"{path_of(body)}/status"
    cluster.patch(status, {"status": {"startTime": "2030-01-01T00:00:00Z"}})
    assert hold(relabel(cluster, body, "other")) == ("other", True, "bind")
    with pytest.raises(ApiError, match=r"status\.startTime"):
        relabel(cluster, body, None)
    cluster.patch(status, {"status": {"startTime": None}})
    assert hold(relabel(cluster, body, None)) == (None, True, None)


def test_dropping_the_label_does_not_escape_a_default_queue(cluster):
    body = create(cluster, job("escaping", QUEUED, "managed-with-default"))
    assert hold(relabel(cluster, body, None)) == ("default", True, "bind")


@pytest.mark.parametrize("version", [V1BETA1, V1BETA2])
@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("ClusterQueue", {"resourceGroups": groups("cpu", borrowingLimit=1)}, "].borrowingLimit"),
        ("Cohort", {"resourceGroups": groups("memory")}, "spec.resourceGroups[0].flavors[0]"),
        ("LocalQueue", {}, "spec.clusterQueue"),
        ("ResourceFlavor", {"topologyName": "network"}, "spec.topologyName"),
        ("Topology", {"levels": [HOST, RACK]}, "spec.levels[0]"),
    ],
)
def test_a_broken_rule_is_refused_with_its_field(cluster, version, kind, spec, field):
    with pytest.raises(ApiError, match="denied the request") as refusal:
        create(cluster, kueue(kind, "bad", version, **spec))
    assert field in str(refusal.value)


def test_a_queue_is_checked_on_update_and_warned_about(cluster):
    queue = kueue("ClusterQueue", "edited", cohortName="c", resourceGroups=groups("cpu"))
    assert "namespaceSelector" in cluster.kubectl("apply", "-f-", stdin=queue).stderr
    with pytest.raises(ApiError, match="lendingLimit"):
        cluster.patch(path_of(queue), {"spec": {"resourceGroups": groups("cpu", lendingLimit=5)}})


@pytest.mark.parametrize(
    ("kind", "spec", "allowed", "refused"),
    [
        ("LocalQueue", {"clusterQueue": "a"}, {"stopPolicy": "Hold"}, {"clusterQueue": "b"}),
        (
            "ResourceFlavor",
            {"nodeLabels": {"a": "b"}},
            {"topologyName": "network"},
            {"topologyName": None},
        ),
        ("Topology", {"levels": [HOST]}, {"levels": [RACK, HOST]}, {"levels": [RACK]}),
        (
            "ClusterQueue",
            {},
            {"stopPolicy": "Hold"},
            {"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}},
        ),
    ],
)
def test_immutable_fields(cluster, kind, spec, allowed, refused):
    path = path_of(create(cluster, kueue(kind, "fixed", **spec)))
    cluster.patch(path, {"spec": allowed})
    with pytest.raises(ApiError, match=rf"spec\.{next(iter(refused))}: can.* be changed"):
        cluster.patch(path, {"spec": refused})


def test_a_cluster_queue_in_both_versions(cluster):
    spec = {
        "cohort": "research",
        "admissionChecks": ["budget"],
        "flavorFungibility": {"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
        "resourceGroups": groups("cpu", borrowingLimit=2),
    }
    queue = kueue("ClusterQueue", "both", V1BETA1, **spec)
    for _ in range(2):
        cluster.kubectl("apply", "-f-", stdin=queue)
    new = cluster.get(path_of(queue, V1BETA2))["spec"]
    assert new["cohortName"] == "research"
    assert new["admissionChecksStrategy"] == {"admissionChecks": [{"name": "budget"}]}
    assert set(new["flavorFungibility"].values()) == {"MayStopSearch"}
    assert new["resourceGroups"] == spec["resourceGroups"]
    new["cohort"] = new.pop("cohortName")
    assert cluster.get(path_of(queue))["spec"] == new
    assert "research" in cluster.kubectl("get", f"clusterqueues.v1beta1.{KUEUE_GROUP}").stdout


def test_a_local_queues_usage_in_both_versions(cluster):
    queue = create(cluster, kueue("LocalQueue", "both", clusterQueue="research"))
    usage = [{"name": "a", "resources": [{"name": "cpu", "total": "2"}]}]
    apply_status(cluster, queue, "controller", flavorsUsage=usage)
    assert cluster.get(path_of(queue, V1BETA1))["status"] == {"flavorUsage": usage}


def test_a_v1beta1_client_creates_a_workload_reads_its_nodes_and_finishes_it(cluster):
    spec = {
        "podSets": [{"name": "main", "count": 4, "template": {"spec": POD_SPEC}}],
        "priority": 5,
        "priorityClassName": "high",
        "priorityClassSource": f"{KUEUE_GROUP}/workloadpriorityclass",
    }
    old_path = path_of(create(cluster, kueue("Workload", "both", V1BETA1, **spec)))
    new = cluster.get(old_path.replace(V1BETA1, V1BETA2))
    class_ref = {"group": KUEUE_GROUP, "kind": "WorkloadPriorityClass", "name": "high"}
    assert new["spec"]["priorityClassRef"] == class_ref

    def admission(**nodes):
        assignment = {"name": "main", "topologyAssignment": {"levels": ["host"], **nodes}}
        return {"clusterQueue": "research", "podSetAssignments": [assignment]}

    hosts = {"individual": {"prefix": "node-", "roots": ["1", "2"]}}
    packed = {"domainCount": 2, "valuesPerLevel": [hosts], "podCounts": {"universal": 2}}
    status = {"admission": admission(slices=[packed]), "accumulatedPastExecutionTimeSeconds": 7}
    apply_status(cluster, new, "kueue-admission", **status)
    old = cluster.get(old_path)
    assert old["spec"] == spec | {"active": True}
    assert old["status"] == {
        "admission": admission(domains=[{"values": [f"node-{n}"], "count": 2} for n in (1, 2)]),
        "accumulatedPastExexcutionTimeSeconds": 7,
    }

    old["status"]["conditions"] = [condition("Finished")]
    assert cluster.call("PUT", f"{old_path}/status", old)["status"] == old["status"]
    assert cluster.get(path_of(new))["status"]["accumulatedPastExecutionTimeSeconds"] == 7


@pytest.mark.shared
def test_users_queue_manifests_and_jobs(cluster, shared):
    refused = {}
    accepted = 0
    for file in [*shared.glob("manifests/kueue/*.yaml"), *shared.glob("manifests/guides/*.yaml")]:
        for body in filter(None, yaml.safe_load_all(file.read_text())):
            if not (body["apiVersion"].startswith(KUEUE_GROUP) or body["kind"] == "Job"):
                continue
            if body["apiVersion"].startswith("batch.volcano.sh"):
                continue
            body["metadata"].pop("namespace", None)
            result = cluster.kubectl("create", "-f-", "-ojson", stdin=body, check=False)
            if result.returncode:
                refused[file.name] = result.stderr
                continue
            accepted += 1
            created = json.loads(result.stdout)
            assert body["kind"] != "Job" or hold(created)[1:] == (True, "bind")
            cluster.delete(path_of(created))
    assert accepted > 30
    causes = {
        "broken-comment-without-space.yaml": "nominalQuota",
        "two-resource-groups.yaml": "borrowingLimit",
    }
    assert refused.keys() == causes.keys(), refused
    assert all(cause in refused[name] for name, cause in causes.items()), refused
