"""One turn at the ledger's lock: everything that changes the host happens inside one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import cached_property
from typing import NamedTuple

from numapin.enforce.cpusets import Cpusets
from numapin.host import abilities
from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.inputs.declared import Declared, read_declared
from numapin.integrations.systemd.manager import Systemd
from numapin.ledger.saved import Saved
from numapin.ledger.store import Ledger, writing
from numapin.model.config import Config
from numapin.model.machine import Machine
from numapin.plan.planner import Planner
from numapin.usecases.site import Site


class Event(NamedTuple):
    """Something that happened along the way, for the journal or for standard error."""

    kind: str
    workload: str
    message: str


Listener = Callable[[Event], None]
# Opens a session. Told whether free hugepages and interface names must be read afresh.
Opener = Callable[[bool], AbstractContextManager["Session"]]


class Session:
    def __init__(
        self, site: Site, config: Config, ledger: Ledger, manager: Systemd | None, tell: Listener
    ) -> None:
        self.site, self.config, self.ledger, self.manager, self.tell = (
            site,
            config,
            ledger,
            manager,
            tell,
        )
        self.saved = Saved(site.run_dir)
        self.boot_id = abilities.boot_id()

    @cached_property
    def planner(self) -> Planner:
        return Planner(read_machine(LIVE), self.config)

    def look_again(self) -> None:
        self.__dict__.pop("planner", None)

    @property
    def machine(self) -> Machine:
        return self.planner.machine

    @property
    def cpusets(self) -> Cpusets:
        return Cpusets(self.machine, self.config, self.manager)

    @cached_property
    def declared(self) -> list[Declared]:
        return read_declared(self.site.workloads_dir)


@contextmanager
def session(
    site: Site, config: Config, tell: Listener, thorough: bool = False
) -> Iterator[Session]:
    abilities.require_enforcement()
    with (
        writing(site.state_dir, site.run_dir, thorough) as (ledger, aside),
        closing(Systemd()) as bus,
    ):
        if aside:
            tell(
                Event(
                    "recovered", "", f"the ledger was damaged; it is rebuilt, and kept as {aside}"
                )
            )
        yield Session(site, config, ledger, bus if abilities.has_systemd() else None, tell)
