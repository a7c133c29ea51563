"""From Volcano's live objects to a grant, without a cluster."""

import random
from collections import Counter

import msgspec
import pytest

from gangyard.manifests import Defaults
from gangyard.model.settings import Settings
from gangyard.model.workloads import PodSet, State, WorkloadSpec
from gangyard_admission.shell.kubernetes.from_volcano.grants import Runner, running_status
from gangyard_admission.shell.kubernetes.pod_groups.live import read_live_group
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from tests.migration.volcano_records import GPU, SCHEDULING, pod_spec

CREATED = "2030-01-01T00:00:00Z"


def part(count, spare, ranks, is_whole=True, ended=0):
    spec = WorkloadSpec("", (PodSet("w", count, {GPU: 2}, spare=spare),), shared_queue="q")
    runners = [Runner(str(rank), "w", f"n{rank}", rank) for rank in ranks]
    return running_status(spec, runners, 0, is_whole=is_whole, ended={"w": ended}).grant.pod_sets[0]


@pytest.mark.parametrize(
    ("arguments", "nodes", "count", "least"),
    [
        ((2, 3, [0, 1, 4]), ("n0", "n1", "", "", "n4"), 3, None),
        ((2, 3, [1, 3, 4]), ("n3", "n1", "", "", "n4"), 3, None),
        ((3, 0, [2], False), ("", "", "n2"), 3, None),
        ((3, 0, [2], False, 1), ("n2", ""), 2, 2),
        ((3, 0, [2]), ("n2",), 1, 1),
        ((1, 0, []), (), 0, 0),
    ],
)
def test_ranks_and_holes(arguments, nodes, count, least):
    found = part(*arguments)
    assert (found.nodes, found.count, found.least) == (nodes, count, least)
    assert found.usage == {GPU: 2 * count, "pods": count}


def test_every_pod_gets_one_slot_and_a_whole_gang_has_no_hole_in_its_minimum():
    chance = random.Random(11)
    for _ in range(500):
        count, spare = chance.randrange(5), chance.randrange(5)
        ranks = chance.sample(range(count + spare), chance.randint(0, count + spare))
        found = part(count, spare, ranks)
        assert Counter(filter(None, found.nodes)) == Counter(f"n{rank}" for rank in ranks)
        assert all(found.nodes[: min(count, len(ranks))])
        assert len(found.nodes) <= count + spare


def live(minimum, *pods):
    identity = {"namespace": "n", "resourceVersion": "1", "creationTimestamp": CREATED}
    metadata = identity | {"name": "g", "uid": "g"}
    group = {"apiVersion": SCHEDULING, "kind": "PodGroup", "metadata": metadata}
    bodies = [
        {
            "metadata": identity | {"name": f"p{i}", "uid": f"p{i}", "annotations": marks},
            "spec": spec,
        }
        for i, (spec, marks) in enumerate(pods)
    ]
    decoded = msgspec.json.decode(msgspec.json.encode(bodies), type=list[Pod])
    group["spec"] = {"minMember": minimum, "queue": "q"}
    return read_live_group("PodGroup", group, decoded, Defaults(), Settings(), "default")


def test_a_group_waits_runs_or_is_not_yet_one():
    unbound, bound = (pod_spec(), {}), (pod_spec(nodeName="a"), {})
    assert live(2, unbound) is None
    waiting = live(2, unbound, unbound).status(5)
    assert (waiting.state, waiting.queued_at) == (State.WAITING, 1_893_456_000_000)
    assert live(2, bound, unbound).status(5).grant.pod_sets[0].nodes == ("a", "")
    # Its other pods have ended and are gone, and must not be waited for.
    assert live(3, bound).status(5).grant.pod_sets[0].nodes == ("a",)


def test_a_running_pod_keeps_its_share_of_a_gpu():
    spec = pod_spec(nodeName="a")
    limits = {"volcano.sh/vgpu-number": "1", "volcano.sh/vgpu-memory": "3000"}
    spec["containers"][0]["resources"] = {"limits": limits}
    marks = {"volcano.sh/vgpu-ids-new": "GPU-7,NVIDIA,3000,0:"}
    [seat] = live(1, (spec, marks)).status(5).grant.pod_sets[0].seats
    assert [(share.card, share.memory) for share in seat.shares] == [("GPU-7", 3000)]
