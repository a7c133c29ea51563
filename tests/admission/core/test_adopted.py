"""Grants that another scheduler made: no deadline counts the time before we came."""

import pytest
from msgspec.structs import replace

from gangyard.model.resources import GPU
from gangyard.model.workloads import (
    Adoption,
    EvictionCause,
    Grant,
    Owner,
    PodSetGrant,
    State,
    Workload,
    WorkloadSpec,
    WorkloadStatus,
)
from tests.admission.core.world import START, World, pods

HALF_AN_HOUR = 1800


def adopt(timed=True, **spec):
    world = World(nodes=1)
    world.queue("q", 8)
    part = PodSetGrant("main", 1, {GPU: "f"}, {GPU: 8})
    grant = Grant("q", (part,), 1, admitted_at=1, adoption=Adoption(START, timed))
    record = Workload("old", "default", "old", WorkloadSpec("q", (pods(1, 8),), **spec))
    status = WorkloadStatus(State.ADMITTED, 1, grant)
    world.stored["old"] = replace(record, owner=Owner.JOB, status=status)
    world.slow.add("old")
    world.restart()
    return world


def test_its_pods_get_the_whole_timeout_from_the_takeover():
    world = adopt()
    world.wait(HALF_AN_HOUR - 1)
    assert world.state("old") is State.ADMITTED
    world.wait(1)
    assert world.status("old").eviction.cause is EvictionCause.PODS_NOT_READY


def test_where_kueue_had_no_deadline_there_is_none_until_it_has_been_ready():
    world = adopt(timed=False)
    world.wait(3 * HALF_AN_HOUR)
    assert world.state("old") is State.ADMITTED
    for ready in (True, False):
        world.core.set_pods_ready("old", ready)
    world.wait(HALF_AN_HOUR)
    assert world.state("old") is State.EVICTING


@pytest.mark.parametrize(
    ("limit", "state"), [("attempt_seconds", State.ADMITTED), ("max_run_seconds", State.EVICTING)]
)
def test_only_the_limit_that_kueue_counted_too_runs_from_its_admission(limit, state):
    world = adopt(timed=False, **{limit: 60})
    world.wait(60)
    assert world.state("old") is state
