"""The shapes that a TPU slice can have, and the tiling of each."""

import math
import re
from itertools import combinations_with_replacement

from gangyard.manifests.findings import comment_hint, quoted
from gangyard.manifests.tpu.keys import (
    BLOCK_LABEL,
    DEGRADED,
    HEALTHY,
    SLICE_CONTROLLER,
    SUB_BLOCK,
    SUB_SLICES,
    partition_id_label,
    partition_shape,
    partition_state_label,
)
from gangyard.model.tiling import Tiling

NODE_CHIPS = 4
SUB_BLOCK_CHIPS = 64
MOST_SUB_BLOCKS = 144  # A whole block.
PARTITION_SHAPES = (SUB_BLOCK, *SUB_SLICES)

_MOST_CHIPS = MOST_SUB_BLOCKS * SUB_BLOCK_CHIPS
_EDGE = 4  # Of a sub-block.
_SHAPE = re.compile(r"[1-9][0-9]{0,8}(x[1-9][0-9]{0,8}){2}")
_NUMBER = re.compile(r"[0-9]{1,9}")
_VALID = (
    f"a slice is {', '.join(reversed(SUB_SLICES))}, or AxBxC in multiples of {_EDGE} "
    "with A <= B <= C"
)


def chips_of(shape: str) -> int:
    return math.prod(map(int, shape.split("x")))


def shape_fault(text: str, limit: int = MOST_SUB_BLOCKS) -> str:
    """Why no slice has this shape, and what would be valid. Empty for a valid one."""
    sides = [int(each) for each in _NUMBER.findall(text[:100])]
    fault = _spelling_fault(text, sides)
    if fault and len(sides) == 3 and math.prod(sides) > limit * SUB_BLOCK_CHIPS < _MOST_CHIPS:
        return (
            f"{fault}; but the limit is {limit} sub-blocks, so ask for at most "
            f"{shape_with(limit * SUB_BLOCK_CHIPS)}, or raise tpuSlices.maxSubBlocks as well"
        )
    return fault


def _spelling_fault(text: str, sides: list[int]) -> str:
    if not _SHAPE.fullmatch(text):
        meant = _spelt(sides) if len(sides) == 3 else ""
        advice = f"write {meant}" if meant and not _sides_fault(sides) else _VALID
        return f"{quoted(text)} is not of the form AxBxC; {advice}{comment_hint(text)}"
    if text != _spelt(sides) and not _sides_fault(sides):
        return f"{text} has its sides out of order; write {_spelt(sides)}"
    return f"{text} {fault}" if (fault := _sides_fault(sides)) else ""


def _sides_fault(sides: list[int]) -> str:
    """Whatever their order."""
    chips, most = math.prod(sides), _MOST_CHIPS
    if chips > most:
        largest = shape_with(most)
        return f"has {chips:,} chips, and a slice has at most {most:,}, such as {largest}"
    if _spelt(sides) in SUB_SLICES or (chips and not any(side % _EDGE for side in sides)):
        return ""
    return f"is no slice's shape: {_VALID}; the smallest with {chips} chips or more is " + (
        shape_with(chips)
    )


def shape_with(chips: int) -> str:
    """The smallest shape with that many chips or more; of several, the most like a cube."""
    for shape in reversed(SUB_SLICES):
        if chips <= chips_of(shape):
            return shape
    cubes = -(-chips // SUB_BLOCK_CHIPS)
    divisors = [each for each in range(1, cubes + 1) if not cubes % each]
    fitting = (c for c in combinations_with_replacement(divisors, 3) if math.prod(c) == cubes)
    return _spelt([_EDGE * side for side in min(fitting, key=sum)])


def tiling_of(shape: str, pod_chips: int, healthy_only: bool = False) -> Tiling:
    partition = partition_shape(shape)
    around = PARTITION_SHAPES[: PARTITION_SHAPES.index(partition) + 1]
    return Tiling(
        levels=(BLOCK_LABEL, *map(partition_id_label, around)),
        tile_pods=chips_of(partition) // pod_chips,
        unit_pods=chips_of(shape) // pod_chips,
        kind=shape,
        formed_by=SLICE_CONTROLLER,
        tile_name="sub-block" if partition == SUB_BLOCK else f"{partition} partition",
        unit_name=f"{shape} slice",
        state_labels=tuple(map(partition_state_label, around)),
        usable_states=(HEALTHY,) if healthy_only else (HEALTHY, DEGRADED),
    )


def _spelt(sides: list[int]) -> str:
    """In rising order, but for the one shape that GKE spells otherwise."""
    text = "x".join(map(str, sorted(sides)))
    return "2x2x1" if text == "1x2x2" else text
