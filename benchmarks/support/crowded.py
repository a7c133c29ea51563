"""A nearly full cluster of small jobs, its queues, and a check of a plan to preempt there."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from random import Random
from typing import NamedTuple

from gangyard.client import pod_set, submission
from gangyard.manifests import ManifestFile
from gangyard.manifests.timing import LEAST_LOST_WORK, VICTIM_ORDER_ANNOTATION
from gangyard.model.resources import GPU

BLOCKS, NODES_PER_BLOCK, NODES_PER_RACK = 4, 640, 16
GPUS = 8 * BLOCKS * NODES_PER_BLOCK
RUNNING, TEAMS, PRIORITIES, GANG_PODS = 5000, 20, 4, 512
# Pods and GPUs for each, with how common that is.
SIZES = {(1, 1): 50, (1, 2): 20, (1, 4): 14, (1, 8): 11, (2, 8): 3, (4, 8): 1.5, (8, 8): 0.5}
BLOCK, RACK = "example.com/block", "example.com/rack"
URGENT = "urgent"
KUEUE, VOLCANO = "kueue.x-k8s.io/v1beta2", "scheduling.volcano.sh/v1beta1"


class Job(NamedTuple):
    name: str
    queue: str
    priority: int
    pods: int
    gpus: int
    volcano: bool = False

    def request(self):
        bound = {"required_tier": BLOCK, "tree": "network"} if self.pods > 1 else {}
        pods = pod_set(
            self.pods, gpus=self.gpus, cpu=8 * self.gpus, memory=f"{64 * self.gpus}Gi", **bound
        )
        where = {"volcano_queue" if self.volcano else "queue": self.queue}
        return submission(self.name, pods, priority=self.priority, **where)


class Policy(NamedTuple):
    """`nominal` is the GPU quota of the urgent queue. Without one, all jobs are in that queue."""

    nominal: int = 0
    fair: bool = False
    volcano: bool = False
    spares_work: bool = False

    def queues(self, limit: int) -> ManifestFile:
        """All of them together may use `limit` GPUs."""
        quotas = {URGENT: self.nominal or limit}
        quotas |= {f"team-{n}": 256 for n in range(TEAMS if self.nominal else 0)}
        objects = (self._volcano if self.volcano else self._kueue)(quotas, limit)
        return file_of(list(objects))

    def jobs(self) -> tuple[list[Job], list[Job]]:
        """They fill 98% of the cluster; then come those that end, and leave holes everywhere."""
        dice, jobs, used = Random(0), [], 0
        while used < 0.98 * GPUS:
            [(pods, gpus)] = dice.choices(list(SIZES), list(SIZES.values()))
            team, priority = f"team-{dice.randrange(TEAMS)}", dice.randrange(PRIORITIES)
            queue = team if self.nominal else URGENT
            jobs.append(Job(f"job-{len(jobs)}", queue, priority, pods, gpus, self.volcano))
            used += pods * gpus
        return jobs, dice.sample(jobs, len(jobs) - RUNNING)

    def _kueue(self, quotas: Mapping[str, int], limit: int) -> Iterator[dict]:
        def groups(gpus: int) -> list[dict]:
            resources = [{"name": name, "nominalQuota": n} for name, n in amounts(gpus).items()]
            flavor = {"name": "gpu", "resources": resources}
            return [{"coveredResources": list(amounts(gpus)), "flavors": [flavor]}]

        pool = {"topologyName": "network", "nodeLabels": {"example.com/pool": "gpu"}}
        yield body(KUEUE, "ResourceFlavor", "gpu", pool)
        yield body(KUEUE, "Cohort", "all", {"resourceGroups": groups(limit - sum(quotas.values()))})
        order = {VICTIM_ORDER_ANNOTATION: LEAST_LOST_WORK} if self.spares_work else {}
        rights = {"withinClusterQueue": "LowerPriority", "reclaimWithinCohort": "Any"}
        spec = {"cohortName": "all", "namespaceSelector": {}, "preemption": rights}
        for name, gpus in quotas.items():
            own = spec | {"resourceGroups": groups(gpus)}
            yield body(KUEUE, "ClusterQueue", name, own, annotations=order)
            yield body(KUEUE, "LocalQueue", name, {"clusterQueue": name}, namespace="default")

    def _volcano(self, quotas: Mapping[str, int], limit: int) -> Iterator[dict]:
        yield body(VOLCANO, "Queue", "all", {"capability": {GPU: limit}, "deserved": {GPU: GPUS}})
        for name, gpus in quotas.items():
            yield body(VOLCANO, "Queue", name, {"parent": "all", "deserved": {GPU: gpus}})


def amounts(gpus: int) -> dict[str, str]:
    return {GPU: str(gpus), "cpu": str(12 * gpus), "memory": f"{128 * gpus}Gi"}


def body(version: str, kind: str, name: str, spec: dict, **metadata: object) -> dict:
    metadata["name"] = name
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def file_of(items: list[dict]) -> ManifestFile:
    listed = {"apiVersion": "v1", "kind": "List", "items": items}
    return ManifestFile("objects.json", json.dumps(listed).encode())


def names_in(block: int) -> list[str]:
    return [f"node-{block}-{index:03}" for index in range(NODES_PER_BLOCK)]


def nodes(blocks: int = BLOCKS) -> ManifestFile:
    levels = [{"nodeLabel": label} for label in (BLOCK, RACK, "kubernetes.io/hostname")]
    items = [body(KUEUE, "Topology", "network", {"levels": levels})]
    status = {"allocatable": amounts(8) | {"pods": "110"}}
    for block in range(blocks):
        for index, name in enumerate(names_in(block)):
            labels = {BLOCK: f"b{block}", RACK: f"r{index // NODES_PER_RACK}"}
            labels |= {"example.com/pool": "gpu", "kubernetes.io/hostname": name}
            items.append(body("v1", "Node", name, {}, labels=labels) | {"status": status})
    return file_of(items)


class Audit:
    """Counts GPUs, with none of the scheduler's code. No other resource runs out first."""

    def __init__(self, running: Mapping[Job, Sequence[str]], blocks: int, limit: int) -> None:
        self._running, self._limit = running, limit
        self._blocks = [frozenset(names_in(block)) for block in range(blocks)]

    def shortage(self, gone: Sequence[Job] = ()) -> str:
        """What the gang lacks without these jobs: quota, room, both, or nothing."""
        return self._lacks(*self._left(gone))

    def fault(self, victims: Sequence[Job], given: Sequence[str]) -> str:
        """Empty if the gang has nodes of its own in one block, and needs each of its victims."""
        taken, used = self._left(victims)
        if lacking := self._lacks(taken, used):
            return f"the victims leave it short of {lacking}"
        if len(set(given) - taken) != GANG_PODS or not any(b >= set(given) for b in self._blocks):
            return "its nodes are not free, or not in one block"
        for victim in victims:
            if not self._lacks(
                taken | set(self._running[victim]), used + victim.pods * victim.gpus
            ):
                return f"{victim.name} could be spared"
        return ""

    def _left(self, gone: Sequence[Job]) -> tuple[set[str], int]:
        used = Counter[str]()
        for job in self._running.keys() - set(gone):
            for node in self._running[job]:
                used[node] += job.gpus
        return set(used), used.total()

    def _lacks(self, taken: set[str], used: int) -> str:
        lacks_quota = used + 8 * GANG_PODS > self._limit
        lacks_room = all(len(block - taken) < GANG_PODS for block in self._blocks)
        return ("", "quota", "room", "both")[lacks_quota + 2 * lacks_room]
