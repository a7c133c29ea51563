"""Flags that several commands share."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Option


class Format(StrEnum):
    JSON = "json"
    YAML = "yaml"


FILES = Option(
    "--filename",
    "-f",
    metavar="PATH",
    help="Manifests: a file, a folder, or - for stdin. May be repeated.",
)
Files = Annotated[list[Path] | None, FILES]
RequiredFiles = Annotated[list[Path], FILES]
Config = Annotated[
    Path | None,
    Option("--config", metavar="FILE", help="Kueue's, Volcano's or Gangyard's settings."),
]
FairSharing = Annotated[
    bool, Option("--fair-sharing", help="Share borrowed quota by the queues' weights.")
]
Namespace = Annotated[
    str | None,
    Option(
        "--namespace", "-n", metavar="NAME", help="[default: the context's namespace, or default]"
    ),
]
Output = Annotated[Format | None, Option("--output", "-o", help="Print data instead of text.")]
OnlyNamespace = Annotated[
    str, Option("--namespace", "-n", metavar="NAME", help="Only this namespace.")
]
AllNamespaces = Annotated[
    bool, Option("--all-namespaces", "-A", help="All namespaces, which is the default.")
]

KUBECONFIG = Option("--kubeconfig", metavar="FILE", help="The cluster.")
KubeContext = Annotated[
    str | None, Option("--context", metavar="NAME", help="A context of the kubeconfig.")
]
InPod = Annotated[
    bool, Option("--in-cluster", help="In a pod: use its cluster and service account.")
]
