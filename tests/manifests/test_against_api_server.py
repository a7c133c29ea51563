"""Translation, checked against what the real API server and kubectl make of the same objects."""

import asyncio
import random
import re

import pytest
from hypothesis import HealthCheck, given, settings
from msgspec.structs import replace

from gangyard.kube.client import ApiError, connect
from gangyard.kube.crds import install_crds
from gangyard.manifests import Defaults, pod_requests, translate_object, workload_body
from gangyard.model.resources import parse_amount
from gangyard.model.selectors import HOSTNAME_LABEL, Taint
from gangyard.model.topology import Node
from tests.manifests.samples import GPU, bundle_of, container, job, manifest, template, value_of
from tests.manifests.strategies import submissions
from tests.manifests.test_pods import cpu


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


def random_pod(rng):
    def amounts(chance, least, most):
        return {"cpu": rng.randint(least, most)} if rng.random() < chance else {}

    def containers(prefix, least, **fields):
        return [
            container(f"{prefix}{n}", amounts(0.5, 0, 3), amounts(0.5, 2, 5))
            | (fields if rng.random() < 0.5 else {})
            for n in range(rng.randint(least, 3))
        ]

    pod = {
        "containers": containers("c", 1),
        "initContainers": containers("i", 0, restartPolicy="Always"),
    }
    if rng.random() < 0.4:
        pod["resources"] = {"requests": amounts(0.5, 4, 12), "limits": amounts(0.6, 4, 20)}
    return pod | ({"runtimeClassName": "sandbox"} if rng.random() < 0.3 else {})


RANGES = {
    "none": [],
    "requests": [{"type": "Container", "defaultRequest": {"cpu": 1}}],
    "limits": [{"type": "Container", "default": {"cpu": 5}, "defaultRequest": {"cpu": 2}}],
    "pod-bounds": [{"type": "Pod", "min": {"cpu": 3}, "max": {"cpu": 12}}],
}


@pytest.mark.parametrize("name", RANGES)
def test_random_pods_are_refused_or_counted_as_kubernetes_does(cluster, name):
    """`kubectl describe node` adds up the stored pods, but overlooks pod-level requests."""
    runtime = manifest("RuntimeClass", "sandbox", handler="h", overhead={"podFixed": {"cpu": 1}})
    limit_range = manifest("LimitRange", spec={"limits": RANGES[name]})
    cluster.apply("/apis/node.k8s.io/v1/runtimeclasses/sandbox", runtime, "test")
    cluster.add_namespace(name)
    cluster.add_node(name, {"cpu": "1000", "memory": "1Gi"})
    cluster.create(f"/api/v1/namespaces/{name}/limitranges", limit_range)
    rng, ours, pod_level = random.Random(name), {}, {}
    for index in range(60):
        pod = random_pod(rng)
        spec = value_of(job(template(**pod)), limit_range, runtime).spec
        body = {"metadata": {"name": f"p{index}"}, "spec": pod | {"nodeName": name}}
        reply = cluster.request("POST", f"/api/v1/namespaces/{name}/pods", body)
        assert (reply.status >= 400) == bool(spec.unsupported), (spec.unsupported, reply.data, pod)
        if not spec.unsupported:
            ours[f"p{index}"] = spec.pod_sets[0].requests.get("cpu", 0)
            stored = reply.json()["spec"]
            if whole := stored.get("resources", {}).get("requests"):
                parts = (whole["cpu"], stored.get("overhead", {}).get("cpu", "0"))
                pod_level[f"p{index}"] = sum(parse_amount("cpu", part) for part in parts)
    listing = cluster.kubectl("describe", "node", name).stdout
    rows = re.findall(rf"^ +{name} +(p\d+) +(\S+) ", listing, re.MULTILINE)
    assert ours == {pod: parse_amount("cpu", text) for pod, text in rows} | pod_level
    assert len(ours) >= 10


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_nodes_as_kubectl_prints_them(cluster, output):
    labels, taint = {"dump": output, "rack": "007"}, {"key": GPU, "effect": "NoSchedule"}
    cluster.add_node(output, {"cpu": "7500m", "memory": "1Gi", GPU: "8"}, labels, [taint])
    cluster.kubectl("cordon", output)
    command = ("get", "nodes", f"-ldump={output}", f"-o{output}", "--show-managed-fields")
    bundle = bundle_of(cluster.kubectl(*command).stdout)
    assert bundle.warnings == []
    assert [entry.value for entry in bundle.entries] == [
        Node(
            output,
            {"cpu": 7500, "memory": 2**30, GPU: 8, "pods": 110},
            labels | {HOSTNAME_LABEL: output},
            (Taint(GPU, "NoSchedule"),),
            unschedulable=True,
        )
    ]


async def install(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        await install_crds(kube, None)


def test_submissions_survive_the_workload_schema(cluster):
    asyncio.run(install(cluster))
    cluster.add_namespace("schema")
    path = "/apis/kueue.x-k8s.io/v1beta2/namespaces/schema/workloads?dryRun=All"

    @settings(max_examples=25, suppress_health_check=[HealthCheck.too_slow])
    @given(submissions())
    def survives(drawn):
        original = replace(drawn, namespace="schema")
        stored = cluster.create(path, workload_body(original))
        assert translate_object(stored, Defaults()) == original

    survives()
