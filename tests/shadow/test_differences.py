"""The report's judgments, on the mirror's cores and a virtual clock. The test plays the peer."""

import random

import pytest
from msgspec.structs import replace

from gangyard.model.queues import (
    AdmissionCheck,
    CheckRule,
    ClusterQueue,
    Flavor,
    LocalQueue,
    Queueing,
)
from gangyard.model.selectors import Taint
from gangyard.model.workloads import Check, WorkloadStatus
from gangyard_admission.core.differences import journal, startable
from gangyard_admission.core.differences.findings import Fault, Finding, Kind
from tests.admission.core.world import World, group, pods
from tests.shadow.played_peer import PATIENCE, Peer

SETTLED = PATIENCE.placing_ms // 1000 + 3


def fragmented(quota=16):
    """Each of two nodes has 4 GPUs free."""
    peer = Peer(2, quota)
    for index in range(2):
        peer.start(f"half{index}", pods(1, 4), f"n{index}", priority=100)
    return peer


# Admitted, and can't be placed


def test_a_job_that_holds_quota_without_room_is_found_with_its_numbers_and_its_time():
    peer = Peer(2, 32)
    peer.start("small", pods(1, 1), "n1")
    peer.start("gang", pods(2, 8), "n0")
    admitted_at = peer.now
    peer.wait(3600, step=45)
    [finding] = peer.critic.journal.current()
    assert (finding.kind, finding.name, finding.began_at) == (Kind.UNPLACEABLE, "gang", admitted_at)
    assert (finding.gpus, finding.bound_gpus) == (16, 8)
    assert (finding.room.needed, finding.room.fitting) == (2, 1)
    assert "1 of 2 pods on nodes" in finding.message
    assert (finding.gpu_ms, finding.bound_gpu_ms) == (16 * 3_600_000, 8 * 3_600_000)

    peer.delete("small")
    peer.bind("gang", "n0", "n1")
    peer.wait(600, step=30)
    assert not peer.critic.journal.current()
    assert peer.critic.journal.past() == [replace(finding, ended_at=admitted_at + 3_600_000)]
    total = peer.critic.journal.totals()[Kind.UNPLACEABLE]
    assert (total.findings, total.gpu_ms) == (1, 16 * 3_600_000)


def test_time_before_the_shadow_began_is_shown_and_not_counted():
    peer = fragmented()
    peer.start("whole", pods(1, 8))
    peer.now += 86_400_000
    peer.wait(30)
    [finding] = peer.critic.journal.current()
    assert peer.now - finding.began_at == 86_430_000
    assert finding.gpu_ms == 8 * 30_000


def test_pods_that_wait_out_a_termination_or_have_room_are_no_finding():
    peer = fragmented(quota=24)
    peer.start("late", pods(1, 8))
    peer.wait(39)
    peer.delete("half0")
    peer.wait(120)
    assert peer.is_clean


@pytest.mark.parametrize("excuse", ["deferred", "no nodes", "check", "provisioning", None])
def test_what_waits_for_an_autoscaler_or_a_check_is_no_finding(excuse):
    peer = fragmented()
    labels = {"pool": "elsewhere"} if excuse == "no nodes" else {}
    peer.core.apply(Flavor("g", labels, deferred=excuse == "deferred"))
    peer.core.apply(AdmissionCheck("c", "example.com/c", True, provisions=excuse == "provisioning"))
    rules = (CheckRule("c"),) if excuse in ("check", "provisioning") else ()
    peer.queue("other", (group(g=8),), checks=rules)
    peer.submit("whole", pods(1, 8), "other")
    peer.admit("whole", flavor="g", checks=(Check("c"),) if excuse == "check" else ())
    peer.wait(SETTLED)
    assert peer.is_clean == bool(excuse)


def test_a_selector_that_matches_none_of_the_flavors_nodes_is_a_finding():
    peer = Peer(1, 8)
    peer.start("typo", pods(1, 8, node_selector={"gpu": "h1000"}))
    peer.wait(SETTLED)
    assert peer.current(Kind.UNPLACEABLE) == ["typo"]


def test_a_finding_is_withdrawn_if_new_nodes_end_it():
    peer = fragmented()
    peer.start("whole", pods(1, 8))
    peer.wait(SETTLED)
    assert peer.current(Kind.UNPLACEABLE) == ["whole"]
    peer.node("new")
    peer.bind("whole", "new")
    peer.wait(3)
    assert peer.is_clean


@pytest.mark.parametrize(("tainted_for", "is_withdrawn"), [(120, True), (1200, False)])
def test_a_new_node_may_take_a_while_to_lose_its_taint(tainted_for, is_withdrawn):
    peer = fragmented()
    peer.start("whole", pods(1, 8))
    peer.wait(SETTLED)
    peer.node("new", taints=(Taint("starting", effect="NoSchedule"),))
    peer.wait(tainted_for, step=60)
    assert peer.current(Kind.UNPLACEABLE) == ["whole"]
    peer.node("new")
    peer.bind("whole", "new")
    peer.wait(3)
    assert peer.is_clean == is_withdrawn


def test_time_in_which_the_shadow_is_blind_counts_for_nothing():
    peer = fragmented(quota=32)
    peer.start("whole", pods(1, 8))
    peer.wait(SETTLED)
    peer.submit("caught", pods(1, 1))
    peer.wait(6)
    before = peer.critic.journal.totals()
    peer.critic.interrupt()
    peer.now += 86_400_000
    peer.look()
    assert peer.critic.journal.totals() == before
    peer.wait(3)
    [finding] = peer.critic.journal.current()
    assert finding.gpu_ms == before[Kind.UNPLACEABLE].gpu_ms + 8 * 3000


# Could be running


def test_waiters_share_the_room_and_the_quota_that_an_unplaceable_job_would_free():
    peer = fragmented()
    peer.start("whole", pods(1, 8))
    for name, gpus in ("a", 3), ("b", 3), ("c", 2), ("d", 1):
        peer.submit(name, pods(1, gpus))
    peer.wait(SETTLED)
    assert not peer.current(Kind.COULD_RUN)
    peer.wait(24)
    # There is quota for c too, but a and b leave 1 GPU on each node.
    assert peer.current(Kind.COULD_RUN) == ["a", "b", "d"]


@pytest.mark.parametrize(("nodes", "quota"), [(2, 80), (10, 16)])
def test_identical_waiters_are_counted_up_to_the_room_or_the_quota(nodes, quota):
    peer = Peer(nodes, quota)
    for index in range(5):
        peer.submit(f"w{index}", pods(1, 8))
    peer.wait(30)
    assert peer.current(Kind.COULD_RUN) == ["w0", "w1"]
    assert peer.critic.journal.totals()[Kind.COULD_RUN].gpu_ms == 16 * 30_000


def test_two_queues_do_not_claim_the_same_node():
    peer = Peer(1, 8)
    peer.queue("other", 8)
    peer.submit("first", pods(1, 8))
    peer.submit("urgent", pods(1, 8), "other", priority=1)
    peer.wait(30)
    assert peer.current(Kind.COULD_RUN) == ["urgent"]


def test_of_two_deadlocked_gangs_one_could_run():
    peer = Peer(4, 48)
    peer.start("a", pods(3, 8), "n0", "n1")
    peer.start("b", pods(3, 8), "n2", "n3")
    peer.wait(SETTLED + 24)
    assert peer.current(Kind.UNPLACEABLE) == ["a", "b"]
    assert peer.current(Kind.COULD_RUN) == ["a"]


def test_a_peer_that_takes_some_seconds_for_each_job_gets_no_finding():
    peer = Peer(1, 8)
    for index in range(5):
        peer.submit(f"w{index}", pods(1, 8))
    for index in range(5):
        peer.wait(15)
        peer.admit(f"w{index}", "n0")
        peer.delete(f"w{index}")
    assert peer.is_clean


@pytest.mark.parametrize("queueing", [Queueing.STRICT, Queueing.BEST_EFFORT])
def test_nothing_overtakes_or_borrows_from_the_head_of_a_strict_queue(queueing):
    peer = Peer(4, 16, queueing=queueing, parent="all")
    peer.core.apply(
        ClusterQueue("q", (group(f=16),), parent="all", namespaces=(), queueing=queueing)
    )
    peer.queue("other", 0, parent="all")
    peer.start("runs", pods(1, 8), "n0")
    peer.submit("head", pods(2, 8))
    peer.submit("behind", pods(1, 4))
    peer.submit("borrower", pods(1, 4), "other")
    peer.wait(30)
    expected = [] if queueing is Queueing.STRICT else ["behind", "borrower"]
    assert sorted(peer.current(Kind.COULD_RUN)) == expected


@pytest.mark.parametrize("excuse", ["deferred", "check", "preemption", "gate", "no pods"])
def test_what_would_not_be_running_at_once_is_no_finding(excuse):
    peer = Peer(1, 8)
    peer.core.apply(Flavor("f", deferred=excuse == "deferred"))
    peer.core.apply(AdmissionCheck("c", "example.com/c", True))
    peer.queue("q", 8, checks=(CheckRule("c"),) if excuse == "check" else ())
    if excuse == "preemption":
        peer.start("low", pods(1, 8), "n0")
    peer.gated = {"waits"} if excuse == "gate" else set()
    peer.submit("waits", pods(0 if excuse == "no pods" else 1, 8), priority=1)
    peer.wait(30)
    assert peer.is_clean


def test_a_look_is_bounded_however_many_wait():
    peer = Peer(30, 10_000)
    for index in range(3000):
        peer.submit(f"w{index}", pods(1, 1))
    peer.look()
    assert peer.critic.incomplete
    assert peer.questions == 2 * startable.MAX_STARTS

    peer = Peer(1, 100_000)
    for index in range(2 * startable.MAX_QUESTIONS):
        peer.submit(f"w{index}", pods(2 + index, 8))
    peer.look()
    assert peer.critic.incomplete
    assert peer.questions == startable.MAX_QUESTIONS


@pytest.mark.parametrize("seed", range(15))
def test_what_could_run_is_what_the_scheduler_starts(seed):
    """And once the peer has done the same, there is nothing more to find."""
    rng, world, peer = random.Random(seed), World(nodes=4), Peer(4, 0)
    for name in "abc":
        fields = {"parent": "all", "queueing": rng.choice([Queueing.BEST_EFFORT, Queueing.STRICT])}
        quota = rng.choice([4, 8, 16])
        world.queue(name, quota, **fields)
        peer.core.apply(world.policies[ClusterQueue, name])
        peer.core.apply(LocalQueue("default", name, name))
    for index in range(14):
        pod_set, queue = pods(rng.choice([1, 1, 2]), rng.choice([1, 2, 4, 8])), rng.choice("abc")
        priority = rng.randrange(3)
        world.tick(1)
        world.add(f"w{index}", queue, pod_set, priority=priority)
        peer.submit(f"w{index}", pod_set, queue, priority=priority)
    world.come_to_rest()
    peer.wait(21, step=7)
    assert set(peer.current(Kind.COULD_RUN)) == world.running
    for name in world.running:
        peer.admit(name, *world.grant(name).nodes)
    peer.wait(SETTLED, step=12)
    assert not peer.critic.journal.current()


# Needless evictions


def test_evictions_for_a_pod_that_fits_on_no_node_are_futile():
    peer = Peer(4, 32)
    for node in range(4):
        peer.start(f"high{node}", pods(1, 6), f"n{node}", priority=10)
        peer.start(f"low{node}", pods(1, 2), f"n{node}")
    peer.now += 3_600_000
    peer.submit("big", pods(1, 8), priority=10)
    victims = {f"low{node}": "big" for node in range(4)}
    peer.evict(**victims)
    peer.admit("big")
    peer.wait(SETTLED)
    assert peer.faults == dict.fromkeys(victims, Fault.FUTILE)
    finding = peer.critic.journal.past()[0]
    assert (finding.preemptor.name, finding.room.fitting, finding.gpus) == ("big", 0, 2)
    lost = peer.critic.journal.totals()[Kind.NEEDLESS_EVICTION].gpu_ms
    assert lost == pytest.approx(8 * 3_600_000, abs=100)


def test_victims_that_are_seen_apart_are_not_futile_if_the_preemptor_runs():
    peer = Peer(1, 16)
    peer.start("a", pods(1, 4), "n0")
    peer.start("b", pods(1, 4), "n0")
    peer.submit("big", pods(1, 8), priority=1)
    peer.evict(a="big")
    peer.wait(3)
    peer.evict(b="big")
    peer.admit("big", "n0")
    peer.wait(SETTLED)
    assert peer.is_clean


def two_victims(free_gpus=0):
    peer = Peer(1, 8)
    peer.start("old", pods(1, 4), "n0")
    peer.now += 60_000
    peer.start("new", pods(1, 4 - free_gpus), "n0")
    peer.now += 60_000
    return peer


@pytest.mark.parametrize("holds_quota_already", [False, True])
def test_of_two_victims_that_each_suffice_one_could_have_been_spared(holds_quota_already):
    peer = two_victims()
    peer.submit("high", pods(1, 4), priority=1)
    if holds_quota_already:
        peer.admit("high")
    peer.evict(old="high", new="high")
    peer.admit("high", "n0")
    peer.wait(SETTLED)
    assert peer.faults == {"old": Fault.EXCESSIVE}


@pytest.mark.parametrize(("quota", "nodes"), [(8, 2), (16, 1)])
def test_victims_that_the_quota_or_the_room_needs_are_no_finding(quota, nodes):
    peer = Peer(nodes, quota)
    peer.start("a", pods(1, 4), "n0")
    peer.start("b", pods(1, 4), "n0")
    peer.submit("high", pods(1, 6), priority=1)
    peer.evict(a="high", b="high")
    peer.admit("high", "n0")
    peer.wait(SETTLED)
    assert peer.is_clean


def test_two_preemptors_do_not_count_on_the_same_free_quota():
    peer = two_victims(free_gpus=2)
    peer.submit("p1", pods(1, 6), priority=1)
    peer.submit("p2", pods(1, 2), priority=1)
    peer.evict(old="p1", new="p2")
    peer.admit("p1", "n0")
    peer.admit("p2", "n0")
    peer.wait(SETTLED)
    assert peer.is_clean


def test_free_quota_that_the_peer_gave_to_another_in_that_cycle_spares_nobody():
    peer = two_victims(free_gpus=2)
    peer.submit("other", pods(1, 2), priority=2)
    peer.submit("high", pods(1, 2), priority=1)
    peer.evict(new="high")
    peer.admit("other", "n0")
    peer.admit("high", "n0")
    peer.wait(SETTLED)
    assert peer.is_clean


def test_preempting_on_the_first_flavor_is_the_queues_choice():
    peer = Peer(2, 8)
    peer.core.apply(Flavor("g"))
    peer.queue("q", (group(f=8, g=8),))
    peer.start("low", pods(1, 8), "n0")
    peer.submit("high", pods(1, 8), priority=1)
    peer.evict(low="high")
    peer.admit("high", "n0")
    peer.admit("low", "n1", flavor="g")
    peer.wait(SETTLED)
    assert peer.is_clean


@pytest.mark.parametrize("luck", [None, "another ended", "a short preemptor", "a new node", "late"])
def test_a_victim_that_is_back_at_once_is_a_finding_unless_that_was_luck(luck):
    peer = two_victims()
    peer.submit("high", pods(1, 4), priority=1)
    peer.evict(new="")
    if luck == "another ended":
        peer.delete("old")
    elif luck == "a short preemptor":
        peer.admit("high", "n0")
        peer.wait(3)
    elif luck == "a new node":
        peer.node("n1")
    peer.delete("high")
    peer.wait(33 if luck == "late" else 3)
    peer.admit("new", "n0")
    peer.wait(SETTLED)
    assert peer.faults == ({} if luck else {"new": Fault.READMITTED})


@pytest.mark.parametrize("is_withdrawn", [False, True])
def test_a_preemptor_that_is_evicted_in_turn_is_no_luck_unless_its_user_withdrew_it(is_withdrawn):
    peer = two_victims()
    peer.submit("high", pods(1, 4), priority=1)
    waiting = peer.records["high"]
    peer.evict(new="high")
    peer.admit("high", "n0")
    peer.wait(3)
    spec = replace(waiting.spec, active=not is_withdrawn)
    peer.show(replace(waiting, spec=spec, status=WorkloadStatus(attempt=1)))
    peer.admit("new", "n0")
    peer.wait(SETTLED)
    assert peer.faults == ({} if is_withdrawn else {"new": Fault.READMITTED})


# History


def test_the_history_is_bounded_and_the_totals_are_not():
    report = journal.Journal()
    for index in range(3 * journal.HISTORY):
        namespace = "ab"[index % 2]
        report.add(Finding(Kind.NEEDLESS_EVICTION, "", namespace, "w", "q", 1, "", index, index, 7))
    assert [each.ended_at for each in report.past()] == list(range(2999, 1999, -1))
    assert {each.namespace for each in report.past("a")} == {"a"}
    assert report.totals("a")[Kind.NEEDLESS_EVICTION].gpu_ms == 7 * 1500
    assert report.totals()[Kind.NEEDLESS_EVICTION].findings == 3000


def test_a_finding_that_flickers_is_one_finding_and_its_gaps_are_not_counted():
    report, found = journal.Journal(), [Finding(Kind.UNPLACEABLE, "u", "n", "w", "q", 2, "", 0)]
    for second, is_seen in enumerate([True, True, False, True, True]):
        report.update(Kind.UNPLACEABLE, found * is_seen, 1000 * second, 0)
    total = report.totals()[Kind.UNPLACEABLE]
    assert (total.findings, total.gpu_ms) == (1, 2 * 2000)
