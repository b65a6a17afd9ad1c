"""A standing federation's studies, as the cloud keeps them. Every change goes to disk."""

from collections.abc import Callable

from steelyard.membership.bundle import Bundle
from steelyard.standing.docket import Docket
from steelyard.standing.states import APPROVED, ASKED, CANCELLED, DECLINED, OPEN, RUNNING
from steelyard.wire.v1.desk_pb2 import Standing, State


class Queue:
    """Only studies that have not ended are in memory."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.docket = bundle, Docket(bundle.folder)
        self.open = {own.standing.name: own.standing for own in self.docket.still_open()}
        self.on_news: Callable[[], None] = lambda: None
        """Called when silos have something to hear."""
        self._installed: set[str] = set()
        self.heed_operator()

    def find(self, name: str) -> Standing | None:
        entry = self.docket.find(name)
        return entry and self.open.get(entry.standing.name, entry.standing)

    def save(self, standing: Standing, is_news: bool = False) -> None:
        self.docket.store(standing, is_news)
        if standing.state in OPEN:
            self.open[standing.name] = standing
        else:
            self.open.pop(standing.name, None)
            self._installed.discard(standing.name)
        if is_news:
            self.on_news()

    def end(self, standing: Standing, state: State.ValueType, cause: str = "") -> None:
        standing.state, standing.cause = state, cause
        self.save(standing, is_news=True)

    def cancel(self, standing: Standing) -> None:
        """One that has begun is wound down first, so that what was paid for is kept."""
        if standing.state == RUNNING:
            standing.is_cancelled = True
            self.save(standing)
        elif standing.state in OPEN:
            self.end(standing, CANCELLED)

    def heed_operator(self) -> None:
        for standing, answer, *_ in self.docket.still_open() if self.docket.has_changed() else ():
            if answer == APPROVED:
                self._installed.add(standing.name)
            elif answer != ASKED:
                self.cancel(self.open[standing.name])

    def end_refused(self) -> None:
        for standing in list(self.open.values()):
            if standing.state == ASKED and not (self.silent(standing) or self.willing(standing)):
                self.end(standing, DECLINED, "no silo approves it")

    def silent(self, standing: Standing) -> list[str]:
        return [name for name in self.bundle.federation.silos if name not in standing.answers]

    def willing(self, standing: Standing) -> list[str]:
        """The silos that it runs with, or would run with if it began now."""
        silos = self.bundle.federation.silos
        names = standing.silos if standing.state == RUNNING else silos
        return [name for name in names if name in silos and standing.answers.get(name) == APPROVED]

    def waits_for_cloud(self, standing: Standing) -> bool:
        """The cloud runs a study's code too, so its operator must approve that."""
        return standing.needs_operators and standing.name not in self._installed

    def state_of(self, standing: Standing) -> State.ValueType:
        """`approved` is never stored, as a silo that joins is asked too."""
        if standing.state != ASKED or self.waits_for_cloud(standing):
            return standing.state
        has_answers = standing.is_started or not self.silent(standing)
        return APPROVED if has_answers and self.willing(standing) else ASKED
