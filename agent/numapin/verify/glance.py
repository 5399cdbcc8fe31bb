"""A cheap look at the whole host, from counters that any user can read. `top` shows it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from numapin.host import cgroups, irqs, memory_use
from numapin.host.areas import data_by_node
from numapin.host.pins import read_pins
from numapin.host.tree import Tree
from numapin.lifecycle.view import View
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.verify import totals
from numapin.verify.check import LEAST_SHARE_SEEN
from numapin.verify.resident import CHARGES_LAG_BYTES
from numapin.workloads import as_is

NOTABLE_LOAD = 0.01  # of a CPU, from which an unpinned neighbour is listed


class Tenant(NamedTuple):
    """A workload, or a neighbour's cgroup."""

    name: str
    kind: str  # a claim's state, "pinned" or "other"
    cgroup: str = ""
    cpus: IdSet = EMPTY  # empty if it is not pinned
    is_exclusive: bool = False
    devices: tuple[str, ...] = ()  # those that it holds or is near
    pids: tuple[int, ...] = ()  # where it is not a whole cgroup


class Row(NamedTuple):
    """None is unknown."""

    tenant: Tenant
    load: float | None = None  # in CPUs
    memory_bytes: int | None = None
    remote_share: float | None = None
    cross_packets: float | None = None  # a second
    intruders: float | None = None  # the share of its CPUs' time that was not its own


class Nic(NamedTuple):
    device: Device
    packets: float  # a second
    landings: Mapping[int, int]  # its interrupts, by the node of the CPU that took them

    def share_off(self, nodes: IdSet) -> float:
        away = sum(count for node, count in self.landings.items() if node not in nodes)
        return away / max(sum(self.landings.values()), 1)


class Glance(NamedTuple):
    machine: Machine
    seconds: float
    loads: Mapping[int, float]  # by CPU
    available: Mapping[int, int | None]  # each node's bytes
    drained: IdSet
    nics: Sequence[Nic]
    rows: Sequence[Row]


def _units(tree: Tree, cgroup: str = "/") -> Iterator[str]:
    """Every cgroup that is no slice, and lies in nothing but slices."""
    for child in cgroups.children(cgroup, tree):
        yield from _units(tree, child) if child.endswith(".slice") else [child]


def tenants(view: View) -> list[Tenant]:
    found, tree = [], view.host.tree
    for claim in view.claims():
        granted = claim.placement
        devices = (*(device.pci_address for device in granted.devices), *granted.near)
        pids = tuple(as_is.pids_of(view.host, claim)) if claim.process and not claim.cgroup else ()
        cpus = EMPTY if granted.cpus == view.machine.cpus else granted.cpus
        found.append(
            Tenant(
                claim.name,
                claim.shown_state,
                claim.cgroup or "",
                cpus,
                granted.is_alone,
                devices,
                pids,
            )
        )
    ours = {
        level
        for one in found
        if one.cgroup
        for level in (one.cgroup, *cgroups.ancestors(one.cgroup))
    }
    placed = {one.cgroup for one in found}
    for unit in _units(tree):
        if unit not in ours and placed.isdisjoint(cgroups.ancestors(unit)):
            cpus = IdSet.union(pin.cpus for pin in view.pins if cgroups.inside(pin.cgroup, unit))
            found.append(Tenant(unit.rpartition("/")[2], "pinned" if cpus else "other", unit, cpus))
    return found


def _used_seconds(tree: Tree, cgroup: str) -> float | None:
    found = re.match(r"usage_usec (\d+)", cgroups.read(cgroup, "cpu.stat", tree) or "")
    return int(found[1]) / 1e6 if found else None


def _memory(tree: Tree, tenant: Tenant) -> Counter[int] | None:
    """By node. A process that came from another cgroup has left its charges there."""
    pids = tenant.pids or cgroups.pids(tenant.cgroup, tree)
    if tenant.cgroup:
        charged = memory_use.charged(tree, tenant.cgroup, "anon|shmem")
        largest = max((memory_use.anonymous_bytes(tree, pid) for pid in pids[:8]), default=0)
        if charged and charged.total() + CHARGES_LAG_BYTES / 8 >= LEAST_SHARE_SEEN * largest:
            return charged
    return data_by_node(pids, tree, ("anonymous", "huge")) or None


class Watch:
    """Each glance covers the time since the last. Who is there is looked up less often."""

    def __init__(self, view: View) -> None:
        self._used: dict[str, float | None] = {}
        self.look_again(view)
        self._totals = totals.of_host(self._machine, ())

    def look_again(self, view: View) -> None:
        self._tree, self._machine, self._drained = view.host.tree, view.machine, view.drained
        self._tenants = tenants(view)
        nics = (device for device in self._machine.devices if device.is_nic and device.netdevs)
        self._irqs = {device: irqs.of_device(device.pci_address, self._tree) for device in nics}
        new = {one.cgroup for one in self._tenants if one.cgroup} - self._used.keys()
        self._used |= {cgroup: _used_seconds(self._tree, cgroup) for cgroup in new}

    def _nics(self, since: totals.HostTotals) -> Iterator[Nic]:
        node_of = {cpu: node.id for node in self._machine.nodes for cpu in node.cpus}
        for device, numbers in self._irqs.items():
            packets = sum(
                since.packets.get((device.pci_address, way), 0) for way in totals.DIRECTIONS
            )
            landings = Counter[int]()
            for (number, cpu), count in since.interrupts.items() if packets else ():
                landings[node_of.get(cpu, -1)] += count * (number in numbers)
            yield Nic(device, max(packets, 0) / since.seconds, landings)

    def _cross_packets(self, tenant: Tenant, nics: Sequence[Nic]) -> float | None:
        """All of a far NIC's packets, and of a near one those whose interrupts landed far."""
        nodes, rates = self._machine.nodes_of(tenant.cpus), []
        for nic in (one for one in nics if one.device.pci_address in tenant.devices):
            if (home := self._machine.home_of(nic.device)) is None:
                return None
            rates.append(nic.packets * (nic.share_off(IdSet.of([home])) if home in nodes else 1))
        return sum(rates) if rates else None

    def _row(
        self, tenant: Tenant, load: float | None, since: totals.HostTotals, nics: Sequence[Nic]
    ) -> Row:
        if not (tenant.cgroup or tenant.pids):
            return Row(tenant)
        memory, remote, intruders = _memory(self._tree, tenant), None, None
        if memory and memory.total() and tenant.cpus:
            local = self._machine.local_memory(tenant.cpus)
            if len(local) == 1:
                remote = 1 - memory[local.first] / memory.total()
        if tenant.is_exclusive and load is not None:
            busy = sum(since.busy(cpu) for cpu in tenant.cpus & self._machine.cpus) / since.seconds
            intruders = max(busy - load, 0) / len(tenant.cpus)
        size = memory.total() if memory is not None else None
        return Row(tenant, load, size, remote, self._cross_packets(tenant, nics), intruders)

    def glance(self) -> Glance:
        machine, tree = self._machine, self._tree
        used = {one.cgroup: _used_seconds(tree, one.cgroup) for one in self._tenants if one.cgroup}
        now = totals.of_host(machine, ())
        since, rows = now.since(self._totals), []
        nics = list(self._nics(since))
        for tenant in self._tenants:
            first, last = self._used.get(tenant.cgroup), used.get(tenant.cgroup)
            load = None if first is None or last is None else max(last - first, 0) / since.seconds
            if tenant.kind != "other" or (load or 0) >= NOTABLE_LOAD:
                rows.append(self._row(tenant, load, since, nics))
        self._totals, self._used = now, used
        rows.sort(key=lambda row: (row.tenant.kind in ("pinned", "other"), -(row.load or 0)))
        loads = {cpu: min(since.busy(cpu) / since.seconds, 1) for cpu in machine.cpus}
        available = {node: memory_use.available(tree, node) for node in machine.memory_nodes}
        return Glance(machine, since.seconds, loads, available, self._drained, nics, rows)


def of_snapshot(tree: Tree, machine: Machine) -> Glance:
    """It has no loads, as those take two looks."""
    available = {node: memory_use.available(tree, node) for node in machine.memory_nodes}
    by_cgroup: dict[str, IdSet] = {}
    for pin in read_pins(tree, machine, (), (), ()):
        by_cgroup[pin.cgroup] = by_cgroup.get(pin.cgroup, EMPTY) | pin.cpus
    rows = [
        Row(Tenant(c.rpartition("/")[2] or "/", "pinned", c, cpus)) for c, cpus in by_cgroup.items()
    ]
    return Glance(machine, 0, {}, available, EMPTY, (), rows)
