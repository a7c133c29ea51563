"""Seats, repairs, spare pods and claimed devices, as a gRPC client sees them."""

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.model.resources import GPU
from tests.admission.embedded.support import (
    ADMITTED,
    WAITING,
    basics,
    cluster_queue,
    job,
    node,
    nodes_of,
    obstacles,
    refused,
    request,
    running,
    zones,
)


async def next_with(watch, test):
    while not test(workload := (await watch.read()).workload):
        pass
    return workload


async def test_a_repair_is_watched_and_outlasts_a_restart(tmp_path):
    async with running(tmp_path, basics()) as yard:
        assert nodes_of(await yard.start("train", pods=2)) == ["a", "b"]
        watch = yard.watch(await yard.token())
        await yard.delete("Node", "a")
        damaged = await next_with(watch, lambda each: each.admission.revision)
        assert (damaged.state, nodes_of(damaged)) == (ADMITTED, ["", "b"])
        assert damaged.admission.HasField("damage_time")
    async with running(tmp_path) as yard:
        assert (await yard.get("train")).admission == damaged.admission
        watch = yard.watch(await yard.token())
        await yard.apply(node("c"))
        whole = await next_with(watch, lambda each: not each.admission.HasField("damage_time"))
        assert (whole.attempt, nodes_of(whole)) == (1, ["c", "b"])
        assert whole.admission.revision > damaged.admission.revision


async def test_shed_pods_are_charged_until_their_revision_is_confirmed(tmp_path):
    asked = request("elastic")
    asked.spec.pod_sets[0].max_count = 2
    async with running(tmp_path, basics()) as yard:
        watch = yard.watch(await yard.token(), name="elastic")
        await yard.stub.SubmitWorkload(asked)
        grown = await next_with(watch, lambda each: nodes_of(each) == ["a", "b"])
        await yard.submit("rigid")
        told = await next_with(watch, lambda each: each.admission.HasField("shed_deadline"))
        assert told.admission.pod_sets[0].shedding_ranks == [1]
    revision = told.admission.revision
    async with running(tmp_path) as yard:
        with refused("FAILED_PRECONDITION", f"no revision {revision + 1}"):
            await yard.release("elastic", 1, shed_revision=revision + 1)
        late = await yard.release("elastic", 1, shed_revision=grown.admission.revision)
        assert (late.admission, (await yard.get("rigid")).state) == (told.admission, WAITING)
        for _ in range(2):
            shrunk = await yard.release("elastic", 1, shed_revision=revision)
            assert (shrunk.state, list(filter(None, nodes_of(shrunk)))) == (ADMITTED, ["a"])
        assert not shrunk.admission.HasField("shed_deadline")
        assert nodes_of(await yard.until("rigid", ADMITTED)) == ["b"]


async def test_confirming_a_shed_does_not_release_an_evicted_gang(tmp_path):
    async with running(tmp_path, basics()) as yard:
        await yard.start("low", pods=2)
        await yard.submit("high", priority=1)
        await yard.until("low", pb.WORKLOAD_STATE_EVICTING)
        assert (await yard.release("low", 1, shed_revision=1)).state == pb.WORKLOAD_STATE_EVICTING


async def test_zone_reports_reach_topology_and_the_assignment_names_the_zone(tmp_path):
    async with running(tmp_path, [*basics(), zones("a"), zones("b")]) as yard:
        assert await yard.objects("noderesourcetopologies") == ["a", "b"]
        (granted,) = (await yard.start("aligned", gpus=4, pods=2)).admission.pod_sets
        assert [list(seat.zones) for seat in granted.seats] == [["node-0"], ["node-1"]]
        await yard.submit("split", gpus=5)
        await yard.blocked_by("split", pb.OBSTACLE_ROOM)
        await yard.delete("NodeResourceTopology", "b")
        assert nodes_of(await yard.until("split", ADMITTED)) == ["b"]


async def test_a_job_that_lacked_its_claim_template_starts_when_applied_again(tmp_path):
    def dra(kind, name, **spec):
        header = {"apiVersion": "resource.k8s.io/v1", "kind": kind}
        return header | {"metadata": {"name": name}, "spec": spec}

    resource = "deviceclass.resource.kubernetes.io/nic"
    queue = cluster_queue()
    (group,) = queue["spec"]["resourceGroups"]
    group["coveredResources"].append(resource)
    group["flavors"][0]["resources"].append({"name": resource, "nominalQuota": 2})
    pool = {"name": "b", "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": "nic-0"}, {"name": "nic-1"}]
    inventory = [
        dra("DeviceClass", "nic", selectors=[{"cel": {"expression": 'device.driver == "x.io"'}}]),
        dra("ResourceSlice", "b", driver="x.io", nodeName="b", pool=pool, devices=devices),
    ]
    requests = [{"name": "r", "exactly": {"deviceClassName": "nic", "count": 2}}]
    claiming = job(name="claiming")
    claim = {"name": "c", "resourceClaimTemplateName": "nics"}
    claiming["spec"]["template"]["spec"]["resourceClaims"] = [claim]
    async with running(tmp_path, basics()) as yard:
        await yard.apply(queue, *inventory, claiming)
        assert obstacles(await yard.get("claiming")) == [pb.OBSTACLE_UNSUPPORTED]
        assert await yard.actions(claiming) == ["UNCHANGED"]
        await yard.apply(
            dra("ResourceClaimTemplate", "nics", spec={"devices": {"requests": requests}})
        )
    async with running(tmp_path) as yard:
        assert await yard.actions(claiming) == ["CONFIGURED"]
        (granted,) = (await yard.until("claiming", ADMITTED)).admission.pod_sets
        assert (granted.nodes, granted.usage) == (["b"], {GPU: 1, resource: 2})
