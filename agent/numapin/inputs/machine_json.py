"""The machine as JSON: what `topology` prints, and what exports and snapshots store."""

from collections.abc import Mapping

from numapin.model.machine import Device, LinkState, Machine
from numapin.model.request import NOTHING
from numapin.model.results import Json


def _device(device: Device, state: LinkState) -> Json:
    return {
        "pci_address": device.pci_address,
        "node": device.node,
        "class": f"{device.pci_class:06x}",
        "vendor": f"{device.vendor:04x}",
        "device": f"{device.product:04x}",
        "driver": device.driver,
        "netdevs": list(device.netdevs),
        "iommu_group": device.iommu_group,
        "total_vfs": device.total_vfs,
        "pf": device.pf,
        "vf_index": device.vf_index,
        "memory_node": device.memory_node,
        "pcie_root": device.pcie_root,
        "pcie_path": list(device.pcie_path),
        **state._asdict(),
    }


def machine_json(machine: Machine, states: Mapping[str, LinkState] = NOTHING) -> Json:
    """`states` is what netlink adds, by PCI address."""
    return {
        "cpus": str(machine.cpus),
        "offline_cpus": str(machine.offline),
        "isolated_cpus": str(machine.isolated),
        "nohz_full_cpus": str(machine.nohz_full),
        "nodes": [
            {
                "id": node.id,
                "kind": node.kind,
                "cpus": str(node.cpus),
                "memory_bytes": node.memory_bytes,
                "tier": "normal" if node.id in machine.ram_nodes else node.tier,
                "latency_ns": node.latency_ns or None,
                "bandwidth_mib_per_second": node.bandwidth_mib or None,
                "initiators": str(node.initiators),
                "hugepages": [
                    {"page_bytes": size, **pool._asdict()} for size, pool in node.hugepages.items()
                ],
                "distances": list(machine.distances[at]) if machine.distances else None,
            }
            for at, node in enumerate(machine.nodes)
        ],
        "cores": [
            {**core._asdict(), "cpus": str(core.cpus), "l3": None if core.l3 < 0 else core.l3}
            for core in machine.cores
        ],
        "devices": [_device(d, states.get(d.pci_address, LinkState())) for d in machine.devices],
    }
