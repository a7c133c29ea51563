"""Uninstall. One cluster lives through it, and the tests judge that in turn."""

import asyncio
import re
import shlex
from contextlib import suppress
from itertools import count
from types import SimpleNamespace

import pytest

from gangyard.client import Client
from gangyard.errors import PreconditionError
from gangyard.kube.client import ApiError, api_path, connect
from gangyard.kube.lease import LEASES
from gangyard.manifests.kinds import KINDS, V1BETA2
from gangyard.manifests.paths import read, spell_path, written
from gangyard_cli.commands.crds import add_crds
from gangyard_cli.migration import sweep
from gangyard_cli.migration.uninstall import jobs, order, unbound
from gangyard_cli.migration.uninstall.plan import Plan
from tests.admission.kubernetes.support import (
    ELASTIC,
    KUEUE,
    QUEUE_LABEL,
    Team,
    evictions,
    nodes_of,
    start,
    template,
    uids,
)
from tests.formats.catalog import texts
from tests.migration.installations import dead_url, install_kueue
from tests.support.cluster_objects import CRD_PATH, collection_of
from tests.support.gke import install_slice_crd
from tests.support.processes import gangyard
from tests.support.waiting import wait_until

SETTINGS = {
    "topology": {
        "sources": [{"tree": "racks", "levels": [{"nodeLabel": "rack"}]}],
        "outputs": {"hyperNodes": ["racks"], "nodeLabels": ["racks"]},
    }
}
PODS = "/api/v1/namespaces/team/pods"
SLICES = "/apis/accelerator.gke.io/v1beta1/slices"
HYPERNODES = "/apis/topology.volcano.sh/v1alpha1/hypernodes"
REQUESTS = "/apis/autoscaling.x-k8s.io/v1/namespaces/team/provisioningrequests"
GATES = ("spec", "schedulingGates")
WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/{}webhookconfigurations/gangyard"
KUBERNETES_FINALIZERS = {
    "batch.kubernetes.io/job-tracking",
    "networking.k8s.io/service-cidr-finalizer",
}

# All that may differ from a cluster that never had Gangyard. docs/uninstall.md gives the reasons.
RESERVED = {
    "metadata.labels[gangyard.dev/route]",
    "metadata.annotations[gangyard.dev/reservation]",
    "metadata.annotations[gangyard.dev/pod-set]",
}
STARTED = {
    "metadata.annotations[gangyard.dev/started]",
    "spec.template.spec.nodeSelector.team",
    *(f"spec.template.{path}" for path in RESERVED),
}
QUEUED_TEMPLATE = {
    "spec.template.metadata.labels[kueue.x-k8s.io/queue-name]",
    "spec.template.metadata.annotations[kueue.x-k8s.io/pod-suspending-parent]",
}
MANAGED_TEMPLATE = {"spec.template.metadata.labels[kueue.x-k8s.io/managed]"}
HELD = {"metadata.labels[kueue.x-k8s.io/managed]", "spec.schedulerName"}
CHANGED = {
    ("Job", "train"): STARTED,
    ("Job", "late"): STARTED,
    ("Job", "elastic"): STARTED,
    ("Job", "waiting"): {"spec.suspend"},
    ("Deployment", "web"): QUEUED_TEMPLATE | MANAGED_TEMPLATE,
    ("Deployment", "starved"): QUEUED_TEMPLATE | MANAGED_TEMPLATE,
    ("StatefulSet", "db"): QUEUED_TEMPLATE,
    ("Pod", "bare"): {"spec.nodeName"},
    ("Pod", "member"): HELD
    | (RESERVED - {"metadata.labels[gangyard.dev/route]"})
    | {f"metadata.annotations[gangyard.dev/{name}]" for name in ("started", "placed")}
    | {"spec.nodeName", "spec.nodeSelector.team"},
    ("Pod", "pinned"): {"spec.nodeName"},
    ("Node", "team-3"): {"spec.unschedulable", "metadata.annotations[gangyard.dev/closed-with]"},
}
# New objects, by kind, and the names of ours that they may bear.
ADDED = {
    "Workload": {"Record", "StartEstimate", "gang", "job-labels", "pod-owners", "elastic"}
    | {"volcano-queue", "endless", "route", "pinned"},
    "Pod": {"route", "reservation", "pod-set", "placed", "started"},
    "ConfigMap": {"ledger"},
    "Slice": {"slice", "reservation"},
    **dict.fromkeys(("ReplicaSet", "ControllerRevision", "PodGroup", "Queue"), frozenset()),
    "ProvisioningRequest": set(),
}


def queued(kind, name, queue="main", annotations=None, **spec):
    labels = {QUEUE_LABEL: queue} if queue else {}
    metadata = {"name": name, "namespace": "team", "labels": labels, "annotations": annotations}
    head = {"apiVersion": KINDS[kind].api_version, "kind": kind, "metadata": metadata}
    if kind == "Pod":
        return head | template(1, **spec)
    pods = template(1, restartPolicy="Always", **spec) | {"metadata": {"labels": {"app": name}}}
    return head | {"spec": {"selector": {"matchLabels": {"app": name}}, "template": pods}}


def work(team):
    """Running, waiting and gated, and of each way in which work is held."""
    gated = template(1, schedulingGates=[{"name": "example.com/later"}])
    group = {"kueue.x-k8s.io/pod-group-name": "group", "kueue.x-k8s.io/pod-group-total-count": "1"}
    tasks = [{"name": "worker", "replicas": 1, "template": template(1)}]
    return [
        team.job("train", 2, 1, completionMode="Indexed"),
        team.job("late", template=gated, backoffLimit=0),
        team.job("waiting", 4, 4),
        queued("Deployment", "web"),
        queued("StatefulSet", "db"),
        queued("Pod", "member", annotations=group),
        queued("Deployment", "starved", "missing"),
        queued("Pod", "bare", "missing"),
        queued("Pod", "pinned", "missing", {"gangyard.dev/pinned": "true"}),
        written(
            queued("Deployment", "for-volcano", "", schedulerName="volcano"),
            ("spec", "template", "metadata", "annotations"),
            {"scheduling.volcano.sh/queue-name": "missing"},
        ),
        {
            "apiVersion": KINDS["VolcanoJob"].api_version,
            "kind": "Job",
            "metadata": {"name": "vc", "namespace": "team"},
            "spec": {"tasks": tasks},
        },
        team.job("elastic", 2, 3, annotations=ELASTIC, backoffLimit=0),
    ]


def submit(cluster, body, dry_run=False):
    is_volcanos = "volcano" in body["apiVersion"]
    path = api_path(body["apiVersion"], "jobs", "team") if is_volcanos else collection_of(body)
    return cluster.create(path + "?dryRun=All" * dry_run, body)


def identity(body):
    metadata = body["metadata"]
    kind = "VolcanoJob" if body["apiVersion"].startswith("batch.volcano") else body["kind"]
    return kind, metadata["name"], metadata.get("namespace")


def everything(cluster):
    """Every object of every kind that is served, but Events, which expire."""
    versions = [each["preferredVersion"]["groupVersion"] for each in cluster.get("/apis")["groups"]]
    found = {}
    for version in ("v1", *versions):
        for kind in cluster.get(api_path(version, ""))["resources"]:
            if "watch" in kind["verbs"] and kind["kind"] != "Event":
                for item in cluster.list(api_path(version, kind["name"])):
                    body = item | {"apiVersion": version, "kind": kind["kind"]}
                    found[identity(body)] = body
    return found


def leaves(part, path=()):
    if isinstance(part, dict | list):
        for step, inner in part.items() if isinstance(part, dict) else enumerate(part):
            if step != "managedFields":
                yield from leaves(inner, (*path, step))
    else:
        yield spell_path(path), part


def differences(before, after):
    """Without the status, and what the API server and Kubernetes' controllers keep."""
    theirs = ("uid", "resourceVersion", "generation", "Timestamp", "kubernetes.io/revision]")
    old, new = (set(leaves(each | {"status": {}})) for each in (before, after))
    return {path for path, _ in old ^ new if not path.endswith((*theirs, "controller-uid]"))}


def our_names(body):
    return set(re.findall(r"gangyard\.dev/([\w-]+)", str(list(leaves(body)))))


def running(cluster):
    pods = cluster.list(f"{PODS}?fieldSelector=status.phase=Running")
    live = (pod["metadata"] for pod in pods if "deletionTimestamp" not in pod["metadata"])
    return {(each["name"], each["uid"]) for each in live}


def uninstall(cluster, yes=True, writes=None):
    """With `writes`, it is cut off after so many. Says whether it got to the end."""
    made = count(1)

    async def cut_off():
        if writes and next(made) > writes:
            raise InterruptedError

    async def run():
        async with connect(cluster.kubeconfig, 0) as kube:
            with kube.guarding_writes(cut_off), suppress(InterruptedError):
                await order.uninstall(kube, yes)
                return True
        return False

    return asyncio.run(run())


def is_creatable(team):
    with suppress(ApiError):
        return submit(team.cluster, team.job("new"), dry_run=True)
    return False


def add_capacity(team, running_workload, waiting_workload):
    """Slices and ProvisioningRequests, as Gangyard leaves them."""
    spec = {"type": "tpu7x", "topology": "4x4x4", "partitionIds": ["a"]}
    ours = {"labels": {"gangyard.dev/slice": "reusable"}}
    in_use = ours | {"annotations": {"gangyard.dev/reservation": "some/1"}}
    for name, marks in {"idle": ours, "used": in_use, "foreign": {}}.items():
        head = {"apiVersion": "accelerator.gke.io/v1beta1", "kind": "Slice"}
        team.cluster.create(SLICES, head | {"metadata": {"name": name} | marks, "spec": spec})
    for name, path in {"consumed": running_workload, "pending": waiting_workload}.items():
        known = {key: team.cluster.get(path)["metadata"][key] for key in ("name", "uid")}
        owner = known | {"apiVersion": V1BETA2, "kind": "Workload", "controller": True}
        labels = {"kueue.x-k8s.io/managed": "true"}
        body = {"metadata": {"name": name, "labels": labels, "ownerReferences": [owner]}}
        head = {"apiVersion": "autoscaling.x-k8s.io/v1", "kind": "ProvisioningRequest"}
        team.cluster.create(REQUESTS, head | body)
    team.cluster.create("/api/v1/namespaces/team/podtemplates", body | {"template": template(1)})


def add_other_crds(cluster):
    install_slice_crd(cluster)
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "autoscaling.x-k8s.io",
        "names": {"kind": "ProvisioningRequest", "plural": "provisioningrequests"},
        "scope": "Namespaced",
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = f"provisioningrequests.{spec['group']}"
    cluster.create(CRD_PATH, {"metadata": {"name": name}, "spec": spec})


@pytest.fixture(scope="module")
def life(cluster):
    team, seen = Team(cluster, "team"), SimpleNamespace()
    seen.team = team
    add_other_crds(cluster)
    add_crds(cluster.kubeconfig)
    wait_until(lambda: cluster.find(HYPERNODES) and cluster.find(f"{KUEUE}/clusterqueues"))
    team.set_up(gpus=10, nodes=0, active=False)
    for rack in "aaab":
        team.add_node(gpus=8, labels={"rack": rack})
    member = {"type": "HyperNode", "selector": {"exactMatch": {"name": "missing"}}}
    faulty = {"metadata": {"name": "faulty"}, "spec": {"tier": 2, "members": [member]}}
    cluster.create(
        HYPERNODES, {"apiVersion": KINDS["HyperNode"].api_version} | faulty | {"kind": "HyperNode"}
    )
    seen.before = everything(cluster)
    for body in work(team):
        seen.before[identity(body)] = submit(cluster, body, dry_run=True)

    with start(cluster, own=SETTINGS) as server:
        with Client(server.address) as client:
            assert client.close_supernode("b", tree="racks").changed
        *most, last = work(team)
        for body in most:
            submit(cluster, body)
        wait_until(lambda: len(running(cluster)) == 6)
        seen.late = team.admitted(team.workload_of("late"))
        submit(cluster, last)
        team.running("elastic", 1, pending=1)
        wait_until(lambda: len(cluster.list(PODS)) == 13)
        wait_until(lambda: "gangyard.dev/Problem" in str(cluster.get(f"{HYPERNODES}/faulty")))
        wait_until(lambda: len(cluster.list(HYPERNODES)) == 3)
        wait_until(
            lambda: all("topology.gangyard" in str(n) for n in cluster.list("/api/v1/nodes"))
        )
        with pytest.raises(PreconditionError) as seen.refusal:
            uninstall(cluster)
        seen.process = server.process.pid
    # It was killed: its Leases are still held. And only now is this pod ready to be bound.
    (late,) = team.pods("late")
    cluster.patch(f"{PODS}/{late['metadata']['name']}", written({}, GATES, []))
    add_capacity(team, team.workload_of("train"), team.workload_of("waiting"))
    seen.late_pod, seen.running = late["metadata"], running(cluster)
    seen.installed = everything(cluster)
    seen.asked = gangyard("uninstall", "--kubeconfig", cluster.kubeconfig, input="")
    seen.after_asking = everything(cluster)

    cluster.start_scheduler()
    for lease in cluster.list(LEASES):  # Spares each of the next runs the same wait.
        if lease["metadata"]["name"].startswith("gangyard-"):
            cluster.patch(
                f"{LEASES}/{lease['metadata']['name']}", {"spec": {"leaseDurationSeconds": 1}}
            )
    seen.interruptions = []
    while not uninstall(cluster, writes=8):
        queue = cluster.get(team.queue)["metadata"]
        seen.interruptions.append((bool(is_creatable(team)), "finalizers" in queue))
        assert len(seen.interruptions) < 20
    wait_until(lambda: len(running(cluster)) == 12)
    seen.after = everything(cluster)
    return seen


def test_where_gangyard_never_was_kueues_names_stay(cluster, capsys):
    held = queued("Pod", "held", schedulingGates=[{"name": "kueue.x-k8s.io/admission"}])
    held["metadata"] |= {"namespace": "default", "finalizers": ["kueue.x-k8s.io/managed"]}
    created = submit(cluster, held)
    assert uninstall(cluster, yes=False)
    assert capsys.readouterr().out == "Gangyard is not installed in this cluster: nothing to do.\n"
    path = "/api/v1/namespaces/default/pods/held"
    assert cluster.get(path) == created
    cluster.patch(path, {"metadata": {"finalizers": None}})
    cluster.delete(path)


def test_it_refuses_beside_a_leader_and_names_it(life):
    assert f"Gangyard is running: process {life.process} on " in str(life.refusal.value)


def test_without_a_yes_it_outwaits_a_dead_leader_shows_the_plan_and_changes_nothing(life):
    assert life.asked.returncode == 1
    assert "Waiting up to 8 s" in life.asked.stderr
    assert "add --yes" in life.asked.stderr
    for sentence in (
        "bind 1 pod to the nodes that were reserved, and delete 2 unbound pods",
        "lift the scheduling gates of 1 waiting pod, which may then start without quota",
        "recreate 1 unbound pod without a controller, for another scheduler, without quota",
        "1 pod whose template names the scheduler volcano; change that template: team/for-volcano",
        "Nothing will start 1 waiting Job: team/waiting",
        "No controller is left for 1 Volcano Job: team/vc",
        "Nothing will delete 1 TPU Slice in use: used",
        "stay on 1 node: team-3",
        "kube-system/gangyard-closures",
    ):
        assert sentence in life.asked.stdout
    for key, body in life.installed.items():
        if key[1].startswith("gangyard") or key[0] not in ("Lease", "Job"):
            assert life.after_asking[key] == body


def test_no_queued_job_gets_in_while_it_is_unfinished(life):
    assert (False, True) in life.interruptions
    assert (True, True) not in life.interruptions
    assert wait_until(lambda: is_creatable(life.team))["spec"]["suspend"] is False


def test_every_object_is_as_before_but_for_what_is_meant_to_stay(life):
    assert life.before.keys() <= life.after.keys()
    changed, added = {}, {}
    for key, body in life.after.items():
        kind, name, _ = key
        assert set(body["metadata"].get("finalizers", ())) <= KUBERNETES_FINALIZERS, key
        assert not read(body, GATES), key
        if key not in life.before:
            added.setdefault(kind, set()).update(our_names(body))
        elif kind not in ("CustomResourceDefinition", "Lease", "VolcanoJob"):
            changed[kind, name] = differences(life.before[key], body)
            assert not our_names(body.get("status", {})), key
    for key, paths in changed.items():
        assert paths == CHANGED.get(key, set()), key
    for kind, names in added.items():
        assert names <= ADDED[kind], kind
    assert our_names(life.after["VolcanoJob", "vc", "team"]) == {"record"}
    for (kind, *_), body in life.after.items():
        if kind == "CustomResourceDefinition":
            assert body["spec"]["conversion"] == {"strategy": "None"}


def test_the_same_pods_run_and_no_job_counts_a_failure(cluster, life):
    assert life.running <= running(cluster)
    late = life.after["Pod", life.late_pod["name"], "team"]
    assert late["metadata"]["uid"] == life.late_pod["uid"]
    assert (late["spec"]["nodeName"],) == nodes_of(life.late)
    life.team.running("elastic", 2)
    assert not [job for job in cluster.list(life.team.jobs) if job["status"].get("failed")]
    assert life.after["Pod", "bare", "team"]["status"]["phase"] == "Running"


def test_only_capacity_in_use_stays(life):
    kinds = ("Slice", "ProvisioningRequest", "PodTemplate", "HyperNode")
    left = {name for kind, name, _ in life.after if kind in kinds}
    assert left == {"used", "foreign", "consumed", "faulty"}


def test_a_later_installation_evicts_nothing_and_a_second_uninstall_works(cluster, life):
    team = life.team
    team.create(team.job("meanwhile", 1, 0))
    team.running("meanwhile", 1)
    before = running(cluster)
    waiting = cluster.get(team.workload_of("waiting"))["metadata"]["uid"]
    with start(cluster) as server:
        assert server.address
        assert cluster.get(team.queue.replace("v1beta2", "v1beta1"))
        team.create(team.job("next", 1, 0))
        team.running("next", 1)
        assert cluster.get(team.workload_of("waiting"))["metadata"]["uid"] == waiting
        assert server.stop() == 0
    assert before <= running(cluster)
    assert not any(evictions(each) for each in cluster.list(team.workloads) if "status" in each)
    # As `helm uninstall` does.
    for kind in ("mutating", "validating"):
        cluster.delete(WEBHOOKS.format(kind))
    assert uninstall(cluster)
    assert "finalizers" not in cluster.get(team.queue)["metadata"]
    assert before <= running(cluster)


def test_the_command_that_it_gives_starts_a_waiting_job(cluster, life):
    line = next(each for each in life.asked.stdout.splitlines() if "waiting Job" in each)
    command = line.partition("kubectl")[2].replace("NAMESPACE", "team").replace("NAME", "waiting")
    cluster.kubectl(*shlex.split(command))
    wait_until(lambda: any(p["status"]["phase"] == "Running" for p in life.team.pods("waiting")))


def carry_out(cluster, planner, writes=None, kueue_returns=False):
    """One part of an uninstall, cut off after `writes`. Says whether it got to the end."""
    made = count(1)

    async def cut_off():
        if writes and next(made) > writes:
            raise InterruptedError

    async def run():
        async with connect(cluster.kubeconfig, 0) as kube:
            await planner(plan := Plan(kube, kueue_returns, volcano_returns=False))
            with kube.guarding_writes(cut_off), suppress(InterruptedError):
                for step in plan.steps:
                    await step.run()
                return True
        return False

    return asyncio.run(run())


def test_a_pod_without_a_controller_outlives_a_kill_after_any_write(cluster, life):
    finalizers = ["kueue.x-k8s.io/managed", "example.com/mine"]
    body = queued("Pod", "alone", schedulerName="gangyard")
    old = submit(cluster, written(body, ("metadata", "finalizers"), finalizers))
    owner = {"apiVersion": "v1", "kind": "Pod", "name": "alone", "uid": old["metadata"]["uid"]}
    maps = "/api/v1/namespaces/team/configmaps"
    cluster.create(maps, {"metadata": {"name": "its-own", "ownerReferences": [owner]}})
    # Each run repeats the writes of its stage, so it takes these to stop after every one.
    for writes in (2, 2, 2, 1, 1):
        assert not carry_out(cluster, unbound.plan_unbound, writes, kueue_returns=True)
    assert carry_out(cluster, unbound.plan_unbound, kueue_returns=True)
    new = cluster.get(f"{PODS}/alone")
    assert differences(old, new) == {"spec.schedulerName", "spec.schedulingGates[0].name"}
    assert new["spec"]["schedulerName"] == "default-scheduler"
    assert read(new, GATES) == [{"name": "kueue.x-k8s.io/admission"}]
    assert cluster.find(f"{maps}/its-own")
    assert not cluster.list("/api/v1/namespaces/kube-system/secrets")
    cluster.patch(f"{PODS}/alone", {"metadata": {"finalizers": None}})
    cluster.delete(f"{PODS}/alone")


def test_a_pod_that_an_earlier_release_saved_comes_back_unless_its_secret_is_damaged(cluster, life):
    secrets = "/api/v1/namespaces/kube-system/secrets"
    cluster.create(secrets, {"metadata": {"name": "gangyard-pod-1"}, "type": "gangyard.dev/pod-v1"})
    with pytest.raises(PreconditionError, match="kube-system/gangyard-pod-1 is damaged"):
        carry_out(cluster, unbound.plan_unbound)
    (text,) = texts("uninstall-pod", 1)
    cluster.patch(f"{secrets}/gangyard-pod-1", {"stringData": {"pod": text}})
    assert carry_out(cluster, unbound.plan_unbound)
    pod = cluster.get(f"{PODS}/saved")
    assert pod["metadata"]["annotations"] == {"example.com/note": "mine"}
    assert pod["spec"]["schedulerName"] == "default-scheduler"
    assert read(pod, GATES) == [{"name": "example.com/later"}]
    assert not cluster.list(secrets)
    cluster.delete(f"{PODS}/saved")


def test_a_pod_whose_copy_would_be_refused_stays(cluster, life):
    classes = "/apis/scheduling.k8s.io/v1/priorityclasses"
    cluster.create(classes, {"metadata": {"name": "gone"}, "value": 1})
    body = queued("Pod", "refused", schedulerName="gangyard", priorityClassName="gone")

    def is_accepted():
        with suppress(ApiError):
            return submit(cluster, written(body, ("metadata", "name"), "probe"), dry_run=True)

    wait_until(is_accepted)
    old = submit(cluster, body)
    cluster.delete(f"{classes}/gone")
    wait_until(lambda: not is_accepted())
    with pytest.raises(sweep.RefusedError, match=r"team/refused: .*no PriorityClass"):
        carry_out(cluster, unbound.plan_unbound)
    assert cluster.get(f"{PODS}/refused") == old
    cluster.delete(f"{PODS}/refused")


def test_a_job_whose_eviction_was_under_way_loses_our_mark(cluster, life):
    team, path = life.team, f"{life.team.jobs}/next"
    with cluster.kubelet.holding_termination("next"):
        cluster.patch(path, {"spec": {"suspend": True}})
        team.until(path, lambda job: job["status"].get("terminating"))
        assert carry_out(cluster, jobs.plan_jobs)
        assert not our_names(team.get_job("next")["spec"])
        assert "gangyard.dev/started" not in team.get_job("next")["metadata"].get("annotations", {})


def test_namespaces_and_queues_can_be_deleted(cluster, life):
    cluster.collect_new_kinds()
    workload = life.team.workload_of("train")
    cluster.delete(f"{life.team.jobs}/train")
    wait_until(lambda: not cluster.find(workload))
    for path in ("/api/v1/namespaces/team", life.team.queue):
        cluster.delete(path)
        wait_until(lambda: not cluster.find(path), 60)  # noqa: B023


def test_a_kueue_that_returns_keeps_its_names_and_gets_its_webhooks_before_ours_go(
    cluster, life, capsys
):
    team = Team(cluster, "back").set_up(active=False)
    peer = [path for path in install_kueue(cluster, running=False) if "webhookconf" in path]
    before = [cluster.get(path)["webhooks"] for path in peer]
    with start(cluster) as server:
        assert server.address
        team.add_job("train")
        (pod,) = team.running("train", 1)
        team.create(queued("Pod", "pinned", "missing", {"gangyard.dev/pinned": "true"}))
        team.until(team.queue, lambda queue: "finalizers" in queue["metadata"])
        group = {"kueue.x-k8s.io/pod-group-total-count": "1"}
        boss = {"apiVersion": "example.com/v1", "kind": "Boss", "name": "a", "uid": "a"}
        for name, marks in {
            "bare": {},
            "owned": {"ownerReferences": [boss | {"controller": True}]},
            "waits": {"annotations": group | {"kueue.x-k8s.io/pod-group-name": "waits"}},
            "evicted": {"annotations": group | {"kueue.x-k8s.io/pod-group-name": "evicted"}},
        }.items():
            body = queued("Pod", name, "missing")
            body["metadata"] |= marks | {"namespace": "back"}
            submit(cluster, body)
        wait_until(lambda: len(cluster.list(team.workloads)) == 6)
        place, owned = team.workload_of("bare"), team.workload_of("owned")
        assert server.stop() == 0
    pods = "/api/v1/namespaces/back/pods"
    cluster.patch(f"{pods}/evicted", {"metadata": {"finalizers": None}})
    cluster.delete(f"{pods}/evicted")
    for writes in (5, 4):
        assert not uninstall(cluster, writes=writes)
        assert not is_creatable(team)
    clients = {"metadata": {"annotations": {"gangyard.dev/owner": "client"}}}
    cluster.patch(team.workload_of("pinned"), clients)
    assert uninstall(cluster)
    assert "never takes it back: back/pod-pinned-" in capsys.readouterr().out
    for name in ("bare", "waits"):
        spec = cluster.get(f"{pods}/{name}")["spec"]
        assert spec["schedulerName"] == "default-scheduler"
        assert spec["schedulingGates"] == [{"name": "kueue.x-k8s.io/admission"}]
    (owner,) = cluster.get(place)["metadata"]["ownerReferences"]
    assert owner["uid"] == cluster.get(f"{pods}/bare")["metadata"]["uid"]
    assert cluster.get(owned)["spec"]["active"] is False
    assert cluster.find(f"{team.workloads}/waits")
    assert not cluster.find(f"{team.workloads}/evicted")
    assert "gangyard.dev/started" not in team.get_job("train")["metadata"].get("annotations", {})
    assert [cluster.get(path)["webhooks"] for path in peer] == before
    assert not cluster.find(WEBHOOKS.format("mutating"))
    assert cluster.get(team.queue)["metadata"]["finalizers"] == ["kueue.x-k8s.io/resource-in-use"]
    pinned = cluster.get("/api/v1/namespaces/back/pods/pinned")
    assert read(pinned, GATES) == [{"name": "kueue.x-k8s.io/admission"}]
    assert uids(team.running("train", 1)) == uids([pod])


def test_objects_stored_as_v1beta1_wait_for_kueues_conversion(cluster, life, capsys):
    path = f"{CRD_PATH}/provisioningrequestconfigs.kueue.x-k8s.io"
    spec = cluster.get(path)["spec"]
    client = {"url": f"{dead_url()}/convert/provisioningrequestconfigs"}
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    as_in_old_kueue = {
        "versions": [each | {"storage": not each["storage"]} for each in spec["versions"]],
        "conversion": {"strategy": "Webhook", "webhook": webhook},
    }
    before = cluster.patch(path, {"spec": as_in_old_kueue})["spec"]
    assert uninstall(cluster)
    assert capsys.readouterr().out.endswith("Once Kueue runs, run this again to finish.\n")
    assert cluster.get(path)["spec"] == before
    assert cluster.find(f"{LEASES}/gangyard-admission")
    cluster.delete("/apis/apps/v1/namespaces/kueue-system/deployments/kueue-controller-manager")
    for kind in ("mutating", "validating"):
        kueues = f"/kueue-{kind}-webhook-configuration"
        cluster.delete(WEBHOOKS.format(kind).replace("/gangyard", kueues))
    with pytest.raises(PreconditionError, match="store v1beta1, which nothing would convert"):
        uninstall(cluster)


def test_it_says_how_to_stop_a_release_and_refuses_a_newer_ones_marks(cluster):
    labels = {"app.kubernetes.io/name": "gangyard", "app.kubernetes.io/component": "topology"}
    standby = queued("Deployment", "gangyard-topology", "")
    standby["metadata"] |= {"namespace": "kube-system", "labels": labels}
    submit(cluster, standby)
    cluster.create(
        WEBHOOKS.format("mutating").removesuffix("/gangyard"), {"metadata": {"name": "gangyard"}}
    )
    with pytest.raises(PreconditionError, match="kubectl -n kube-system scale deployment -l"):
        uninstall(cluster)
    newer = {"metadata": {"annotations": {"gangyard.dev/revision": "9999"}}}
    cluster.patch(WEBHOOKS.format("mutating"), newer)
    with pytest.raises(PreconditionError, match="a newer Gangyard installed this"):
        uninstall(cluster)


def test_a_sweep_pages_and_keeps_what_others_write_meanwhile(cluster, monkeypatch):
    monkeypatch.setattr("gangyard.kube.objects._PAGE_SIZE", 2)
    maps = "/api/v1/namespaces/default/configmaps"
    for index in range(5):
        metadata = {"name": f"swept-{index}", "labels": {"swept": ""}, "finalizers": ["a.b/ours"]}
        cluster.create(maps, {"metadata": metadata})

    def changes(body):
        finalizers = body["metadata"]["finalizers"]
        if body["metadata"]["name"] == "swept-1":
            return {"metadata": {"labels": {"not valid": ""}}}
        if "a.b/theirs" not in finalizers:
            theirs = {"metadata": {"finalizers": [*finalizers, "a.b/theirs"]}}
            cluster.patch(f"{maps}/{body['metadata']['name']}", theirs)
        return {"metadata": {"finalizers": finalizers[1:]}}

    async def run():
        async with connect(cluster.kubeconfig, 0) as kube:
            await sweep.Sweep(kube, KINDS["ConfigMap"], labelSelector="swept").patch(changes)

    with pytest.raises(sweep.RefusedError, match="can't change ConfigMap default/swept-1: "):
        asyncio.run(run())
    left = [each["metadata"]["finalizers"] for each in cluster.list(f"{maps}?labelSelector=swept")]
    assert left == [["a.b/theirs"], ["a.b/ours"], *[["a.b/theirs"]] * 3]
