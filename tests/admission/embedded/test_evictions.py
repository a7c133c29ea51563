"""What happens to a workload while it holds quota: evictions, leases and admission checks."""

from msgspec.structs import replace

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.runtime.clock import now_ms
from tests.admission.embedded.support import (
    ADMITTED,
    EVICTING,
    FINISHED,
    PATIENT,
    RESERVED,
    WAITING,
    basics,
    kueue,
    nodes_of,
    obstacles,
    refused,
    request,
    running,
    workload,
)
from tests.support.waiting import eventually

CHECKED = [
    *basics(admissionChecksStrategy={"admissionChecks": [{"name": "budget"}]}),
    kueue("AdmissionCheck", "budget", controllerName="example.com/budget"),
]


async def renew(yard, *references):
    return await yard.stub.RenewLeases(pb.RenewLeasesRequest(workloads=references))


async def answer(yard, state, **fields):
    fields = {"name": "w", "attempt": 1, "check": "budget", "state": state} | fields
    return (await yard.stub.SetAdmissionCheck(pb.SetAdmissionCheckRequest(**fields))).workload


async def test_a_preemptor_starts_once_its_victim_is_released(tmp_path):
    async with running(tmp_path, basics()) as yard:
        low = await yard.start("low", pods=2)
        with refused("FAILED_PRECONDITION", "not evicted"):
            await yard.release("low", 1)
        await yard.submit("high", priority=1)
        notice = await yard.until("low", EVICTING)
        assert (notice.eviction.cause, nodes_of(notice)) == ("Preempted", nodes_of(low))
        grace = (
            notice.eviction.deadline.ToMilliseconds() - notice.eviction.evict_time.ToMilliseconds()
        )
        assert grace == PATIENT.eviction_grace_ms
        assert (await renew(yard, {"name": "low"})).workloads[0].eviction == notice.eviction
        high = await yard.blocked_by("high", pb.OBSTACLE_VICTIMS)
        assert (high.state, high.HasField("admission")) == (WAITING, False)
        assert await yard.names(states=[WAITING]) == ["high"]
        assert (await yard.release("high", high.attempt)).state == WAITING

        with refused("INVALID_ARGUMENT", "attempt"):
            await yard.release("low", 0)
        with refused("FAILED_PRECONDITION", "no attempt 2"):
            await yard.release("low", 2)
        with refused("NOT_FOUND"):
            await yard.release("low", 1, uid="another")
        assert (await yard.release("low", 1)).state == WAITING
        await yard.until("high", ADMITTED)
        await yard.finish("high")
        again = await yard.until("low", ADMITTED)
        assert (again.attempt, again.HasField("eviction")) == (2, False)
        assert await yard.release("low", 1) == again


async def test_a_silent_victim_loses_its_nodes_at_the_deadline(tmp_path):
    async with running(tmp_path, basics(), replace(PATIENT, eviction_grace_ms=200)) as yard:
        await yard.start("low", pods=2)
        high = await yard.start("high", priority=1)
        low = await yard.get("low")
        assert (low.state, low.eviction.cause) == (WAITING, "Preempted")
        assert high.admission.admit_time.ToMilliseconds() >= low.eviction.deadline.ToMilliseconds()


async def test_deleting_a_node_evicts_a_gang_that_is_not_repaired_in_time(tmp_path):
    async with running(tmp_path, basics(), replace(PATIENT, repair_timeout_ms=100)) as yard:
        await yard.start("w", pods=2)
        await yard.delete("Node", "a")
        assert (await yard.until("w", EVICTING)).eviction.cause == "NodeFailures"


async def test_a_lease_lapses_only_without_renewals_and_while_it_holds_quota(tmp_path):
    async with running(tmp_path, basics()) as yard:
        _, _, waits = await yard.submit_all(
            [
                request("renewed", lease_seconds=3),
                request("silent", lease_seconds=3),
                request("waits", pods=2, lease_seconds=1),
            ]
        )
        assert waits.workload.spec.lease_seconds == 1

        async def lapsed():
            await renew(yard, {"name": "renewed"})
            return (await yard.get("silent")).state == FINISHED

        await eventually(lapsed)
        silent = await yard.get("silent")
        assert silent.outcome.result == pb.RESULT_FAILED
        assert "lease" in silent.outcome.message.lower()
        granted_at = silent.admission.reserve_time.ToMilliseconds()
        assert silent.outcome.finish_time.ToMilliseconds() - granted_at >= 3000
        assert [(await yard.get(n)).state for n in ("renewed", "waits")] == [ADMITTED, WAITING]


async def test_renewals_report_what_is_missing_and_write_nothing(tmp_path):
    async with running(tmp_path, basics()) as yard:
        started = await yard.start("w", lease_seconds=600)
        token = await yard.token()
        absent, replaced = {"name": "absent"}, {"name": "w", "uid": "another"}
        reply = await renew(yard, absent, {"name": "w", "uid": started.uid}, replaced)
        assert reply == pb.RenewLeasesResponse(workloads=[started], missing=[absent, replaced])
        with refused("INVALID_ARGUMENT", "workloads[1]: name"):
            await renew(yard, {"name": "w"}, {})
        with refused("INVALID_ARGUMENT", "the limit is 1,000"):
            await renew(yard, *[absent] * 1001)
        await yard.apply()
        assert await yard.token() == token


async def test_a_workload_starts_when_its_check_is_ready(tmp_path):
    async with running(tmp_path, CHECKED) as yard:
        held = await yard.submit("w")
        assert (held.state, obstacles(held)) == (RESERVED, [pb.OBSTACLE_ADMISSION_CHECKS])
        assert [(c.name, c.state) for c in held.admission_checks] == [
            ("budget", pb.CHECK_STATE_PENDING)
        ]
        assert not held.admission.HasField("admit_time")

        ready = pb.CHECK_STATE_READY
        for code, fields, words in (
            ("INVALID_ARGUMENT", {"attempt": 0}, "attempt"),
            ("INVALID_ARGUMENT", {"check": ""}, "check"),
            ("INVALID_ARGUMENT", {"retry_after_seconds": -1}, "negative"),
            ("INVALID_ARGUMENT", {"retry_after_seconds": 1}, "RETRY"),
            ("FAILED_PRECONDITION", {"check": "other"}, "it has budget"),
            ("FAILED_PRECONDITION", {"attempt": 2}, "no attempt 2"),
            ("NOT_FOUND", {"uid": "another"}, "UID"),
        ):
            with refused(code, words):
                await answer(yard, ready, **fields)
        with refused("INVALID_ARGUMENT", "state"):
            await answer(yard, pb.CHECK_STATE_UNSPECIFIED)
        assert await yard.get("w") == held

        pending = await answer(yard, pb.CHECK_STATE_PENDING, message="asking")
        assert (pending.state, pending.admission_checks[0].message) == (RESERVED, "asking")
    async with running(tmp_path) as yard:
        assert await yard.get("w") == pending
        await answer(yard, ready)
        admitted = await yard.until("w", ADMITTED)
        assert nodes_of(admitted) == nodes_of(held)
        assert await answer(yard, ready) == admitted


async def test_a_retry_requeues_after_its_delay_and_spares_the_next_attempt(tmp_path):
    async with running(tmp_path, CHECKED) as yard:
        await yard.submit("w")
        asked_at = now_ms()
        await answer(yard, pb.CHECK_STATE_RETRY, retry_after_seconds=1)
        second = await yard.until("w", RESERVED)
        assert second.attempt == 2
        assert second.admission.reserve_time.ToMilliseconds() >= asked_at + 1000
        assert await answer(yard, pb.CHECK_STATE_RETRY, retry_after_seconds=1) == second
        with refused("FAILED_PRECONDITION", "no longer holds quota"):
            await answer(yard, pb.CHECK_STATE_READY)


async def test_a_rejection_deactivates_until_a_manifest_says_active(tmp_path):
    async with running(tmp_path, [*CHECKED, workload("w")]) as yard:
        await yard.until("w", RESERVED)
        await answer(yard, pb.CHECK_STATE_REJECTED, message="over budget")
        await yard.blocked_by("w", pb.OBSTACLE_DEACTIVATED)
        assert await yard.actions(workload("w")) == ["UNCHANGED"]
        for attempt in (2, 3):
            assert await yard.actions(workload("w", active=True)) == ["CONFIGURED"]
            assert (await yard.until("w", RESERVED)).attempt == attempt
            await answer(yard, pb.CHECK_STATE_REJECTED, attempt=attempt)
            await yard.until("w", WAITING)


async def test_checks_that_cannot_work_keep_their_queue_inactive(tmp_path):
    check = CHECKED[-1]
    denied = check | {"status": {"conditions": [{"type": "Active", "status": "False"}]}}
    provisioning = check | {"spec": {"controllerName": "kueue.x-k8s.io/provisioning-request"}}
    async with running(tmp_path, CHECKED) as yard:
        assert (await yard.queue_status()).active
        await yard.apply(denied)
        assert (await yard.queue_status()).cause == "AdmissionCheckInactive"
        (warning,) = (await yard.apply(provisioning)).warnings
        assert "ProvisioningRequest needs Kubernetes" in warning
    async with running(tmp_path) as yard:
        assert (await yard.queue_status()).cause == "AdmissionCheckInactive"
