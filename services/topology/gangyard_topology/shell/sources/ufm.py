"""Asks a UFM server for the fabric's ports."""

import base64
import codecs
import re
import ssl
from functools import partial
from pathlib import Path

import aiohttp

from gangyard.errors import InvalidInputError, UnavailableError
from gangyard.kube.client import Kube
from gangyard.manifests.tree_sources.files import read_source_file
from gangyard.manifests.tree_sources.ufm import read_ports
from gangyard.model.fabric import Fabric
from gangyard.model.topology_settings import UfmSource
from gangyard.runtime.threads import detached
from gangyard_topology.shell.sources.cluster_reads import read_login

MAX_ANSWER_BYTES = 100 * 2**20

_ADVICE = {401: "check the credentials", 403: "check the user's role", 404: "check the endpoint"}


async def fetch_fabric(source: UfmSource, kube: Kube | None) -> Fabric:
    """Credentials and authorities are read each time, so they can be rotated."""
    api = "ufmRestV3" if source.token_file else "ufmRest"
    headers = {"Authorization": f"Basic {await _credentials(source, kube)}"}
    tls = await detached(partial(_authorities, source.ca_file)) if source.verify else False
    timeout = aiohttp.ClientTimeout(total=source.timeout_ms / 1000)
    url = f"{source.endpoint}/{api}/resources/ports"
    try:
        async with (
            aiohttp.ClientSession(timeout=timeout) as session,
            session.get(url, headers=headers, ssl=tls, allow_redirects=False) as reply,
        ):
            content = await _content(reply, source.endpoint)
    except TimeoutError:
        cause = f"no answer within {source.timeout_ms / 1000:g} s"
    except aiohttp.ClientConnectorCertificateError as error:
        detail = getattr(error.certificate_error, "verify_message", "invalid")
        cause = f"its certificate is not trusted ({detail})"
    except aiohttp.ClientConnectorError as error:
        cause = f"can't connect ({error.strerror})"
    except aiohttp.ClientError as error:
        # Its text may repeat what the server sent, and so the request's headers.
        cause = f"the exchange failed ({type(error).__name__})"
    else:
        return await detached(partial(read_ports, content))
    raise UnavailableError(f"{source.endpoint}: {cause}")


async def _content(reply: aiohttp.ClientResponse, endpoint: str) -> bytearray:
    if reply.status != 200:
        redirect = "redirects are not followed" if 300 <= reply.status < 400 else ""
        advice = _ADVICE.get(reply.status, redirect)
        raise UnavailableError(f"{endpoint} answered {reply.status}; {advice}".removesuffix("; "))
    content = bytearray()
    async for chunk in reply.content.iter_any():
        content += chunk
        if max(len(content), reply.content_length or 0) > MAX_ANSWER_BYTES:
            raise UnavailableError(f"{endpoint}: the answer is over {MAX_ANSWER_BYTES:,} bytes")
    return content


async def _credentials(source: UfmSource, kube: Kube | None) -> str:
    if source.token_file:
        token = (await _read_secret(source.token_file, "tokenFile")).strip()
        if not re.fullmatch(rb"[!-~]+", token):
            raise InvalidInputError("tokenFile: must hold the token alone, on one line")
        return token.decode()
    if source.secret:
        login = await read_login(kube, source.secret)
    elif source.password_file:
        login = source.username.encode(), await _read_secret(source.password_file, "passwordFile")
    else:
        raise InvalidInputError("the ufm source needs credentials.secretRef")
    return base64.b64encode(b":".join(part.rstrip(b"\r\n") for part in login)).decode()


async def _read_secret(file: str, field: str) -> bytes:
    """Errors name the field and not the path, in whose place someone may have put the secret."""
    content = await detached(partial(read_source_file, Path(file), field))
    return content.removeprefix(codecs.BOM_UTF8)


def _authorities(ca_file: str) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file or None)
    except OSError as error:
        raise InvalidInputError(f"caFile: {ca_file}: {error.strerror}") from None
