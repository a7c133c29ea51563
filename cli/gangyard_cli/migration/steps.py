"""Changes to a cluster that are planned first, so that they can be shown before they are made."""

import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import typer

from gangyard.errors import PreconditionError
from gangyard_cli import terminal


class Step(NamedTuple):
    """`sentence` is an order: "scale the Deployment a/b to 0". `run` does no harm if repeated."""

    sentence: str
    run: Callable[[], Awaitable[object]]


def confirm(steps: Sequence[Step], yes: bool) -> None:
    """Shows the plan, and raises unless it is agreed to."""
    for number, step in enumerate(steps, 1):
        terminal.say(f"{number}. {step.sentence}")
    if yes:
        return
    if not sys.stdin.isatty():
        raise PreconditionError("nothing was changed: add --yes to carry out this plan")
    if not typer.confirm("Carry out this plan?", err=True):
        raise PreconditionError("nothing was changed")


async def carry_out(steps: Sequence[Step]) -> None:
    for number, step in enumerate(steps, 1):
        terminal.note(f"[{number}/{len(steps)}] {step.sentence}")
        await step.run()
