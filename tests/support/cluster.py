"""A real control plane on loopback: etcd, kube-apiserver and kube-controller-manager."""

import base64
import contextlib
import datetime
import ipaddress
import json
import os
import secrets
import socket
import subprocess
import time
from pathlib import Path

import urllib3
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gangyard.kube.client import APPLY_PATCH, JSON, MERGE_PATCH, ApiError
from tests.support.kubelet import Kubelet

TOOLS = Path(__file__).parents[2] / ".tools" / "bin"

_CONTROLLERS = (
    "job,cronjob,deployment,replicaset,statefulset,garbagecollector,namespace,"
    "resourceclaim-controller,persistentvolume-binder-controller,clusterrole-aggregation"
)
_START_ATTEMPTS = 4
_START_SECONDS = 120
# Runs "$@" until our end of its stdin closes, which happens even if the tests are killed.
_LIFELINE = 'exec 3<&0; (read -r _ <&3; kill -9 0) & exec "$@"'


class ProcessExitedError(RuntimeError):
    pass


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def tool(name):
    folder = TOOLS
    if name.startswith("kube-") and (version := os.environ.get("KUBERNETES")):
        folder = TOOLS.parent / f"kubernetes-{version}" / "bin"
    if not (folder / name).is_file():
        raise FileNotFoundError(f"{folder / name} is missing: `make test` installs it")
    return folder / name


class Cluster:
    """Calls take API paths (see `api_path`), return parsed JSON and raise ApiError.

    They block. An async test whose own event loop serves the webhook must therefore make them
    through `asyncio.to_thread`, or use `Kube`.
    """

    # These servers are small and share few cores: collect less often, and let no thread spin.
    go_settings = (("GOGC", "400"), ("GOMAXPROCS", "1"))
    has_kubelet = True

    def __init__(self, folder, **api_server_flags):
        self.folder = folder
        self._flags = {"service_cluster_ip_range": "10.0.0.0/24"} | api_server_flags
        self.kubeconfig = folder / "kubeconfig"
        self.kubelet = Kubelet(self)
        self._token = secrets.token_urlsafe()
        self._certificate, self._key = folder / "server.crt", folder / "server.key"
        self._processes = {}

    def __enter__(self):
        _write_certificate(self._certificate, self._key)
        (self.folder / "tokens").write_text(f"{self._token},tester,1,system:masters\n")
        for attempts_left in reversed(range(_START_ATTEMPTS)):
            try:
                self._start()
                break
            except BaseException as error:
                self._stop_all()
                # Another process may take a port between our choosing it and the server binding it.
                if not (attempts_left and isinstance(error, ProcessExitedError)):
                    raise
        if self.has_kubelet:
            self.kubelet.start()
        return self

    def __exit__(self, *_):
        self.kubelet.stop()
        self._stop_all()

    def call(self, method, path, body=None, content_type=JSON):
        reply = self.request(method, path, body, content_type)
        is_json = reply.headers.get("Content-Type") == JSON
        content = reply.json() if is_json else reply.data.decode()
        if reply.status >= 400:
            raise ApiError(reply.status, content["message"] if is_json else content)
        return content

    def request(self, method, path, body=None, content_type=JSON, accept=None, **options):
        """The raw urllib3 reply, whatever its status."""
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        if accept:
            headers["Accept"] = accept
        data = None if body is None else json.dumps(body)
        return self._pool.urlopen(method, path, data, headers, **options)

    def create(self, path, body):
        return self.call("POST", path, body)

    def get(self, path):
        return self.call("GET", path)

    def find(self, path):
        """The object, or None if it does not exist."""
        try:
            return self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    def list(self, path):
        return self.get(path)["items"]

    def patch(self, path, body, content_type=MERGE_PATCH):
        return self.call("PATCH", path, body, content_type)

    def apply(self, path, body, manager):
        """Forced server-side apply."""
        return self.patch(f"{path}?fieldManager={manager}&force=true", body, APPLY_PATCH)

    def delete(self, path, **options):
        return self.call("DELETE", path, {"propagationPolicy": "Background"} | options)

    def kubectl(self, *args, stdin=None, check=True):
        """Returns the CompletedProcess, with text. `stdin` is text, or an object sent as JSON."""
        command = [tool("kubectl"), "--kubeconfig", self.kubeconfig]
        result = subprocess.run(
            [*command, "--cache-dir", self.folder / "kubectl", *args],
            input=stdin if isinstance(stdin, str) else json.dumps(stdin),
            capture_output=True,
            text=True,
        )
        assert not (check and result.returncode), f"kubectl {args}: {result.stderr}"
        return result

    def add_namespace(self, name, labels=None):
        return self.create("/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def add_node(self, name, allocatable, labels=None, taints=None):
        resources = {"pods": "110"} | allocatable
        node = {
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name} | (labels or {})},
            "spec": {"taints": taints},
            "status": {
                "allocatable": resources,
                "capacity": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
            },
        }
        return self.create("/api/v1/nodes", node)

    def start_scheduler(self, **flags):
        """kube-scheduler runs from now on, until the cluster stops."""
        if "kube-scheduler" not in self._processes:
            flags |= {"kubeconfig": self.kubeconfig, "leader_elect": "false", "secure_port": 0}
            self._spawn("kube-scheduler", **flags)

    def restart_api_server(self):
        """Cuts every connection. Objects, address and credentials stay."""
        self._stop("kube-apiserver")
        self._start_api_server()

    def collect_new_kinds(self):
        """The garbage collector would take up to 30 seconds to learn of a new CRD."""
        self._stop("kube-controller-manager")
        self._start_controllers()

    def _start(self):
        self._port = free_port()
        self._etcd, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        # Keeps two clusters apart in the moment before an etcd finds that its port is taken.
        self._prefix = secrets.token_hex(4)
        self._pool = urllib3.HTTPSConnectionPool(
            "127.0.0.1", self._port, maxsize=8, retries=False, ca_certs=str(self._certificate)
        )
        self._write_kubeconfig()
        self._spawn(
            "etcd",
            data_dir=self.folder / f"etcd-{self._prefix}",
            listen_client_urls=self._etcd,
            advertise_client_urls=self._etcd,
            listen_peer_urls=peers,
            unsafe_no_fsync="true",
        )
        self._start_api_server()
        self._start_controllers()

    def _start_controllers(self):
        self._spawn(
            "kube-controller-manager",
            kubeconfig=self.kubeconfig,
            controllers=_CONTROLLERS,
            leader_elect="false",
            secure_port=0,
            kube_api_qps=2000,
            kube_api_burst=2000,
        )

    def _start_api_server(self):
        self._spawn(
            "kube-apiserver",
            etcd_servers=self._etcd,
            etcd_prefix=f"/{self._prefix}",
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self._port,
            endpoint_reconciler_type="none",
            tls_cert_file=self._certificate,
            tls_private_key_file=self._key,
            token_auth_file=self.folder / "tokens",
            authorization_mode="RBAC",
            enable_priority_and_fairness="false",  # It exempts our user anyway.
            service_account_issuer="https://127.0.0.1",
            service_account_key_file=self._key,
            service_account_signing_key_file=self._key,
            # These two wait for controllers that don't run here.
            disable_admission_plugins="ServiceAccount,TaintNodesByCondition",
            **self._flags,
        )
        deadline = time.monotonic() + _START_SECONDS
        while not self._is_ready():
            for name, process in self._processes.items():
                if process.poll() is not None:
                    log = (self.folder / f"{name}.log").read_text()
                    raise ProcessExitedError(f"{name} exited:\n{log[-2000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"kube-apiserver is not ready: see the logs in {self.folder}")
            time.sleep(0.1)

    def _is_ready(self):
        with contextlib.suppress(urllib3.exceptions.HTTPError):
            paths = ("/readyz", "/api/v1/namespaces/default")
            return all(self.request("GET", path, timeout=5).status == 200 for path in paths)
        return False

    def _spawn(self, name, **flags):
        arguments = [f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items()]
        with (self.folder / f"{name}.log").open("a") as log:
            self._processes[name] = subprocess.Popen(
                ["sh", "-c", _LIFELINE, name, tool(name), *arguments],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | dict(self.go_settings),
                start_new_session=True,
            )

    def _stop(self, name):
        self._processes.pop(name).communicate()

    def _stop_all(self):
        for name in [*self._processes]:
            self._stop(name)

    def _write_kubeconfig(self):
        authority = base64.b64encode(self._certificate.read_bytes()).decode()
        server = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority-data": authority,
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "tester", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "tester"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))


def _write_certificate(certificate_file, key_file):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string("CN=kube-apiserver")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    address = x509.IPAddress(ipaddress.ip_address("127.0.0.1"))
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
        .add_extension(x509.SubjectAlternativeName([address]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    certificate_file.write_bytes(certificate.public_bytes(pem))
    key_file.write_bytes(
        key.private_bytes(
            pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
    )
