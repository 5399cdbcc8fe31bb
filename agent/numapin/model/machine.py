"""The hardware as read at one moment. It is never saved."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from numapin.model.idset import EMPTY, IdSet
from numapin.model.quantity import KI, MI

# "far" is memory without CPUs that no GPU claims: CXL, persistent or high-bandwidth memory.
NodeKind = Literal["ram", "memoryless", "gpu", "far", "empty"]
Tier = Literal["fast", "normal", "slow"]
ACCELERATORS = ("03", "0b40", "12")  # PCI classes: GPUs, co-processors and other accelerators


class Core(NamedTuple):
    cpus: IdSet  # its online threads
    node: int | None
    socket: int
    l3: int  # the lowest CPU that shares its last-level cache, or -1
    kind: int = 0  # 0 is the fastest kind on the machine


class PagePool(NamedTuple):
    total: int
    free: int


class Node(NamedTuple):
    id: int
    kind: NodeKind
    cpus: IdSet
    memory_bytes: int  # hugepages included
    hugepages: Mapping[int, PagePool]  # by page size in bytes
    latency_ns: int = 0  # these two are the firmware's ratings for reading, or 0
    bandwidth_mib: int = 0  # a second
    initiators: IdSet = EMPTY  # the nodes whose CPUs the firmware says that it serves best
    tier: Tier | None = None  # of far memory: how it compares with those nodes' own


class Device(NamedTuple):
    pci_address: str
    node: int | None
    pci_class: int = 0
    vendor: int = 0
    product: int = 0
    driver: str | None = None
    netdevs: tuple[str, ...] = ()
    iommu_group: int | None = None
    total_vfs: int = 0
    pf: str | None = None
    vf_index: int | None = None
    memory_node: int | None = None  # where a GPU's own memory appears
    pcie_root: str | None = None  # its host bridge, such as pci0000:40. None if the tree is unknown
    pcie_path: tuple[str, ...] = ()  # its bridges, from the root port down

    @property
    def is_accelerator(self) -> bool:
        return f"{self.pci_class:06x}".startswith(ACCELERATORS)

    @property
    def name(self) -> str:
        return self.netdevs[0] if self.netdevs else self.pci_address

    @property
    def is_bridge(self) -> bool:
        return self.pci_class >> 16 == 0x06

    @property
    def is_nic(self) -> bool:
        return self.pci_class >> 16 == 0x02 or bool(self.netdevs)


class LinkState(NamedTuple):
    """What netlink adds to a network device."""

    link: str | None = None
    mac: str | None = None
    vlan: int | None = None


class _Hardware(NamedTuple):
    nodes: tuple[Node, ...]
    cores: tuple[Core, ...]
    distances: tuple[tuple[int, ...], ...] | None  # in the order of `nodes`
    devices: tuple[Device, ...] = ()
    isolated: IdSet = EMPTY  # isolcpus: outside the scheduler's load balancing
    nohz_full: IdSet = EMPTY
    offline: IdSet = EMPTY


class Machine(_Hardware):
    """A subclass, because a named tuple itself has nowhere to cache anything."""

    @cached_property
    def cpus(self) -> IdSet:
        return IdSet.union(core.cpus for core in self.cores)

    @cached_property
    def position(self) -> Mapping[int, int]:
        return {node.id: index for index, node in enumerate(self.nodes)}

    @cached_property
    def cores_by_position(self) -> tuple[list[Core], ...]:
        cores: dict[int | None, list[Core]] = {}
        for core in self.cores:
            cores.setdefault(core.node, []).append(core)
        return tuple(cores.get(node.id, []) for node in self.nodes)

    @cached_property
    def is_uniform(self) -> tuple[bool, ...]:
        """For each node: its cores are alike, and share one cache."""
        return tuple(
            len({(len(core.cpus), core.l3, core.kind) for core in cores}) == 1
            for cores in self.cores_by_position
        )

    @cached_property
    def by_address(self) -> Mapping[str, Device]:
        return {device.pci_address: device for device in self.devices}

    @cached_property
    def memory_nodes(self) -> IdSet:
        return IdSet.of(node.id for node in self.nodes if node.memory_bytes)

    @cached_property
    def ram_nodes(self) -> IdSet:
        """Nodes of ordinary memory. Where all of it sits apart from the CPUs, far memory counts."""
        return self._of_kind("ram") or self._of_kind("far")

    def without_gpu_nodes(self, nodes: IdSet) -> IdSet:
        return IdSet.of(one.id for one in self.nodes if one.id in nodes and one.kind != "gpu")

    @cached_property
    def part_of(self) -> Mapping[int, int]:
        """With numa=fake, several nodes list the same CPUs. Each is part of the first one's RAM."""
        parts = (n for n in self.nodes if n.kind == "ram" and not n.cpus and n.initiators)
        return {node.id: node.initiators.first for node in parts}

    @cached_property
    def ordinary_page_bytes(self) -> int:
        """sysfs does not tell it, but each has hugepage sizes that no other has."""
        sizes = {size for node in self.nodes for size in node.hugepages}
        if sizes & {16 * MI, 512 * MI}:
            return 64 * KI
        return 16 * KI if 32 * MI in sizes and 64 * KI not in sizes else 4 * KI

    def _of_kind(self, kind: NodeKind) -> IdSet:
        return IdSet.of(node.id for node in self.nodes if node.kind == kind)

    def node(self, node: int) -> Node:
        return self.nodes[self.position[node]]

    def nodes_of(self, cpus: IdSet) -> IdSet:
        return IdSet.of(node.id for node in self.nodes if node.cpus & cpus)

    def cpus_of(self, nodes: IdSet) -> IdSet:
        return IdSet.union(node.cpus for node in self.nodes if node.id in nodes)

    def whole_cores(self, cpus: IdSet) -> IdSet:
        """These CPUs, with the other threads of their cores."""
        return IdSet.union(core.cpus for core in self.cores if core.cpus.mask & cpus.mask)

    @cached_property
    def first_threads(self) -> IdSet:
        return IdSet.of(core.cpus.first for core in self.cores)

    def nearest(self, node: int, among: IdSet) -> int:
        if node in among or not among:
            return node
        if not self.distances:
            return among.first
        row = self.distances[self.position[node]]
        return min(among, key=lambda other: row[self.position[other]])

    def local_memory(self, cpus: IdSet) -> IdSet:
        """The RAM that is local to these CPUs. A node without any borrows the nearest."""
        own = IdSet.of(self.nearest(node, self.ram_nodes) for node in self.nodes_of(cpus))
        if not self.part_of:
            return own
        return own | IdSet.of(part for part, whole in self.part_of.items() if whole in own)

    def served_by(self, node: Node) -> IdSet:
        """The nodes whose CPUs far memory belongs to."""
        with_cpus = self.nodes_of(self.cpus)
        return (node.initiators & with_cpus) or IdSet.of([self.nearest(node.id, with_cpus)])

    def tiered_memory(self, cpus: IdSet, tier: Tier | None = None) -> IdSet:
        """The far memory that belongs to these CPUs: of one tier, or of any that is known."""
        tiered = (
            n for n in self.nodes if n.kind == "far" and n.id not in self.ram_nodes and n.tier
        )
        return IdSet.of(
            n.id
            for n in tiered
            if tier in (None, n.tier) and self.served_by(n) & self.nodes_of(cpus)
        )

    def home_of(self, device: Device) -> int | None:
        """The node whose CPUs are nearest the device."""
        if device.node is None or self.node(device.node).cpus:
            return device.node
        return self.nearest(device.node, self.nodes_of(self.cpus))

    def find_device(self, name: str) -> Device | None:
        """By interface name or PCI address; the address may lack its domain."""
        address = name.lower()
        found = self.by_address.get(address) or self.by_address.get(f"0000:{address}")
        return found or next((d for d in self.devices if name in d.netdevs), None)

    def vfs_of(self, pf: Device) -> list[Device]:
        vfs = [device for device in self.devices if device.pf == pf.pci_address]
        return sorted(vfs, key=lambda vf: vf.vf_index or 0)
