"""OverviewService over a real socket, against what AdmissionService says."""

import asyncio
from contextlib import asynccontextmanager

import grpc
import pytest

from gangyard.admission.v1 import admission_pb2, overview_pb2
from gangyard.admission.v1.overview_pb2_grpc import OverviewServiceStub
from gangyard.client import AsyncClient, manifest_files
from gangyard.runtime.rpc import open_channel
from gangyard.runtime.server import serving
from gangyard_admission.core.onlooker import Onlooker
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.overview import servicer
from gangyard_admission.shell.service import AdmissionService
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.admission.embedded.support import PATIENT
from tests.support.dashboards import BLOCK, files, gang, network, node, team
from tests.support.processes import ANY_PORT, EXAMPLES
from tests.support.waiting import eventually

NODES = [*network(), *(node(f"n{index}", "ab"[index // 2], "r") for index in range(4))]
TEAMS = [*team("red", "lab", 8), *team("blue", "lab", 24)]


class Site:
    def __init__(self, client, channel):
        self.client, self.stub = client, OverviewServiceStub(channel)

    async def overview(self, **request):
        return await self.stub.GetOverview(overview_pb2.GetOverviewRequest(**request))

    async def occupancy(self, **request):
        return await self.stub.GetOccupancy(overview_pb2.GetOccupancyRequest(**request))

    async def submit(self, *gangs):
        for each in gangs:
            await self.client.submit(each)


@asynccontextmanager
async def started(folder, objects=()):
    topology = TopologyService.embedded(folder, (), PATIENT)
    placement = PlacementService(topology, None)
    admission = AdmissionService.embedded(PATIENT, placement, topology, folder)
    async with (
        serving(ANY_PORT, [topology, placement, admission]) as address,
        AsyncClient(address) as client,
        open_channel(address) as channel,
    ):
        if objects:
            await client.apply(files(objects))
        yield Site(client, channel)


@pytest.fixture
def unshared(monkeypatch):
    monkeypatch.setattr(servicer, "_FRESH_SECONDS", 0)
    monkeypatch.setattr(servicer, "_REST_FACTOR", 0)


def rows(overview):
    return [
        (q.queue, q.parent, q.balance.used, q.balance.nominal, q.balance.borrowed, q.balance.lent)
        for q in overview.queues
    ]


async def test_the_tree_shows_who_borrows_and_who_lends(tmp_path):
    async with started(tmp_path, NODES + TEAMS) as site:
        await site.submit(gang("red/big", 2), gang("blue/small", 2, 2))
        assert rows(await site.overview()) == [
            ("Cohort/lab", "", 20, 32, 0, 0),
            ("ClusterQueue/blue", "Cohort/lab", 4, 24, 0, 8),
            ("ClusterQueue/red", "Cohort/lab", 16, 8, 8, 0),
        ]
        for placed in (gangs := (await site.occupancy()).gangs):
            workload = await site.client.get(placed.name, namespace=placed.namespace)
            assert set(placed.nodes) == set(workload.admission.pod_sets[0].nodes)
        assert [(each.name, each.amounts) for each in gangs] == [("big", [8, 8]), ("small", [4])]

        own = await site.overview(namespace="blue")
        assert [queue.queue for queue in own.queues] == ["Cohort/lab", "ClusterQueue/blue"]
        assert (own.totals.running, own.totals.used) == (1, 4)
        own = await site.occupancy(namespace="blue")
        assert [each.name for each in own.gangs] == ["small"]
        assert own.other_namespaces == dict.fromkeys(gangs[0].nodes, 8)


async def test_the_waiting_list_has_explains_positions_and_is_bounded(tmp_path):
    held = team("green", "lab", 0, stopPolicy="Hold")
    async with started(tmp_path, NODES + TEAMS + held + team("gone", "", 0)) as site:
        await site.submit(gang("blue/b", 3, priority=9), gang("red/r", 1, priority=9))
        await site.submit(gang("green/held"), gang("gone/lost"), gang("blue/wide", 3, tier=BLOCK))
        await site.client.delete("LocalQueue", "default", namespace="gone")
        await site.client.submit_batch(
            gang(f"red/w{n}", 1, 1 + n % 3, priority=n % 4) for n in range(450)
        )

        async def judged():
            return (found := await site.overview()).totals.never_starting == 2 and found

        overview = await eventually(judged)
        assert (overview.totals.waiting, overview.matching_waiting) == (453, 453)
        assert [each.position for each in overview.waiting] == [1, *range(1, 100)]
        found = await site.overview(search=" RED/w44")
        assert found.matching_waiting == len(found.waiting) == 11
        for each in (*overview.waiting[::20], *found.waiting):
            explained = await site.client.explain(each.name, namespace=each.namespace, brief=True)
            assert each.position == explained.position

        (wide,) = (await site.overview(queue="ClusterQueue/blue")).waiting
        assert wide.start_estimate.basis == admission_pb2.ESTIMATE_BASIS_CANNOT_START
        assert admission_pb2.OBSTACLE_QUOTA not in [reason.obstacle for reason in wide.reasons]
        assert (await site.overview(queue="Cohort/lab")).matching_waiting == 452
        green = await site.overview(namespace="green")
        assert [queue.inactive_cause for queue in green.queues] == ["", "Hold"]
        assert [(each.name, each.position) for each in green.waiting] == [("held", 0)]


@pytest.mark.usefixtures("unshared")
async def test_an_eviction_outlasts_the_next_start_and_a_restart(tmp_path):
    def evicted(overview):
        return [(each.name, each.eviction.preemptor.name) for each in overview.evictions]

    async with started(tmp_path, NODES + TEAMS) as site:
        await site.submit(gang("red/greedy", 4))
        assert not (await site.overview()).evictions
        await site.submit(gang("blue/owner"))

        async def with_an_eviction():
            return (overview := await site.overview()).evictions and overview

        overview = await eventually(with_an_eviction)
        assert evicted(overview) == [("greedy", "owner")]
        assert (overview.totals.used, overview.totals.wanted) == (32, 8)
        assert [each.name for each in (await site.occupancy()).gangs] == ["greedy"]
        await site.client.release("greedy", namespace="red", attempt=1)
        await site.client.finish("owner", namespace="blue")
        assert (await site.client.wait_until_admitted("greedy", namespace="red")).attempt == 2
        assert evicted(await site.overview()) == [("greedy", "owner")]
    async with started(tmp_path) as site:
        assert evicted(await site.overview()) == [("greedy", "owner")]
        assert not (await site.overview(namespace="blue")).evictions


async def test_volcanos_queues_have_their_listed_shares(tmp_path):
    async with started(tmp_path, NODES) as site:
        await site.client.apply(manifest_files(EXAMPLES / "volcano" / "queues.yaml"))
        await site.submit(gang("vision/s", volcano_queue="namespace/sweeps"))
        await site.submit(*(gang(f"a/t{n}", volcano_queue="training") for n in range(4)))
        shown = {row[0].partition("/")[2]: row[1:4] for row in rows(await site.overview())}
        assert shown["vision/sweeps"] == ("NamespaceQueue/vision/all", 8, 8)
        for queue in await site.client.volcano_queues():
            amounts = (each.get("nvidia.com/gpu", 0) for each in (queue.allocated, queue.deserved))
            assert shown[f"{queue.namespace}/{queue.name}".lstrip("/")][1:] == tuple(amounts)


@pytest.mark.usefixtures("unshared")
async def test_a_workload_with_both_kinds_of_queue_counts_under_both(tmp_path):
    capped = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue"}
    capped |= {"metadata": {"name": "v"}, "spec": {"capability": {"nvidia.com/gpu": 8}}}
    held = team("green", "lab", 0, stopPolicy="Hold")
    async with started(tmp_path, [*NODES, *TEAMS, *held, capped]) as site:
        keys = "blue/runs", "blue/waits", "green/held"
        await site.submit(*(gang(key, queue="default", volcano_queue="v") for key in keys))
        await site.submit(gang("blue/only", volcano_queue="v"), gang("green/other"))
        overview = await site.overview(queue="Queue/v")
        shown = {
            q.queue: (q.balance.used, q.balance.borrowed, q.totals.running, q.totals.waiting)
            for q in overview.queues
        }
        assert shown["Queue/v"] == shown["Queue/root"] == (8, 0, 1, 3)
        assert shown["ClusterQueue/blue"] == (8, 0, 1, 1)
        assert (overview.totals.used, overview.totals.running, overview.totals.waiting) == (8, 1, 4)
        assert {each.name for each in overview.waiting} == {"waits", "held", "only"}
        assert overview.matching_waiting == 3


async def test_each_pod_is_one_of_the_resource_pods(tmp_path):
    async with started(tmp_path, NODES + TEAMS) as site:
        await site.submit(gang("blue/runs", 3), gang("blue/waits", 2))
        overview = await site.overview(resource="pods")
        assert (overview.totals.used, overview.totals.wanted) == (3, 2)
        assert [each.amount for each in overview.waiting] == [2]
        assert {row[2:] for row in rows(overview)} == {(0, 0, 0, 0)}  # No quota counts them.
        assert [each.amounts for each in (await site.occupancy(resource="pods")).gangs] == [[1] * 3]


async def test_viewers_share_one_count_between_whose_slices_work_is_admitted(tmp_path, monkeypatch):
    counts, admitted, count = [], asyncio.Event(), Onlooker.count

    def long_count(onlooker, census):
        counts.append(census)
        while not admitted.is_set():
            yield None
        yield from count(onlooker, census)

    monkeypatch.setattr(Onlooker, "count", long_count)
    monkeypatch.setattr(servicer, "_FRESH_SECONDS", 60)
    async with started(tmp_path, NODES + TEAMS) as site:
        viewers = asyncio.gather(*(site.overview(search=str(n % 3)) for n in range(9)))
        await eventually(lambda: counts)
        await site.submit(gang("red/prompt"))
        admitted.set()
        assert [each.totals.running for each in await viewers] == [1] * 9
        assert len(counts) == 1
        with pytest.raises(grpc.RpcError, match="search: is longer than 1024"):
            await site.overview(search="x" * 1025)


async def test_queues_may_change_while_they_are_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(servicer, "_RHYTHM", servicer.Rhythm(stretch=0, pause=0))
    teams = [each for n in range(200) for each in team(f"t{n}", f"c{n}", 1)]
    async with started(tmp_path, NODES + teams) as site:
        glance, slices, quota = Engine.glance, 0, 1

        @asynccontextmanager
        async def after_a_change(engine):
            nonlocal slices, quota
            if (slices := slices + 1) % 20 == 0:
                await site.client.apply(files(team("t0", "c0", quota := quota + 1)))
            async with glance(engine) as core:
                yield core

        monkeypatch.setattr(Engine, "glance", after_a_change)
        assert len((await site.overview()).queues) == 400
        assert quota > 3
