"""Real gRPC and HTTPS sockets, with certificates that change under them."""

import asyncio
import shutil
import ssl
import time
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from cryptography import x509

from gangyard.client import AsyncClient, Client
from gangyard.errors import InvalidInputError, UnauthenticatedError, UnavailableError
from gangyard.runtime.credentials import ANONYMOUS, Credentials
from gangyard.runtime.identity import check_proof, sign_proof
from gangyard.runtime.rpc import open_blocking_channel, translated_errors
from gangyard.runtime.tls import EXPIRY, Identity, TlsFolder
from gangyard_cli.reaching.connection import await_start
from gangyard_cli.reaching.login import Login
from tests.support.certificates import make
from tests.tls.support import serving

ADMISSION, PLACEMENT, TOPOLOGY, DASHBOARD = Identity
SECRET = "s3cret-token"


@pytest.fixture
def certs(tmp_path):
    return make(tmp_path / "certs")


def folder(certs, identity):
    return TlsFolder(certs / identity, identity)


def who(address, credentials):
    with (
        open_blocking_channel(address, credentials) as channel,
        translated_errors(address, credentials),
    ):
        return channel.unary_unary("/test/Who")(b"", timeout=30).decode()


@pytest.mark.parametrize("server", [PLACEMENT, TOPOLOGY])
def test_a_server_knows_which_service_calls(certs, server):
    with serving(folder(certs, server)) as address:
        for caller in (ADMISSION, DASHBOARD):
            assert who(address, folder(certs, caller).as_peer_of(server)) == caller
        if server is PLACEMENT:
            with pytest.raises(UnavailableError):
                who(address, Credentials(certs / "ca.crt"))
        else:
            assert who(address, Credentials(certs / "ca.crt")) == "None"


@pytest.mark.parametrize("server", [PLACEMENT, TOPOLOGY])
def test_a_service_of_another_ca_is_refused(certs, tmp_path, server):
    other = make(tmp_path / "other")
    shutil.copy(certs / "ca.crt", other / "admission")
    refused = pytest.raises(UnavailableError, match=r"ca\.crt.*lack")
    with serving(folder(certs, server)) as address, refused:
        who(address, folder(other, ADMISSION).as_peer_of(server))


def test_a_proof_holds_only_with_its_key_for_its_audience_and_for_minutes(certs):
    own, other = folder(certs, ADMISSION).current(), folder(certs, DASHBOARD).current()
    now = int(time.time()) // 60
    proof = sign_proof(own.key, own.certificate, TOPOLOGY, now)
    assert check_proof(proof, own.ca, TOPOLOGY, now + 5) is ADMISSION
    for header, audience, minute in (
        (proof, TOPOLOGY, now + 6),
        (proof, TOPOLOGY, now - 6),
        (proof, ADMISSION, now),
        (proof[:-9], TOPOLOGY, now),
        (sign_proof(other.key, own.certificate, TOPOLOGY, now), TOPOLOGY, now),
        (sign_proof(own.key, own.certificate, TOPOLOGY, now + 50_000), TOPOLOGY, now + 50_000),
    ):
        with pytest.raises(UnauthenticatedError):
            check_proof(header, own.ca, audience, minute)


@pytest.mark.parametrize("server", [PLACEMENT, TOPOLOGY])
@pytest.mark.parametrize("server_first", [True, False])
def test_no_connection_fails_while_the_ca_rotates(certs, tmp_path, server, server_first):
    mounted = shutil.copytree(certs, tmp_path / "mounted")
    old_ca, caller = (certs / "ca.crt").read_bytes(), folder(mounted, ADMISSION).as_peer_of(server)
    tls = folder(mounted, server)
    with serving(tls) as address, open_blocking_channel(address, caller) as lasting:
        call = lasting.unary_unary("/test/Who")
        for phase in range(3):
            make(certs, rotate=phase == 0)
            for each in (server, ADMISSION) if server_first else (ADMISSION, server):
                shutil.copytree(certs / each, mounted / each, dirs_exist_ok=True)
                assert who(address, caller) == call(b"", timeout=30).decode() == ADMISSION
        with pytest.raises(UnavailableError, match="not from the CA"):
            who(address, Credentials(old_ca))


def test_a_channel_reconnects_with_the_files_of_today(certs):
    caller = folder(certs, ADMISSION).as_peer_of(PLACEMENT)
    with (
        serving(folder(certs, PLACEMENT)) as address,
        open_blocking_channel(address, caller) as channel,
    ):
        call = channel.unary_unary("/test/Who")  # It has not connected yet.
        for phase in range(3):
            make(certs, rotate=phase == 0)
        assert call(b"", timeout=30) == b"admission"


async def test_https_takes_a_new_certificate_but_not_half_of_one(certs, tmp_path):
    tls = folder(certs, DASHBOARD)
    trust = ssl.create_default_context(cafile=certs / "ca.crt")
    trust.verify_flags |= ssl.VERIFY_X509_STRICT

    async def served():
        _, writer = await asyncio.open_connection(*server.sockets[0].getsockname(), ssl=trust)
        der = writer.get_extra_info("ssl_object").getpeercert(binary_form=True)
        writer.close()
        return x509.load_der_x509_certificate(der)

    start = asyncio.start_server(lambda _, w: w.close(), "127.0.0.1", 0, ssl=tls.ssl_context())
    async with await start as server:
        for number in range(2):
            before = await served()
            newer = make(shutil.copytree(certs, tmp_path / str(number)), hosts=[f"h{number}"])
            shutil.copy(newer / "dashboard/tls.key", certs / "dashboard")
            assert await served() == before
            shutil.copy(newer / "dashboard/tls.crt", certs / "dashboard")
            assert await served() == tls.current().leaf != before
    days = {k: round(v / 86_400) for (k,), (v,) in (await tls.read_metrics()).cells[EXPIRY].items()}
    assert days == {"tls.crt": 30, "ca.crt": 1825}


def test_each_failure_names_its_cause_at_once(certs, tmp_path):
    ca, other = Credentials(certs / "ca.crt"), make(tmp_path / "other")
    old = make(tmp_path / "old", datetime.now(UTC) - timedelta(days=40))
    pair = [(old / "admission" / name).read_bytes() for name in ("tls.key", "tls.crt")]
    tls, expired = folder(certs, TOPOLOGY), grpc.ssl_server_credentials([pair])
    for server, credentials, cause in (
        (serving(tls), ANONYMOUS, "it uses TLS.*--ca-file"),
        (serving(), ca, "does not use TLS.*--ca-file"),
        (serving(tls), Credentials(other / "ca.crt"), "not from the CA.*--ca-file"),
        (serving(tls, host="127.0.0.2"), ca, "not for this host name.*--host"),
        (serving(tls), tls.trusting(ADMISSION), "not for admission.gangyard.internal"),
        (serving(credentials=expired), Credentials(old / "ca.crt"), "expired.*certificates"),
    ):
        with server as address:
            with pytest.raises(UnavailableError, match=cause):
                who(address, credentials)
            with pytest.raises(UnavailableError, match=cause):
                await_start([address], credentials, 60)
    for path, cause in (
        (old / "admission", "expired on"),
        (certs / "topology", "is topology's, and admission needs"),
        (certs, "one service's folder"),
    ):
        with pytest.raises(InvalidInputError, match=f"--tls-dir.*{cause}"):
            TlsFolder(path, ADMISSION)


async def test_clients_read_a_token_file_for_each_call(certs, tmp_path):
    token, seen = tmp_path / "token", []
    token.write_text("first\n")
    with serving(folder(certs, ADMISSION), seen=seen) as address:
        options = {"ca": certs / "ca.crt", "token": token}
        async with AsyncClient(address, **options) as asynchronous:
            with Client(address, **options) as blocking:
                for content in ("first\n", "\ufeffsecond\r\n", ""):
                    token.write_text(content)
                    with pytest.raises(UnauthenticatedError, match=r"no valid token$"):
                        blocking.get("a")
                    with pytest.raises(UnauthenticatedError):
                        await asynchronous.get("a")
        hint = pytest.raises(UnauthenticatedError, match=r"--token-file.*kubectl create token")
        with Client(address, ca=(certs / "ca.crt").read_bytes()) as client, hint:
            client.get("a")
    assert seen == ["Bearer first"] * 2 + ["Bearer second"] * 4 + [None]


def test_a_token_needs_tls_except_on_loopback():
    seen = []
    with (
        serving(seen=seen) as address,
        Client(address, token=SECRET) as client,
        pytest.raises(UnauthenticatedError),
    ):
        client.get("a")
    assert seen == [f"Bearer {SECRET}"]
    with (
        serving() as address,
        pytest.raises(InvalidInputError, match=r"without TLS.*--ca-file"),
    ):
        Client(f"ipv4:{address}", token=SECRET)  # Only a plain loopback address is exempt.


def test_no_message_shows_a_secret(certs, tmp_path):
    key = certs / "admission/tls.key"
    for options, cause in (
        ({"token": f"Bearer {SECRET}"}, "one word"),
        ({"token": tmp_path / SECRET}, "can't read the token file"),
        ({"token": " "}, "is empty"),
        ({"ca": key}, "holds no certificate"),
        ({"ca": key.read_text()}, "give PEM as bytes"),
    ):
        with pytest.raises(InvalidInputError, match=cause) as raised:
            Client("127.0.0.1:0", **options)
        assert SECRET not in str(raised.value)
        assert "PRIVATE" not in str(raised.value)
    shown = repr([Credentials(token=SECRET), folder(certs, ADMISSION).current()])
    assert SECRET not in shown
    assert "PRIVATE" not in shown


def test_flags_come_before_the_environment(monkeypatch, tmp_path):
    cluster = Credentials(b"cluster", "context", "name")
    assert Login().credentials(cluster) == cluster
    monkeypatch.setenv("GANGYARD_CA_FILE", str(tmp_path / "ca"))
    monkeypatch.setenv("GANGYARD_TOKEN", "given")
    assert Login().credentials() == Credentials(tmp_path / "ca", "given")
    assert Login().credentials(cluster) == Credentials(b"cluster", "given", "name")
    monkeypatch.setenv("GANGYARD_TOKEN_FILE", str(tmp_path / "token"))
    assert Login().credentials().token == tmp_path / "token"
    assert Login(tmp_path, tmp_path).credentials(cluster) == Credentials(tmp_path, tmp_path, "name")
