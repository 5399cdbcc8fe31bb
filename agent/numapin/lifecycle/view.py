"""The host and its claims, as a command that only reads sees them. It takes no lock."""

import os
from contextlib import suppress
from functools import cached_property

from numapin.enforce.effect import Ownership
from numapin.enforce.held_lists import held_lists
from numapin.host import abilities, procfs
from numapin.host.pins import Pin, read_pins
from numapin.host.sysfs import read_machine
from numapin.inputs.declared import Declared, read_declared
from numapin.ledger import lock
from numapin.ledger.drains import drained_nodes
from numapin.ledger.opening import read_claims
from numapin.ledger.saved import Saved
from numapin.lifecycle.site import Site
from numapin.model.claim import Claim, idle_cgroup
from numapin.model.config import Config
from numapin.model.errors import BadInput, HostCannot
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.names import template_of
from numapin.model.request import Request
from numapin.plan.planner import Planner
from numapin.workloads import as_is, unit
from numapin.workloads.kind import Presence
from numapin.workloads.kinds import is_understood, kind_of


class View:
    def __init__(self, site: Site, config: Config) -> None:
        self.site, self.config = site, config
        self.host, self.folders = site.host, site.folders
        self.saved = Saved(self.folders.run_dir)

    @cached_property
    def boot_id(self) -> str:
        return abilities.boot_id(self.host.tree)

    @cached_property
    def planner(self) -> Planner:
        return Planner(read_machine(self.host.tree), self.config)

    @property
    def machine(self) -> Machine:
        return self.planner.machine

    @cached_property
    def declared_files(self) -> list[Declared]:
        return read_declared(self.site.workloads_dir)

    @cached_property
    def declared(self) -> list[Declared]:
        return [member for file in self.declared_files for member in file.members]

    def declaration_for(self, unit: str) -> Declared | None:
        if own := next((entry for entry in self.declared if entry.unit == unit), None):
            return own
        templates = (file for file in self.declared_files if file.unit == template_of(unit))
        return next((template.instance(unit) for template in templates), None)

    def request_of(self, entry: Declared) -> Request:
        """As it is planned."""
        if entry.request is None:
            raise entry.error or BadInput(entry.path)
        planned = self.declared_requests.get(entry.request.name)
        is_own = planned and planned.unit == entry.unit
        return planned if planned and is_own else unit.with_own_pins(self.host, entry.request)

    @cached_property
    def drained(self) -> IdSet:
        return drained_nodes(self.folders.state_dir)

    @cached_property
    def declared_requests(self) -> dict[str, Request]:
        """By name, as they are planned."""
        requests = {entry.request.name: entry.request for entry in self.declared if entry.request}
        with suppress(HostCannot):  # systemd is out of reach
            requests = {name: unit.with_own_pins(self.host, r) for name, r in requests.items()}
        return requests

    def declaration_of(self, name: str) -> Declared | None:
        return next((e for e in self.declared if e.request and e.request.name == name), None)

    @cached_property
    def pins(self) -> list[Pin]:
        tree, claims = self.host.tree, self.heavy_claims()
        ours = [claim.cgroup for claim in claims if claim.cgroup]
        ours += (idle_cgroup(claim.name) for claim in claims if claim.placement.idle)
        alone = (as_is.pids_of(self.host, c) for c in claims if c.process and not c.cgroup)
        threads = [thread for pids in alone for thread in procfs.threads_of(pids, tree)]
        return read_pins(tree, self.machine, ours, threads, held_lists(tree, self.saved))

    def heavy_claims(self) -> list[Claim]:
        return [claim for claim in self.recorded_claims if not claim.is_light]

    def ownership(self, claim: Claim) -> Ownership:
        return kind_of(claim).ownership

    def presence(self, claim: Claim) -> Presence:
        return kind_of(claim).presence(self, claim)

    def is_running(self, claim: Claim) -> bool:
        return self.presence(claim) is Presence.RUNNING

    def cgroup_now(self, claim: Claim) -> str | None:
        return claim.cgroup or kind_of(claim).find_running(self.host, claim)

    def when_ended(self, claim: Claim) -> Claim | None:
        """What is left of a claim without its workload: a grant that is set aside, or nothing."""
        if not kind_of(claim).is_kept(self, claim):
            return None
        return claim if claim.state == "idle" else claim.as_idle()

    def settled(self, claim: Claim) -> Claim | None:
        """What the claim becomes once a crash is cleared up and an ended workload is freed."""
        if not is_understood(claim):
            return claim
        if claim.replaces:
            return self.settled(claim.replaces)
        if claim.state == "active" and self.presence(claim) is not Presence.ENDED:
            return claim
        return self.when_ended(claim)

    @cached_property
    def recorded_claims(self) -> list[Claim]:
        if not any(map(os.path.isdir, self.folders)):
            return []
        return read_claims(self.folders, self.host.tree)

    def claims(self) -> list[Claim]:
        """As the next command to take the lock will find them."""
        claims = []
        for recorded in self.recorded_claims:
            claim: Claim | None = recorded
            under_way = recorded.state in ("claiming", "releasing")
            if not (under_way and lock.holder(self.folders.state_dir)):
                with suppress(HostCannot):  # systemd is out of reach, so it may not have ended
                    claim = self.settled(recorded)
            if claim:
                claims.append(claim)
        return claims
