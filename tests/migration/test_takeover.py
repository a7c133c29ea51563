"""Taking a cluster over from Kueue and Volcano, and giving it back."""

import asyncio
import json
from contextlib import suppress
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest
from structlog.testing import capture_logs

from gangyard.errors import PreconditionError
from gangyard.kube.client import ApiError, Kube, connect
from gangyard.kube.crds import WebhookAddress, point_conversion, refuse_live_peers
from gangyard.kube.crds.peers import WEBHOOK_KINDS
from gangyard.kube.placeholder import PLACEHOLDER, lift_placeholder, policy_paths
from gangyard.manifests import ManifestError
from gangyard.manifests.kinds import KUEUE_GROUP, V1BETA1
from gangyard.manifests.metadata import QUEUE_LABEL
from gangyard_cli.inputs import Given, load_given
from gangyard_cli.launch.plan import Plan, Role
from gangyard_cli.migration import at_start, policies, saved, takeover
from gangyard_cli.migration.peer_configuration import find_configurations
from gangyard_cli.migration.peers import installed_peers, path_to
from gangyard_cli.migration.restore import plan_hold, plan_restore, returning_peers
from gangyard_cli.migration.takeover import plan_takeover
from gangyard_cli.migration.takeover_session import take_over
from tests.admission.kubernetes.support import KUEUE, conditions, forget_leases
from tests.migration.installations import (
    KUEUE_CONFIGURATION,
    STOCK_VOLCANO,
    add_kueue_crds,
    add_volcano_crds,
    answering_webhook,
    dead_url,
    hold_lease,
    install_kueue,
    install_volcano,
)
from tests.migration.volcano_records import GPU, VolcanoRecords, add_queue
from tests.shadow.support import add_account
from tests.support.cluster_objects import CRD_PATH, collection_of, create, job, kueue, path_of, pod
from tests.support.processes import up
from tests.support.waiting import eventually, wait_until

QUEUED = {QUEUE_LABEL: "team"}
QUEUE_CRD = f"{CRD_PATH}/clusterqueues.{KUEUE_GROUP}"
LOCAL_QUEUE_CRD = f"{CRD_PATH}/localqueues.{KUEUE_GROUP}"
OURS = [saved.PATH, *policy_paths(PLACEHOLDER), *policy_paths(policies.GUARD)]


class KilledError(BaseException):
    pass


@pytest.fixture(scope="module")
def url(cluster):
    with answering_webhook(cluster) as url:
        add_kueue_crds(cluster, url=url, inject=True)
        add_volcano_crds(cluster)
        yield url


@pytest.fixture(autouse=True)
def _bare_cluster(cluster, url, monkeypatch):
    monkeypatch.setattr(policies, "OTHER_SERVERS_SECONDS", 0)
    yield
    for kind in WEBHOOK_KINDS:
        cluster.delete(path_to(kind))
    for each in cluster.list(path_to("Deployment")):
        cluster.delete(
            path_to("Deployment", each["metadata"]["name"], each["metadata"]["namespace"])
        )
    visibility = path_to("APIService", f"v1beta2.visibility.{KUEUE_GROUP}")
    for path in filter(cluster.find, [visibility, *OURS]):
        cluster.delete(path)
    # For a moment, the API server goes on calling a deleted webhook and enforcing a deleted policy.
    wait_until(lambda: fate(cluster, job("new", QUEUED)) == "free")


def run(cluster, act, *arguments, kubeconfig=None):
    async def connected():
        async with connect(kubeconfig or cluster.kubeconfig, qps=0) as kube:
            return await act(kube, *arguments)

    return asyncio.run(connected())


def carry_out(cluster, plan):
    async def act(kube):
        for step in (steps := await plan(kube)):
            await step.run()
        return [step.sentence for step in steps]

    return run(cluster, act)


def killed_after_each_write(cluster, plan):
    """Starts over after each write whose answer it lost, yielding between, until it finishes."""
    seen, call = set(), Kube.call

    async def deadly(kube, method, path, body=None, **options):
        reply = await call(kube, method, path, body, **options)
        write = (method, path, json.dumps(body))
        if method == "GET" or options.get("params") or body == {} or write in seen:
            return reply
        seen.add(write)
        raise KilledError

    while True:
        with patch.object(Kube, "call", deadly), suppress(KilledError):
            carry_out(cluster, plan)
            return
        yield


def fate(cluster, body):
    try:
        stored = cluster.create(f"{collection_of(body)}?dryRun=All", body)
    except ApiError as error:
        return "placeholder" if PLACEHOLDER in str(error) else f"refused: {error}"
    return "held" if stored["spec"].get("suspend") else "free"


def snapshot(cluster, paths):
    found = {}
    for path in paths:
        body = cluster.get(path)
        metadata = body["metadata"]
        managers = {each["manager"] for each in metadata["managedFields"]}
        found[path] = [body.get(key) for key in ("spec", "webhooks", "data")]
        found[path] += [metadata.get("labels"), metadata.get("annotations")]
        found[path].append(body["kind"] == "Deployment" or "gangyard" not in managers)
    return found


def repoint(cluster):
    """As a leader does. Its webhook is gone by the time of a restore."""
    ca = (cluster.folder / "server.crt").read_bytes()
    run(cluster, point_conversion, WebhookAddress(dead_url(), ca))


def deployments(cluster):
    return {
        each["metadata"]["name"]: each["spec"]["replicas"]
        for each in cluster.list(path_to("Deployment"))
    }


def start_plan(cluster, install=True):
    return Plan(Role.ALL, "", False, "info", kubeconfig=cluster.kubeconfig, install=install)


def test_there_and_back_though_killed_after_every_write(cluster, url):
    paths = install_kueue(cluster, namespace="batch", release="queues", url=url)
    paths += [*install_volcano(cluster, namespace="batch", release="vc"), QUEUE_CRD]
    for _ in range(3):  # More of the same would only cost time.
        cluster.delete(paths.pop(-2))
    before, replicas = snapshot(cluster, paths), deployments(cluster)
    wait_until(lambda: fate(cluster, job("new", QUEUED)) == "held")

    records = []
    for _ in killed_after_each_write(cluster, plan_takeover):
        records.append(cluster.get(saved.PATH)["data"])
        assert fate(cluster, job("new", QUEUED)) in ("held", "placeholder")
        assert fate(cluster, pod("ordinary")) == "free"
    assert len(records) == 1 + 2 + 2 + 4 + 1 + 3 + 4  # Record, policies, CRDs, API, hooks, scales.
    assert all(each == records[0] for each in records)
    assert records[0]["kueue.yaml"] == KUEUE_CONFIGURATION
    assert run(cluster, plan_takeover) == []
    assert set(deployments(cluster).values()) == {0}
    assert not cluster.list("/api/v1/namespaces/batch/pods")
    assert not cluster.get(QUEUE_CRD)["metadata"].get("annotations")
    run(cluster, refuse_live_peers)
    with pytest.raises(ApiError, match="would be deleted with it"):
        cluster.delete(QUEUE_CRD)

    repoint(cluster)
    run(cluster, lift_placeholder)
    assert fate(cluster, job("new", QUEUED)) == "free"  # As after `helm uninstall`.
    carry_out(cluster, plan_hold)
    for _ in killed_after_each_write(cluster, plan_restore):
        assert fate(cluster, job("new", QUEUED)) != "free"
        if any(deployments(cluster).values()):
            assert all(each.get("webhooks") for each in cluster.list(path_to(WEBHOOK_KINDS[0])))
    wait_until(lambda: fate(cluster, job("new", QUEUED)) == "held")
    assert (snapshot(cluster, paths), deployments(cluster)) == (before, replicas)
    assert not any(map(cluster.find, OURS))
    assert run(cluster, plan_restore) == run(cluster, plan_hold) == []


def test_the_placeholder_refuses_what_kueue_would_have_held(cluster):
    for name, labels in (("opted", {"batch": "yes"}), ("exempt", {}), ("plain", {"batch": "yes"})):
        cluster.add_namespace(name, labels)
    for namespace in ("opted", "exempt"):
        queue = kueue("LocalQueue", "default", clusterQueue="all")
        queue["metadata"]["namespace"] = namespace
        create(cluster, queue)
    idle = create(cluster, job("idle", {}, "plain", suspend=True))
    selector = "managedJobsNamespaceSelector: {matchLabels: {batch: 'yes'}}\n"
    install_kueue(cluster, running=False, configuration=KUEUE_CONFIGURATION + selector)
    wait_until(lambda: "failed calling webhook" in fate(cluster, pod("ordinary")))
    carry_out(cluster, plan_takeover)
    wait_until(lambda: fate(cluster, pod("ordinary")) == "free")

    def owned(body, api_version, kind):
        owner = {"apiVersion": api_version, "kind": kind, "name": "owner", "uid": "1"}
        body["metadata"] |= {"namespace": "opted", "ownerReferences": [owner]}
        return body

    for body in (
        job("new", QUEUED),
        pod("new", QUEUED),
        job("new", {}, "opted"),
        owned(job("new"), "batch/v1", "CronJob"),
        owned(pod("new"), "apps/v1", "ReplicaSet"),
    ):
        assert fate(cluster, body) == "placeholder", body
    for body in (
        job("new", {}, "plain"),
        job("new", {}, "exempt"),
        owned(pod("new"), "batch/v1", "Job"),
        owned(pod("new"), "apps/v1", "DaemonSet"),
    ):
        assert fate(cluster, body) == "free", body
    cluster.patch(path_of(idle), {"metadata": {"labels": {"other": "label"}}})
    with pytest.raises(ApiError, match="changing schedulers"):
        cluster.patch(path_of(idle), {"metadata": {"labels": QUEUED}})

    run(cluster, lift_placeholder)
    everywhere = selector + "manageJobsWithoutQueueName: true\n"
    install_kueue(cluster, running=False, configuration=KUEUE_CONFIGURATION + everywhere)
    carry_out(cluster, plan_takeover)
    wait_until(lambda: fate(cluster, job("new", {}, "plain")) == "placeholder")
    assert fate(cluster, job("new", {}, "exempt")) == "free"
    chart = {"app.kubernetes.io/name": "gangyard"}
    assert fate(cluster, job("gangyard-crds", chart, "plain")) == "free"
    assert fate(cluster, job("new", chart | QUEUED, "plain")) == "placeholder"
    copy = QUEUED | {"gangyard.dev/route": "default"}
    for labels, gates, expected in (
        ({}, [], "placeholder"),
        (chart, [], "free"),
        (copy, [], "placeholder"),
        (copy, [{"name": "gangyard.dev/placement"}], "free"),
    ):
        body = pod("new")
        body["metadata"] |= {"namespace": "plain", "labels": labels}
        body["spec"]["schedulingGates"] = gates
        assert fate(cluster, body) == expected, body


def test_the_command_checks_asks_and_outlasts_a_controller_that_undoes_it(
    cluster, url, capsys, monkeypatch
):
    def command(yes=True, force=False):
        asyncio.run(take_over(cluster.kubeconfig, Given(), yes, force))

    flux = {"helm.toolkit.fluxcd.io/name": "kueue"}
    paths = install_kueue(cluster, url=url, labels=flux)
    blocker = create(
        cluster, kueue("AdmissionCheck", "far", controllerName=f"{KUEUE_GROUP}/multikueue")
    )
    rules = {"admissionChecks": [{"name": "far"}]}
    user = create(cluster, kueue("ClusterQueue", "far", admissionChecksStrategy=rules))
    before = snapshot(cluster, paths)
    with pytest.raises(PreconditionError, match="--force"):
        command()
    assert "multikueue" in capsys.readouterr().err.lower()
    with pytest.raises(PreconditionError, match="add --yes"):
        command(yes=False, force=True)
    shown = capsys.readouterr()
    assert "kueue-system/kueue-controller-manager from 2 to 0" in shown.out
    assert "Flux manages Kueue" in shown.err
    assert snapshot(cluster, paths) == before
    assert not any(map(cluster.find, OURS))

    lease = hold_lease(cluster, seconds=600)

    def is_held_up_by_the_lease():
        """Until its pods have gone, the Deployment is named instead."""
        with pytest.raises(PreconditionError, match=r"not stopped .*Flux") as refusal:
            command(force=True)
        return "holds the Lease" in str(refusal.value)

    with monkeypatch.context() as hurried:
        hurried.setattr(takeover, "STOP_SECONDS", 0.5)
        wait_until(is_held_up_by_the_lease, 60)
    cluster.delete(lease)
    command()  # Kueue has stopped, so the blocker is no longer a reason to refuse.
    assert "will run with Kueue's configuration" in capsys.readouterr().out

    record = cluster.get(saved.PATH)["data"]
    install_kueue(cluster, url=dead_url(), labels=flux, configuration="changed")
    carry_out(cluster, plan_takeover)
    assert cluster.get(saved.PATH)["data"] == record
    carry_out(cluster, plan_restore)
    assert snapshot(cluster, paths[1:]) == {path: before[path] for path in paths[1:]}
    cluster.patch(path_of(user), {"metadata": {"finalizers": None}})
    for body in (user, blocker):
        cluster.delete(path_of(body))


def test_a_kueue_outside_the_cluster_is_live_while_its_webhook_answers(cluster, url):
    def refusal():
        with suppress(PreconditionError):
            run(cluster, partial(refuse_live_peers, with_dry_run=True))
            return False
        return True

    install_kueue(cluster, deployment=False, url=url)
    wait_until(refusal)
    with pytest.raises(PreconditionError, match=r"its webhook answers.*stop it yourself"):
        asyncio.run(take_over(cluster.kubeconfig, Given(), yes=True, force=True))
    assert not any(map(cluster.find, OURS))

    rule = {"apiGroups": [KUEUE_GROUP], "apiVersions": ["*"], "resources": ["*"]}
    ours = {"name": "queues.gangyard.dev", "clientConfig": {"url": dead_url()}}
    ours |= {"rules": [rule | {"operations": ["CREATE"]}], "sideEffects": "None"}
    ours |= {"admissionReviewVersions": ["v1"]}
    cluster.create(
        path_to(WEBHOOK_KINDS[1]), {"metadata": {"name": "gangyard"}, "webhooks": [ours]}
    )
    wait_until(lambda: "gangyard.dev" in fate(cluster, kueue("ClusterQueue", "new")))
    assert refusal()

    install_kueue(cluster, deployment=False, url=dead_url())
    wait_until(lambda: not refusal())


def test_webhooks_stay_out_if_their_server_is_gone(cluster):
    paths = install_volcano(cluster, running=False)
    carry_out(cluster, plan_takeover)
    scheduler, admission = paths[2], paths[4]
    cluster.patch(scheduler, {"spec": {"replicas": 3}})
    carry_out(cluster, plan_takeover)
    cluster.delete(admission)
    carry_out(cluster, plan_restore)
    assert not any(cluster.get(path).get("webhooks") for path in paths[5:])
    assert deployments(cluster) == {"volcano-scheduler": 3, "volcano-controllers": 0}
    assert "webhook" in cluster.get(QUEUE_CRD)["spec"]["conversion"]  # Kueue has not been removed.


def test_namesakes_are_left_alone(cluster):
    paths = install_kueue(cluster, deployment=False, url=dead_url())
    mixed = cluster.get(paths[0])
    other = mixed["webhooks"][-1] | {"clientConfig": {"url": f"{dead_url()}/pods"}}
    cluster.create(path_to(mixed["kind"]), {"metadata": {"name": "jobset"}, "webhooks": [other]})
    foreign = other | {"name": "own.example.com", "clientConfig": {"url": "https://localhost:1/x"}}
    foreign["rules"] = []
    cluster.patch(paths[0], {"webhooks": [*mixed["webhooks"], foreign]})
    carry_out(cluster, plan_takeover)
    assert [each["name"] for each in cluster.get(paths[0])["webhooks"]] == ["own.example.com"]
    assert cluster.get(path_to(mixed["kind"], "jobset"))["webhooks"][0]["name"] == "mpod.kb.io"
    carry_out(cluster, plan_restore)
    assert cluster.get(paths[0])["webhooks"][:-1] == mixed["webhooks"]


def test_objects_in_the_old_version_are_rewritten_while_kueue_converts(cluster, url):
    def store_as(name):
        versions = cluster.get(LOCAL_QUEUE_CRD)["spec"]["versions"]
        versions = [each | {"storage": each["name"] == name} for each in versions]
        cluster.patch(LOCAL_QUEUE_CRD, {"spec": {"versions": versions}})

    def is_rewritten():
        stored = cluster.patch(path_of(old), {})["metadata"]["resourceVersion"]
        return stored != old["metadata"]["resourceVersion"]

    old = create(cluster, kueue("LocalQueue", "old", V1BETA1, clusterQueue="all"))
    store_as("v1beta1")
    wait_until(is_rewritten)
    version = cluster.get(path_of(old))["metadata"]["resourceVersion"]
    store_as("v1beta2")
    install_kueue(cluster, url=url)
    assert any("every LocalQueue" in each for each in carry_out(cluster, plan_takeover))
    assert cluster.get(path_of(old))["metadata"]["resourceVersion"] != version
    assert cluster.get(LOCAL_QUEUE_CRD)["status"]["storedVersions"] == ["v1beta2"]


def test_a_peers_configuration_applies_unless_one_is_given_for_it(cluster, tmp_path, capsys):
    def start(*documents, fair_sharing=False, **flags):
        (file := tmp_path / "config.yaml").write_text("\n---\n".join(documents))
        given = load_given(file if documents else None, fair_sharing)
        return run(cluster, at_start.settings_at_start, replace(plan, **flags), given)

    def essence(settings):
        return settings.readiness.timeout_ms // 60_000, settings.sharing.preempt

    plan = start_plan(cluster)
    text = KUEUE_CONFIGURATION + "manageJobsWithoutQueueName: true\nclientConnection: {qps: 1}\n"
    install_kueue(cluster, running=False, namespace="batch", release="queues", configuration=text)
    install_volcano(cluster, running=False, namespace="batch", release="vc")
    found = run(cluster, find_configurations)
    assert [each.name for each in found] == ["queues-manager-config", "vc-scheduler-configmap"]
    assert essence(start(install=False)) == (30, True)  # Nothing has been taken over.
    assert essence(start()) == (7, False)

    carry_out(cluster, plan_takeover)
    cluster.delete("/api/v1/namespaces/batch/configmaps/queues-manager-config")
    capsys.readouterr()
    ours = "{apiVersion: gangyard.dev/v1, kind: Configuration, auditInterval: 1s}"
    settings = start(ours, fair_sharing=True, install=False, webhook_service="yard/webhook:443")
    assert (*essence(settings), settings.audit_ms) == (7, False, 1000)
    assert settings.share_rules
    assert settings.manage_unlabelled_jobs
    spared = [(each.operator, *each.values) for each in settings.managed_namespaces]
    assert spared == [("NotIn", "kube-system", "kueue-system"), ("NotIn", "kube-system", "yard")]
    said = capsys.readouterr().err
    assert said.count(f"configuration in the ConfigMap kube-system/{saved.NAME}") == 2
    assert said.count("kueue.yaml:5: clientConnection") == 1

    own = KUEUE_CONFIGURATION.replace("7m", "9m")
    for bad in (text + "fromTheFuture: 1", "{", ours):
        cluster.patch(saved.PATH, {"data": {"kueue.yaml": bad}})
        with pytest.raises(ManifestError, match=r"can't read Kueue's.*--config") as refusal:
            start(ours)
        assert essence(start(own)) == (9, False)
    command = str(refusal.value).split("`")[1].partition(" > ")[0].replace("'", "").split()
    assert cluster.kubectl(*command[1:]).stdout == ours


def test_a_record_that_is_newer_or_damaged_is_refused(cluster):
    cluster.create(saved.PATH.rpartition("/")[0], {"metadata": {"name": saved.NAME}})
    for text, cause in (
        ('{"format":2,"parts":{}}', "has format 2.*newer release"),
        ("{", "damaged"),
    ):
        cluster.patch(saved.PATH, {"data": {saved.KEY: text}})
        for plan in (plan_takeover, plan_restore):
            with pytest.raises(PreconditionError, match=cause):
                run(cluster, plan)


def test_a_start_that_may_not_park_says_what_to_run(cluster):
    run(cluster, at_start.park_leftovers, start_plan(cluster))  # It merely has the CRDs.
    assert not any(map(cluster.find, OURS))

    install_volcano(cluster, running=False)
    with pytest.raises(PreconditionError, match=r"webhooks of Volcano.*`gangyard takeover`"):
        run(cluster, at_start.park_leftovers, start_plan(cluster, install=False))
    resources = ["nodes", *(f"{kind.lower()}s" for kind in WEBHOOK_KINDS)]
    rules = [{"apiGroups": ["*"], "resources": resources, "verbs": ["list"]}]
    file = add_account(cluster, "limited", rules).kubeconfig
    with pytest.raises(PreconditionError, match=r"`gangyard takeover` as the cluster"):
        run(cluster, at_start.park_leftovers, start_plan(cluster), kubeconfig=file)
    assert not any(map(cluster.find, OURS))


async def test_a_peer_that_comes_back_is_logged(cluster, monkeypatch):
    monkeypatch.setattr(at_start, "CHECK_SECONDS", 0.05)
    lease = hold_lease(cluster, "vc-controller-manager", "volcano-system", seconds=600)
    async with connect(cluster.kubeconfig, qps=0) as kube:
        with capture_logs() as logs, at_start.watching_for_peers(kube):
            assert (await eventually(lambda: logs))[0]["peer"] == "Volcano"
    cluster.delete(lease)


def test_up_takes_over_from_a_stopped_kueue_that_is_then_removed(cluster):
    add_kueue_crds(cluster)
    paths = install_kueue(cluster, running=False)
    with up("--kubeconfig", cluster.kubeconfig, "--install") as server:
        assert server.address
        assert fate(cluster, job("new", QUEUED)) == "held"
        assert fate(cluster, pod("ordinary")) == "free"
        queue = create(cluster, kueue("ClusterQueue", "old", V1BETA1, cohort="research"))
        assert f"run: gangyard uninstall --kubeconfig {cluster.kubeconfig}\n" in server.log
        assert "new queued jobs are refused" in server.log
        assert server.log.count("using Kueue's configuration") == 1
    assert run(cluster, plan_takeover) == []
    assert run(cluster, returning_peers) == {"Kueue"}

    # As `kubectl delete namespace` would: what is outside it stays.
    for path in paths[:4]:
        cluster.delete(path)
    assert run(cluster, returning_peers) == set()
    assert "nothing of Kueue" in carry_out(cluster, plan_restore)[-1]
    assert not any(each.parts for each in run(cluster, installed_peers))
    assert not any(map(cluster.find, OURS))
    crd = cluster.get(QUEUE_CRD)["spec"]
    assert crd["conversion"] == {"strategy": "None"}
    assert [each["name"] for each in crd["versions"] if each["served"]] == ["v1beta2"]
    stored = cluster.get(path_of(queue, f"{KUEUE_GROUP}/v1beta2"))
    assert stored["spec"]["cohortName"] == "research"


def test_with_volcanos_stock_configuration_a_bare_start_evicts_nobody(cluster):
    cluster.add_namespace("full")
    cluster.add_node("only", {GPU: "4"})
    add_queue(cluster, "full")
    urgent = {"metadata": {"name": "high"}, "value": 10}
    cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", urgent)
    records = VolcanoRecords(cluster, "full", queue="full")
    records.running_job("low", ["only"])
    records.pending_job("high", pods=1, priorityClassName="high")
    config_map, *_ = install_volcano(cluster, running=False)
    cluster.patch(config_map, {"data": {"volcano-scheduler.conf": STOCK_VOLCANO}})
    (before,) = cluster.list("/api/v1/namespaces/full/pods")

    def verdicts():
        workloads = cluster.list(f"{KUEUE}/namespaces/full/workloads")
        found = {
            "high" if each["spec"].get("priority") else "low": conditions(each)
            for each in workloads
        }
        return all("QuotaReserved" in found.get(name, ()) for name in ("low", "high")) and found

    forget_leases(cluster)
    with up("--kubeconfig", cluster.kubeconfig, "--install") as server:
        assert server.address
        found = wait_until(verdicts)
        assert "Evicted" not in found["low"]
        assert "Admitted" in found["low"]
        assert found["high"]["QuotaReserved"]["status"] == "False"
        # A preemptor is refused for a moment too, but is told that its room is set aside.
        assert "must come free" in found["high"]["QuotaReserved"]["message"]
        assert server.log.count("using Volcano's configuration") == 1
    (after,) = cluster.list("/api/v1/namespaces/full/pods")
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    assert "deletionTimestamp" not in after["metadata"]
