"""Reads Slurm's topology.conf, in its tree form or its block form."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gangyard.errors import InvalidInputError
from gangyard.manifests.findings import closest, quoted
from gangyard.manifests.tree_sources.hostlists import expand
from gangyard.manifests.tree_sources.slurm_lines import Line, fault, read_lines
from gangyard.model.fabric import fold
from gangyard.model.switch_groups import Layer
from gangyard.model.topology import Declaration, DeclaredTree, Member, Tier, TreeRequest
from gangyard.model.wording import some

SOURCE = "slurm"
MAX_MEMBERS = 500_000
MAX_PARENTS = 64
MAX_UPLINKS = 256
_MAX_PROBLEMS = 10

# What may follow the key that opens a line.
_KEYS = {
    "SwitchName": ("Nodes", "Switches", "LinkSpeed"),
    "BlockName": ("Nodes",),
    "BlockSizes": (),
}
_NAME = re.compile(r"[^\s,\[\]\ufffd]{1,253}")
_SIZES = re.compile(r"[1-9][0-9]{0,8}(?:,[1-9][0-9]{0,8}){0,15}")
# Without BlockSizes, Slurm joins up to 16 blocks.
_DEFAULT_SPANS = (2, 4, 8, 16)


class _Entry(NamedTuple):
    place: str
    nodes: set[str]
    switches: set[str]


def read_topology_conf(path: Path, tree: str) -> TreeRequest:
    """Raises ManifestError, with the line, for bad syntax. Bad wiring is among the `problems`."""
    entries: dict[str, _Entry] = {}
    spans: tuple[int, ...] | None = None
    blocks, members = None, 0
    parents: dict[str, int] = defaultdict(int)
    uplinks: dict[str, int] = defaultdict(int)
    for line in read_lines(path):
        head, values = _keyed(line)
        if blocks == (head == "SwitchName"):
            raise fault(line.place, "a file has either switches or blocks, not both")
        blocks, name = head != "SwitchName", values[head]
        if head == "BlockSizes":
            if spans is not None:
                raise fault(line.place, "BlockSizes is given twice")
            spans = _read_spans(name, line.place)
            continue
        if name in entries:
            raise fault(line.place, f"{quoted(name)} is already defined at {entries[name].place}")
        entry = entries[name] = _read_entry(head, values, line.place)
        members += len(entry.nodes) + len(entry.switches)
        if members > MAX_MEMBERS:
            raise fault(line.place, f"the file lists more than {MAX_MEMBERS:,} members")
        for node in sorted(entry.nodes):
            parents[node] += 1
            if parents[node] > MAX_PARENTS:
                raise fault(line.place, f"{node} is listed more than {MAX_PARENTS} times")
        for switch in sorted(entry.switches):
            uplinks[switch] += 1
            if uplinks[switch] > MAX_UPLINKS:
                raise fault(line.place, f"{switch} is listed more than {MAX_UPLINKS} times")
    if not parents:
        raise fault(str(path), "lists no node")
    problems: list[str] = []
    if blocks:
        declarations = _join_blocks(entries, _DEFAULT_SPANS if spans is None else spans)
    else:
        layers, faults = _layers(entries)
        declarations, problems = fold(layers)
        problems += faults[:_MAX_PROBLEMS]
        if len(faults) > _MAX_PROBLEMS:
            problems.append(f"{path}: {len(faults) - _MAX_PROBLEMS} more lines have such faults")
    return TreeRequest(DeclaredTree(tree, tuple(declarations)), SOURCE, problems=tuple(problems))


def _keyed(line: Line) -> tuple[str, dict[str, str]]:
    """The opening key, and the values, by keys as Slurm's manual spells them."""
    values: dict[str, str] = {}
    choices = tuple(_KEYS)
    for written, value in line.pairs:
        key = next((each for each in choices if each.lower() == written.lower()), "")
        if not key:
            if written.lower() == "ringname":
                raise fault(line.place, "rings are not supported, only switches and blocks")
            meant = closest(written, choices)
            advice = f"did you mean {meant}?" if meant else f"expected {', '.join(choices)}"
            advice = advice if choices else "expected the end of the line"
            raise fault(line.place, f"unknown key {quoted(written)}; {advice}")
        if key in values:
            raise fault(line.place, f"{key} is given twice")
        if not values:
            choices = _KEYS[key]
        values[key] = value
    return next(iter(values)), values


def _read_entry(head: str, values: dict[str, str], place: str) -> _Entry:
    name = values[head]
    if not (_NAME.fullmatch(name) and name.isprintable()):
        raise fault(place, f"{head} must be one name, not {quoted(name)}")
    try:
        nodes, switches = (set(expand(values.get(key, ""))) for key in ("Nodes", "Switches"))
    except InvalidInputError as error:
        raise fault(place, str(error)) from None
    if head == "SwitchName" and bool(nodes) == bool(switches):
        raise fault(place, f"switch {name} needs either Nodes or Switches")
    return _Entry(place, nodes, switches)


def _layers(entries: dict[str, _Entry]) -> tuple[list[Layer], list[str]]:
    """A switch is one tier above its highest child. Those in or above a cycle are left out."""
    problems = [
        f"{entry.place}: switch {name} lists undefined switches: {some(missing)}"
        for name, entry in entries.items()
        if (missing := {child for child in entry.switches if child not in entries})
    ]
    below = {name: {c for c in entry.switches if c in entries} for name, entry in entries.items()}
    waiting = {name: len(children) for name, children in below.items()}
    above = defaultdict(list)
    for name, children in below.items():
        for child in children:
            above[child].append(name)
    layers: list[Layer] = []
    ready = [name for name, count in waiting.items() if not count]
    while ready:
        layers.append({name: entries[name].nodes or below[name] for name in ready})
        ready = []
        for name in layers[-1]:
            for parent in above[name]:
                waiting[parent] -= 1
                if not waiting[parent]:
                    ready.append(parent)
    problems += (
        f"{entries[name].place}: switch {name} is in or above a cycle, and is left out"
        for name, count in waiting.items()
        if count
    )
    return layers, problems


def _read_spans(text: str, place: str) -> tuple[int, ...]:
    """How many base blocks each larger size joins."""
    if not _SIZES.fullmatch(text):
        raise fault(place, f"BlockSizes must be numbers such as 18,72, not {quoted(text)}")
    base, *larger = map(int, text.split(","))
    for size in larger:
        if size % base or (size // base).bit_count() != 1:
            raise fault(place, f"BlockSizes: {size} is not {base} times a power of two")
    return tuple(sorted({size // base for size in larger} - {1}))


def _join_blocks(entries: dict[str, _Entry], spans: tuple[int, ...]) -> list[Declaration]:
    """Larger blocks are runs of base blocks in the file's order, named after their first."""
    names = list(entries)
    declarations = [
        Declaration(name, Tier(1, "block"), tuple(map(Member, sorted(entry.nodes))))
        for name, entry in entries.items()
    ]
    lower, step = names, 1
    for number, span in enumerate(spans, 2):
        if len(lower) == 1:
            break
        tier, width = Tier(number, f"blocks-{span}"), span // step
        joined = [
            Declaration(
                f"{names[start * step]}-x{span}",
                tier,
                tuple(Member(name, supernodes=True) for name in lower[start : start + width]),
            )
            for start in range(0, len(lower), width)
        ]
        lower, step = [each.name for each in joined], span
        if taken := next((name for name in lower if name in entries), ""):
            raise fault(entries[taken].place, f"{taken} is also the name of a run of {span} blocks")
        declarations += joined
    return declarations
