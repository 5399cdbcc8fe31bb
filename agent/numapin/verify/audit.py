"""Finds whatever is pinned on a host, whoever pinned it, and what is wrong with it. Only reads."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from numapin.host import cgroups, device_use, irqs, pins, procfs, whereabouts
from numapin.host.tree import LIVE, Tree
from numapin.model.config import Thresholds
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.placement import Holding
from numapin.verify import cpus, devices, intruders, memory, pcie, quiet, resident, tiers
from numapin.verify.check import SEVERITIES, Check, Finding, Severity, Subject, some
from numapin.verify.kubelet import KubeletNode

SHARED = r"^/numapin_shared|kubepods.(burstable|besteffort)"
KINDS = (
    ("pod", r"kubepods"),
    ("container", cgroups.CONTAINED),
    ("vm", r"machine-qemu|\.libvirt-qemu"),
    ("unit", r"\.(service|scope)$"),
    ("cgroup", ""),
)


class Pinned(NamedTuple):
    subject: Subject
    kind: str
    by: str  # "cpuset" or "affinity"


def _owners(tree: Tree) -> Iterator[str]:
    """Cgroups that stand for one workload: a unit, a container, or whatever holds processes."""
    pending = cgroups.children("/", tree)
    while pending:
        cgroup = pending.pop(0)
        below = cgroups.children(cgroup, tree)
        own_lists = any(cgroups.read(child, "cpuset.cpus", tree) for child in below)
        whole = cgroup.endswith(".scope") or (cgroup.endswith(".service") and not own_lists)
        if cgroups.members(cgroup, "cgroup.threads", tree) or (
            whole and cgroups.pids(cgroup, tree)
        ):
            yield cgroup
            pending += below if own_lists and not whole else []
        else:
            pending += below


def _short(cgroup: str) -> str:
    """With a container's id cut as its engine shows it."""
    return re.sub(r"([0-9a-f]{12})[0-9a-f]{52}", r"\1", cgroup.rpartition("/")[2])


def _list_for(cgroup: str, tree: Tree) -> tuple[str, IdSet]:
    """The nearest cgroup at or above that names CPUs, and those in force."""
    for level in reversed([*cgroups.ancestors(cgroup), cgroup]):
        if cgroups.read(level, "cpuset.cpus", tree):
            return level, cgroups.effective(cgroup, "cpus", tree)
    return "", EMPTY


def _with_devices(subject: Subject, machine: Machine, tree: Tree) -> Subject:
    driven = device_use.driven_by(tree, machine.devices, subject.pids(tree))
    return subject._replace(devices=tuple(device.pci_address for device in driven))


def _pinned_processes(machine: Machine, tree: Tree, owner: str) -> Iterator[Pinned]:
    """Among unpinned ones, as taskset or numactl leaves them. Those of one mask count as one."""
    unpinned, kernels = pins.unpinned_mask(tree, machine), procfs.kernel_threads(tree)
    for cgroup in ["/"] if owner == "/" else cgroups.walk(owner, tree):
        found = list(pins.by_masks(tree, cgroup, unpinned, {*kernels, procfs.own_pid(tree)}))
        masks = {thread: pin.cpus for pin in found for thread in pin.threads}
        alike: dict[IdSet, list[int]] = {}
        for pid in cgroups.members(cgroup, "cgroup.procs", tree) if masks else ():
            threads = procfs.threads_of([pid], tree) if pid in masks else []
            if threads and all(thread in masks for thread in threads):
                alike.setdefault(IdSet.union(masks[t] for t in threads), []).append(pid)
        for mask, pids in alike.items():
            stat, mems = procfs.stat(pids[0], tree), cgroups.effective(cgroup, "mems", tree)
            name = f"{stat.name if stat else 'process'} (pid {some(list(map(str, pids)), 3)})"
            subject = Subject(name, cgroup, mask, mems, pins.is_narrow(mask, machine, unpinned))
            subject = _with_devices(subject._replace(only=tuple(pids)), machine, tree)
            yield Pinned(subject, "process", "affinity")


def find_pinned(
    machine: Machine, tree: Tree, node: KubeletNode
) -> tuple[list[Pinned], dict[str, IdSet]]:
    """What is pinned, and the CPUs that each of the rest may use."""
    everyones = pins.unpinned_mask(tree, machine)
    pinned, free = list(_pinned_processes(machine, tree, "/")), {}
    for cgroup in _owners(tree):
        in_pod = node.containers.get(cgroup)
        name = in_pod.label if in_pod else _short(cgroup)
        subject = Subject(name, cgroup, EMPTY, cgroups.effective(cgroup, "mems", tree), True)
        masks = IdSet.union(cpus.thread_masks(subject, tree).values())
        holder, listed = _list_for(cgroup, tree)
        sole = holder == cgroup or (
            holder and cgroups.pids(holder, tree) == cgroups.pids(cgroup, tree)
        )
        # A list that covers what everyone may use is a pool, and so is one on a slice of many.
        if sole and not everyones <= listed:
            subject, by = subject._replace(cpus=listed), "cpuset"
        elif masks and not everyones & cgroups.effective(cgroup, "cpus", tree) <= masks:
            subject, by = subject._replace(cpus=masks), "affinity"
        else:
            if not name.endswith("(sandbox)"):  # which only ever sleeps
                free[name] = masks
            pinned += _pinned_processes(machine, tree, cgroup)
            continue
        shared = node.is_shared(cgroup) or bool(re.search(SHARED, cgroup))
        kind = next(kind for kind, pattern in KINDS if re.search(pattern, cgroup))
        subject = _with_devices(subject._replace(exclusive=not shared), machine, tree)
        pinned.append(Pinned(subject, kind, by))
    return pinned, free


def _from_check(name: str, check: Check, severity: Severity) -> Iterator[Finding]:
    if check.verdict != "ok":
        level: Severity = severity if check.verdict == "failed" else "unknown"
        yield Finding(level, name, check.name, check.summary, check.remedy)


def _alignment(subject: Subject, machine: Machine) -> Iterator[Finding]:
    nodes, local = machine.nodes_of(subject.cpus), machine.local_memory(subject.cpus)
    remedy = f"set its memory nodes to {local} (AllowedMemoryNodes= or --cpuset-mems)"
    apart = f"its CPUs are on {nodes.named('node')}, but its memory"
    if subject.mems and local - subject.mems and not subject.mems & subject.tiers:
        text = f"{apart} is confined to {subject.mems.named('node')}"
        yield Finding("error", subject.name, "cpuset", text, remedy)
    elif subject.mems & machine.ram_nodes - local and subject.exclusive:
        text = f"{apart} may come from {subject.mems.named('node')}"
        yield Finding("note", subject.name, "cpuset", text, remedy)
    if (
        len(nodes) > 1
        and subject.exclusive
        and any(len(node.cpus) >= len(subject.cpus) for node in machine.nodes)
    ):
        text = (
            f"its CPUs {subject.cpus} span {nodes.named('node')}, though one node is large enough"
        )
        yield Finding("warning", subject.name, "span", text, "pin it to CPUs of one node")


def _one(
    found: Pinned, machine: Machine, free: dict[str, IdSet], limits: Thresholds, tree: Tree
) -> Iterator[Finding]:
    subject, name = found.subject, found.subject.name
    if tree is LIVE:
        subject = subject._replace(tiers=tiers.granted_to(subject.cgroup, machine))
    areas = resident.areas_of(subject, tree)
    policies = {area.mapping.policy for own in areas.values() for area in own or ()}
    bound = whereabouts.bound_nodes(policies) & subject.mems
    yield from _alignment(subject._replace(mems=bound or subject.mems), machine)
    for check in memory.residency(resident.resident(subject, machine, areas, tree), limits):
        if subject.exclusive or check.obstacle != memory.SPANS_NODES:
            yield from _from_check(name, check, "error")
    if subject.devices:
        yield from _from_check(name, devices.locality(subject, machine), "error")
    if not subject.exclusive:
        return
    masks = cpus.thread_masks(subject, tree)
    check = cpus.threads(subject, masks, subject.cpus, [])
    seen = some(sorted({str(mask) for mask in masks.values()}))
    yield from _from_check(
        name, check._replace(finding=f"{check.finding} (thread masks: {seen})"), "warning"
    )
    throttled = cpus.throttled(subject, tree)
    check = cpus.quota(subject, 0, tree)
    summary = check.summary.rpartition(";")[0] + "; it has been throttled" * bool(throttled)
    yield from _from_check(name, check._replace(finding=summary), "warning")
    state = cgroups.read(subject.cgroup, "cpuset.cpus.partition", tree) or ""
    if "invalid" in state:
        yield Finding(
            "error",
            name,
            "partition",
            f"is {state}",
            "take its CPUs off its siblings' lists, then write the partition again",
        )
    if beside := intruders.siblings(subject.cpus, machine):
        text = f"others may use {beside.named('CPU')}, on the same core as some of its own"
        yield Finding("note", name, "siblings", text, "pin it to whole cores")
    if guests := sorted(other for other, mask in free.items() if mask & subject.cpus):
        services = sorted(guests, key=lambda other: not other.endswith(".service"))
        text = f"may also run on its CPUs {subject.cpus}: {some(services, 12)}"
        yield Finding(
            "warning",
            name,
            "neighbours",
            text,
            "give those an AllowedCPUs=, or make its cpuset a partition, as numapin place does",
        )


def _inherited_masks(pinned: Sequence[Pinned], machine: Machine, tree: Tree) -> Iterator[Finding]:
    """A cpuset that allows everything, with a launcher's mask still on the threads inside."""
    for subject, _, by in pinned:
        if by == "affinity" and (listed := cgroups.ids(subject.cgroup, "cpuset.cpus", tree)):
            text = f"its cpuset allows {listed & machine.cpus}, but its masks are {subject.cpus}"
            yield Finding(
                "warning",
                subject.name,
                "threads",
                text,
                "remove the CPUAffinity= or taskset that it inherited",
            )


def _boot_list(tree: Tree, parameter: str, machine: Machine) -> IdSet:
    """isolcpus takes flags before its list, and N stands for the last CPU."""
    found = re.search(rf"(?:^|\s){parameter}=(\S+)", tree.read("proc/cmdline") or "")
    parts = (part for part in (found[1].split(",") if found else ()) if re.match(r"[0-9N]", part))
    try:
        return IdSet.parse(",".join(parts).replace("N", str(max(machine.cpus | machine.offline))))
    except BadInput:  # a stride, which sysfs gives us anyway
        return EMPTY


def _quiet_cpus(pinned: Sequence[Pinned], machine: Machine, tree: Tree) -> Iterator[Finding]:
    isolated = machine.isolated | machine.nohz_full | _boot_list(tree, "isolcpus", machine)
    kept = isolated | IdSet.union(p.subject.cpus for p in pinned if p.subject.exclusive)
    if not kept:
        return
    if overlap := isolated & _boot_list(tree, "irqaffinity", machine):
        text = f"irqaffinity overlaps the isolated {overlap.named('CPU')}"
        yield Finding(
            "warning", "host", "irqs", text, f"boot with irqaffinity={machine.cpus - isolated}"
        )
    owned = {
        n for p in pinned for address in p.subject.devices for n in irqs.of_device(address, tree)
    }
    active = irqs.read_irqs(tree)
    if not active:
        yield Finding("unknown", "host", "irqs", "/proc/irq cannot be read", "run as root")
    reaching = [irq for irq in active if irq.allowed & kept and irq.number not in owned]
    managed = quiet.storage_queues(machine, tree)
    for unmovable in (False, True):
        if listed := [irq for irq in reaching if quiet.is_unmovable(irq, managed) == unmovable]:
            where = (kept & IdSet.union(irq.allowed for irq in listed)).named("CPU")
            labels = some([quiet.irq_label(irq) for irq in listed], 12)
            how = "unmovable, on" if unmovable else "may fire on"
            text = f"{how} pinned or isolated {where}: {labels}"
            remedy = (
                "boot with isolcpus=managed_irq"
                if unmovable
                else f"set their smp_affinity_list to {machine.cpus - kept}"
            )
            yield Finding("note" if unmovable else "warning", "host", "irqs", text, remedy)
    if queues := quiet.steered_onto(kept, (), tree):
        yield Finding("warning", "host", "rps", some(queues), f"take {kept} out of their rps_cpus")
    yield from _from_check("host", quiet.workqueues(kept, tree), "warning")
    tied = (
        procfs.stat(t, tree)
        for t in cgroups.members("/", "cgroup.threads", tree)
        if len(mask := procfs.affinity(t, tree)) == 1 and mask & kept
    )
    if names := sorted(
        {
            re.split(r"[/:]", stat.name)[0]
            for stat in tied
            if stat and stat.flags & procfs.KERNEL_THREAD
        }
    ):
        yield Finding(
            "note",
            "host",
            "kernel threads",
            f"one on each CPU, and unavoidable: {some(names, 12)}",
            "none is needed",
        )


class Audit(NamedTuple):
    pinned: list[Pinned]
    findings: list[Finding]
    kubelet: dict[str, str | None] | None
    neighbours: Sequence[Holding] = ()  # as the planner sees them


def audit(machine: Machine, limits: Thresholds, tree: Tree) -> Audit:
    findings, node = [], KubeletNode(machine, tree)
    if cgroups.read("/", "cgroup.controllers", tree) is None:
        pinned, free = list[Pinned](), dict[str, IdSet]()
        findings.append(
            Finding(
                "unknown",
                "host",
                "cgroups",
                "there is no cgroup v2 to find workloads in",
                "boot with systemd.unified_cgroup_hierarchy=1, or use numapin snapshot",
            )
        )
    else:
        pinned, free = find_pinned(machine, tree, node)
        findings += node.findings({p.subject.cgroup for p in pinned if p.subject.exclusive})
    for found in pinned:
        findings += _one(found, machine, free, limits, tree)
    findings += _inherited_masks(pinned, machine, tree)
    for first, second in combinations((found.subject for found in pinned), 2):
        nested = not (first.only and second.only) and any(
            not outer.only and cgroups.inside(inner.cgroup, outer.cgroup)
            for inner, outer in ((first, second), (second, first))
        )
        if (
            (both := first.cpus & second.cpus)
            and (first.exclusive or second.exclusive)
            and not nested
        ):
            text = f"shares {both.named('CPU')} with {second.name}"
            findings.append(Finding("error", first.name, "overlap", text, "give each its own CPUs"))
    findings += _quiet_cpus(pinned, machine, tree)
    findings += pcie.findings(machine, tree)
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Audit(pinned, findings, node.summary())
