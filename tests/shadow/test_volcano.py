"""Shadow mode on a cluster with Volcano's CRDs alone, under an account that may only read.

The tests play Volcano, and write what its scheduler and its controllers write.
"""

import json
import sys

import pytest
import urllib3

from gangyard.admission.v1 import admission_pb2 as pb
from gangyard.admission.v1 import differences_pb2 as differences
from gangyard.client import Client
from gangyard.errors import InvalidInputError, NotFoundError
from gangyard.kube.client import api_path
from gangyard_cli.views import explanations
from gangyard_cli.views.differences import print_report
from tests.kube.faults.proxy import Proxy, Refusal
from tests.migration.installations import add_volcano_crds
from tests.migration.volcano_records import GPU, VolcanoRecords, add_queue, pod_spec, task
from tests.shadow.support import ANY_PORTS
from tests.support.processes import ANY_PORT, up
from tests.support.waiting import wait_until

WAITING, ADMITTED = pb.WORKLOAD_STATE_WAITING, pb.WORKLOAD_STATE_ADMITTED
EVICTING, FINISHED = pb.WORKLOAD_STATE_EVICTING, pb.WORKLOAD_STATE_FINISHED
LONG_AGO = "2024-05-01T12:00:00Z"
_IMPATIENT = """
from gangyard_admission.shell.shadow.differences import watcher
watcher.PATIENCE, watcher.PAUSE_SECONDS, watcher._REST_FACTOR = watcher.Patience(0, 0), 0.2, 1
from gangyard_cli.main import main
main()
"""


class Team(VolcanoRecords):
    """It has a namespace, a queue and nodes of 4 GPUs, which only its own pods select."""

    def __init__(self, cluster, name, nodes, **queue):
        super().__init__(cluster, name, name)
        cluster.add_namespace(name)
        add_queue(cluster, name, **queue)
        self.nodes = [f"{name}-{index}" for index in range(nodes)]
        for node in self.nodes:
            cluster.add_node(node, {GPU: "4"}, {"team": name})

    def job(self, name, tasks, *arguments, **options):
        for each in tasks:
            each["template"]["spec"]["nodeSelector"] = {"team": self.namespace}
        return super().job(name, tasks, *arguments, **options)

    def pod(self, name, node, spec, *arguments):
        spec = spec | {"nodeSelector": {"team": self.namespace}}
        return super().pod(name, node, spec, *arguments)

    def bind(self, pod, node):
        binding = {"metadata": {"name": pod}, "target": {"name": node}}
        self.cluster.create(f"{self.core}/pods/{pod}/binding", binding)

    def set_status(self, pod, **status):
        self.cluster.patch(f"{self.core}/pods/{pod}/status", {"status": status})

    def backdated(self):
        for pod in self.cluster.list(f"{self.core}/pods?fieldSelector=spec.nodeName!="):
            self.set_status(pod["metadata"]["name"], startTime=LONG_AGO)
        return self

    def evict(self, pod, action="preempt"):
        said = f"Pod is evicted, because of {action}"
        unready = {"type": "Ready", "status": "False", "reason": "Evict", "message": said}
        self.set_status(pod, conditions=[unready])
        self.cluster.delete(f"{self.core}/pods/{pod}")


@pytest.fixture(scope="module")
def early(cluster):
    """What Volcano has decided before the shadow starts."""
    add_volcano_crds(cluster)
    classes = api_path("scheduling.k8s.io/v1", "priorityclasses")
    cluster.create(classes, {"metadata": {"name": "urgent"}, "value": 100})
    team = Team(cluster, "early", 3)
    team.running_job("train", team.nodes[:2])
    team.bare_pod("notebook", team.nodes[2], gpus=2)
    team.inqueue_job("first")
    team.pending_job("second")
    team.pending_job("pressing", priorityClassName="urgent")
    team.job("done", [task()], phase="Completed")
    team.job("paused", [task()], phase="Aborted")
    team.group("empty", 2)
    return team.backdated()


@pytest.fixture(scope="module")
def crowded(cluster, early):
    team = Team(cluster, "crowded", 3)
    team.gang("victim", team.nodes[:1])
    team.gang("elastic", team.nodes[1:2] * 2, gpus=2, minimum=1)
    return team.backdated()


@pytest.fixture(scope="module")
def server(early, crowded, reader):
    flags = "--kubeconfig", reader.kubeconfig, "--shadow"
    ports = "--metrics-listen", ANY_PORT, "--dashboard-listen", ANY_PORT
    with up(*flags, *ports, command=(sys.executable, "-c", _IMPATIENT)) as running:
        assert running.address
        yield running


@pytest.fixture
def client(server):
    with Client(server.address) as connected:
        yield connected
    assert "Traceback" not in server.log


def explained(client, team, name, state, check=lambda workload: True):
    def reached():
        try:
            answer = client.explain(name, namespace=team.namespace)
        except NotFoundError:
            return None
        return answer.workload.state == state and check(answer.workload) and answer

    return wait_until(reached)


def nodes_of(workload):
    return sorted(filter(None, (n for part in workload.admission.pod_sets for n in part.nodes)))


def findings(client, team, kind):
    report = client.differences(namespace=team.namespace)
    assert report.peer == "Volcano"
    return [each for each in (*report.current, *report.past) if each.kind == kind]


def test_what_runs_and_waits_at_the_start_is_mirrored(cluster, early, server, client):
    assert cluster.find("/apis/kueue.x-k8s.io") is None
    assert len(client.list(namespace="early")) == 6
    train = explained(client, early, "vcjob/train", ADMITTED).workload
    assert (nodes_of(train), train.admission.admit_time.ToJsonString()) == (
        early.nodes[:2],
        LONG_AGO,
    )
    notebook = explained(client, early, "pod/notebook", ADMITTED).workload
    pod = cluster.get(f"{early.core}/pods/notebook")["metadata"]
    assert (notebook.name, nodes_of(notebook)) == (f"podgroup-{pod['uid']}", early.nodes[2:])
    assert explained(client, early, "done", FINISHED).workload.outcome.result == pb.RESULT_SUCCEEDED
    (queue,) = (each for each in client.volcano_queues() if each.name == "early")
    assert queue.allocated[GPU] == 10

    answers = [explained(client, early, name, WAITING) for name in ("pressing", "first", "second")]
    assert [each.position for each in answers] == [1, 2, 3]
    assert "by preempting workload early/job-train" in answers[0].workload.reasons[0].message
    assert [each.name for each in answers[1].holders] == [train.name]
    explained(client, early, "first", WAITING, lambda w: train.name in w.start_estimate.message)

    page = urllib3.request("GET", f"{server.output.split()[-1].rstrip('/')}/api/overview")
    assert page.status == 200
    assert answers[0].workload.name in json.dumps(page.json())


def test_an_eviction_is_told_with_its_preemptor_and_judged(cluster, crowded, client):
    """It comes before others start: that could be what the free node was used for."""
    team = crowded
    team.gang("urgent", [""], priorityClassName="urgent")
    urgent = explained(client, team, "urgent", WAITING).workload
    explained(client, team, "elastic", ADMITTED, lambda w: len(nodes_of(w)) == 2)
    explained(client, team, "victim", ADMITTED)

    with cluster.kubelet.holding_termination("victim"):
        team.evict("victim-0")
        team.evict("elastic-1")
        team.set_status("urgent-0", nominatedNodeName=team.nodes[0])
        eviction = explained(client, team, "victim", EVICTING).workload.eviction
        assert (eviction.preemptor.uid, eviction.ground) == (urgent.uid, "InClusterQueue")
        # The third node was free. A gang that loses only a spare pod is no victim.
        kind = differences.DIFFERENCE_KIND_NEEDLESS_EVICTION
        (needless,) = wait_until(lambda: findings(client, team, kind))
        assert needless.eviction_fault == differences.EVICTION_FAULT_EXCESSIVE
        assert "victim" in needless.name
    shrunk = explained(client, team, "elastic", ADMITTED, lambda w: len(nodes_of(w)) == 1).workload
    assert (shrunk.attempt, shrunk.HasField("eviction")) == (1, False)

    wait_until(lambda: not cluster.find(f"{team.core}/pods/victim-0"))
    marks = {"annotations": {"scheduling.k8s.io/group-name": "victim"}}
    team.pod("victim-1", "", pod_spec(), marks)
    again = explained(client, team, "victim", WAITING).workload
    assert again.eviction.preemptor.uid == urgent.uid


def test_a_job_is_followed_from_its_queue_to_its_end(cluster, client):
    team = Team(cluster, "followed", 2)
    job = team.inqueue_job("tune")
    group = f"{team.groups}/tune-{job['metadata']['uid']}"
    said = {"type": "Unschedulable", "status": "True", "message": "2/2 tasks in gang unschedulable"}
    cluster.patch(f"{group}/status", {"status": {"conditions": [said]}})
    verdict = f"Volcano says: {said['message']}"
    explained(client, team, "tune", WAITING, lambda w: verdict in str(w.reasons))
    (could_run,) = wait_until(lambda: findings(client, team, differences.DIFFERENCE_KIND_COULD_RUN))
    assert could_run.gpus == 8

    for index, node in enumerate(team.nodes):
        team.bind(f"tune-w-{index}", node)
    running = explained(client, team, "tune", ADMITTED, lambda w: nodes_of(w) == team.nodes)
    assert running.workload.attempt == 1

    for index in range(2):
        cluster.kubelet.finish(team.namespace, f"tune-w-{index}")
    cluster.patch(f"{team.jobs}/tune/status", {"status": {"state": {"phase": "Completed"}}})
    explained(client, team, "tune", FINISHED)
    cluster.delete(group)
    cluster.delete(f"{team.jobs}/tune")
    wait_until(lambda: not client.list(namespace=team.namespace))


def test_a_pod_group_ends_with_its_pods(cluster, client):
    team = Team(cluster, "plain", 2)
    team.gang("ring", team.nodes)
    explained(client, team, "podgroup/ring", ADMITTED, lambda w: nodes_of(w) == team.nodes)
    for index in range(2):
        cluster.kubelet.finish(team.namespace, f"ring-{index}")
    ended = explained(client, team, "ring", FINISHED).workload
    assert ended.outcome.result == pb.RESULT_SUCCEEDED


def test_a_gang_that_is_left_partly_bound_is_a_difference(cluster, client):
    team = Team(cluster, "partial", 1)
    team.gang("stuck", [team.nodes[0], ""])
    (found,) = wait_until(lambda: findings(client, team, differences.DIFFERENCE_KIND_UNPLACEABLE))
    assert (found.gpus, found.bound_gpus) == (8, 4)


def test_gangs_behind_a_third_partys_gate_could_not_run_until_it_is_lifted(cluster, client, capsys):
    team, gates = Team(cluster, "gated", 4), {"schedulingGates": [{"name": "example.com/hold"}]}
    team.job("podless", [task(replicas=1, template={"spec": pod_spec(**gates)})])
    team.job("nothing", [task(replicas=0)])
    team.group("held", 1)
    marks = {"annotations": {"scheduling.k8s.io/group-name": "held"}}
    team.pod("held-0", "", pod_spec(**gates), marks)
    for name in ("podless", "nothing", "held"):
        explained(client, team, name, WAITING)
    team.gang("free", [""], gated=True)  # By Volcano itself.
    kind = differences.DIFFERENCE_KIND_COULD_RUN
    (found,) = wait_until(lambda: findings(client, team, kind))
    assert "free" in found.name

    print_report(client.differences(namespace="gated"), "gated")
    for name in ("podless", "held", "free"):
        explanations.show(explained(client, team, name, WAITING))
    printed = capsys.readouterr().out
    assert " volcano:gated " in printed
    assert "would start it now" in printed
    assert "No single change" not in printed

    cluster.patch(f"{team.core}/pods/held-0", {"spec": {"schedulingGates": None}})
    wait_until(lambda: len(findings(client, team, kind)) == 2)


def test_an_elastic_job_runs_while_its_spare_pods_wait(cluster, client):
    team = Team(cluster, "spare", 1)
    team.job("wide", [task(replicas=3, minAvailable=1)], {"w": [*team.nodes, "", ""]}, "Running")
    explained(client, team, "wide", ADMITTED)
    wait_until(lambda: client.explain("wide", namespace="spare").situation == pb.SITUATION_RUNNING)


def test_a_deployment_is_found_by_its_pods(cluster, client):
    team = Team(cluster, "serving", 1)
    owner = {"apiVersion": "example.com/v1", "kind": "ReplicaSet", "name": "web-5d8f", "uid": "1"}
    marks = {
        "annotations": {"scheduling.k8s.io/group-name": "replicas"},
        "labels": {"pod-template-hash": "5d8f"},
        "ownerReferences": [owner | {"controller": True}],
    }
    team.group("replicas", 1)
    team.pod("web-5d8f-a", team.nodes[0], pod_spec(), marks)
    explained(client, team, "deployment/web", ADMITTED)


def test_an_impossible_namespace_is_refused(client):
    with pytest.raises(InvalidInputError, match="Nope/x"):
        client.differences(namespace="Nope/x")


def test_the_report_stands_still_and_says_so_while_pods_are_out_of_sight(cluster, early, capsys):
    Team(cluster, "blind", 2).inqueue_job("waits")
    impatient = sys.executable, "-c", _IMPATIENT
    with (
        Proxy(cluster) as proxy,
        up("--kubeconfig", proxy.kubeconfig, "--shadow", *ANY_PORTS, command=impatient) as shadow,
        Client(shadow.address) as client,
    ):

        def report():
            return client.differences(namespace="blind")

        wait_until(lambda: report().current)
        with proxy.injecting(lambda call: call.path.endswith("/pods") and Refusal(503)):
            proxy.cut("/pods")
            stale = wait_until(lambda: (latest := report()).stale_reason and latest)
            proxy.calls.clear()
            wait_until(lambda: any(call.path.endswith("/pods") for call in proxy.calls))
            assert report() == stale
        print_report(stale, "blind")
        assert "can't follow the cluster's pods" in capsys.readouterr().err
        wait_until(lambda: not report().stale_reason)
        assert report().view_time != stale.view_time
