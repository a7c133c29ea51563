"""From a stopped Volcano and back, in one story: each test goes on where the one before ended.

Volcano is a stand-in: its records are written here, and its CRDs have Gangyard's schemas.
"""

import asyncio
from types import SimpleNamespace

import pytest

from gangyard.kube.client import MERGE_PATCH, connect
from gangyard.kube.conditions import milliseconds
from gangyard.kube.crds.optional import OPTIONAL_CRDS
from gangyard.kube.informer import Informer
from gangyard.model.placement import Gang, Reservation, ReservationId, Sync
from gangyard.runtime.clock import now_ms
from gangyard_cli.migration import back_to_volcano
from gangyard_placement.shell.adopted_pods import catch_up
from gangyard_placement.shell.pods import KubePod
from tests.admission.kubernetes.support import KUEUE, conditions, nodes_of, shown
from tests.admission.volcano_jobs.lab import Lab, Process
from tests.migration.installations import add_volcano_crds
from tests.migration.volcano_records import (
    GPU,
    GROUP_NAME,
    OUT_OF_SYNC,
    QUEUES,
    SSH_KEYS,
    VolcanoRecords,
    add_queue,
    owned_by,
    pod_spec,
    task,
)
from tests.support.cluster_objects import CRD_PATH
from tests.support.waiting import wait_until

NAMESPACE = "moving"
RESERVATION = "gangyard.dev/reservation"
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
RESTART_ON_LOSS = [{"event": "PodEvicted", "action": "RestartJob"}]


class World(Lab):
    """Each piece of work has its own pool of nodes, with 4 GPUs each."""

    def pool(self, name, count, taints=None):
        names = [f"{name}-{index}" for index in range(count)]
        for each in names:
            self.cluster.add_node(each, {GPU: "4"}, {"pool": name}, taints)
        return names

    def all_pods(self):
        return {pod["metadata"]["name"]: pod for pod in self.cluster.list(f"{self.core}/pods")}

    def places(self):
        return {name: _place(pod) for name, pod in self.all_pods().items()}

    def node_of(self, pod):
        return self.cluster.get(f"{self.core}/pods/{pod}")["spec"].get("nodeName")

    def workload_of(self, pod):
        claim = self.cluster.get(f"{self.core}/pods/{pod}")["metadata"]["annotations"][RESERVATION]
        found = self.cluster.list(self.workloads)
        return next(each for each in found if claim.startswith(each["metadata"]["uid"]))

    def a_second_later(self, body):
        """Creation times count seconds."""
        wait_until(lambda: now_ms() >= milliseconds(body["metadata"]["creationTimestamp"]) + 1000)


def _place(pod):
    metadata = pod["metadata"]
    return metadata["uid"], pod["spec"].get("nodeName"), metadata.get("deletionTimestamp")


def in_pool(pool, gpus=4):
    return pod_spec(gpus, nodeSelector={"pool": pool})


def pooled(pool, replicas=2, name="w", **fields):
    return task(name, replicas, template={"spec": in_pool(pool)}, **fields)


def add_pods(records, group, pool, places, gated=False):
    for index, node in enumerate(places):
        marks = {"annotations": {GROUP_NAME: group}}
        records.pod(f"{group}-{index}", node, in_pool(pool), marks, gated)


def add_jobs(world, records):
    add = records.job
    add(
        "train",
        [pooled("train")],
        {"w": world.pool("train", 2)},
        "Running",
        {"version": 2, "retryCount": 2},
        maxRetry=5,
        policies=RESTART_ON_LOSS,
        plugins={"svc": [], "ssh": []},
        volumes=[{"mountPath": "/d", "volumeClaimName": "train-pvc-x", "volumeClaim": CLAIM}],
    )
    # Over its queue's capability, in a queue that is closed, on a node that it could not get now.
    taints = [{"key": "broken", "effect": "NoSchedule"}]
    add("odd", [pooled("other", 1)], {"w": world.pool("odd", 1, taints)}, "Running", queue="shut")
    add("before-half", [pooled("half", 1)])
    add("half", [pooled("half")], {"w": ["", world.pool("half", 2)[0]]})
    # Volcano has filled the minimum with workers alone, where we would have begun with the master.
    first, second = world.pool("skewed", 2)
    tasks = [pooled("skewed", 1, "m"), pooled("skewed", 3)]
    add("skewed", tasks, {"m": [""], "w": [first, "", second]}, "Running", minAvailable=2)
    add("again", [pooled("again", 1)], {"w": world.pool("again", 1)}, "Restarting", {"version": 1})
    marks = {"metadata": {"annotations": {OUT_OF_SYNC: "true"}}}
    world.cluster.patch(f"{world.core}/pods/again-w-0", marks)
    add("spent", [pooled("no", 1)], None, "Restarting", {"version": 3, "retryCount": 3})
    for name, phase in (("done", "Completed"), ("paused", "Aborted")):
        places = {"w": [world.pool(name, 1)[0], None]}
        add(name, [pooled(name)], places, phase, {"version": 1}, minAvailable=1)
        world.end(f"{name}-w-0")
    add("classless", [pooled("lost", 1)], {"w": world.pool("lost", 1)}, "Running")
    gone = {"spec": {"priorityClassName": "gone"}}
    world.cluster.patch(f"{world.jobs}/classless", gone)
    labelled = {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "none"}}}
    add("both", [pooled("both", 1)], {"w": world.pool("both", 1)}, "Running")
    world.cluster.patch(f"{world.jobs}/both", labelled)


def add_groups(world, records):
    records.group("declared", 2, "Running")
    add_pods(records, "declared", "declared", world.pool("declared", 2))
    daemons = {"metadata": {"name": "agent"}, "spec": agent_spec()}
    owner = world.cluster.create(f"/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets", daemons)
    nodes = ["train-0", "train-1"]
    pods = [records.pod(f"agent-{node}", node, pod_spec(0), owned_by(owner)) for node in nodes]
    records.automatic_group(owner, pods, nodes)
    records.bare_pod("bare", world.pool("bare", 1)[0])
    template = {"metadata": {"labels": {"app": "serve"}}, "spec": in_pool("serve")}
    template["spec"] |= {"schedulerName": "volcano", "restartPolicy": "Always"}
    spec = {"replicas": 2, "selector": {"matchLabels": {"app": "serve"}}, "template": template}
    metadata = {"name": "serve", "annotations": {"scheduling.volcano.sh/group-min-member": "2"}}
    path = f"/apis/apps/v1/namespaces/{NAMESPACE}/replicasets"
    owner = world.cluster.create(path, {"metadata": metadata, "spec": spec})
    pods = wait_until(lambda: len(found := served(world)) == 2 and found)
    records.automatic_group(owner, pods, world.pool("serve", 2), minimum=2)
    head = {"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}
    body = head | {"metadata": {"name": "plugin"}, "spec": {"minMember": 1}}
    world.cluster.create(f"/apis/{head['apiVersion']}/namespaces/{NAMESPACE}/podgroups", body)
    marks = {"labels": {"scheduling.x-k8s.io/pod-group": "plugin"}}
    spec = pod_spec(schedulerName="scheduler-plugins-scheduler")
    records.pod("plugin", world.pool("plugin", 1)[0], spec, marks)


def agent_spec():
    template = {
        "metadata": {"labels": {"app": "agent"}},
        "spec": pod_spec(0, restartPolicy="Always"),
    }
    return {"selector": {"matchLabels": {"app": "agent"}}, "template": template}


def served(world):
    return world.cluster.list(f"{world.core}/pods?labelSelector=app=serve")


def add_line(world, records):
    """For one node. Names, kinds and the order of the pods all run against their ages."""
    world.pool("line", 1)
    world.a_second_later(records.group("z-first", 1, "Inqueue"))
    world.a_second_later(records.job("y-second", [pooled("line", 1)], {"w": [""]}, gated=True))
    records.job("a-third", [pooled("line", 1)], plugins={"svc": [], "ssh": []})
    records.job("b-urgent", [pooled("line", 1)], priorityClassName="high")
    add_pods(records, "z-first", "line", [""], gated=True)


@pytest.fixture(scope="module")
def story(cluster):
    add_volcano_crds(cluster)
    path = f"{CRD_PATH}/podgroups.scheduling.x-k8s.io"
    definitions = (crd.definition() for crd in OPTIONAL_CRDS)
    cluster.create(CRD_PATH, next(d for d in definitions if path.endswith(d["metadata"]["name"])))
    cluster.add_namespace(NAMESPACE)
    world, records = World(cluster, NAMESPACE), VolcanoRecords(cluster, NAMESPACE)
    add_queue(cluster, "default")
    add_queue(cluster, "shut", "Closing", capability={GPU: "1"})
    for name, value in (("high", 10), ("highest", 20)):
        add_class(cluster, name, value)
    add_jobs(world, records)
    add_groups(world, records)
    add_line(world, records)
    process, before = Process(cluster, auditInterval="300ms"), world.places()
    try:
        process.start()
        yield SimpleNamespace(world=world, records=records, process=process, before=before)
    finally:
        print(process.server.log[-6000:])
        process.kill()


def add_class(cluster, name, value):
    body = {"metadata": {"name": name}, "value": value}
    cluster.create("/apis/scheduling.k8s.io/v1/priorityclasses", body)


def test_what_runs_is_admitted_where_it_runs(story):
    world = story.world
    pods = ["train-w-0", "odd-w-0", "skewed-w-2", "both-w-0", "declared-1", "bare", "plugin"]
    for pod in [*pods, served(world)[0]["metadata"]["name"]]:
        workload = world.workload_of(pod)
        assert shown(workload, "Admitted") == "True Admitted", pod
        parts = workload["status"]["admission"]["podSetAssignments"]
        nodes = {node for each in parts for node in nodes_of(_only(each))}
        assert story.before[pod][1] in nodes, pod
    assert nodes_of(world.workload_of("agent-train-1")) == ("train-1",)
    assert nodes_of(world.workload()) == ("train-0", "train-1")
    status = world.until("Running", running=2, version=2, retryCount=2)
    assert status["controlledResources"].keys() >= {"plugin-ssh", "volume-pvc-train-pvc-x"}

    def shut():
        return world.cluster.get(f"{QUEUES}/shut")["status"]

    wait_until(lambda: shut().get("allocated", {}).get(GPU) == "4")
    assert shut()["state"] == "Closing"


def _only(part):
    return {"status": {"admission": {"podSetAssignments": [part]}}}


def test_a_gang_that_was_being_bound_is_completed_before_anything_that_waits(story):
    world = story.world
    world.until("Running", "half", running=2)
    assert world.places()["half-w-0"] == (story.before["half-w-0"][0], "half-1", None)
    assert not world.pods("before-half")
    world.cluster.delete(f"{world.jobs}/before-half")


def test_a_restart_is_carried_through_and_a_job_that_was_stopped_stays_so(story):
    world = story.world
    world.until("Running", "again", running=1, version=1)
    assert world.uids("again")["w-0"] != story.before["again-w-0"][0]
    assert world.status("done")["state"]["phase"] == "Completed"
    world.until("Failed", "spent")
    assert world.workload("done") is world.workload("paused") is None
    world.command("ResumeJob", "paused")
    world.until("Running", "paused", running=1, succeeded=1)


def test_a_job_that_can_not_be_read_runs_on_and_is_adopted_once_it_can(story):
    world = story.world
    assert "gone" in world.event("Misconfigured")
    assert world.workload("classless") is None
    add_class(world.cluster, "gone", 0)
    wait_until(lambda: RESERVATION in world.pods("classless")["w-0"]["metadata"]["annotations"])
    assert nodes_of(world.workload("classless")) == ("lost-0",)


def test_the_line_goes_by_priority_and_each_jobs_own_age_and_waiting_pods_are_kept(story):
    world = story.world
    for pod in ("b-urgent-w-0", "z-first-0", "y-second-w-0"):
        wait_until(lambda pod=pod: world.places().get(pod, (0, 0))[1] == "line-0")
        assert not world.pods("a-third")
        if pod != "y-second-w-0":
            wait_until(lambda pod=pod: world.all_pods()[pod]["status"]["phase"] == "Running")
            world.end(pod)


def test_an_adoption_that_was_cut_short_is_finished_and_the_audit_spares_it(story):
    world = story.world
    story.records.gang("late", [""], gpus=5)
    wait_until(
        lambda: any("-late-" in w["metadata"]["name"] for w in world.cluster.list(world.workloads))
    )
    story.process.kill()
    # One has a Workload without a grant, and two have a grant that their pods don't name.
    world.cluster.add_node("late", {GPU: "5"})
    binding = {"metadata": {"name": "late-0"}, "target": {"name": "late"}}
    world.cluster.create(f"{world.core}/pods/late-0/binding", binding)
    marks = dict.fromkeys((RESERVATION, "gangyard.dev/pod-set", "gangyard.dev/started"))
    granted = {name: world.workload_of(name) for name in ("train-w-1", "declared-1")}
    for name in granted:
        unmarked = {"metadata": {"annotations": marks, "finalizers": None}}
        world.cluster.patch(f"{world.core}/pods/{name}", unmarked)
    story.process.start()
    assert nodes_of(world.workload_of("late-0")) == ("late",)
    for name, workload in granted.items():
        assert world.workload_of(name)["metadata"]["uid"] == workload["metadata"]["uid"]
    # This one is uncharged, so its deletion shows that the audit has been round twice.
    marks = {"annotations": {RESERVATION: "nobody/1"}}
    story.records.pod("stray", "train-0", pod_spec(0), marks)
    wait_until(lambda: "stray" not in world.all_pods())
    warned = world.cluster.list(f"{world.core}/events?fieldSelector=reason=Uncharged")
    assert {each["involvedObject"]["name"] for each in warned} <= {"stray"}
    now = world.places()
    for name, (uid, node, _) in story.before.items():
        if name != "again-w-0":
            assert now[name] == (uid, node or now[name][1], None), name
    for each in world.cluster.list(world.workloads):
        assert "Evicted" not in conditions(each), each["metadata"]["name"]
    assert world.cluster.get(f"{world.core}/secrets/train-ssh")["data"].items() >= SSH_KEYS.items()
    assert len(world.cluster.list(f"{world.core}/persistentvolumeclaims")) == 1


def test_an_adopted_gang_gets_replacements_and_finishes(story):
    world = story.world
    lost = served(world)[0]
    world.cluster.delete(f"{world.core}/pods/{lost['metadata']['name']}")

    def replaced():
        pods = [each for each in served(world) if each["metadata"]["uid"] != _place(lost)[0]]
        return sorted(each["spec"].get("nodeName", "") for each in pods) == ["serve-0", "serve-1"]

    wait_until(replaced)
    world.end("odd-w-0")
    world.until("Completed", "odd")
    wait_until(lambda: shown(world.workload("odd"), "Finished") == "True Succeeded")


def test_adopted_work_is_preempted_like_any_other(story):
    world = story.world
    story.records.job("pushy", [pooled("declared")], priorityClassName="high")
    world.until("Running", "pushy", running=2)
    assert "declared-0" not in world.all_pods()


def test_work_that_went_while_nobody_led_costs_no_bystander_its_place(story):
    """The gang that waits fits where the deleted ones ran, or else where the bystanders do."""
    world, records, cluster = story.world, story.records, story.world.cluster
    world.pool("race", 4)
    records.job("by", [pooled("race")])
    records.job("job", [pooled("race", 1)], priorityClassName="highest")
    records.group("gang", 1, priorityClassName="highest")
    add_pods(records, "gang", "race", [""])
    world.until("Running", "by", running=2)
    world.until("Running", "job", running=1)
    wait_until(lambda: world.all_pods()["gang-0"]["status"]["phase"] == "Running")
    bystanders = world.uids("by")
    story.process.kill()
    cluster.delete(f"{world.jobs}/job")
    for name in ("job-w-0", "gang-0"):
        cluster.delete(f"{world.core}/pods/{name}")
    wait_until(lambda: "gang-0" not in world.all_pods())
    wait_until(lambda: world.pods("job")["w-0"]["status"]["phase"] == "Failed")
    pod_sets = [{"name": "main", "count": 1, "template": {"spec": in_pool("race")}}]
    for name in ("one", "two"):
        metadata = {"name": name, "annotations": {"gangyard.dev/volcano-queue": "default"}}
        head = {"apiVersion": KUEUE.removeprefix("/apis/"), "kind": "Workload"}
        spec = {"podSets": pod_sets, "priority": 10}
        cluster.create(world.workloads, head | {"metadata": metadata, "spec": spec})
    story.process.start()
    for name in ("one", "two"):
        path = f"{world.workloads}/{name}"
        wait_until(lambda path=path: shown(cluster.get(path), "Admitted") == "True Admitted")
    assert "Evicted" not in conditions(world.workload("by"))
    assert world.uids("by") == bystanders


def test_placement_reads_a_mark_that_its_watch_has_yet_to_show(story):
    cluster, seen = story.world.cluster, []
    path = f"{story.world.core}/pods"
    story.records.pod("lagging", "train-0", pod_spec(0), {})

    async def sync():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            pods = Informer(kube, path, KubePod, lambda old, new: seen.append(new))
            pods.observe(await kube.call("GET", f"{path}/lagging"))
            cluster.patch(f"{path}/lagging", {"metadata": {"annotations": {RESERVATION: "w/1"}}})
            gang = Gang(ReservationId("w", 1), NAMESPACE, ())
            await catch_up(kube, pods, Sync((Reservation(gang, {"w": ("train-0",)}),)))

    asyncio.run(sync())
    assert [pod.metadata.annotations.get(RESERVATION) for pod in seen] == [None, "w/1"]
    wait_until(lambda: "lagging" not in story.world.all_pods())  # The audit has no such Workload.


def go_back(cluster):
    async def carry_out():
        async with connect(cluster.kubeconfig, qps=0) as kube:
            for step in (steps := await back_to_volcano.plan(kube)):
                await step.run()
            return steps

    return asyncio.run(carry_out())


def test_the_way_back_and_in_again(story):
    world, cluster = story.world, story.world.cluster
    volumes = [{"mountPath": "/d", "volumeClaim": CLAIM}]
    world.submit(
        {
            "apiVersion": "batch.volcano.sh/v1alpha1",
            "kind": "Job",
            "metadata": {"name": "new"},
            "spec": {"schedulerName": "gangyard", "tasks": [pooled("no")], "volumes": volumes},
        }
    )
    wait_until(lambda: world.workload("new"))
    story.records.group("empty", 2)
    group = f"{story.records.groups}/empty"
    wait_until(lambda: cluster.get(group)["status"]["phase"] == "Inqueue")
    story.process.kill()
    cluster.call("DELETE", "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations")
    cluster.call("DELETE", "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations")
    # The API server goes on calling a deleted webhook for a moment.
    trial = f"{world.jobs}/new?dryRun=All", {"spec": {"schedulerName": "volcano"}}, MERGE_PATCH
    wait_until(lambda: cluster.request("PATCH", *trial).status == 200)
    before = world.places()

    assert go_back(cluster)
    assert not go_back(cluster)
    assert world.places() == before
    for name, pod in world.all_pods().items():
        marks = [*pod["metadata"].get("labels", ()), *pod["metadata"].get("annotations", ())]
        assert not [each for each in marks if each.startswith(("gangyard.dev/", "kueue."))], name
    assert [each["metadata"]["name"] for each in cluster.list(world.workloads)] == ["one", "two"]
    assert cluster.get(group)["status"]["phase"] == "Pending"
    made = {"plugin-ssh", "plugin-svc", "volume-pvc-train-pvc-x"}
    assert world.status()["controlledResources"].keys() == made
    assert not world.status("a-third").get("controlledResources", {}).keys() - made
    spec = cluster.get(f"{world.jobs}/new")["spec"]
    assert spec["schedulerName"] == "volcano"
    assert cluster.find(
        f"{world.core}/persistentvolumeclaims/{spec['volumes'][0]['volumeClaimName']}"
    )

    story.process.start()
    assert nodes_of(world.workload("pushy")) == tuple(world.node_of(f"pushy-w-{i}") for i in (0, 1))
    world.until("Running", running=2, version=2, retryCount=2)
    assert world.places() == before
