"""Requests for TPU slices, in every kind that can make one."""

import pytest

from gangyard.errors import InvalidInputError
from gangyard.manifests import Defaults, job_workload_body, translate_object, validate_object
from gangyard.manifests.pod_owners import validate_pod_owner
from gangyard.manifests.settings import read_settings
from gangyard.manifests.tpu.shapes import chips_of, shape_fault, shape_with
from gangyard.model.settings import Settings, TpuSettings
from tests.manifests.samples import (
    REQUIRED,
    bundle_of,
    container,
    errors_of,
    job,
    manifest,
    template,
    value_of,
    workload,
)

TPU = "google.com/tpu"
SHAPE = "cloud.google.com/gke-tpu-slice-topology"
ACCELERATOR = "cloud.google.com/gke-tpu-accelerator"
BLOCK = "cloud.google.com/gce-topology-block"
KUEUE = "kueue.x-k8s.io"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
STATES = ("HEALTHY", "DEGRADED", "UNHEALTHY", "INCOMPLETE", "UNSET", None)


def key(shape, what="id"):
    return f"cloud.google.com/gke-tpu-partition-{shape}-{what}"


def pod(shape, chips=4, selector=None, marks=None, cpu=1, **spec):
    return template(
        ({SHAPE: shape} if shape else {}) | (marks or {}),
        containers=[container(limits={TPU: chips, "cpu": cpu})],
        nodeSelector={ACCELERATOR: "tpu7x"} | (selector or {}),
        **spec,
    )


def affinity(*terms):
    terms = [
        {"matchExpressions": [{"key": k, "operator": "In", "values": v} for k, v in term.items()]}
        for term in terms
    ]
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}


def job_set(template, pods, replicas=2, marks=None):
    child = {"spec": {"parallelism": pods, "completions": pods, "template": template}}
    spec = {"replicatedJobs": [{"name": "w", "replicas": replicas, "template": child}]}
    return manifest("JobSet", metadata={"annotations": marks or {}}, spec=spec)


def group(worker, size, leader=None):
    spec = {"size": size, "workerTemplate": worker} | ({"leaderTemplate": leader} if leader else {})
    return manifest("LeaderWorkerSet", spec={"leaderWorkerTemplate": spec})


def ray(kind, worker, scaled=False, **fields):
    workers = [{"groupName": "w", "template": worker, "replicas": 3} | fields]
    spec = {"headGroupSpec": {"template": template()}, "workerGroupSpecs": workers}
    spec["enableInTreeAutoscaling"] = scaled
    if kind == "RayJob":
        spec = {"rayClusterSpec": spec, "shutdownAfterJobFinishes": True}
    return manifest(kind, spec=spec)


def spec_of(body, **settings):
    [entry] = bundle_of(body, defaults=Defaults(tpu=TpuSettings(**settings))).entries
    return entry.work.submissions[0].spec


def outline(body):
    """By pod set: its pods, and those of one slice."""
    spec = spec_of(body)
    assert not spec.unsupported
    return {p.name: (p.count, p.tiling and p.tiling.unit_pods) for p in spec.pod_sets}


def states_of(pod_set, label):
    def accepts(state):
        labels = {ACCELERATOR: "tpu7x", "zone": "a"} | ({label: state} if state else {})
        terms = pod_set.node_affinity
        return pod_set.node_selector.items() <= labels.items() and (
            not terms or any(term.accepts("n", labels) for term in terms)
        )

    return list(filter(accepts, STATES))


@pytest.mark.parametrize(
    ("shape", "chips", "levels", "tile", "unit"),
    [
        ("4x12x16", 4, ["4x4x4"], 16, 192),
        ("4x4x8", 1, ["4x4x4"], 64, 128),
        ("2x4x4", 2, ["4x4x4", "2x4x4"], 16, 16),
        ("2x2x1", 4, ["4x4x4", "2x4x4", "2x2x4", "2x2x2", "2x2x1"], 1, 1),
    ],
)
def test_a_slice_is_a_tiling(shape, chips, levels, tile, unit):
    tiling = value_of(job(pod(shape, chips), parallelism=unit)).spec.pod_sets[0].tiling
    assert tiling.levels == (BLOCK, *map(key, levels))
    assert (tiling.tile_pods, tiling.unit_pods, tiling.kind) == (tile, unit, shape)
    assert tiling.formed_by == "accelerator.gke.io/slice"


def test_the_shape_that_is_suggested_is_valid_and_just_large_enough():
    for chips in range(1, 9217, 3):
        shape = shape_with(chips)
        assert not shape_fault(shape)
        assert chips <= chips_of(shape) < max(chips + 64, 5)


PYTORCH = {"pytorchReplicaSpecs": {"Worker": {"replicas": 2, "template": pod("2x2x2")}}}
KINDS = {
    "JobSet": (job_set(pod("4x8x8"), 64), {"w": (128, 64)}),
    "JobSet without replicas": (job_set(pod("4x8x8"), 64, 0), {"w": (0, 64)}),
    "Workload": (workload({"count": 4, "template": pod("2x2x4")}), {"main": (4, 4)}),
    "Workload in groups": (
        workload({"count": 8, "template": pod("2x2x4"), "topologyRequest": {"subGroupCount": 2}}),
        {"main": (8, 4)},
    ),
    "RayCluster": (ray("RayCluster", pod("2x2x2"), numOfHosts=2), {"head": (1, None), "w": (6, 2)}),
    "RayCluster of single hosts": (
        ray("RayCluster", pod("2x2x1"), True, minReplicas=3, maxReplicas=3),
        {"head": (1, None), "w": (3, 1)},
    ),
    "RayJob": (
        ray("RayJob", pod("4x4x4"), numOfHosts=16),
        {"head": (1, None), "w": (48, 16), "submitter": (1, None)},
    ),
    "group": (group(pod("2x2x4"), 4), {"main": (4, 4)}),
    "leader with chips": (group(pod("2x2x4"), 4, pod("2x2x4")), {"main": (4, 4)}),
    "only the workers ask": (group(pod("2x2x4"), 4, pod("")), {"main": (4, 4)}),
    "only the leader asks": (group(pod(""), 4, pod("2x2x4")), {"main": (4, 4)}),
    "workers opted out": (
        group(pod("none"), 4, pod("2x2x1")),
        {"leader": (1, 1), "worker": (3, None)},
    ),
    "leader alone": (group(pod("2x2x1"), 1, pod("2x2x1")), {"main": (1, 1)}),
    "leader without chips": (
        group(pod("2x2x4"), 5, pod("2x2x4", chips=0)),
        {"leader": (1, None), "worker": (4, 4)},
    ),
    "PyTorchJob": (manifest("PyTorchJob", spec=PYTORCH), {"worker": (2, 2)}),
    "StatefulSet": (
        manifest("StatefulSet", spec={"replicas": 8, "template": pod("2x4x4")}),
        {"main": (8, 8)},
    ),
    "by selector": (job(pod("", selector={key("2x2x2"): "p"}), parallelism=2), {"main": (2, 2)}),
    "by affinity": (
        job(pod("", affinity=affinity({key("4x4x4", "state"): ["HEALTHY"]})), parallelism=16),
        {"main": (16, 16)},
    ),
    "opted out": (job(pod("none", selector={key("2x2x2"): "p"})), {"main": (1, None)}),
    "selector without chips": (job(pod("", 0, {key("2x2x2"): "p"})), {"main": (1, None)}),
    "a minimum of all": (
        workload({"count": 2, "minCount": 2, "template": pod("2x2x2")}),
        {"main": (2, 2)},
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_each_replica_or_group_is_one_slice(name):
    body, wanted = KINDS[name]
    assert outline(body) == wanted


def test_a_shared_slice_has_room_for_the_larger_of_leader_and_worker():
    for leader, worker in (8, 2), (2, 8):
        [both] = spec_of(group(pod("2x2x2", cpu=worker), 2, pod("2x2x2", cpu=leader))).pod_sets
        assert both.requests == {TPU: 4, "cpu": 8000}
        assert both.ranking is None  # The leader has rank 0.


@pytest.mark.parametrize(
    ("leader", "field"),
    [
        (pod("2x2x2", selector={"zone": "a"}), "nodeSelector"),
        (pod("2x2x1"), "slice topology"),
        (pod("2x2x2", chips=2), "google.com/tpu limit"),
    ],
)
def test_a_leader_that_differs_from_its_slice_is_named(leader, field):
    [cause] = spec_of(group(pod("2x2x2"), 2, leader)).unsupported
    assert f"differs from them in its {field}" in cause


SLICED = {f"{KUEUE}/podset-slice-required-topology": key("4x4x4")}
AT = f"annotations[{SHAPE}]: "
ALONE = '{"topologyKey": "pool", "size": 1, "label": "l"}'
REFUSALS = [
    (job(pod("4x8x4"), parallelism=32), AT + "4x8x4 has its sides out of order; write 4x4x8"),
    (job(pod("1x2x2")), "out of order; write 2x2x1"),
    (job(pod("2x1x2")), "out of order; write 2x2x1"),
    (job(pod("4X4X8 ")), "is not of the form AxBxC; write 4x4x8"),
    (job(pod("1 x 2 x 2")), "is not of the form AxBxC; write 2x2x1"),
    (job(pod("4x4")), "AxBxC; a slice is 2x2x1, 2x2x2, 2x2x4, 2x4x4, or AxBxC in multiples of 4"),
    (job(pod("0x4x4")), "is not of the form AxBxC; a slice is"),
    (job(pod("9" * 5000 + "x4x4")), "is not of the form AxBxC; a slice is"),
    (job(pod("4x4x6")), "the smallest with 96 chips or more is 4x4x8"),
    (job(pod("2x2x8")), "the smallest with 32 chips or more is 2x4x4"),
    (job(pod("16x24x28")), "has 10,752 chips, and a slice has at most 9,216, such as 16x24x24"),
    (
        job(pod("12x16x16"), parallelism=768),
        "48 sub-blocks, and the limit is 32; ask for at most 8x16x16, or raise "
        "tpuSlices.maxSubBlocks to 48",
    ),
    (job(pod("2x2x1", selector={ACCELERATOR: "tpu-v6e"})), "must be tpu7x for a TPU slice, not"),
    (job(pod("2x2x1", chips=8)), "google.com/tpu limit of 4, 2 or 1, not 8"),
    (job(pod("2x2x1", chips=0)), "google.com/tpu limit of 4, 2 or 1, not 0"),
    (
        job(pod("2x2x1", selector={"cloud.google.com/gke-tpu-topology": "2x2x2"})),
        "remove it, or make it 2x2x1",
    ),
    (
        job(pod("4x4x8"), parallelism=64),
        "spec.parallelism: a 4x4x8 slice has 128 chips, so at 4 for each pod it takes 32 pods, "
        "not 64; 64 would fill 4x8x8",
    ),
    (job_set(pod("4x4x8"), 16), "replicatedJobs[0].template.spec.parallelism: a 4x4x8 slice"),
    (ray("RayJob", pod("2x2x2"), replicas=2), "workerGroupSpecs[0].numOfHosts: a 2x2x2 slice"),
    (group(pod("2x2x4"), 5, pod("2x2x4")), "leaderWorkerTemplate.size: a 2x2x4 slice"),
    (job(pod("", selector={key("2x2x2"): "p"})), "to ask for another shape or for none, set"),
    (
        job(pod("", selector={key("2x2x2"): "p", key("4x4x4"): "q"})),
        "select by 4x4x4 and 2x2x2 partitions; give a shape, or none",
    ),
    (
        workload({"count": 2, "minCount": 1, "template": pod("2x2x2")}),
        "minCount: pods on TPU slices can't be elastic",
    ),
    (
        ray("RayJob", pod("2x2x1"), True, minReplicas=1, maxReplicas=3),
        "raise the minimum of 1 pods to all 3",
    ),
    (ray("RayCluster", pod("2x2x1"), True, maxReplicas=3), "maxReplicas: a group on TPU slices"),
    (
        job_set(pod("4x4x8", marks=SLICED | {f"{KUEUE}/podset-slice-size": "32"}), 32),
        f"remove them, or make them 16 in {key('4x4x4')}",
    ),
    (
        job_set(pod("4x4x4", marks={f"{KUEUE}/podset-required-topology": key("4x4x4")}), 16),
        f"remove that request, or name {BLOCK}",
    ),
    (
        job(pod("2x2x2", marks={"gangyard.dev/exclusive": ALONE}), parallelism=2),
        "an exclusive topology for 1 pods each; remove it, or make that 2",
    ),
    (job_set(pod("4x4x8"), 32, marks={EXCLUSIVE: key("4x4x4")}), "so remove that annotation"),
]


@pytest.mark.parametrize(("body", "advice"), REFUSALS, ids=[each[-40:] for _, each in REFUSALS])
def test_a_refusal_says_what_would_be_valid(body, advice):
    [error] = errors_of(body)
    assert advice in error


def test_what_googles_webhook_adds_is_accepted():
    marks = SLICED | {f"{KUEUE}/podset-slice-size": "16"}
    marks[f"{KUEUE}/podset-required-topology"] = BLOCK
    health = affinity({key("4x4x4", "state"): ["HEALTHY", "DEGRADED"]})
    selector = {"cloud.google.com/gke-tpu-topology": "4x8x8"}
    [theirs] = spec_of(job_set(pod("4x8x8", 4, selector, marks, affinity=health), 64)).pod_sets
    [plain] = spec_of(job_set(pod("4x8x8"), 64)).pod_sets
    assert (theirs.topology.tier, theirs.topology.slices) == (BLOCK, ())
    for field in "tiling", "node_selector", "node_affinity", "rules":
        assert getattr(theirs, field) == getattr(plain, field)


@pytest.mark.parametrize("label", ["pool", key("2x2x2"), key("4x4x4")])
def test_each_slice_can_have_an_exclusive_domain(label):
    [pod_set] = spec_of(job_set(pod("2x2x2"), 2, marks={EXCLUSIVE: label})).pod_sets
    rule = pod_set.rules.exclusive
    assert (rule.topology_key, rule.size, pod_set.tiling.unit_pods) == (label, 2, 2)


STATE = key("2x2x1", "state")


@pytest.mark.parametrize(
    ("fields", "healthy_only", "states"),
    [
        ({}, False, ["HEALTHY", "DEGRADED"]),
        ({}, True, ["HEALTHY"]),
        ({"selector": {STATE: "DEGRADED"}}, True, ["DEGRADED"]),
        ({"affinity": affinity({STATE: ["UNSET"]})}, False, ["UNSET"]),
        ({"affinity": affinity({STATE: ["UNSET"]}, {"zone": ["a"]})}, True, ["HEALTHY", "UNSET"]),
        ({"affinity": affinity({"zone": ["b"]})}, False, []),
        ({"affinity": affinity({})}, False, []),
    ],
)
def test_the_states_that_a_partition_may_have(fields, healthy_only, states):
    [pod_set] = spec_of(job(pod("2x2x1", **fields)), healthy_only=healthy_only).pod_sets
    assert states_of(pod_set, STATE) == states
    [preference] = pod_set.rules.preferred_nodes
    assert [s for s in STATES if preference.term.accepts("n", {STATE: s})] == ["HEALTHY"]


def test_what_is_stored_stays_readable_and_waits_with_the_cause():
    body = workload({"count": 64, "template": pod("4x8x8")})
    lowered = Defaults(tpu=TpuSettings(max_sub_blocks=2))
    before, after = (translate_object(body, each).spec for each in (Defaults(), lowered))
    assert (after.pod_sets, before.unsupported) == (before.pod_sets, ())
    assert "raise tpuSlices.maxSubBlocks to 4" in after.unsupported[0]
    with pytest.raises(InvalidInputError, match="the limit is 2"):
        validate_object(body, lowered)
    faulty = translate_object(workload({"template": pod("4x8x4")}), Defaults()).spec
    assert "write 4x4x8" in faulty.unsupported[0]


def test_one_pod_of_several_is_not_held_against_the_slice():
    def alone(**marks):
        one = pod("2x2x2", marks=marks)
        return manifest("Pod", metadata=one["metadata"], spec=one["spec"])

    assert validate_pod_owner(alone(**{f"{KUEUE}/pod-suspending-parent": "statefulset"})) == []
    with pytest.raises(InvalidInputError, match="takes 2 pods, not 1"):
        validate_pod_owner(alone())


def test_the_deletion_label_reaches_the_workload():
    label = {"kueue.gke.io/tpu-enforce-slice-deletion": "true"}
    body = job(pod("2x2x1"), metadata={"labels": label | {"other": "x"}})
    assert job_workload_body(body, Defaults(), Settings())["metadata"]["labels"] == label


def settings_of(tmp_path, section):
    path = tmp_path / "config.yaml"
    path.write_text(f"apiVersion: gangyard.dev/v1\nkind: Configuration\ntpuSlices: {{{section}}}")
    settings, notes = read_settings(path)
    return settings.tpu, notes


def test_settings(tmp_path):
    assert settings_of(tmp_path, "") == (TpuSettings(), [])
    given = "maxSubBlocks: 144, healthyOnly: true, reuse: false, idleTimeout: 1h, "
    given += "activationTimeout: 2m, retryDelay: 0s"
    wanted = TpuSettings(True, 144, True, False, 3_600_000, 120_000, 0)
    assert settings_of(tmp_path, given) == (wanted, [])
    tpu, [note] = settings_of(tmp_path, "controller: External, idleTimeout: 1h")
    assert not tpu.managed
    assert "tpuSlices.idleTimeout: has no effect" in note


@pytest.mark.parametrize(
    ("section", "error"),
    [
        ("controller: Google", "tpuSlices.controller: .*External"),
        ("maxSubBlocks: 145", "tpuSlices.maxSubBlocks: must be from 1 to 144"),
        ("activationTimeout: 0s", "tpuSlices.activationTimeout: must be more than 0"),
        ("retryDelay: 10", "tpuSlices.retryDelay: 10 is not a duration"),
        ("healthyonly: true", "healthyOnly"),
    ],
)
def test_faulty_settings(tmp_path, section, error):
    with pytest.raises(InvalidInputError, match=error):
        settings_of(tmp_path, section)


def stray_bodies(worker):
    marks = {SHAPE: "2x2x1"}
    on_child = job_set(worker, 1)
    on_child["spec"]["replicatedJobs"][0]["template"]["metadata"] = {"annotations": marks}
    labelled = worker | {"metadata": worker.get("metadata", {}) | {"labels": marks}}
    owners = group(worker, 1), workload({"template": worker}), job(worker), job_set(worker, 1)
    return [
        *(each | {"metadata": each["metadata"] | {"annotations": marks}} for each in owners),
        job(worker, metadata={"labels": marks}),
        job(labelled),
        on_child,
        group(worker, 2, pod("2x2x1", chips=0)),
    ]


@pytest.mark.parametrize("index", range(8))
def test_a_stray_annotation_is_refused_unless_a_template_with_chips_has_it(index):
    [error] = errors_of(stray_bodies(pod(""))[index])
    assert f"[{SHAPE}]: asks for no slice here; put it in spec." in error
    assert error.endswith("emplate.metadata.annotations")
    assert any(unit for _, unit in outline(stray_bodies(pod("2x2x1"))[index]).values())


@pytest.mark.parametrize(
    ("operator", "values", "states"),
    [("NotIn", ["DEGRADED"], ["HEALTHY"]), ("Exists", [], ["HEALTHY", "DEGRADED"])],
)
def test_other_operators_only_narrow_the_states(operator, values, states):
    term = {"matchExpressions": [{"key": STATE, "operator": operator, "values": values}]}
    rule = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}
    assert states_of(spec_of(job(pod("2x2x1", affinity=rule))).pod_sets[0], STATE) == states


def test_an_affinity_on_the_topology_label_must_allow_the_shape_and_needs_no_label_yet():
    label = "cloud.google.com/gke-tpu-topology"
    right, wrong = {label: ["2x2x1", "2x2x2"]}, {label: ["2x2x2"]}
    for terms, selector, states in (
        ([right], {}, ["HEALTHY", "DEGRADED"]),
        ([right], {STATE: "HEALTHY"}, ["HEALTHY"]),
        ([wrong, right | {"zone": ["b"]}], {}, []),
    ):
        [pod_set] = spec_of(job(pod("2x2x1", 4, selector, affinity=affinity(*terms)))).pod_sets
        assert states_of(pod_set, STATE) == states
    [error] = errors_of(job(pod("2x2x1", affinity=affinity(wrong))))
    assert "remove that, or make it 2x2x1" in error


def test_health_outweighs_the_users_preferences():
    term = {"matchExpressions": [{"key": "zone", "operator": "Exists"}]}
    wishes = [{"weight": 100, "preference": term}] * 2
    rule = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wishes}}
    [pod_set] = spec_of(job(pod("2x2x1", affinity=rule))).pod_sets
    assert pod_set.rules.preferred_nodes[-1].weight > 200
    assert (pod_set.tiling.state_labels[-1], pod_set.tiling.usable_states[0]) == (STATE, "HEALTHY")


def test_advice_heeds_the_limit_and_spells_out_numbers():
    assert "4x4x132; but the limit is 32 sub-blocks" in errors_of(job(pod("132x4x4")))[0]
    assert errors_of(job(pod("4x4x4"), parallelism=528))[0].endswith("not 528")
    assert any("not 1234567" in each for each in errors_of(job_set(pod("4x4x4"), 1234567)))
