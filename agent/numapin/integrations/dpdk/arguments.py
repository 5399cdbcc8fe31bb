"""A grant as the options of DPDK's environment abstraction layer."""

from numapin.host import hugetlbfs
from numapin.host.tree import Tree
from numapin.model.machine import Machine
from numapin.model.placement import Placement
from numapin.model.quantity import MI

DPDK_MAX_LCORE = 128  # as distributions build it


def _lcores(placement: Placement) -> list[str]:
    """The first is the main one, which does no polling."""
    cpus = [f"({placement.shared})"] * bool(placement.shared) + list(map(str, placement.cpus))
    if not placement.shared and max(placement.cpus, default=0) < DPDK_MAX_LCORE:
        return ["-l", str(placement.cpus)]
    return ["--lcores", ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate(cpus))]


def _memory(placement: Placement, machine: Machine) -> list[str]:
    huge = placement.hugepages
    nodes = range(max(*machine.nodes_of(machine.cpus), *(grant.node for grant in huge)) + 1)
    sizes = [sum(grant.size_bytes for grant in huge if grant.node == node) // MI for node in nodes]
    limits = (str(size or 1) for size in sizes)  # 0 would be no limit
    return ["--socket-mem", ",".join(map(str, sizes)), "--socket-limit", ",".join(limits)]


def dpdk_arguments(
    placement: Placement, machine: Machine, mounts: Tree | None, secondary_processes: bool
) -> list[str]:
    """`mounts` has those that the workload sees. A container's are not known."""
    arguments = _lcores(placement)
    if pages := {grant.page_bytes for grant in placement.hugepages}:
        arguments += _memory(placement, machine)
        if mounts and len(pages) == 1:  # or DPDK takes the largest size that is mounted
            arguments += ["--huge-dir", hugetlbfs.folder_of(mounts, *pages)]
        if not secondary_processes:
            arguments.append("--huge-unlink")  # or a killed process's files keep its pages
    else:
        arguments.append("--no-huge")
    arguments += ["--file-prefix", placement.name]
    for device in placement.devices:
        arguments += ["-a", device.pci_address]
    return arguments if placement.devices else [*arguments, "--no-pci"]
