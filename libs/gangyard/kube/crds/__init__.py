"""Gangyard's lean CRDs for Kueue's kinds, and their installation beside or in place of Kueue's."""

from gangyard.kube.crds.install import (
    WebhookAddress,
    install_crds,
    missing_crds,
    point_conversion,
    require_crds,
)
from gangyard.kube.crds.peers import refuse_live_peers

__all__ = [
    "WebhookAddress",
    "install_crds",
    "missing_crds",
    "point_conversion",
    "refuse_live_peers",
    "require_crds",
]
