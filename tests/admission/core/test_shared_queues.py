"""Volcano's queues: shares, limits, reclaim, tenants, and work that has both kinds of queue."""

from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard.model.queues import (
    SHARED_FLAVOR,
    Queueing,
    SharedQueue,
    grant_name,
    shared_key,
)
from gangyard.model.reasons import Obstacle
from gangyard.model.resources import CPU, GPU
from gangyard.model.settings import Entitlement, Settings, Sharing
from gangyard.model.workloads import PodSet, State
from tests.admission.core.world import PREEMPTS, World, pods


def gpus(amount):
    return {GPU: amount}


class Cluster(World):
    def __init__(self, *queues, nodes=(10, 10, 10), **sharing):
        super().__init__(Settings(sharing=Sharing(**sharing)))
        for index, size in enumerate(nodes):
            self.node(f"n{index}", size)
        self.apply(*queues)
        self.settle()

    def run(self, name, key, *pod_sets, **fields):
        fields.setdefault("namespace", key.rpartition("/")[0] or "default")
        self.submit(name, fields.pop("queue", ""), *pod_sets, shared_queue=key, **fields)
        self.come_to_rest()

    def backlog(self, key, jobs=32, size=1, **fields):
        fields.setdefault("namespace", key.rpartition("/")[0] or "default")
        for index in range(jobs):
            self.add(f"{key}-{index}", "", pods(1, size), shared_queue=key, **fields)

    def flood(self, key, jobs=32, size=1, **fields):
        self.backlog(key, jobs, size, **fields)
        self.come_to_rest()

    def split(self):
        """GPUs by queue, from the records."""
        held = Counter()
        for name in self.running:
            for part in self.status(name).grant.pod_sets:
                held[self.stored[name].spec.shared_queue] += part.usage.get(GPU, 0)
        return dict(held)

    def report(self, key):
        return self.core.shared_queue_report(key)

    def stays(self):
        """Nothing changes any more, even when the watchdog retries everything."""
        before = len(self.history)
        self.wait(self.settings.watchdog_ms / 1000 + 5)
        return len(self.history) == before


A, B = SharedQueue("a", weight=4), SharedQueue("b", weight=2)


def test_default_runs_work_without_any_object():
    world = Cluster()
    world.run("w", "default", pods(2, 8))
    grant = world.status("w").grant
    assert shared_key(grant.cluster_queue) == "default"
    assert set(grant.pod_sets[0].flavors.values()) == {SHARED_FLAVOR}
    assert world.core.shared_queue_keys() == ["default", "root"]
    assert world.core.take_shared_queues_changed()
    assert not world.core.take_shared_queues_changed()
    assert world.core.take_changed_queues() == (set(), {("default", "/default")})
    for key in ("default", "root"):
        report = world.report(key)
        assert (report.allocated[GPU], report.limit[GPU], report.counts.admitted) == (16, 30, 1)
    world.finish("w")
    assert world.core.take_shared_queues_changed()
    assert not world.core.take_shared_queues_changed()
    assert world.report("default").allocated == {}


def test_grant_names_are_distinct_and_fit_a_kubernetes_name():
    keys = ["a", "a.b", "b/a", "c/a", "c/a.b", "x" * 253, "x" * 252, "n" * 63 + "/" + "x" * 253]
    names = [grant_name(key) for key in keys]
    assert len(set(names)) == len(keys)
    assert max(map(len, names)) <= 253
    assert [shared_key(name) for name in names[:5]] == keys[:5]
    assert shared_key("team-a") == ""


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_weights_split_the_cluster_whoever_came_first(order):
    world = Cluster(A, B)
    world.flood(order[0])
    assert world.split() == {order[0]: 30}
    world.flood(order[1])
    assert world.split() == {"a": 20, "b": 10}
    assert len(world.evicted) == world.split()[order[1]]
    assert (world.report("a").deserved[GPU], world.report("b").deserved[GPU]) == (20, 10)
    world.restart()
    assert world.stays()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_elastic_gangs_split_it_too(order):
    world = Cluster(A, B)
    for key in order:
        world.run(key, key, pods(1, 1, spare=40))
    assert world.split() == {"a": 20, "b": 10}
    assert not world.evicted
    assert world.stays()


def test_what_is_freed_goes_to_a_gang_below_its_share_before_a_job_beyond_it():
    world = Cluster(A, B)
    world.flood("b", 60)
    world.run("a", "a", pods(1, 1, spare=40))
    for name in sorted(world.running - {"a"})[:25]:
        world.finish(name)
    world.come_to_rest()
    assert world.split() == {"a": 20, "b": 10}


def test_queues_that_start_together_need_no_eviction():
    world = Cluster(A, B)
    world.backlog("b")
    world.flood("a")
    assert (world.split(), world.evicted) == ({"a": 20, "b": 10}, [])


def test_without_preempt_and_reclaim_nothing_is_evicted_and_shares_are_reached_by_turnover():
    world = Cluster(A, B, preempt=False, reclaim=False)
    world.flood("b", 25)
    world.run("elastic", "b", pods(1, 1, spare=9))
    world.run("urgent", "b", pods(1, 1), priority=9)
    world.flood("a")
    assert (world.split(), world.evicted, world.grant("elastic").count) == ({"b": 30}, [], 5)
    for index in range(25):
        world.finish(f"b-{index}")
    world.come_to_rest()
    assert world.split() == {"a": 20, "b": 10}


def test_a_share_that_is_not_asked_for_goes_to_the_others_by_weight():
    world = Cluster(A, B, SharedQueue("c", weight=6))
    world.flood("b")
    world.flood("c", 3)
    world.flood("a")
    assert world.split() == {"a": 18, "b": 9, "c": 3}


@pytest.mark.parametrize(("size", "nodes"), [(8, (8, 8, 8, 8)), (1, (10,))])
def test_pods_that_do_not_divide_evenly_fill_the_cluster_and_stay(size, nodes):
    world = Cluster(*(SharedQueue(key) for key in "abc"), nodes=nodes)
    for key in "cba":
        world.flood(key, 12, size)
    each = sum(nodes) // size // 3 * size
    assert sorted(world.split().values()) == [each, each, each + size]
    assert world.stays()


@pytest.mark.parametrize("entitlement", [Entitlement.EITHER, Entitlement.DESERVED])
def test_field_case_two_queues_that_each_deserve_five(entitlement):
    limits = {"deserved": {CPU: 5000}, "capability": {CPU: 10_000}}
    queues = SharedQueue("a", **limits), SharedQueue("b", **limits)
    world = Cluster(*queues, nodes=(), entitlement=entitlement)
    world.node("n", 0, cpu=11_000)
    world.run("a", "a", PodSet("main", 2, {CPU: 2000}, spare=3))
    assert world.grant("a").count == 5
    world.run("b", "b", PodSet("main", 2, {CPU: 2000}, spare=3))
    assert world.stays()
    assert (world.grant("a").count, world.grant("b").count) == (3, 2)
    parts = [r.status.grant.pod_sets[0] for r in world.history if r.status.grant]
    assert {rank for part in parts for rank in part.shedding} == {3, 4}
    assert not world.evicted


@pytest.mark.parametrize(
    ("entitlement", "expected"),
    [
        (Entitlement.EITHER, {"a": 6, "b": 16, "c": 8}),
        (Entitlement.WEIGHT, {"a": 15, "b": 10, "c": 5}),
        (Entitlement.DESERVED, {"a": 6, "c": 24}),
    ],
)
def test_entitlement(entitlement, expected):
    queues = SharedQueue("a", weight=3, deserved=gpus(6)), B, SharedQueue("c")
    world = Cluster(*queues, entitlement=entitlement)
    for key in "cba":
        world.flood(key)
    assert world.split() == expected


def test_hierarchy_annotations_split_level_by_level():
    weights = {"eng": 2, "sci": 8, "prod": 8, "dev": 2}
    queues = [
        SharedQueue(f"{top}-{leaf}", lineage=((top, weights[top]), (leaf, weights[leaf])))
        for top in ("eng", "sci")
        for leaf in ("prod", "dev")
    ]
    world = Cluster(*queues, nodes=(25, 25))
    for queue in queues:
        world.run(queue.name, queue.name, pods(1, 1, spare=49))
    assert world.split() == {"eng-prod": 8, "eng-dev": 2, "sci-prod": 32, "sci-dev": 8}
    assert world.stays()


def test_a_parent_caps_its_children_and_runs_nothing():
    children = (replace(queue, parent="p") for queue in (A, B))
    world = Cluster(SharedQueue("p", capability=gpus(12)), *children)
    world.flood("b")
    world.flood("a")
    assert world.split() == {"a": 8, "b": 4}
    assert "Queue p has a capability of 12, with 12 in use" in world.why("a-20")
    assert (world.report("p").allocated[GPU], world.report("a").limit[GPU]) == (12, 12)
    world.run("w", "p", pods(1, 1))
    assert world.why("w") == "Queue p has queues below it, and only leaves run work: a, b."


def test_guides_two_teams():
    datos = SharedQueue("team-datos", weight=4, capability=gpus(24), guarantee=gpus(16))
    ia = SharedQueue("team-ia", weight=2, capability=gpus(16), guarantee=gpus(8))
    world = Cluster(datos, ia, nodes=[8] * 4)
    world.run("w", "team-datos", pods(8, 4))
    assert world.why("w") == (
        "Needs 32 nvidia.com/gpu, but Queue team-datos has a capability of 24. "
        "It can't start until that grows by 8."
    )
    world.apply(replace(datos, capability=gpus(32)))
    world.settle()
    assert "but the cluster has 32, with 8 guaranteed to Queue team-ia" in world.why("w")
    world.node("more")
    world.settle()
    assert world.running == {"w"}
    world.run("other", "default", pods(1, 1))
    assert "32 in use and an idle 8 guaranteed to Queue team-ia" in world.why("other")
    world.run("own", "team-ia", pods(1, 8))
    assert world.running == {"w", "own"}


def test_reclaim_never_takes_a_queue_below_its_guarantee():
    world = Cluster(SharedQueue("a", guarantee=gpus(4)), SharedQueue("b", weight=9), nodes=(10,))
    world.run("big", "a", pods(1, 10))
    world.run("w", "b", pods(1, 2))
    assert (world.running, world.evicted) == ({"big"}, [])


@pytest.mark.parametrize(("reclaimable", "preemptable"), [(False, True), (True, False)])
def test_protected_work_stays_until_it_no_longer_is(reclaimable, preemptable):
    world = Cluster(A, replace(B, reclaimable=reclaimable))
    world.run("b", "b", pods(1, 1, spare=40), preemptable=preemptable)
    world.run("a", "a", pods(1, 1), priority=9)
    assert world.split() == {"b": 30}
    world.apply(B)
    world.core.update("b", replace(world.stored["b"].spec, preemptable=True), {})
    world.come_to_rest()
    assert world.split() == {"a": 1, "b": 29}


def test_priority_preempts_inside_a_queue_and_not_across():
    world = Cluster(SharedQueue("a"), SharedQueue("b"), nodes=(8, 8))
    world.run("low", "a", pods(1, 8))
    world.run("other", "b", pods(1, 8), priority=-1)
    world.run("high", "a", pods(1, 8), priority=5)
    assert (world.running, world.evicted) == ({"high", "other"}, ["low"])
    [reason] = world.core.reasons("low")
    assert reason.explain() == world.why("low")
    assert "Queue a uses 8 nvidia.com/gpu of a share of 8" in reason.explain()


def test_a_gang_may_need_victims_of_its_own_queue_and_of_another():
    world = Cluster(SharedQueue("a"), SharedQueue("b"), nodes=[8] * 4)
    world.flood("b", 3, 8)
    world.run("low", "a", pods(1, 8))
    world.run("high", "a", pods(2, 8), priority=5)
    assert (world.running, set(world.evicted)) == ({"high", "b-0", "b-1"}, {"low", "b-2"})


def test_a_queues_priority_decides_who_is_first_but_gives_no_share():
    world = Cluster(SharedQueue("a"), SharedQueue("b", priority=1), nodes=(3,))
    world.backlog("a")
    world.flood("b")
    starts = [r.uid for r in world.history if r.status.state is State.ADMITTED]
    assert starts == ["b-0", "a-0", "b-1"]


def test_a_fifo_queue_waits_for_its_head():
    world = Cluster(SharedQueue("a", queueing=Queueing.STRICT), nodes=(8,))
    for name, size in (("first", 4), ("big", 8), ("small", 1)):
        world.run(name, "a", pods(1, size))
    assert world.obstacles("small") == [Obstacle.BEHIND]
    world.finish("first")
    assert world.running == {"big"}


def test_closing_a_queue_or_its_parent_admits_nothing_and_evicts_nothing():
    parent, child = SharedQueue("p"), SharedQueue("a", parent="p")
    world = Cluster(parent, child)
    world.run("old", "a", pods(1, 1))
    world.apply(replace(parent, closed=True))
    world.run("new", "a", pods(1, 1))
    assert (world.running, world.report("a").activity.cause) == ({"old"}, "Closed")
    assert world.obstacles("new") == [Obstacle.QUEUE_STOPPED]
    world.apply(parent)
    world.settle()
    assert world.running == {"old", "new"}


def test_nodes_change_shares_and_evict_nothing_by_themselves():
    world = Cluster(A, B)
    world.backlog("b", 10)
    world.flood("a", 20)
    world.node("more", 30)
    world.come_to_rest()
    world.remove_node("more")
    world.apply(replace(A, capability=gpus(1)))
    assert world.stays()
    assert (world.split(), world.evicted) == ({"a": 20, "b": 10}, [])


def test_gangs_of_one_queue_even_out_their_dominant_shares():
    world = Cluster()
    world.run("first", "default", pods(1, 1, spare=40))
    world.run("second", "default", pods(1, 2, spare=40))
    assert sorted(world.grant(name).usage[GPU] for name in world.running) == [14, 16]
    assert world.stays()


def test_spare_pods_are_reclaimed_only_where_the_gang_can_use_their_room():
    world = Cluster(SharedQueue("a", weight=9), B, nodes=())
    world.node("here", 8, {"pool": "here"})
    world.node("there", 8)
    world.run("b", "b", pods(1, 1, spare=15))
    world.run("a", "a", pods(1, 1, spare=15, node_selector={"pool": "here"}))
    assert world.stays()
    shed = {
        part.nodes[rank]
        for record in world.history
        for part in (record.status.grant.pod_sets if record.status.grant else ())
        for rank in part.shedding
    }
    assert shed == {"here"}
    assert world.grant("b").nodes.count("here") <= 1


def test_a_plan_is_dropped_if_its_victim_becomes_protected_before_it_is_durable():
    world = Cluster(A, B)
    world.flood("b", 3, 10)
    world.add("w", "", pods(1, 10), shared_queue="a")
    world.schedule()
    assert world.core.get("w").status.state is State.PREEMPTING
    world.apply(replace(B, reclaimable=False))
    world.come_to_rest()
    assert (world.state("w"), world.evicted) == (State.WAITING, [])


# Tenants

TEAM = SharedQueue("team", capability=gpus(12), allowed_namespaces=("x", "y"))


def tenant(key, parent="team", **fields):
    namespace, name = key.split("/")
    return SharedQueue(name, namespace, parent, **fields)


@pytest.mark.parametrize(
    ("queues", "cause"),
    [
        ([tenant("x/q", "nowhere")], "ParentNotFound"),
        ([tenant("x/q", "x/p"), tenant("x/p", "x/gone")], "ParentNotFound"),
        ([SharedQueue("q", parent="nowhere")], "ParentNotFound"),
        ([tenant("z/q")], "NamespaceNotAllowed"),
        ([tenant("z/q", "z/p"), tenant("z/p")], "NamespaceNotAllowed"),
        ([tenant("x/q", "root")], "RootParentForbidden"),
        ([tenant("x/q", "x/p"), tenant("x/p", "x/q")], "HierarchyCycle"),
        ([SharedQueue("q", parent="q")], "HierarchyCycle"),
        ([tenant("x/q", "y/p"), tenant("y/p")], "InvalidParentReference"),
        ([SharedQueue("q", parent="y/p"), tenant("y/p")], "InvalidParentReference"),
        ([tenant("x/q", capability=gpus(13))], "ParentConstraintViolation"),
        (
            [
                tenant("x/q", "x/p", deserved=gpus(3)),
                tenant("x/o", "x/p", deserved=gpus(3)),
                tenant("x/p", deserved=gpus(5)),
            ],
            "ParentConstraintViolation",
        ),
    ],
)
def test_a_misplaced_queue_says_why_and_admits_nothing(queues, cause):
    world, key = Cluster(TEAM, *queues), queues[0].key
    activity = world.report(key).activity
    assert (activity.active, activity.cause) == (False, cause)
    world.run("w", key, pods(1, 1))
    assert world.why("w") == activity.message


def test_a_tenant_gains_nothing_from_its_own_settings_or_from_many_queues():
    greedy = {"deserved": gpus(99), "guarantee": gpus(99), "priority": 99, "weight": 99}
    many = [tenant(f"x/q{index}", **greedy) for index in range(3)]
    world = Cluster(TEAM, tenant("y/q0"), *many)
    for queue in many:
        world.flood(queue.key, 12)
    world.flood("y/q0", 12)
    world.flood("default")
    assert world.split() == {"x/q0": 2, "x/q1": 2, "x/q2": 2, "y/q0": 6, "default": 18}
    assert "cut its guarantee to 0 nvidia.com/gpu" in world.report("x/q0").activity.message


def test_a_tenants_guarantee_comes_out_of_its_parents():
    team = replace(TEAM, guarantee=gpus(8))
    world = Cluster(team, tenant("x/q", guarantee=gpus(5)), tenant("y/q"))
    world.flood("y/q")
    world.flood("default")
    assert world.split() == {"y/q": 7, "default": 18}


def test_a_tenant_under_default_neither_stops_nor_holds_out_against_its_jobs():
    world = Cluster(tenant("x/q", "default", guarantee=gpus(30), reclaimable=False))
    world.flood("x/q")
    world.flood("default")
    assert world.split() == {"default": 15, "x/q": 15}


def test_a_queue_keeps_for_its_own_work_what_its_tenants_do_not_deserve():
    team = replace(TEAM, deserved=gpus(10))
    world = Cluster(team, tenant("x/q", deserved=gpus(4)), entitlement=Entitlement.DESERVED)
    for key in ("default", "team", "x/q"):
        world.flood(key)
    assert world.split() == {"default": 20, "team": 6, "x/q": 4}


def test_a_hierarchy_has_a_greatest_depth():
    chain = [tenant(f"x/q{n}", f"x/q{n - 1}" if n else "team") for n in range(100)]
    world = Cluster(TEAM, *chain)
    causes = [world.report(key).activity.cause for key in ("x/q29", "x/q30", "x/q99")]
    assert causes == ["Ready", "InvalidParentReference", "InvalidParentReference"]


def test_only_its_namespace_uses_a_tenants_queue():
    world = Cluster(TEAM, tenant("x/q"))
    world.run("w", "x/q", pods(1, 1), namespace="y")
    assert world.obstacles("w") == [Obstacle.NAMESPACE_NOT_ALLOWED]


def test_deleting_a_queue_is_no_way_around_the_parents_capability():
    world = Cluster(TEAM, tenant("x/old"))
    world.run("old", "x/old", pods(1, 10), preemptable=False)
    world.remove(SharedQueue, "x/old")
    world.apply(tenant("x/new"))
    world.flood("x/new")
    world.restart()
    assert world.stays()
    assert world.split() == {"x/old": 10, "x/new": 2}


# ClusterQueues on the same nodes


def test_with_both_queues_the_capability_caps_and_counts():
    world = Cluster(SharedQueue("a", capability=gpus(8)))
    world.queue("cq", 16, preemption=PREEMPTS)
    world.run("plain", "a", pods(1, 4))
    world.run("both", "a", pods(1, 2, spare=5), queue="cq")
    assert world.status("both").grant.cluster_queue == "cq"
    assert (world.grant("both").count, world.report("a").allocated[GPU]) == (2, 8)
    world.run("next", "a", pods(1, 6), queue="cq")
    assert "Queue a has a capability of 8, with 8 in use" in world.why("next")
    world.run("free", "missing", pods(1, 8), queue="cq")
    assert world.running == {"plain", "both", "free"}
    world.finish("plain")
    assert world.running == {"next", "both", "free"}


def test_with_both_queues_a_victim_makes_space_under_the_capability():
    world = Cluster(SharedQueue("a", capability=gpus(8)))
    world.queue("cq", 30, preemption=PREEMPTS)
    world.run("low", "a", pods(1, 8), queue="cq")
    world.submit("unrelated", "cq", pods(1, 8), priority=-1)
    world.slow.add("low")
    world.run("high", "a", pods(1, 4), queue="cq", priority=1)
    world.run("plain", "a", pods(1, 4))
    assert (world.running, world.evicted) == ({"unrelated"}, ["low"])
    world.release("low")
    world.come_to_rest()
    assert world.running == {"unrelated", "high", "plain"}


def test_with_both_queues_both_limits_are_named():
    world = Cluster(SharedQueue("a", capability=gpus(24)), nodes=[8] * 4)
    world.queue("cq", 20)
    world.run("w", "a", pods(4, 8), queue="cq")
    assert "ClusterQueue cq can reach only 20" in world.why("w")
    assert "Queue a has a capability of 24" in world.why("w")
    world.queue("cq", 32)
    world.apply(SharedQueue("a", capability=gpus(32)))
    world.settle()
    assert world.running == {"w"}


def test_a_strict_head_starts_when_other_work_frees_the_capability():
    world = Cluster(SharedQueue("a", capability=gpus(8)))
    world.queue("cq", 16, parent="cohort", queueing=Queueing.STRICT)
    world.run("plain", "a", pods(1, 8))
    world.run("both", "a", pods(1, 8), queue="cq")
    world.finish("plain")
    assert world.running == {"both"}


def test_shares_divide_what_cluster_queues_leave():
    world = Cluster(A, B)
    world.queue("cq", 30)
    world.submit("kueue", "cq", pods(1, 6))
    world.flood("b")
    world.flood("a")
    assert world.split() == {"": 6, "a": 16, "b": 8}
    world.finish("kueue")
    world.come_to_rest()
    assert world.split() == {"a": 20, "b": 10}


@pytest.fixture
def two_shed_for_one():
    world = Cluster(A, nodes=(6,), preempt=True)
    world.slow.add("slow")
    for name in ("quick", "slow"):
        world.add(name, "", pods(1, 1, spare=1), shared_queue="a")
    world.settle()
    world.submit("large", "", pods(1, 2, spare=1), shared_queue="a", priority=1)
    return world


def test_room_that_is_shed_for_a_gang_waits_for_the_last_pod_to_stop(two_shed_for_one):
    world = two_shed_for_one
    assert (world.grant("quick").count, world.grant("slow").shedding) == (1, (1,))
    world.release("slow")
    assert [world.grant(name).count for name in ("large", "quick", "slow")] == [2, 1, 1]


def test_room_that_was_shed_for_a_gang_that_ends_is_free_for_others(two_shed_for_one):
    two_shed_for_one.finish("large")
    assert two_shed_for_one.grant("quick").count == 2
