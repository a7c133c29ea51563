"""A preview foretells its submission, and leaves no trace.

GANGYARD_SEEDS=40 tries more worlds.
"""

import os
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from gangyard.model.placement import WhatIf
from gangyard.model.previews import Verdict
from gangyard.model.queues import ClusterQueue, Queueing, SharedQueue, StopPolicy, Timing
from gangyard.model.reasons import Obstacle
from gangyard.model.resources import GPU
from gangyard.model.workloads import Owner, State, Workload, WorkloadSpec
from gangyard.wire.previews import encode_preview
from gangyard_admission.core.dialogue import conduct
from tests.admission.core import random_world, shared_world
from tests.admission.core.test_backfill_properties import KueueScript, VolcanoScript
from tests.admission.core.world import PREEMPTS, World, group, pods

SEEDS = range(int(os.environ.get("GANGYARD_SEEDS", 4)))
STEPS = 20


KINDS = {
    "kueue": (random_world.Script, random_world.settings_for),
    "volcano": (shared_world.Script, shared_world.settings_for),
    "kueue-backfill": (KueueScript, KueueScript.settings_for),
    "volcano-backfill": (VolcanoScript, VolcanoScript.settings_for),
}


class QuickWorld(World):
    def apply(self, *policies):
        """Half of the clusters protect their workloads, and spare their work."""
        for policy in policies:
            if isinstance(policy, ClusterQueue | SharedQueue) and self.protects:
                timing = Timing(policy.timing.default_limit_seconds, True, 5000, 3000)
                policy = replace(policy, timing=timing)
            super().apply(policy)

    def check(self):
        """Only at the end of a run; test_properties.py recounts after every pass."""


def scripted(kind, seed):
    script, settings_for = KINDS[kind]
    world = QuickWorld(settings_for(seed))
    world.protects = seed % 4 > 1
    return world, script(seed, world), random.Random(seed)


def preview(world, queue, *pod_sets, owner=Owner.CLIENT, namespace="default", labels=None, **spec):
    def answer(call):
        assert isinstance(call, WhatIf)
        return world.placement.handle(call)

    spec = WorkloadSpec(queue, pod_sets, **spec)
    draft = Workload("", namespace, "draft", spec, labels=labels or {}, owner=owner)
    return conduct(world.core.preview(draft), answer)


def drawn(script, rng):
    """The name and the arguments of a submission that the script might make."""
    asked, world, own = [], script.world, script.random
    slow, script.random = set(world.slow), rng
    world.add = lambda name, *arguments, **fields: asked.append((name, arguments, fields))
    script.submit()
    del world.add
    world.slow, script.random = slow, own
    return asked[0]


def first_decision(world, name):
    """Without the spare pods that it has got in the same pass."""
    spec, status = world.stored[name].spec, world.status(name)
    if status.grant is None:
        return None
    where = [
        (part.name, min(part.count, asked.count), part.flavors, part.nodes[: asked.count])
        for part, asked in zip(status.grant.pod_sets, spec.pod_sets, strict=True)
    ]
    return status.state is State.PREEMPTING, where, {victim.uid for victim in status.victims}


def plans(world):
    """Each workload's booking, and whether it preempts."""
    statuses = ((uid, record.status) for uid, record in world.stored.items())
    return {uid: (each.booking, each.state is State.PREEMPTING) for uid, each in statuses}


def differences(world, name, said):
    done, status = first_decision(world, name), world.status(name)
    if bool(done) != bool(said.pod_sets):
        return ["starts"]
    if done:
        evicts, where, victims = done
        foreseen = [v for v in said.victims if not v.claim]
        # The record doesn't name those whose quota alone it waits for.
        told = {v.workload.uid for v in foreseen if v.ground}
        same = {
            "evicts": evicts == (said.verdict is Verdict.STARTS_AFTER_EVICTIONS),
            "nodes": where == [(p.name, p.count, p.flavors, p.nodes) for p in said.pod_sets],
            "guest": said.guest == status.grant.guest,
            "victims": told <= victims <= {v.workload.uid for v in foreseen},
        }
    else:
        assert said.reasons
        assert all(r.kind is not Obstacle.NOT_EVALUATED for r in said.reasons)
        same = {
            "booking": said.workload.status.booking == status.booking,
            "position": said.position == world.explain(name).position,
        }
    return [what for what, holds in same.items() if not holds]


def submissions(kind, seed):
    """Each one's preview, what then went otherwise, and whether others changed their plans."""
    world, script, rng = scripted(kind, seed)
    for _ in range(STEPS):
        script.step()
        world.come_to_rest()
        world.tick(1)
        world.settle()
        name, arguments, fields = drawn(script, rng)
        said, before = preview(world, *arguments, **fields), plans(world)
        world.add(name, *arguments, **fields)
        while world.core.has_work and world.core.get(name).status.grant is None:
            world.schedule()
        world.persist()
        after = plans(world)
        yield said, differences(world, name, said), any(after[u] != before[u] for u in before)
        for record in list(world.stored.values()):
            if record.uid not in world.slow:
                world.confirm(record)
        world.settle()
        if said.verdict is Verdict.NEVER_STARTS and rng.random() < 0.8:
            world.core.delete(name)
            del world.stored[name]


@pytest.mark.parametrize("kind", KINDS)
def test_a_submission_does_what_its_preview_said_unless_others_change_their_plans(kind):
    seen = Counter()
    for seed in SEEDS:
        for step, (said, wrong, others_replanned) in enumerate(submissions(kind, seed)):
            assert not wrong or others_replanned, (seed, step, wrong, said)
            seen[said.verdict] += 1
            seen["wrong"] += bool(wrong)
            seen["books"] += bool(said.workload.status.booking)
            seen["borrows"] += bool(said.borrowed)
    assert min(seen[each] for each in (*list(Verdict)[:4], "borrows")) >= 1, seen
    assert seen["books"] or "backfill" not in kind, seen
    assert seen["wrong"] <= len(SEEDS) * STEPS // 100, seen


def test_a_booking_that_displaces_another_may_end_up_on_other_nodes():
    """The borrower loses its booking, and what then starts makes the newcomer's move."""
    outcomes = (each[1:] for each in submissions("kueue-backfill", 15))
    assert (["booking"], True) in outcomes


@pytest.mark.parametrize("kind", KINDS)
def test_previews_change_no_decision(kind):
    for seed in SEEDS[::3]:
        worlds = []
        for previews in (0, 1):
            world, script, rng = scripted(kind, seed)
            worlds.append(world)
            world.wake_ups = []
            for _ in range(STEPS):
                script.step()
                # Shares are worked out when first needed, and their changes are reported then.
                if with_shares := seed % 2:
                    world.core.shared_queue_report("root")
                for _ in range(previews):
                    _, arguments, fields = drawn(script, rng)
                    preview(world, *arguments, **fields)
                core = world.core
                changed = (
                    core.take_changed_queues(),
                    with_shares and core.take_shared_queues_changed(),
                )
                world.wake_ups.append((core.has_work, core.next_deadline(), changed))
        plain, previewed = worlds
        previewed.core.check_invariants()
        assert plain.history == previewed.history, seed
        assert plain.calls == previewed.calls, seed
        assert plain.wake_ups == previewed.wake_ups, seed


def test_nobody_sees_the_draft_while_placement_answers():
    world = World(nodes=1)
    world.queue("q", 16, queueing=Queueing.STRICT)
    world.submit("runs", "q", pods(1, 4))
    world.submit("waits", "q", pods(1, 8))
    before = world.core.reasons("waits")
    draft = Workload("", "default", "draft", WorkloadSpec("q", (pods(1, 2),), priority=9))
    dialogue = world.core.preview(draft)
    next(dialogue)
    assert world.core.reasons("waits") == before
    world.check()
    dialogue.close()
    world.check()


def test_no_route_is_remembered_for_a_queue_without_workloads():
    world = World(nodes=1)
    world.queue("q", 8)
    world.settle()
    assert preview(world, "q", pods(1, 8)).verdict is Verdict.STARTS
    world.apply(replace(world.policies[ClusterQueue, "q"], stop=StopPolicy.HOLD))
    world.submit("late", "q", pods(1, 8))
    assert world.obstacles("late") == [Obstacle.QUEUE_STOPPED]


def test_quota_that_a_strict_head_keeps_is_not_offered():
    world = World(nodes=4)
    world.queue("strict", 16, parent="all", queueing=Queueing.STRICT)
    world.queue("other", 0, parent="all")
    world.submit("runs", "strict", pods(1, 8))
    assert preview(world, "other", pods(1, 4)).borrowed == {GPU: 4}
    world.submit("head", "strict", pods(2, 8))
    for queue, words in (("other", "is kept for the first"), ("strict", "default/head is ahead")):
        said = preview(world, queue, pods(1, 4))
        assert said.verdict is Verdict.WAITS
        assert words in said.reasons[0].explain()


def test_a_shortage_of_quota_does_not_hide_that_no_node_is_large_enough():
    world = World(nodes=2)
    world.queue("q", (group(f=16, g=4),))
    world.submit("runs", "q", pods(1, 8))
    assert preview(world, "q", pods(2, 8)).verdict is Verdict.WAITS
    said = preview(world, "q", pods(1, 16))
    assert said.verdict is Verdict.NEVER_STARTS
    assert [reason.kind for reason in said.reasons] == [Obstacle.QUOTA, Obstacle.ROOM]
    assert "Even idle" in said.reasons[1].explain()


def test_a_booking_admits_only_a_short_job_or_a_guest():
    world = World(nodes=2)
    world.queue("q", 16, queueing=Queueing.BACKFILL)
    world.submit("runs", "q", pods(1, 8), max_run_seconds=600)
    booking = preview(world, "q", pods(2, 8)).workload.status.booking
    assert booking.start_by == world.now + 600_000
    world.submit("gang", "q", pods(2, 8), max_run_seconds=600)
    assert [reason.kind for reason in preview(world, "q", pods(1, 8)).reasons] == [Obstacle.BOOKED]
    short = preview(world, "q", pods(1, 8), max_run_seconds=500)
    guest = preview(world, "q", pods(1, 8), interruptible=True)
    assert [(each.verdict, each.guest) for each in (short, guest)] == [
        (Verdict.STARTS, False),
        (Verdict.STARTS, True),
    ]


def test_a_victim_is_offered_only_after_its_minimum_run_time_with_the_work_that_it_loses():
    world = World(nodes=1)
    world.queue("q", 8, preemption=PREEMPTS, timing=Timing(min_run_ms=60_000))
    world.submit("low", "q", pods(1, 8))
    assert preview(world, "q", pods(1, 8), priority=1).reasons[-1].kind is Obstacle.MIN_RUN_TIME
    world.wait(100)
    [victim] = preview(world, "q", pods(1, 8), priority=1).victims
    assert (victim.workload.name, victim.lost_gpu_seconds) == ("low", 800)


def test_a_victim_that_is_stopping_already_has_a_ground_in_the_api():
    world = World(nodes=1)
    world.queue("q", 8, preemption=PREEMPTS)
    world.submit("slow", "q", pods(1, 8))
    world.slow.add("slow")
    world.submit("first", "q", pods(1, 4), priority=1)
    said = encode_preview(preview(world, "q", pods(1, 4), priority=1))
    assert [(each.name, each.ground) for each in said.victims] == [("slow", "AlreadyStopping")]
