"""Kubernetes' rules for names and labels."""

import re
import secrets
from collections.abc import Mapping
from typing import NamedTuple

from gangyard.manifests.findings import Findings, comment_hint, quoted

_DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = rf"{_DNS_LABEL}(?:\.{_DNS_LABEL})*"
_WORD = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_ENDS = "starting and ending with a letter or digit"


class Syntax(NamedTuple):
    pattern: re.Pattern[str]
    rule: str

    def check(self, text: str, field: str, findings: Findings) -> None:
        if findings.strict and not self.pattern.fullmatch(text):
            cause = f"{quoted(text)} is not a valid {self.rule}{comment_hint(text)}"
            findings.error(field, cause if text else "is required")


NAME = Syntax(
    re.compile(rf"(?=.{{1,253}}\Z){_SUBDOMAIN}"),
    f"name: use up to 253 lower-case letters, digits, '-' and '.', {_ENDS}",
)
SHORT_NAME = Syntax(
    re.compile(rf"(?=.{{1,63}}\Z){_DNS_LABEL}"),
    f"name: use up to 63 lower-case letters, digits and '-', {_ENDS}",
)
KEY = Syntax(
    re.compile(rf"(?:(?=[^/]{{1,253}}/){_SUBDOMAIN}/)?{_WORD}"),
    "key: use an optional prefix such as example.com/, then up to 63 letters, digits, '-', '_' "
    f"and '.', {_ENDS}",
)
LABEL_VALUE = Syntax(
    re.compile(rf"(?:{_WORD})?"),
    f"label value: use up to 63 letters, digits, '-', '_' and '.', {_ENDS}",
)


def comma_separated(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def check_labels(labels: Mapping[str, str], field: str, findings: Findings) -> None:
    if not findings.strict:
        return
    for key, value in labels.items():
        if not (KEY.pattern.fullmatch(key) and LABEL_VALUE.pattern.fullmatch(value)):
            KEY.check(key, f"{field}[{key}]", findings)
            LABEL_VALUE.check(value, f"{field}[{key}]", findings)


def random_suffix() -> str:
    """What Kubernetes appends to a `generateName`. Its alphabet spells no words."""
    return "".join(secrets.choice("bcdfghjklmnpqrstvwxz2456789") for _ in range(5))
