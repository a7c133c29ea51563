"""Jobs that other schedulers undercharge, followed from their manifests through the cores."""

from gangyard.model.settings import Settings
from gangyard_cli.simulation.replay import Replay
from gangyard_cli.simulation.scenario import build_scenario
from tests.manifests.samples import container, file_of, group, job, manifest, queue, template


def runs(quota, node_cpus, pods, *more):
    """For each job in the order of starting: its name, its millicores, its start and its end."""
    manifests = file_of(
        manifest("Node", status={"allocatable": {"cpu": node_cpus}}),
        manifest("ResourceFlavor", "f"),
        queue(resourceGroups=[group(nominalQuota=quota)]),
        manifest("LocalQueue", "default", spec={"clusterQueue": "a"}),
        *(job(pod, name) for name, pod in pods.items()),
        *more,
    )
    history = Replay(build_scenario([manifests], None), Settings(), audit=True).run()
    return [
        (run.job.workload.name, run.grant.pod_sets[0].usage["cpu"], run.start, run.end)
        for run in history.runs
    ]


def test_a_limit_is_charged_though_a_limit_range_has_a_lower_default_request():
    limits = [{"type": "Container", "defaultRequest": {"cpu": 1}}]
    pod = template(containers=[container(limits={"cpu": 3})])
    first, second = runs(
        4, 8, {"a": pod, "b": pod}, manifest("LimitRange", spec={"limits": limits})
    )
    assert (first[:2], second[:2]) == (("a", 3000), ("b", 3000))
    assert second[2] == first[3]


def test_a_large_init_container_takes_its_room_for_life():
    heavy = template(
        initContainers=[container("init", {"cpu": 6})], containers=[container("main", {"cpu": 1})]
    )
    other = template(containers=[container("main", {"cpu": 4})])
    first, second = runs(100, 8, {"a": heavy, "b": other})
    assert (first[:2], second[:2]) == (("a", 6000), ("b", 4000))
    assert second[2] == first[3]
