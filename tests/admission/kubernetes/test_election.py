"""Lease election, on the real API server."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube import lease
from gangyard.kube.client import connect
from gangyard.kube.lease import LEASES, Election, Timing
from gangyard.model.placement import Release
from gangyard.model.settings import Settings
from gangyard.runtime.clock import new_epoch
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.engine import Engine
from tests.support.waiting import eventually

QUICK = Timing(renew=0.05, write=0.9, term=1)
PATIENT = Timing(renew=0.2, write=50, term=60)
MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture
async def kube(cluster):
    async with connect(cluster.kubeconfig, qps=0) as connected:
        yield connected


@asynccontextmanager
async def hold_lease(kube, service, timing):
    election = Election(kube, [service], timing)
    async with election.won():
        with kube.guarding_writes(election.require):
            yield


def holder(cluster, service):
    return cluster.get(f"{LEASES}/gangyard-{service}")["spec"].get("holderIdentity")


async def test_a_released_lease_is_taken_at_once(cluster, kube):
    holders = set()
    async with asyncio.timeout(30):
        for _ in range(2):
            async with hold_lease(kube, "released", PATIENT):
                holders.add(holder(cluster, "released"))
    assert len(holders) == 2


async def test_a_dead_holders_term_is_waited_out_whatever_its_clock_said(cluster, kube):
    now = asyncio.get_running_loop().time
    for year in (2000, 2999):
        renewed = f"{year}-01-01T00:00:00.000000Z"
        spec = {"holderIdentity": "dead", "leaseDurationSeconds": 1, "renewTime": renewed}
        cluster.create(LEASES, {"metadata": {"name": f"gangyard-{year}"}, "spec": spec})
        start = now()
        async with asyncio.timeout(30), hold_lease(kube, str(year), PATIENT):
            assert now() - start >= 1
            assert holder(cluster, year) != "dead"


async def test_rivals_never_split_their_leases_and_the_loser_follows(cluster, kube):
    leaders, leave = [], asyncio.Queue()

    async def run(number):
        async with Election(kube, ["one", "two"], PATIENT).won():
            leaders.append(number)
            await leave.get()

    async with asyncio.timeout(60), asyncio.TaskGroup() as group:
        for number in range(6):
            group.create_task(run(number))
        for count in range(1, 7):
            await eventually(lambda count=count: len(leaders) >= count)
            assert holder(cluster, "one") == holder(cluster, "two") != ""
            assert len(leaders) == count
            leave.put_nowait(None)


async def test_one_held_lease_keeps_a_rival_from_the_other(cluster, kube):
    both = Election(kube, ["free", "taken"], PATIENT)

    async def run():
        async with both.won():
            pass

    async with hold_lease(kube, "taken", PATIENT):
        rival, first = asyncio.create_task(run()), cluster.get(f"{LEASES}/gangyard-taken")
        for _ in range(3):
            await eventually(lambda old=first: cluster.get(f"{LEASES}/gangyard-taken") != old)
            first = cluster.get(f"{LEASES}/gangyard-taken")
        assert not cluster.find(f"{LEASES}/gangyard-free")
        assert not both.epoch
    await asyncio.wait_for(rival, 30)
    assert both.epoch


async def test_epochs_rise_although_the_successors_clock_is_behind(kube, monkeypatch):
    epochs = []
    for clock in (new_epoch() + 10**12, new_epoch(), 1):
        monkeypatch.setattr(lease, "new_epoch", lambda clock=clock: clock)
        election = Election(kube, ["skewed"], PATIENT)
        async with election.won():
            epochs.append(election.epoch)
    assert epochs == [epochs[0], epochs[0] + 1, epochs[0] + 2]


async def test_a_renewal_carries_changed_annotations(cluster, kube):
    def shown():
        return cluster.get(f"{LEASES}/gangyard-told")["metadata"]["annotations"]["example.com/a"]

    async with Election(kube, ["told"], PATIENT).won(advert := {"example.com/a": "old"}):
        assert shown() == "old"
        advert["example.com/a"] = "new"
        await eventually(lambda: shown() == "new")


async def test_a_leader_that_slept_through_its_term_tells_placement_nothing(kube, monkeypatch):
    election = Election(kube, ["slept"], Timing(renew=50, write=50, term=60))
    engine = Engine(AdmissionCore(Settings()), None, True, election)
    async with election.won():
        election.check()
        assert engine.epoch == election.epoch
        # A suspended machine's monotonic clock stands still.
        monkeypatch.setattr(lease, "_clocks", lambda: (time.monotonic(), time.time() + 60))
        with pytest.raises(UnavailableError, match="until the Lease"):
            await engine._line._send(Release(()))


async def test_a_deleted_lease_is_lost(cluster, kube):
    async def run():
        async with asyncio.timeout(30), hold_lease(kube, "deleted", PATIENT):
            cluster.delete(f"{LEASES}/gangyard-deleted")
            await asyncio.Event().wait()

    with pytest.raises(ExceptionGroup) as raised:
        await run()
    assert raised.group_contains(PreconditionError, match="it was deleted")


@pytest.mark.parametrize("how", ["deleted", "struck-out"])
async def test_a_holder_that_did_not_release_has_its_time_to_write(cluster, kube, how):
    """It renews too seldom to notice, and its rival has missed its last renewal."""
    timing, path = Timing(renew=50, write=0.4, term=60), f"{LEASES}/gangyard-not-{how}"
    old, new = (
        Election(kube, [f"not-{how}"], each) for each in (timing, timing._replace(renew=0.1))
    )
    async with asyncio.timeout(30), old.won():
        if how == "deleted":
            assert not await new._leases[0].is_free()
            new._leases[0]._term_ends = 0
            cluster.delete(path)
        else:
            cluster.patch(path, {"spec": {"holderIdentity": ""}})
        async with new.won():
            assert old.is_in_doubt


@pytest.mark.parametrize("garbage", [b"<html>", b"{}"])
async def test_a_200_that_is_no_lease_neither_ends_an_election_nor_renews(kube, garbage):
    call, answers = kube.call, [garbage]

    async def garbled(*arguments, **options):
        return answers.pop() if answers else await call(*arguments, **options)

    kube.call = garbled
    election = Election(kube, ["garbled"], Timing(renew=0.01, write=0.3, term=1))
    async with asyncio.timeout(30), election.won():
        answers += [garbage] * 10_000
        await eventually(lambda: election.is_in_doubt)
        answers.clear()
        await eventually(lambda: not election.is_in_doubt)


def test_writes_stop_before_a_takeover_which_leaves_7_of_15_seconds_to_start():
    timing = Timing()
    assert timing.renew + timing.write / 2 < timing.write <= timing.term - 2 <= 6


async def test_writes_stop_while_renewals_fail_and_then_resume(cluster, kube, monkeypatch):
    call, failures = kube.call, []

    async def cut_off(method, path, *arguments, **options):
        if path.startswith(LEASES):
            failures.append(path)
            raise UnavailableError("the request was lost")
        return await call(method, path, *arguments, **options)

    async with hold_lease(kube, "outage", QUICK):
        with monkeypatch.context() as patch:
            patch.setattr(kube, "call", cut_off)
            await eventually(lambda: len(failures) * QUICK.renew > QUICK.write)
            with pytest.raises(UnavailableError, match="until the Lease"):
                await kube.call("POST", MAPS, {"metadata": {"name": "during"}})
            assert await kube.call("GET", MAPS)
        before = cluster.get(f"{LEASES}/gangyard-outage")
        await eventually(lambda: cluster.get(f"{LEASES}/gangyard-outage") != before)
        await kube.call("POST", MAPS, {"metadata": {"name": "during"}})
