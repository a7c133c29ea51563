"""Stand-ins for installations of Kueue and Volcano: their objects, without their programs.

A webhook's Service leads to a port of this machine on which nothing listens, as a stopped peer's
would lead nowhere. The Deployments' pods are run by the kubelet's stand-in.
"""

import base64
import json
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from gangyard.kube.client import ApiError, api_path
from gangyard.kube.crds.definitions import CRDS, definition
from gangyard.kube.crds.optional import OPTIONAL_CRDS
from gangyard.manifests.kinds import KUEUE_GROUP
from gangyard.manifests.metadata import QUEUE_LABEL
from tests.support.cluster_objects import CRD_PATH
from tests.support.waiting import wait_until

KUEUE_CONFIGURATION = """\
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
waitForPodsReady: {timeout: 7m}
"""
VOLCANO_CONFIGURATION = """\
actions: "enqueue, allocate"
tiers:
- plugins: [{name: gang}, {name: proportion}]
"""
STOCK_VOLCANO = """\
actions: "enqueue, allocate, backfill"
tiers:
- plugins: [{name: priority}, {name: gang, enablePreemptable: false}, {name: conformance}]
- plugins: [{name: overcommit}, {name: drf}, {name: proportion}, {name: nodeorder}]
"""
NODE = "peers"
MANAGER = "installer"

_CONVERTED = ("ClusterQueue", "Cohort", "LocalQueue", "Workload")
_KUEUE_HOOKS = (
    (KUEUE_GROUP, "v1beta2", "clusterqueue"),
    (KUEUE_GROUP, "v1beta2", "resourceflavor"),
    (KUEUE_GROUP, "v1beta2", "workload"),
    ("batch", "v1", "job"),
    ("apps", "v1", "deployment"),
    ("", "v1", "pod"),
)
_VOLCANO_HOOKS = (
    ("batch.volcano.sh", "v1alpha1", "job"),
    ("scheduling.volcano.sh", "v1beta1", "queue"),
)
_STAGES = (("Mutating", "mutate", ["CREATE"]), ("Validating", "validate", ["CREATE", "UPDATE"]))


@cache
def _closed_socket():
    reserved = socket.socket()
    reserved.bind(("127.0.0.1", 0))
    return reserved


def dead_url():
    return f"https://127.0.0.1:{_closed_socket().getsockname()[1]}"


def add_kueue_crds(cluster, *, namespace="kueue-system", release="kueue", url=None, inject=False):
    """`inject` asks cert-manager for the CA. Nothing but `url` converts v1beta1."""
    client = _client(cluster, namespace, f"{release}-webhook-service", "/convert", url)
    webhook = {"clientConfig": client, "conversionReviewVersions": ["v1"]}
    bodies = []
    for crd in CRDS:
        bodies.append(body := definition(crd, {"strategy": "None"}))
        if crd.kind.kind in _CONVERTED:
            body["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
            if inject:
                source = f"{namespace}/{release}-serving-cert"
                body["metadata"]["annotations"] = {"cert-manager.io/inject-ca-from": source}
    _add_crds(cluster, bodies)


def add_volcano_crds(cluster):
    bodies = [crd.definition() for crd in OPTIONAL_CRDS]
    _add_crds(cluster, [each for each in bodies if each["spec"]["group"].endswith("volcano.sh")])


def install_kueue(
    cluster,
    *,
    running=True,
    namespace="kueue-system",
    release="kueue",
    url=None,
    deployment=True,
    labels=None,
    configuration=KUEUE_CONFIGURATION,
):
    """Returns the paths of its objects. Add the CRDs first.

    Another `release` is a Helm chart's with `nameOverride`. Without a `deployment`, it is a program
    outside the cluster, which has only its webhooks, at `url`.
    """
    service, paths = f"{release}-webhook-service", []
    selector = {"app.kubernetes.io/name": release, "control-plane": "controller-manager"}
    labels = (
        selector
        | ({} if release == "kueue" else {"helm.sh/chart": "kueue-0.19.2"})
        | (labels or {})
    )
    if deployment:
        key, name = "controller_manager_config.yaml", f"{release}-manager-config"
        mount = {"name": "config", "mountPath": f"/{key}", "subPath": key}
        paths += [
            _config_map(cluster, namespace, name, {key: configuration}),
            _service(cluster, namespace, service, selector),
            _service(cluster, namespace, f"{release}-visibility-server", selector),
            _deployment(
                cluster,
                (namespace, f"{release}-controller-manager"),
                (labels, selector),
                2 if running else 0,
                ([f"--config=/{key}"], mount, name),
            ),
        ]
        spec = {"group": f"visibility.{KUEUE_GROUP}", "version": "v1beta2"}
        spec |= {"groupPriorityMinimum": 100, "versionPriority": 100, "insecureSkipTLSVerify": True}
        spec["service"] = _reference(namespace, f"{release}-visibility-server")
        name = f"v1beta2.visibility.{KUEUE_GROUP}"
        paths.append(
            _apply(cluster, "apiregistration.k8s.io/v1", "APIService", name, "", labels, spec=spec)
        )
    for stage, verb, operations in _STAGES:
        webhooks = []
        for group, version, kind in _KUEUE_HOOKS:
            route = f"/{verb}-{group.replace('.', '-')}-{version}-{kind}"
            client = _client(cluster, namespace, service, route, url)
            rule = (group, version, kind, operations)
            webhooks.append(_webhook(f"{verb[0]}{kind}.kb.io", client, rule, namespace))
        name = f"{release}-{stage.lower()}-webhook-configuration"
        paths.append(_configuration(cluster, stage, name, labels, webhooks))
    return paths


def install_volcano(cluster, *, running=True, namespace="volcano-system", release="volcano"):
    """Returns the paths of its objects. Add the CRDs first. As by default, it takes no Lease."""
    key, name = "volcano-scheduler.conf", f"{release}-scheduler-configmap"
    service = f"{release}-admission-service"
    paths = [
        _config_map(cluster, namespace, name, {key: VOLCANO_CONFIGURATION}),
        _service(cluster, namespace, service, {"app": "volcano-admission"}),
    ]
    mount = {"name": "config", "mountPath": "/volcano.scheduler"}
    for part, app, configured in (
        ("scheduler", "scheduler", ([f"--scheduler-conf=/volcano.scheduler/{key}"], mount, name)),
        ("controllers", "controller", None),
        ("admission", "admission", None),
    ):
        labels, where = {"app": f"volcano-{app}"}, (namespace, f"{release}-{part}")
        paths.append(_deployment(cluster, where, (labels, labels), int(running), configured))
    for stage, verb, operations in _STAGES:
        for group, version, kind in _VOLCANO_HOOKS:
            client = _client(cluster, namespace, service, f"/{kind}s/{verb}", None)
            rule = (group, version, kind, operations)
            webhook = _webhook(f"{verb}{kind}.volcano.sh", client, rule, namespace)
            name = f"volcano-admission-service-{kind}s-{verb}"
            paths.append(_configuration(cluster, stage, name, {}, [webhook]))
    return paths


def hold_lease(cluster, name="c1f6bfd2.kueue.x-k8s.io", namespace="kueue-system", seconds=15):
    """Renews it once, and returns its path."""
    now = datetime.now(UTC).isoformat(timespec="microseconds")
    spec = {"holderIdentity": "replica-1", "leaseDurationSeconds": seconds, "renewTime": now}
    return _apply(cluster, "coordination.k8s.io/v1", "Lease", name, namespace, spec=spec)


@contextmanager
def answering_webhook(cluster):
    """Yields the URL of a server that suspends queued Jobs, and converts by relabelling."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cluster.folder / "server.crt", cluster.folder / "server.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), _Webhook) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        if "objects" in request:
            wanted = {"apiVersion": request["desiredAPIVersion"]}
            objects = [each | wanted for each in request["objects"]]
            answer = {"result": {"status": "Success"}, "convertedObjects": objects}
        else:
            answer = {"allowed": True} | self._patch(request["object"])
        reply = json.dumps(review | {"response": answer | {"uid": request["uid"]}}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def _patch(self, body):
        if self.path.startswith("/mutate-kueue-x-k8s-io-v1beta2-clusterqueue"):
            path, value = "/metadata/finalizers", [f"{KUEUE_GROUP}/resource-in-use"]
        elif self.path.startswith("/mutate-batch") and QUEUE_LABEL in body["metadata"].get(
            "labels", {}
        ):
            path, value = "/spec/suspend", True
        else:
            return {}
        patch = json.dumps([{"op": "add", "path": path, "value": value}]).encode()
        return {"patchType": "JSONPatch", "patch": base64.b64encode(patch).decode()}

    def log_message(self, *_):
        pass


def _add_crds(cluster, bodies):
    """Our schemas have the peers' fields. Without our marks, they pass for the peers' own."""
    paths = []
    for body in bodies:
        del body["metadata"]["labels"]
        for version in body["spec"]["versions"]:
            del version["schema"]["openAPIV3Schema"]["description"]
            version["subresources"] = version["subresources"] or {}
        paths.append(f"{CRD_PATH}/{body['metadata']['name']}")
        cluster.apply(paths[-1], body, MANAGER)

    def is_established(path):
        conditions = cluster.get(path)["status"].get("conditions") or ()
        return any((c["type"], c["status"]) == ("Established", "True") for c in conditions)

    wait_until(lambda: all(map(is_established, paths)))


def _apply(cluster, api_version, kind, name, namespace="", labels=None, **fields):
    if namespace and not cluster.find(f"/api/v1/namespaces/{namespace}"):
        cluster.add_namespace(namespace)
    path = api_path(api_version, f"{kind.lower()}s", namespace, name)
    metadata = {"name": name} | ({"labels": labels} if labels else {})
    head = {"apiVersion": api_version, "kind": kind, "metadata": metadata}
    cluster.apply(path, head | fields, MANAGER)
    return path


def _config_map(cluster, namespace, name, data):
    return _apply(cluster, "v1", "ConfigMap", name, namespace, data=data)


def _service(cluster, namespace, name, selector):
    spec = {"type": "ExternalName", "externalName": "localhost", "selector": selector}
    return _apply(cluster, "v1", "Service", name, namespace, spec=spec)


def _deployment(cluster, where, marks, replicas, configured):
    (namespace, name), (labels, selector) = where, marks
    with suppress(ApiError):  # It exists. The taint keeps work off it.
        cluster.add_node(NODE, {}, taints=[{"key": NODE, "effect": "NoSchedule"}])
    container = {"name": "main", "image": "none"}
    pod = {"nodeName": NODE, "containers": [container]}
    if configured:
        container["args"], mount, source = configured
        container["volumeMounts"] = [mount]
        pod["volumes"] = [{"name": "config", "configMap": {"name": source}}]
    spec = {"replicas": replicas, "selector": {"matchLabels": selector}}
    spec["template"] = {"metadata": {"labels": selector}, "spec": pod}
    path = _apply(cluster, "apps/v1", "Deployment", name, namespace, labels, spec=spec)
    wait_until(lambda: cluster.get(path)["status"].get("availableReplicas", 0) == replicas)
    return path


def _reference(namespace, service):
    return {"namespace": namespace, "name": service, "port": _closed_socket().getsockname()[1]}


def _client(cluster, namespace, service, route, url):
    trust = {"caBundle": base64.b64encode((cluster.folder / "server.crt").read_bytes()).decode()}
    if url:
        return {"url": url + route} | trust
    return {"service": _reference(namespace, service) | {"path": route}} | trust


def _webhook(name, client, rule, namespace):
    group, version, kind, operations = rule
    rule = {"apiGroups": [group], "apiVersions": [version], "resources": [f"{kind}s"]}
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn"}
    return {
        "name": name,
        "clientConfig": client,
        "rules": [rule | {"operations": operations}],
        "namespaceSelector": {
            "matchExpressions": [others | {"values": ["kube-system", namespace]}]
        },
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


def _configuration(cluster, stage, name, labels, webhooks):
    api_version, kind = "admissionregistration.k8s.io/v1", f"{stage}WebhookConfiguration"
    return _apply(cluster, api_version, kind, name, "", labels, webhooks=webhooks)
