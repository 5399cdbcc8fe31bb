"""One turn at the ledger's lock: everything that changes the host happens inside one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property

from numapin.enforce.label import relabel
from numapin.host import abilities
from numapin.host.callers import caller
from numapin.ledger import history
from numapin.ledger.opening import writing
from numapin.ledger.schema import COPIED
from numapin.ledger.store import Ledger
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.model.claim import Claim
from numapin.model.config import Config
from numapin.model.errors import HostCannot
from numapin.model.results import Event, Listener
from numapin.workloads.kinds import is_understood

# Opens a session. It is told whether free hugepages and interface names must be read afresh.
Opener = Callable[[bool], AbstractContextManager["Session"]]
PASSING = ("moving", "stays", "warning")  # the kinds of event that the history leaves out


class Session(View):
    """It is the scene that effects work on."""

    def __init__(self, site: Site, config: Config, ledger: Ledger, tell: Listener) -> None:
        super().__init__(site, config)
        self.ledger, self._listener = ledger, tell

    @cached_property
    def by(self) -> str:
        """Who asked. The daemon sets it for its callers."""
        return caller(self.host.tree)

    def record(self, event: Event) -> None:
        """For the history alone."""
        history.append(self.folders.state_dir, event, self.by)

    def tell(self, event: Event) -> None:
        if event.kind not in PASSING:
            self.record(event)
        self._listener(event)

    def look_again(self) -> None:
        self.__dict__.pop("planner", None)

    def forget_pins(self) -> None:
        """A workload that is released may have pins of its own."""
        self.__dict__.pop("pins", None)

    def heavy_claims(self) -> list[Claim]:
        return self.ledger.heavy_claims()

    def warn(self, claim: Claim, message: str) -> None:
        self.tell(Event("warning", claim.name, message))

    def refresh_copies(self) -> None:
        """Of every claim: its files, and the label on its cgroup."""
        claims = self.ledger.claims()
        self.ledger.refresh_copies(claims)
        for claim in claims:
            if claim.state == "active" and claim.boot_id == self.boot_id and is_understood(claim):
                relabel(self, claim)


@contextmanager
def open_session(
    site: Site, config: Config, tell: Listener, thorough: bool = False
) -> Iterator[Session]:
    abilities.require_enforcement(site.host)
    with writing(site.folders, site.host.tree, tell, thorough) as ledger:
        session = Session(site, config, ledger, tell)
        if not ledger.is_marked(COPIED):  # version 0.1.0 wrote it
            with suppress(HostCannot):  # a full disk must not stop a release
                session.refresh_copies()
                ledger.mark(COPIED)
        yield session
