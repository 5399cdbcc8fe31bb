"""Are its devices local, and does its traffic cross nodes?"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from numapin.host import irqs
from numapin.host.device_use import WITHOUT_NETDEV
from numapin.host.tree import LIVE
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Device, Machine
from numapin.model.quantity import counted, format_bytes
from numapin.verify.check import Check, Subject, percent
from numapin.verify.probes import Row, Sample

# An idle interface still sends a few packets of its own, from any CPU.
LEAST_PACKETS = 20
DIRECTIONS = ("sent", "received", "read")


def locality(subject: Subject, machine: Machine) -> Check:
    nodes = subject.cpu_nodes(machine)
    remote, unknown, details = list[str](), list[str](), list[str]()
    for address in (*subject.devices, *subject.near):
        if (device := machine.by_address.get(address)) is None:
            remote.append(f"{address} has vanished")
        elif (home := machine.home_of(device)) is None:
            unknown.append(address)
        else:
            (details if home in nodes else remote).append(f"{address} is on node {device.node}")
    summary = (
        f"{', '.join(remote)}; the CPUs are on {nodes.named('node')}"
        if remote
        else f"{', '.join(details)}, beside the CPUs"
    )
    check = Check.judged(
        "devices",
        remote,
        summary,
        "free room on the device's node and place it again, or use a device of its own node",
    )
    if unknown:
        return check.unless_failed(
            f"the node of {', '.join(unknown)} is unknown", "give it in a pool of the config"
        )
    return check


def _device(machine: Machine, name: str) -> Device | None:
    if name.startswith("virtio"):  # it sits one level below its PCI function
        name = os.path.realpath(f"/sys/bus/virtio/devices/{name}").split("/")[-2]
    return machine.by_address.get(name)


def _flow(machine: Machine, device: Device, direction: str, rows: Sequence[Row]) -> dict[str, Any]:
    home = machine.home_of(device)
    cross = [] if home is None else [row for row in rows if row.cpu not in machine.node(home).cpus]
    by_node: dict[str, int] = {}
    for row in rows:
        for node in machine.nodes_of(IdSet.of([row.cpu])):
            by_node[str(node)] = by_node.get(str(node), 0) + row.events
    causes = {row.detail - 1 for row in cross if direction == "received"}
    return {
        "device": device.pci_address,
        "device_node": home,
        "direction": direction,
        "packets": sum(row.events for row in rows),
        "bytes": sum(row.sum for row in rows),
        "cross_node_packets": sum(row.events for row in cross),
        "cross_node_bytes": sum(row.sum for row in cross),
        "cross_node_cpus": str(IdSet.of(row.cpu for row in cross)),
        "cross_node_irqs": sorted(causes.intersection(irqs.of_device(device.pci_address, LIVE))),
        "packets_by_cpu_node": by_node,
    }


def _described(flow: Mapping[str, Any]) -> str:
    amount = f"{counted(flow['packets'], 'packet')} ({format_bytes(flow['bytes'])})"
    text = f"{flow['device']} {flow['direction']} {amount}"
    if cross := flow["cross_node_packets"]:
        cpus = IdSet.parse(flow["cross_node_cpus"]).named("CPU")
        through = "".join(f", IRQ {irq}" for irq in flow["cross_node_irqs"])
        return f"{text}, {cross} of them off its node {flow['device_node']}, on {cpus}{through}"
    return text


def bypasses_kernel(device: Device) -> str | None:
    if device.is_nic and device.driver in WITHOUT_NETDEV:
        return f"is bound to {device.driver}"
    rdma = LIVE.names(f"sys/bus/pci/devices/{device.pci_address}/infiniband")
    return "can do RDMA" if rdma else None


def traffic(
    subject: Subject,
    machine: Machine,
    sample: Sample,
    owner: int,
    counters: Mapping[str, str],
    limits: Thresholds,
) -> Check:
    """All packets of its own devices, and its sockets' packets on any other."""
    grouped: dict[tuple[Device, str], list[Row]] = {}
    for row in (row for direction in DIRECTIONS for row in sample.of(direction)):
        device = _device(machine, row.name)
        if device and (row.owner == owner or device.pci_address in subject.devices):
            grouped.setdefault((device, row.kind), []).append(row)
    flows = [
        _flow(machine, device, direction, rows) for (device, direction), rows in grouped.items()
    ]
    total, cross = (sum(flow[key] for flow in flows) for key in ("packets", "cross_node_packets"))
    crossing = [
        f for f in flows if f["cross_node_packets"] > limits.cross_node_traffic * f["packets"]
    ]
    guilty = [flow for flow in crossing if flow["cross_node_packets"] >= LEAST_PACKETS]
    by_irq = all(flow["direction"] == "received" for flow in guilty)
    check = Check.judged(
        "traffic",
        guilty,
        f"{counted(total - cross, 'packet')} local, {cross} cross-node ({percent(cross, total)})",
        "move the device's IRQs, and any RPS, to its own node"
        if by_irq
        else "place it near that device (--vf or --near), or use one of its own node",
        [*map(_described, flows), *(f"{address} {text}" for address, text in counters.items())],
        flows=flows,
    )
    for device in subject.owned(machine):
        if how := bypasses_kernel(device):
            return check.unless_failed(
                f"{device.pci_address} {how}, and such packets pass no kernel hook",
                "rely on the devices check",
            )
    if unknown := [flow["device"] for flow in flows if flow["device_node"] is None]:
        return check.unless_failed(
            f"the node of {unknown[0]} is unknown", "give it in a pool of the config"
        )
    if total - cross < LEAST_PACKETS:
        return check.unless_failed(
            f"only {counted(total, 'packet')} passed a physical NIC", "sample it under traffic"
        )
    return check
