"""What is wrong with an object, field by field.

A field path reads `spec.podSets[0].count`, with a map's key in brackets: `metadata.labels[team]`.
"""

import difflib
import re
from collections.abc import Iterable, Sequence
from enum import Enum, IntEnum, auto
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.manifests.kinds import ObjectRef

_LONGEST_QUOTE = 80


class ManifestError(InvalidInputError):
    """Its message has one line for each of `errors`. `warnings` are those found on the way."""

    def __init__(self, errors: Sequence[str], warnings: Sequence[str] = ()) -> None:
        super().__init__("\n".join(errors))
        self.errors = list(errors)
        self.warnings = list(warnings)


class Rigour(IntEnum):
    STORED = 0  # Accepted earlier. Only what can't be translated is refused.
    WEBHOOK = 1  # All rules apply, but the API server has checked and filled in its own kinds.
    FILE = 2


class Finding(NamedTuple):
    field: str
    cause: str


class Topic(Enum):
    """The findings that lint tells apart from other errors and warnings."""

    UNKNOWN_FIELD = auto()
    INEFFECTIVE = auto()
    NO_SELECTOR = auto()
    DUPLICATE = auto()
    IGNORED_CONSTRAINT = auto()
    UNMET_CONSTRAINT = auto()
    SKIPPED = auto()


class Findings:
    """Collects instead of raising, so that one run reports every fault.

    `references` are the objects that a file's translation looked up, with the field of each.
    """

    def __init__(self, rigour: Rigour = Rigour.STORED) -> None:
        self.rigour = rigour
        self.strict = rigour > Rigour.STORED
        self.errors: list[Finding] = []
        self.warnings: list[Finding] = []
        self.topics: dict[Finding, Topic] = {}
        self.keeps_references = rigour is Rigour.FILE
        self.keeps_warnings = self.strict
        self.references: dict[ObjectRef, str] = {}
        self._broken_rules = 0
        self._spellings: list[tuple[str, str]] = []

    @property
    def has_meaning(self) -> bool:
        """Whether the translation is what the object says, even if that is refused."""
        return len(self.errors) <= self._broken_rules

    def error(self, field: str, cause: str, topic: Topic | None = None) -> None:
        """The object can't be translated."""
        self.errors.append(self._finding(field, cause, topic))

    def broken_rule(self, field: str, cause: str, topic: Topic | None = None) -> None:
        """The object has a meaning, but is refused unless it was accepted earlier."""
        if self.strict:
            self._broken_rules += 1
            self.error(field, cause, topic)

    def warn(self, field: str, cause: str, topic: Topic | None = None) -> None:
        if self.keeps_warnings:
            self.warnings.append(self._finding(field, cause, topic))

    def skip(self, why: str) -> None:
        if self.strict:
            self.warn("", f"skipped: {why}", Topic.SKIPPED)

    def refer(self, field: str, ref: ObjectRef) -> None:
        if self.keeps_references and ref.name and ref not in self.references:
            self.references[ref] = self.spelt(field)

    def _finding(self, field: str, cause: str, topic: Topic | None) -> Finding:
        finding = Finding(self.spelt(field), cause)
        if topic:
            self.topics[finding] = topic
        return finding

    def at_most(self, limit: int, count: int, field: str, what: str = "entries") -> None:
        if count > limit:
            self.broken_rule(field, f"has {count} {what}; the limit is {limit}")

    def respell(self, pattern: str, replacement: str) -> None:
        """Rewrites the start of later paths, once a body no longer looks as the user wrote it."""
        self._spellings.append((pattern, replacement))

    def spelt(self, field: str) -> str:
        for pattern, replacement in reversed(self._spellings):
            field = re.sub(f"^{pattern}", replacement, field)
        return field

    def raise_errors(self, subject: str = "") -> None:
        if self.errors:
            raise ManifestError([sentence(subject, *error) for error in self.errors])

    def warning_lines(self) -> list[str]:
        return [sentence(*warning) for warning in self.warnings]


def sentence(*parts: str) -> str:
    """Joins the parts of a message into one line, whatever characters users' keys hold."""
    text = ": ".join(filter(None, parts))
    return (
        text
        if text.isprintable()
        else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
    )


def quoted(value: object) -> str:
    text = repr(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:_LONGEST_QUOTE]}..."


def comment_hint(value: object) -> str:
    glued = isinstance(value, str) and re.search(r"\S#", value)
    return "; a comment needs a space before '#'" if glued else ""


def closest(word: str, choices: Iterable[str], cutoff: float = 0.7) -> str:
    """The choice that `word` is probably a misspelling of, if any."""
    lowered = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word[:_LONGEST_QUOTE].lower(), lowered, 1, cutoff)
    return lowered[matches[0]] if matches else ""


def indentation_hint(parent: str) -> str:
    return f"{quoted(parent)} is empty, so the lines after it may have lost their indentation"
