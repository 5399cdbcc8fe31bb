"""Is each of a VM's cells where it was put? Its vCPU threads, and its memory."""

import re
from collections.abc import Mapping

from numapin.host import procfs
from numapin.host.tree import LIVE
from numapin.model.idset import IdSet
from numapin.model.quantity import counted, format_bytes
from numapin.verify.check import SETTING, Check, Coverage, Subject, some, unmeasured
from numapin.verify.resident import Areas

REDEFINE = "define it from numapin env --format libvirt, and start it again"
KVM_WORKER = "kvm-nx-lpage-re"  # KVM clones it from the first vCPU's thread, with that one's mask


def vcpus(subject: Subject, masks: Mapping[int, IdSet]) -> Check:
    cell_of = {vcpu: (n, cell) for n, cell in enumerate(subject.cells) for vcpu in cell.vcpus}
    faults, details, seen = [], [], set()
    for thread, mask in masks.items():
        if (stat := procfs.stat(thread, LIVE)) is None:
            continue
        if not (named := re.fullmatch(r"CPU ([0-9]+)/\w+", stat.name)):
            if not mask <= subject.emulator and not stat.name.startswith(KVM_WORKER):
                faults.append(
                    f"thread {thread} ({stat.name}) may use {mask}, not only {subject.emulator}"
                )
            continue
        seen.add(vcpu := int(named[1]))
        if vcpu not in cell_of:
            faults.append(f"vCPU {vcpu} is in no cell of the grant")
            continue
        index, cell = cell_of[vcpu]
        where = f"vCPU {vcpu} of cell {index} is on {mask.named('CPU')}"
        if mask <= cell.cpus_of(vcpu):
            details.append(f"{where}, node {cell.node}")
        else:
            faults.append(f"{where}, not {cell.cpus_of(vcpu)} of node {cell.node}")
    if not seen:
        return unmeasured(
            "vcpus", "no thread is named as a vCPU", "let QEMU name them: debug-threads"
        )
    fine = f"{counted(len(seen), 'vCPU')}, each in its own cell"
    remedy = f"pin it back with virsh vcpupin or emulatorpin; or {REDEFINE}"
    coverage = Coverage(len(seen), len(cell_of), "its vCPUs")
    check = Check.judged(
        "vcpus", coverage, faults, some(faults) or fine, remedy, details[:16], faults=faults
    )
    if missing := IdSet.of(cell_of.keys() - seen):
        return check.unless_failed(f"no thread was found for {missing.named('vCPU')}", REDEFINE)
    return check


def cells(subject: Subject, areas: Areas) -> Check:
    """QEMU binds one mapping for each cell. The kernel cannot tell which cell a mapping is."""
    if None in areas.values():
        return unmeasured("cells", "its numa_maps cannot be read", "run as root")
    bound = [
        (area.mapping, max(area.end - area.mapping.start, 0))
        for own in areas.values()
        for area in own or ()
        if area.mapping.policy.startswith("bind")
    ]
    faults, details = [], []
    for index, cell in enumerate(subject.cells):
        own = [
            (mapping, span)
            for mapping, span in bound
            if mapping.policy.rpartition(":")[2] == str(cell.node)
            and (not cell.page_bytes or mapping.kind == "huge" or not mapping.bytes_by_node)
        ]
        resident = [pair for mapping, _ in own for pair in mapping.bytes_by_node.items()]
        size, total = format_bytes(cell.size_bytes), sum(size for _, size in resident)
        if sum(span for _, span in own) < cell.size_bytes:
            kind = " of hugepages" * bool(cell.page_bytes)
            faults.append(f"cell {index} lacks its {size}{kind} bound to node {cell.node}")
        elif remote := sum(size for node, size in resident if node != cell.node):
            faults.append(f"cell {index} has {format_bytes(remote)} off its node {cell.node}")
        else:
            details.append(
                f"cell {index}: {size} on node {cell.node}, {format_bytes(total)} in use"
            )
    summary = some(faults) or "each cell's memory is bound to its own node"
    return Check.judged("cells", SETTING, faults, summary, REDEFINE, details)
