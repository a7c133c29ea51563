"""Kubernetes mode: the API server supplies the objects and keeps the record."""

from gangyard_admission.shell.kubernetes.backend import KubernetesBackend

__all__ = ["KubernetesBackend"]
