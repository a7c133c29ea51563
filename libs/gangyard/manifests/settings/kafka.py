"""Reads the `kafka` section of Gangyard's Configuration."""

import re
from pathlib import Path
from typing import Any, Literal

from gangyard.manifests.findings import Findings, comment_hint, quoted
from gangyard.manifests.names import comma_separated
from gangyard.manifests.shapes import Shape
from gangyard.model.kafka import KafkaSasl, KafkaSettings, KafkaTls

_DEFAULTS = KafkaSettings(())
_SERVER = re.compile(r"(?:[-\w.]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])(?::([0-9]{1,5}))?", re.ASCII)
_TOPIC = re.compile(r"(?!\.\.?\Z)[-\w.]{1,249}", re.ASCII)


class _Tls(Shape):
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""


class _Sasl(Shape):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
    username: str
    password_file: str


class KafkaShape(Shape):
    bootstrap_servers: Any  # A list, or the text with commas that Kafka's own tools take.
    topology_topic: str = _DEFAULTS.topology_topic
    workload_topic: str = _DEFAULTS.workload_topic
    tls: _Tls | None = None
    sasl: _Sasl | None = None


def check_kafka_blanks(section: object, findings: Findings) -> None:
    """Takes the section as written: an empty `tls:` must not quietly mean plain text."""
    if not isinstance(section, dict):
        return
    for key, advice in (
        ("tls", "write `tls: {}` to trust the system's authorities, or remove it"),
        ("sasl", "give its mechanism, username and passwordFile, or remove it"),
        ("topologyTopic", 'name a topic, or write "" to turn the feed off'),
        ("workloadTopic", 'name a topic, or write "" to turn the feed off'),
    ):
        if key in section and section[key] is None:
            findings.error(f"kafka.{key}", f"is empty; {advice}")


def read_kafka(shape: KafkaShape, findings: Findings, folder: Path) -> KafkaSettings:
    """Files are relative to `folder`, and are not opened yet: a secret may be mounted later."""
    topics = {"topologyTopic": shape.topology_topic, "workloadTopic": shape.workload_topic}
    for field, topic in topics.items():
        if topic and not _TOPIC.fullmatch(topic):
            findings.error(
                f"kafka.{field}",
                f"{quoted(topic)} is not a valid topic: use up to 249 letters, digits, '.', '_' "
                f"and '-'{comment_hint(topic)}",
            )
    if shape.workload_topic and shape.workload_topic == shape.topology_topic:
        findings.error("kafka.workloadTopic", "must differ from topologyTopic")
    if shape.sasl and shape.sasl.mechanism == "PLAIN" and not shape.tls:
        findings.warn("kafka.sasl.mechanism", "without tls, PLAIN sends the password in the clear")
    return KafkaSettings(
        _read_servers(shape.bootstrap_servers, findings),
        shape.topology_topic,
        shape.workload_topic,
        _read_tls(shape.tls, findings, folder) if shape.tls else None,
        _read_sasl(shape.sasl, findings, folder) if shape.sasl else None,
    )


def _read_servers(given: object, findings: Findings) -> tuple[str, ...]:
    field = "kafka.bootstrapServers"
    entries = [given] if isinstance(given, str) else given
    if not (isinstance(entries, list) and all(isinstance(entry, str) for entry in entries)):
        findings.error(field, "must be a list of host:port, with no space after the ':'")
        return ()
    servers = comma_separated(",".join(entries))
    if not servers:
        findings.error(field, "needs at least one host:port")
    for server in servers:
        match = _SERVER.fullmatch(server)
        if "://" in server or "@" in server:  # Not quoted, since it may hold a password.
            findings.error(field, "takes host:port, not a URL; tls and sasl choose the protocol")
        elif not match or not 0 < int(match[1] or 9092) < 2**16:
            findings.error(field, f"{quoted(server)} is not a host:port{comment_hint(server)}")
    return servers


def _read_tls(shape: _Tls, findings: Findings, folder: Path) -> KafkaTls:
    if shape.key_file and not shape.cert_file:
        findings.error("kafka.tls.certFile", "is required with keyFile")
    names = {"caFile": shape.ca_file, "certFile": shape.cert_file, "keyFile": shape.key_file}
    return KafkaTls(*(_file(name, f"tls.{key}", findings, folder) for key, name in names.items()))


def _read_sasl(shape: _Sasl, findings: Findings, folder: Path) -> KafkaSasl:
    for field, value in (("username", shape.username), ("passwordFile", shape.password_file)):
        if not value:
            findings.error(f"kafka.sasl.{field}", "is required")
    password_file = _file(shape.password_file, "sasl.passwordFile", findings, folder)
    return KafkaSasl(shape.mechanism, shape.username, password_file)


def _file(name: str, field: str, findings: Findings, folder: Path) -> str:
    if not name.isprintable():  # Such as a pasted key, which later errors would put in the log.
        findings.error(f"kafka.{field}", "must be the path of a file, not its content")
    return name and str(folder / name)
