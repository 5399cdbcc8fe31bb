"""Shares a grant out among its GPUs or accelerators."""

from collections import Counter
from collections.abc import Mapping, Sequence

from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.pcie import Distance, distance
from numapin.model.placement import Placement, Rank
from numapin.model.request import ACROSS_NODES


def _shares(machine: Machine, cpus: IdSet, count: int) -> list[IdSet]:
    """In whole cores where those go round evenly. With too few CPUs, some ranks share one."""
    cores = [own for core in machine.cores if (own := core.cpus & cpus)]
    units = cores if len(cores) % count == 0 else [IdSet.of([cpu]) for own in cores for cpu in own]
    ends = [(n * len(units) // count, (n + 1) * len(units) // count) for n in range(count)]
    return [IdSet.union(units[start : max(end, start + 1)]) for start, end in ends]


def _cpus(machine: Machine, placement: Placement, devices: Sequence[Device]) -> list[IdSet]:
    homes, shares = list(map(machine.home_of, devices)), {}
    for home, count in Counter(homes).items():
        cpus = placement.cpus if home is None else placement.cpus & machine.node(home).cpus
        shares[home] = iter(
            _shares(machine, cpus, count) if placement.exclusive else [cpus] * count
        )
    return [next(shares[home]) for home in homes]


def _closest(device: Device, uses: Mapping[Device, int]) -> Device | None:
    """Of equally close NICs, the one that the fewest ranks have."""
    return min(uses, key=lambda nic: (distance(device, nic), uses[nic]), default=None)


def with_ranks(machine: Machine, placement: Placement) -> Placement:
    held = [machine.by_address[grant.pci_address] for grant in placement.devices]
    if not (devices := [device for device in held if device.is_accelerator]):
        return placement
    others = (*held, *(machine.by_address[address] for address in placement.near))
    uses, ranks, notes = {device: 0 for device in others if device.is_nic}, [], []
    for number, (device, cpus) in enumerate(
        zip(devices, _cpus(machine, placement, devices), strict=True)
    ):
        home = machine.home_of(device)
        beside = placement.cpus if home is None else machine.node(home).cpus
        own = EMPTY if device.memory_node is None else IdSet.of([device.memory_node])
        mems = (machine.local_memory(beside) | machine.tiered_memory(beside) | own) & placement.mems
        nic = _closest(device, uses)
        ranks.append(
            Rank(device.pci_address, cpus, mems if cpus else EMPTY, nic and nic.pci_address)
        )
        if nic:
            uses[nic] += 1
            if device.pcie_root and nic.pcie_root and (far := distance(device, nic)) > Distance.PXB:
                notes.append(
                    f"{device.name} and {nic.name} are {far.name}: too far for GPUDirect RDMA"
                )
        if not cpus:
            notes.append(
                f"rank {number} has no CPU on its node {home}: add the option {ACROSS_NODES}"
            )
    fewest, most = min(len(rank.cpus) for rank in ranks), max(len(rank.cpus) for rank in ranks)
    if placement.exclusive and fewest and most > fewest + 1:
        notes.append(
            f"its ranks have from {fewest} to {most} CPUs, "
            "because each rank gets CPUs only from its own node"
        )
    return placement._replace(ranks=tuple(ranks), notes=(*placement.notes, *notes))
