import asyncio
import copy
import re
from pathlib import Path

import pytest
import yaml

from gangyard.errors import NewerFormatError, PreconditionError
from gangyard.kube.client import JSON_PATCH, ApiError, connect
from gangyard.kube.crds import install_crds, install_hypernode_crd, require_crds
from gangyard.kube.stamps import REVISION_ANNOTATION
from gangyard.manifests.kinds import V1BETA1, V1BETA2
from gangyard.model.reports import UsageHistory
from gangyard.revision import REVISION
from gangyard.runtime.server import serving
from gangyard_admission.shell.kubernetes.queues.namespace_history import NamespaceHistories
from gangyard_admission.shell.webhook.registration import MUTATING, VALIDATING, configuration_path
from gangyard_topology.shell.service import TopologyService
from tests.admission.kubernetes.support import RECORD, start
from tests.support.cluster_objects import (
    CRD_PATH,
    POD_SPEC,
    apply_status,
    collection_of,
    condition,
    create,
    kueue,
    path_of,
)
from tests.support.waiting import wait_until

EVERY_FIELD = yaml.safe_load(Path(__file__).with_name("every_field.yaml").read_text())
HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
POD_SET = {"template": {"spec": POD_SPEC}}
ADMISSION = {"clusterQueue": "research", "podSetAssignments": [{"name": "main", "count": 1}]}


def run(cluster, step, *arguments):
    async def connected():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            await step(kube, *arguments)

    asyncio.run(connected())


@pytest.fixture(scope="module", autouse=True)
def _installed(cluster):
    run(cluster, install_crds, None)


def quota(**fields):
    flavors = [{"name": "a", "resources": [{"name": "cpu", "nominalQuota": 1} | fields]}]
    return {"resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}]}


def table(cluster, *arguments):
    head, row = cluster.kubectl("get", *arguments).stdout.splitlines()
    columns = re.finditer(r"\S+(?: \S+)*(?: +|$)", head)
    cells = {c[0].strip(): row[c.start() : c.end() if c[0][-1] == " " else None] for c in columns}
    assert cells.pop("AGE").strip()
    return {name: cell.strip() for name, cell in cells.items()}


@pytest.mark.parametrize("fields", EVERY_FIELD, ids=lambda fields: fields["kind"])
def test_every_field_is_kept(cluster, fields):
    body = {"apiVersion": V1BETA2, "metadata": {"name": "full"}} | fields
    create(cluster, body)
    if "status" in body:
        apply_status(cluster, body, "controller", **body["status"])
    stored = cluster.get(path_of(body))
    assert stored | {"metadata": body["metadata"]} == body


@pytest.mark.parametrize(
    ("kind", "given", "added"),
    [
        (
            "ClusterQueue",
            {},
            {
                "queueingStrategy": "BestEffortFIFO",
                "stopPolicy": "None",
                "flavorFungibility": {
                    "whenCanBorrow": "MayStopSearch",
                    "whenCanPreempt": "TryNextFlavor",
                },
                "preemption": {
                    "withinClusterQueue": "Never",
                    "reclaimWithinCohort": "Never",
                    "borrowWithinCohort": {"policy": "Never"},
                },
            },
        ),
        ("LocalQueue", {"fairSharing": {}}, {"fairSharing": {"weight": 1}, "stopPolicy": "None"}),
        (
            "Workload",
            {"podSets": [POD_SET]},
            {"active": True, "podSets": [POD_SET | {"name": "main", "count": 1}]},
        ),
        (
            "ProvisioningRequestConfig",
            {"provisioningClassName": "queued"},
            {
                "retryStrategy": {
                    "backoffLimitCount": 3,
                    "backoffBaseSeconds": 60,
                    "backoffMaxSeconds": 1800,
                }
            },
        ),
    ],
)
def test_defaults(cluster, kind, given, added):
    assert create(cluster, kueue(kind, "defaults", **given))["spec"] == given | added


@pytest.mark.parametrize(
    ("kind", "spec", "field"),
    [
        ("ClusterQueue", quota(nominalQuota="50# GPUs"), "resources[0].nominalQuota"),
        ("ClusterQueue", quota(nominalQuota="8GB"), "resources[0].nominalQuota"),
        ("ClusterQueue", quota(nominalQuota=-1), "resources[0].nominalQuota"),
        ("ClusterQueue", quota(nominalQuota=True), "resources[0].nominalQuota"),
        ("ClusterQueue", quota(nominalQuota=None), "resources[0].nominalQuota"),
        ("Cohort", quota(lendingLimit="-1Gi"), "resources[0].lendingLimit"),
        ("ClusterQueue", {"queueingStrategy": "FIFO"}, "spec.queueingStrategy"),
        ("ClusterQueue", {"cohort": "old-spelling"}, "spec.cohort"),
        ("ClusterQueue", {"preemption": {"withinClusterQueue": "Any"}}, "withinClusterQueue"),
        ("LocalQueue", {"clusterQueue": "Team A"}, "spec.clusterQueue"),
        ("ResourceFlavor", {"nodeLabels": {"spot": True}}, "spec.nodeLabels.spot"),
        ("ResourceFlavor", {"nodeTaints": [{"key": "a", "effect": "No"}]}, "nodeTaints[0].effect"),
        ("Topology", {"levels": []}, "spec.levels"),
        ("Topology", {"levels": [{"nodeLabel": "a b"}]}, "spec.levels[0].nodeLabel"),
        ("AdmissionCheck", {}, "spec.controllerName"),
        ("Workload", {}, "spec.podSets"),
        ("Workload", {"podSets": [POD_SET | {"count": -1}]}, "spec.podSets[0].count"),
        ("Workload", {"podSets": [POD_SET, POD_SET]}, "spec.podSets[1]"),
        ("Workload", {"podSets": [POD_SET], "priority": 2**31}, "spec.priority"),
    ],
)
def test_bad_value_is_refused_with_its_field(cluster, kind, spec, field):
    result = cluster.kubectl("create", "-f-", stdin=kueue(kind, "bad", **spec), check=False)
    assert result.returncode
    assert field in result.stderr


def test_managers_share_a_workloads_status(cluster):
    workload = create(cluster, kueue("Workload", "shared", podSets=[POD_SET]))
    check = {"state": "Ready", "message": "", "lastTransitionTime": "2030-01-01T00:00:00Z"}
    for manager, name in (("checker", "a"), ("owner", "b")):
        apply_status(
            cluster,
            workload,
            manager,
            conditions=[condition(manager)],
            admissionChecks=[check | {"name": name}],
            reclaimablePods=[{"name": name, "count": 1}],
        )
    reserved, released = condition("QuotaReserved"), condition("QuotaReserved", "False")
    admitted = apply_status(
        cluster, workload, "kueue-admission", admission=ADMISSION, conditions=[reserved]
    )
    assert admitted["status"]["admission"] == ADMISSION

    assert apply_status(cluster, workload, "kueue-admission", conditions=[released])["status"] == {
        "conditions": [condition("checker"), condition("owner"), released],
        "admissionChecks": [check | {"name": "a"}, check | {"name": "b"}],
        "reclaimablePods": [{"name": "a", "count": 1}, {"name": "b", "count": 1}],
    }


def test_a_condition_keeps_its_manager_under_kueues_schema_and_back(cluster):
    """Ours gives a condition one manager, and Kueue's gives one to each of its fields."""
    crd = f"{CRD_PATH}/workloads.kueue.x-k8s.io"
    status = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties"
    workload, probe = (create(cluster, kueue("Workload", n, podSets=[POD_SET])) for n in "wp")

    def set_ownership(kind):
        path = f"{status}/conditions/items/x-kubernetes-map-type"
        cluster.patch(crd, [{"op": "replace", "path": path, "value": kind}], JSON_PATCH)

        def is_in_force():
            apply_status(cluster, probe, "probe", conditions=[])
            written = apply_status(cluster, probe, "probe", conditions=[condition("Probed")])
            return ("f:reason" in str(written["metadata"]["managedFields"])) == (kind == "granular")

        wait_until(is_in_force)

    reserved, released = condition("QuotaReserved"), condition("QuotaReserved", "False")
    apply_status(cluster, workload, "owner", conditions=[condition("PodsReady")])
    for kind in ("granular", "atomic"):
        held = [reserved, condition(RECORD)]
        apply_status(cluster, workload, "kueue-admission", admission=ADMISSION, conditions=held)
        set_ownership(kind)
        after = apply_status(cluster, workload, "kueue-admission", conditions=[released])
        assert after["status"] == {"conditions": [condition("PodsReady"), released]}


def test_cluster_queue_columns(cluster):
    queue = create(cluster, kueue("ClusterQueue", "shown", cohortName="research"))
    counts = {"pendingWorkloads": 4, "admittedWorkloads": 2}
    apply_status(cluster, queue, "controller", conditions=[condition("Active")], **counts)
    assert table(cluster, "cq", "shown") == {
        "NAME": "shown",
        "COHORT": "research",
        "STRATEGY": "BestEffortFIFO",
        "ACTIVE": "True",
        "PENDING": "4",
        "ADMITTED": "2",
    }


def test_workload_columns_and_selection_by_cluster_queue(cluster):
    workload = create(cluster, kueue("Workload", "shown", queueName="team", podSets=[POD_SET]))
    conditions = [
        condition("QuotaReserved", reason="QuotaReserved", message="Quota is reserved."),
        condition("Admitted"),
    ]
    admission = ADMISSION | {"clusterQueue": "only"}
    apply_status(cluster, workload, "controller", admission=admission, conditions=conditions)
    selection = ("kwl", "--field-selector=status.admission.clusterQueue=only")
    columns = {
        "NAME": "shown",
        "QUEUE": "team",
        "RESERVED IN": "only",
        "ADMITTED": "True",
        "FINISHED": "",
        "REASON": "QuotaReserved",
    }
    assert table(cluster, *selection) == columns
    assert table(cluster, *selection, "-owide") == columns | {"MESSAGE": "Quota is reserved."}

    conditions.append(condition("Finished", reason="Cancelled", message="No longer needed."))
    apply_status(cluster, workload, "controller", admission=admission, conditions=conditions)
    ending = {"FINISHED": "True", "REASON": "Cancelled", "MESSAGE": "No longer needed."}
    assert table(cluster, *selection, "-owide") == columns | ending


def test_without_a_webhook_v1beta1_is_served_only_where_it_is_the_same(cluster):
    flavor = create(cluster, kueue("ResourceFlavor", "old", V1BETA1, nodeLabels={"a": "b"}))
    assert cluster.get(path_of(flavor, V1BETA2))["spec"] == flavor["spec"]
    queue = kueue("ClusterQueue", "old", V1BETA1, cohort="would-be-lost")
    with pytest.raises(ApiError) as refusal:
        cluster.create(collection_of(queue), queue)
    assert refusal.value.status == 404


def test_our_crd_is_upgraded_and_keeps_its_objects(cluster):
    path = f"{CRD_PATH}/cohorts.kueue.x-k8s.io"
    cohort = create(cluster, kueue("Cohort", "kept", parentName="company"))
    current = cluster.get(path)["spec"]
    earlier = [{"op": "remove", "path": "/spec/versions/0/additionalPrinterColumns"}]
    assert cluster.patch(path, earlier, JSON_PATCH)["spec"] != current
    run(cluster, install_crds, None)
    assert cluster.get(path)["spec"] == current
    assert cluster.get(path_of(cohort)) == cohort


def test_a_schema_applied_over_ours_is_not_ours(cluster):
    path = f"{CRD_PATH}/admissionchecks.kueue.x-k8s.io"
    ours = cluster.get(path)["spec"]["versions"]
    wide = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    theirs = [version | {"schema": wide} for version in ours]
    try:
        cluster.patch(path, {"spec": {"versions": theirs}})
        run(cluster, install_crds, None)
        assert cluster.get(path)["spec"]["versions"] == theirs
    finally:
        cluster.patch(path, {"spec": {"versions": ours}})


def test_a_missing_crd_is_named_and_then_installed(cluster):
    cluster.kubectl("delete", "crd", "topologies.kueue.x-k8s.io")
    with pytest.raises(PreconditionError, match=r"CRDs topologies\.kueue\.x-k8s\.io: .*--install"):
        run(cluster, require_crds)
    run(cluster, install_crds, None)
    run(cluster, require_crds)


def hypernode(name, *selectors, **spec):
    members = [{"type": "Node", "selector": selector} for selector in selectors]
    spec = {"tier": 1, "members": members} | spec
    head = {"apiVersion": "topology.volcano.sh/v1alpha1", "kind": "HyperNode"}
    return head | {"metadata": {"name": name}, "spec": spec}


def test_a_hypernode_keeps_its_fields_and_shows_its_problem(cluster):
    expression = {"key": "zone", "operator": "In", "values": ["a"]}
    labels = {"matchLabels": {"rack": "1"}, "matchExpressions": [expression]}
    selectors = {"exactMatch": {"name": "a"}}, {"regexMatch": {"pattern": "^b"}}
    body = hypernode("shown", *selectors, {"labelMatch": labels}, tierName="rack")
    assert cluster.create(HYPERNODES, body)["spec"] == body["spec"]
    problem = condition("gangyard.dev/Problem", message="No node a.")
    status = {"nodeCount": 3, "conditions": [problem]}
    cluster.patch(f"{HYPERNODES}/shown/status", {"status": status})
    assert table(cluster, "hn", "shown", "-owide") == {
        "NAME": "shown",
        "TIER": "1",
        "TIERNAME": "rack",
        "NODECOUNT": "3",
        "PROBLEM": "True",
        "MESSAGE": "No node a.",
    }


@pytest.mark.parametrize(
    ("body", "field"),
    [
        (hypernode("bad"), "spec.members"),
        (hypernode("bad", {}), "selector"),
        (hypernode("bad", {"exactMatch": {"name": "a"}, "labelMatch": {}}), "selector"),
        (hypernode("bad", {"exactMatch": {"name": "Rack 1"}}), "exactMatch.name"),
        (hypernode("bad", {"exactMatch": {"name": "a"}}, tier=-1), "spec.tier"),
    ],
)
def test_a_hypernode_that_volcano_would_refuse_is_refused(cluster, body, field):
    with pytest.raises(ApiError, match=field):
        cluster.create(HYPERNODES, body)


def test_our_hypernode_crd_is_upgraded_and_volcanos_is_left_alone(cluster):
    path = f"{CRD_PATH}/hypernodes.topology.volcano.sh"
    ours = cluster.get(path)["spec"]["versions"]
    cluster.patch(path, {"spec": {"versions": [ours[0] | {"additionalPrinterColumns": []}]}})
    run(cluster, install_hypernode_crd)
    assert cluster.get(path)["spec"]["versions"] == ours

    wide = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    try:
        theirs = cluster.patch(path, {"spec": {"versions": [ours[0] | {"schema": wide}]}})
        run(cluster, install_crds, None)
        assert cluster.get(path)["spec"] == theirs["spec"]
    finally:
        cluster.patch(path, {"spec": {"versions": ours}})


def stamp(cluster, path, revision):
    return cluster.patch(path, {"metadata": {"annotations": {REVISION_ANNOTATION: str(revision)}}})


def spec_fields(version):
    return version["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]


def test_an_install_drops_no_stored_field_or_version(cluster):
    path = f"{CRD_PATH}/hypernodes.topology.volcano.sh"
    (ours,) = cluster.get(path)["spec"]["versions"]
    wider = copy.deepcopy(ours) | {"additionalPrinterColumns": [], "storage": False}
    spec_fields(wider)["members"]["items"]["properties"]["cooling"] = {"type": "string"}
    cluster.patch(path, {"spec": {"versions": [wider, wider | {"name": "v1", "storage": True}]}})
    stamp(cluster, path, REVISION - 1)
    body = hypernode("cooled", {"exactMatch": {"name": "a"}})
    body["spec"]["members"][0]["cooling"] = "water"
    wait_until(
        lambda: (
            cluster.apply(f"{HYPERNODES}/cooled", body, "test")["spec"] == body["spec"]
            if serves_v1(cluster)
            else None
        )
    )

    run(cluster, install_hypernode_crd)
    upgraded = cluster.get(path)
    first, second = upgraded["spec"]["versions"]
    assert first["additionalPrinterColumns"] == ours["additionalPrinterColumns"]
    assert (first["storage"], first["schema"], second["name"]) == (True, wider["schema"], "v1")
    assert upgraded["metadata"]["annotations"][REVISION_ANNOTATION] == str(REVISION)
    assert cluster.get(f"{HYPERNODES}/cooled")["spec"] == body["spec"]
    run(cluster, install_hypernode_crd)
    assert cluster.get(path)["metadata"]["generation"] == upgraded["metadata"]["generation"]


def serves_v1(cluster):
    return cluster.find("/apis/topology.volcano.sh/v1/hypernodes")


def test_objects_stored_in_a_later_version_are_refused(cluster):
    name = "provisioningrequestconfigs.kueue.x-k8s.io"
    versions = cluster.get(f"{CRD_PATH}/{name}")["spec"]["versions"]
    later = [versions[0] | {"name": "v1"}, *(each | {"storage": False} for each in versions)]
    before = cluster.patch(f"{CRD_PATH}/{name}", {"spec": {"versions": later}})
    with pytest.raises(PreconditionError, match=r"stored as v1, .* run the newer release"):
        run(cluster, install_crds, None)
    assert cluster.get(f"{CRD_PATH}/{name}")["spec"] == before["spec"]
    cluster.kubectl("delete", "crd", name)
    run(cluster, install_crds, None)


CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps"


async def test_newer_closures_stop_the_topology_service(cluster):
    data = {"closures.json": '{"version": 2}'}
    before = cluster.create(CONFIG_MAPS, {"metadata": {"name": "gangyard-closures"}, "data": data})
    async with connect(cluster.kubeconfig, qps=0) as kube:
        with pytest.raises(NewerFormatError, match="gangyard-closures have format 2"):
            async with serving("127.0.0.1:0", [TopologyService.kubernetes(kube)]):
                pass
    assert cluster.get(f"{CONFIG_MAPS}/gangyard-closures") == before
    cluster.delete(f"{CONFIG_MAPS}/gangyard-closures")


async def test_a_newer_history_of_usage_is_not_replaced(cluster):
    path = f"{CONFIG_MAPS}/gangyard-usage"
    body = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"usage-v2.json": "{}"}}
    before = cluster.apply(path, body | {"metadata": {"name": "gangyard-usage"}}, "gangyard")
    async with connect(cluster.kubeconfig, qps=0) as kube:
        histories = NamespaceHistories(kube, None)
        await histories.restore()
        histories.changed({("team", "/research"): UsageHistory({"cpu": 1.0}, 1)})
        await asyncio.wait_for(histories.run(), 30)
    assert cluster.get(path) == before


def test_a_rollback_keeps_what_the_newer_release_installed_and_recorded(cluster):
    """It comes last, since it leaves conversion pointed at a process that has gone."""
    paths = [configuration_path(kind) for kind in (MUTATING, VALIDATING)]
    with start(cluster) as first:
        assert first.address
    for path in paths:
        installed = cluster.get(path)
        assert installed["metadata"]["annotations"][REVISION_ANNOTATION] == str(REVISION)
        rule = {"apiGroups": ["next.example.com"], "resources": ["runs"], "apiVersions": ["v1"]}
        installed["webhooks"][0]["rules"].append(rule | {"operations": ["CREATE"]})
        cluster.patch(path, {"webhooks": installed["webhooks"]})
    rules = [stamp(cluster, path, REVISION + 1)["webhooks"][0]["rules"] for path in paths]
    crd = f"{CRD_PATH}/clusterqueues.kueue.x-k8s.io"
    versions = cluster.get(crd)["spec"]["versions"]
    spec_fields(versions[0])["queueingStrategy"]["enum"].append("Lottery")
    cluster.patch(crd, {"spec": {"versions": versions}})
    stamp(cluster, crd, REVISION + 1)
    workload = create(cluster, kueue("Workload", "newer", queueName="team", podSets=[POD_SET]))
    record = condition(RECORD, reason="V2", message="not for us to read")
    workload = apply_status(cluster, workload, "gangyard", conditions=[record])

    with start(cluster) as second:
        assert second.process.wait(90) == 1
        assert "keeping the webhooks of a newer release" in second.log
        assert f"workload default/newer has a {RECORD} of version V2" in second.log
        assert "Traceback" not in second.log
    assert cluster.get(path_of(workload)) == workload
    for path, kept in zip(paths, rules, strict=True):
        installed = cluster.get(path)
        assert installed["webhooks"][0]["rules"] == kept
        assert installed["metadata"]["annotations"][REVISION_ANNOTATION] == str(REVISION + 1)
    assert cluster.get(crd)["spec"]["versions"] == versions
