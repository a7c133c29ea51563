"""Plays a scenario that was recorded from Kueue against the cores."""

import json

import yaml

from gangyard.manifests import Defaults, ManifestFile, parse, translate
from gangyard.model.queues import Flavor, LocalQueue
from gangyard.model.resources import parse_amount
from gangyard.model.workloads import PodSet
from tests.admission.core.world import FAIR, PLAIN, World


def scenarios_in(path):
    return list(yaml.load_all(path.read_bytes(), yaml.CSafeLoader))


def set_up(scenario, world):
    objects = [("Cohort", name, spec) for name, spec in scenario.get("cohorts", {}).items()]
    for name, spec in scenario["clusterQueues"].items():
        objects.append(("ClusterQueue", name, {"namespaceSelector": {}, **spec}))
        world.apply(LocalQueue("default", name, name))
    items = [
        {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": k, "metadata": {"name": n}, "spec": spec}
        for k, n, spec in objects
    ]
    content = json.dumps({"apiVersion": "v1", "kind": "List", "items": items}).encode()
    bundle = translate(parse([ManifestFile("scenario.json", content)]), Defaults())
    world.apply(*(entry.value for entry in bundle.entries), *map(Flavor, ("f1", "f2", "f3")))
    world.node("roomy", 10**6, cpu=10**9)


def act(step, world):
    world.evicted.clear()
    if "finish" in step:
        world.finish(step["finish"])
    else:
        submit = step["submit"]
        pod_sets = [
            PodSet(
                f"set{index}",
                each["count"],
                {name: parse_amount(name, text) for name, text in each["requests"].items()},
                each.get("minCount"),
            )
            for index, each in enumerate(submit["podSets"])
        ]
        world.submit(submit["name"], submit["queue"], *pod_sets, priority=submit["priority"])
    world.come_to_rest()


def outcome(world):
    running = {
        name: [
            {"count": part.count, "flavor": ",".join(sorted(set(part.flavors.values())))}
            for part in world.status(name).grant.pod_sets
        ]
        for name in sorted(world.running)
    }
    return {"running": running, "evicted": sorted(set(world.evicted))}


def first_difference(scenario, fair):
    """The step's number, what Kueue did and what the cores do; or None."""
    world = World(FAIR if fair else PLAIN)
    set_up(scenario, world)
    for number, step in enumerate(scenario["steps"], 1):
        act(step, world)
        if "running" in step:
            expected = {"running": step["running"], "evicted": step.get("evicted", [])}
            if outcome(world) != expected:
                return number, expected, outcome(world)
    return None
