"""Building blocks for structural OpenAPI schemas."""

from typing import Any

Schema = dict[str, Any]

_DNS_LABEL = "[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_DNS_NAME = rf"{_DNS_LABEL}(\.{_DNS_LABEL})*"


def record(*required: str, **fields: Schema) -> Schema:
    return {"type": "object", "properties": fields} | ({"required": required} if required else {})


def array(items: Schema, least: int = 0, most: int | None = None) -> Schema:
    limits = {name: n for name, n in (("minItems", least), ("maxItems", most)) if n}
    return {"type": "array", "items": items} | limits


def keyed(key: str, items: Schema, least: int = 0, most: int | None = None) -> Schema:
    """A list with unique keys, in which server-side apply gives each entry its own manager."""
    as_map = {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
    return array(items, least, most) | as_map


def mapping(values: Schema) -> Schema:
    return {"type": "object", "additionalProperties": values}


def atomic(schema: Schema) -> Schema:
    """An object that one manager owns whole, which also keeps `managedFields` short."""
    return schema | {"x-kubernetes-map-type": "atomic"}


def default(schema: Schema, value: object) -> Schema:
    return schema | {"default": value}


def choice(*values: str) -> Schema:
    return {"type": "string", "enum": values}


def policy(usual: str, *others: str) -> Schema:
    return default(choice(usual, *others), usual)


def at_least(minimum: int) -> Schema:
    return INT32 | {"minimum": minimum}


TEXT: Schema = {"type": "string"}
BOOLEAN: Schema = {"type": "boolean"}
INT64: Schema = {"type": "integer", "format": "int64"}
INT32: Schema = {"type": "integer", "format": "int32", "minimum": -(2**31), "maximum": 2**31 - 1}
COUNT = at_least(0)
TIME = TEXT | {"format": "date-time"}
MESSAGE = TEXT | {"maxLength": 32768}
LABELS = mapping(TEXT)
NAME = TEXT | {"maxLength": 253, "pattern": f"^{_DNS_NAME}$"}
SHORT_NAME = TEXT | {"maxLength": 63, "pattern": f"^{_DNS_LABEL}$"}
LABEL_KEY = TEXT | {"pattern": rf"^({_DNS_NAME}/)?[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?$"}
OPEN: Schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
OPAQUE = atomic(OPEN)
QUANTITY: Schema = {
    "x-kubernetes-int-or-string": True,
    "minimum": 0,
    "pattern": r"^\+?(\d+\.?\d*|\.\d+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?\d+)?$",
}
QUANTITIES = mapping(QUANTITY)

_REQUIREMENT = record(
    *("key", "operator"),
    key=TEXT,
    operator=choice("In", "NotIn", "Exists", "DoesNotExist"),
    values=array(TEXT),
)
LABEL_SELECTOR = atomic(record(matchLabels=LABELS, matchExpressions=array(_REQUIREMENT)))

_CONDITION = record(
    *("type", "status", "reason", "message", "lastTransitionTime"),
    type=TEXT,
    status=choice("True", "False", "Unknown"),
    reason=TEXT | {"minLength": 1},
    message=MESSAGE,
    lastTransitionTime=TIME,
    observedGeneration=INT64,
)
CONDITIONS = keyed("type", atomic(_CONDITION))

_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
TAINTS = array(
    record("key", "effect", key=TEXT, value=TEXT, effect=choice(*_EFFECTS), timeAdded=TIME), most=8
)
TOLERATIONS = array(
    record(
        key=TEXT,
        operator=choice("Equal", "Exists"),
        value=TEXT,
        effect=choice(*_EFFECTS),
        tolerationSeconds=INT64,
    ),
    most=8,
)
