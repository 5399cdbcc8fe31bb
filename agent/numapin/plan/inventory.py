"""What a machine has to give under a config, before anything is held."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from numapin.model.config import Config, Pool
from numapin.model.errors import BadInput, likely, quoted
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import ORDINARY
from numapin.model.request import Request
from numapin.plan.reservation import Quantities, allocatable


class Stock(NamedTuple):
    """The members of a config's pool, or the VFs of one PF."""

    name: str
    noun: str
    devices: tuple[Device, ...]
    pool: Pool | None = None

    @property
    def constrained(self) -> bool:
        return bool(self.pool and (self.pool.node_sets or self.pool.groups))

    def allowed(self, machine: Machine) -> Iterator["Stock"]:
        """Each part that one request may be served from."""
        if not self.pool or not self.constrained:
            yield self
            return
        for nodes in self.pool.node_sets:
            on_them = (d for d in self.devices if d.node is not None and d.node in nodes)
            yield self._replace(devices=tuple(on_them))
        for group in self.pool.groups:
            listed = [machine.find_device(name) for name in group]
            yield self._replace(devices=tuple(d for d in self.devices if d in listed))


def members(machine: Machine, pool: Pool) -> tuple[Device, ...]:
    def addresses(names: tuple[str, ...]) -> set[str]:
        return {device.pci_address for name in names if (device := machine.find_device(name))}

    named = addresses(pool.addresses)
    vfs = {
        vf.pci_address
        for name, indexes in pool.vf_ranges
        if (pf := machine.find_device(name))
        for vf in machine.vfs_of(pf)
        if not indexes or (vf.vf_index or 0) in indexes
    }
    # Unless it is named, a bridge is no device to grant, and neither is a PF that carries VFs.
    carriers = {device.pf for device in machine.devices}
    return tuple(
        device
        for device in machine.devices
        if (not pool.pfs or device.pci_address in vfs)
        and (not pool.drivers or device.driver in pool.drivers)
        and (not pool.vendors or device.vendor in pool.vendors)
        and (not pool.products or device.product in pool.products)
        and (not pool.classes or f"{device.pci_class:06x}".startswith(pool.classes))
        and (
            device.pci_address in named
            if pool.addresses
            else not device.is_bridge and device.pci_address not in carriers
        )
    )


def with_overrides(machine: Machine, config: Config) -> Machine:
    """The machine, with the device nodes that the config corrects. A PF's VFs follow it."""
    devices = dict(machine.by_address)
    for pool in config.pools:
        for device in (
            members(machine, pool) if (pool.node, pool.memory_node) != (None, None) else ()
        ):
            for changed in (device, *machine.vfs_of(device)):
                address = changed.pci_address
                if pool.node in machine.position:
                    devices[address] = devices[address]._replace(node=pool.node)
                if pool.memory_node is not None:
                    devices[address] = devices[address]._replace(memory_node=pool.memory_node)
    gpu_nodes = {device.memory_node for device in devices.values()}
    nodes = [
        n._replace(kind="gpu") if n.kind == "far" and n.id in gpu_nodes else n
        for n in machine.nodes
    ]
    return machine._replace(nodes=tuple(nodes), devices=tuple(devices.values()))


class Inventory:
    def __init__(self, machine: Machine, config: Config) -> None:
        self.machine = machine = with_overrides(machine, config)
        self.config = config
        self.node_ids = [node.id for node in machine.nodes]
        ram = [node.memory_bytes * (node.id in machine.ram_nodes) for node in machine.nodes]
        self.budget = allocatable(
            Quantities(len(machine.cpus) * 1000, sum(ram)), config.reservation
        )
        self.tuned = machine.isolated | machine.nohz_full
        self.reserved = self._reserved_cpus()
        self.shared = machine.cpus - machine.isolated
        self.grantable = machine.cpus_of(IdSet.of(self.node_ids)) - self.reserved
        self.beside_reserved = machine.whole_cores(self.reserved) & self.grantable
        self.memory = self._memory()
        self.has_tree = any(device.pcie_root for device in machine.devices)
        self.tiered = {
            node.id: node.memory_bytes
            - sum(size * pool.total for size, pool in node.hugepages.items())
            for node in machine.nodes
            if node.kind == "far" and node.tier
        }
        self._groups: dict[int, list[Device]] = {}
        for device in machine.devices:
            if device.iommu_group is not None and not device.is_bridge:
                self._groups.setdefault(device.iommu_group, []).append(device)
        self.stocks = {
            pool.name: Stock(pool.name, "device", members(machine, pool), pool)
            for pool in config.pools
        }
        pooled = {device.pci_address for stock in self.stocks.values() for device in stock.devices}
        self.pooled_devices = [d for d in machine.devices if d.pf or d.pci_address in pooled]

    def _reserved_cpus(self) -> IdSet:
        """Unless the config names online CPUs: whole cores first, from the lowest CPU up."""
        if named := (self.config.reserved_cpus or EMPTY) & self.machine.cpus:
            return named
        cpus = [cpu for core in self.machine.cores for cpu in core.cpus]
        cpus.sort(key=lambda cpu: cpu in self.tuned)
        return IdSet.of(cpus[: max(-(-self.budget.reserved.millicpus // 1000), 1)])

    def _memory(self) -> Mapping[int, list[int]]:
        """Allocatable bytes per node, by page size. The reservation is spread over the nodes."""
        sizes = {size for node in self.machine.nodes for size in node.hugepages}
        memory = {size: [0] * len(self.node_ids) for size in (ORDINARY, *sorted(sizes))}
        for at, node in enumerate(self.machine.nodes):
            if node.id in self.machine.ram_nodes:
                for size, pool in node.hugepages.items():
                    memory[size][at] = max(
                        size * pool.total, self.config.grow_hugepages.get(size, 0)
                    )
                pooled = sum(memory[size][at] for size in node.hugepages)
                memory[ORDINARY][at] = max(node.memory_bytes - pooled, 0)
        self._ordinary, total = list(memory[ORDINARY]), sum(memory[ORDINARY])
        position = self.machine.position
        for part, whole in self.machine.part_of.items():
            memory[ORDINARY][position[whole]] += memory[ORDINARY][position[part]]
            memory[ORDINARY][position[part]] = 0
        left = max(total - self.budget.reserved.memory_bytes - self.budget.eviction_bytes, 0)
        memory[ORDINARY] = [size * left // (total or 1) for size in memory[ORDINARY]]
        return memory

    def reserved_memory(self, node: int) -> int:
        """The node's part of what the host may use. The eviction margin is for nobody."""
        own, total = self._ordinary[self.machine.position[node]], sum(self._ordinary)
        return min(own, own * self.budget.reserved.memory_bytes // (total or 1))

    def iommu_group(self, device: Device) -> list[Device]:
        if device.iommu_group is None:
            return [device]
        return self._groups.get(device.iommu_group, [device])

    def by_iommu_group(self, devices: Iterable[Device]) -> list[list[Device]]:
        groups: dict[str, list[Device]] = {}
        for device in devices:
            groups.setdefault(self.iommu_group(device)[0].pci_address, []).append(device)
        return list(groups.values())

    def pool_named(self, name: str) -> Stock | None:
        """By its name, its `resource`, or what follows the slash of an extended resource."""
        by_resource = {(p.resource or "").lower(): p.name for p in self.config.pools if p.resource}
        by_name = {known.lower(): known for known in self.stocks}
        short = name.lower().rpartition("/")[2]
        return self.stocks.get(name) or self.stocks.get(
            by_resource.get(name.lower()) or by_name.get(short, "")
        )

    def stocks_for(self, request: Request) -> list[tuple[Stock, int]]:
        wanted: dict[str, tuple[Stock, int]] = {}
        for names, may_be_pf in ((request.vfs, True), (request.devices, False)):
            for name, count in names.items():
                stock = self.pool_named(name) or self._vfs_of(name, may_be_pf)
                wanted[stock.name] = stock, count + wanted.get(stock.name, (stock, 0))[1]
        return list(wanted.values())

    def _vfs_of(self, name: str, may_be_pf: bool) -> Stock:
        if may_be_pf and (pf := self.machine.find_device(name)):
            return Stock(
                name if name in pf.netdevs else pf.name, "VF", tuple(self.machine.vfs_of(pf))
            )
        pfs = [device.name for device in self.machine.devices if device.total_vfs and may_be_pf]
        raise BadInput(
            f"{quoted(name)} is no {'PF of this machine and no ' * may_be_pf}pool of the config",
            likely(name, [*pfs, *self.stocks]) or "docs/config.md shows how to declare a pool",
        )

    def anchors(self, name: str) -> Stock:
        """What `near` names: one device, or a pool, any of whose devices will do."""
        if not self.machine.find_device(name) and (pool := self.pool_named(name)):
            return Stock(f"pool {pool.name}", "device", pool.devices, pool.pool)
        device = self.anchor(name)
        return Stock(device.name, "device", (device,))

    def anchor(self, name: str) -> Device:
        if device := self.machine.find_device(name):
            return device
        names = [netdev for device in self.machine.devices for netdev in device.netdevs]
        raise BadInput(
            f"near: this machine has no PCI device or physical interface {quoted(name)}",
            likely(name, [*names, *self.stocks]) or "numapin topology lists the devices",
        )
