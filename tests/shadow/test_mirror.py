"""The mirror and its real cores, fed with sightings; and the flags that go with --shadow."""

import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from gangyard.errors import InvalidInputError
from gangyard.model.queues import ClusterQueue, Flavor, LocalQueue, Queueing
from gangyard.model.reasons import Obstacle
from gangyard.model.resources import GPU, PODS
from gangyard.model.topology import Node, TopologyUpdate
from gangyard.model.workloads import (
    Eviction,
    EvictionCause,
    Grant,
    Outcome,
    Owner,
    PodSetGrant,
    Result,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from gangyard_admission.core.dialogue import conduct
from gangyard_admission.core.mirror import MirrorCore
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.kubernetes.pods.pod import Pod
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.shadow.mirror import Mirror
from gangyard_admission.shell.shadow.sightings import KUEUE, Member, Sighting
from gangyard_cli.launch.plan import Auth, Plan, Role
from gangyard_placement.core import pods as placed
from gangyard_placement.shell.shadow import ShadowPlacement
from tests.admission.core.world import PLAIN, PREEMPTS, group, pods

NODES = ("n0", "n1", "n2")


class Shadow:
    def __init__(self, queueing=Queueing.BEST_EFFORT):
        self.core, self.placement = MirrorCore(PLAIN), ShadowPlacement(None, None)
        engine = Engine(self.core, self.placement, has_pods=True, decides=False)
        self.published = Published("test")
        self.mirror = Mirror(engine, self.core, self.published, self.placement)
        nodes = tuple(Node(name, {GPU: 8, PODS: 110}) for name in NODES)
        self.placement.core.update_topology(TopologyUpdate(1, 0, snapshot=True, nodes=nodes))
        self.core.apply(Flavor("f"))
        self.core.apply(
            ClusterQueue("q", (group(f=32),), namespaces=(), preemption=PREEMPTS, queueing=queueing)
        )
        self.core.apply(LocalQueue("default", "q", "q"))

    async def settle(self):
        await self.mirror.load()
        conduct(self.core.schedule(), self.placement.core.handle)
        for line in self.core.lines():
            conduct(self.core.judge(line), self.placement.core.handle)
        self.core.check_invariants()
        self.placement.core.check_invariants()

    def add_pod(self, uid, node):
        self.placement.core.update_pod(placed.Pod(uid, uid, {GPU: 4}, node))

    def obstacles(self, uid):
        return [reason.kind for reason in self.core.reasons(uid)]

    def view(self, uids):
        """All but the attempts, which a shadow that starts late can't count."""
        report = self.core.cluster_queue_report("q")
        held = {w.uid: (w.status.state, w.status.grant) for w in self.core.all_holders()}
        unreserved = self.placement.core.unreserved_use(GPU)
        return report, held, unreserved, {uid: self.obstacles(uid) for uid in uids}


def member(uid, node):
    names = {"namespace": "default", "name": uid, "uid": uid, "resourceVersion": "1"}
    metadata = names | {"creationTimestamp": "2030-01-01T00:00:00Z"}
    body = msgspec.json.encode({"metadata": metadata, "spec": {"nodeName": node}})
    return Member(msgspec.json.decode(body, type=Pod), "main")


def sighting(uid, count, state=State.WAITING, nodes=None, priority=0, since=1):
    """`nodes` are by pod."""
    grant = Grant("q", (PodSetGrant("main", count, {GPU: "f"}, {GPU: 4 * count}),), since, since)
    status = WorkloadStatus(
        state,
        grant=None if state is State.WAITING else grant,
        eviction=Eviction(EvictionCause.PREEMPTED, "", 1, 2) if state is State.EVICTING else None,
        outcome=Outcome(Result.SUCCEEDED, 9) if state is State.FINISHED else None,
    )
    spec = WorkloadSpec("q", (pods(count, 4),), priority)
    workload = Workload(uid, "default", uid, spec, owner=Owner.JOB, status=status)
    return Sighting(KUEUE, workload, [member(*each) for each in (nodes or {}).items()])


@pytest.mark.parametrize("seed", range(12))
async def test_after_any_history_it_is_as_if_it_had_just_started(seed):
    """The peer overbooks nodes and quota at will, and events come in either order."""
    chance, queueing = random.Random(seed), list(Queueing)[seed % 3]
    live, sightings, bound = Shadow(queueing), {}, {}
    states = (State.WAITING, *[State.ADMITTED] * 3, State.EVICTING, State.FINISHED, None)
    for step in range(80):
        uid = f"w{(index := chance.randrange(6))}"
        pod = f"{uid}-{chance.randrange(3)}"
        if bound.pop(pod, None):
            live.placement.core.remove_pod(pod)
        else:
            bound[pod] = chance.choice(NODES)
            live.add_pod(pod, bound[pod])
        if state := chance.choice(states):
            own = {pod: node for pod, node in bound.items() if pod.startswith(uid)}
            since = chance.choice((1, 1 + step))
            sightings[uid] = sighting(uid, 1 + index % 3, state, own, index % 2, since)
            live.mirror.saw(sightings[uid])
        else:
            sightings.pop(uid, None)
            live.mirror.lost(uid)
        if step % 8 != 7:
            if chance.random() < 0.6:
                await live.settle()
            continue
        fresh = Shadow(queueing)
        for each in sightings.values():
            fresh.mirror.saw(each)
        await fresh.settle()
        for each in bound.items():
            fresh.add_pod(*each)
        await fresh.settle()
        await live.settle()
        assert live.view(sightings) == fresh.view(sightings)
        assert {each.uid for each in live.published.scan()} == sightings.keys()
        # Each pod takes its room once: in its job's grant, or by itself.
        taken = Counter(live.placement.core.unreserved_use(GPU))
        for holder in live.core.all_holders():
            taken.update(holder.status.grant.pod_sets[0].nodes * 4)
        assert taken == Counter(list(bound.values()) * 4)


async def test_a_pod_of_two_jobs_is_paid_for_by_one_and_then_by_the_other():
    shadow, nodes = Shadow(), {"pod": "n0"}
    shadow.add_pod("pod", "n0")
    for uid in ("old", "new"):
        shadow.mirror.saw(sighting(uid, 1, State.ADMITTED, nodes))
    await shadow.settle()
    assert shadow.core.get("new").status.grant.pod_sets[0].nodes == ()
    shadow.mirror.saw(sighting("old", 1, State.FINISHED, nodes))
    await shadow.settle()
    assert shadow.core.get("new").status.grant.pod_sets[0].nodes == ("n0",)
    assert shadow.placement.core.unreserved_use(GPU) == {}


@pytest.mark.parametrize(
    ("queueing", "obstacle"),
    [(Queueing.STRICT, Obstacle.BEHIND), (Queueing.BEST_EFFORT, Obstacle.WOULD_START)],
)
async def test_the_queues_order_decides_who_would_start(queueing, obstacle):
    shadow = Shadow(queueing)
    shadow.mirror.saw(sighting("a-wide", 7))
    shadow.mirror.saw(sighting("b-small", 1))
    await shadow.settle()
    assert shadow.obstacles("a-wide") == [Obstacle.ROOM]
    assert shadow.obstacles("b-small") == [obstacle]


async def test_it_names_an_earlier_job_that_would_start_too():
    shadow = Shadow()
    shadow.mirror.saw(sighting("a", 6))
    shadow.mirror.saw(sighting("b", 1))
    await shadow.settle()
    assert "unless workload default/a, which is ahead" in shadow.core.reasons("b")[0].explain()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"kubeconfig": None}, "--shadow needs --kubeconfig or --in-cluster"),
        ({"install": True}, "but --install adds"),
        ({"files": [Path("queues.yaml")]}, "but -f applies"),
        ({"auth": Auth.KUBERNETES}, "but --auth kubernetes creates token reviews"),
        ({"webhook_url": "https://127.0.0.1:9443"}, "but --webhook-url"),
        ({"webhook_listen": "127.0.0.1:9443"}, "but --webhook-listen"),
        ({"webhook_service": "a/b"}, "but --webhook-service"),
        ({"advertise": "127.0.0.1:7470"}, "but --advertise"),
    ],
)
def test_flags_that_need_a_write_are_refused(flags, cause):
    flags = {"kubeconfig": Path("config"), "shadow": True} | flags
    with pytest.raises(InvalidInputError, match=cause):
        Plan(Role.ALL, "127.0.0.1:0", False, "info", **flags).check()
