"""The API server's faults, malformed objects and drift. One file, to share one control plane."""

import asyncio
import json
import random
import time
import uuid
from collections import Counter
from contextlib import asynccontextmanager
from functools import partial

import msgspec
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from gangyard.client import Client
from gangyard.errors import UnavailableError
from gangyard.kube import client, credentials, informer, kubeconfig
from gangyard.kube.client import ApiError, api_path, connect
from gangyard.kube.conditions import milliseconds, timestamp
from gangyard.kube.informer import Informer
from gangyard.manifests import KINDS
from gangyard.model import workloads as model
from gangyard.model.devices import Seat, Share
from gangyard.model.placement import Release, Reserve
from gangyard_admission.shell.kubernetes.workloads.reading import recorded_status
from gangyard_admission.shell.kubernetes.workloads.record import read_record
from gangyard_admission.shell.kubernetes.workloads.status import status_of
from gangyard_admission.shell.kubernetes.workloads.stored import StoredWorkload
from gangyard_admission.shell.metrics import own
from gangyard_admission.shell.webhook import keeper
from tests.admission.kubernetes.support import (
    GPU,
    PREEMPTING,
    QUEUE_LABEL,
    Team,
    attempt,
    conditions,
    nodes_of,
    template,
    uids,
)
from tests.admission.usage.support import seconds_by
from tests.kube.faults import malformed
from tests.kube.faults.proxy import DELAY_REPLY, EXPIRED, LOSE_REPLY, Proxy, Refusal, first
from tests.kube.faults.services import Services
from tests.support.cluster_objects import CRD_PATH, apply_status, condition, path_of, pod
from tests.support.operator_jobs import queued, replicated
from tests.support.operators import install_crds, owned_by
from tests.support.waiting import eventually, wait_until

MAPS = api_path("v1", "configmaps", "default")


@pytest.fixture(scope="module")
def proxy(cluster):
    with Proxy(cluster) as running:
        yield running


@pytest.fixture(scope="module", autouse=True)
def _edited_webhooks_stay():
    """Malformed objects get in through holes in them."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(keeper, "CHECK_SECONDS", 3600)
        yield


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(informer, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(credentials, "_RELOAD_SECONDS", 0)


@pytest.fixture
async def kube(proxy):
    async with connect(proxy.kubeconfig, qps=0) as connected:
        yield connected


def config_map(name, **data):
    return {"metadata": {"name": name}, "data": data}


def on(path, method="GET"):
    return lambda call: (call.method, call.path) == (method, path)


# Calls


async def test_a_429_is_waited_out_by_calls_of_its_kind_alone(proxy, kube):
    start = len(proxy.calls)
    with proxy.injecting(first(1, Refusal(429, "2"), on(MAPS, "POST"))):
        throttled = asyncio.create_task(kube.call("POST", MAPS, config_map("throttled")))
        await eventually(lambda: kube._pauses.left("POST", MAPS))
        behind = asyncio.create_task(kube.call("POST", MAPS, config_map("behind")))
        await kube.call("GET", MAPS)
        await kube.call("POST", MAPS, config_map("urgent"), urgent=True)
        assert not throttled.done()
        await asyncio.gather(throttled, behind)
    refused, _, _, *later = (call.at for call in proxy.calls[start:])
    assert [at - refused >= 2 for at in later] == [True, True]


@pytest.mark.parametrize(
    "refusal",
    [Refusal(429, "9" * 400), Refusal(503, "soon", "{}"), Refusal(502, body="<"), Refusal(408)],
)
async def test_a_refusal_that_may_pass_is_no_verdict_on_the_object(proxy, kube, refusal):
    with (
        proxy.injecting(lambda call: refusal),
        pytest.raises(UnavailableError, match=f"answered {refusal.status}"),
    ):
        await kube.call("GET", MAPS)


@pytest.mark.parametrize("source", ["token", "tokenFile", "exec", "pod"])
async def test_a_rotated_token_is_read_at_the_first_401(proxy, tmp_path, monkeypatch, source):
    path, file = tmp_path / "config", tmp_path / "token"
    head = {"apiVersion": "client.authentication.k8s.io/v1"}

    def issue(token, server=None):
        answer = head | {"kind": "ExecCredential", "status": {"token": token}}
        file.write_text(json.dumps(answer) if source == "exec" else f"{token}\n")
        plugin = head | {"command": "cat", "args": [str(file)]}
        user = {"token": token, "tokenFile": str(file), "exec": plugin}.get(source)
        proxy.write_kubeconfig(path, server, **{source: user})

    if source == "pod":
        mount_service_account(monkeypatch, proxy, file)
    issue(proxy.token)
    async with connect(kubeconfig.InCluster() if source == "pod" else path, qps=0) as kube:
        await kube.call("GET", MAPS)
        monkeypatch.setattr(proxy, "token", "second")
        with pytest.raises(UnavailableError, match="401"):
            await kube.call("GET", MAPS)
        if source != "pod":
            issue("second", server=f"{proxy.address}/another-cluster")
            with pytest.raises(UnavailableError, match="401"):
                await kube.call("GET", MAPS)
        issue("second")
        await kube.call("POST", MAPS, config_map(f"after-{source.lower()}"))


def mount_service_account(monkeypatch, proxy, token_file):
    from kubernetes.aio.config import incluster_config

    certificate = proxy.kubeconfig.with_name("server.crt")
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token_file))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(certificate))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", proxy.address.rpartition(":")[2])
    loader = incluster_config.InClusterConfigLoader
    load = loader._load_config

    def without_tls(self):
        load(self)
        self.host = proxy.address

    monkeypatch.setattr(loader, "_load_config", without_tls)


async def test_a_token_that_never_worked_is_refused_at_once(proxy, tmp_path):
    async with connect(proxy.write_kubeconfig(tmp_path / "config", token="wrong"), qps=0) as kube:
        with pytest.raises(ApiError, match="Unauthorized"):
            await kube.call("GET", MAPS)


# Watches


@asynccontextmanager
async def following(kube, path, kind=dict, **options):
    """Yields the informer, and its reports as (old UID, new UID)."""
    heard = []

    def hear(old, new):
        heard.append(tuple(each and each["metadata"]["uid"] for each in (old, new)))
        if new and new["metadata"]["name"] == "poison":
            raise KeyError("a fault in the handler")

    follower = Informer(kube, path, kind, hear, **options)
    async with asyncio.TaskGroup() as group:
        task = group.create_task(follower.run())
        await follower.synced.wait()
        yield follower, heard
        task.cancel()


def maps_in(cluster, namespace, *names):
    cluster.add_namespace(namespace)
    path = api_path("v1", "configmaps", namespace)
    return path, [cluster.create(path, config_map(name))["metadata"]["uid"] for name in names]


async def test_a_list_starts_again_when_its_pages_expire(cluster, proxy, kube, monkeypatch):
    monkeypatch.setattr(informer, "_PAGE_SIZE", 2)
    path, made = maps_in(cluster, "pages", "a", "b", "c", "poison", "z")
    expiries = first(1, Refusal(410), lambda call: "continue" in call.params)
    garbage = first(1, Refusal(200, body="<html>"), on(path))

    def expire(call):
        if refusal := expiries(call):
            cluster.delete(f"{path}/a")
        return refusal

    with proxy.injecting(garbage), proxy.injecting(expire):
        async with following(kube, path) as (follower, heard):
            assert uids(follower) == sorted(made[1:])
    assert heard == [*((None, uid) for uid in made), (made[0], None)]


async def test_a_namesake_made_while_a_watch_was_broken_is_another_object(cluster, proxy, kube):
    path, (old, gone, _) = maps_in(cluster, "namesakes", "again", "gone", "kept")

    async with following(kube, path) as (_, heard):
        await eventually(lambda: proxy.watches(path))
        proxy.silence(path)
        heard.clear()
        for name in ("again", "gone"):
            cluster.delete(f"{path}/{name}")
        new = cluster.create(path, config_map("again"))["metadata"]["uid"]
        with proxy.injecting(first(1, EXPIRED, partial(is_watch_of, path))):
            proxy.cut(path)
            await eventually(lambda: len(heard) == 3)
    assert heard == [(old, None), (None, new), (gone, None)]
    assert sum(call.path == path and not call.is_watch for call in proxy.calls) == 2


async def test_a_silent_watch_is_resumed_without_a_list(cluster, proxy, kube, monkeypatch):
    monkeypatch.setattr(informer, "_WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(informer, "_OVERDUE_SECONDS", 0.5)
    path, _ = maps_in(cluster, "silence")
    async with following(kube, path) as (follower, _):
        await eventually(lambda: proxy.watches(path))
        proxy.silence(path)
        cluster.create(path, config_map("unheard"))
        await eventually(lambda: follower.get("silence", "unheard"))
    assert sum(call.path == path and not call.is_watch for call in proxy.calls) == 1


async def test_a_crd_without_our_version_is_watched_and_not_polled(cluster, proxy, kube):
    install_crds(cluster, kind := KINDS["RayCluster"])
    group = kind.api_version.partition("/")[0]
    crd, path = f"{CRD_PATH}/{kind.plural}.{group}", api_path(f"{group}/v9", kind.plural)

    def crd_watches():
        return [call for call in proxy.calls[start:] if call.path == CRD_PATH]

    start = len(proxy.calls)
    async with following(kube, path, optional=True) as (follower, _):
        await eventually(lambda: len(crd_watches()) == 2 and proxy.watches(CRD_PATH))
        [version] = cluster.get(crd)["spec"]["versions"]
        ours = version | {"name": "v9", "storage": False}
        await asyncio.sleep(5 * informer._RETRY_SECONDS)  # Nothing may happen.
        assert len(crd_watches()) == 2
        assert {call.params["resourceVersion"] for call in crd_watches()} == {"0"}
        cluster.patch(crd, {"spec": {"versions": [version, ours]}})
        await eventually(lambda: follower.served)


# The three services


@pytest.fixture(scope="module")
def running(cluster, proxy):
    install_crds(cluster, *malformed.LAX_KINDS)
    services = Services(proxy.kubeconfig)
    services.start()
    yield services
    services.stop()


@pytest.fixture
def services(running):
    yield running
    assert running.is_alive()


@pytest.fixture
def team(cluster, services, request):
    return Team(cluster, request.node.name.removeprefix("test_a_"))


def test_work_goes_through_a_storm_of_faults(cluster, proxy, team, monkeypatch):
    """Each write meets a fault first, and lands twice unless its repetition is safe."""
    monkeypatch.setattr(client, "_CALL_SECONDS", 1.5)
    team.set_up(gpus=8, active=False, **PREEMPTING)
    dice, struck, met = random.Random(1), Counter(), Counter()
    fates = [LOSE_REPLY, Refusal(409), DELAY_REPLY, Refusal(429, "1"), LOSE_REPLY, Refusal(500)]

    def storm(call):
        if call.method == "GET" or "/events/" in call.path:
            return None
        struck[call[:2]] += 1
        if struck[call[:2]] % 2 == 0:
            return None
        met[fate := fates[met.total() % len(fates)]] += 1
        if dice.random() < 0.3:
            proxy.cut(dice.choice(("/pods", "/workloads", "/jobs")))
        return fate

    with proxy.injecting(storm):
        low = team.add_job("low", pods=2)
        team.running("low", 2)
        monkeypatch.setattr(proxy, "token", "rotated")
        proxy.cut()
        proxy.write_kubeconfig(proxy.kubeconfig, token="rotated")
        high = team.add_workload("high", priority=1)
        assert attempt(team.admitted(high)) == 1
        assert not team.pods("low")
        team.create(pod("alone", {QUEUE_LABEL: "main"}, **template(4)["spec"]))
        wait_until(lambda: cluster.get(pod_path(team, "alone"))["status"]["phase"] == "Running")
        team.counts(pending=1, reserving=2, admitted=2)
    proxy.write_kubeconfig(proxy.kubeconfig, token="first")
    assert met.keys() == set(fates)
    assert attempt(cluster.get(low)) == 1
    assert len(cluster.list(team.workloads)) == 3


def pod_path(team, name):
    return api_path("v1", "pods", team.name, name)


def test_a_namesake_made_behind_broken_watches_starts_afresh(cluster, proxy, team):
    team.set_up(gpus=4, nodes=1, active=False)
    old = team.admitted(team.add_job("train"))["metadata"]["uid"]
    team.running("train", 1)
    kinds = "/jobs", "/workloads", "/pods", "/nodes", "/localqueues"
    for kind in kinds:
        proxy.silence(kind)
    cluster.delete(f"{team.jobs}/train")
    cluster.delete(f"/api/v1/nodes/{team.nodes.pop()}")
    queue = cluster.get(team.local_queue)
    cluster.delete(team.local_queue)
    team.create(queue | {"metadata": {"name": "main"}})
    node = team.add_node(gpus=2)
    team.create(team.job("train", gpus=2))
    wait_until(lambda: not team.pods("train"))
    faults = [first(4, EXPIRED, partial(is_watch_of, kind)) for kind in kinds]
    with proxy.injecting(lambda call: next(filter(None, (each(call) for each in faults)), None)):
        for kind in kinds:
            proxy.cut(kind)
        workload = team.admitted(team.workload_of("train", other_than=old))
        team.running("train", 1)
    assert (attempt(workload), nodes_of(workload)) == (1, (node,))
    team.counts(pending=0, reserving=1, admitted=1, path=team.local_queue)


def is_watch_of(kind, call):
    return call.is_watch and call.path.endswith(kind)


# The audit


def found_in_two_rounds(services):
    assert services.audit() == {}
    return services.audit()


def test_a_sound_cluster_has_no_drift_and_costs_the_audit_no_write(proxy, services, team):
    team.set_up(active=False).add_job("train", pods=2)
    team.running("train", 2)
    start = len(proxy.calls)
    assert found_in_two_rounds(services) == {}
    assert not [call for call in proxy.calls[start:] if call.method in ("DELETE", "PUT")]


def only_reported(services, monkeypatch):
    """What two rounds count with `stopUnchargedWork: false`."""
    core = services.admission.engine.core
    with monkeypatch.context() as patch:
        patch.setattr(core, "settings", replace(core.settings, stops_uncharged=False))
        return found_in_two_rounds(services)


def test_pods_without_a_charge_are_deleted(cluster, proxy, services, team):
    team.set_up(active=False)
    paths = [team.add_job(name, gpus=2) for name in ("orphaned", "honest")]
    [orphan], [honest] = (team.running(name, 1) for name in ("orphaned", "honest"))
    cluster.delete(f"{team.jobs}/orphaned", propagationPolicy="Orphan")
    wait_until(lambda: not cluster.find(paths[0]))
    marks = {key: honest["metadata"][key] for key in ("annotations", "ownerReferences")}
    forged = pod("forged", **template(2)["spec"], nodeName=team.nodes[1])
    forged["metadata"] |= marks | {"labels": {"gangyard.dev/route": "bind"}}
    team.create(forged)

    assert services.audit() == {}
    assert "next audit deletes it" in team.event("Uncharged", "orphaned")["message"]
    assert services.audit() == {"uncharged_pod": 2}
    for name in (orphan["metadata"]["name"], "forged"):
        wait_until(lambda name=name: not cluster.find(pod_path(team, name)))
    assert uids(team.pods("honest")) == uids([honest])


def test_pods_of_a_workload_that_the_watch_has_not_shown_are_left_alone(
    cluster, proxy, services, team
):
    team.set_up(active=False)
    with proxy.dropping(team.name, '"kind":"Workload"'):
        uid = cluster.get(path := team.add_workload("unseen"))["metadata"]["uid"]
        body = pod("early", {"gangyard.dev/route": "bind"}, nodeName=team.nodes[0])
        body["metadata"]["annotations"] = {"gangyard.dev/reservation": f"{uid}/1"}
        team.create(body)
        assert found_in_two_rounds(services) == {}
        cluster.delete(path)
        assert services.audit() == {"uncharged_pod": 1}


def overlook(services, monkeypatch, key, kind="Job"):
    """Its kind's controller does nothing for this one until the audit tells it to."""
    controllers = services.admission.backend._controllers.of_jobs
    [controller] = (each for each in controllers if each.jobs.kind == KINDS[kind])
    tend, look_again, overlooked = controller._work._handle, controller.look_again, {key}

    async def tend_others(key):
        if key not in overlooked:
            await tend(key)

    def remind(key):
        overlooked.discard(key)
        look_again(key)

    monkeypatch.setattr(controller._work, "_handle", tend_others)
    monkeypatch.setattr(controller, "look_again", remind)
    return controller.jobs


def add_stowaway(cluster, team):
    """A Job whose pods have no route. Returns its queued owner."""
    owner = queued("JobSet", "owner", suspend=True, replicatedJobs=[replicated("main")])
    owner = team.create(owner | {"metadata": {"name": "owner"}})
    stowaway = team.job("stowaway", labels={})
    stowaway["metadata"]["ownerReferences"] = owned_by(owner)
    team.create(stowaway)  # The webhook would route it, if its owner were queued already.
    cluster.patch(path_of(owner), {"metadata": {"labels": {QUEUE_LABEL: "missing"}}})
    return owner


def complete(cluster, job_set):
    status = {"conditions": [condition("Completed")]}
    cluster.patch(f"{path_of(job_set)}/status", {"status": status})


def spared(services):
    cells = services.run(services.admission.metrics.read()).cells[own.AUDIT_SPARED]
    return {kind: count for (kind,), (count,) in cells.items() if count}


def test_pods_stay_while_their_ended_job_does(cluster, services, team, monkeypatch):
    team.set_up(active=False)
    job = team.create(queued("JobSet", replicatedJobs=[replicated("main")]))
    uid = team.admitted(workload := team.workload_of("job"))["metadata"]["uid"]
    wait_until(lambda: not cluster.get(path_of(job))["spec"]["suspend"])
    complete(cluster, job)
    team.until(workload, lambda body: "Finished" in conditions(body))
    for name, number in (("last", 1), ("other", 2)):
        body = pod(name, {"gangyard.dev/route": "bind"}, nodeName=team.nodes[0])
        body["metadata"]["annotations"] = {"gangyard.dev/reservation": f"{uid}/{number}"}
        team.create(body)

    assert only_reported(services, monkeypatch) == {"uncharged_pod": 1}
    assert "deletionTimestamp" not in cluster.get(pod_path(team, "other"))["metadata"]
    assert "deletes" not in team.event("Uncharged", "other")["message"]
    cluster.delete(workload)  # As when its retention is over.
    wait_until(lambda: not services.admission.engine.core.get(uid))
    assert found_in_two_rounds(services) == {"uncharged_pod": 1}
    wait_until(lambda: not cluster.find(pod_path(team, "other")))
    assert "deletionTimestamp" not in cluster.get(pod_path(team, "last"))["metadata"]
    assert spared(services) == {"uncharged_pod": 1}
    cluster.delete(path_of(job))
    wait_until(lambda: services.audit() == {} and not spared(services))
    assert services.audit() == {"uncharged_pod": 1}


def test_children_stay_if_their_owner_has_ended_or_is_in_doubt(
    cluster, proxy, services, team, monkeypatch
):
    """Gangyard has started neither."""
    team.set_up(active=False)
    owners = overlook(services, monkeypatch, (team.name, "owner"), "JobSet")
    owner = add_stowaway(cluster, team)
    wait_until(lambda: team.get_job("stowaway")["status"].get("active"))
    wait_until(lambda: owners.get(team.name, "owner")["metadata"].get("labels"))
    assert only_reported(services, monkeypatch) == {"uncharged_job": 1}
    with proxy.dropping(team.name, '"kind":"Workload"'):
        path = team.add_workload("unseen")
        cluster.patch(path, {"metadata": {"ownerReferences": owned_by(owner)}})
        assert found_in_two_rounds(services) == {}
        cluster.delete(path)
    with proxy.dropping(team.name, "Completed"):
        complete(cluster, owner)
        assert found_in_two_rounds(services) == {}
    cluster.patch(path_of(owner), {"metadata": {"labels": {"seen": "now"}}})
    wait_until(lambda: "Completed" in conditions(owners.get(team.name, "owner")))
    assert found_in_two_rounds(services) == {}
    assert spared(services) == {"uncharged_job": 1}
    assert not team.get_job("stowaway")["spec"]["suspend"]
    cluster.delete(f"{team.jobs}/stowaway")


def test_jobs_without_a_charge_are_stopped(cluster, services, team, monkeypatch):
    team.set_up(gpus=0, active=False)
    team.waits(team.add_job("eager"), "ExceedsMaxQuota")
    add_stowaway(cluster, team)
    team.waits(team.workload_of("owner"), "Misconfigured")
    jobs = overlook(services, monkeypatch, (team.name, "eager"))
    cluster.patch(f"{team.jobs}/eager", {"spec": {"suspend": False}})
    for name in ("eager", "stowaway"):
        wait_until(lambda n=name: (job := jobs.get(team.name, n)) and job["status"].get("active"))
    assert found_in_two_rounds(services) == {"uncharged_job": 2}
    for name in ("eager", "stowaway"):
        wait_until(lambda name=name: team.get_job(name)["spec"]["suspend"])
    assert "JobSet owner" in team.event("Uncharged", "stowaway")["message"]


def test_charges_for_what_has_gone_are_freed(cluster, proxy, services, team, monkeypatch):
    team.set_up(gpus=6, active=False)
    team.admitted(bare := team.add_workload("bare", gpus=2))
    for name in ("unheard", "overlooked"):
        team.add_job(name, gpus=2)
    team.running("unheard", 1)
    pods = team.running("overlooked", 1)
    team.waits(waiting := team.add_workload("waiting", pods=3, gpus=2))
    team.until(team.workload_of("unheard"), PodsReady="True Started")
    jobs = overlook(services, monkeypatch, (team.name, "overlooked"))
    team.end(pods)
    wait_until(lambda: "Complete" in conditions(jobs.get(team.name, "overlooked")))
    with proxy.dropping(team.name, '"name":"bare"'), proxy.dropping(team.name, "unheard"):
        cluster.delete(bare)
        cluster.delete(f"{team.jobs}/unheard")
        wait_until(lambda: len(cluster.list(team.workloads)) == 2)
        assert found_in_two_rounds(services) == {"stale_charge": 1, "stale_object": 3}
    team.add_node()
    team.admitted(waiting)


def test_a_finalizer_does_not_keep_a_deleted_jobs_quota(cluster, services, team):
    path = team.set_up(active=False).add_job("train")
    team.running("train", 1)
    cluster.patch(path, {"metadata": {"finalizers": ["example.com/kept"]}})
    cluster.delete(f"{team.jobs}/train")
    team.until(path, lambda body: "deletionTimestamp" in body["metadata"])
    wait_until(lambda: not team.pods("train"))
    assert found_in_two_rounds(services) == {"stale_charge": 1}
    team.counts(pending=0, reserving=0, admitted=0)


def test_books_and_reservations_are_put_right(cluster, services, team):
    team.set_up(gpus=12, nodes=3, active=False, cohortName=team.name)
    first_uid, second_uid = (
        team.admitted(team.add_workload(name))["metadata"]["uid"] for name in ("first", "second")
    )
    pool, placement = (team.name, GPU), services.placement.core

    def miscount(core):
        queue = core._registry.directory.queue(team.name)
        first = core._registry.entries[first_uid]
        first.usage = {pool: first.usage[pool] - 1}  # Like workloads share one dict.
        queue.charge({pool: 2})
        queue.parent.used[pool] += 1

    services.in_turn(miscount)
    team.waits(third := team.add_workload("third"))
    assert services.audit() == {"books": 3}
    team.admitted(third)
    services.in_turn(lambda core: core.check_invariants())

    def misplace(_):
        [hold] = (each for each in placement._holds.values() if each.id.uid == first_uid)
        placement.release(Release((hold.id,)))
        placement.reserve(Reserve((replace(hold.gang, id=replace(hold.id, uid="ghost")),)))
        [hold] = (each for each in placement._holds.values() if each.id.uid == second_uid)
        hold.committed = False

    sound = placement.fingerprints()
    services.in_turn(misplace)
    assert found_in_two_rounds(services) == {"reservation": 3}
    wait_until(lambda: services.in_turn(lambda _: placement.fingerprints()) == sound)

    def misfile(core):
        record = core.get(first_uid)
        core.delete(first_uid)
        core.add(replace(record, uid="ghost"))
        core.placement_lost()

    services.in_turn(misfile)
    services.run(services.admission.engine.decided())
    assert found_in_two_rounds(services) == {"record": 2}
    wait_until(lambda: services.in_turn(lambda _: placement.fingerprints()) == sound)
    team.counts(pending=0, reserving=3, admitted=3)
    counted = services.run(services.admission.metrics.read()).cells[own.AUDIT_DRIFT]
    assert (counted["books",], counted["reservation",]) == ((3,), (3,))


# Size, malformed objects and restarts


def test_a_record_of_10_000_nodes_with_long_names_is_stored(cluster, services, team):
    cluster.add_namespace(team.name)
    dice = random.Random(1)
    nodes = [f"{dice.getrandbits(252):063x}.us-west-2.compute.internal" for _ in range(10_000)]
    cards = (f"GPU-{uuid.UUID(int=dice.getrandbits(128))}" for _ in nodes)
    seats = tuple(Seat(("node-0",), shares=(Share(card, 8192, 25),)) for card in cards)
    part = model.PodSetGrant("main", len(nodes), nodes=tuple(nodes), seats=seats)
    status = model.WorkloadStatus(model.State.ADMITTED, 1, model.Grant("lab", (part,), 1000))
    team.report(path := team.add_workload("vast", pods=len(nodes)), "Finished")
    body = wait_until(lambda: (found := cluster.get(path))["status"] and found)
    workload = model.Workload("u", team.name, "vast", model.WorkloadSpec("main", ()), status=status)
    apply_status(cluster, body, "kueue-admission", **status_of(workload, stored(body), (), 1, 1))
    body = cluster.get(path)
    assert recorded_status(stored(body), read_record(stored(body).conditions())) == status
    assert len(json.dumps(body, separators=",:")) < 2**20  # etcd takes 1.5 MiB.
    cluster.delete(path)


def stored(body):
    return msgspec.json.decode(msgspec.json.encode(body), type=StoredWorkload)


def test_malformed_objects_stop_only_themselves_and_a_restart_ends_charges_on_time(
    cluster, services, team
):
    team.set_up(active=False)
    with capture_logs() as logs:
        complaints = malformed.plant(team)
        path = team.add_job("brief")
        pods = team.running("brief", 1)
        malformed.await_complaints(team, complaints, logs)

    services.stop()
    team.end(pods)
    ended = wait_until(lambda: team.get_job("brief")["status"].get("completionTime"))
    wait_until(lambda: timestamp(int(1000 * time.time()) - 2000) > ended)
    services.start()
    finished = conditions(team.until(path, Finished="True Succeeded"))["Finished"]
    with Client(services.address) as connected:
        [charged] = seconds_by(connected.usage(namespace=team.name)).values()
        began = connected.get(path.rpartition("/")[2], namespace=team.name).admission
    assert finished["lastTransitionTime"] == ended
    ran = (milliseconds(ended) - began.reserve_time.ToMilliseconds()) / 1000
    assert sum(charged) <= 4 * (ran + 1.5)

    services.stop()
    complaints += malformed.spoil_stored_state(team)
    cluster.call("DELETE", api_path("v1", "events", team.name))
    with capture_logs() as logs:
        services.start()
        team.add_job("later")
        team.running("later", 1)
        malformed.await_complaints(team, complaints, logs)
    assert services.audit() == {}
