"""Installs what the tests need in FOLDER, without root: Kubernetes, Kafka, a browser, Go and more.

Usage: install_tools.py FOLDER [VERSION]. With a VERSION, it installs only that Kubernetes' servers.
"""

import asyncio
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import rattler
from cryptography import x509
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, pkcs12

PACKAGES = [
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm 4.*",
    "etcd",
    "buf 1.66.*",
    "grpcurl",
    "prometheus",
]
# In a folder of their own: they bring many programs that should not be on the PATH.
JAVA_PACKAGES = ["openjdk 21.*", "maven 3.9.*"]
# Firefox links against these libraries even when it is headless, and doesn't declare them.
BROWSER_PACKAGES = [
    *("firefox", "geckodriver", "gtk3", "alsa-lib", "dbus"),
    *(f"xorg-libx{name}" for name in ("composite", "cursor", "damage", "i", "randr")),
]
GO_PACKAGES = ["go-nocgo 1.26.*"]
GO_EXAMPLE = Path(__file__).parents[1] / "examples" / "go"
KAFKA_POM = Path(__file__).with_name("kafka-pom.xml")
# Java reads no certificate from a store without a password. It guards nothing.
TRUST_STORE_PASSWORD = "public"


async def install(packages: list[str], folder: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"], packages, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, folder, show_progress=False)


def trust_options(store: Path) -> str:
    """Makes Java trust the machine's authorities, such as a proxy's, which its own list lacks."""
    warnings.filterwarnings("ignore", "Parsed a serial number")  # Some old authorities have 0.
    authorities = [
        pkcs12.PKCS12Certificate(x509.load_der_x509_certificate(der), str(index).encode())
        for index, der in enumerate(ssl.create_default_context().get_ca_certs(binary_form=True))
    ]
    if not authorities:
        return ""
    encryption = BestAvailableEncryption(TRUST_STORE_PASSWORD.encode())
    store.write_bytes(pkcs12.serialize_java_truststore(authorities, encryption))
    option = "-Djavax.net.ssl.trustStore"
    return f"{option}={store} {option}Password={TRUST_STORE_PASSWORD}"


def install_kafka(folder: Path) -> None:
    jars = folder / "jars"
    shutil.rmtree(jars, ignore_errors=True)  # Those of another version would shadow these.
    with tempfile.TemporaryDirectory() as scratch:
        options = f"{trust_options(Path(scratch, 'trusted.p12'))} {os.getenv('MAVEN_OPTS', '')}"
        subprocess.run(
            [
                folder / "bin" / "mvn",
                *("--batch-mode", "--quiet", "--strict-checksums", "--file", KAFKA_POM),
                "dependency:copy-dependencies",
                f"-DoutputDirectory={jars}",
            ],
            env=os.environ | {"JAVA_HOME": str(folder / "lib" / "jvm"), "MAVEN_OPTS": options},
            check=True,
        )


def install_all(tools: Path) -> None:
    asyncio.run(install(PACKAGES, tools))
    asyncio.run(install(JAVA_PACKAGES, tools / "kafka"))
    install_kafka(tools / "kafka")
    asyncio.run(install(BROWSER_PACKAGES, tools / "browser"))
    asyncio.run(install(GO_PACKAGES, tools / "go"))
    subprocess.run([tools / "go" / "bin" / "go", "mod", "download"], cwd=GO_EXAMPLE, check=True)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    if sys.argv[2:]:
        asyncio.run(install([f"kubernetes-server {sys.argv[2]}.*"], target))
    else:
        install_all(target)
    # rattler's threads can crash the interpreter as it shuts down, after all is installed.
    os._exit(0)
