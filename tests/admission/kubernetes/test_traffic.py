"""What spares the API server, and the event loop, when Workloads come and go in thousands."""

import asyncio
import json
from contextlib import suppress
from types import SimpleNamespace as Fake

import pytest
from msgspec.structs import replace

from gangyard.kube.conditions import Conditions
from gangyard.kube.events import Events, Subject
from gangyard.kube.informer import Informer
from gangyard.model import workloads as model
from gangyard.runtime import pacing
from gangyard_admission.shell.kubernetes.queues.status import rest_after
from gangyard_admission.shell.kubernetes.workloads import traffic
from gangyard_admission.shell.kubernetes.workloads.recorder import Recorder, claim_delay
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.webhook.reviews import answer_conversion
from tests.support.cluster_objects import kueue
from tests.support.waiting import eventually


async def test_a_reason_waits_for_a_lull_in_the_decisions(monkeypatch):
    monkeypatch.setattr(traffic, "_LONGEST_WAIT_SECONDS", 3600)
    monkeypatch.setattr(traffic, "_LULL_SECONDS", 0.001)
    writes = traffic.Traffic()
    await writes.give_way()
    with suppress(ConnectionError), writes.decision():
        reason = asyncio.create_task(writes.give_way())
        with writes.decision():
            pass
        done, _ = await asyncio.wait([reason], timeout=0.02)
        assert not done
        raise ConnectionError
    await asyncio.wait_for(reason, 10)


async def test_a_reason_is_written_though_decisions_never_end(monkeypatch):
    monkeypatch.setattr(traffic, "_LONGEST_WAIT_SECONDS", 0.01)
    writes = traffic.Traffic()
    with writes.decision():
        await asyncio.wait_for(writes.give_way(), 10)


async def test_a_rush_is_sat_out_until_it_ends_or_for_the_time_given(monkeypatch):
    monkeypatch.setattr(traffic, "_RUSH_SECONDS", 3600)
    monkeypatch.setattr(traffic, "_RUSH_WAIT_SECONDS", 0.001)
    writes = traffic.Traffic()
    for _ in range(99):
        writes.note_change()
    await asyncio.wait_for(writes.sit_out_rush(3600), 10)
    writes.note_change()
    patient = asyncio.create_task(writes.sit_out_rush(3600))
    await asyncio.wait_for(writes.sit_out_rush(0.01), 10)
    assert not patient.done()
    monkeypatch.setattr(traffic, "_RUSH_SECONDS", 0)
    await asyncio.wait_for(patient, 10)


async def test_only_notes_give_way():
    steps = []

    async def call(_, __, body, **___):
        steps.append(body["type"])

    async def give_way():
        steps.append("gave way")

    events, subject = Events(Fake(call=call)), Subject("v1", "Pod", "n", "p", "u")
    events.note(subject, "Started", "")
    events.warn(subject, "Failed", "")
    sending = asyncio.create_task(events.run(give_way))
    await eventually(lambda: "Normal" in steps)
    sending.cancel()
    assert steps == ["Warning", "gave way", "Normal"]


WAITS = model.WorkloadStatus()
CLAIMS = model.WorkloadStatus(model.State.PREEMPTING, attempt=2, grant=model.Grant("q", (), 0))
RUNS = replace(CLAIMS, state=model.State.ADMITTED, attempt=1)
LOST = replace(WAITS, attempt=2)
PLANS = replace(CLAIMS, victims=(model.Victim("v", 1, model.PreemptionGround.RECLAIM),))


def decided_at_100(written, decided):
    stored, spec = Fake(conditions=lambda: Conditions(())), model.WorkloadSpec("q", ())
    durable = model.Workload("u", "n", "w", spec, status=written)
    tracked = Tracked(stored, durable, None, False, spec, stored, 0)
    tracked.unwritten, tracked.unwritten_since = replace(durable, status=decided), 100
    return tracked


@pytest.mark.parametrize(
    ("written", "decided", "seconds"),
    [
        *((WAITS, CLAIMS, 0.75), (WAITS, PLANS, 0), (WAITS, RUNS, 0), (RUNS, CLAIMS, 0)),
        *((WAITS, LOST, 0.75), (CLAIMS, LOST, 0), (WAITS, replace(LOST, requeue_at=1), 0)),
    ],
)
def test_only_a_claim_that_evicts_and_releases_nothing_is_written_late(written, decided, seconds):
    tracked = decided_at_100(written, decided)
    assert claim_delay(tracked, 100.25, in_a_rush=False) == seconds
    assert claim_delay(tracked, 110, in_a_rush=True) == bool(seconds)
    assert claim_delay(tracked, 130, in_a_rush=True) == 0


async def test_all_claims_that_somebody_waits_for_are_hurried_at_once():
    claims = [decided_at_100(WAITS, CLAIMS) for _ in range(3)]
    draining = asyncio.create_task(Recorder.drain(Fake(_tracker=claims)))
    await eventually(lambda: claims[0].waiters)
    assert [claim_delay(each, 101, in_a_rush=True) for each in claims] == [0, 0, 0]
    for each in reversed(claims):
        await asyncio.sleep(0)
        assert not draining.done()
        each.settle(each.serial)
    await asyncio.wait_for(draining, 10)


@pytest.mark.parametrize(("writes", "seconds"), [(0, 1), (10, 1), (30, 3), (4000, 5)])
def test_a_large_round_of_queue_status_earns_a_longer_rest(writes, seconds):
    assert rest_after(writes) == seconds


async def test_a_conversion_sends_back_all_metadata_but_the_managers():
    body = kueue("Workload", "w", podSets=[])
    kept = body["metadata"] | {"labels": {"a": "b"}, "annotations": {"c": "d"}, "uid": "u"}
    body["metadata"] = kept | {"managedFields": [{"manager": "m"}]}
    request = {"uid": "r", "desiredAPIVersion": "kueue.x-k8s.io/v1beta1", "objects": [body]}
    reply = await answer_conversion({"apiVersion": "v1", "kind": "Review", "request": request})
    assert [each["metadata"] for each in reply["response"]["convertedObjects"]] == [kept]


async def test_other_tasks_run_during_a_long_list_and_a_backlog_of_events(monkeypatch):
    monkeypatch.setattr(pacing, "STRETCH_SECONDS", 0)
    objects = [{"metadata": {"name": str(n), "resourceVersion": str(n)}} for n in range(1, 5)]
    heard = []

    async def call(*_, **__):
        return json.dumps({"metadata": {"resourceVersion": "2"}, "items": objects[:2]}).encode()

    async def stream(*_):
        for each in objects[2:]:
            yield json.dumps({"type": "ADDED", "object": each}).encode()
        await asyncio.Event().wait()

    def on_change(_, new):
        heard.append(new["metadata"]["name"])
        asyncio.get_running_loop().call_soon(heard.append, "other")

    kube = Fake(call=call, stream=stream, is_read_only=False, forbidden=set(), outdated={})
    following = asyncio.create_task(Informer(kube, "/things", dict, on_change).run())
    await eventually(lambda: len(heard) == 8)
    following.cancel()
    assert heard == ["1", "other", "2", "other", "3", "other", "4", "other"]
