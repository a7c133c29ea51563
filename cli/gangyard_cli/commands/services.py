"""`up` and `serve`."""

import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from gangyard_cli import addresses
from gangyard_cli.commands.options import Config, FairSharing, Files
from gangyard_cli.launch.plan import DEFAULT_DATA_DIR, DEFAULT_KUBE_QPS, Auth, Plan, Role


class Level(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


DataDir = Annotated[
    Path | None,
    Option(
        "--data-dir",
        metavar="DIR",
        help="Where state is kept; with a cluster, only sources' last answers.  "
        f"[default: {DEFAULT_DATA_DIR}]",
    ),
]
Listen = Annotated[
    str, Option("--listen", metavar="HOST:PORT", help="The gRPC address. Port 0 takes a free one.")
]
Insecure = Annotated[
    bool,
    Option("--insecure-no-auth", help="Allow listening beyond loopback without TLS or tokens."),
]
AuthBy = Annotated[
    Auth | None,
    Option("--auth", help="Require a Kubernetes token of every caller, and follow RBAC."),
]
Tokens = Annotated[
    Path | None,
    Option(
        "--token-file",
        metavar="FILE",
        help="Without a cluster or with --shadow, require one of this file's tokens of every "
        "caller. It is read again as it changes.",
    ),
]
TlsDir = Annotated[
    Path | None,
    Option(
        "--tls-dir",
        metavar="DIR",
        help="Use TLS, with this folder's tls.crt, tls.key and ca.crt. They are read again as "
        "they change.",
    ),
]
Kubeconfig = Annotated[
    Path | None, Option("--kubeconfig", metavar="FILE", help="Schedule this Kubernetes cluster.")
]
InCluster = Annotated[
    bool,
    Option("--in-cluster", help="In a pod: use its cluster and service account, not --kubeconfig."),
]
Install = Annotated[bool, Option("--install", help="Add or upgrade the CRDs and the webhook.")]
Shadow = Annotated[
    bool,
    Option("--shadow", help="Only watch, beside a live Kueue or Volcano. Nothing is written."),
]
KubeQps = Annotated[
    float | None,
    Option(
        "--kube-qps",
        metavar="N",
        help=f"API server calls a second; 0 is no limit.  [default: {DEFAULT_KUBE_QPS}]",
    ),
]
WebhookUrl = Annotated[
    str | None,
    Option("--webhook-url", metavar="URL", help="How the API server reaches this process."),
]
WebhookService = Annotated[
    str | None,
    Option(
        "--webhook-service",
        metavar="NAMESPACE/NAME[:PORT]",
        help="In a cluster, the Service by which the API server reaches the replicas' webhook.",
    ),
]
WebhookListen = Annotated[
    str | None,
    Option(
        "--webhook-listen",
        metavar="HOST:PORT",
        help="Where the webhook listens.  [default: 0.0.0.0:9443 with --webhook-service]",
    ),
]
Advertise = Annotated[
    str | None,
    Option(
        "--advertise",
        metavar="HOST:PORT",
        help="How standbys reach this replica while it leads.  [default: as --listen]",
    ),
]
MetricsListen = Annotated[
    str | None,
    Option(
        "--metrics-listen",
        metavar="HOST:PORT",
        help="Where /metrics, /healthz and /readyz are.  [default: 127.0.0.1:9464; 9465 for "
        "placement, 9466 for topology; a free port if that is taken]",
    ),
]
DashboardListen = Annotated[
    str | None,
    Option(
        "--dashboard-listen",
        metavar="HOST:PORT",
        help=f"Where the dashboard is.  [default: {addresses.DASHBOARD}, or else a free port]",
    ),
]
LogLevel = Annotated[Level, Option("--log-level", help="The least that is logged.")]
PlacementAddress = Annotated[
    str, Option("--placement", metavar="HOST:PORT", help="The placement service.")
]
TopologyAddress = Annotated[
    str, Option("--topology", metavar="HOST:PORT", help="The topology service.")
]
TopologyFiles = Annotated[
    list[Path] | None,
    Option(
        "--filename",
        "-f",
        metavar="PATH",
        help="Without a cluster, manifests of nodes and trees: a file, a folder, or - for stdin. "
        "May be repeated.",
    ),
]
TopologyConfig = Annotated[
    Path | None,
    Option(
        "--config", metavar="FILE", help="A Gangyard Configuration: sources, outputs and Kafka."
    ),
]
TopologyKubeconfig = Annotated[
    Path | None,
    Option(
        "--kubeconfig", metavar="FILE", help="Read nodes and trees from this Kubernetes cluster."
    ),
]

serve = Typer(
    help="Run one service as its own process. They may start in any order.\n\n"
    "\b\nExample:\n  gangyard serve topology",
    no_args_is_help=True,
)


def up(
    files: Files = None,
    data_dir: DataDir = None,
    listen: Listen = addresses.ADMISSION,
    insecure_no_auth: Insecure = False,
    tls_dir: TlsDir = None,
    auth: AuthBy = None,
    token_file: Tokens = None,
    config: Config = None,
    fair_sharing: FairSharing = False,
    kubeconfig: Kubeconfig = None,
    in_cluster: InCluster = False,
    install: Install = False,
    shadow: Shadow = False,
    kube_qps: KubeQps = None,
    webhook_url: WebhookUrl = None,
    webhook_service: WebhookService = None,
    webhook_listen: WebhookListen = None,
    advertise: Advertise = None,
    metrics_listen: MetricsListen = None,
    dashboard_listen: DashboardListen = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Run admission, placement and topology in one process.

    \b
    Examples:
      gangyard up -f examples/cluster
      gangyard up --kubeconfig ~/.kube/config --shadow
      gangyard up --kubeconfig ~/.kube/config --install
    """
    _launch(_plan(Role.ALL, **locals()))


@serve.command("admission")
def serve_admission(
    files: Files = None,
    data_dir: DataDir = None,
    listen: Listen = addresses.ADMISSION,
    insecure_no_auth: Insecure = False,
    tls_dir: TlsDir = None,
    auth: AuthBy = None,
    token_file: Tokens = None,
    placement: PlacementAddress = addresses.PLACEMENT,
    topology: TopologyAddress = addresses.TOPOLOGY,
    config: Config = None,
    fair_sharing: FairSharing = False,
    kubeconfig: Kubeconfig = None,
    in_cluster: InCluster = False,
    install: Install = False,
    kube_qps: KubeQps = None,
    webhook_url: WebhookUrl = None,
    webhook_service: WebhookService = None,
    webhook_listen: WebhookListen = None,
    advertise: Advertise = None,
    metrics_listen: MetricsListen = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Queues, quota and workloads: the service that clients call.

    \b
    Example:
      gangyard serve admission -f examples/cluster --placement 127.0.0.1:7471
    """
    _launch(_plan(Role.ADMISSION, **locals()))


@serve.command("placement")
def serve_placement(
    listen: Listen = addresses.PLACEMENT,
    insecure_no_auth: Insecure = False,
    tls_dir: TlsDir = None,
    topology: TopologyAddress = addresses.TOPOLOGY,
    kubeconfig: Kubeconfig = None,
    in_cluster: InCluster = False,
    kube_qps: KubeQps = None,
    advertise: Advertise = None,
    metrics_listen: MetricsListen = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Finds room for gangs, and binds their pods. It stores nothing.

    \b
    Example:
      gangyard serve placement --topology 127.0.0.1:7472
    """
    _launch(_plan(Role.PLACEMENT, **locals()))


@serve.command("topology")
def serve_topology(
    files: TopologyFiles = None,
    data_dir: DataDir = None,
    listen: Listen = addresses.TOPOLOGY,
    insecure_no_auth: Insecure = False,
    tls_dir: TlsDir = None,
    auth: AuthBy = None,
    token_file: Tokens = None,
    config: TopologyConfig = None,
    kubeconfig: TopologyKubeconfig = None,
    in_cluster: InCluster = False,
    install: Annotated[
        bool, Option("--install", help="Add or upgrade the HyperNode CRD, unless it is Volcano's.")
    ] = False,
    kube_qps: KubeQps = None,
    metrics_listen: MetricsListen = None,
    log_level: LogLevel = Level.INFO,
) -> None:
    """Nodes and their trees. It needs no other service.

    It schedules nothing. In a cluster it writes only HyperNodes' status and Events, the CRD of
    --install, and the outputs that --config turns on, with their Leases.

    \b
    Example:
      gangyard serve topology --kubeconfig ~/.kube/config
    """
    _launch(_plan(Role.TOPOLOGY, **locals()))


def _plan(role: Role, files: list[Path] | None = None, **flags: Any) -> Plan:
    """Each command's parameters are named as the fields of `Plan`."""
    return Plan(role, files=files or (), **flags)


def _launch(plan: Plan) -> None:
    # Until the event loop takes these over, nothing is open that needs closing.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))
    plan.check()
    from gangyard_cli.launch.process import run

    run(plan)
