"""How the core talks to placement without doing I/O: it yields a call and is sent the answer."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from typing import Any, Final, TypeVar

from gangyard.model.placement import PlacementAnswer, PlacementCall

Conclusion = TypeVar("Conclusion")

Dialogue = Generator[PlacementCall, Any, Conclusion]

# Yielded in place of a call, between the steps of long work: the shell may serve others now.
PAUSE: Final = None
# A dialogue that also pauses. Only `schedule` and `follow_policy` do.
LongDialogue = Generator[PlacementCall | None, Any, Conclusion]


def pausing(steps: Iterator[None]) -> LongDialogue[None]:
    """For work that must not stay half done: if this is closed, the rest follows at once."""
    try:
        for _ in steps:
            yield PAUSE
    finally:
        deque(steps, maxlen=0)


def conduct(
    dialogue: LongDialogue[Conclusion], answer: Callable[[PlacementCall], PlacementAnswer]
) -> Conclusion:
    """Runs a dialogue against a placement that answers at once."""
    reply = None
    while True:
        try:
            call = dialogue.send(reply)
        except StopIteration as end:
            conclusion: Conclusion = end.value
            return conclusion
        reply = None if call is PAUSE else answer(call)
