import msgspec
import pytest

from gangyard.manifests import PodSpec, pod_requests, requests_of
from gangyard.model.selectors import Toleration
from tests.manifests.samples import (
    GPU,
    bundle_of,
    container,
    job,
    manifest,
    template,
    value_of,
)


def cpu(amount, name="c", **fields):
    return container(name, {"cpu": amount}, **fields)


def sidecar(amount, name="s"):
    return cpu(amount, name, restartPolicy="Always")


REQUESTS = {
    "containers add up": ({"containers": [cpu(1), cpu("500m")]}, {"cpu": 1500}),
    "limits fill requests": (
        {"containers": [container("c", {"cpu": 1}, {"cpu": 2, GPU: 4})]},
        {"cpu": 1000, GPU: 4},
    ),
    "a request of zero stands": ({"containers": [container("c", {"cpu": 0}, {"cpu": 2})]}, {}),
    "a large init container counts for life": (
        {"initContainers": [cpu(6)], "containers": [cpu(1)]},
        {"cpu": 6000},
    ),
    "a sidecar runs beside later init containers": (
        {"initContainers": [sidecar(2), cpu(6)], "containers": [cpu(1)]},
        {"cpu": 8000},
    ),
    "but not beside earlier ones": (
        {"initContainers": [cpu(6), sidecar(2)], "containers": [cpu(1)]},
        {"cpu": 6000},
    ),
    "and beside the main ones": (
        {"initContainers": [cpu(1), sidecar(2)], "containers": [cpu(1)]},
        {"cpu": 3000},
    ),
    "pod-level requests replace, then overhead adds": (
        {
            "containers": [container("c", {"cpu": 1, GPU: 1})],
            "resources": {"requests": {"cpu": 4}},
            "overhead": {"cpu": "250m"},
        },
        {"cpu": 4250, GPU: 1},
    ),
    "pod-level limits fill what no container asks for": (
        {"containers": [cpu(1)], "resources": {"limits": {"cpu": 4, "memory": "1Ki"}}},
        {"cpu": 1000, "memory": 1024},
    ),
}


@pytest.mark.parametrize("name", REQUESTS)
def test_requests(name):
    spec, expected = REQUESTS[name]
    assert pod_requests(spec) == expected
    assert requests_of(msgspec.json.decode(msgspec.json.encode(spec), type=PodSpec)) == expected
    assert value_of(job(template(**spec))).spec.pod_sets[0].requests == expected


def test_a_limit_range_holds_only_in_its_namespace():
    items = [{"type": "Container", "default": {"cpu": 2}}]
    elsewhere = manifest("LimitRange", metadata={"namespace": "x"}, spec={"limits": items})
    assert value_of(elsewhere, job()).spec.pod_sets[0].requests == {}


def test_a_runtime_class_adds_overhead_selector_and_tolerations():
    scheduling = {"nodeSelector": {"vm": "yes"}, "tolerations": [{"operator": "Exists"}]}
    runtime = manifest(
        "RuntimeClass", handler="h", overhead={"podFixed": {"cpu": "250m"}}, scheduling=scheduling
    )
    pod = template(runtimeClassName="a", containers=[cpu(1)], nodeSelector={"pool": "x"})
    (pod_set,) = value_of(runtime, job(pod)).spec.pod_sets
    assert pod_set.requests == {"cpu": 1250}
    assert pod_set.node_selector == {"vm": "yes", "pool": "x"}
    assert pod_set.tolerations == (Toleration(exists=True),)
    clashing = job(template(runtimeClassName="a", nodeSelector={"vm": "no"}))
    assert "contradicts RuntimeClass a" in value_of(runtime, clashing).spec.unsupported[0]


HARD = {
    "spec.resourceClaims[0]": template(resourceClaims=[{"name": "x", "resourceClaimName": "y"}]),
    "spec.nodeName": template(nodeName="n"),
    "spec.workloadRef": template(workloadRef={"name": "w", "podGroup": "g"}),
    "spec.schedulingGroup": template(schedulingGroup={"podGroupName": "g"}),
    "spec.volumes[1].iscsi": template(volumes=[{"emptyDir": {}}, {"iscsi": {}}]),
}
SOFT = {
    "schedulerName": template(schedulerName="other"),
    "runtimeClassName": template(runtimeClassName="unknown"),
    "tolerations[0]": template(tolerations=[{"key": "sla", "operator": "Gt", "value": "950"}]),
    "fieldOfNextRelease": template(fieldOfNextRelease=1),
}


@pytest.mark.parametrize("field", HARD)
def test_a_hard_constraint_is_named(field):
    bundle = bundle_of(job(HARD[field]))
    (phrase,) = bundle.entries[0].value.spec.unsupported
    assert phrase.endswith(f" (spec.template.{field})")
    assert "will not start" in bundle.warnings[0]


@pytest.mark.parametrize("field", SOFT)
def test_a_soft_constraint_is_a_warning(field):
    bundle = bundle_of(job(SOFT[field]))
    assert bundle.entries[0].value.spec.unsupported == ()
    (warning,) = bundle.warnings
    assert f"spec.template.spec.{field}: " in warning
