"""The messages of selectors.proto. `field` names the selector in an error."""

from collections.abc import Iterable
from typing import cast, get_args

from gangyard.common.v1 import selectors_pb2 as pb
from gangyard.errors import InvalidInputError
from gangyard.model.selectors import NodeTerm, Operator, Requirement, Selector


def encode_selector(selector: Selector) -> list[pb.Requirement]:
    return [pb.Requirement(key=r.key, operator=r.operator, values=r.values) for r in selector]


def decode_selector(messages: Iterable[pb.Requirement], field: str = "selector") -> Selector:
    for message in messages:
        if message.operator not in get_args(Operator):
            raise InvalidInputError(
                f"{field}: the operator {message.operator!r} is not one of "
                + ", ".join(get_args(Operator))
            )
    return tuple(Requirement(m.key, cast(Operator, m.operator), tuple(m.values)) for m in messages)


def encode_label_selector(selector: Selector | None) -> pb.LabelSelector | None:
    """For a field in which no selector and an empty one differ."""
    return None if selector is None else pb.LabelSelector(requirements=encode_selector(selector))


def encode_node_term(term: NodeTerm) -> pb.NodeSelectorTerm:
    return pb.NodeSelectorTerm(
        labels=encode_selector(term.labels), fields=encode_selector(term.fields)
    )


def decode_node_term(message: pb.NodeSelectorTerm, field: str = "node_affinity") -> NodeTerm:
    return NodeTerm(decode_selector(message.labels, field), decode_selector(message.fields, field))
