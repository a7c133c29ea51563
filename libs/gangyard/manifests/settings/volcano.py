"""Reads Volcano's scheduler configuration, and names what has no effect here."""

import math
from collections.abc import Callable
from typing import Any

from gangyard.manifests.findings import Findings, closest, quoted
from gangyard.manifests.kinds import Json
from gangyard.manifests.names import KEY, comma_separated
from gangyard.manifests.settings.kueue import NO_EFFECT
from gangyard.manifests.shapes import KubernetesShape
from gangyard.model.resources import CPU, Resources
from gangyard.model.settings import Entitlement, HistoryPolicy, Sharing

CONFIG_KEY = "volcano-scheduler.conf"

_PREEMPT, _RECLAIM = ("preempt", "gangpreempt"), ("reclaim", "gangreclaim")
_ACTIONS = ("enqueue", "allocate", "backfill", *_PREEMPT, *_RECLAIM)
_ENTITLEMENTS = {"proportion": Entitlement.WEIGHT, "capacity": Entitlement.DESERVED}
# What these do is always done, so listing them is no mistake.
_BUILT_IN = (
    *("priority", "gang", "predicates", "network-topology-aware"),
    *("numa-aware", "deviceshare", "task-topology", "group-topology-affinity"),
)
_READ = ("drf", "fairshare", "binpack", *_ENTITLEMENTS)
_WITHOUT_EFFECT = (
    *("conformance", "overcommit", "nodeorder", "sla", "tdm", "usage", "pdb", "cdp", "extender"),
    *("nodegroup", "resourcequota", "rescheduling", "resource-strategy-fit"),
)
_ALWAYS_STORED = ("persistState", "stateNamespace", "stateConfigMap", "flushIntervalSeconds")
_MAX_NUMBER = 10**6


class _Tier(KubernetesShape):
    plugins: list[dict[str, Any]] = []


class SchedulerShape(KubernetesShape):
    unread = "configurations metrics"

    actions: str = ""
    tiers: list[_Tier] = []


class _Plugin:
    """Whatever is not taken from its switches and arguments has no effect."""

    def __init__(self, body: Json, field: str, findings: Findings) -> None:
        self.field, self._findings = field, findings
        self._switches = {k: v for k, v in body.items() if k not in ("name", "arguments")}
        arguments = body.get("arguments") or {}
        if not isinstance(arguments, dict):
            findings.error(f"{field}.arguments", "must be a mapping; check the indentation")
        self.arguments: Json = dict(arguments) if isinstance(arguments, dict) else {}

    def switch(self, name: str) -> bool:
        value = self._switches.pop(name, None)
        if not isinstance(value, bool | None):
            self._findings.error(
                f"{self.field}.{name}", f"must be true or false, not {quoted(value)}"
            )
        return value is not False

    def number(self, key: str, default: float, positive: bool = False) -> float:
        value = self.arguments.pop(key, default)
        try:
            number = math.nan if isinstance(value, bool) else float(value)
        except (TypeError, ValueError):
            number = math.nan
        if 0 <= number <= _MAX_NUMBER and (number or not positive):
            return number
        least = "above 0" if positive else "from 0"
        self._fail(key, f"must be a number {least} to {_MAX_NUMBER:,}, not {quoted(value)}")
        return default

    def names(self, key: str) -> list[str]:
        value = self.arguments.pop(key, None) or ""
        if not isinstance(value, str):
            self._fail(key, f"must be names with commas between them, not {quoted(value)}")
            return []
        return list(comma_separated(value))

    def resources(self, key: str) -> list[str]:
        names = self.names(key)
        for name in names:
            KEY.check(name, self._field_of(key), self._findings)
        return names

    def resource(self, key: str, default: str) -> str:
        names = self.resources(key)
        if len(names) > 1:
            self._fail(key, "must name one resource")
        return names[0] if names else default

    def report_the_rest(self) -> None:
        for name, value in self._switches.items():
            if not name.startswith("enable"):
                cause = "unknown field; check the indentation of `arguments`"
                self._findings.error(f"{self.field}[{name}]", cause)
            elif value is not True:  # Everything that has a switch is on here.
                self._findings.warn(f"{self.field}.{name}", NO_EFFECT)
        for key in self.arguments:
            kept = key.removeprefix("fairshare.") in _ALWAYS_STORED
            cause = f"{NO_EFFECT}: history is always stored" if kept else NO_EFFECT
            self._findings.warn(self._field_of(key), cause)

    def _fail(self, key: str, cause: str) -> None:
        self._findings.error(self._field_of(key), cause)

    def _field_of(self, key: str) -> str:
        return f"{self.field}.arguments[{key}]"


def is_scheduler_configuration(body: Json) -> bool:
    """It has neither a kind nor a version."""
    return "kind" not in body and not body.keys().isdisjoint(("actions", "tiers"))


def read_scheduler(shape: SchedulerShape, findings: Findings) -> dict[str, Any]:
    """The fields of `Settings` that it sets."""
    actions = _read_actions(shape.actions, findings)
    plugins = _read_plugins(shape, findings)

    def is_on(plugin: str, switch: str) -> bool:
        return plugin in plugins and plugins[plugin].switch(switch)

    sharers = [name for name in _ENTITLEMENTS if name in plugins]
    if len(sharers) > 1:
        findings.error(plugins["capacity"].field, "can't be combined with proportion")
    elif not sharers:
        findings.warn("tiers", "has neither proportion nor capacity; queues' limits still hold")
    if "priority" not in plugins:
        findings.warn("tiers", "has no priority plugin; priorities still order the queues")
    outranks = is_on("priority", "enablePreemptable")
    reclaims = any(is_on(name, "enableReclaimable") for name in sharers)
    for name in plugins.keys() & {"gang", "drf"}:
        # Volcano's stock file turns these off, and here they never choose the victims.
        plugins[name].switch("enablePreemptable")
    sharing = Sharing(
        entitlement=_ENTITLEMENTS[sharers[0]] if sharers else Entitlement.EITHER,
        preempt=_evicts(actions, _PREEMPT, outranks, "priority", findings),
        reclaim=_evicts(actions, _RECLAIM, reclaims, "proportion or capacity", findings),
        drf=is_on("drf", "enableJobOrder"),
        history=_read_if_on(plugins, "fairshare", "enableJobOrder", _read_history),
    )
    weights = _read_if_on(plugins, "binpack", "enableNodeOrder", _read_binpack)
    for plugin in plugins.values():
        plugin.report_the_rest()
    return {"sharing": sharing, "packing_weights": weights or {}}


def _read_actions(text: str, findings: Findings) -> set[str]:
    actions = comma_separated(text)
    for action in actions:
        if action == "shuffle":
            findings.warn("actions", f"shuffle {NO_EFFECT}")
        elif action not in _ACTIONS:
            meant = closest(action, _ACTIONS)
            hint = f"did you mean {meant}?" if meant else f"the actions are {', '.join(_ACTIONS)}"
            findings.error("actions", f"{quoted(action)} is no action; {hint}")
    if "allocate" not in actions:
        findings.warn("actions", "lacks allocate; Gangyard starts jobs all the same")
    return set(actions)


def _read_plugins(shape: SchedulerShape, findings: Findings) -> dict[str, _Plugin]:
    plugins: dict[str, _Plugin] = {}
    for tier_index, tier in enumerate(shape.tiers):
        for index, body in enumerate(tier.plugins):
            field, name = f"tiers[{tier_index}].plugins[{index}]", body.get("name")
            if not (name and isinstance(name, str)):
                findings.error(f"{field}.name", "is required, as text")
            elif name in plugins:
                findings.warn(field, f"{NO_EFFECT}: {name} is listed earlier")
            elif name in _BUILT_IN or name in _READ:
                plugins[name] = _Plugin(body, field, findings)
            elif name not in _WITHOUT_EFFECT and (meant := closest(name, _READ + _BUILT_IN, 0.8)):
                findings.error(f"{field}.name", f"unknown plugin; did you mean {meant}?")
            else:
                findings.warn(field, f"the plugin {quoted(name)} {NO_EFFECT}")
    return plugins


def _evicts(
    actions: set[str], names: tuple[str, ...], allowed: bool, plugin: str, findings: Findings
) -> bool:
    listed = not actions.isdisjoint(names)
    if listed and not allowed:
        findings.warn("actions", f"{names[0]} stays off, as no {plugin} plugin offers victims")
    return listed and allowed


def _read_if_on(
    plugins: dict[str, _Plugin], name: str, switch: str, read: Callable[[_Plugin], Any]
) -> Any:
    return read(plugins[name]) if name in plugins and plugins[name].switch(switch) else None


def _read_history(plugin: _Plugin) -> HistoryPolicy:
    stock, prefix = HistoryPolicy(), "fairshare.resourceKey."
    minutes = plugin.number("fairshare.halfLifeMinutes", stock.half_life_ms / 60_000, positive=True)
    resource = plugin.resource("fairshare.resourceKey", stock.resource)
    keys = [key for key in plugin.arguments if key.startswith(prefix)]
    if plugin.arguments.get("fairshare.enableEnqueueGate") in (False, "false"):
        del plugin.arguments["fairshare.enableEnqueueGate"]
    return HistoryPolicy(
        half_life_ms=math.ceil(minutes * 60_000),
        resource=resource,
        resources={key.removeprefix(prefix): plugin.resource(key, resource) for key in keys},
        queues=tuple(plugin.names("fairshare.targetQueues")),
    )


def _read_binpack(plugin: _Plugin) -> Resources:
    """Empty without arguments: Volcano's stock weights would leave GPUs out of the count."""
    if not plugin.number("binpack.weight", 1):
        return {}
    keys = {CPU: "binpack.cpu", "memory": "binpack.memory"}
    keys |= {name: f"binpack.resources.{name}" for name in plugin.resources("binpack.resources")}
    if len(keys) == 2 and plugin.arguments.keys().isdisjoint(keys.values()):
        return {}
    return {resource: round(plugin.number(key, 1)) for resource, key in keys.items()}
