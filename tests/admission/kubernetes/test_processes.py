"""One process for each service and cluster, and what a batch does when its connection fails."""

import asyncio
from contextlib import ExitStack, asynccontextmanager

import pytest

from gangyard.client import Client
from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import connect
from gangyard.kube.lease import LEASES, Timing, hold_lease
from gangyard.manifests import KINDS
from gangyard_admission.shell.kubernetes import creation
from gangyard_admission.shell.kubernetes.collection import JsonCollection
from tests.admission.kubernetes.support import Team
from tests.support.cluster import Cluster
from tests.support.processes import ANY_PORT, Server, free_addresses
from tests.support.waiting import eventually

QUICK = Timing(renew=0.05, write=0.9, term=1)
PATIENT = Timing(renew=0.05, write=50, term=60)
MAPS = "/api/v1/namespaces/default/configmaps"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


@pytest.fixture
async def kube(cluster):
    async with connect(cluster.kubeconfig, qps=0) as connected:
        yield connected


def holder(cluster, service):
    return cluster.get(f"{LEASES}/gangyard-{service}")["spec"].get("holderIdentity")


def test_three_processes_run_a_job_and_admit_no_fourth(cluster):
    admission, placement, topology = free_addresses(3)
    peers = ("--placement", placement, "--topology", topology)
    flags = {
        "admission": (admission, *peers, "--install"),
        "placement": (placement, "--topology", topology),
        "topology": (topology,),
    }
    common = ("--kubeconfig", cluster.kubeconfig, "--kube-qps", 0)
    with ExitStack() as stack:
        servers = {
            name: stack.enter_context(Server("serve", name, "--listen", *own, *common))
            for name, own in flags.items()
        }
        client = stack.enter_context(Client(servers["admission"].address))
        assert servers["placement"].address
        seconds = {
            name: stack.enter_context(
                Server("serve", name, "--listen", ANY_PORT, *flags[name][1:], *common)
            )
            for name in ("admission", "placement")
        }
        for name, second in seconds.items():
            assert second.process.wait(timeout=90)
            assert f"{name} service already runs" in second.log
            assert f"_{servers[name].process.pid}_" in second.log

        team = Team(cluster, "three").set_up()
        path = team.add_job("train", pods=2)
        pods = team.running("train", 2)
        granted = client.get(path.rpartition("/")[2], namespace=team.name).admission
        assert sorted(pod["spec"]["nodeName"] for pod in pods) == team.nodes
        assert sorted(granted.pod_sets[0].nodes) == team.nodes
        team.end(pods)
        team.until(path, Finished="True Succeeded")

        assert servers["admission"].stop() == 0
        assert not holder(cluster, "admission")
        cluster.patch(f"{LEASES}/gangyard-placement", {"spec": {"holderIdentity": "usurper"}})
        assert servers["placement"].process.wait(timeout=30)
        assert "usurper holds it now" in servers["placement"].log
        assert holder(cluster, "placement") == "usurper"
        assert not any("Traceback" in each.log for each in (*servers.values(), *seconds.values()))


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


async def test_of_two_that_start_together_one_is_refused(kube):
    async def run():
        async with hold_lease(kube, "race", PATIENT):
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(run()) for _ in range(2)]
    [refused], [running] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    assert "already runs" in str(refused.exception())
    running.cancel()
    await asyncio.wait([running])


async def test_a_deleted_lease_is_lost(cluster, kube):
    async def run():
        async with asyncio.timeout(30), hold_lease(kube, "deleted", PATIENT):
            cluster.delete(f"{LEASES}/gangyard-deleted")
            await asyncio.Event().wait()

    with pytest.raises(ExceptionGroup) as raised:
        await run()
    assert raised.group_contains(PreconditionError, match="it was deleted")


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


@asynccontextmanager
async def lossy_batch(kube, monkeypatch, prefix, lost_replies):
    """Three ConfigMaps; the second's replies get lost. Also gives the names that were reported."""
    call, losses, reported = kube.call, iter(range(lost_replies)), []

    async def lossy(method, path, body=None, **options):
        lose = method == "POST" and body["metadata"]["name"] == f"{prefix}-1"
        try:
            return await call(method, path, body, **options)
        finally:
            if lose and next(losses, None) is not None:
                raise UnavailableError("the reply was lost")

    def note(old, new):
        if not old and new["metadata"]["name"].startswith(prefix):
            reported.append(new["metadata"]["name"])

    monkeypatch.setattr(kube, "call", lossy)
    monkeypatch.setattr(creation, "_PAUSES_SECONDS", (0, 0))
    maps = JsonCollection(kube, KINDS["ConfigMap"], note)
    watch = asyncio.create_task(maps.run())
    await maps.synced.wait()
    heads = [{"namespace": "default", "name": f"{prefix}-{n}"} for n in range(3)]
    bodies = [{"metadata": head, "data": {"some": "field"}} for head in heads]
    yield [creation.NewObject(maps, body, "it") for body in bodies], reported
    watch.cancel()


async def test_a_lost_reply_does_not_stop_a_batch(kube, monkeypatch):
    async with lossy_batch(kube, monkeypatch, "once", lost_replies=1) as (batch, reported):
        await creation.Creator(kube).create(batch)
        assert reported == ["once-0", "once-1", "once-2"]


async def test_a_batch_that_gets_no_replies_is_taken_back_unseen(cluster, kube, monkeypatch):
    async with lossy_batch(kube, monkeypatch, "never", lost_replies=99) as (batch, reported):
        with pytest.raises(UnavailableError):
            await creation.Creator(kube).create(batch)
        assert not [each for each in cluster.list(MAPS) if "never" in each["metadata"]["name"]]
        cluster.create(MAPS, {"metadata": {"name": "never-mind"}})
        assert await eventually(lambda: reported) == ["never-mind"]
