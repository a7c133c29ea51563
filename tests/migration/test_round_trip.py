"""Shadow, takeover and uninstall by the real commands, on a cluster that both peers have filled.

The peers are stand-ins: their installations and records are written here, and nothing acts on them.
"""

import json

from gangyard.manifests import KINDS
from tests.admission.kubernetes import support
from tests.admission.kubernetes.pod_support import PodTeam
from tests.admission.kubernetes.support import GPU, KUEUE, shown
from tests.migration import installations
from tests.migration.kueue_records import ADMISSION, KueueRecords
from tests.migration.volcano_records import GATE, VolcanoRecords, add_queue
from tests.shadow.support import add_reader, shadow
from tests.support.cluster_objects import CRD_PATH
from tests.support.operators import is_running
from tests.support.processes import gangyard
from tests.support.waiting import wait_until

PEERS_NAMESPACES = ("kueue-system", "volcano-system")
CONVERTED = [f"{each}.kueue.x-k8s.io" for each in ("clusterqueues", "localqueues", "workloads")]
STORED = (
    *("ClusterQueue", "LocalQueue", "ResourceFlavor", "Workload", "Job"),
    *("Queue", "VolcanoJob", "PodGroup"),
)


def fill(cluster):
    """Every node is full, so that what waits must go on waiting."""
    installations.add_kueue_crds(cluster)
    installations.add_volcano_crds(cluster)
    team = PodTeam(cluster, "kueue-team").set_up(gpus=16, nodes=4, active=False)
    of_kueue = KueueRecords(team)
    of_kueue.job("train", team.nodes[:2], tas=True)
    of_kueue.pod("notebook", team.nodes[2:3])
    of_kueue.group("pair", team.nodes[3:] * 2)
    of_kueue.job("waiting", pods=2)
    of_kueue.group("gated")

    cluster.add_namespace("volcano-team")
    add_queue(cluster, "default")
    for node in (nodes := ["v0", "v1", "v2"]):
        cluster.add_node(node, {GPU: "4"})
    of_volcano = VolcanoRecords(cluster, "volcano-team")
    of_volcano.running_job("train", nodes[:2], plugins={"svc": [], "ssh": []})
    of_volcano.gang("solo", nodes[2:])
    of_volcano.pending_job("waiting")
    of_volcano.gang("gated", ["", ""], gated=True)
    wait_until(lambda: len(running(cluster)) == 8)
    return team


def work(cluster):
    pods = cluster.list("/api/v1/pods")
    return [pod for pod in pods if pod["metadata"]["namespace"] not in PEERS_NAMESPACES]


def running(cluster):
    pods = filter(is_running, work(cluster))
    return {pod["metadata"]["uid"]: pod["spec"]["nodeName"] for pod in pods}


def gates(cluster):
    pods = (pod for pod in work(cluster) if not is_running(pod))
    return {pod["metadata"]["name"] + pod["metadata"]["uid"]: _gates_of(pod) for pod in pods}


def _gates_of(pod):
    return {gate["name"] for gate in pod["spec"].get("schedulingGates", ())}


def objects(cluster):
    paths = [f"/apis/{KINDS[kind].api_version}/{KINDS[kind].plural}" for kind in STORED]
    paths += [f"/api/v1/{plural}" for plural in ("services", "secrets", "configmaps")]
    every = [each["metadata"] for path in (*paths, CRD_PATH) for each in cluster.list(path)]
    return {(m["name"], m["uid"]) for m in every if "deletionTimestamp" not in m}


def installation(cluster, paths):
    """What decides how the peers work: webhooks, replicas, APIServices and conversion."""
    found = {path: cluster.get(path) for path in paths}
    parts = {path: body.get("spec") or body.get("webhooks") for path, body in found.items()}
    crds = (each for each in cluster.list(CRD_PATH) if each["metadata"]["name"] in CONVERTED)
    return parts | {each["metadata"]["name"]: each["spec"] for each in crds}


def states(cli, server):
    listed = cli("get", "workloads", "-A", "--server", server.address, "--no-headers").out
    return sorted((line.split()[0], line.split()[3]) for line in listed.splitlines())


def test_the_same_pods_run_at_the_end_and_nothing_is_lost(cluster, cli):
    team = fill(cluster)
    paths = installations.install_volcano(cluster) + installations.install_kueue(cluster)
    pods, held, stored = running(cluster), gates(cluster), objects(cluster)
    installed, admin = installation(cluster, paths), ("--kubeconfig", cluster.kubeconfig)
    assert [*held.values()].count({GATE}) == 2
    assert sum(ADMISSION["name"] in each for each in held.values()) == 2
    expected = [
        *[("kueue-team", "Admitted")] * 3,
        *[("kueue-team", "Waiting")] * 2,
        *[("volcano-team", "Admitted")] * 2,
        *[("volcano-team", "Waiting")] * 2,
    ]

    reader = add_reader(cluster, "trial")
    with shadow(reader) as server:
        wait_until(lambda: states(cli, server) == expected)
        why = cli("explain", "job/waiting", "-n", team.name, "--server", server.address)
        assert f"Needs 8 {GPU}" in why.out
    preflight = gangyard("preflight", "--kubeconfig", reader.kubeconfig, "-o", "json")
    assert preflight.returncode == 0, preflight.stdout
    assert json.loads(preflight.stdout)["changes"]
    assert installation(cluster, paths) == installed

    done = gangyard("takeover", *admin, "--yes")
    assert done.returncode == 0, done.stderr
    with support.start(cluster, own={"auditInterval": "1s"}) as server:
        wait_until(lambda: states(cli, server) == expected)
        assert team.create(team.job("newcomer"))["spec"]["suspend"]
        team.waits(team.workload_of("newcomer"))
        assert running(cluster) == pods
        assert server.stop() == 0
        assert "Traceback" not in server.log

    done = gangyard("uninstall", *admin, "--yes")
    assert done.returncode == 0, done.stderr
    assert running(cluster) == pods
    assert gates(cluster) == held
    assert objects(cluster) >= stored
    assert installation(cluster, paths) == installed
    assert not any(shown(each, "Evicted") for each in cluster.list(f"{KUEUE}/workloads"))
    for stage in ("mutating", "validating"):
        hooks = f"/apis/admissionregistration.k8s.io/v1/{stage}webhookconfigurations"
        assert cluster.find(f"{hooks}/gangyard") is None
    finalizers = [name for pod in work(cluster) for name in pod["metadata"].get("finalizers", ())]
    assert not any(name.startswith("gangyard.dev/") for name in finalizers)
