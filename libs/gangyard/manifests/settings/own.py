"""Reads Gangyard's own Configuration."""

from pathlib import Path
from typing import Any

from gangyard.manifests.durations import Duration, read_milliseconds, read_period
from gangyard.manifests.findings import Findings
from gangyard.manifests.settings.job_kinds import JobKindShape, read_job_kinds
from gangyard.manifests.settings.kafka import KafkaShape, read_kafka
from gangyard.manifests.settings.kueue import ConfigurationShape
from gangyard.manifests.settings.topology import TopologyShape, read_topology
from gangyard.manifests.settings.tpu import TpuShape, read_tpu


class GangyardShape(ConfigurationShape):
    eviction_grace_period: Duration = None
    watchdog_interval: Duration = None
    audit_interval: Duration = None
    stop_uncharged_work: bool | None = None
    repair_timeout: Duration = None
    max_waiting_workloads_per_namespace: int | None = None
    topology: TopologyShape | None = None
    kafka: KafkaShape | None = None
    job_kinds: list[JobKindShape] = []
    tpu_slices: TpuShape | None = None


def read_gangyard(shape: GangyardShape, folder: Path, findings: Findings) -> dict[str, Any]:
    """The fields of `Settings` that it sets. Relative paths start at `folder`."""
    changes: dict[str, Any] = {}
    if shape.eviction_grace_period is not None:
        changes["eviction_grace_ms"] = read_milliseconds(
            shape.eviction_grace_period, "evictionGracePeriod", findings
        )
    if shape.repair_timeout is not None:
        changes["repair_timeout_ms"] = read_milliseconds(
            shape.repair_timeout, "repairTimeout", findings
        )
    if shape.audit_interval is not None:
        changes["audit_ms"] = read_period(shape.audit_interval, "auditInterval", findings)
    if shape.stop_uncharged_work is not None:
        changes["stops_uncharged"] = shape.stop_uncharged_work
    if shape.watchdog_interval is not None:
        changes["watchdog_ms"] = read_period(shape.watchdog_interval, "watchdogInterval", findings)
    if (most := shape.max_waiting_workloads_per_namespace) is not None:
        if most < 1:
            findings.error("maxWaitingWorkloadsPerNamespace", f"must be at least 1, not {most}")
        changes["max_waiting_per_namespace"] = most
    if shape.job_kinds:
        changes["job_kinds"] = read_job_kinds(shape.job_kinds, findings)
    if shape.topology:
        changes["topology"] = read_topology(shape.topology, folder, findings)
    if shape.kafka:
        changes["kafka"] = read_kafka(shape.kafka, findings, folder)
    if shape.tpu_slices:
        changes["tpu"] = read_tpu(shape.tpu_slices, findings)
    return changes
