"""`dashboard`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from gangyard.runtime.sockets import is_loopback
from gangyard_cli import addresses, terminal
from gangyard_cli.commands.target import Target, with_target

if TYPE_CHECKING:
    from contextlib import AbstractAsyncContextManager


@with_target
def dashboard(
    target: Target,
    listen: Annotated[
        str | None,
        Option(
            "--listen",
            metavar="HOST:PORT",
            help=f"Its address.  [default: {addresses.DASHBOARD}; a free port if that is taken]",
        ),
    ] = None,
    tls_dir: Annotated[
        Path | None,
        Option(
            "--tls-dir",
            metavar="DIR",
            help="Serve HTTPS with this folder's tls.crt and tls.key, and trust its ca.crt.",
        ),
    ] = None,
    insecure_no_auth: Annotated[
        bool,
        Option(
            "--insecure-no-auth", help="Allow --listen beyond loopback without TLS or a sign-in."
        ),
    ] = False,
) -> None:
    """Serve the read-only web dashboard of a running Gangyard, until interrupted.

    If that has authentication, each viewer signs in with a token of their own.

    \b
    Examples:
      gangyard dashboard
      gangyard dashboard --kubeconfig ~/.kube/config --listen 127.0.0.1:8080
    """
    import asyncio

    from gangyard.runtime.tls import Identity, TlsFolder
    from gangyard_cli.dashboard.listener import bind, serving_dashboard

    choices = addresses.dashboard_choices("--listen", listen, insecure_no_auth or bool(tls_dir))
    is_exposed = not (is_loopback(choices[0][0]) or insecure_no_auth)
    tls = TlsFolder(tls_dir) if tls_dir else None
    with bind(choices) as listener:
        if tls and target.server:
            address = addresses.checked("--server", target.server)
            credentials = tls.trusting(Identity.ADMISSION)
        else:
            address, credentials = target.address(), target.credentials()
        context = tls.ssl_context() if tls else None
        site = serving_dashboard(
            listener, address, credentials, context, must_authenticate=is_exposed
        )
        asyncio.run(_serve(site))


async def _serve(site: "AbstractAsyncContextManager[str]") -> None:
    import asyncio
    import signal

    stopping = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with site as url:
        terminal.say(f"dashboard on {url}")
        await stopping.wait()
