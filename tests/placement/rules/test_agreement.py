"""Gangyard against the real kube-scheduler, on random nodes, pods and volumes.

An extender hears which nodes passed kube-scheduler's filters, and turns them all down, so a probe
changes nothing. GANGYARD_SEEDS runs more seeds.
"""

import json
import os
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from msgspec.structs import replace

from gangyard.kube.client import api_path
from gangyard.model.placement import Fits, Gang, ReservationId, WhatIf
from tests.placement.rules.live import pod_set_of, running
from tests.placement.rules.random_objects import NODES, OLD_ZONE, ONE_POD, ZONE, Dice
from tests.support.waiting import eventually

SEEDS = range(int(os.environ.get("GANGYARD_SEEDS", "2")))
PROBES, RANKED, RESIDENTS, FREE_VOLUMES = 200, 20, 36, 14
VOLUMES = "/api/v1/persistentvolumes"
CLASSES = "/apis/storage.k8s.io/v1/storageclasses"
# The first two seeds must show each of these at work: fields, and kube-scheduler's reasons.
FIELDS = [
    "minDomains",
    "nodeAffinityPolicy",
    "nodeTaintsPolicy",
    "matchLabelKeys",
    "mismatchLabelKeys",
    "namespaces",
    "namespaceSelector",
    "hostIP",
    "protocol",
    "hostNetwork",
    "restartPolicy",
    "podAffinity",
    "podAntiAffinity",
    "nodeAffinity",
    "tolerations",
    "selector",
    "volumeMode",
    "storageClassName",
]
REASONS = (
    "existing pods anti-affinity",
    "were unschedulable",
    "Too many pods",
    "no available volume zone",
    "PersistentVolume's node affinity",
    "available persistent volumes to bind",
    "unbound immediate",
    "is being deleted",
    "not found",
    "ReadWriteOncePod",
)
SCORE = re.compile(r'final score for pod" pod="[^/]*/([^"]*)" node="([^"]*)" score=(\d+)')


@contextmanager
def kube_scheduler(cluster):
    """Yields the nodes that passed the filters, by pod. It scores with the plugins that we do."""
    passed = {}

    class Extender(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name = asked["Pod"]["metadata"]["name"]
            passed.setdefault(name, set(asked["NodeNames"]))
            kept = [] if name.startswith("probe") else asked["NodeNames"]
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": kept}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Extender) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        unused = ("NodeResourcesFit", "NodeResourcesBalancedAllocation", "ImageLocality")
        plugins = {
            "postFilter": {"disabled": [{"name": "*"}]},
            "score": {"disabled": [{"name": name} for name in unused]},
        }
        extender = {"filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "60s"}
        configuration = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(cluster.kubeconfig), "qps": 2000, "burst": 2000},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": "default-scheduler", "plugins": plugins}],
            "extenders": [extender | {"urlPrefix": f"http://127.0.0.1:{server.server_port}"}],
        }
        path = cluster.folder / "scheduler.json"
        path.write_text(json.dumps(configuration))
        cluster._spawn("kube-scheduler", config=path, secure_port=0, vmodule="schedule_one=10")
        try:
            yield passed
        finally:
            cluster._stop("kube-scheduler")
            server.shutdown()


class World:
    """No volume controller runs, so claims and volumes stay in the states that they are given."""

    def __init__(self, cluster, seed):
        self.cluster, self.dice = cluster, Dice(random.Random(seed), f"s{seed}")
        self.ready = set()

    def __enter__(self):
        cluster, dice = self.cluster, self.dice
        for name in NODES:
            node = cluster.create("/api/v1/nodes", dice.node(name))
            if node["status"]["conditions"][0]["status"] == "True":
                self.ready.add(name)
        for namespace, team in zip(dice.namespaces, "aba", strict=True):
            cluster.add_namespace(namespace, {"team": team})
        for storage_class in dice.storage_classes():
            cluster.create(CLASSES, storage_class)
        for number in range(FREE_VOLUMES):
            self._add_volume(
                dice.volume(f"{dice.prefix}-{number}"), dice.pick(*["Available"] * 5, "Released")
            )
        for position, name in enumerate(dice.claims):
            self._add_claim(name, position)
        for number in range(RESIDENTS):
            name, pod = (
                f"leaving-{number}" if dice.chance(0.2) else f"pod-{number}",
                dice.pod(0.08, 0.15),
            )
            namespace = dice.pick(dice.namespaces[0], *dice.namespaces)
            pod["spec"]["nodeName"] = dice.pick(*NODES)
            if not number:
                namespace = dice.namespaces[0]
                source = {"persistentVolumeClaim": {"claimName": dice.claims[0]}}
                pod["spec"]["volumes"] = [{"name": "only"} | source]
            self.add_pod(namespace, name, pod)
            if name.startswith("leaving"):
                cluster.delete(api_path("v1", "pods", namespace, name))
        return self

    def __exit__(self, *_):
        for namespace in self.dice.namespaces:
            self.cluster.delete(api_path("v1", "pods", namespace), gracePeriodSeconds=0)
        self.cluster.delete("/api/v1/nodes")
        self.cluster.delete(CLASSES)

    def probes(self):
        """By name, a namespace and a template. The claims are in the first namespace."""
        dice = self.dice
        sources = [{"persistentVolumeClaim": {"claimName": name}} for name in dice.claims]
        for speed in ("fast", "slow") * 6:
            selector = {"selector": {"matchLabels": {"speed": speed}}}
            claim = {"spec": dice.claim_spec(dice.classes[:1]) | selector}
            sources.append({"ephemeral": {"volumeClaimTemplate": claim}})
        templates = [dice.mounting_pod(source) for source in sources]
        templates += [dice.pod(0.03, volumes=0.7) for _ in range(30)]
        templates += [dice.spreading_pod() for _ in range(30)]
        probes = [(dice.namespaces[0], template) for template in templates]
        while len(probes) < PROBES:
            probes.append((dice.pick(*dice.namespaces), dice.pod(0.22, 0.1)))
        return {f"probe-{number}": probe for number, probe in enumerate(probes)}

    def add_pod(self, namespace, name, template):
        """Also makes its ephemeral claims, as Kubernetes' controller would."""
        metadata = template["metadata"] | {"name": name}
        pod = self.cluster.create(
            api_path("v1", "pods", namespace), template | {"metadata": metadata}
        )
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "controller": True}
        for volume in template["spec"]["volumes"]:
            if "ephemeral" in volume:
                metadata = {
                    "name": f"{name}-{volume['name']}",
                    "ownerReferences": [owner | {"uid": pod["metadata"]["uid"]}],
                }
                claim = volume["ephemeral"]["volumeClaimTemplate"] | {"metadata": metadata}
                self.cluster.create(api_path("v1", "persistentvolumeclaims", namespace), claim)

    def _add_volume(self, volume, phase):
        self.cluster.create(VOLUMES, volume)
        path = f"{VOLUMES}/{volume['metadata']['name']}/status"
        self.cluster.patch(path, {"status": {"phase": phase}})

    def _add_claim(self, name, position):
        """Eight are bound, two of them for one pod only and one going. One has its node."""
        dice, namespace = self.dice, self.dice.namespaces[0]
        spec, annotations = dice.claim_spec(dice.classes), {}
        if position < 2:
            spec["accessModes"] = [ONE_POD]
        if position < 8:
            spec["volumeName"] = f"{dice.prefix}-{name}"
            annotations["pv.kubernetes.io/bind-completed"] = "yes"
            volume = dice.volume(spec["volumeName"])
            volume["spec"]["claimRef"] = {"namespace": namespace, "name": name}
            if position < 4:
                volume["spec"].pop("nodeAffinity", None)
                volume["metadata"]["labels"] = {dice.pick(ZONE, OLD_ZONE): dice.pick("a", "b__c")}
            self._add_volume(volume, "Bound")
        if position == 8:
            annotations["volume.kubernetes.io/selected-node"] = dice.pick(*NODES)
        if position == 9:
            spec["storageClassName"] = dice.classes[-1]
        claims = api_path("v1", "persistentvolumeclaims", namespace)
        self.cluster.create(
            claims, {"metadata": {"name": name, "annotations": annotations}, "spec": spec}
        )
        if position == 7:
            self.cluster.delete(f"{claims}/{name}")


def verdicts(cluster, prefix):
    """By pod: its node, or why kube-scheduler found none."""
    found = {}
    for pod in cluster.list("/api/v1/pods"):
        if (name := pod["metadata"]["name"]).startswith(prefix):
            messages = [each.get("message") for each in pod["status"].get("conditions", [])]
            if verdict := pod["spec"].get("nodeName") or next(iter(messages), None):
                found[name] = verdict
    return found


def what_if(admission, namespace, pod_set):
    return admission.send(WhatIf(Gang(ReservationId("probe", 1), namespace, (pod_set,))))


async def nodes_for(admission, namespace, pod_set):
    """Asks again and again, each time with requests that rule out the nodes found so far."""
    nodes = set()
    while isinstance(answer := await what_if(admission, namespace, pod_set), Fits):
        (node,) = answer.assignment["main"]
        nodes.add(node)
        pod_set = replace(pod_set, requests=pod_set.requests | {f"example.com/not-{node}": 1})
    return nodes


def without(field, body):
    if isinstance(body, dict):
        return {key: without(field, value) for key, value in body.items() if key != field}
    return [without(field, each) for each in body] if isinstance(body, list) else body


@pytest.mark.timeout(90 * len(SEEDS) + 180)
async def test_the_same_nodes_pass_and_ours_has_the_top_score(cluster):
    cluster._stop("kube-controller-manager")
    unshown, contested = {*FIELDS, *REASONS}, 0
    for seed in SEEDS:
        with cluster.kubelet.holding_termination("leaving"), World(cluster, seed) as world:
            probes = world.probes()
            for name, (namespace, template) in probes.items():
                world.add_pod(namespace, name, template)
            with kube_scheduler(cluster) as passed:
                async with running(cluster) as (admission, placement):
                    await compare_filters(world, admission, probes, passed, unshown)
                    contested += await compare_rankings(world, admission, placement)
    print(f"{len(SEEDS) * PROBES * len(NODES)} verdicts and {contested} rankings agree")
    assert not unshown
    assert contested >= len(SEEDS) * RANKED // 3


async def compare_filters(world, admission, probes, passed, unshown):
    ours = {}
    for name, (namespace, template) in probes.items():
        ours[name] = await nodes_for(admission, namespace, pod_set := pod_set_of(template))
        for field in unshown.intersection(FIELDS):
            other = pod_set_of(without(field, template))
            if other != pod_set and await nodes_for(admission, namespace, other) != ours[name]:
                unshown.remove(field)
    await eventually(lambda: len(verdicts(world.cluster, "probe")) == PROBES, 120)
    for name, reason in verdicts(world.cluster, "probe").items():
        # The one difference: no toleration gets a gang onto a node that isn't ready.
        theirs = passed.get(name, set()) & world.ready
        assert ours[name] == theirs, f"{reason}\n{json.dumps(probes[name])}"
        unshown -= {each for each in REASONS if each in reason}


async def compare_rankings(world, admission, placement):
    """kube-scheduler binds these pods, so each adds to what the next one finds."""
    cluster, dice, choices = world.cluster, world.dice, {}
    for number in range(RANKED):
        name, namespace = f"{dice.prefix}-ranked-{number}", dice.pick(*dice.namespaces)
        template = dice.pod(0.02, 0.5)
        template["spec"]["tolerations"] = [t for t in template["spec"]["tolerations"] if "key" in t]
        answer = await what_if(admission, namespace, pod_set_of(template))
        if isinstance(answer, Fits):
            (choices[name],) = answer.assignment["main"]
            world.add_pod(namespace, name, template)
            path = api_path("v1", "pods", namespace, name)
            node = await eventually(lambda path=path: cluster.get(path)["spec"].get("nodeName"))
            uid = cluster.get(path)["metadata"]["uid"]
            census = placement.core.census
            await eventually(lambda n=node, u=uid, c=census: u in [p.uid for p in c.pods_on(n)])
    scores = {}
    for pod, node, score in SCORE.findall((cluster.folder / "kube-scheduler.log").read_text()):
        scores.setdefault(pod, {})[node] = int(score)
    contested = [name for name in choices if len(set(scores.get(name, {}).values())) > 1]
    for name in contested:
        assert scores[name][choices[name]] == max(scores[name].values()), (name, scores[name])
    return len(contested)
