"""A change of amounts alone leaves the trees, the books and the lines standing."""

import os

import pytest
from msgspec.structs import replace

from gangyard.model.queues import ClusterQueue, Quota
from gangyard_admission.core import policy_changes
from gangyard_admission.core.directory import Directory
from gangyard_admission.core.registry import Registry
from tests.admission.core import random_world
from tests.admission.core.test_backfill_properties import KueueScript
from tests.admission.core.world import World, group, pods

# In the last, a workload arrives in the same pass as the change, and must not overtake.
SEEDS = (*range(int(os.environ.get("GANGYARD_SEEDS", 3))), 55)


def change_amounts(script):
    rng, world = script.random, script.world
    queue = world.policies[ClusterQueue, rng.choice(script.queues)]
    limits = [None, None, 0, 2] if queue.parent else [None]

    def changed(flavor):
        nominal = rng.choice([2, 4, 8, 16])
        quotas = {name: Quota(nominal, *rng.choices(limits, k=2)) for name in flavor.quotas}
        return replace(flavor, quotas=quotas)

    groups = (replace(each, flavors=tuple(map(changed, each.flavors))) for each in queue.groups)
    world.apply(replace(queue, groups=tuple(groups)))


def decisions(kind, seed):
    script = kind(seed, World(random_world.settings_for(seed)))
    for _ in range(8):
        for _ in range(3):
            script.step()
        change_amounts(script)
    return script.world.history


@pytest.mark.parametrize("kind", [random_world.Script, KueueScript], ids=["plain", "backfill"])
def test_it_decides_as_if_all_had_been_built_anew(monkeypatch, kind):
    kept = {seed: decisions(kind, seed) for seed in SEEDS}
    monkeypatch.setattr(policy_changes, "_differ_only_in_amounts", lambda *_: False)
    assert [seed for seed in SEEDS if decisions(kind, seed) != kept[seed]] == []


def test_no_workload_is_charged_or_filed_again(monkeypatch):
    world = World(nodes=2)
    world.queue("q", 8)
    for name in ("runs", "waits"):
        world.submit(name, "q", pods(1, 8))
    with monkeypatch.context() as patch:
        patch.delattr(Directory, "relink")
        patch.delattr(Registry, "refile")
        world.apply(replace(world.policies[ClusterQueue, "q"], groups=(group(f=16),)))
        list(world.core.follow_policy())
    world.settle()
    assert world.running == {"runs", "waits"}
