import msgspec
import pytest

from gangyard.manifests import PodSpec, pod_requests, requests_of
from gangyard.model.selectors import Toleration
from tests.manifests.samples import (
    GPU,
    PREFERRED,
    REQUIRED,
    bundle_of,
    container,
    job,
    manifest,
    template,
    value_of,
)
from tests.support.cluster import ApiError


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


def limited(requests=None, limits=None):
    return {"containers": [container("c", requests, limits)]}


# A LimitRange item, a pod, and its millicores or why it is refused.
LIMITED = {
    "limit-beats-default": ({"defaultRequest": {"cpu": 1}}, limited(limits={"cpu": 3}), 3000),
    "default-request": ({"defaultRequest": {"cpu": 1}, "default": {"cpu": 2}}, limited(), 1000),
    "default-limit": ({"default": {"cpu": 2}}, limited(), 2000),
    "max-is-default": ({"max": {"cpu": 5}, "min": {"cpu": 1}}, limited(), 5000),
    "min-is-default": ({"min": {"cpu": 1}}, limited(), 1000),
    "init": (
        {"default": {"cpu": 2}},
        limited({"cpu": 1}) | {"initContainers": [container("i")]},
        2000,
    ),
    "pod-limit": (
        {"defaultRequest": {"cpu": 1}},
        limited() | {"resources": {"limits": {"cpu": 4}}},
        4000,
    ),
    "pod-limit-and-request": (
        {"defaultRequest": {"cpu": 1}},
        {"containers": [cpu(2)], "resources": {"limits": {"cpu": 4}}},
        2000,
    ),
    "above-default": ({"default": {"cpu": 2}}, limited({"cpu": 3}), "above its limit of 2"),
    "above-max": ({"max": {"cpu": 2}}, limited(limits={"cpu": 3}), "above the maximum of 2"),
    "below-min": ({"min": {"cpu": 2}}, limited({"cpu": 1}), "below the minimum of 2"),
    "ratio": ({"maxLimitRequestRatio": {"cpu": 2}}, limited({"cpu": 1}, {"cpu": 3}), "ratio of 2"),
    "ratio-met": ({"maxLimitRequestRatio": {"cpu": 2}}, limited({"cpu": 1}, {"cpu": 2}), 1000),
    "pod-max": (
        {"type": "Pod", "max": {"cpu": 3}},
        {"containers": [container(name, limits={"cpu": 2}) for name in "ab"]},
        "above the maximum of 3",
    ),
    "pod-without-limit": ({"type": "Pod", "max": {"cpu": 3}}, limited({"cpu": 1}), "no cpu limit"),
}


@pytest.mark.parametrize("name", LIMITED)
def test_a_template_costs_what_the_api_server_makes_of_it(name, cluster):
    item, pod, expected = LIMITED[name]
    limit_range = manifest("LimitRange", spec={"limits": [{"type": "Container"} | item]})
    spec = value_of(job(template(**pod)), limit_range).spec

    cluster.add_namespace(name)
    cluster.create(f"/api/v1/namespaces/{name}/limitranges", limit_range)
    path, body = f"/api/v1/namespaces/{name}/pods", {"metadata": {"name": "p"}, "spec": pod}
    if isinstance(expected, str):
        assert expected in spec.unsupported[0]
        with pytest.raises(ApiError, match="cpu"):
            cluster.create(path, body)
    else:
        assert (spec.pod_sets[0].requests, spec.unsupported) == ({"cpu": expected}, ())
        assert pod_requests(cluster.create(path, body)["spec"]) == {"cpu": expected}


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
    f"spec.affinity.podAffinity.{REQUIRED}": template(affinity={"podAffinity": {REQUIRED: [{}]}}),
    f"spec.affinity.podAntiAffinity.{REQUIRED}": template(
        affinity={"podAntiAffinity": {REQUIRED: [{}]}}
    ),
    "spec.topologySpreadConstraints[0]": template(
        topologySpreadConstraints=[{"whenUnsatisfiable": "DoNotSchedule"}]
    ),
    "spec.containers[0].ports[1]": template(containers=[container(ports=[{}, {"hostPort": 80}])]),
    "spec.containers[0].ports[0]": template(
        hostNetwork=True, containers=[container(ports=[{"containerPort": 80}])]
    ),
    "spec.resourceClaims": template(resourceClaims=[{"name": "x"}]),
    "spec.nodeName": template(nodeName="n"),
    "spec.volumes[1].persistentVolumeClaim": template(
        volumes=[{"emptyDir": {}}, {"persistentVolumeClaim": {}}]
    ),
    "spec.volumes[0].ephemeral": template(volumes=[{"ephemeral": {}}]),
    "metadata.annotations[kueue.x-k8s.io/podset-group-name]": template(
        {"kueue.x-k8s.io/podset-group-name": "g"}
    ),
    "metadata.annotations[kueue.x-k8s.io/podset-slice-required-topology]": template(
        {"kueue.x-k8s.io/podset-slice-required-topology": "rack"}
    ),
}
SOFT = {
    f"affinity.nodeAffinity.{PREFERRED}": template(affinity={"nodeAffinity": {PREFERRED: [{}]}}),
    "topologySpreadConstraints[0]": template(
        topologySpreadConstraints=[{"whenUnsatisfiable": "ScheduleAnyway"}]
    ),
    "schedulerName": template(schedulerName="other"),
    "runtimeClassName": template(runtimeClassName="unknown"),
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
