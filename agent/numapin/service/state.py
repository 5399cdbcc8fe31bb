"""What the daemon's threads share."""

import threading

from numapin.formats.views import Json
from numapin.model.config import Config
from numapin.plan.planner import Planner
from numapin.usecases.session import Session
from numapin.usecases.site import Site


class State:
    def __init__(self, site: Site, config: Config) -> None:
        self.site, self.config = site, config
        self.config_error: str | None = None  # the last reload's, with the old config still in use
        self.failure: str | None = None  # the last reconcile's
        self.verdicts: Json | None = None  # the last scheduled verification's
        self.verified_at = 0.0
        self.verifying = threading.Lock()
        self.reloaded = threading.Event()
        self.planner: Planner | None = None  # the last full reconcile's, until a uevent

    def lend_machine(self, turn: Session) -> None:
        """Saves reading sysfs. Free hugepages and interface names change unannounced."""
        if (planner := self.planner) and planner.config is turn.config:
            turn.planner = planner
