"""Reads what -f, --config and --fair-sharing name."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gangyard.errors import InvalidInputError
from gangyard.manifests import ManifestFile, read_files
from gangyard.manifests.documents import is_foreign
from gangyard.manifests.settings import examine_settings, notes_or_raise, peer_of
from gangyard.model.settings import Settings, ShareRule
from gangyard.wire.state import FORMAT
from gangyard_cli import terminal


class Given(NamedTuple):
    """`peers` are those for which --config has a document."""

    settings: Settings = Settings()
    peers: frozenset[str] = frozenset()


def load_manifests(paths: Sequence[Path]) -> list[ManifestFile]:
    """Leaves out what only happens to lie in a folder, such as a chart's values.yaml."""
    files, named = read_files(paths), {"<stdin>", *map(str, paths)}
    foreign = [file.name for file in files if file.name not in named and is_foreign(file)]
    terminal.warn(f"{name}: skipped: it holds no Kubernetes object" for name in foreign)
    if paths and len(files) == len(foreign):
        folders = ", ".join(map(str, paths))
        what = "manifest" if files else ".yaml, .yml or .json file"
        raise InvalidInputError(f"{folders}: holds no {what}")
    return [file for file in files if file.name not in foreign]


def load_settings(
    config: Path | None,
    fair_sharing: bool,
    scheduling: bool = True,
    fallback: Settings | None = None,
) -> Settings:
    return load_given(config, fair_sharing, scheduling, fallback).settings


def load_given(
    config: Path | None,
    fair_sharing: bool,
    scheduling: bool = True,
    fallback: Settings | None = None,
) -> Given:
    unconfigured = fallback or Settings()
    settings, readings = examine_settings(config, scheduling) if config else (unconfigured, [])
    terminal.warn(notes_or_raise(readings))
    if fair_sharing and not settings.share_rules:
        settings = replace(settings, share_rules=(ShareRule.FINAL, ShareRule.INITIAL))
    peers = (peer_of(document.body) for document, _ in readings)
    return Given(settings, frozenset(filter(None, peers)))


def is_export(path: Path) -> bool:
    """Whether the file begins as one of `gangyard export` does, of any version."""
    with path.open("rb") as file:
        first = file.readline(4096)
    try:
        header = json.loads(first)
    except (ValueError, RecursionError):
        return False
    return isinstance(header, dict) and header.get("format") == FORMAT
