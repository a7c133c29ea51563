"""Today's services beside those of the next release, over real sockets."""

import tomllib
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import grpc
import pytest

from gangyard.admission.v1 import admission_pb2
from gangyard.admission.v1.admission_pb2 import ApplyRequest
from gangyard.common.v1 import common_pb2
from gangyard.errors import GangyardError, PreconditionError, UnavailableError
from gangyard.model.offers import PodOffer
from gangyard.model.placement import Fence, Placed, Reserve, WhatIf
from gangyard.placement.v1 import placement_pb2 as pb
from gangyard.placement.v1.placement_pb2_grpc import PlacementServiceStub
from gangyard.remote.placement import RemotePlacement
from gangyard.remote.topology import RemoteTopology
from gangyard.revision import REVISION, SERIES
from gangyard.runtime import skew
from gangyard.runtime.rpc import open_channel, translated_errors
from gangyard.runtime.server import serving
from gangyard.topology.v1 import topology_pb2
from gangyard.topology.v1.topology_pb2_grpc import TopologyServiceStub
from gangyard.wire import placement as wire
from gangyard.wire.topology import encode_node
from gangyard.wire.unknown import unknown_field
from gangyard_cli.views.workloads import state_of
from gangyard_placement.core.placement import PlacementCore
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.placement.support import gang, held, node, pods, snapshot
from tests.placement.test_grpc import StillTopology, connected
from tests.topology.support import ANY_PORT
from tests.upgrade.next_release import CONSTRAINT, REMARK, add_field, answering

PLACEMENT = pb.DESCRIPTOR.services_by_name["PlacementService"].full_name
TOPOLOGY = topology_pb2.DESCRIPTOR.services_by_name["TopologyService"].full_name
JOB = gang("job", pods(1))


@asynccontextmanager
async def placement():
    """Yields a stub, and the fence of the first call after a sync."""
    service = PlacementService(StillTopology(snapshot([node("a"), node("b"), node("c")])))
    async with serving(ANY_PORT, [service]) as address, open_channel(address) as channel:
        stub = PlacementServiceStub(channel)
        epoch = (await stub.Sync(pb.SyncRequest(admission_epoch=1))).placement_epoch
        yield stub, pb.Fence(admission_epoch=1, placement_epoch=epoch, sequence=1)
    service.core.check_invariants()


async def reserved(stub):
    return len((await stub.ListReservations(pb.ListReservationsRequest())).fingerprints)


def newer_gang(name, number=CONSTRAINT):
    message = wire.encode_gang(gang(name, pods(1)))
    add_field(message.pod_sets[0], number)
    return message


def test_the_revision_rises_with_each_series_of_releases():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert project["version"].startswith(f"{SERIES[-1]}."), "follow docs/development.md"


def test_an_unknown_field_is_found_at_any_depth():
    def request():
        return pb.SyncRequest(reservations=[wire.encode_reservation(held("a", 1, "n"))] * 3)

    assert unknown_field(request()) == ""
    for part in (
        lambda sync: sync,
        lambda sync: sync.reservations[2].gang.pod_sets[0].topology,
        lambda sync: sync.reservations[1].gang.tilings["main"],
    ):
        sync = request()
        add_field(part(sync), REMARK)
        assert unknown_field(sync) == ""
        name = add_field(part(sync), CONSTRAINT).DESCRIPTOR.full_name
        assert unknown_field(sync) == f"field {CONSTRAINT} of {name}"


def test_a_search_that_is_cut_short_refuses():
    request = pb.ReserveRequest(gangs=[newer_gang("a", REMARK)] * 10)
    assert unknown_field(request, most_parts=1000) == ""
    with pytest.raises(PreconditionError, match=r"ReserveRequest .* send a smaller batch"):
        unknown_field(request, most_parts=10)
    assert unknown_field(pb.ReserveRequest(gangs=[wire.encode_gang(JOB)] * 10), most_parts=1) == ""


async def test_a_gang_with_an_unknown_constraint_waits_and_says_why():
    async with placement() as (stub, fence):
        gangs = [newer_gang("remarked", REMARK), newer_gang("constrained"), wire.encode_gang(JOB)]
        reply = await stub.Reserve(pb.ReserveRequest(fence=fence, gangs=gangs))
        placed, refusal = map(wire.decode_verdict, reply.verdicts)
        assert isinstance(placed, Placed)
        assert f"field {CONSTRAINT} of gangyard.common.v1.PodSet" in refusal.problem
        assert await reserved(stub) == 1

        fence.sequence += 1
        reply = await stub.Reserve(pb.ReserveRequest(fence=fence, gangs=gangs[2:]))
        assert reply.verdicts[0].HasField("assignment")

        # Nobody is evicted for it either, even if an earlier form of it is reserved.
        for name in ("constrained", "job"):
            question = pb.WhatIfRequest(gang=newer_gang(name), candidates=[gangs[0].id])
            assert wire.decode_forecast(await stub.WhatIf(question)).problem == refusal.problem


async def test_any_other_request_with_an_unknown_field_changes_nothing():
    async with placement() as (stub, fence):
        reserve = pb.ReserveRequest(fence=fence, gangs=[wire.encode_gang(JOB)])
        sync = pb.SyncRequest(
            admission_epoch=2, reservations=[wire.encode_reservation(held("held", 8, "a"))]
        )
        add_field(sync.reservations[0].gang, CONSTRAINT)
        newer = add_field(pb.ReserveRequest.FromString(reserve.SerializeToString()), CONSTRAINT)
        offers = pb.OfferPodsRequest(offers=[add_field(pb.PodOffer(uid="pod"), CONSTRAINT)])
        for call in (stub.Sync(sync), stub.Reserve(newer), stub.OfferPods(offers)):
            said = f"field {CONSTRAINT} of .* upgrade"
            with pytest.raises(PreconditionError, match=said), translated_errors("placement"):
                await call
        assert await reserved(stub) == 0
        assert (await stub.Reserve(reserve)).verdicts[0].HasField("assignment")


async def test_an_unknown_enum_value_is_refused_by_name():
    async with placement() as (stub, fence):
        formations = [pb.Formation(key="a", standing=99)]
        with pytest.raises(grpc.RpcError, match=r"formations\[0\].standing: is missing or unknown"):
            await stub.SetFormations(pb.SetFormationsRequest(fence=fence, formations=formations))


async def test_services_tell_their_revisions_and_refuse_a_distant_one(tmp_path):
    async with (
        serving(ANY_PORT, [TopologyService.embedded(tmp_path)]) as address,
        open_channel(address) as channel,
    ):
        stub, listing = TopologyServiceStub(channel), topology_pb2.ListObjectsRequest(kind="Node")
        for theirs in (REVISION - 1, REVISION, REVISION + 1):
            header = ((skew.HEADER, str(theirs)),)
            call = stub.ListObjects(listing, metadata=header)
            await call
            assert (await call.trailing_metadata())[skew.HEADER] == str(REVISION)
            watch = stub.Watch(topology_pb2.WatchRequest(), metadata=header)
            assert (await watch.read()).update.snapshot
            assert (await watch.initial_metadata())[skew.HEADER] == str(REVISION)
            watch.cancel()

        for theirs in (str(REVISION + 2), str(REVISION - 2), "next"):
            said = f"has revision {REVISION} and its caller has revision '{theirs}'.* one release"
            header = ((skew.HEADER, theirs),)
            with pytest.raises(UnavailableError, match=said), translated_errors(address):
                await stub.ListObjects(listing, metadata=header)
            with pytest.raises(UnavailableError, match=said), translated_errors(address):
                await stub.Watch(topology_pb2.WatchRequest(), metadata=header).read()

        # A client names no revision, and what it asks for is not dropped either.
        file = add_field(common_pb2.ManifestFile(name="empty.yaml"), CONSTRAINT)
        with pytest.raises(grpc.RpcError, match=f"field {CONSTRAINT} of .*ManifestFile"):
            await stub.Apply(topology_pb2.ApplyRequest(files=[file]))


@pytest.mark.parametrize("part", ["verdict", "assignment"])
async def test_an_unknown_answer_is_not_taken_for_a_grant(part):
    verdict = pb.Verdict()
    add_field(verdict if part == "verdict" else verdict.assignment, CONSTRAINT)
    replies = {
        "Reserve": pb.ReserveResponse(verdicts=[verdict]),
        "WhatIf": pb.WhatIfResponse(verdict=verdict),
        "WatchCapacity": [pb.WatchCapacityResponse(change=add_field(pb.CapacityChange(), 99))],
    }
    async with (
        answering(PLACEMENT, **replies) as (address, heard),
        connected(RemotePlacement(address)) as remote,
    ):
        for call in (
            remote.change(Fence(1, 1, 1), Reserve((JOB,))),
            remote.what_if(WhatIf(JOB)),
            anext(remote.watch_capacity()),
        ):
            with pytest.raises(UnavailableError, match="is a newer release: it sent field"):
                await call
    assert [headers[skew.HEADER] for headers in heard] == [str(REVISION)] * 3


async def test_a_remark_is_ignored_and_a_missing_call_is_named():
    placed = Placed({"main": ("a",)})
    reply = pb.ReserveResponse(verdicts=[add_field(wire.encode_verdict(placed), REMARK)])
    async with (
        answering(PLACEMENT, Reserve=reply) as (address, _),
        connected(RemotePlacement(address)) as remote,
    ):
        assert await remote.change(Fence(1, 1, 1), Reserve((JOB,))) == [placed]
        # After any such error, admission patches the pods that it has offered.
        offer = PodOffer("default", "pod", "uid", 1, "job/1", "main", "")
        for call in (remote.list_reservations(), remote.offer_pods([offer])):
            with pytest.raises(GangyardError, match="not have this call: it is an older release"):
                await call


async def test_a_node_that_is_not_understood_gets_no_pods():
    nodes = [
        add_field(encode_node(node(n)), number) for n, number in (("a", CONSTRAINT), ("b", REMARK))
    ]
    tree = add_field(topology_pb2.Tree(name="network"), CONSTRAINT)
    updates = topology_pb2.Update(snapshot=True, nodes=nodes), topology_pb2.Update(trees=[tree])
    replies = [topology_pb2.WatchResponse(update=update) for update in updates]
    async with (
        answering(TOPOLOGY, Watch=replies) as (address, heard),
        connected(RemoteTopology(address)) as remote,
        aclosing(remote.watch()) as watch,
    ):
        core = PlacementCore()
        core.update_topology(await anext(watch))
        assert core.what_if(WhatIf(JOB)).assignment == {"main": ("b",)}
        assert core.what_if(WhatIf(gang("two", pods(2)))).fitting == 1
        with pytest.raises(UnavailableError, match=f"field {CONSTRAINT} of .*Tree"):
            await anext(watch)
    assert heard[0][skew.HEADER] == str(REVISION)


def test_the_command_shows_a_state_that_it_does_not_know():
    assert state_of(admission_pb2.Workload(state=99)) == "Unknown"
    ended = admission_pb2.Workload(state="WORKLOAD_STATE_FINISHED", outcome={"result": 99})
    assert state_of(ended) == "Unknown"


def test_an_unknown_field_of_an_applied_file_is_found():
    request = ApplyRequest(files=[{"name": "a.yaml"}, {"name": "b.yaml"}])
    assert not unknown_field(request)
    request.files[1].MergeFromString(b"\x48\x01")
    assert unknown_field(request) == "field 9 of gangyard.common.v1.ManifestFile"


def test_the_search_of_an_apply_request_knows_all_of_its_parts():
    assert [field.name for field in ApplyRequest.DESCRIPTOR.fields if field.message_type] == [
        "files"
    ]
    file = ApplyRequest.DESCRIPTOR.fields_by_name["files"].message_type
    assert not any(field.message_type for field in file.fields)
