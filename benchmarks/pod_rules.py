"""The placement core's CPU time for pods with rules, among many labelled pods."""

import statistics
import time
from itertools import count
from random import Random

from gangyard.model.placement import Gang, Placed, Release, ReservationId, Reserve, Sync
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm, SpreadRule
from gangyard.model.resources import GPU, PODS
from gangyard.model.selectors import HOSTNAME_LABEL, Requirement
from gangyard.model.topology import Node, TopologyUpdate
from gangyard.model.workloads import PodSet
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.core.pods import Pod

NODES, ZONES, RUNNING, PODS_PER_APP = 12_500, 5, 50_000, 50
ZONE = "topology.kubernetes.io/zone"
PLAIN_POD_MS = 0.5

serials = count()


def of_app(app: str) -> tuple[Requirement]:
    return (Requirement("app", "In", (app,)),)


def one_per_node(app: str) -> PodRules:
    return PodRules(anti_affinity=(PodTerm(HOSTNAME_LABEL, of_app(app)),))


RULES = {
    "no rules": lambda app: None,
    "a host port": lambda app: PodRules(host_ports=(HostPort(8080),)),
    "anti-affinity by host": one_per_node,
    "spread over zones": lambda app: PodRules(spread_rules=(SpreadRule(ZONE, of_app(app)),)),
    "spread over hosts": lambda app: PodRules(
        spread_rules=(SpreadRule(HOSTNAME_LABEL, of_app(app)),)
    ),
    "preferred anti-affinity by host": lambda app: PodRules(
        anti_affinity=(PodTerm(HOSTNAME_LABEL, of_app(app), weight=100),)
    ),
}


def crowded() -> PlacementCore:
    """Each running pod has labels of its own, and every other app has anti-affinity."""
    core, dice = PlacementCore(binds_pods=True), Random(1)
    names = [f"n{index:05}" for index in range(NODES)]
    nodes = (
        Node(name, {GPU: 8, PODS: 110}, {HOSTNAME_LABEL: name, ZONE: f"z{index % ZONES}"})
        for index, name in enumerate(names)
    )
    core.update_topology(TopologyUpdate(1, 1, True, tuple(nodes)))
    core.sync(Sync(()))
    for index in range(RUNNING):
        number, name = index // PODS_PER_APP, f"pod{index}"
        labels = {"app": f"running{number}", "name": name}
        rules = one_per_node(labels["app"]) if number % 2 else None
        core.update_pod(Pod(name, name, {GPU: 1}, dice.choice(names), labels=labels, rules=rules))
    return core


def median_ms(core: PlacementCore, pods: int, kind: str, runs: int) -> float:
    """Each gang has a new label, so no count that its rules ask for is ready."""
    times = []
    for _ in range(runs):
        app = f"new{next(serials)}"
        pod_set = PodSet("main", pods, {GPU: 1}, labels={"app": app}, rules=RULES[kind](app))
        gang = Gang(ReservationId(app, 1), "default", (pod_set,))
        start = time.process_time()
        (answer,) = core.reserve(Reserve((gang,)))
        times.append(1000 * (time.process_time() - start))
        if not isinstance(answer, Placed):
            raise SystemExit(answer.explain())
        core.release(Release((gang.id,)))
    return statistics.median(times)


def main() -> None:
    core = crowded()
    print(f"Median ms for a Reserve, on {NODES} nodes with {RUNNING} running pods")
    print(f"{'':32}{'1 pod':>8}{'1,024 pods':>12}")
    single = {}
    for kind in RULES:
        single[kind] = median_ms(core, 1, kind, 200)
        print(f"{kind:32}{single[kind]:8.2f}{median_ms(core, 1024, kind, 7):12.1f}")
    if single["no rules"] >= PLAIN_POD_MS:
        raise SystemExit(f"a pod without rules must take under {PLAIN_POD_MS} ms")


if __name__ == "__main__":
    main()
