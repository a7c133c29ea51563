"""Which pod is bound where and when, and what pods cost."""

import pytest
from msgspec.structs import replace

from gangyard.model.labels import JOB_UID_LABEL, POD_OWNERS_LABEL
from gangyard.model.placement import Reservation, ReservationId, Retire
from gangyard.model.resources import GPU
from gangyard.model.workloads import Ranking
from gangyard_placement.core.pods import Claim
from gangyard_placement.core.slots import Slots
from tests.placement.support import RANK, Yard, foreign_pod, gang, held, ids, node, pod, pods


@pytest.fixture
def yard():
    return Yard(node("a"), node("b"), binds_pods=True)


def test_pods_are_bound_by_rank_once_committed_without_waiting_for_each_other(yard):
    yard.reserve("job", pods(2))
    yard.see(pod("job-1"))
    assert yard.binds() == {}
    yard.commit("job")
    assert yard.binds() == {"job-1": "b"}
    yard.see(pod("job-1", node="b"), pod("job-0"))
    assert yard.binds() == {"job-0": "a"}


def test_pods_without_a_rank_leave_others_theirs(yard):
    yard.see(pod("job-any"), pod("job-0-late"))
    yard.start("job", pods(2))
    assert yard.binds() == {"job-0-late": "a", "job-any": "b"}


def test_a_gang_gets_binds_in_its_grace_period_and_none_once_it_is_stopping(yard):
    yard.start("job", pods(2))
    yard.call(Retire(ids("job")))
    yard.see(pod("job-0"))
    assert yard.binds() == {"job-0": "a"}
    yard.call(Retire(ids("job"), stopping=ids("job")))
    yard.see(pod("job-1"))
    assert yard.binds() == {}


def test_a_replacement_waits_for_the_slot(yard):
    yard.start("job", pods(1))
    yard.see(pod("job-0", node="a", terminating=True), pod("job-0-again"))
    assert yard.binds() == {}
    yard.lose("job-0")
    assert (yard.binds(), yard.news()) == ({"job-0-again": "a"}, None)


@pytest.mark.parametrize(
    "fields",
    [
        {"gated": True},
        {"terminating": True},
        {"ours": False},
        {"claim": Claim(*ids("job"), "elsewhere", "main")},
        {"claim": Claim(*ids("job"), "default", "other")},
        {"claim": Claim(ReservationId("job", 0), "default", "main")},
    ],
)
def test_only_the_reservations_own_pods_are_bound(yard, fields):
    yard.start("job", pods(1))
    yard.see(pod("job-0", **fields))
    assert (yard.binds(), yard.damage()) == ({}, {})


def test_a_pod_that_asks_for_more_ends_its_gang_and_stops_further_binds(yard):
    job = replace(gang("job", pods(3, 4)), labels={JOB_UID_LABEL: "the-job"})
    yard.sync(Reservation(job, {"main": ("a", "a", "b")}, committed=True))
    yard.see(pod("job-0", 5, owners=("the-job",)), pod("job-2", 4, owners=("the-job",)))
    (damage,) = yard.news().damaged
    cause = "pod job-0 can't be bound: it asks for 1 nvidia.com/gpu more than was admitted"
    assert (yard.binds(), damage.message, damage.repair) == ({}, cause, None)


@pytest.mark.parametrize("marks", [{}, {POD_OWNERS_LABEL: "any"}])
@pytest.mark.parametrize("pod_first", [False, True])
def test_an_orphan_gets_its_slot_back_after_a_restart(yard, marks, pod_first):
    job = replace(gang("job", pods(1, 5)), labels={JOB_UID_LABEL: "the-job"} | marks)
    orphan = pod("job-0", 5, node="a", placed=True)
    if pod_first:
        yard.see(orphan)
    for _ in range(2):
        yard.sync(Reservation(job, {"main": ("a",)}, committed=True))
        yard.see(orphan)
        yard.core.tick()
        assert (yard.damage(), yard.free_gpus()["a"], yard.core.take_removals()) == ({}, 3, [])


def test_a_pod_that_another_scheduler_put_beside_ours_does_not_take_its_slot(yard):
    """As an elastic job's spare pod is, between an uninstall and the next start."""
    spare = pod("job-early", 4, node="a", ours=False)
    yard.see(spare, pod("job-late", 4, node="a", placed=True))
    yard.sync(Reservation(gang("job", pods(1, 4)), {"main": ("a",)}, committed=True))
    yard.core.tick()
    assert yard.core.take_removals() == []


def test_an_orphan_that_has_no_node_gets_no_slot(yard):
    job = replace(gang("job", pods(1, 4)), labels={JOB_UID_LABEL: "the-job"})
    yard.sync(Reservation(job, {"main": ("a",)}, committed=True))
    yard.see(pod("job-0", 4, placed=True))
    assert yard.binds() == {}


@pytest.mark.parametrize("gpus", [4, 100])
@pytest.mark.parametrize("owners", [(), ("another-job",)])
def test_a_stranger_with_the_same_annotations_neither_uses_nor_harms_a_reservation(
    yard, gpus, owners
):
    job = replace(gang("job", pods(1, 4)), labels={JOB_UID_LABEL: "the-job"})
    yard.sync(Reservation(job, {"main": ("a",)}, committed=True))
    yard.see(pod("job-0-copy", gpus, owners=owners), pod("job-0-squat", 4, node="a", owners=owners))
    yard.core.kubelet_refused("job-0-squat", "OutOfcpu")
    yard.see(pod("job-0", 4, owners=("the-job",)))
    assert (yard.binds(), yard.damage()) == ({"job-0": "a"}, {})
    assert "job the-job, which is not its owner" in yard.core.why_pending("job-0-copy")


@pytest.mark.parametrize(
    ("fields", "stray", "cause"),
    [
        ({}, pod("job-0", 5), "asks for 1 nvidia.com/gpu more than was admitted"),
        ({"by_client": True}, pod("job-0", 4), "a gRPC client runs"),
        ({"namespace": "other"}, pod("job-0", 4), "job/1 is not of its namespace"),
        ({}, pod("job-0", 4, claim=Claim(*ids("job"), "default", "x")), "has no pod set 'x'"),
        ({}, pod("nobody-0", 4), "has no reservation nobody/1"),
    ],
)
def test_a_stray_pod_stays_pending_and_is_told_why(yard, fields, stray, cause):
    job = replace(gang("job", pods(1, 4)), **fields)
    yard.sync(Reservation(job, {"main": ("a",)}, committed=True))
    yard.see(stray)
    assert (yard.binds(), yard.damage()) == ({}, {})
    assert cause in yard.core.why_pending(stray.uid)
    yard.see(pod("job-0-proper", 4))
    assert yard.binds() == ({} if fields else {"job-0-proper": "a"})


def test_no_more_pods_are_bound_than_were_admitted(yard):
    yard.start("job", pods(2, 1))
    yard.see(*(pod(f"job-{rank}", 1) for rank in range(3)))
    assert (yard.binds(), yard.damage()) == ({"job-0": "a", "job-1": "a"}, {})


def test_pods_that_are_created_in_stages_start_and_keep_their_room(yard):
    yard.start("job", pods(1, name="launcher"), pods(1))
    yard.see(pod("job-0"))
    (first,) = yard.binds().values()
    assert yard.reserve("other", pods(1)).fitting == 0
    yard.see(pod("job-0", node=first))
    yard.see(pod("job-0-launcher", claim=Claim(*ids("job"), "default", "launcher")))
    assert {first, *yard.binds().values()} == {"a", "b"}


@pytest.mark.parametrize(
    ("ranking", "labels", "rank"),
    [
        (Ranking(offset=1), {RANK: "4"}, 3),
        (Ranking("group", 2), {RANK: "0", "group": "1"}, 2),
        (Ranking("group", 2, 1), {RANK: "2", "group": "1"}, 3),
        (Ranking("group", 2), {RANK: "2", "group": "0"}, 0),
        (Ranking("group", 2), {RANK: "1"}, 0),
        (None, {RANK: "9" * 5000}, 0),
    ],
)
def test_a_rank_counts_groups_and_an_offset(ranking, labels, rank):
    yard = Yard(*map(node, "abcd"), binds_pods=True)
    nodes = yard.start("job", pods(4, ranking=ranking))["main"]
    yard.see(pod("job-x", labels=labels))
    assert yard.binds() == {"job-x": nodes[rank]}


def test_other_schedulers_pods_count_even_on_a_node_that_is_not_known_yet(yard):
    yard.see(foreign_pod("x", 3, "a"), foreign_pod("y", 8, "c"), foreign_pod("pending", 8, ""))
    yard.set_nodes(node("a"), node("c"))
    assert yard.free_gpus() == {"a": 5}
    yard.news()
    yard.see(foreign_pod("x", 1, "a"))
    assert yard.news().largest_free[GPU] == 7


def test_revoked_room_stays_charged_until_the_pods_are_gone(yard):
    yard.start("job", pods(2))
    yard.see(pod("job-0", node="a"), pod("job-1"))  # The second bind is in flight.
    assert yard.release("job").largest_free is None
    assert yard.free_gpus() == {}
    yard.lose("job-1")
    assert (yard.news().largest_free[GPU], yard.free_gpus()) == (8, {"b": 8})


@pytest.mark.parametrize("restart", [False, True])
def test_a_preemptor_waits_for_its_victims_pods(restart):
    yard = Yard(node("a"), binds_pods=True)
    yard.see(pod("victim-0", node="a"))
    if restart:
        yard.sync(held("victim", 8, "a"), held("urgent", 8, "a", committed=False))
    else:
        yard.sync(held("victim", 8, "a"))
        yard.reserve("urgent", pods(1), replacing=["victim"])
    yard.commit("urgent")
    yard.see(pod("urgent-0"))
    yard.release("victim")
    assert (yard.binds(), yard.damage()) == ({}, {})
    yard.lose("victim-0")
    assert yard.binds() == {"urgent-0": "a"}


def test_after_a_restart_running_pods_are_counted_once(yard):
    yard.see(pod("job-1", 4, node="b"), pod("job-0", 4))
    yard.sync(held("job", 4, "a", "b"))
    assert (yard.binds(), yard.free_gpus()) == ({"job-0": "a"}, {"a": 4, "b": 4})


def test_pods_without_a_slot_are_not_looked_at_again_for_each_that_comes(yard, monkeypatch):
    yard.start("job", pods(2, 1, spare=100))
    looks, rank_of = [], Slots.rank_of
    monkeypatch.setattr(Slots, "rank_of", lambda *args: looks.append(1) or rank_of(*args))
    yard.see(*(pod(f"job-{rank}", 1) for rank in reversed(range(102))))
    assert yard.binds().keys() == {"job-0", "job-1"}
    assert len(looks) <= 3 * 102
