"""`certificates`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from gangyard.errors import InvalidInputError
from gangyard_cli.commands.options import InPod, KubeContext


def certificates(
    folder: Annotated[
        Path | None, Option("--dir", metavar="DIR", help="Keep them in this folder.")
    ] = None,
    namespace: Annotated[
        str | None,
        Option("--namespace", "-n", metavar="NAME", help="Keep them as Secrets in this namespace."),
    ] = None,
    name: Annotated[
        str, Option("--name", metavar="NAME", help="How the Secrets' and Services' names start.")
    ] = "gangyard",
    hosts: Annotated[
        list[str] | None,
        Option(
            "--host",
            metavar="[SERVICE=]HOST",
            help="One more DNS name or IP address. May be repeated.  [default: as last given]",
        ),
    ] = None,
    lifetime: Annotated[
        str, Option("--lifetime", metavar="DURATION", help="Of the services' certificates.")
    ] = "30d",
    overlap: Annotated[
        str,
        Option("--overlap", metavar="DURATION", help="The least time between a rotation's phases."),
    ] = "7d",
    rotate_ca: Annotated[
        bool, Option("--rotate-ca", help="Start to rotate the CA now, unless that is under way.")
    ] = False,
    kubeconfig: Annotated[
        Path | None, Option("--kubeconfig", metavar="FILE", help="The cluster of --namespace.")
    ] = None,
    context: KubeContext = None,
    in_cluster: InPod = False,
) -> None:
    """Create, renew and rotate the CA and the services' TLS certificates.

    It changes only what is due. Run it daily.

    \b
    Examples:
      gangyard certificates --dir certs --host scheduler.example.com
      gangyard certificates --namespace gangyard-system --context prod
    """
    import asyncio

    from gangyard.kube.kubeconfig import InCluster, default_kubeconfig
    from gangyard_cli.certificates import names, session
    from gangyard_cli.certificates.rotation import Wish

    if (folder is None) == (namespace is None):
        raise InvalidInputError("give either --dir or --namespace")
    if folder and (kubeconfig or context or in_cluster):
        raise InvalidInputError("--kubeconfig, --context and --in-cluster go with --namespace")
    if in_cluster and (kubeconfig or context):
        raise InvalidInputError("give --in-cluster or a kubeconfig, not both")
    for flag, value, end in (("--name", name, "-admission"), ("--namespace", namespace, "")):
        if value is not None and not names.LABEL.fullmatch(value + end):
            raise InvalidInputError(
                f"{flag}: {value!r} must be at most {63 - len(end)} small letters, digits and '-'"
            )
    wish = Wish(
        names.usual_hosts(name, namespace),
        names.read_hosts(hosts or ()),
        session.read_span("--lifetime", lifetime, "1m", "365d"),
        session.read_span("--overlap", overlap, "0s", "90d"),
        rotate_ca,
    )
    if folder:
        work = session.in_folder(folder, wish)
    else:
        cluster = InCluster() if in_cluster else kubeconfig or default_kubeconfig()
        work = session.in_namespace(cluster, context, namespace or "", name, wish)
    session.report(asyncio.run(work), wish)
