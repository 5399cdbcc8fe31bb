"""What the daemon's threads share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from numapin.integrations.systemd.notify import log
from numapin.lifecycle.session import Session, open_session
from numapin.lifecycle.site import Site
from numapin.lifecycle.view import View
from numapin.model.config import Config
from numapin.model.results import Event, Listener
from numapin.plan.planner import Planner
from numapin.verify.check import Verification


class DaemonState:
    def __init__(self, site: Site, config: Config) -> None:
        self.site, self.config = site, config
        self.config_error: str | None = None  # the last reload's, with the old config still in use
        self.failure: str | None = None  # the last reconcile's
        self.links: dict[str, str | None] = {}  # "nri" and "nrt", where on: why it is down
        self.verdicts: Verification | None = None  # the last scheduled verification's
        self.verified_at = 0.0
        self.verifying = threading.Lock()
        self.reloaded = threading.Event()
        self.planner: Planner | None = None  # the last full reconcile's, until a uevent
        self.changed = threading.Event()  # a claim, the hardware or the config may have

    def report_link(self, link: str, error: str | None) -> None:
        if self.links.get(link, "") != error:
            log(Event("warning" if error else "connected", "", f"{link}: {error or 'connected'}"))
        self.links[link] = error

    def view(self) -> View:
        return View(self.site, self.config)

    def lend_machine(self, turn: Session) -> None:
        """Saves reading sysfs. Free hugepages and interface names change unannounced."""
        if (planner := self.planner) and planner.config == turn.config:
            turn.planner = planner

    @contextmanager
    def opened(
        self, afresh: bool, config: Config | None = None, tell: Listener = log
    ) -> Iterator[Session]:
        with open_session(self.site, config or self.config, tell) as turn:
            if not (afresh or turn.declared):
                self.lend_machine(turn)
            yield turn
