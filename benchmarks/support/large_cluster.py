"""100,000 GPUs with all of their quota in use and deep queues, for a running `gangyard up`."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import islice, product

from gangyard.client import Client, pod_set, submission
from tests.support.dashboards import RACK, files, gang, network, node, team

QUEUES = 2000
NODES_PER_QUEUE, QUEUES_PER_COHORT, QUOTA = 6.25, 50, 49
# Pods and GPUs. Every other queue lends 8 GPUs, which its neighbour borrows.
RUNNING = [(1, 1), (1, 4), (1, 4), (1, 8), (3, 8)], [(1, 1), (1, 8), (1, 8), (2, 8), (3, 8)]
# All are more than a queue can reclaim, and no two of a queue's are alike.
WAITING = [
    *((pods, 2) for pods in range(5, 15)),
    *((pods, 4) for pods in range(3, 23)),
    *((pods, 8) for pods in range(2, 22)),
]
# The same, but pods of 3, 5 and 6 GPUs leave holes that little else fits.
FRAGMENTING = list(product((3, 4, 5, 6, 8, 10, 12, 16, 24, 32), (3, 4, 5, 6, 8)))
# What goes with each GPU where pods ask for more than GPUs.
CPUS, GIB = 8, 96


def whole_gang(key: str, pods: int, gpus: int, tier: str | None = None, **options):
    """Like `gang`, but with CPU, memory and labels."""
    namespace, name = key.split("/")
    labels = {"project": f"{namespace}-models", "run": name}
    wanted = {"gpus": gpus, "cpu": gpus * CPUS, "memory": f"{gpus * GIB}Gi"}
    pods = pod_set(pods, required_tier=tier, **wanted)
    return submission(name, pods, namespace=namespace, labels=labels, **options)


def add_cpu_and_memory(objects: list[dict]) -> None:
    """To nodes and quotas, in proportion to their GPUs."""
    for each in objects:
        if each["kind"] == "Node":
            each["status"]["allocatable"]["memory"] = "1Ti"
        elif each["kind"] == "ClusterQueue":
            [group] = each["spec"]["resourceGroups"]
            quotas = group["flavors"][0]["resources"]
            gpus = quotas[0]["nominalQuota"]
            for name, amount in ("cpu", gpus * CPUS), ("memory", f"{gpus * GIB}Gi"):
                group["coveredResources"].append(name)
                quotas.append({"name": name, "nominalQuota": amount})


def manifests(queues: int) -> list[dict]:
    """The namespace `probe` has one GPU of its own."""
    rng, objects = random.Random(0), network()
    for index in range(round(queues * NODES_PER_QUEUE)):
        health = {"ready": rng.random() > 0.003, "cordoned": rng.random() < 0.003}
        objects.append(node(f"n{index}", f"block-{index // 512}", f"rack-{index // 16}", **health))
    for index in range(queues):
        objects += team(f"team-{index}", f"org-{index // QUEUES_PER_COHORT}", QUOTA)
    return objects + team("probe", "probe", 1)


def submissions(queues: int, gang: Callable = gang, waiting: Sequence = WAITING) -> Iterator:
    for n in range(queues * len(RUNNING[0])):
        shape = RUNNING[n % 2][n // queues]
        yield gang(f"team-{n % queues}/run-{n}", *shape, max_run_seconds=86_400 + n)
    rng = random.Random(0)
    shapes = [rng.sample(waiting, len(waiting)) for _ in range(queues)]
    for n in range(queues * len(waiting)):
        pods, gpus = shapes[n % queues][n // queues]
        tier = RACK if pods <= 8 and rng.random() < 0.3 else None
        options = {"max_run_seconds": 3600 * rng.randint(1, 24), "priority": -rng.randrange(3)}
        yield gang(f"team-{n % queues}/wait-{n}", pods, gpus, tier, **options)


def fill(client: Client, queues: int = QUEUES) -> None:
    """Each queue runs five gangs, and has fifty that wait. `queues` must be even."""
    client.apply(files(manifests(queues)))
    submit_all(client, submissions(queues))


def submit_all(client: Client, gangs: Iterator) -> None:
    while batch := list(islice(gangs, 1000)):
        client.submit_batch(batch)
