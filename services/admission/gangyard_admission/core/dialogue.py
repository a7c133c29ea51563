"""How the core talks to placement without doing I/O: it yields a call and is sent the answer."""

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from gangyard.model.placement import PlacementAnswer, PlacementCall

Conclusion = TypeVar("Conclusion")

Dialogue = Generator[PlacementCall, Any, Conclusion]


def conduct(
    dialogue: Dialogue[Conclusion], answer: Callable[[PlacementCall], PlacementAnswer]
) -> Conclusion:
    """Runs a dialogue against a placement that answers at once."""
    reply = None
    while True:
        try:
            call = dialogue.send(reply)
        except StopIteration as end:
            conclusion: Conclusion = end.value
            return conclusion
        reply = answer(call)
