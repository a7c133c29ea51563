"""Batches and applied files: all of their objects, or none."""

import asyncio
import json

import pytest

from gangyard.client import AsyncClient, pod_set, submission
from gangyard.common.v1.common_pb2 import ManifestFile
from gangyard.errors import InvalidInputError, PreconditionError
from tests.admission.kubernetes.support import PREEMPTING, attempt, conditions, template
from tests.support.cluster_objects import create, kueue, path_of
from tests.support.waiting import eventually


def work(namespace, name, pods=1, gpus=4, **options):
    return submission(name, pod_set(pods, gpus=gpus), namespace=namespace, queue="main", **options)


def names(cluster, path):
    return [each["metadata"]["name"] for each in cluster.list(path)]


def file_of(*bodies):
    content = "\n---\n".join(map(json.dumps, bodies))
    return [ManifestFile(name="team.yaml", content=content.encode())]


def placed(body, namespace):
    return body | {"metadata": body["metadata"] | {"namespace": namespace}}


def workload(team, name, queue="main", **spec):
    pod_sets = [{"name": "main", "template": template(4)}]
    return placed(kueue("Workload", name, queueName=queue, podSets=pod_sets, **spec), team.name)


def limit_workloads(team, most, used):
    """Each dry run passes, as it counts only its own object. No controller fills the status."""
    path, key = f"/api/v1/namespaces/{team.name}/resourcequotas", "count/workloads.kueue.x-k8s.io"
    hard = {"hard": {key: str(most)}}
    team.cluster.create(path, {"metadata": {"name": "few"}, "spec": hard})
    team.cluster.patch(f"{path}/few/status", {"status": hard | {"used": {key: str(used)}}})


def assert_undisturbed(team, client, victim):
    client.explain("victim", namespace=team.name)  # The core has heard all there is to hear.
    assert names(team.cluster, team.workloads) == ["victim"]
    assert [each.name for each in client.list(namespace=team.name)] == ["victim"]
    body = team.cluster.get(victim)
    assert (attempt(body), "Evicted" in conditions(body)) == (1, False)


def test_a_dry_run_refuses_a_batch_before_anything_is_created(cluster, team, client):
    team.set_up(gpus=4, **PREEMPTING)
    team.admitted(victim := team.add_workload("victim"))
    closing = cluster.add_namespace(f"{team.name}-x")["metadata"]["name"]
    queue = placed(kueue("LocalQueue", "main", clusterQueue=team.name), closing)
    queue["metadata"]["finalizers"] = ["example.com/kept"]
    create(cluster, queue)
    cluster.delete(f"/api/v1/namespaces/{closing}")
    limit_workloads(team, 100, used=1)
    batch = [work(team.name, f"w{n}", priority=100) for n in range(20)] + [work(closing, "last")]
    with pytest.raises(PreconditionError, match=r"/last: .* being terminated"):
        client.submit_batch(batch)
    assert_undisturbed(team, client, victim)
    [counted] = cluster.list(f"/api/v1/namespaces/{team.name}/resourcequotas")
    assert [*counted["status"]["used"].values()] == ["1"]
    cluster.patch(path_of(queue), {"metadata": {"finalizers": None}})


@pytest.mark.parametrize("way", ["batch", "files"])
def test_late_refusal(way, team, client):
    """What was created before it is deleted again, and has preempted nothing."""
    team.set_up(gpus=4, **PREEMPTING)
    team.admitted(victim := team.add_workload("victim"))
    limit_workloads(team, 15, used=1)
    batch = [work(team.name, f"w{n}", priority=100) for n in range(15)]
    files = file_of(*(workload(team, f"w{n}", priority=100) for n in range(15)))
    with pytest.raises(PreconditionError, match=r"/w14: .*exceeded quota"):
        client.submit_batch(batch) if way == "batch" else client.apply(files)
    assert_undisturbed(team, client, victim)


async def test_an_abandoned_batch_is_completed_in_order(cluster, team, server):
    team.set_up(gpus=4)
    batch = [work(team.name, f"w{n}") for n in reversed(range(60))]
    async with AsyncClient(server.address) as client:
        call = asyncio.ensure_future(client.submit_batch(batch))
        await eventually(lambda: cluster.find(f"{team.workloads}/w59"))
        call.cancel()
        repeat = await client.submit_batch(batch)
    assert not any(each.created for each in repeat)
    team.admitted(f"{team.workloads}/w59")


def test_files_with_an_unknown_queue_change_nothing(cluster, team, client):
    team.set_up()
    queue = placed(kueue("LocalQueue", "new", clusterQueue=team.name), team.name)
    job = team.job("lost", labels={"kueue.x-k8s.io/queue-name": "typo"})
    with pytest.raises(InvalidInputError) as refused:
        client.apply(file_of(queue, job, workload(team, "astray", queue="typo")))
    assert str(refused.value).count("LocalQueue 'typo' does not exist") == 2
    assert not cluster.find(team.local_queue.replace("/main", "/new"))
    assert names(cluster, team.jobs) == names(cluster, team.workloads) == []


def test_files_with_their_own_namespace(cluster, team, client):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": team.name}}
    queue = placed(kueue("LocalQueue", "main", clusterQueue=team.name), team.name)
    sound, imageless = team.job("sound"), team.job("imageless")
    sound["metadata"]["generateName"] = sound["metadata"].pop("name") + "-"
    del imageless["spec"]["template"]["spec"]["containers"][0]["image"]
    with pytest.raises(InvalidInputError, match=r"imageless: .*image: Required"):
        client.apply(file_of(namespace, queue, sound, imageless))
    assert not cluster.find(f"/api/v1/namespaces/{team.name}")

    *_, job = client.apply(file_of(namespace, queue, sound)).objects
    assert names(cluster, team.jobs) == [job.object.name]
    assert len(job.object.name) == len("sound-") + 5
    assert team.workload_of(job.object.name)


def test_what_the_clusters_agents_write_is_out_of_reach(cluster, client):
    for name in ("volcano-vgpu-device-config", "any"):
        metadata = {"namespace": "kube-system", "name": name}
        body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
        reply = client.apply(file_of(body | {"data": {"device-config.yaml": "nvidia: {}"}}))
        assert "skipped" in reply.warnings[-1]
        assert not cluster.find(f"/api/v1/namespaces/kube-system/configmaps/{name}")
    with pytest.raises(PreconditionError, match="use kubectl"):
        client.objects("ConfigMap")
    for kind, namespace in (("ConfigMap", "kube-system"), ("DeviceClass", "")):
        with pytest.raises(PreconditionError, match="use kubectl"):
            client.delete(kind, "any", namespace=namespace)


def test_a_jobs_name_cancels_it_and_kubectl_shows_that(cluster, team, client):
    team.set_up()
    team.admitted(team.add_job("cancelled"))
    client.submit(work(team.name, "done"))
    client.cancel("cancelled", namespace=team.name)
    client.finish("done", namespace=team.name)
    rows = cluster.kubectl("get", "workloads", "-n", team.name, "--no-headers").stdout
    assert [row.split()[-2] for row in rows.splitlines()] == ["Succeeded", "Cancelled"]
