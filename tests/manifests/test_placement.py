"""Slices, groups, ranks, affinity, spare pods and claims, as manifests ask for them."""

import json

import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests import (
    Defaults,
    ObjectRef,
    job_workload_body,
    translate_object,
    validate_object,
)
from gangyard.model.pod_rules import PodTerm
from gangyard.model.selectors import Requirement
from gangyard.model.settings import Settings
from gangyard.model.workloads import Affinity, Avoidance, Ranking, Slice, TopologyRequest
from tests.manifests.samples import (
    REQUIRED,
    bundle_of,
    container,
    defaults_of,
    errors_of,
    job,
    manifest,
    template,
    value_of,
    workload,
)

BOUND = "kueue.x-k8s.io/podset-required-topology"
LEVEL = "kueue.x-k8s.io/podset-slice-required-topology"
SIZE = "kueue.x-k8s.io/podset-slice-size"
LAYERS = "kueue.x-k8s.io/podset-slice-required-topology-constraints"
GROUP = "kueue.x-k8s.io/podset-group-name"
OFFSET = "kueue.x-k8s.io/pod-index-offset"
SLICES, AFFINITY = "gangyard.dev/slices", "gangyard.dev/affinity"
ELASTIC, LEAST = "gangyard.dev/elastic", "gangyard.dev/min-parallelism"
TPU = "deviceclass.resource.kubernetes.io/tpu.example.com"


def layers(*pairs):
    return json.dumps([{"topology": level, "size": size} for level, size in pairs])


def annotated(annotations):
    return {"annotations": annotations}


def only_set(*sources):
    (pod_set,) = value_of(*sources).spec.pod_sets
    return pod_set


@pytest.mark.parametrize(
    ("annotations", "expected"),
    [
        ({LEVEL: "rack", SIZE: "4"}, TopologyRequest(slices=(Slice("rack", 4),))),
        (
            {BOUND: "zone", LAYERS: layers(("block", 4), ("rack", 2))},
            TopologyRequest("zone", True, slices=(Slice("block", 4), Slice("rack", 2))),
        ),
        ({BOUND: "rack", GROUP: "g"}, TopologyRequest("rack", True, group="g")),
        (
            {SLICES: '[{"tier": 2, "size": 8}, {"tier": "1", "size": 2, "preferred": true}]'},
            TopologyRequest(slices=(Slice(2, 8), Slice("1", 2, False))),
        ),
    ],
)
def test_annotations_mean_the_same_on_a_job_and_a_workload(annotations, expected):
    pod = template(annotations)
    assert only_set(job(pod, parallelism=8)).topology == expected
    assert only_set(workload({"template": pod, "count": 8})).topology == expected


def test_a_workloads_request_gives_slices_groups_and_ranks():
    request = {
        "preferred": "block",
        "podSetGroupName": "g",
        "podSetSliceRequiredTopology": "rack",
        "podSetSliceSize": 2,
        "subGroupIndexLabel": "replica",
        "subGroupCount": 2,
    }
    pod = template({OFFSET: "1"})
    pod_set = only_set(workload({"count": 4, "topologyRequest": request, "template": pod}))
    assert pod_set.topology == TopologyRequest("block", slices=(Slice("rack", 2),), group="g")
    assert pod_set.ranking == Ranking("replica", 2, 1)


def test_five_pods_in_slices_of_two_are_refused_or_named():
    body = job(template({LEVEL: "rack", SIZE: "2"}), parallelism=5)
    words = "count of 5 can't be divided into slices of 2: 1 would be left over"
    (line,) = errors_of(body)
    assert line.endswith(f"Job default/a: spec.template.metadata.annotations: the {words}")
    with pytest.raises(InvalidInputError, match=words):
        validate_object(body)
    # Without a webhook the Workload is made, and this error is what it waits with.
    stored = job_workload_body(body, Defaults(), Settings())
    with pytest.raises(InvalidInputError, match=words):
        translate_object(stored, Defaults())


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({LEVEL: "rack"}, f"needs {SIZE}"),
        ({SIZE: "2"}, f"needs {LEVEL}"),
        ({LEVEL: "rack", SIZE: "0"}, "not a whole number from 1"),
        ({LEVEL: "a rack", SIZE: "2"}, "not a valid key"),
        ({LEVEL: "rack", SIZE: "16"}, "count of 8 can't be divided"),
        ({LEVEL: "rack", SIZE: "2", LAYERS: layers(("rack", 2))}, "can't be combined"),
        ({LAYERS: "[]"}, "at least one entry"),
        ({LAYERS: "rack=2"}, "must be a JSON list: JSON is malformed"),
        ({LAYERS: "[" * 5000}, "must be a JSON list"),
        ({LAYERS: '[{"topology": "rack", "sise": 2}]'}, "did you mean size?"),
        ({LAYERS: layers(*zip("abcd", (8, 4, 2, 1), strict=True))}, "the limit is 3"),
        ({LAYERS: layers(("block", 4), ("rack", 3))}, "slices of 3 don't divide"),
        ({LAYERS: layers(("rack", 4), ("rack", 2))}, "sliced twice"),
        ({GROUP: "g"}, "a group needs a required or preferred tier"),
        ({BOUND: "rack", GROUP: "12"}, "must not be a number"),
        ({BOUND: "block", GROUP: "g", LEVEL: "rack", SIZE: "2"}, f"use {SLICES}"),
        ({SLICES: '[{"tier": true, "size": 2}]'}, "must be a tier's name or number"),
        ({SLICES: "[2]"}, "must be a mapping"),
        ({"gangyard.dev/required-tier": "1", SLICES: '[{"tier": 2, "size": 2}]'}, "inside tier 1"),
        ({OFFSET: "one"}, "not a whole number"),
        ({"gangyard.dev/pinned": "yes"}, "must be 'true' or 'false'"),
    ],
)
def test_a_faulty_annotation_is_named_once(annotations, words):
    (line,) = errors_of(job(template(annotations), parallelism=8))
    assert "spec.template.metadata.annotations" in line
    assert words in line


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (workload({"topologyRequest": {"podSetSliceSize": 1}}), "need each other"),
        (
            workload(
                {"name": "a", "topologyRequest": {"required": "rack", "podSetGroupName": "g"}},
                {"name": "b", "topologyRequest": {"preferred": "rack", "podSetGroupName": "g"}},
            ),
            "podSets[1].topologyRequest: must ask for the same tier",
        ),
        (workload(metadata=annotated({ELASTIC: "true"})), "there is no 'true'"),
        (workload({"minCount": 2}, metadata=annotated({ELASTIC: "main"})), "minCount: must be"),
        (job(metadata=annotated({LEAST: "2"})), "2 is more than the job's 1 pods"),
        (
            job(metadata=annotated({LEAST: "1", "kueue.x-k8s.io/job-min-parallelism": "1"})),
            "can't be combined",
        ),
        (
            job(template({LEVEL: "r", SIZE: "2"}), metadata=annotated({LEAST: "2"}), parallelism=5),
            "the count of 5 can't be divided into slices of 2",
        ),
        (job(metadata=annotated({AFFINITY: "[]"})), "must be a JSON object"),
        (job(metadata=annotated({AFFINITY: '{"avoid": [{"tier": 1}]}'})), "workloads: is required"),
        (
            job(metadata=annotated({AFFINITY: '{"apart": [["ps"]]}'})),
            f"metadata.annotations[{AFFINITY}].apart[0]: there is no pod set 'ps'",
        ),
    ],
)
def test_a_faulty_workload_is_named(body, words):
    (line,) = errors_of(body)
    assert words in line


def test_an_elastic_job_starts_with_its_minimum():
    body = job(metadata=annotated({LEAST: "2"}), parallelism=7)
    stored = job_workload_body(body, Defaults(), Settings())
    (listed,) = stored["spec"]["podSets"]
    assert (listed["count"], listed["minCount"]) == (7, 2)
    assert stored["metadata"]["annotations"] == {ELASTIC: "main"}
    for pod_set in (only_set(body), only_set(stored)):
        assert (pod_set.count, pod_set.spare, pod_set.min_count) == (2, 5, None)


def test_a_job_has_all_its_labels_and_passes_its_rules_to_its_workload():
    text = '{"avoid": [{"workloads": {"matchLabels": {"app": "chat"}}, "tier": 2, "weight": 5}]}'
    metadata = {"labels": {"app": "chat", "team": "x"}, "annotations": {AFFINITY: text}}
    stored = value_of(job_workload_body(job(metadata=metadata), Defaults(), Settings()))
    assert stored.labels == {}
    assert value_of(job(metadata=metadata)).labels == metadata["labels"]
    rule = Avoidance((Requirement("app", "In", ("chat",)),), 2, weight=5)
    assert stored.spec.affinity == Affinity((rule,))


def test_volcanos_task_topology():
    annotations = {
        "volcano.sh/task-topology-affinity": "ps, worker;chief,ps;",
        "volcano.sh/task-topology-anti-affinity": "ps",
        "volcano.sh/task-topology-task-order": "ps,worker",
    }
    bundle = bundle_of(
        workload({"name": "ps"}, {"name": "worker"}, metadata=annotated(annotations))
    )
    assert bundle.entries[0].value.spec.affinity == Affinity((), (("ps", "worker"),), (("ps",),))
    order, chief = bundle.warnings
    assert "task-topology-task-order]: has no effect" in order
    assert "no pod set 'chief'" in chief


def test_a_job_from_a_file_has_the_labels_that_its_rules_select():
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["job-name"]}
    pod = template(affinity={"podAntiAffinity": {REQUIRED: [term]}})
    pod["metadata"]["labels"] = {"app": "x"}
    pod_set = only_set(job(pod))
    assert pod_set.labels == {"app": "x", "job-name": "a", "batch.kubernetes.io/job-name": "a"}
    assert pod_set.rules.anti_affinity == (
        PodTerm("zone", (Requirement("job-name", "In", ("a",)),)),
    )
    assert only_set(job(pod, manualSelector=True)).labels == {"app": "x"}


def claim_template(*requests, name="tpus", **devices):
    spec = {"spec": {"devices": {"requests": list(requests)} | devices}}
    return manifest("ResourceClaimTemplate", name, spec=spec)


def exactly(**fields):
    return {"name": "r", "exactly": {"deviceClassName": "tpu.example.com"} | fields}


def claiming(*names):
    claims = [{"name": f"c{n}", "resourceClaimTemplateName": name} for n, name in enumerate(names)]
    return job(template(resourceClaims=claims, containers=[container(requests={"cpu": 1})]))


def test_claims_by_class_and_count_become_requests():
    spec = value_of(claim_template(exactly(count=3), exactly()), claiming("tpus", "tpus")).spec
    assert spec.pod_sets[0].requests == {"cpu": 1000, TPU: 8}
    assert (spec.pod_sets[0].pinned, spec.unsupported) == (True, ())
    assert only_set(job(template(containers=[container(limits={TPU: 1})]))).pinned
    assert not only_set(job()).pinned


@pytest.mark.parametrize(
    ("source", "phrase"),
    [
        (claim_template(exactly(selectors=[{"cel": {}}])), "device selectors"),
        (claim_template(exactly(allocationMode="All")), "all devices of a class"),
        (claim_template(exactly(adminAccess=True)), "admin access"),
        (claim_template(exactly(capacity={"requests": {"m": 1}})), "a share of a device"),
        (claim_template(exactly(deviceClassName="x" * 64)), "over 63 characters"),
        (claim_template({"name": "r", "firstAvailable": [{}]}), "a choice of devices"),
        (claim_template(exactly(), constraints=[{"matchAttribute": "a/b"}]), "constraints"),
        (claim_template(exactly(), name="other"), "missing ResourceClaimTemplate 'tpus'"),
    ],
)
def test_any_other_claim_is_named(source, phrase):
    (reason,) = value_of(source, claiming("tpus")).spec.unsupported
    assert phrase in reason
    assert reason.endswith("(spec.template.spec.resourceClaims[0])")


def test_a_claim_template_counts_in_its_namespace_until_it_is_removed():
    body, defaults = claiming("tpus"), defaults_of(claim_template(exactly()))
    assert validate_object(body) == []
    assert not translate_object(body, defaults).spec.unsupported
    elsewhere = body | {"metadata": {"name": "a", "namespace": "x"}}
    assert translate_object(elsewhere, defaults).spec.unsupported
    defaults.remove(ObjectRef("ResourceClaimTemplate", "default", "tpus"))
    assert translate_object(body, defaults).spec.unsupported
