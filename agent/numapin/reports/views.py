"""The JSON that commands and the API give out. Its keys are a promise: add, never change."""

from collections.abc import Mapping
from typing import Any

from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import Cell, Placement, Refusal
from numapin.model.request import Request

Json = dict[str, Any]


def _device(device: Device, state: Mapping[str, Any]) -> Json:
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
        **{key: state.get(key) for key in ("link", "mac", "vlan")},
    }


def topology(machine: Machine, states: Mapping[str, Mapping[str, Any]]) -> Json:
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
        "devices": [_device(d, states.get(d.pci_address, {})) for d in machine.devices],
    }


def _cell(cell: Cell) -> Json:
    return {
        "node": cell.node,
        "vcpus": str(cell.vcpus),
        "pins": [{"vcpu": vcpu, "cpu": cpu} for vcpu, cpu in cell.pins],
        "shared_cpus": str(cell.shared),
        "page_bytes": cell.page_bytes,
        "size_bytes": cell.size_bytes,
    }


def placement(granted: Placement, exclusive: IdSet) -> Json:
    """`exclusive` is every exclusive CPU, which a shared workload's own list leaves out."""
    granted = granted.without(exclusive)
    view = {
        "name": granted.name,
        "preferred": granted.preferred,
        "optimal": granted.optimal,
        "exclusive": granted.exclusive,
        "cpus": str(granted.cpus),
        "mems": str(granted.mems),
        "devices": [device.pci_address for device in granted.devices],
        "memory": [grant._asdict() for grant in granted.memory],
        "quota_millicpus": granted.quota_millicpus or None,
        "weight": granted.weight or None,
        "warnings": list(granted.notes),
    }
    if granted.containers:
        view["containers"] = [placement(part, exclusive) for part in granted.containers]
    if granted.cells:
        view["cells"] = list(map(_cell, granted.cells))
        view["emulator_cpus"] = str(granted.emulator)
    return view


def refusal(refused: Refusal) -> Json:
    return {
        **placement(Placement(refused.name, False, IdSet(), IdSet(), preferred=False), IdSet()),
        "admit": False,
        "optimal": refused.proven,
        "reason": refused.reason,
        "shortages": [
            {
                "node": shortage.node,
                "resource": shortage.resource,
                "requested": shortage.requested,
                "free": shortage.free,
                "missing": shortage.requested - shortage.free,
                "missing_text": shortage.text,
                "held_by": list(shortage.holders),
            }
            for shortage in refused.shortages
        ],
        "suggestions": list(refused.suggestions),
    }


def outcome(request: Request, answer: Placement | Refusal, exclusive: IdSet) -> Json:
    qos = {"qos": request.qos, "qos_reason": request.qos_reason}
    if isinstance(answer, Refusal):
        return refusal(answer) | qos
    reason = "; ".join(answer.notes) or None
    return placement(answer, exclusive) | {"admit": True, "reason": reason} | qos


def claim(held: Claim, exclusive: IdSet) -> Json:
    view = placement(held.placement, exclusive)
    return view | {
        "qos": held.request.qos,
        "state": "degraded" if held.degraded else held.state,
        "reason": held.degraded or None,
        "kind": held.kind,
        "cgroup": held.cgroup,
        "unit": held.request.unit or held.unit,
        "partition": held.fence,
        "unmovable_irqs": list(held.unmovable_irqs),
        "warnings": view["warnings"] + list(held.warnings),
    }
