"""A grant as the options of DPDK's environment abstraction layer."""

from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Placement
from numapin.model.quantity import MI

DPDK_MAX_LCORE = 128  # as distributions build it


def dpdk_arguments(placement: Placement, machine: Machine) -> list[str]:
    cpus = placement.cpus
    if max(cpus, default=0) < DPDK_MAX_LCORE:
        arguments = ["-l", str(cpus)]
    else:
        arguments = ["--lcores", ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate(cpus))]
    if huge := placement.hugepages:
        # DPDK numbers its sockets by rank among the nodes that have CPUs.
        sockets = machine.nodes_of(machine.cpus) | IdSet.of(grant.node for grant in huge)
        sizes = [sum(g.size_bytes for g in huge if g.node == node) // MI for node in sockets]
        arguments += ["--socket-mem", ",".join(map(str, sizes))]
        arguments += ["--socket-limit", ",".join(str(size or 1) for size in sizes)]  # 0: no limit
        arguments.append("--huge-unlink")  # or a killed process's files keep its pages
    else:
        arguments.append("--no-huge")
    arguments += ["--file-prefix", placement.name]
    for device in placement.devices:
        arguments += ["-a", device.pci_address]
    return arguments if placement.devices else [*arguments, "--no-pci"]
