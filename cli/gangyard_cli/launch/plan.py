"""What a process is asked to run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from gangyard.errors import InvalidInputError
from gangyard_cli import addresses

DEFAULT_DATA_DIR = Path("gangyard-data")
DEFAULT_KUBE_QPS = 300


class Role(StrEnum):
    """The values name the process in traces."""

    ALL = "gangyard"
    ADMISSION = "gangyard-admission"
    PLACEMENT = "gangyard-placement"
    TOPOLOGY = "gangyard-topology"


class Auth(StrEnum):
    KUBERNETES = "kubernetes"


_METRICS = {
    Role.ALL: addresses.ADMISSION_METRICS,
    Role.ADMISSION: addresses.ADMISSION_METRICS,
    Role.PLACEMENT: addresses.PLACEMENT_METRICS,
    Role.TOPOLOGY: addresses.TOPOLOGY_METRICS,
}


@dataclass(frozen=True)
class Plan:
    """The flags as given: None stands for one that was left out."""

    role: Role
    listen: str
    insecure_no_auth: bool
    log_level: str
    files: Sequence[Path] = ()
    data_dir: Path | None = None
    tls_dir: Path | None = None
    auth: Auth | None = None
    token_file: Path | None = None
    placement: str = addresses.PLACEMENT
    topology: str = addresses.TOPOLOGY
    config: Path | None = None
    fair_sharing: bool = False
    kubeconfig: Path | None = None
    in_cluster: bool = False
    install: bool = False
    shadow: bool = False
    kube_qps: float | None = None
    webhook_url: str | None = None
    webhook_service: str | None = None
    webhook_listen: str | None = None
    advertise: str | None = None
    metrics_listen: str | None = None
    dashboard_listen: str | None = None

    @property
    def authenticates(self) -> bool:
        return self.auth is not None or self.token_file is not None

    @property
    def may_be_reached(self) -> bool:
        """From beyond loopback. Placement's callers are services, which TLS alone identifies."""
        knows_callers = self.authenticates or self.role is Role.PLACEMENT
        return self.insecure_no_auth or (self.tls_dir is not None and knows_callers)

    @property
    def has_cluster(self) -> bool:
        return self.in_cluster or self.kubeconfig is not None

    @property
    def advertised(self) -> tuple[str, int] | None:
        """A pod's IPv6 address comes without brackets."""
        if self.advertise is None:
            return None
        host, _, port = self.advertise.rpartition(":")
        address = f"[{host}]:{port}" if ":" in host and "[" not in host else self.advertise
        if (host := addresses.host_of("--advertise", address)) in ("0.0.0.0", "::") or not int(
            port
        ):
            raise InvalidInputError(f"--advertise: no replica can dial {self.advertise}")
        return host, int(port)

    @property
    def metrics_choices(self) -> list[tuple[str, int]]:
        return addresses.choices("--metrics-listen", self.metrics_listen, _METRICS[self.role])

    @property
    def dashboard_choices(self) -> list[tuple[str, int]]:
        flag = "--dashboard-listen"
        return addresses.dashboard_choices(flag, self.dashboard_listen, self.may_be_reached)

    def check(self) -> None:
        if self.in_cluster and self.kubeconfig is not None:
            raise InvalidInputError("give --kubeconfig or --in-cluster, not both")
        if self.auth and self.token_file:
            raise InvalidInputError("give --auth or --token-file, not both")
        if self.shadow:
            self._check_shadow()
        elif self.token_file and self.has_cluster:
            raise InvalidInputError(
                "--token-file is for embedded mode; with a cluster, use --auth kubernetes"
            )
        if self.authenticates and self.role is Role.ADMISSION and self.tls_dir is None:
            raise InvalidInputError(
                "authentication needs --tls-dir on all three services, or a caller could go "
                "straight to placement or topology"
            )
        addresses.check_listen(self.listen, self.may_be_reached)
        addresses.checked("--placement", self.placement)
        addresses.checked("--topology", self.topology)
        if self.metrics_listen is not None:
            addresses.checked("--metrics-listen", self.metrics_listen)
        _ = self.advertised
        if self.webhook_service is not None and self.webhook_url is not None:
            raise InvalidInputError("give --webhook-service or --webhook-url, not both")
        if self.webhook_service is not None and self.tls_dir is None:
            raise InvalidInputError("--webhook-service needs --tls-dir, for all replicas to share")
        if self.kube_qps is not None and not 0 <= self.kube_qps < math.inf:
            raise InvalidInputError(f"--kube-qps: must be 0 or more, not {self.kube_qps:g}")
        if not self.has_cluster:
            for flag in (*self._writing_flags(), *["--kube-qps"] * (self.kube_qps is not None)):
                raise InvalidInputError(f"{flag} needs --kubeconfig or --in-cluster")
        elif self.files and self.role is Role.TOPOLOGY:
            raise InvalidInputError(
                "-f: with --kubeconfig or --in-cluster, nodes and trees come from the cluster"
            )

    def _check_shadow(self) -> None:
        if not self.has_cluster:
            raise InvalidInputError("--shadow needs --kubeconfig or --in-cluster")
        flags = self._writing_flags()
        if self.files:
            flags["-f"] = "applies manifests; `gangyard submit --dry-run -f` tries a job"
        for flag, why in flags.items():
            raise InvalidInputError(f"--shadow writes nothing to the cluster, but {flag} {why}")

    def _writing_flags(self) -> dict[str, str]:
        """Those given that make Gangyard write to its cluster, each with how."""
        webhook = "is for a webhook, which has to be registered"
        flags = (
            ("--install", self.install or None, "adds CRDs and a webhook"),
            ("--auth kubernetes", self.auth, "creates token reviews; use --token-file"),
            ("--webhook-url", self.webhook_url, webhook),
            ("--webhook-service", self.webhook_service, webhook),
            ("--webhook-listen", self.webhook_listen, webhook),
            ("--advertise", self.advertise, "is for a Lease"),
        )
        return {flag: why for flag, value, why in flags if value is not None}
