"""Pod rules and NUMA zones are charged once, and tested again when a pod is to be bound."""

import msgspec
import pytest

from gangyard.model.devices import SINGLE_NUMA_NODE, Numa, Zone
from gangyard.model.inventory import class_resource
from gangyard.model.placement import Reservation, Reserve
from gangyard.model.pod_rules import HostPort, PodRules, PodTerm
from gangyard.model.resources import GPU
from gangyard.model.selectors import Requirement
from gangyard_placement.shell.pods import KubePod, read_pod
from tests.placement.support import Yard, foreign_pod, gang, node, pod, pods
from tests.placement.test_repair import A, B, repairs

PORT = PodRules(host_ports=(HostPort(80),))
WEB = {"app": "web"}
SHY = PodRules(anti_affinity=(PodTerm("zone", (Requirement("app", "In", ("web",)),)),))


def zoned(name, *available):
    zones = tuple(Zone(f"z{n}", {GPU: 4}, {GPU: free}) for n, free in enumerate(available))
    return node(name, numa=Numa(SINGLE_NUMA_NODE, zones))


def test_a_port_that_another_schedulers_pod_took_moves_the_slot():
    yard = Yard(A, B, binds_pods=True)
    yard.start("job", pods(1, 1, rules=PORT))
    yard.see(foreign_pod("web", 0, "a", rules=PORT), pod("job-0", 1, rules=PORT))
    assert (yard.binds(), repairs(yard.news())) == ({}, {"job": "b"})
    assert "host port 80" in yard.damage()["job"]


def test_a_pod_waits_for_a_rival_that_is_leaving_another_node():
    yard = Yard(*(node(name, labels={"zone": "z"}) for name in "ab"), binds_pods=True)
    yard.start("job", pods(1, rules=SHY))
    yard.see(foreign_pod("web", 0, "b", labels=WEB, terminating=True), pod("job-0", rules=SHY))
    assert (yard.binds(), yard.damage()) == ({}, {})
    assert "anti-affinity" in yard.core.why_pending("job-0")
    yard.lose("web")
    assert yard.binds() == {"job-0": "a"}


def test_a_slot_and_its_pod_hold_a_port_until_both_have_gone():
    yard = Yard(A, binds_pods=True)
    yard.start("job", pods(1, 1, rules=PORT))
    yard.see(pod("job-0", 1, node="a", rules=PORT))
    assert yard.what_if(pods(1, 1, rules=PORT), gone=["job"]).assignment == {"main": ("a",)}
    yard.release("job")
    assert yard.what_if(pods(1, 1, rules=PORT)).fitting == 0
    yard.lose("job-0")
    assert yard.what_if(pods(1, 1, rules=PORT)).assignment == {"main": ("a",)}


def test_a_relabelled_pod_wakes_refusals_and_repairs_come_first():
    yard = Yard(node("a", labels={"zone": "z"}), binds_pods=True)
    yard.see(foreign_pod("web", 0, "a", labels=WEB))
    yard.sync(Reservation(gang("job", pods(1, rules=SHY)), {"main": ("",)}, committed=True))
    assert yard.reserve("waiter", pods(1, rules=SHY)).by_rules
    yard.see(foreign_pod("web", 0, "a"))
    change = yard.news()
    assert (change.loosened, repairs(change)) == (True, {"job": "a"})


def test_seats_are_charged_after_a_restart_and_once_with_their_pods():
    yard = Yard(zoned("a", 4, 4), binds_pods=True)
    job = gang("job", pods(2, 3))
    (placed,) = yard.call(Reserve((job,)))
    yard = Yard(node("a"), binds_pods=True)
    yard.sync(Reservation(job, placed.nodes, True, seats=placed.seats))
    yard.set_nodes(zoned("a", 4, 4))
    assert [yard.what_if(pods(3, gpus)).fitting for gpus in (1, 2)] == [2, 0]
    yard.see(pod("job-0", 3), pod("job-1", 3))
    assert {bind.seat.zones for bind in yard.core.take_binds()} == {("z0",), ("z1",)}
    assert [yard.what_if(pods(3, gpus)).fitting for gpus in (1, 2)] == [2, 0]


def test_a_zone_report_is_news_only_if_it_shows_more_room():
    yard = Yard(zoned("a", 4, 4))
    yard.set_nodes(zoned("a", 2, 4))
    assert yard.news() is None
    yard.set_nodes(zoned("a", 4, 4))
    assert yard.news().largest_free[GPU] == 8


def test_devices_that_pass_to_another_class_are_not_promised_again():
    old, new = class_resource("old"), class_resource("new")
    yard = Yard(node("a", resources={old: 2}))
    yard.start("job", pods(1, 0, requests={old: 2}))
    yard.set_nodes(node("a", resources={new: 2}))
    assert yard.reserve("next", pods(1, 0, requests={new: 1})).fitting == 0
    assert yard.release("job").largest_free[new] == 2
    assert yard.reserve("next", pods(1, 0, requests={new: 1})) == {"main": ("a",)}


@pytest.mark.parametrize(
    ("status", "started"),
    [
        ({}, False),
        ({"phase": "Pending"}, False),
        ({"phase": "Pending", "startTime": "2026-01-01T00:00:00Z"}, True),
        ({"phase": "Running"}, True),
    ],
)
def test_a_pod_has_started_once_it_has_a_start_time_or_has_left_pending(status, started):
    body = {
        "metadata": {"uid": "u", "namespace": "default", "name": "p"},
        "spec": {"nodeName": "a", "containers": [{"name": "main"}]},
        "status": status,
    }
    assert read_pod(msgspec.convert(body, KubePod)).presence.admitted is started


def test_a_pod_whose_toleration_compares_numbers_still_takes_its_room():
    container = {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}}
    toleration = {"key": "sla", "operator": "Gt", "value": "950"}
    body = {
        "metadata": {"uid": "u", "namespace": "default", "name": "p"},
        "spec": {"nodeName": "a", "containers": [container], "tolerations": [toleration]},
    }
    assert read_pod(msgspec.convert(body, KubePod)).requests["nvidia.com/gpu"] == 8
