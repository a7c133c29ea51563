"""Events expire, so they are renewed. An hour is too long to wait: the neighbours are stand-ins."""

import asyncio
from types import SimpleNamespace as Fake

import msgspec

from gangyard.errors import UnavailableError
from gangyard.kube import events
from gangyard.kube.events import Events, Subject
from gangyard.model.reasons import Blocked, Obstacle
from gangyard.model.settings import Settings
from gangyard.model.workloads import State, Workload, WorkloadSpec, WorkloadStatus
from gangyard_admission.shell.kubernetes import notices
from gangyard_admission.shell.kubernetes.workloads.tracked import Tracked
from gangyard_admission.shell.kubernetes.workloads.traffic import Traffic
from tests.support.waiting import eventually

JOB = Subject("batch/v1", "Job", "n", "a", "job-uid")


class Recording:
    def __init__(self, failures=0):
        self.bodies, self._failures = [], failures

    async def call(self, method, path, body, **options):
        self._failures -= 1
        if self._failures >= 0:
            raise UnavailableError("busy")
        self.bodies.append(body)


async def test_one_event_is_renewed_with_fresh_numbers_until_the_job_starts(monkeypatch):
    for name in ("RENEWAL_SECONDS", "_DELAY_SECONDS", "_RETRY_SECONDS"):
        monkeypatch.setattr(notices, name, 0.01)
    kube, tracker = Recording(failures=1), Fake(listeners=[], reason_listeners=[])

    async def audience(_):
        return [JOB], []

    core = Fake(reasons=lambda uid: [Blocked(Obstacle.QUOTA, f"{len(kube.bodies)} are free.")])
    core.settings = Settings()
    teller = notices.Notices(Fake(core=core), tracker, Traffic(), Fake(of=audience), Events(kube))
    shown = {"QuotaReserved": {"status": "False", "reason": "WaitingForQuota", "message": "Old."}}
    stored, spec = Fake(conditions=lambda: shown), WorkloadSpec("q", ())
    tracked = Tracked(stored, Workload("u", "n", "w", spec), JOB, False, spec, stored, 0)
    tracked.waiting_kind = Obstacle.QUOTA
    [changed] = tracker.listeners
    changed(tracked)
    running = asyncio.create_task(teller.run())
    await eventually(lambda: len(kube.bodies) >= 3)
    assert [body["message"] for body in kube.bodies[:3]] == [f"{n} are free." for n in range(3)]
    assert len({body["metadata"]["name"] for body in kube.bodies}) == 1

    admitted = WorkloadStatus(State.ADMITTED)
    tracked.durable = msgspec.structs.replace(tracked.durable, status=admitted)
    changed(tracked)
    assert not any((teller._standings, teller._news, teller._renewals))
    running.cancel()


async def test_the_same_warning_is_sent_again_before_it_expires(monkeypatch):
    kube, clock = Recording(), [0]
    monkeypatch.setattr(events, "now_ms", lambda: clock[0])
    sender = Events(kube)
    running = asyncio.create_task(sender.run())
    for minutes, count in ((0, 1), (30, 1), (45, 2)):
        clock[0] = minutes * 60_000
        sender.warn(JOB, "Misconfigured", "no such class")
        await eventually(lambda count=count: kube.bodies and kube.bodies[-1]["count"] == count)
    assert [body["lastTimestamp"][11:16] for body in kube.bodies] == ["00:00", "00:45"]
    running.cancel()
