"""Reads the `tpuSlices` section of Gangyard's Configuration."""

from typing import Literal

from gangyard.manifests.durations import Duration, read_milliseconds, read_period
from gangyard.manifests.findings import Findings
from gangyard.manifests.shapes import Shape
from gangyard.manifests.tpu.shapes import MOST_SUB_BLOCKS
from gangyard.model.settings import TpuSettings

_DEFAULTS = TpuSettings()


class TpuShape(Shape):
    controller: Literal["Gangyard", "External"] = "Gangyard"
    max_sub_blocks: int = _DEFAULTS.max_sub_blocks
    healthy_only: bool = _DEFAULTS.healthy_only
    reuse: bool = _DEFAULTS.reuse
    idle_timeout: Duration = None
    activation_timeout: Duration = None
    retry_delay: Duration = None


def read_tpu(shape: TpuShape, findings: Findings) -> TpuSettings:
    if not 1 <= shape.max_sub_blocks <= MOST_SUB_BLOCKS:
        findings.error(
            "tpuSlices.maxSubBlocks",
            f"must be from 1 to {MOST_SUB_BLOCKS}, a whole block, not {shape.max_sub_blocks}",
        )
    managed = shape.controller == "Gangyard"
    times = {}
    for name, key, given, reader in (
        ("idle_ms", "idleTimeout", shape.idle_timeout, read_period),
        ("activation_ms", "activationTimeout", shape.activation_timeout, read_period),
        ("retry_delay_ms", "retryDelay", shape.retry_delay, read_milliseconds),
    ):
        if given is not None:
            times[name] = reader(given, f"tpuSlices.{key}", findings)
            if not managed:
                findings.warn(f"tpuSlices.{key}", "has no effect with controller: External")
    return TpuSettings(managed, shape.max_sub_blocks, shape.healthy_only, shape.reuse, **times)
