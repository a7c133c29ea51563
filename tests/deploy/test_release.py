"""One release on a real API server, from `helm install` to `helm uninstall`, in this order."""

import json
import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from gangyard.client import Client, PermissionDeniedError, UnauthenticatedError
from gangyard.kube.client import ApiError, api_path
from gangyard.manifests.kinds import V1BETA1, V1BETA2
from tests.deploy.helm import CHART, IMAGE, NAMESPACE, helm
from tests.deploy.machine import Machine, path
from tests.support.cluster import Cluster
from tests.support.cluster_objects import collection_of, create, job, kueue, path_of
from tests.support.processes import gangyard
from tests.support.waiting import wait_until

pytestmark = pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")

# On loopback, and apart from any other run's.
NETWORK = f"127.{1 + secrets.randbelow(250)}"
GPU = "nvidia.com/gpu"
RBAC = "rbac.authorization.k8s.io"
USERS = {"ann": "red", "bob": "blue", "root": "default"}
SERVICES = ("topology", "placement", "admission")
WEBHOOKS = [
    api_path("admissionregistration.k8s.io/v1", f"{kind}webhookconfigurations")
    for kind in ("mutating", "validating")
]
VALUES = IMAGE | {
    "config": {"kueue": {"manageJobsWithoutQueueName": True}},
    "rbac": {"callers": [{"kind": "Group", "name": "system:serviceaccounts"}]},
    "placement": {"replicas": 1},
    "topology": {"replicas": 1},
}


def account(component):
    return f"system:serviceaccount:{NAMESPACE}:gangyard-{component}"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    rules = [{"level": "Metadata", "userGroups": [f"system:serviceaccounts:{NAMESPACE}"]}]
    policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}
    (folder / "audit.json").write_text(json.dumps(policy | {"omitStages": ["RequestReceived"]}))
    with Cluster(
        folder,
        service_cluster_ip_range=f"{NETWORK}.0.0/24",
        audit_policy_file=folder / "audit.json",
        audit_log_path=folder / "audit.log",
        enable_admission_plugins="OwnerReferencesPermissionEnforcement",
    ) as running:
        running.add_namespace(NAMESPACE, {"pod-security.kubernetes.io/enforce": "restricted"})
        yield running


class Release:
    def __init__(self, cluster, machine):
        self.cluster, self.machine = cluster, machine

    def helm(self, verb, values=None):
        """Runs the hooks' pods meanwhile."""
        # The API server checks the same, without the seconds that its whole schema takes.
        chart = () if values is None else (CHART, "--disable-openapi-validation")
        arguments = (verb, "gangyard", *chart, "--kubeconfig", self.cluster.kubeconfig)
        with ThreadPoolExecutor() as pool:
            running = pool.submit(helm, *arguments, values=values)
            wait_until(lambda: not self.machine.run_jobs() and running.done(), seconds=150)
        assert running.result().returncode == 0, running.result().stderr
        return running.result().stdout

    def start(self, component):
        selector = f"app.kubernetes.io/component={component}"
        return self.machine.start(wait_until(lambda: self.machine.unbound(selector))[0])

    def token(self, user):
        request = api_path("v1", "serviceaccounts", USERS[user], user, "token")
        return self.cluster.create(request, {})["status"]["token"]

    def call_as(self, token, method, target, body=None, content_type="application/json"):
        server = json.loads(self.cluster.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        pool = urllib3.PoolManager(ca_certs=str(self.cluster.folder / "server.crt"))
        headers = {"Authorization": f"Bearer {token}", "Content-Type": content_type}
        return pool.request(method, server + target, json=body, headers=headers)

    def address(self, component, port="grpc"):
        return self.machine.reach(f"gangyard-{component}", port)

    def authority(self):
        file = self.cluster.folder / "gangyard-ca.crt"
        file.write_text(self.cluster.get(path("configmaps", "gangyard-ca"))["data"]["ca.crt"])
        return file

    def client(self, user, component="admission"):
        token = user and self.token(user)
        return Client(self.address(component), ca=self.authority(), token=token)

    def kubectl_gangyard(self, user, *arguments):
        config = json.loads(self.cluster.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": self.token(user)}
        (file := self.cluster.folder / user).write_text(json.dumps(config))
        return gangyard(*arguments, "--kubeconfig", file)

    def may(self, user, verb, resource, namespace="", name=""):
        """`resource` is as in "jobs.batch/status"."""
        whole, _, subresource = resource.partition("/")
        plural, _, group = whole.partition(".")
        attributes = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        attributes |= {"namespace": namespace, "name": name}
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        reviews = api_path("authorization.k8s.io/v1", "subjectaccessreviews")
        return self.cluster.create(reviews, review)["status"]["allowed"]

    def audited(self):
        lines = (self.cluster.folder / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in lines]

    def forbidden(self):
        return {
            (each["user"]["username"], each["verb"], each["requestURI"])
            for each in self.audited()
            if each["responseStatus"].get("code") == 403 and "urllib3" not in each["userAgent"]
        }


def bind(cluster, user, role, namespace=""):
    kind = "rolebindings" if namespace else "clusterrolebindings"
    cluster.create(api_path("v1", "serviceaccounts", USERS[user]), {"metadata": {"name": user}})
    binding = {
        "metadata": {"name": user},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": user, "namespace": USERS[user]}],
    }
    cluster.create(api_path(f"{RBAC}/v1", kind, namespace), binding)


@pytest.fixture(scope="module")
def release(cluster):
    for index in range(2):
        cluster.add_node(f"gpu-{index}", {GPU: "8"}, {"rack": f"r{index}"})
    with Machine(cluster, f"{NETWORK}.1") as machine:
        release = Release(cluster, machine)
        release.notes = release.helm("install", VALUES)
        release.services = [release.start(component) for component in SERVICES]
        assert release.services[-1].address
        release.standby, release.dashboard = map(release.start, ("admission", "dashboard"))
        for user in ("ann", "bob"):
            cluster.add_namespace(USERS[user])
            bind(cluster, user, "gangyard-tenant", USERS[user])
        bind(cluster, "root", "gangyard-admin")
        wait_until(lambda: release.standby.passes("readinessProbe"), seconds=90)
        yield release


def gang(name, namespace, priority=None):
    labels = {"kueue.x-k8s.io/queue-name": "main"}
    labels |= {"kueue.x-k8s.io/priority-class": priority} if priority else {}
    container = {"name": "main", "image": "train", "resources": {"limits": {GPU: "8"}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    return job(name, labels, namespace, parallelism=2, completions=2, template=template)


def nodes_of(cluster, namespace):
    pods = cluster.list(api_path("v1", "pods", namespace))
    return sorted(pod["spec"].get("nodeName", "") for pod in pods)


def test_every_probe_passes(release):
    for container in (*release.services, release.standby, release.dashboard):
        probes = [field for field in container.spec if field.endswith("Probe")]
        assert {"readinessProbe", "livenessProbe"} <= set(probes)
        for probe in probes:
            wait_until(lambda: container.passes(probe), seconds=90)  # noqa: B023


def test_a_tenant_runs_a_job_and_is_preempted(release, cluster):
    quota = {"name": "any", "resources": [{"name": GPU, "nominalQuota": 16}]}
    policy = [
        kueue("ResourceFlavor", "any"),
        kueue("Topology", "racks", levels=[{"nodeLabel": "rack"}]),
        kueue(
            "ClusterQueue",
            "all",
            namespaceSelector={},
            preemption={"withinClusterQueue": "LowerPriority"},
            resourceGroups=[{"coveredResources": [GPU], "flavors": [quota]}],
        ),
        {"apiVersion": V1BETA2, "kind": "WorkloadPriorityClass", "value": 9}
        | {"metadata": {"name": "high"}},
        *(
            kueue("LocalQueue", "main", clusterQueue="all")
            | {"metadata": {"name": "main", "namespace": team}}
            for team in ("red", "blue")
        ),
    ]

    def submit(user, body):
        reply = release.call_as(release.token(user), "POST", collection_of(body), body)
        assert reply.status == 201, reply.data

    for body in policy:
        submit("root", body)
    submit("ann", first := gang("first", "red"))
    wait_until(lambda: nodes_of(cluster, "red") == ["gpu-0", "gpu-1"])

    submit("bob", gang("urgent", "blue", "high"))
    wait_until(lambda: nodes_of(cluster, "blue") == ["gpu-0", "gpu-1"])
    assert cluster.get(path_of(first))["spec"]["suspend"]
    assert cluster.list(api_path(V1BETA1, "workloads", "red"))  # Through the conversion webhook.


def test_a_tenant_is_refused_anothers_work(release):
    own = release.kubectl_gangyard("ann", "explain", "first", "-n", "red")
    assert own.returncode == 0, own.stderr
    assert "urgent" not in own.stdout
    with release.client("ann") as client, pytest.raises(PermissionDeniedError):
        client.cancel("urgent", namespace="blue")
    with release.client(None) as client, pytest.raises(UnauthenticatedError):
        client.cancel("urgent", namespace="blue")
    theirs = path_of(gang("urgent", "blue"))
    assert release.call_as(release.token("ann"), "DELETE", theirs).status == 403


def test_an_admin_holds_a_queue_and_closes_a_rack(release, cluster):
    with release.client("root") as client:
        client.hold_queue("all")
        client.close_supernode("r1")
    assert (
        cluster.get(api_path(V1BETA2, "clusterqueues", name="all"))["spec"]["stopPolicy"] == "Hold"
    )
    wait_until(lambda: cluster.get("/api/v1/nodes/gpu-1")["spec"].get("unschedulable"))
    with release.client("root") as client:
        client.open_supernode("r1")
    wait_until(lambda: not cluster.get("/api/v1/nodes/gpu-1")["spec"].get("unschedulable"))


def test_the_dashboard_follows_its_viewers_rights(release):
    pool = urllib3.PoolManager(
        ca_certs=str(release.authority()), server_hostname=f"gangyard-dashboard.{NAMESPACE}.svc"
    )
    url = f"https://{release.address('dashboard', 'https')}/api/overview"
    assert pool.request("GET", url).status == 401
    reply = pool.request("GET", url, headers={"Authorization": f"Bearer {release.token('root')}"})
    assert reply.status == 200, reply.data
    assert b"first" in reply.data


CRDS = "customresourcedefinitions.apiextensions.k8s.io"
HOOKS = "mutatingwebhookconfigurations.admissionregistration.k8s.io"
LEASES = "leases.coordination.k8s.io"
NOBODY_MAY = [
    ("create", CRDS),
    ("delete", CRDS, "", "workloads.kueue.x-k8s.io"),
    ("update", CRDS, "", "rayjobs.ray.io"),
    ("create", HOOKS),
    ("update", HOOKS, "", "another"),
    ("get", "secrets", NAMESPACE, "gangyard-ca"),
    ("get", "configmaps", "red", "settings"),
    ("update", LEASES, "kube-system", "kube-scheduler"),
    ("create", f"clusterrolebindings.{RBAC}"),
    ("delete", "namespaces", "", "red"),
    ("create", "pods/exec", "red"),
]
BIND, CORDON = ("create", "pods/binding", "red"), ("patch", "nodes")
GRANT = ("patch", "workloads.kueue.x-k8s.io/status", "red")
DENIED = {
    account("admission"): [BIND, CORDON, ("update", LEASES, "kube-system", "gangyard-placement")],
    account("placement"): [GRANT, CORDON, ("create", "pods", "red")],
    account("topology"): [GRANT, BIND, ("list", "pods")],
    account("dashboard"): [GRANT, BIND, CORDON, ("list", "workloads.kueue.x-k8s.io")],
    "system:serviceaccount:red:ann": [
        *(GRANT, BIND, CORDON),
        ("patch", "workloads.kueue.x-k8s.io", "red"),
        ("create", "localqueues.kueue.x-k8s.io", "red"),
        ("create", "commands.bus.volcano.sh", "red"),
        ("list", "workloads.kueue.x-k8s.io", "blue"),
    ],
}


def test_rights_that_are_not_needed_are_denied(release):
    assert release.may(account("placement"), *BIND)
    assert release.may(account("admission"), *GRANT)
    assert release.may(account("topology"), *CORDON)
    for user, rights in DENIED.items():
        assert [each for each in NOBODY_MAY + rights if release.may(user, *each)] == [], user
    assert not release.may(account("crds"), "create", CRDS)  # It went with the hook.


def test_the_guard_keeps_admission_out_of_system_namespaces(release, cluster):
    token = cluster.create(path("serviceaccounts", "gangyard-admission", "token"), {})

    def refusal(target, body):
        reply = release.call_as(token["status"]["token"], "POST", f"{target}?dryRun=All", body)
        return "" if reply.status == 201 else reply.json()["message"]

    maps = api_path("v1", "configmaps", "kube-system")
    assert not refusal(maps, {"metadata": {"name": "gangyard-ledger-x"}})
    assert "rbac.guard" in refusal(maps, {"metadata": {"name": "coredns"}})
    for namespace in ("kube-system", NAMESPACE):
        body = job("gangyard-x", {}, namespace)
        assert "rbac.guard" in refusal(collection_of(body), body)
    for namespace in ("kube-system", NAMESPACE, "red"):
        target = f"/api/v1/namespaces/{namespace}?dryRun=All"
        change = {"metadata": {"labels": {"team": "any"}}}, "application/merge-patch+json"
        reply = release.call_as(token["status"]["token"], "PATCH", target, *change)
        assert (reply.status == 200) == (namespace == "red") == (b"rbac.guard" not in reply.data)


def test_no_service_was_forbidden(release, cluster):
    for container in (release.standby, release.dashboard, *reversed(release.services)):
        assert container.stop() == 0
        assert "Traceback" not in container.log
    callers = {each["user"]["username"] for each in release.audited()}
    assert callers == set(map(account, (*SERVICES, "crds", "first-certificates")))
    assert release.forbidden() == set()


def test_an_upgrade_and_the_cron_job_work_while_gangyard_is_down(release, cluster):
    def templates():
        deployments = cluster.list(api_path("apps/v1", "deployments", NAMESPACE))
        return {each["metadata"]["name"]: each["spec"]["template"] for each in deployments}

    with pytest.raises(ApiError, match="failed calling webhook"):
        create(cluster, job("unlabelled", {}, "red"))
    before, webhooks = templates(), [cluster.get(f"{each}/gangyard") for each in WEBHOOKS]

    config = VALUES["config"] | {"gangyard": {"repairTimeout": "5m"}}
    release.helm("upgrade", VALUES | {"config": config})
    assert [name for name, now in templates().items() if now != before[name]] == [
        "gangyard-admission"
    ]
    [new] = wait_until(lambda: release.machine.unbound("app.kubernetes.io/component=admission"))
    assert new["spec"]["schedulerName"] == "default-scheduler"
    assert "schedulingGates" not in new["spec"]
    for each, earlier in zip(WEBHOOKS, webhooks, strict=True):
        assert cluster.get(f"{each}/gangyard")["webhooks"] == earlier["webhooks"]

    cluster.delete(path("secrets", "gangyard-topology-tls"))
    cron_job = cluster.get(api_path("batch/v1", "cronjobs", NAMESPACE, "gangyard-certificates"))
    create(
        cluster, job("renewal", {}, NAMESPACE) | {"spec": cron_job["spec"]["jobTemplate"]["spec"]}
    )
    wait_until(release.machine.run_jobs)
    assert cluster.find(path("secrets", "gangyard-topology-tls"))
    assert release.forbidden() == set()


def test_uninstalling_removes_the_webhooks_and_keeps_the_work(release, cluster):
    release.helm("uninstall")
    assert [cluster.list(each) for each in WEBHOOKS] == [[], []]
    assert cluster.find(api_path(V1BETA2, "clusterqueues", name="all"))
    assert len(cluster.list(api_path(V1BETA2, "workloads"))) == 2
    assert nodes_of(cluster, "blue") == ["gpu-0", "gpu-1"]
    assert create(cluster, job("unlabelled", {}, "red"))
    with pytest.raises(ApiError, match="conversion webhook"):
        cluster.list(api_path(V1BETA1, "workloads"))
    assert "gangyard uninstall --kubeconfig FILE" in release.notes


def test_topology_alone_changes_nothing_of_a_peers(release, cluster):
    already = len(release.audited())
    release.helm("install", VALUES | {"topologyOnly": True, "certificates": {"managed": False}})
    assert release.start("topology").address
    with release.client("ann", "topology") as client:
        assert "gpu-1" in [node.name for node in client.topology().nodes]

    assert [cluster.list(each) for each in WEBHOOKS] == [[], []]
    assert not release.may(account("topology"), *CORDON)
    writes = {
        each["objectRef"]["resource"]
        for each in release.audited()[already:]
        if each["verb"] not in ("get", "list", "watch")
    }
    assert writes == {"tokenreviews", "subjectaccessreviews"}
    assert release.forbidden() == set()
