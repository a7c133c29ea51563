"""A CA and a server certificate that last for one run: each start registers its own CA."""

import ipaddress
import ssl
import tempfile
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

_CLOCK_SKEW = timedelta(days=1)
_LIFETIME = timedelta(days=3650)
_AUTHORITY = x509.Name.from_rfc4514_string("CN=gangyard-webhook-ca")
_SERVER = x509.Name.from_rfc4514_string("CN=gangyard-webhook")


def make_tls(host: str) -> tuple[ssl.SSLContext, bytes]:
    """A server context for `host`, and the certificate of its CA in PEM."""
    authority_key, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    now = datetime.now(UTC)

    def issue(name: x509.Name, key: ec.EllipticCurvePrivateKey, use: x509.ExtensionType) -> bytes:
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            _AUTHORITY, name, key.public_key(), serial, now - _CLOCK_SKEW, now + _LIFETIME
        )
        certificate = builder.add_extension(use, critical=True).sign(authority_key, hashes.SHA256())
        return certificate.public_bytes(Encoding.PEM)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # The ssl module reads keys only from files.
    with tempfile.NamedTemporaryFile() as chain:
        chain.write(issue(_SERVER, server_key, x509.SubjectAlternativeName([_general_name(host)])))
        chain.write(server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
        chain.flush()
        context.load_cert_chain(chain.name)
    return context, issue(_AUTHORITY, authority_key, x509.BasicConstraints(ca=True, path_length=0))


def _general_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
