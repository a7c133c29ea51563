"""Each test starts Gangyard itself."""

import asyncio
import json
import random
import time
import zlib
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from datetime import UTC, datetime, timedelta

import pytest

from gangyard.errors import PreconditionError, UnavailableError
from gangyard.kube.client import ApiError, connect
from gangyard.manifests import KINDS, Defaults, job_workload_body
from gangyard.model.settings import Settings
from gangyard.runtime.server import serving
from gangyard_admission.core.admission import AdmissionCore
from gangyard_admission.shell.engine import Engine
from gangyard_admission.shell.published import Published
from gangyard_admission.shell.service import AdmissionService
from gangyard_admission.shell.usage.archive import Archive
from gangyard_admission.shell.usage.config_maps import ConfigMapShelf
from gangyard_admission.shell.usage.keeper import Keeper
from gangyard_admission.shell.usage.pages import MAX_PAGE_BYTES
from gangyard_admission.shell.webhook import WebhookOptions
from gangyard_placement.shell.service import PlacementService
from gangyard_topology.shell.service import TopologyService
from tests.admission.kubernetes import pod_support, support
from tests.admission.kubernetes.pod_support import PodTeam
from tests.admission.kubernetes.stand_ins import Operators, path_of
from tests.admission.kubernetes.support import (
    ELASTIC,
    GPU,
    KUEUE,
    PREEMPTING,
    RECORD,
    Team,
    attempt,
    conditions,
    evictions,
    granted,
    nodes_of,
    shown,
    template,
    uids,
)
from tests.admission.usage.support import account, held_seconds, seconds_by
from tests.support.cluster import Cluster
from tests.support.cluster_objects import annotated, apply_status, condition, kueue
from tests.support.operator_jobs import queued, ray_spec, replicated
from tests.support.operators import install_crds, owned_by
from tests.support.processes import gangyard
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as own:
        yield own


@pytest.fixture
def team(cluster, request):
    return Team(cluster, request.node.name)


@contextmanager
def running(cluster, *arguments, **options):
    """Ends with kill -9."""
    with support.start(cluster, *arguments, **options) as server:
        assert server.address
        yield server
        assert "Traceback" not in server.log


def test_it_does_not_start_beside_kueue(cluster):
    leases = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
    name, now = "c1f6bfd2.kueue.x-k8s.io", time.strftime("%FT%T.000000Z", time.gmtime())
    spec = {"holderIdentity": "kueue-0", "renewTime": now, "leaseDurationSeconds": 600}
    cluster.create(leases, {"metadata": {"name": name}, "spec": spec})
    done = gangyard(
        *("serve", "admission", "--listen", "127.0.0.1:0", "--placement", "127.0.0.1:1"),
        *("--kubeconfig", cluster.kubeconfig, "--install"),
    )
    cluster.delete(f"{leases}/{name}")
    assert done.returncode
    assert "Kueue is running" in done.stderr


def booking_of(body):
    record = conditions(body).get(RECORD)
    return record and json.loads(record["message"]).get("status", {}).get("booking")


def book_a_gang(cluster, team):
    """Returns the booking."""
    team.set_up()
    cluster.kubectl("annotate", "clusterqueue", team.name, "gangyard.dev/queueing=Backfill")
    team.add_job("runs", activeDeadlineSeconds=3600)
    team.running("runs", 1)
    gang = team.until(team.add_job("gang", pods=2, activeDeadlineSeconds=600), booking_of)
    message = conditions(gang)["QuotaReserved"]["message"]
    assert f"{', '.join(team.nodes)} are booked for it, from 2" in message
    return booking_of(gang)


def check_that_only_short_jobs_use_booked_room(cluster, team, booking):
    gang, long = team.workload_of("gang"), team.add_job("long", activeDeadlineSeconds=7200)
    assert "job-gang" in conditions(team.waits(long))["QuotaReserved"]["message"]
    assert booking_of(cluster.get(gang)) == booking
    team.add_job("short", activeDeadlineSeconds=600)
    team.end([*team.running("short", 1), *team.running("runs", 1)])
    assert not booking_of(team.admitted(gang))
    assert shown(cluster.get(long), "Admitted") == "False NoReservation"


def report_checkpoint(cluster, team, ahead):
    at = (datetime.now(UTC) + timedelta(seconds=ahead)).isoformat()
    cluster.patch(f"{team.jobs}/saves", annotated({"metadata": {}}, checkpoint_time=at))


def begin_a_grace_period(cluster, team):
    """After a report from a clock that is ahead. Returns the victim's Workload."""
    team.set_up(gpus=4, nodes=1, **PREEMPTING)
    cluster.patch(team.queue, annotated({"metadata": {}}, checkpoint_grace_period="1h"))
    victim = team.add_job("saves")
    team.running("saves", 1)
    report_checkpoint(cluster, team, ahead=55)
    team.until(victim, lambda body: "checkpointed_at" in conditions(body)[RECORD]["message"])
    team.add_workload("urgent", priority=100)
    team.event("CheckpointRequested", "saves")
    return victim


def check_that_only_a_new_report_ends_the_grace_period(cluster, team, victim):
    team.waits(f"{team.workloads}/urgent", "WaitingForPreemptedWorkloads")
    assert shown(cluster.get(victim), "Evicted") is None
    assert not team.get_job("saves")["spec"]["suspend"]
    report_checkpoint(cluster, team, ahead=55)
    team.admitted(f"{team.workloads}/urgent")


def fill_the_only_node(team):
    """With quota for two. Returns the Workload of the job that waits."""
    team.set_up(nodes=1, **PREEMPTING)
    team.add_job("first")
    team.running("first", 1)
    team.waits(second := team.add_job("second"), "TopologyPlacementFailed")
    return second


def run_two_jobs(team):
    """Returns the Workload of the one that stays."""
    team.set_up(**PREEMPTING)
    team.add_job("deleted")
    bystander = team.add_job("bystander")
    team.running("deleted", 1)
    team.until(bystander, PodsReady="True Started")
    return bystander


def test_every_state_outlives_a_kill(cluster, tmp_path):
    teams = [Team(cluster, name) for name in ("runs", "preempts", "checks", "changes")]
    runs, preempts, checks, changes = teams
    holed, elastic = Team(cluster, "holed"), Team(cluster, "elastic")
    booked, lingering = Team(cluster, "booked"), ExitStack()
    lingering.enter_context(cluster.kubelet.holding_termination("sheds"))
    manifest = tmp_path / "flavor.json"
    manifest.write_text(json.dumps(kueue("ResourceFlavor", "from-a-file")))
    decay = {"usageHalfLifeTime": "1s", "usageSamplingInterval": "1s"}
    by_usage = {"admissionScope": {"admissionMode": "UsageBasedAdmissionFairSharing"}}

    def history(queue):
        return queue["status"].get("fairSharing", {}).get("admissionFairSharingStatus", {})

    def consumed(queue):
        return int(history(queue).get("consumedResources", {}).get(GPU, "0m").removesuffix("m"))

    with running(cluster, "-f", manifest, admissionFairSharing=decay):
        assert cluster.find(f"{KUEUE}/resourceflavors/from-a-file")
        runs.set_up(active=False, **by_usage)
        preempts.set_up(gpus=4, active=False, **PREEMPTING)
        checks.set_up(active=False, **checks.add_check())
        holed.set_up(active=False)
        elastic.set_up(active=False)
        changes.set_up(gpus=12, nodes=3)
        booking = book_a_gang(cluster, booked)
        saving = begin_a_grace_period(cluster, graced := Team(cluster, "graced"))
        roomless = fill_the_only_node(Team(cluster, "crowded"))
        bystander = run_two_jobs(bereft := Team(cluster, "bereft"))

        lacking = holed.add_job("train", pods=2)
        grown = elastic.add_job("sheds", pods=2, annotations=ELASTIC)
        job = runs.add_job("train", pods=2)
        line = [runs.add_workload(name, pods=2) for name in ("z-first", "a-second")]
        preempts.admitted(victim := preempts.add_workload("victim"))
        preemptor = preempts.add_workload("preemptor", priority=1)
        reserved = checks.add_workload("reserved")
        ends = changes.add_job("ends")
        changes.admitted(grows := changes.add_workload("grows"))
        changes.admitted(damaged := changes.add_workload("damaged"))
        scaling = Team(cluster, "restart-scaling").set_up()
        scaling.admitted(scaled := scaling.add_workload("scaled"))
        pods = runs.running("train", 2)
        runs.until(job, PodsReady="True Started")
        for path in line:
            runs.waits(path)
        preempts.until(victim, Evicted="True Preempted")
        checks.until(reserved, QuotaReserved="True QuotaReserved")
        ending = changes.running("ends", 1)
        holed.running("train", 2)
        lost, kept = nodes_of(cluster.get(lacking))
        cluster.delete(f"/api/v1/nodes/{lost}")
        holed.until(lacking, lambda body: nodes_of(body) == (kept,))
        elastic.running("sheds", 2)
        peer = elastic.add_workload("peer")
        elastic.event("Shedding")
        runs.until(runs.local_queue, lambda queue: consumed(queue) > 4000)
        cluster.delete(f"{bereft.jobs}/deleted?propagationPolicy=Background")

    unchanging = (job, victim, reserved, roomless, bystander, *line)
    untouched = {path: cluster.get(path) for path in unchanging}
    before = cluster.get(runs.local_queue)
    changes.end(ending)
    changes.until(f"{changes.jobs}/ends", lambda body: "Complete" in conditions(body))
    cluster.patch(grows, {"spec": {"podSets": [{"name": "main", "template": template(2)}]}})
    workers = {"name": "main", "count": 2, "template": template(4)}
    cluster.patch(scaled, {"spec": {"podSets": [workers]}})
    broken = [condition(RECORD, reason="V1", message="{")]
    apply_status(cluster, cluster.get(damaged), "vandal", conditions=broken)

    wait_until(lambda: not bereft.pods("deleted"))
    urgent = bereft.add_workload("urgent", priority=100)

    slow_decay = decay | {"usageHalfLifeTime": "1000h"}
    with running(cluster, install=False, hurried=False, admissionFairSharing=slow_decay):
        assert attempt(bereft.admitted(urgent)) == 1
        changes.until(ends, Finished="True Succeeded")
        changes.until(grows, Evicted="True SpecChanged")
        scaling.until(scaled, lambda body: granted(body) == (2, "8"))
        cluster.patch(scaled, {"spec": {"podSets": [workers | {"count": 1}]}})
        assert attempt(scaling.until(scaled, lambda body: granted(body) == (1, "4"))) == 1
        assert "can't be read" in changes.event("UnreadableRecord", "damaged")["message"]
        changes.counts(0, 2, 2)
        assert {path: cluster.get(path) for path in untouched} == untouched
        assert uids(runs.running("train", 2)) == uids(pods)
        after = runs.until(runs.local_queue, lambda queue: history(queue) != history(before))
        assert abs(consumed(after) - consumed(before)) <= 1

        spare = holed.add_node()
        assert attempt(holed.until(lacking, lambda body: nodes_of(body) == (spare, kept))) == 1
        elastic.waits(peer, "WaitingForPreemptedWorkloads")
        assert granted(cluster.get(grown)) == (2, "8")
        lingering.close()
        elastic.admitted(peer)
        assert (granted(cluster.get(grown)), attempt(cluster.get(grown))) == ((1, "4"), 1)

        preempts.waits(preemptor, "WaitingForPreemptedWorkloads")
        preempts.release(victim)
        assert attempt(preempts.admitted(preemptor)) == 1
        checks.answer(reserved, checks.name, "Ready")
        checks.admitted(reserved)
        runs.end(pods)
        runs.admitted(line[0])
        assert shown(cluster.get(line[1]), "Admitted") == "False NoReservation"
        check_that_only_short_jobs_use_booked_room(cluster, booked, booking)
        check_that_only_a_new_report_ends_the_grace_period(cluster, graced, saving)


def test_a_gang_that_is_not_repaired_in_time_is_requeued(cluster, team):
    with running(cluster, own={"repairTimeout": "1s"}):
        path = team.set_up(gpus=12).add_job("train", pods=2)
        team.running("train", 2)
        cluster.delete(f"/api/v1/nodes/{team.nodes[0]}")
        team.admitted(newcomer := team.add_workload("newcomer"))
        workload = team.until(path, Evicted="True NodeFailures", Requeued="True NodeFailures")
        assert evictions(workload) == {("NodeFailures", ""): 1}
        assert not team.pods("train")
        team.report(newcomer, "Finished")
        team.add_node()
        team.running("train", 2)


def test_pods_that_are_never_ready_back_off_and_give_up(cluster, team):
    backoff = {"backoffBaseSeconds": 2, "backoffLimitCount": 1}
    with (
        running(cluster, waitForPodsReady={"timeout": "2s", "requeuingStrategy": backoff}),
        cluster.kubelet.holding_unready("slow"),
    ):
        team.set_up()
        path = team.add_job("slow")
        workload = team.until(path, lambda body: "requeueState" in body.get("status", {}))
        assert shown(workload, "Evicted") == "True PodsReadyTimeout"
        assert workload["status"]["requeueState"]["count"] == 1
        assert workload["status"]["accumulatedPastExecutionTimeSeconds"] >= 2
        workload = team.until(
            path,
            Evicted="True DeactivatedDueToRequeuingLimitExceeded",
            Admitted="False NoReservation",
            PodsReady="False WaitForStart",
        )
        assert (attempt(workload), workload["spec"]["active"]) == (2, False)
        assert "requeueState" not in workload["status"]
        assert evictions(workload) == {
            ("PodsReadyTimeout", "WaitForStart"): 1,
            ("Deactivated", "RequeuingLimitExceeded"): 1,
        }
        assert not team.pods("slow")


def test_a_job_set_that_restarts_and_is_never_ready_frees_its_quota(cluster, team):
    install_crds(cluster, KINDS["JobSet"])
    job_set = path_of("JobSet", team.name, "big")

    def is_restarted(body):
        [counts] = body["status"]["replicatedJobsStatus"]
        return (body["status"].get("restarts"), counts["active"], counts["ready"]) == (1, 2, 0)

    backoff = {"backoffBaseSeconds": 600}
    readiness = {"timeout": "60s", "recoveryTimeout": "4s", "requeuingStrategy": backoff}
    with (
        running(cluster, waitForPodsReady=readiness, own={"evictionGracePeriod": "1s"}),
        Operators(cluster, team.name, "JobSet") as operators,
    ):
        team.set_up(gpus=16, nodes=4)
        team.create(queued("JobSet", "big", replicatedJobs=[replicated("w", 2, pods=2)]))
        team.until(path := team.workload_of("big"), PodsReady="True Started")
        team.waits(team.add_job("waiter", pods=2))
        with cluster.kubelet.holding_unready("big"):
            team.end(team.pods("big-w-0")[:1], "Failed")
            team.until(job_set, is_restarted)
            # Its pods vanish, and its status goes on counting them.
            operators.paused.add("big")
            team.until(path, Evicted="True PodsReadyTimeout")
            cluster.kubectl("delete", "jobs", "-n", team.name, "big-w-0", "big-w-1")
            team.running("waiter", 2)
        workload = team.until(path, lambda body: "admission" not in body["status"])
        assert evictions(workload) == {("PodsReadyTimeout", "WaitForRecovery"): 1}
        assert (workload["status"]["requeueState"]["count"], shown(workload, "Finished")) == (
            1,
            None,
        )
        assert is_restarted(cluster.get(job_set))
        assert not team.pods("big-w-0") + team.pods("big-w-1")
        # The counts were the same before the eviction, so only the usage tells a fresh status.
        wait_until(lambda: team.counts(1, 1, 1)["flavorsUsage"][0]["resources"][0]["total"] == "8")


def test_it_takes_over_what_kueue_left(cluster, team):
    if not cluster.find(KUEUE):
        with running(cluster):
            pass
    for kind in ("mutating", "validating"):
        cluster.delete(
            f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations/gangyard"
        )

    def unchecked(body):
        try:
            return team.create(body)
        except ApiError:  # The API server still calls the webhook.
            return None

    huge = kueue("ClusterQueue", "huge", resourceGroups=support.quota(team.name, "1E30"))
    wait_until(lambda: unchecked(huge))
    team.set_up(gpus=4, active=False)
    old = team.job("old", template=template(4, nodeSelector={"team": team.name}))
    body = job_workload_body(wait_until(lambda: unchecked(old)), Defaults(), Settings())
    del body["spec"]["podSets"][0]["template"]["spec"]["nodeSelector"]
    del body["spec"]["podSets"][0]["template"]["metadata"]["labels"]["controller-uid"]
    body["metadata"]["finalizers"] = ["kueue.x-k8s.io/resource-in-use"]
    [pod] = wait_until(lambda: team.pods("old"))
    binding = {"metadata": {"name": pod["metadata"]["name"]}, "target": {"name": team.nodes[0]}}
    cluster.create(f"/api/v1/namespaces/{team.name}/bindings", binding)
    assignment = {"name": "main", "count": 1, "flavors": {GPU: team.name}}
    admission = {
        "clusterQueue": team.name,
        "podSetAssignments": [assignment | {"resourceUsage": {GPU: "4"}}],
    }
    long_ago = {"lastTransitionTime": "2020-01-01T00:00:00Z"}
    held = [condition(name) | long_ago for name in ("QuotaReserved", "Admitted")]
    apply_status(
        cluster, team.create(body), "kueue-admission", conditions=held, admission=admission
    )

    with running(cluster):
        refused = team.until(f"{KUEUE}/clusterqueues/huge", Active="False Misconfigured")
        assert "nominalQuota" in conditions(refused)["Active"]["message"]
        path = team.workload_of("old")
        team.waits(second := team.add_workload("second"))
        assert "Evicted" not in conditions(team.until(path, Admitted="True Admitted"))
        assert uids(team.running("old", 1)) == uids([pod])
        cluster.patch(path, {"spec": {"active": False}})
        team.admitted(second)
        assert "nodeSelector" not in team.get_job("old")["spec"]["template"]["spec"]
        cluster.delete(f"{team.jobs}/old")
        wait_until(lambda: not cluster.find(path))


class Flaky:
    """The real API server, behind a connection that fails for the writes that a test names.

    `before` and `after` are called with a Workload's name and the status that is being written.
    """

    def __init__(self, kube):
        self.before = self.after = lambda name, status: None
        self._kube = kube

    def __getattr__(self, name):
        return getattr(self._kube, name)

    async def call(self, method, path, body=None, **options):
        if not ("/workloads/" in path and path.endswith("/status")):
            return await self._kube.call(method, path, body, **options)
        name = path.split("/")[-2]
        await asyncio.to_thread(self.before, name, body)
        reply = await self._kube.call(method, path, body, **options)
        self.after(name, body)
        return reply


@asynccontextmanager
async def in_process(cluster):
    support.forget_leases(cluster)
    async with connect(cluster.kubeconfig, qps=0) as kube:
        flaky = Flaky(kube)
        topology = TopologyService.kubernetes(kube)
        placement = PlacementService(topology, kube)
        webhook = WebhookOptions(listen="127.0.0.1:0")
        admission = AdmissionService.kubernetes(
            Settings(), placement, topology, flaky, (), True, webhook
        )
        async with serving("127.0.0.1:0", [topology, placement, admission]):
            yield flaky


def lose_replies(cluster, flaky):
    team, lost = Team(cluster, "lost-replies").set_up(gpus=4, active=False, **PREEMPTING), []

    def fail(name, body):
        lost.append(name)
        raise UnavailableError("the reply was lost")

    flaky.after = fail
    team.add_job("low")
    team.running("low", 1)
    high = team.add_workload("high", priority=1)
    assert attempt(team.admitted(high)) == 1
    assert not team.pods("low")
    assert lost.count("high") == 2


def lose_requests(cluster, flaky):
    team, tries = Team(cluster, "lost-requests").set_up(gpus=4, active=False), []

    def fail(name, body):
        if "admission" in body["status"] and name.startswith("job-"):
            tries.append(name)
            raise UnavailableError("the request was lost")

    flaky.before = fail
    team.add_job("train")
    team.waits(team.add_workload("second"))
    wait_until(lambda: len(tries) > 2)
    assert team.get_job("train")["spec"]["suspend"]
    flaky.before = lambda name, body: None
    team.running("train", 1)


def race_an_owner(cluster, flaky):
    team = Team(cluster, "race").set_up(gpus=4, active=False)
    path = f"{team.workloads}/quick"
    flaky.before = lambda name, body: name == "quick" and team.report(path, "Finished")
    team.add_workload("quick")
    team.admitted(team.add_workload("second"))
    assert conditions(cluster.get(path)).keys() == {"Finished"}


def delay_a_release(cluster, flaky):
    team, tries = Team(cluster, "slow-release").set_up(gpus=4, active=False), []
    team.admitted(first := team.add_workload("first"))
    team.waits(second := team.add_workload("second"))

    def fail(name, body):
        if name == "first" and "admission" not in body["status"]:
            tries.append(name)
            raise UnavailableError("the request was lost")

    flaky.before = fail
    cluster.patch(first, {"spec": {"active": False}})
    wait_until(lambda: len(tries) > 4)
    assert "admission" not in cluster.get(second)["status"]
    flaky.before = lambda name, body: None
    team.admitted(second)


def delay_a_shrink(cluster, flaky):
    team, tries = Team(cluster, "slow-shrink").set_up(gpus=8, active=False), []
    team.add_job("train", pods=2)
    pods = team.running("train", 2)
    team.waits(second := team.add_workload("second"))

    def fail(name, body):
        if "reclaimablePods" in body["status"]:
            tries.append(name)
            raise UnavailableError("the request was lost")

    flaky.before = fail
    team.end(pods[:1])
    wait_until(lambda: len(tries) > 4)
    assert "admission" not in cluster.get(second)["status"]
    flaky.before = lambda name, body: None
    team.admitted(second)


def delay_a_release_that_a_second_attempt_needs(cluster, flaky):
    team, tries = Team(cluster, "slow-victim").set_up(gpus=8, active=False, **PREEMPTING), []
    team.admitted(low := team.add_workload("low"))
    team.admitted(other := team.add_workload("other", priority=1))

    def fail(name, body):
        if name == "other" and "admission" not in body["status"]:
            tries.append(name)
            raise UnavailableError("the request was lost")

    high = team.add_workload("high", priority=1)
    team.until(low, Evicted="True Preempted")
    flaky.before = fail
    cluster.patch(other, {"spec": {"active": False}})
    wait_until(lambda: tries)
    # Both victim and preemptor now fit, and each has an attempt to give up.
    team.release(low)
    wait_until(lambda: len(tries) > 4)
    assert not any("admission" in cluster.get(path)["status"] for path in (low, high))
    flaky.before = lambda name, body: None
    assert attempt(team.admitted(low)) == 2
    team.admitted(high)


def refuse_a_grant(cluster, flaky):
    team = Team(cluster, "refused").set_up(gpus=4, active=False)

    def spoil(name, body):
        if name == "first" and "admission" in body["status"]:
            body["status"]["admission"]["podSetAssignments"][0]["count"] = -1

    flaky.before = spoil
    first = team.add_workload("first")
    team.admitted(team.add_workload("second"))
    message = conditions(team.waits(first, "Misconfigured"))["QuotaReserved"]["message"]
    assert "can't be recorded" in message


def refuse_a_repair(cluster, flaky):
    team = Team(cluster, "refused-repair").set_up(gpus=4, active=False)
    [lost] = nodes_of(team.admitted(path := team.add_workload("first")))

    def spoil(name, body):
        if name == "first" and nodes_of(body) not in ((), (lost,)):
            body["status"]["admission"]["podSetAssignments"][0]["count"] = -1

    flaky.before = spoil
    cluster.delete(f"/api/v1/nodes/{lost}")
    evicted = conditions(team.until(path, Evicted="True SpecChanged"))["Evicted"]
    assert "can't be recorded" in evicted["message"]
    team.release(path)
    team.waits(path, "Misconfigured")


def restart_the_api_server(cluster, flaky):
    team = Team(cluster, "api-restart").set_up(gpus=4, active=False)
    team.admitted(first := team.add_workload("first"))
    second = team.add_workload("second")
    cluster.restart_api_server()
    team.report(first, "Finished")
    team.admitted(second)


async def test_faults_between_it_and_the_api_server(cluster):
    faults = (lose_replies, lose_requests, race_an_owner, delay_a_release, refuse_a_grant)
    async with in_process(cluster) as flaky:
        delays = (delay_a_shrink, delay_a_release_that_a_second_attempt_needs)
        for fault in (*faults, *delays, refuse_a_repair, restart_the_api_server):
            flaky.before = flaky.after = lambda name, body: None
            await asyncio.to_thread(fault, cluster, flaky)


def test_an_eviction_waits_for_pods_on_live_nodes_only(cluster):
    team = Team(cluster, "dead-node")
    with running(cluster, own={"evictionGracePeriod": "1s"}):
        team.set_up(nodes=4)
        path = team.add_job("doomed", pods=2)
        first, second = pods = team.running("doomed", 2)
        dead, failing = (pod["spec"]["nodeName"] for pod in pods)

        def fail(node):
            silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
            cluster.patch(f"/api/v1/nodes/{node}/status", {"status": silent})

        with cluster.kubelet.holding_termination("doomed"):
            cluster.patch(path, {"spec": {"active": False}})
            team.waits(team.add_job("next", pods=2))
            assert first["metadata"]["name"] in team.event("WaitingForPods")["message"]
            fail(dead)
            only_second = f"to go: {second['metadata']['name']} on {failing}"
            wait_until(lambda: team.event("WaitingForPods")["message"].endswith(only_second))
            assert shown(cluster.get(path), "QuotaReserved") == "True QuotaReserved"

            fail(failing)
            team.running("next", 2)
            assert dead in team.event("AbandonedPods")["message"]
            assert uids(team.pods("doomed")) == uids(pods)
            team.end(team.pods("next"))
            cluster.patch(path, {"spec": {"active": True}})
            assert attempt(team.admitted(path)) == 2
            wait_until(lambda: sum("nodeName" in pod["spec"] for pod in team.pods("doomed")) == 4)


def test_avoid_sees_all_of_a_jobs_labels(cluster):
    team = Team(cluster, "avoids")
    rule = {"workloads": {"matchLabels": {"app": "db"}}, "tier": "rack"}
    avoiding = {"gangyard.dev/affinity": json.dumps({"avoid": [rule]})}
    with running(cluster):
        levels = [{"nodeLabel": label} for label in ("rack", "kubernetes.io/hostname")]
        cluster.create(f"{KUEUE}/topologies", kueue("Topology", team.name, levels=levels))
        team.set_up(nodes=0, flavor={"topologyName": team.name})
        team.add_node(labels={"rack": "a"})
        db = team.add_job("db", gpus=1, labels={support.QUEUE_LABEL: "main", "app": "db"})
        pods = team.running("db", 1)
        assert "app" not in cluster.get(db)["metadata"]["labels"]
        team.waits(team.add_job("early", gpus=1, annotations=avoiding), "TopologyPlacementFailed")
    with running(cluster):
        team.waits(team.add_job("late", gpus=1, annotations=avoiding), "TopologyPlacementFailed")
        cluster.patch(f"{team.jobs}/db", {"metadata": {"labels": {"app": "cache"}}})
        team.running("early", 1)
        team.running("late", 1)
        assert uids(team.pods("db")) == uids(pods)


def test_gangs_of_pods_outlive_a_kill_and_kueues_are_taken_over(cluster):
    team, old = PodTeam(cluster, "held-pods"), PodTeam(cluster, "kueues-pod")
    odd = PodTeam(cluster, "odd-status")
    with ExitStack() as lingering:
        lingering.enter_context(cluster.kubelet.holding_termination("victim"))
        with running(cluster):
            support.add_class(cluster, "pressing", 100)
            team.set_up(gpus=12, nodes=3, active=False, **PREEMPTING)
            old.set_up(gpus=4, active=False)
            _queue_a_ray_cluster_with_an_unreadable_status(cluster, odd.set_up(active=False))
            team.add(pod_support.serving("StatefulSet", "db", 2))
            for name in ("group-a", "group-b"):
                team.add(pod_support.member(name, 2))
            kept = team.settled("", 4)
            team.add(pod_support.pod("victim"))
            team.settled("victim", 1)
            team.add(
                pod_support.pod("urgent", labels={"kueue.x-k8s.io/priority-class": "pressing"})
            )
            team.until(team.path("Pod", "victim"), DisruptionTarget="True PreemptionByScheduler")

        # While it is down, only what is queued depends on it.
        stranger = pod_support.pod("stranger")
        stranger["metadata"]["labels"] = {}
        assert "schedulingGates" not in old.add(stranger)["spec"]
        cluster.patch(team.path("StatefulSet", "db"), {"metadata": {"annotations": {"a": "b"}}})
        with pytest.raises(ApiError, match="failed calling webhook"):
            team.add(pod_support.pod("refused"))
        team.end(kept[2:])
    inherited = _pod_that_kueue_started(cluster, old)

    with running(cluster):
        team.until(f"{team.workloads}/group", Finished="True Succeeded")
        team.settled("urgent", 1)
        assert uids(team.settled("db", 2)) == uids(kept[:2])
        assert attempt(cluster.get(team.workload_of("db"))) == 1

        wait_until(lambda: odd.event("UnreadableStatus", "job"))
        cluster.patch(odd.workload_of("job"), {"spec": {"active": False}})
        odd.until(odd.workload_of("job"), lambda body: "admission" not in body["status"])

        old.add(pod_support.pod("next"))
        old.waits(old.workload_of("next"))
        old.end(old.settled("running", 1))
        old.until(inherited, Finished="True Succeeded")
        old.settled("next", 1)
        assert "finalizers" not in old.all_pods()["running"]["metadata"]


def _queue_a_ray_cluster_with_an_unreadable_status(cluster, team):
    install_crds(cluster, KINDS["RayCluster"])
    team.add(queued("RayCluster", headGroupSpec=ray_spec()["headGroupSpec"]))
    team.admitted(team.workload_of("job"))
    cluster.patch(f"{team.path('RayCluster', 'job')}/status", {"status": {"conditions": "x"}})


def _pod_that_kueue_started(cluster, team):
    """Returns the path of its Workload."""
    cluster.delete("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/gangyard")
    managed = "kueue.x-k8s.io/managed"
    body = pod_support.pod("running", labels={managed: "true"}, nodeName=team.nodes[0])
    body["spec"]["nodeSelector"] = {"team": team.name}
    body["metadata"]["finalizers"] = [managed]

    def unchecked():
        with suppress(ApiError):  # The API server may still call the webhook.
            return team.add(body)

    pod_sets = [{"name": "main", "count": 1, "template": template(4)}]
    workload = kueue("Workload", "pod-running-12345", queueName="main", podSets=pod_sets)
    workload["metadata"]["ownerReferences"] = owned_by(wait_until(unchecked))
    assignment = {"name": "main", "flavors": {GPU: team.name}, "resourceUsage": {GPU: "4"}}
    apply_status(
        cluster,
        team.create(workload),
        "kueue-admission",
        conditions=[condition(name) for name in ("QuotaReserved", "Admitted")],
        admission={"clusterQueue": team.name, "podSetAssignments": [assignment | {"count": 1}]},
    )
    return f"{team.workloads}/pod-running-12345"


def test_the_ledger_outlasts_kill_9_and_the_workloads_themselves(cluster, team):
    def usage():
        with support.connect(server) as client:
            return client.usage(namespace=team.name, group_by=["label:project"])

    def start_job(name):
        path = team.add_job(name, gpus=2, labels={support.QUEUE_LABEL: "main", "project": name})
        team.running(name, 1)
        return path

    head = "/api/v1/namespaces/kube-system/configmaps/gangyard-ledger-head"
    with running(cluster) as server:
        team.set_up()
        through, done = start_job("through"), start_job("done")
        team.end(team.pods("done"))
        team.until(done, Finished="True Succeeded")
        term, before = int(cluster.get(head)["data"]["term"]), seconds_by(usage())
        with support.connect(server) as client:
            started = client.get(through.rpartition("/")[2], namespace=team.name)

    with running(cluster) as server:
        after = seconds_by(response := usage())
        assert sum(after["done"]) == pytest.approx(sum(before["done"]), abs=1)
        ran = held_seconds(started, response.end_time.ToMilliseconds())
        assert after["through"] == (pytest.approx(2 * ran, abs=1), 0)
        assert after["through"][0] > before["through"][0] + 1
        assert server.stop() == 0
    assert int(cluster.get(head)["data"]["term"]) == term + 1

    cluster.delete(f"{team.jobs}/done", propagationPolicy="Background")
    cluster.delete(f"{team.jobs}/through", propagationPolicy="Background")
    for path in (done, through):
        cluster.kubectl(
            *("delete", "workload", "-n", team.name, path.rpartition("/")[2]), check=False
        )
    stopped_by = 1000 * time.time()
    with running(cluster) as server:
        last = seconds_by(usage())
    assert last["done"] == after["done"]
    assert after["through"][0] < last["through"][0] < 2 * held_seconds(started, stopped_by)


async def test_a_deposed_keeper_cannot_write_over_the_ledger(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        old, new = ConfigMapShelf(kube, Published("")), ConfigMapShelf(kube, Published(""))
        name, largest = "days-2001-01-01-00", random.Random(0).randbytes(MAX_PAGE_BYTES)
        await old.read()
        await old.write(name, b"old")
        assert (await new.read()).pages[name] == b"old"
        await new.write(name, largest)
        with pytest.raises(PreconditionError, match="a later Gangyard has taken over"):
            await old.write(name, b"late")
        assert (await new.read()).pages[name] == largest
        for _ in range(2):
            await new.write(name, None)
        assert name not in (await new.read()).pages


async def test_a_page_that_is_deleted_under_a_running_keeper_is_written_again(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        shelf, name = ConfigMapShelf(kube, Published("")), "hours-1970-01-01-00"
        await shelf.read()
        archive = Archive(shelf, {})
        await archive.file({0: {account(): (1, 0)}})
        page = (await shelf.read()).pages[name]
        await shelf.write(name, None)
        await archive.mend()
        assert (await shelf.read()).pages[name] == page
        # The backup and restore of docs/usage.md.
        get = "-n", "kube-system", "get", "configmaps", "-l", "gangyard.dev/ledger", "-o", "yaml"
        backup = cluster.kubectl(*get).stdout
        await shelf.write(name, None)
        cluster.kubectl("create", "-f", "-", stdin=backup, check=False)
        assert (await shelf.read()).pages[name] == page
        await shelf.write(name, None)


async def test_a_ledger_of_a_later_release_is_left_alone_until_it_is_gone(cluster):
    async with connect(cluster.kubeconfig, qps=0) as kube:
        shelf, page = ConfigMapShelf(kube, Published("")), zlib.compress(b'{"format":2}')
        await shelf.read()
        await shelf.write("head", page)
        keeper = Keeper(Engine(AdmissionCore(Settings()), None, True), Published(""), shelf)
        await keeper.open()
        await keeper.save()
        with pytest.raises(PreconditionError, match=r"not being recorded.*has format 2"):
            keeper.books()
        assert (await shelf.read()).pages["head"] == page
        await shelf.write("head", None)
        await keeper.open()
        assert not keeper.books().failure
