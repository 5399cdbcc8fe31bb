"""What a host tells schedulers."""

import os

from numapin.host.sysfs import read_machine
from numapin.host.tree import LIVE
from numapin.model.config import Config
from numapin.model.hosts import HostState
from numapin.model.names import parse_host_name
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.usecases import survey
from numapin.usecases.site import Site


def live_state(site: Site, config: Config) -> HostState:
    planner, claims = Planner(read_machine(LIVE), config), survey.standing_claims(site)
    pfs = {device.pf for device in planner.machine.devices if device.pf}
    everything = Request("", vfs=dict.fromkeys((*planner.inventory.stocks, *pfs), 1))
    others = survey.held_by_others(site, planner, claims, [everything])
    return HostState(
        config.host.name or parse_host_name(os.uname().nodename),
        planner.machine,
        config,
        (*(claim.placement.holding() for claim in claims), *others),
    )
