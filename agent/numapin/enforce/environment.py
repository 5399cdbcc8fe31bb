"""A grant as the workload's own environment and arguments."""

from collections.abc import Iterable

from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Placement
from numapin.model.quantity import MI

DPDK_MAX_LCORE = 128  # as distributions build it


def dpdk_arguments(placement: Placement, machine: Machine) -> list[str]:
    """Options for DPDK's environment abstraction layer."""
    cpus = placement.cpus
    if max(cpus) < DPDK_MAX_LCORE:
        arguments = ["-l", str(cpus)]
    else:
        arguments = ["--lcores", ",".join(f"{lcore}@{cpu}" for lcore, cpu in enumerate(cpus))]
    huge = [grant for grant in placement.memory if grant.page_bytes]
    if huge:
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


def engine_arguments(placement: Placement) -> list[str]:
    """For podman run and docker run."""
    arguments = [f"--cpuset-cpus={placement.cpus}", f"--cpuset-mems={placement.mems}"]
    if placement.quota_millicpus:
        arguments.append(f"--cpus={placement.quota_millicpus / 1000:g}")
    return arguments


def environment(placement: Placement, machine: Machine) -> dict[str, str]:
    def listed(words: Iterable[str]) -> str:
        return ",".join(words)

    present = [machine.by_address.get(grant.pci_address) for grant in placement.devices]
    return {
        "NUMAPIN_NAME": placement.name,
        "NUMAPIN_CPUS": str(placement.cpus),
        "NUMAPIN_NODES": str(machine.nodes_of(placement.cpus)),
        "NUMAPIN_MEMS": str(placement.mems),
        "NUMAPIN_VFS": listed(grant.pci_address for grant in placement.devices if grant.pf),
        "NUMAPIN_DEVICES": listed(grant.pci_address for grant in placement.devices),
        "NUMAPIN_NETDEVS": listed(name for device in present if device for name in device.netdevs),
        "NUMAPIN_DPDK_ARGS": " ".join(dpdk_arguments(placement, machine)),
    }


def environment_file(variables: dict[str, str]) -> str:
    """For systemd's EnvironmentFile=."""

    def escaped(value: str) -> str:
        return "".join(f"\\{c}" if c in '"\\$`' else c for c in value)

    return "".join(f'{key}="{escaped(value)}"\n' for key, value in variables.items())
