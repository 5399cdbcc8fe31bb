"""What must hold on any host, whatever has happened to it."""

from collections import Counter

from numapin.model.claim import cpus_in_force
from tests.sim.processes import HUGEPAGE


def assert_nothing_is_granted_twice(server):
    held = [claim.holding() for claim in server.claims().values()]
    uses = Counter(thing for holding in held for thing in (*holding.cpus, *holding.devices))
    assert not [thing for thing, count in uses.items() if count > 1]


def processes_of(server, claim):
    cgroup = server.host.cgroups.get(claim.cgroup)
    return [p for one in (cgroup.walk() if cgroup else ()) for p in one.processes.values()]


def assert_in_force(server, claim):
    """By the simulation's own state, and not by what numapin reads back."""
    host, placement = server.host, claim.placement
    own, cpus = processes_of(server, claim), placement.cpus & host.hardware.online
    if placement.is_alone:
        assert all(process.allowed == cpus for process in own), claim
    else:
        taken = cpus_in_force(c for c in server.claims().values() if c.name != claim.name)
        assert all(not process.allowed & taken for process in own), claim
    if claim.fenced_by != "none":
        others = (p for p in host.processes.values() if p not in own and not p.is_fixed)
        assert not [p.pid for p in others if p.mask & (cpus | placement.idle)], claim
    assert not [process.pid for process in own if process.mask & placement.idle], claim
    for node, _, size in placement.hugepages:
        assert host.hardware.hugepages(node) * HUGEPAGE >= size
    for grant in placement.devices:
        function = host.network.functions[grant.pci_address]
        if grant.pool == "bound":
            assert (function.driver, function.vlan) == ("vfio-pci", 42)


def assert_no_cpu_is_leaked(server):
    fenced = cpus_in_force(claim for claim in server.claims().values() if claim.fence != "none")
    host = server.host
    assert host.cgroups.effective_cpus(host.cgroups.root) == host.hardware.online - fenced
