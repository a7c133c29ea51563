"""The cluster as it would be without some holders, and with some more gangs started."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager

from msgspec.structs import replace

from gangyard.model.placement import Assignment, Earmark, Fits, Gang, WhatIf
from gangyard.model.reasons import NoRoom
from gangyard_admission.core import books
from gangyard_admission.core.dialogue import Conclusion, Dialogue
from gangyard_admission.core.differences.findings import Inquiry
from gangyard_admission.core.entry import Entry, Tenure
from gangyard_admission.core.lost_work import accelerators_in
from gangyard_admission.core.nomination import Contender
from gangyard_admission.core.queues import Line, Queue
from gangyard_admission.core.quota_tree import Usage
from gangyard_admission.core.registry import Registry
from gangyard_admission.core.room_victims import reservations


class Supposition:
    """Quota is moved in the books, and room by what each question to placement says."""

    def __init__(self, undo: ExitStack) -> None:
        self.questions = 0
        self._undo = undo
        self._trial = undo.enter_context(books.FullTrial())
        self._gone: dict[Entry, None] = {}
        self._started: list[Earmark] = []

    def remove(self, holder: Entry) -> None:
        self._gone[holder] = None
        for part in with_spares(holder):
            if part.tenure is not Tenure.LEAVES and part not in self._trial.lifted:
                self._trial.lift(part)

    def charge_again(self, holder: Entry) -> None:
        """Its room stays free."""
        for part in with_spares(holder):
            if part in self._trial.lifted:
                self._trial.put_back(part)

    def charge(self, queue: Queue, usage: Usage) -> None:
        self._undo.enter_context(books.assuming(queue, usage))

    def occupy(self, gang: Gang, nodes: Assignment) -> None:
        self._started.append(Earmark(gang, nodes))

    def ask(self, gang: Gang) -> Inquiry[Fits | NoRoom]:
        answer: Fits | NoRoom = yield self._supposed(WhatIf(gang))
        return answer

    def follow(self, dialogue: Dialogue[Conclusion]) -> Inquiry[Conclusion]:
        """Runs one of the scheduler's own searches."""
        answer = None
        with closing(dialogue):
            while True:
                try:
                    call = dialogue.send(answer)
                except StopIteration as end:
                    conclusion: Conclusion = end.value
                    return conclusion
                assert isinstance(call, WhatIf)
                answer = yield self._supposed(call)

    def _supposed(self, call: WhatIf) -> WhatIf:
        self.questions += 1
        gang = replace(call.gang, keep_clear=(*call.gang.keep_clear, *self._started))
        gone = reservations(part for holder in self._gone for part in with_spares(holder))
        return replace(call, gang=gang, gone=(*call.gone, *gone))


@contextmanager
def supposing(gone: Iterable[Entry] = ()) -> Iterator[Supposition]:
    with ExitStack() as undo:
        supposition = Supposition(undo)
        for holder in gone:
            supposition.remove(holder)
        yield supposition


def peaceful(registry: Registry, line: Line, entry: Entry) -> Contender:
    """One that may evict nobody."""
    contender = Contender(registry, line, entry)
    contender.rights = None
    return contender


def with_spares(holder: Entry) -> tuple[Entry, ...]:
    return holder, *holder.spares.values()


def gpus_of(gang: Gang) -> int:
    """By its pods' requests: a queue may count quota in other units, or not at all."""
    return sum(each.count * accelerators_in(each.requests.items()) for each in gang.pod_sets)
