"""Does its traffic cross nodes? All its own devices' packets count, and its sockets' on others."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numapin.host import irqs
from numapin.host.device_use import WITHOUT_NETDEV
from numapin.host.tree import LIVE
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Device, Machine
from numapin.model.quantity import counted, format_bytes
from numapin.verify.check import Check, Coverage, Subject, percent
from numapin.verify.probes import Row, Sample
from numapin.verify.totals import DIRECTIONS, HostTotals

# An idle interface still sends a few packets of its own, from any CPU.
LEAST_PACKETS = 20
NO_DEVICE, UNKNOWN_SENDER = 1, 1  # as in bpf/packets.c
UNSEEN_SOCKETS = ("XDP", "PACKET")  # these can be read through a ring in shared memory
MOVE_IRQS = "move the device's IRQs, and any RPS, to its own node"

Flow = dict[str, Any]


class Evidence(NamedTuple):
    sample: Sample
    owner: int
    totals: HostTotals
    protocols: Collection[str] = ()  # of its sockets
    vf_packets: Sequence[str] = ()  # what their PFs count of VFs that the kernel does not drive


def _device(machine: Machine, name: str) -> Device | None:
    """An interface of virtio, or a subfunction, hangs below its PCI function."""
    for bus in ("virtio", "auxiliary") if name not in machine.by_address else ():
        path = os.path.realpath(f"/sys/bus/{bus}/devices/{name}")
        if above := re.findall(r"[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]", path):
            name = above[-1]
    return machine.by_address.get(name)


def devices_by_id(machine: Machine, sample: Sample) -> dict[int, Device]:
    names = {row.id: row.name for row in (*sample.of("received"), *sample.of("sent"))}
    return {key: device for key, name in names.items() if (device := _device(machine, name))}


def _own_rows(subject: Subject, devices: Mapping[int, Device], found: Evidence) -> Iterator[Row]:
    """With a direction for their kind."""
    owned = {key for key, device in devices.items() if device.pci_address in subject.devices}
    for row in found.sample.rows:
        if row.kind in DIRECTIONS and (row.owner == found.owner or row.id in owned):
            yield row
        elif row.kind == "socket_read" and row.owner == found.owner and row.id != NO_DEVICE:
            yield row._replace(kind="read")
            if row.id in devices and row.id not in owned:
                yield row._replace(kind="received", cpu=row.detail)


def _interrupts_by_cpu(device: Device, totals: HostTotals) -> dict[tuple[int, int], int]:
    own = set(irqs.of_device(device.pci_address, LIVE))
    return {key: count for key, count in totals.interrupts.items() if key[0] in own}


def _flow(
    subject: Subject, machine: Machine, device: Device, rows: Sequence[Row], totals: HostTotals
) -> Flow:
    home, direction = machine.home_of(device), rows[0].kind
    cross = [] if home is None else [row for row in rows if row.cpu not in machine.node(home).cpus]
    # TCP may send from a softirq beside the device, while the data is on the workload's node.
    if home is not None and home not in subject.cpu_nodes(machine) and direction != "received":
        cross = list(rows)
    by_node = Counter[str]()
    for row in rows:
        by_node.update({str(node): row.events for node in machine.nodes_of(IdSet.of([row.cpu]))})
    cpus = IdSet.of(row.cpu for row in cross)
    fired = _interrupts_by_cpu(device, totals) if cross and direction == "received" else ()
    return {
        "device": device.pci_address,
        "device_node": home,
        "direction": direction,
        "packets": sum(row.events for row in rows),
        "bytes": sum(row.sum for row in rows),
        "cross_node_packets": sum(row.events for row in cross),
        "cross_node_bytes": sum(row.sum for row in cross),
        "cross_node_cpus": str(cpus),
        "cross_node_irqs": sorted({number for number, cpu in fired if cpu in cpus}),
        "packets_by_cpu_node": dict(by_node),
    }


def flows_of(subject: Subject, machine: Machine, found: Evidence) -> tuple[list[Flow], int]:
    """With the number of its packets whose device could not be told."""
    devices, untraced = devices_by_id(machine, found.sample), 0
    grouped: dict[tuple[Device, str], list[Row]] = {}
    for row in _own_rows(subject, devices, found):
        if row.id in devices:
            grouped.setdefault((devices[row.id], row.kind), []).append(row)
        else:
            untraced += row.events
    # What it gave to a virtual device and no NIC was seen to send may have stayed on the host.
    # But it may also be among the packets that left with no known sender.
    sample = found.sample
    handed_on = sum(row.events for row in sample.of("handed_on", found.owner))
    sent = sum(row.events for row in sample.of("sent", found.owner))
    anonymous = sum(row.events for row in sample.of("sent") if row.detail == UNKNOWN_SENDER)
    flows = [_flow(subject, machine, key[0], rows, found.totals) for key, rows in grouped.items()]
    return flows, untraced + min(max(handed_on - sent, 0), anonymous)


def described(flow: Flow) -> str:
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


def _against_counters(machine: Machine, address: str, found: Evidence) -> Iterator[Coverage]:
    """Everyone's packets, since the interface's counters know no owners."""
    ids = [k for k, d in devices_by_id(machine, found.sample).items() if d.pci_address == address]
    for direction in DIRECTIONS:
        seen = sum(row.events for row in found.sample.of(direction) if row.id in ids)
        total = found.totals.packets.get((address, direction), 0)
        yield Coverage(seen, total, f"the packets that {address} {direction}", LEAST_PACKETS)


def _hidden_by_rps(machine: Machine, flows: Sequence[Flow], totals: HostTotals) -> dict[str, float]:
    """By device: the share of its interrupts that fired off its node.

    With RPS, a packet is first seen on the CPU that it was steered to, and not where it arrived.
    """
    arrivals = [f for f in flows if f["direction"] == "received" and f["device_node"] is not None]
    files = irqs.queue_masks(LIVE) if arrivals else ()
    steered = {irqs.link_of_queue(file) for file in files if file.endswith("rps_cpus")}
    shares = {}
    for flow in arrivals:
        device, near = machine.by_address[flow["device"]], machine.node(flow["device_node"]).cpus
        fired = _interrupts_by_cpu(device, totals) if steered.intersection(device.netdevs) else {}
        if (far := sum(n for (_, cpu), n in fired.items() if cpu not in near)) >= LEAST_PACKETS:
            shares[device.pci_address] = far / sum(fired.values())
    return shares


def _obstacle(
    subject: Subject, machine: Machine, flows: Sequence[Flow], found: Evidence
) -> tuple[str, str] | None:
    for device in subject.owned(machine):
        if how := bypasses_kernel(device):
            reason = f"{device.pci_address} {how}, and such packets pass no kernel hook"
            return reason, "rely on the devices check"
    if unseen := [protocol for protocol in UNSEEN_SOCKETS if protocol in found.protocols]:
        reason = f"it has a socket of AF_{unseen[0]}, whose packets may pass no hook"
        return reason, "compare that interface's node in numapin topology"
    for flow in flows:
        if flow["device_node"] is None:
            return f"the node of {flow['device']} is unknown", "give it in a pool of the config"
    nics = (device.pci_address for device in subject.owned(machine) if device.is_nic)
    for address in (*nics, *(flow["device"] for flow in flows)):
        if (address, "sent") not in found.totals.packets:
            reason = f"the counters of {address} cannot be read, to hold the probes' against"
            return reason, "mount sysfs in its network namespace"
    return None


def traffic(subject: Subject, machine: Machine, found: Evidence, limits: Thresholds) -> Check:
    flows, untraced = flows_of(subject, machine, found)
    total, cross = (sum(flow[key] for flow in flows) for key in ("packets", "cross_node_packets"))
    limit = limits.cross_node_traffic
    crossing = [flow for flow in flows if flow["cross_node_packets"] > limit * flow["packets"]]
    guilty = [flow for flow in crossing if flow["cross_node_packets"] >= LEAST_PACKETS]
    check = Check.judged(
        "traffic",
        Coverage(total, total + untraced, "its packets as far as their NIC", LEAST_PACKETS),
        guilty,
        f"{counted(total - cross, 'packet')} local, {cross} cross-node ({percent(cross, total)})",
        MOVE_IRQS
        if all(flow["direction"] == "received" for flow in guilty)
        else "place it near that device (--vf or --near), or use one of its own node",
        [*map(described, flows), *found.vf_packets],
        flows=flows,
    )
    for address in {*subject.devices, *subject.near, *(flow["device"] for flow in flows)}:
        check = check.also_covering(*_against_counters(machine, address, found))
    check = check.also_covering(
        Coverage(total, total + found.sample.skipped("traffic"), "its packets")
    )
    for address, share in _hidden_by_rps(machine, flows, found.totals).items():
        text = f"{percent(share, 1)} of the interrupts of {address} fired off its node, before RPS"
        if share > 1 - limit and not check.is_faulty:
            return check._replace(is_faulty=True, finding=text, cure=MOVE_IRQS)
        if share > limit:
            check = check.unless_failed(text, MOVE_IRQS)
    if obstacle := _obstacle(subject, machine, flows, found):
        return check.unless_failed(*obstacle)
    if total - cross < LEAST_PACKETS and untraced <= LEAST_PACKETS:
        reason = f"only {counted(total, 'packet')} passed a physical NIC"
        return check.unless_failed(reason, "sample it under traffic")
    return check
