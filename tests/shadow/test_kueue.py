"""Shadow mode on Kueue's CRDs, with the chart's role. The tests write what Kueue writes."""

import json
import re

import grpc
import pytest
import urllib3

from gangyard.access.rules import RULES
from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.client import Client, pod_set, submission
from gangyard.common.v1.common_pb2 import ManifestFile
from gangyard.errors import NotFoundError, PreconditionError, UnauthenticatedError
from gangyard.kube.client import api_path, connect
from gangyard.model.settings import Settings
from gangyard.runtime.read_only import REFUSAL
from gangyard_cli.inputs import load_given
from gangyard_cli.launch.shadow import prepare
from tests.deploy.helm import named, render
from tests.migration.installations import add_kueue_crds, hold_lease
from tests.shadow.kueue_team import Team, pod_spec
from tests.shadow.support import ANY_PORTS, READING, add_account, shadow
from tests.support.cluster_objects import condition, job, kueue, path_of, pod
from tests.support.processes import gangyard
from tests.support.waiting import wait_until

WAITING, ADMITTED = pb.WORKLOAD_STATE_WAITING, pb.WORKLOAD_STATE_ADMITTED
EVICTING, FINISHED = pb.WORKLOAD_STATE_EVICTING, pb.WORKLOAD_STATE_FINISHED
CONFIGURATION = """
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources: {excludeResourcePrefixes: [example.com]}
"""


@pytest.fixture(scope="module")
def chart():
    return render({"shadow": {"enabled": True}})


@pytest.fixture(scope="module")
def rules(chart):
    return named(chart, "ClusterRole", "gangyard-shadow")["rules"]


@pytest.fixture(scope="module")
def early(cluster):
    add_kueue_crds(cluster)
    cluster.add_namespace("kueue-system")
    hold_lease(cluster, seconds=3600)
    data = {"controller_manager_config.yaml": CONFIGURATION}
    body = {"metadata": {"name": "kueue-manager-config"}, "data": data}
    cluster.create(api_path("v1", "configmaps", "kueue-system"), body)
    team = Team(cluster, "early", nodes=4, quota=24)
    team.submit("train", 2, maximumExecutionTimeSeconds=3600)
    team.admit("train", *team.nodes[2:])
    team.submit("second", 2)
    team.submit("third", 2)
    return team


@pytest.fixture(scope="module")
def account(cluster, rules):
    made = add_account(cluster, "shadow", rules)
    yield made
    assert len(made.requests()) > 50
    assert made.writes() == []


@pytest.fixture(scope="module")
def server(early, account):
    with shadow(account) as running:
        assert running.address
        yield running
        assert running.stop() == 0


@pytest.fixture
def client(server, account):
    with Client(server.address) as connected:
        yield connected
    assert not re.search('Traceback|"level": "(warning|error)"', server.log)


def explained(client, team, name, check):
    def reached():
        try:
            answer = client.explain(name, namespace=team.name)
        except NotFoundError:
            return None
        return check(answer.workload) and answer

    return wait_until(reached)


def waits_for(obstacle):
    return lambda workload: [each.obstacle for each in workload.reasons][:1] == [obstacle]


def runs_on(*nodes):
    def check(workload):
        taken = [node for part in workload.admission.pod_sets for node in part.nodes]
        return workload.state == ADMITTED and sorted(taken) == sorted(nodes)

    return check


def metrics_of(server):
    address = re.search(r'"address": "([^"]+)", "event": "serving metrics"', server.log)[1]
    return urllib3.request("GET", f"http://{address}/metrics").data.decode()


def test_the_chart_deploys_one_pod_that_may_only_read(chart, rules):
    kinds = {each["kind"] for each in chart} - {"Service", "NetworkPolicy", "ServiceAccount"}
    assert kinds == {"Deployment", "ClusterRole", "ClusterRoleBinding"}
    assert {each["metadata"]["name"] for each in chart} == {"gangyard-shadow"}
    assert {verb for rule in rules for verb in rule["verbs"]} == set(READING)
    assert not any({"*", "secrets"} & set(rule["resources"]) for rule in rules)
    pod_spec = named(chart, "Deployment", "gangyard-shadow")["spec"]["template"]["spec"]
    assert pod_spec["containers"][0]["args"][:3] == ["up", "--in-cluster", "--shadow"]


def test_what_runs_and_waits_at_the_start_is_explained(early, client):
    running = explained(client, early, "job/train", runs_on(*early.nodes[2:]))
    assert not running.HasField("ready_deadline")
    wait_until(lambda: client.explain("train", namespace="early").situation == pb.SITUATION_RUNNING)
    third = explained(client, early, "third", waits_for(pb.OBSTACLE_QUOTA))
    assert third.position == 2
    assert "has 8 available. It uses 16" in third.binding_reason.message
    second = client.explain("job-second-1a2b3", namespace="early")
    estimate = second.workload.start_estimate
    assert estimate.basis == pb.ESTIMATE_BASIS_LIMITS
    assert "early/job-train-1a2b3" in estimate.message
    with pytest.raises(NotFoundError, match="did you mean 'second'"):
        client.explain("secnod", namespace="early")


def test_a_deployment_is_found_by_the_workloads_of_its_pods(cluster, client):
    team = Team(cluster, "serving", nodes=0, quota=8)
    team.submit("replica", 1)
    owner = {"apiVersion": "example.com/v1", "kind": "ReplicaSet", "name": "web-5d8f", "uid": "1"}
    team.create(
        pod("web-5d8f-a", **pod_spec()),
        labels={"pod-template-hash": "5d8f"},
        annotations={"kueue.x-k8s.io/workload": "job-replica-1a2b3"},
        ownerReferences=[owner | {"controller": True}],
    )
    explained(client, team, "deployment/web", lambda w: w.name == "job-replica-1a2b3")


def test_a_job_that_gangyard_would_start_says_so_and_is_not_started(cluster, client):
    team = Team(cluster, "idle", nodes=2, quota=16)
    team.submit("first", 2, verdict="it was busy")
    team.submit("twin", 2)

    def listed():  # Without an `explain`, which would work the reasons out by itself.
        return [w.reasons[0].obstacle for w in client.list(namespace="idle") if w.reasons]

    wait_until(lambda: listed() == [pb.OBSTACLE_WOULD_START, pb.OBSTACLE_BEHIND])
    answer = explained(client, team, "first", lambda w: "busy" in w.reasons[0].message)
    assert answer.binding_reason.message == (
        "Gangyard would start it now with flavor idle on idle-0, idle-1. Kueue says: it was busy."
    )
    assert (answer.workload.state, list(answer.remedies)) == (WAITING, [])

    team.create(pod("stranger", nodeName="idle-0", **pod_spec()))
    wait_until(lambda: listed() == [pb.OBSTACLE_ROOM] * 2)


def test_a_preemption_is_followed_to_its_end(cluster, client):
    team = Team(cluster, "busy", nodes=2, quota=32)
    first, second = team.nodes
    team.submit("low", 2)
    team.admit("low", first, second, reserved_at="2020-01-01T00:00:00Z")
    explained(client, team, "low", runs_on(first, second))
    team.submit("high", 1, priority=10)
    # There is quota to spare, so only the victim's real pods make it a victim.
    high = explained(client, team, "high", waits_for(pb.OBSTACLE_WOULD_START))
    assert "by preempting workload busy/job-low-1a2b3" in high.binding_reason.message

    team.preempt("low", by="high")
    victim = explained(client, team, "low", lambda w: w.state == EVICTING).workload
    assert victim.eviction.preemptor.name == "job-high-1a2b3"
    team.delete_pod("low-0")
    team.delete_pod("low-1")
    team.write("low", condition("QuotaReserved", "False"), admission=None)
    team.admit("high", second)
    explained(client, team, "high", runs_on(second))
    low = explained(client, team, "low", waits_for(pb.OBSTACLE_ROOM))
    assert "there is room for 1" in low.binding_reason.message

    cluster.kubelet.finish("busy", "high-0")
    team.write("high", condition("Finished", reason="Succeeded"))
    explained(client, team, "high", lambda w: w.state == FINISHED)
    explained(client, team, "low", waits_for(pb.OBSTACLE_WOULD_START))
    team.admit("low", first, "")
    again = explained(client, team, "low", runs_on(first))
    assert again.workload.attempt == 2
    wait_until(lambda: pb.POD_STAGE_UNBOUND in stages(client, team, "low"))

    cluster.delete(path_of(team.workloads["low"]))
    wait_until(lambda: len(client.list(namespace="busy")) == 1)
    (draft,) = client.preview(
        submission("x", pod_set(2, gpus=8), queue="q", namespace="busy")
    ).previews
    assert "there is room for 1" in draft.workload.reasons[0].message  # Its pod is still there.


def stages(client, team, name):
    return [each.stage for each in client.explain(name, namespace=team.name).pods]


def test_what_would_make_gangyard_evict_changes_nothing(cluster, client):
    team = Team(cluster, "ill", nodes=2, quota=16)
    team.submit("overdue", 1, maximumExecutionTimeSeconds=1)
    team.admit("overdue", "ill-0", reserved_at="2020-01-01T00:00:00Z")
    explained(client, team, "overdue", runs_on("ill-0"))
    cluster.delete(api_path("v1", "nodes", name="ill-0"))
    cluster.patch(path_of(kueue("ClusterQueue", "ill")), {"spec": {"stopPolicy": "HoldAndDrain"}})
    team.submit("next", 1)
    explained(client, team, "next", waits_for(pb.OBSTACLE_QUEUE_STOPPED))
    assert runs_on("ill-0")(client.get("overdue", namespace="ill"))
    (queue,) = (each for each in client.cluster_queues() if each.name == "ill")
    assert queue.status.admitted_workloads == 1


def test_a_dry_run_goes_by_kueues_configuration(server, client):
    assert (
        "using Kueue's configuration in the ConfigMap kueue-system/kueue-manager-config"
        in server.log
    )
    template = {"spec": pod_spec(**{"example.com/nic": "1"})}
    body = job("new", {"kueue.x-k8s.io/queue-name": "q"}, "early", template=template)
    files = [ManifestFile(name="new.json", content=json.dumps(body).encode())]
    (preview,) = client.preview(files=files).previews
    assert preview.verdict == pb.VERDICT_STARTS
    assert preview.pod_sets[0].nodes[0] in ("early-0", "early-1")


def test_lint_export_the_dashboard_and_metrics_show_the_live_cluster(server, client, cli, tmp_path):
    at = "--server", server.address
    assert cli("export", tmp_path / "state", *at).code == 0
    replayed = cli("simulate", "--state", tmp_path / "state", "-o", "json")
    assert replayed.code == 0, replayed.err
    assert "quota-above-capacity" in cli("lint", *at).out
    url = server.output.splitlines()[1].split()[-1]
    assert b'"early"' in urllib3.request("GET", f"{url}api/overview").data
    metrics = metrics_of(server)
    assert 'gangyard_waiting_workloads{cluster_queue="early",obstacle="Quota"} 2' in metrics
    assert not re.search("^kueue_|^gangyard_shadow_forbidden", metrics, re.MULTILINE)


def test_every_call_that_changes_something_is_refused(server):
    refused = set()
    with grpc.insecure_channel(server.address) as channel:
        for method in filter(lambda each: each.startswith("/gangyard."), RULES):
            call = channel.unary_stream(method)(b"", timeout=30)
            try:
                next(call)
            except grpc.RpcError as error:
                if (error.code(), error.details()) == (
                    grpc.StatusCode.FAILED_PRECONDITION,
                    REFUSAL,
                ):
                    refused.add(method.rpartition("/")[2])
            call.cancel()
    assert refused == {
        *("SubmitWorkload", "BatchSubmitWorkloads", "FinishWorkload", "BatchFinishWorkloads"),
        *("CancelWorkload", "ReleaseWorkload", "RenewLeases", "ReportCheckpoint"),
        *("SetAdmissionCheck", "Apply", "DeleteObject", "HoldQueue", "ResumeQueue", "DrainQueue"),
        *("CloseSupernode", "OpenSupernode", "SetClosure", "Sync", "Reserve", "Commit", "Confirm"),
        *("Grow", "Shed", "Retire", "Release", "Shrink", "Resize", "SetFormations"),
        "OfferPods",
    }


async def test_the_client_sends_no_write_even_for_an_administrator(cluster):
    everything = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]
    admin, path = add_account(cluster, "almighty", everything), api_path("v1", "namespaces")
    async with connect(admin.kubeconfig, 0, read_only=True) as kube:
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            with pytest.raises(PreconditionError, match=f"did not send {method}"):
                await kube.guarded(kube.call).call(method, f"{path}/early", {}, urgent=True)
        await kube.call("GET", path)
    assert admin.requests() == [("list", path)]


async def test_our_own_settings_keep_kueues_and_send_nothing_out(early, account, tmp_path, capsys):
    outputs = {
        "kafka": {"bootstrapServers": ["127.0.0.1:9092"]},
        "topology": {"outputs": {"nodeLabels": ["fabric"]}},
    }
    body = {"apiVersion": "gangyard.dev/v1", "kind": "Configuration"} | outputs
    (file := tmp_path / "config.json").write_text(json.dumps(body))
    async with connect(account.kubeconfig, 0, read_only=True) as kube:
        settings = await prepare(kube, load_given(file, False))
    assert settings == Settings(excluded_prefixes=("example.com",))
    assert capsys.readouterr().err.count("has no effect with --shadow") == 2


def without(rules, resource, verbs=READING):
    for rule in rules:
        if resource in rule["resources"]:
            if left := [verb for verb in rule["verbs"] if verb not in verbs]:
                yield rule | {"resources": [resource], "verbs": left}
            if others := [each for each in rule["resources"] if each != resource]:
                yield rule | {"resources": others}
        else:
            yield rule


def test_it_does_not_start_without_seeing_the_jobs(cluster, early, rules):
    rules = without(without(without(rules, "pods", ["watch"]), "workloads"), "podgroups")
    account = add_account(cluster, "blind", list(rules))
    done = gangyard("up", "--kubeconfig", account.kubeconfig, "--shadow", *ANY_PORTS)
    assert done.returncode == 1
    assert "may not watch pods, list workloads.kueue.x-k8s.io. Grant" in done.stderr


def test_it_names_what_else_it_may_not_see(cluster, early, rules, tmp_path):
    for resource in ("topologies", "limitranges", "hypernodes", "configmaps", "deployments"):
        rules = list(without(rules, resource))
    account = add_account(cluster, "dim", list(without(rules, "cohorts", ["watch"])))
    users = [{"name": "ops", "token": (token := "a" * 32), "role": "admin"}]
    tokens = {"apiVersion": "gangyard.dev/v1", "kind": "Tokens", "users": users}
    (file := tmp_path / "tokens.json").write_text(json.dumps(tokens))
    file.chmod(0o600)
    with (
        shadow(account, "--token-file", file) as server,
        Client(server.address, token=token) as client,
    ):
        with pytest.raises(UnauthenticatedError), Client(server.address) as stranger:
            stranger.list()
        explained(client, early, "third", waits_for(pb.OBSTACLE_QUOTA))

        def forbidden():
            return re.findall(r'shadow_forbidden{resource="([a-z]+)', metrics_of(server))

        # The cluster has no HyperNodes to miss.
        wait_until(lambda: {*forbidden()} == {"cohorts", "configmaps", "limitranges", "topologies"})
        assert server.log.count("may not list and watch limitranges: pods' default") == 1
        assert "give the peer's configuration with --config" in server.log
    assert account.writes() == []
