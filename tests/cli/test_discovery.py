"""Ways to a real API server: a kubeconfig, and `--in-cluster`. The tests write the Lease."""

import asyncio
import base64
import json
import os
import socket
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import yaml
from kubernetes.aio.config import incluster_config

from gangyard.kube.advert import ADMISSION_LEASE, advertise
from gangyard.kube.client import api_path, connect
from gangyard.kube.kubeconfig import InCluster
from gangyard.runtime.tls import Identity, TlsFolder
from gangyard_cli import addresses
from gangyard_cli.certificates.session import in_namespace
from gangyard_cli.reaching import connection
from gangyard_cli.reaching.discovery import Cluster
from tests.support.certificates import make, wish
from tests.support.cluster import tool
from tests.support.port_forwards import PortForwards
from tests.support.processes import ANY_PORT, EXAMPLES, Server, free_addresses, gangyard, up
from tests.support.waiting import wait_until
from tests.tls.support import serving

PLUGIN = {"program": "kubectl-gangyard"}
POD = "gangyard-system/gangyard-0"
QUEUES = ("get", "lq", "-o", "name")
GPUS = "localqueue.kueue.x-k8s.io/gpus\n"


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with up("-f", EXAMPLES / "cluster", "--data-dir", tmp_path_factory.mktemp("data")) as server:
        yield server.address


@pytest.fixture(scope="module")
def kubelet(cluster):
    cluster.add_namespace("gangyard-system")
    spec = {"nodeName": "host", "containers": [{"name": "main", "image": "none"}]}
    with PortForwards(cluster, "host") as forwards:
        pod = {"metadata": {"name": "gangyard-0"}, "spec": spec}
        cluster.create(api_path("v1", "pods", "gangyard-system"), pod)
        yield forwards


@pytest.fixture
def kubeconfig(cluster, tmp_path):
    """Its current context is in the namespace research, and `plain` names none."""
    config = json.loads(cluster.kubeconfig.read_text())
    plain = config["contexts"][0]["context"]
    config["contexts"] = [
        {"name": "test", "context": plain | {"namespace": "research"}},
        {"name": "plain", "context": plain},
    ]
    (tmp_path / "config").write_text(json.dumps(config))
    return tmp_path / "config"


@pytest.fixture
def cli(cli, kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    for name, nowhere in zip(("ADMISSION", "TOPOLOGY"), free_addresses(2), strict=True):
        monkeypatch.setattr(addresses, name, nowhere)
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0.1)
    return cli


@pytest.fixture(autouse=True)
def hold(cluster, address):
    def write(address=address, pod="", host=None, age=0, ca=""):
        renewed = (datetime.now(UTC) - timedelta(seconds=age)).strftime("%FT%T.%fZ")
        holder = f"{host or socket.gethostname()}_1_abcd"
        annotations = advertise(address, in_pod=False) | {"gangyard.dev/pod": pod}
        annotations["gangyard.dev/ca"] = ca
        lease = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": "gangyard-admission", "annotations": annotations},
            "spec": {"holderIdentity": holder, "renewTime": renewed, "leaseDurationSeconds": 300},
        }
        cluster.apply(ADMISSION_LEASE, lease, "test")

    write()
    return write


def test_the_order_of_flags_environment_and_kubeconfig(cli, address, monkeypatch, kubeconfig):
    """Only a route through the kubeconfig is in the namespace research."""
    assert cli(*QUEUES, **PLUGIN) == (0, GPUS, "")
    assert cli(*QUEUES, "--context", "plain", **PLUGIN) == (0, "", "")
    monkeypatch.setenv("GANGYARD_SERVER", address)
    assert cli(*QUEUES, **PLUGIN) == (0, "", "")
    assert cli("--context", "test", *QUEUES) == (0, GPUS, "")
    assert cli(*QUEUES, "--kubeconfig", kubeconfig) == (0, GPUS, "")
    assert cli(*QUEUES, "--kubeconfig", kubeconfig, "--server", address) == (0, "", "")
    assert "no context 'prod'; it has test, plain" in cli(*QUEUES, "--context", "prod").err


def test_a_list_of_kubeconfigs_is_merged_as_kubectl_merges_it(cli, kubeconfig, monkeypatch):
    empty, first = kubeconfig.with_name("empty"), kubeconfig.with_name("first")
    empty.touch()
    first.write_text("{apiVersion: v1, kind: Config, current-context: plain}")
    for files, context in (([empty, first, kubeconfig], "plain"), ([kubeconfig, first], "test")):
        listed = os.pathsep.join(map(str, [kubeconfig.with_name("missing"), *files]))
        monkeypatch.setenv("KUBECONFIG", listed)
        kubectl = gangyard(
            "config", "current-context", command=[tool("kubectl")], env={"KUBECONFIG": listed}
        )
        assert kubectl.stdout.strip() == context
        assert cli(*QUEUES, **PLUGIN) == (0, GPUS * (context == "test"), "")
    assert cli("__complete", "get", "--context", "").out.split() == ["test", "plain", ":4"]


def test_without_a_local_server_it_reads_from_the_cluster_and_changes_nothing(cli, tmp_path):
    code, out, err = cli(*QUEUES)
    assert (code, out) == (0, GPUS)
    assert "reading from the cluster of context 'test'" in err
    job = ("submit", "job", "-q", "gpus")
    assert "research/job would start" in cli(*job, "--dry-run").out
    apply = ("apply", "-f", EXAMPLES / "jobs")
    for change in (job, apply, ("cancel", "job"), ("finish", "job"), ("delete", "lq", "gpus")):
        code, out, err = cli(*change)
        assert (code, out, err.endswith("add --context test\n")) == (1, "", True)
    assert cli("get", "workloads", "-A", "-o", "name").out == ""


@pytest.fixture
def patient(cli, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 10)


def test_a_local_server_comes_before_the_cluster(cli, address, monkeypatch):
    monkeypatch.setattr(addresses, "ADMISSION", address)
    assert cli(*QUEUES) == (0, "", "")


def test_manifests_without_a_namespace_take_the_contexts(cli, tmp_path):
    job = yaml.safe_load((EXAMPLES / "jobs/pretrain.yaml").read_text())
    del job["metadata"]["namespace"]
    (tmp_path / "job.yaml").write_text(yaml.dump(job))
    applied = cli("apply", "-f", tmp_path / "job.yaml", **PLUGIN)
    assert applied.out == "Job research/pretrain created\n"
    assert cli("delete", "workload", "pretrain", **PLUGIN).code == 0


def test_a_local_server_that_opens_its_port_during_the_look_at_the_cluster_wins(
    cli, address, monkeypatch
):
    read = Cluster.advert

    def read_while_it_starts(*arguments):
        monkeypatch.setattr(addresses, "ADMISSION", address)
        return read(*arguments)

    monkeypatch.setattr(Cluster, "advert", read_while_it_starts)
    assert cli(*QUEUES) == (0, "", "")


@pytest.mark.parametrize(
    ("lease", "message"),
    [
        ({"age": 7200, "host": "desk"}, "a process on desk last renewed the Lease"),
        ({"age": 7200, "pod": POD}, f"the pod {POD} last renewed"),
        ({"host": "my_desk"}, "runs on the machine my_desk, and listens only on its loopback"),
        ({"address": ""}, "gives no address: give --server"),
        ({"address": "unix:/x"}, "is not HOST:PORT"),
        ({"pod": "default/gone"}, 'pod default/gone: pods "gone" not found'),
    ],
)
def test_a_lease_that_leads_nowhere_is_explained(cli, hold, lease, message):
    hold(**lease)
    code, out, err = cli(*QUEUES, **PLUGIN)
    assert (code, out, message in err) == (1, "", True), err


def test_without_a_lease(cli, cluster):
    cluster.delete(ADMISSION_LEASE)
    assert "no Gangyard runs for the cluster of context 'test'" in cli(*QUEUES, **PLUGIN).err
    assert cli(*QUEUES).err.startswith(f"error: Gangyard at {addresses.ADMISSION} is unavailable")
    assert cli("__complete", "explain", "", **PLUGIN) == (0, ":4\n", "")


def test_a_wrong_clock_does_not_hide_a_live_holder(cli, patient, hold, monkeypatch):
    hold(age=7200)
    monkeypatch.setattr("gangyard_cli.terminal.note_waiting", lambda _: hold(age=7000))
    assert cli(*QUEUES, **PLUGIN) == (0, GPUS, "")


def test_a_wildcard_address_stands_for_the_holders_machine(cli, hold, address):
    hold(address.replace("127.0.0.1", "0.0.0.0"))
    assert cli(*QUEUES, **PLUGIN) == (0, GPUS, "")


def test_a_pod_names_itself(tmp_path, monkeypatch):
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    for name in ("POD_NAME", "POD_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "namespace").write_text("ops")
    assert advertise("a:1", True)["gangyard.dev/pod"] == f"ops/{socket.gethostname()}"
    monkeypatch.setenv("POD_NAME", "gangyard-0")
    assert advertise("a:1", True)["gangyard.dev/pod"] == "ops/gangyard-0"


def test_the_documented_roles_are_needed_and_enough(
    cli, patient, cluster, hold, kubelet, kubeconfig
):
    hold(pod=POD, host="gangyard-0")
    cluster.create(ACCOUNTS, {"metadata": {"name": "user"}})
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] = {
        "token": cluster.create(f"{ACCOUNTS}/user/token", {})["status"]["token"]
    }
    kubeconfig.write_text(json.dumps(config))
    page = (EXAMPLES.parent / "docs/cli.md").read_text()
    roles = [line.split()[1:] for line in page.splitlines() if line.startswith("kubectl create ")]
    refusals = ("can't read the Lease", 'cannot get resource "pods/portforward"')
    for role, refusal in zip(roles, refusals, strict=True):
        wait_until(lambda refusal=refusal: refusal in cli(*QUEUES, **PLUGIN).err)
        cluster.kubectl(*role)
        name, where = role[2], role[3:5]
        subject = "--serviceaccount=default:user"
        cluster.kubectl("create", "rolebinding", name, *where, f"--role={name}", subject)
    wait_until(lambda: cli(*QUEUES, **PLUGIN) == (0, GPUS, ""))
    assert kubelet.pods[-1] == POD
    assert cli("topology", **PLUGIN).out.startswith("Cluster: 8/8 nodes")
    assert "research" in cli("export", **PLUGIN).out


def test_a_pod_that_does_not_listen(cli, hold, kubelet, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 1)
    hold(*free_addresses(1), pod=POD)
    assert "pod failed: port " in cli(*QUEUES, **PLUGIN).err


def test_kubectl_runs_the_plugin_and_a_watch_outlives_its_port_forward(
    cli, patient, hold, kubelet, kubeconfig, address
):
    hold(pod=POD)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    kubectl = {"command": [tool("kubectl")], "env": {"PATH": path, "KUBECONFIG": str(kubeconfig)}}
    usage = gangyard("gangyard", "get", "--help", **kubectl).stdout
    assert usage.startswith("Usage: kubectl gangyard get ")
    assert "    kubectl gangyard get cq\n" in usage
    completed = gangyard("__complete", "gangyard", "get", "--context", "p", **kubectl)
    assert completed.stdout.split() == ["plain", ":4"]
    assert cli("__complete", "get", "lq", "", **PLUGIN).out.split() == ["gpus", ":4"]

    queue = ("-n", "research", "-q", "gpus", "--server", address)
    cli("submit", "before", *queue)
    with Server("gangyard", "get", "workloads", "-w", **kubectl) as watch:
        wait_until(lambda: "before" in watch.output)
        kubelet.cut()
        cli("submit", "after", *queue)
        wait_until(lambda: "after" in watch.output, seconds=90)
        assert (watch.output.count("before"), watch.log) == (1, "")
    cli("delete", "workloads", "before", "after", *queue[:2], *queue[4:])


@pytest.mark.parametrize("pod", ["", POD])
def test_a_kubeconfig_gives_the_ca_and_the_token(
    cli, patient, hold, kubelet, kubeconfig, tmp_path, pod
):
    config, certs, seen = json.loads(kubeconfig.read_text()), make(tmp_path / "certs"), []
    token, version = config["users"][0]["user"]["token"], "client.authentication.k8s.io/v1"
    answer = json.dumps(
        {"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}}
    )
    config["users"][0]["user"] = {
        "exec": {"apiVersion": version, "command": "echo", "args": [answer]}
    }
    kubeconfig.write_text(json.dumps(config))
    ca = (certs / "ca.crt").read_text()
    with serving(TlsFolder(certs / "admission", Identity.ADMISSION), seen=seen) as address:
        hold(address, pod=pod, ca=ca)
        assert cli(*QUEUES, **PLUGIN).err == "error: no valid token\n"
    assert (seen[0], seen[-1]) == (None, f"Bearer {token}")  # The first is the health check.
    seen.clear()
    with serving(TlsFolder(certs / "dashboard", Identity.DASHBOARD), seen=seen) as address:
        hold(address, pod=pod, ca=ca)
        assert "not for admission.gangyard.internal" in cli(*QUEUES, **PLUGIN).err
    assert not seen


def test_certificates_in_secrets_survive_runs_at_the_same_time(cli, cluster):
    cluster.add_namespace("certs")
    secrets = api_path("v1", "secrets", "certs")

    async def race():
        wanted = wish(namespace="certs")
        runs = (
            in_namespace(cluster.kubeconfig, None, "certs", "gangyard", wanted) for _ in range(3)
        )
        await asyncio.gather(*runs)

    asyncio.run(race())
    before = cluster.list(secrets)
    assert cli("certificates", "-n", "certs").out.count("unchanged") == 5
    assert cluster.list(secrets) == before
    assert "is being rotated" in cli("certificates", "-n", "certs", "--rotate-ca").out
    bundle = cluster.get(api_path("v1", "configmaps", "certs", "gangyard-ca"))["data"]["ca.crt"]
    assert bundle.count("BEGIN CERTIFICATE") == 2
    for identity in Identity:
        secret = cluster.get(f"{secrets}/gangyard-{identity}-tls")
        assert sorted(secret["data"]) == ["ca.crt", "tls.crt", "tls.key"]
        assert base64.b64decode(secret["data"]["ca.crt"]).decode() == bundle
    assert 'namespaces "none" not found' in cli("certificates", "-n", "none").err


# `--in-cluster`. Only the folder of the token differs from a pod's.

ACCOUNTS = api_path("v1", "serviceaccounts", "default")
IN_A_POD = """
import runpy
from kubernetes.aio.config import incluster_config as loader
loader.SERVICE_TOKEN_FILENAME, loader.SERVICE_CERT_FILENAME = "token", "ca.crt"
runpy.run_module("gangyard_cli", run_name="__main__")
"""


def mount(cluster, folder, account):
    """Writes what the kubelet would, and returns the pod's environment."""
    cluster.create(ACCOUNTS, {"metadata": {"name": account}})
    token = cluster.create(f"{ACCOUNTS}/{account}/token", {})["status"]["token"]
    server = json.loads(cluster.kubeconfig.read_text())["clusters"][0]["cluster"]
    (folder / "token").write_text(token)
    (folder / "ca.crt").write_bytes(base64.b64decode(server["certificate-authority-data"]))
    url = urlsplit(server["server"])
    return {"KUBERNETES_SERVICE_HOST": url.hostname, "KUBERNETES_SERVICE_PORT": str(url.port)}


def test_topology_runs_under_a_service_account(cluster, tmp_path):
    env = mount(cluster, tmp_path, "topology")
    cluster.kubectl(
        "create",
        "clusterrolebinding",
        "topology",
        "--clusterrole=cluster-admin",
        "--serviceaccount=default:topology",
    )
    cluster.add_node("gpu-1", {})
    flags = ("serve", "topology", "--in-cluster", "--listen", ANY_PORT)
    with Server(*flags, command=(sys.executable, "-c", IN_A_POD), env=env, cwd=tmp_path) as server:
        assert "gpu-1" in gangyard("topology", "--nodes", "--server", server.address).stdout


async def test_a_replaced_token_is_used(cluster, tmp_path, monkeypatch):
    for name, value in mount(cluster, tmp_path, "first").items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))

    class Later(datetime):
        @classmethod
        def now(cls):
            return datetime(9000, 1, 1)

    async def user(kube):
        reply = await kube.call(
            "POST", api_path("authentication.k8s.io/v1", "selfsubjectreviews"), {}
        )
        return json.loads(reply)["status"]["userInfo"]["username"]

    async with connect(InCluster(), qps=0) as kube:
        assert await user(kube) == "system:serviceaccount:default:first"
        mount(cluster, tmp_path, "second")
        monkeypatch.setattr(incluster_config, "datetime", SimpleNamespace(datetime=Later))
        assert await user(kube) == "system:serviceaccount:default:second"
