"""Sound objects other than workloads, and what they become."""

import pytest

from gangyard.manifests import (
    Defaults,
    ObjectRef,
    ProvisioningConfig,
    translate_object,
    validate_object,
)
from gangyard.model.queues import (
    AdmissionCheck,
    CheckRule,
    ClusterQueue,
    Cohort,
    Flavor,
    FlavorQuotas,
    Fungibility,
    LocalQueue,
    Namespace,
    PreemptionPolicy,
    Queueing,
    Quota,
    ResourceGroup,
    StopPolicy,
    VictimRule,
)
from gangyard.model.selectors import Requirement, Taint, Toleration
from gangyard.model.topology import LabelTree, Node
from tests.manifests.samples import GPU, V1BETA1, bundle_of, defaults_of, group, manifest, queue

HOST = "kubernetes.io/hostname"


def cpu_group(*quota):
    return (ResourceGroup(("cpu",), (FlavorQuotas("f", {"cpu": Quota(*quota)}),)),)


CASES = {
    "queue with every field": (
        queue(
            cohortName="c",
            resourceGroups=[group(borrowingLimit="500m", lendingLimit=1.5)],
            namespaceSelector={
                "matchLabels": {"t": "x"},
                "matchExpressions": [{"key": "k", "operator": "Exists"}],
            },
            queueingStrategy="StrictFIFO",
            stopPolicy="HoldAndDrain",
            preemption={
                "withinClusterQueue": "LowerOrNewerEqualPriority",
                "reclaimWithinCohort": "Any",
                "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": -5},
            },
            flavorFungibility={
                "whenCanBorrow": "TryNextFlavor",
                "preference": "PreemptionOverBorrowing",
            },
            fairSharing={"weight": "750m"},
            admissionScope={"admissionMode": "UsageBasedAdmissionFairSharing"},
            admissionChecksStrategy={"admissionChecks": [{"name": "k", "onFlavors": ["f"]}]},
        ),
        ClusterQueue(
            "a",
            cpu_group(4000, 500, 1500),
            parent="c",
            namespaces=(Requirement("t", "In", ("x",)), Requirement("k", "Exists")),
            queueing=Queueing.STRICT,
            stop=StopPolicy.DRAIN,
            preemption=PreemptionPolicy(VictimRule.LOWER_OR_NEWER, VictimRule.ANY, True, -5),
            fungibility=Fungibility(True, True, True),
            weight=0.75,
            order_by_usage=True,
            checks=(CheckRule("k", ("f",)),),
        ),
    ),
    "v1beta1 queue": (
        queue(
            V1BETA1,
            cohort="c",
            admissionChecks=["k"],
            flavorFungibility={"whenCanBorrow": "Borrow", "whenCanPreempt": "Preempt"},
        ),
        ClusterQueue(
            "a",
            parent="c",
            namespaces=(),
            fungibility=Fungibility(False, False),
            checks=(CheckRule("k"),),
        ),
    ),
    "queue that is being deleted": (
        manifest("ClusterQueue", metadata={"deletionTimestamp": "2026-01-01T00:00:00Z"}, spec=None),
        ClusterQueue("a", terminating=True),
    ),
    "cohort that lends more than its own": (
        manifest(
            "Cohort",
            spec={
                "parentName": "p",
                "resourceGroups": [group(lendingLimit=9)],
                "fairSharing": {"weight": 0},
            },
        ),
        Cohort("a", cpu_group(4000, None, 9000), "p", 0.0),
    ),
    "local queue": (
        manifest(
            "LocalQueue",
            spec={"clusterQueue": "c", "stopPolicy": "Hold", "fairSharing": {"weight": 2}},
        ),
        LocalQueue("default", "a", "c", StopPolicy.HOLD, 2.0),
    ),
    "flavor": (
        manifest(
            "ResourceFlavor",
            metadata={"annotations": {"gangyard.dev/placement": "deferred"}},
            spec={
                "nodeLabels": {"pool": "x"},
                "nodeTaints": [{"key": "spot", "effect": "NoSchedule"}],
                "tolerations": [{"key": GPU, "operator": "Exists"}],
                "topologyName": "t",
            },
        ),
        Flavor(
            "a", {"pool": "x"}, (Taint("spot", "NoSchedule"),), (Toleration(GPU, True),), "t", True
        ),
    ),
    "active provisioning check": (
        manifest(
            "AdmissionCheck",
            version=V1BETA1,
            spec={"controllerName": "kueue.x-k8s.io/provisioning-request", "retryDelayMinutes": 1},
            status={"conditions": [{"type": "Active", "status": "True"}]},
        ),
        AdmissionCheck("a", "kueue.x-k8s.io/provisioning-request", True, True),
    ),
    "new check": (
        manifest("AdmissionCheck", spec={"controllerName": "x"}),
        AdmissionCheck("a", "x"),
    ),
    "provisioning config": (
        manifest(
            "ProvisioningRequestConfig",
            version=V1BETA1,
            spec={
                "provisioningClassName": "queued",
                "parameters": {"ttl": "60"},
                "managedResources": [GPU],
                "retryStrategy": {"backoffBaseSeconds": 0},
                "podSetUpdates": {
                    "nodeSelector": [{"key": "pool", "valueFromProvisioningClassDetail": "Pool"}]
                },
                "podSetMergePolicy": "IdenticalPodTemplates",
            },
        ),
        ProvisioningConfig(
            ObjectRef("ProvisioningRequestConfig", "", "a"),
            "queued",
            {"ttl": "60"},
            (GPU,),
            backoff_base_seconds=0,
            selector_details={"pool": "Pool"},
            merge_policy="IdenticalPodTemplates",
        ),
    ),
    "namespace": (
        manifest("Namespace", metadata={"labels": {"team": None}}),
        Namespace("a", {"team": "", "kubernetes.io/metadata.name": "a"}),
    ),
    "topology": (
        manifest("Topology", spec={"levels": [{"nodeLabel": "rack"}, {"nodeLabel": HOST}]}),
        LabelTree("a", ("rack", HOST)),
    ),
    "hand-written node": (
        manifest("Node", status={"capacity": {"cpu": 8, GPU: 4}, "allocatable": {"cpu": 7.5}}),
        Node("a", {"cpu": 7500, GPU: 4, "pods": 110}, {HOST: "a"}),
    ),
    "node from kubectl": (
        manifest(
            "Node",
            metadata={"labels": {HOST: "h"}, "resourceVersion": "7", "creationTimestamp": None},
            spec={
                "unschedulable": True,
                "podCIDR": "10.0.0.0/24",
                "taints": [{"key": "k", "value": "v", "effect": "NoExecute"}],
            },
            status={
                "capacity": {"memory": "2Ki", "pods": "8"},
                "conditions": [{"type": "Ready", "status": "Unknown", "reason": "Silent"}],
                "nodeInfo": {"architecture": "amd64"},
            },
        ),
        Node(
            "a",
            {"memory": 2048, "pods": 8},
            {HOST: "h"},
            (Taint("k", "NoExecute", "v"),),
            False,
            True,
        ),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_translation_and_its_stored_body_give_the_value(name):
    body, expected = CASES[name]
    (entry,) = bundle_of(body).entries
    assert entry.value == expected
    assert translate_object(entry.body, Defaults()) == expected


def test_a_node_from_the_api_server_gets_nothing_filled_in():
    node = translate_object(manifest("Node", status={"capacity": {"cpu": "1"}}), Defaults())
    assert node == Node("a", {"cpu": 1000}, ready=False)


def test_a_stored_object_is_spared_unknown_fields_and_rules():
    body = queue(resourceGroups=[group(borrowingLimit=1)], novelty=True)
    assert translate_object(body, Defaults()).groups == cpu_group(4000, 1000)


def test_a_queue_without_a_selector_is_a_warning():
    warning = (
        "spec.namespaceSelector: is missing, so the queue admits nobody; {} admits every namespace"
    )
    assert bundle_of(manifest("ClusterQueue")).warnings == [f"f.yaml:1: ClusterQueue a: {warning}"]
    assert validate_object(manifest("ClusterQueue")) == [warning]


def test_references_and_bodies_have_the_namespace_of_their_scope():
    flavor, local = bundle_of(
        manifest("ResourceFlavor", metadata={"namespace": "x"}),
        manifest("LocalQueue", spec={"clusterQueue": "c"}),
    ).entries
    assert (flavor.ref, flavor.body["metadata"]) == (
        ObjectRef("ResourceFlavor", "", "a"),
        {"name": "a"},
    )
    assert local.ref == ObjectRef("LocalQueue", "default", "a")
    assert local.body["metadata"]["namespace"] == "default"


def test_unrelated_kinds_are_skipped_and_a_flood_of_warnings_is_cut():
    bundle = bundle_of(*(manifest("ConfigMap", f"m{n}", "v1") for n in range(8)))
    assert bundle.entries == []
    assert bundle.warnings[0].startswith("f.yaml:1: ConfigMap default/m0: skipped")
    assert bundle.warnings[5:] == [
        "3 more of kind ConfigMap: skipped: this kind has no bearing on scheduling"
    ]


def test_an_identical_object_counts_once():
    assert len(bundle_of(queue(), queue()).entries) == 1


def test_a_provisioning_config_is_looked_up_until_it_is_removed():
    body, config = CASES["provisioning config"]
    defaults = defaults_of(body)
    copy = defaults.copy()
    defaults.remove(config.ref)
    assert (copy.provisioning_config("a"), defaults.provisioning_config("a")) == (config, None)


def test_a_pod_class_cant_forbid_preemption():
    (warning,) = validate_object(manifest("PriorityClass", value=1, preemptionPolicy="Never"))
    assert warning.startswith("preemptionPolicy: has no effect")
