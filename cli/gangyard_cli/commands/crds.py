"""`add-crds`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard.errors import InvalidInputError
from gangyard_cli import terminal
from gangyard_cli.commands.options import KUBECONFIG, InPod


def add_crds(
    kubeconfig: Annotated[Path | None, KUBECONFIG] = None,
    in_cluster: InPod = False,
    topology_only: Annotated[
        bool, Option("--topology-only", help="Only the HyperNode CRD.")
    ] = False,
) -> None:
    """Create the CRDs that a cluster lacks, and change none that it has.

    After this, --install needs no right to create CRDs, only to update these.

    \b
    Example:
      gangyard add-crds --kubeconfig ~/.kube/config
    """
    if in_cluster == (kubeconfig is not None):
        raise InvalidInputError("give one of --kubeconfig and --in-cluster")
    import asyncio

    asyncio.run(_add(kubeconfig, topology_only))


async def _add(kubeconfig: Path | None, topology_only: bool) -> None:
    from gangyard.kube.client import api_path, connect
    from gangyard.kube.crds.definitions import CRDS, definition
    from gangyard.kube.crds.install import missing_crds
    from gangyard.kube.crds.optional import HYPERNODE_CRD, OPTIONAL_CRDS
    from gangyard.kube.kubeconfig import InCluster
    from gangyard.kube.objects import create_if_absent

    async with connect(kubeconfig or InCluster(), 0) as kube:
        if topology_only:
            bodies = [HYPERNODE_CRD.definition()]
        else:
            await missing_crds(kube)  # Refuses a CRD that we can't use before anything has changed.
            bodies = [definition(crd, None) for crd in CRDS]
            bodies += [crd.definition() for crd in OPTIONAL_CRDS]
        for body in bodies:
            name = body["metadata"]["name"]
            path = api_path(body["apiVersion"], "customresourcedefinitions", name=name)
            created = await create_if_absent(kube, path, body)
            terminal.say(f"{name} {'created' if created else 'exists'}")
