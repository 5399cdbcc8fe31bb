"""The planner's two answers, and what a placement keeps from everyone else."""

from typing import NamedTuple

from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device
from numapin.model.quantity import format_bytes

ORDINARY = 0  # the page size that stands for memory outside the hugepage pools


class MemoryGrant(NamedTuple):
    node: int
    page_bytes: int
    size_bytes: int


class DeviceGrant(NamedTuple):
    pci_address: str
    pool: str
    node: int | None
    pf: str | None = None
    vf_index: int | None = None

    @classmethod
    def of(cls, device: Device, pool: str) -> "DeviceGrant":
        return cls(device.pci_address, pool, device.node, device.pf, device.vf_index)


class Holding(NamedTuple):
    holder: str
    cpus: IdSet = EMPTY
    devices: tuple[str, ...] = ()
    memory: tuple[MemoryGrant, ...] = ()
    shares: tuple[IdSet, ...] = ()  # sets of shared CPUs, none of which may become empty
    ours: bool = True  # False: in use by something that numapin does not manage
    sharable: bool = False  # its CPUs are a confinement of the host, not someone's own
    drained: IdSet = EMPTY  # nodes that take no new grants

    @property
    def listed(self) -> str:
        """What it holds, for a sentence. Empty if nothing."""
        memory = (
            f"{format_bytes(size)} of {'hugepages' if page else 'memory'} on node {node}"
            for node, page, size in self.memory
        )
        cpus = [self.cpus.named("CPU")] if self.cpus else []
        last = (f"the last of {cpus.named('CPU')}" for cpus in self.shares)
        nodes = [self.drained.named("node")] if self.drained else []
        return ", ".join((*nodes, *cpus, *last, *memory, *self.devices))

    def joined(self, other: "Holding") -> "Holding":
        """Enough for either of two grants to one workload."""
        sizes: dict[tuple[int, int], int] = {}
        for node, page, size in (*self.memory, *other.memory):
            sizes[node, page] = max(sizes.get((node, page), 0), size)
        return self._replace(
            cpus=self.cpus | other.cpus,
            devices=tuple(dict.fromkeys(self.devices + other.devices)),
            memory=tuple(MemoryGrant(*key, size) for key, size in sizes.items()),
            shares=self.shares + other.shares,
        )


class Cell(NamedTuple):
    """One of a guest's own NUMA nodes, on the host's."""

    node: int
    vcpus: IdSet
    pins: tuple[tuple[int, int], ...]  # each dedicated vCPU, and its host CPU
    shared: IdSet  # where its other vCPUs may run
    page_bytes: int
    size_bytes: int

    def cpus_of(self, vcpu: int) -> IdSet:
        return IdSet.of(cpu for own, cpu in self.pins if own == vcpu) or self.shared


class Rank(NamedTuple):
    """The part of a grant that is for the worker of one GPU or accelerator."""

    device: str
    cpus: IdSet
    mems: IdSet
    nic: str | None = None  # the closest of those that the grant holds or is near


class Placement(NamedTuple):
    name: str
    exclusive: bool
    cpus: IdSet  # when shared: the most it may use, before others' exclusive CPUs are taken out
    mems: IdSet
    memory: tuple[MemoryGrant, ...] = ()
    devices: tuple[DeviceGrant, ...] = ()
    near: tuple[str, ...] = ()  # PCI addresses
    preferred: bool = True
    optimal: bool = True
    quota_millicpus: int = 0
    weight: int = 0
    notes: tuple[str, ...] = ()
    containers: tuple["Placement", ...] = ()
    cells: tuple[Cell, ...] = ()
    emulator: IdSet = EMPTY  # with cells: where a VM's other threads may run
    why: str = ""  # it is on these nodes
    idle: IdSet = EMPTY  # the other threads of its cores, which it holds and nobody uses
    shared: IdSet = EMPTY  # those that it may use beside its exclusive `cpus`
    ranks: tuple[Rank, ...] = ()

    @property
    def held(self) -> IdSet:
        """The CPUs that nobody else gets."""
        return self.cpus | self.idle if self.exclusive else EMPTY

    @property
    def hugepages(self) -> tuple[MemoryGrant, ...]:
        return tuple(grant for grant in self.memory if grant.page_bytes)

    @property
    def borrowed(self) -> IdSet:
        """Shared CPUs that it uses beside its own `cpus`."""
        return (
            IdSet.union((self.shared, self.emulator, *(cell.shared for cell in self.cells)))
            - self.cpus
        )

    @property
    def is_alone(self) -> bool:
        """Every CPU that it uses is its own."""
        return self.exclusive and not self.borrowed

    @property
    def in_short(self) -> str:
        cpus = self.cpus.named("CPU" if self.exclusive else "shared CPU")
        size = sum(grant.size_bytes for grant in self.memory)
        memory = f"{format_bytes(size) if size else 'memory'} on {self.mems.named('node')}"
        return " and ".join((cpus, memory, *(device.pci_address for device in self.devices)))

    def without(self, taken: IdSet) -> "Placement":
        """With its shared CPUs as they are while `taken` are exclusive."""
        usable = self.usable(taken)
        cells = tuple(cell._replace(shared=cell.shared & usable) for cell in self.cells)
        return self._replace(
            cpus=self.cpus & usable,
            containers=tuple(part.without(taken) for part in self.containers),
            cells=cells,
            emulator=self.emulator & usable,
            shared=self.shared & usable,
            ranks=tuple(rank._replace(cpus=rank.cpus & usable) for rank in self.ranks),
        )

    def usable(self, taken: IdSet) -> IdSet:
        """Every CPU that it may run on, while `taken` are exclusive."""
        return (self.cpus | self.borrowed) - (taken - self.cpus if self.exclusive else taken)

    def holding(self) -> Holding:
        shares = [part.cpus for part in self.containers or (self,) if not part.exclusive]
        if self.cells:
            shares = [cell.shared for cell in self.cells if cell.shared]
            shares += [self.emulator] if self.emulator - self.cpus else []
        return Holding(
            self.name,
            self.held,
            tuple(device.pci_address for device in self.devices),
            self.memory,
            (*shares, self.shared) if self.shared else tuple(shares),
        )


class Move(NamedTuple):
    old: Placement
    new: Placement

    @property
    def name(self) -> str:
        return self.old.name


class Stay(NamedTuple):
    """A workload that was to move, and why it does not."""

    name: str
    reason: str


class Shortage(NamedTuple):
    """One resource on one node. Amounts are CPUs, bytes or devices."""

    node: int
    resource: str
    requested: int
    free: int
    capacity: int
    holders: tuple[str, ...]
    text: str


class Refusal(NamedTuple):
    name: str
    reason: str
    proven: bool = True
    shortages: tuple[Shortage, ...] = ()
    suggestions: tuple[str, ...] = ()
