"""Quantities as manifests write them, quoted or not."""

from collections.abc import Mapping
from fractions import Fraction

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import Findings, comment_hint, quoted
from gangyard.manifests.names import KEY
from gangyard.model.resources import Resources, parse_amount, parse_quantity

Quantity = str | int | float


def read_amount(resource: str, quantity: Quantity, field: str, findings: Findings) -> int:
    try:
        return parse_amount(resource, str(quantity))
    except InvalidInputError as error:
        _report(error, quantity, field, findings)
        return 0


def read_fraction(quantity: Quantity, field: str, findings: Findings) -> Fraction:
    try:
        return parse_quantity(str(quantity))
    except InvalidInputError as error:
        _report(error, quantity, field, findings)
        return Fraction(0)


def read_resources(quantities: Mapping[str, Quantity], field: str, findings: Findings) -> Resources:
    if findings.strict:
        for name in quantities:
            KEY.check(name, f"{field}[{name}]", findings)
    try:
        return {name: parse_amount(name, str(text)) for name, text in quantities.items()}
    except InvalidInputError:
        return {
            name: read_amount(name, text, f"{field}[{name}]", findings)
            for name, text in quantities.items()
        }


def _report(error: InvalidInputError, quantity: Quantity, field: str, findings: Findings) -> None:
    cause = str(error).replace(repr(quantity), quoted(quantity))
    findings.error(field, cause + comment_hint(quantity))
