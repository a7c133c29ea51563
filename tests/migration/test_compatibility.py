"""Holds docs/compatibility.md to what the code knows, refuses and ignores."""

import re
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import pytest
from msgspec import inspect

from gangyard.kube.crds.definitions import CRDS, definition
from gangyard.kube.crds.optional import OPTIONAL_CRDS
from gangyard.manifests import KINDS, Defaults, Document, ManifestError, objects, translate
from gangyard.manifests.jobs import JOB_KINDS
from gangyard.manifests.kinds import V1BETA2, group_of, kind_of
from gangyard.manifests.settings import examine_documents, volcano
from gangyard.manifests.settings.kueue import KueueShape, KueueV1beta1Shape
from gangyard.manifests.shapes import Shape
from gangyard.manifests.volcano.job import plugins
from gangyard.manifests.volcano.job.shapes import Action, Event
from gangyard_cli.migration.preflight.configuration import check_flags

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/compatibility.md"
SILENT, REFUSED, IGNORED = "silent", "refused", "ignored"


class Row(NamedTuple):
    where: str
    name: str
    verdict: str


def read_rows():
    table = PAGE.read_text().partition("| Where | What | Verdict | Notes |\n|---|---|---|---|\n")[2]
    for line in table.splitlines():
        where, names, verdict, _ = line[2:-2].split(" | ")
        for name in re.findall("`(.*?)`", names):
            spelt = name.replace("~/", "kueue.x-k8s.io/").replace("^/", "volcano.sh/")
            yield Row(where, spelt, verdict)


ROWS = list(read_rows())


def names(where):
    return {row.name for row in ROWS if row.where == where}


def uncovered(where, paths):
    """A path is covered by a row of its own, or of a field above it."""
    rows = names(where)
    return {
        f"{where}: {path}"
        for path in paths
        if path.partition(".")[0] not in ("apiVersion", "kind", "metadata")
        and not any(f"{path}.".startswith(f"{row}.") for row in rows)
    }


def schema_paths(schema, path=""):
    while "items" in schema:
        schema = schema["items"]
    if not schema.get("properties"):
        yield path
    for name, inner in schema.get("properties", {}).items():
        yield from schema_paths(inner, f"{path}.{name}".lstrip("."))


def shape_paths(info, path=""):
    if isinstance(info, inspect.UnionType | inspect.ListType):
        yield from shape_paths(getattr(info, "item_type", None) or info.types[0], path)
    elif isinstance(info, inspect.StructType) and issubclass(info.cls, Shape):
        yield from (f"{path}.{name}".lstrip(".") for name in info.cls.unread.split())
        for field in info.fields:
            yield from shape_paths(field.type, f"{path}.{field.encode_name}".lstrip("."))
    else:
        yield path


def test_each_name_has_one_row_with_a_known_verdict():
    assert {row.verdict for row in ROWS} == {"supported", "differs", IGNORED, REFUSED}
    assert len({row[:2] for row in ROWS}) == len(ROWS)


def test_every_field_of_our_crds_has_a_row():
    converting = {"strategy": "Webhook"}
    bodies = [definition(each, converting) for each in CRDS]
    missing = set()
    for spec in (body["spec"] for body in (*bodies, *(e.definition() for e in OPTIONAL_CRDS))):
        kind = kind_of(f"{spec['group']}/v1", spec["names"]["kind"])
        for version in spec["versions"]:
            # Where a whole part is open, the decoder alone knows its fields.
            paths = set(schema_paths(version["schema"]["openAPIV3Schema"])) - {"spec", "status"}
            missing |= uncovered(kind.id if kind else spec["names"]["kind"], paths)
    assert missing == set()


def test_every_field_that_is_decoded_has_a_row():
    shapes = [
        (kind, shape)
        for kind, shape in (*objects._SHAPES.items(), *objects._V1BETA1_SHAPES.items())
        if re.search(r"kueue|volcano|^scheduling\.x-k8s", group_of(KINDS[kind].api_version))
    ]
    shapes += [("Kueue configuration", each) for each in (KueueShape, KueueV1beta1Shape)]
    shapes.append(("Volcano configuration", volcano.SchedulerShape))
    missing = set()
    for where, shape in shapes:
        missing |= uncovered(where, set(shape_paths(inspect.type_info(shape))) - {"status"})
    assert missing == set()


def test_every_action_plugin_and_integration_has_a_row():
    assert names("Volcano action") >= set(volcano._ACTIONS)
    assert names("Volcano plugin") == {*volcano._BUILT_IN, *volcano._READ, *volcano._WITHOUT_EFFECT}
    assert names("Volcano job plugin") >= plugins._FLAGS.keys()
    assert names("Volcano event") >= set(Event)
    assert names("Volcano job action") >= set(Action)
    kinds = {name.rpartition("/")[2] for name in names("Kueue integration")}
    assert kinds >= {each.kind.kind.lower() for each in JOB_KINDS.values()}


TEMPLATE = {"spec": {"containers": [{"name": "main", "image": "any"}]}}
SOUND = {
    "ClusterQueue": {"namespaceSelector": {}},
    "Workload": {"queueName": "main", "podSets": [{"count": 1, "template": TEMPLATE}]},
    "VolcanoJob": {"tasks": [{"name": "w", "replicas": 1, "template": TEMPLATE}]},
    **{kind: {} for kind in ("Queue", "PodGroup", "CoschedulingPodGroup")},
}
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
VALUES = {
    "spec.affinity": {"nodeGroupAffinity": {PREFERRED: ["a"]}},
    "spec.scheduleTimeoutSeconds": 10,
}
GROUPS = {
    "MultiKueueCluster": V1BETA2,
    "MultiKueueConfig": V1BETA2,
    "CronJob": "batch.volcano.sh/v1alpha1",
    "JobFlow": "flow.volcano.sh/v1alpha1",
    "JobTemplate": "flow.volcano.sh/v1alpha1",
    "NodeShard": "shard.volcano.sh/v1alpha1",
    "ColocationConfiguration": "config.volcano.sh/v1alpha1",
}
SOURCES = "Kueue configuration", "resources.deviceClassMappings.sources"
# What stands for a name that is no input itself.
SAME_AS = {
    "status.preemptionGates": ("Workload", "spec.preemptionGates"),
    "KueueDRAIntegrationPartitionableDevices": SOURCES,
    "KueueDRAIntegrationConsumableCapacity": SOURCES,
    "PriorityBoost": ("Kueue mark", "kueue.x-k8s.io/priority-boost"),
    "AdmissionGatedBy": ("Kueue mark", "kueue.x-k8s.io/admission-gated-by"),
    "ConcurrentAdmission": ("ClusterQueue", "spec.concurrentAdmissionPolicy"),
    "SparkApplicationIntegration": ("Kueue integration", "sparkoperator.k8s.io/sparkapplication"),
    "DeferRayServiceFinalizationForRedisCleanup": ("Kueue integration", "ray.io/rayservice"),
    "PodDisruptionBudgetsSupport": ("Volcano plugin", "pdb"),
    "CronVolcanoJobSupport": ("Volcano kind", "CronJob"),
}


def nested(path, value):
    return reduce(lambda inner, key: {key: inner}, reversed(path.split(".")), value)


def sound(kind, metadata=(), **spec):
    return {
        "apiVersion": KINDS[kind].api_version,
        "kind": KINDS[kind].kind,
        "metadata": {"name": "a", **dict(metadata)},
        "spec": SOUND[kind] | spec,
    }


def applied(body):
    try:
        bundle = translate([Document(body)], Defaults(partial=True))
    except ManifestError:
        return REFUSED
    if any("will not start" in each for each in bundle.warnings):
        return REFUSED
    return IGNORED if bundle.warnings and bundle.entries else SILENT


def configured(body):
    [(_, findings)] = examine_documents([Document(body)], Path())[1]
    return REFUSED if findings.errors else IGNORED if findings.warnings else SILENT


def kueue_configured(fields):
    return configured(
        {"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"} | fields
    )


def volcano_configured(*plugins, action="enqueue", **fields):
    tier = {"plugins": [{"name": "priority"}, {"name": "proportion"}, *plugins]}
    return configured({"actions": f"allocate, {action}", "tiers": [tier]} | fields)


def with_policy(event="PodFailed", action="RestartJob"):
    return applied(sound("VolcanoJob", policies=[{"event": event, "action": action}]))


def outcome(where, name):
    """What becomes of a sound input with just this added."""
    if name in SAME_AS:
        return outcome(*SAME_AS[name])
    if where in SOUND:
        return applied(sound(where, **nested(name, VALUES.get(name, ["a"]))["spec"]))
    if (where, name) == SOURCES:
        mapping = {"name": "a", "deviceClassNames": ["a"], "sources": [{}]}
        return kueue_configured(nested("resources.deviceClassMappings", [mapping]))
    if name == "volcano.sh/vgpu-podgroup-policy":
        container = {"name": "main", "resources": {"limits": {"volcano.sh/vgpu-number": 1}}}
        pod = {"metadata": {"annotations": {name: "spread"}}, "spec": {"containers": [container]}}
        return applied(sound("Workload", podSets=[{"count": 1, "template": pod}]))
    match where:
        case "Kueue gate" if name.startswith("MultiKueue"):
            return outcome("Kueue kind", "MultiKueueConfig")
        case "Kueue kind" | "Volcano kind":
            return applied({"apiVersion": GROUPS[name], "kind": name, "metadata": {"name": "a"}})
        case "Kueue integration":
            group, kind = name.split("/")
            metadata = {"name": "a", "labels": {"kueue.x-k8s.io/queue-name": "main"}}
            spelt = {"rayservice": "RayService", "sparkapplication": "SparkApplication"}[kind]
            return applied({"apiVersion": f"{group}/v1", "kind": spelt, "metadata": metadata})
        case "Kueue mark" | "Volcano mark":
            return applied(sound("VolcanoJob", {"annotations": {name: "w"}}))
        case "Kueue configuration":
            return kueue_configured(nested(name, {}))
        case "Volcano configuration":
            return volcano_configured(**{name: {}})
        case "Volcano action":
            return volcano_configured(action=name)
        case "Volcano plugin":
            return volcano_configured({"name": name})
        case "Volcano switch":
            return volcano_configured({"name": "gang", name: False})
        case "Volcano event":
            return with_policy(event=name)
        case "Volcano job action":
            return with_policy(action=name)
        case "Volcano job plugin":
            return applied(sound("VolcanoJob", plugins={name: []}))
        case "Volcano flag":
            pod = nested("spec.template.spec.containers", [{"args": [f"{name}=other"]}])
            deployment = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {}} | pod
            [finding] = check_flags(deployment)
            return REFUSED if finding.blocks else IGNORED
    pytest.fail(f"no input shows {where} {name}")


def test_the_inputs_are_sound_before_anything_is_added():
    outcomes = [applied(sound(kind)) for kind in SOUND]
    outcomes += [kueue_configured({}), volcano_configured({"name": "gang"}), with_policy()]
    assert set(outcomes) == {SILENT}


@pytest.mark.parametrize("verdict", [REFUSED, IGNORED])
def test_the_verdict_is_what_happens(verdict):
    outcomes = {row[:2]: outcome(*row[:2]) for row in ROWS if row.verdict == verdict}
    assert outcomes == dict.fromkeys(outcomes, verdict)


def test_a_mark_without_effect_is_named_once_on_a_pod_and_in_a_template():
    marks = {"labels": {"volcano.sh/cooldown-time": "60s"}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"} | marks} | TEMPLATE
    job = sound("VolcanoJob", tasks=[{"replicas": 1, "template": {"metadata": marks} | TEMPLATE}])
    for body, field in ((pod, "a: metadata"), (job, "spec.tasks[0].template.metadata")):
        [warning] = translate([Document(body)], Defaults(partial=True)).warnings
        assert f"{field}.labels[volcano.sh/cooldown-time]: has no effect" in warning
