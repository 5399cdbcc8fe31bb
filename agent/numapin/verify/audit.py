"""Finds whatever is pinned on a host, whoever pinned it, and what is wrong with it. Only reads."""

import re
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from numapin.host import cgroups, irqs, procfs
from numapin.host.neighbours import vfio_groups
from numapin.host.tree import Tree
from numapin.model.config import Thresholds
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.verify import cpus, memory, quiet, traffic
from numapin.verify.check import SEVERITIES, Check, Finding, Severity, Subject, some
from numapin.verify.examine import read_mappings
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


def find_pinned(
    machine: Machine, tree: Tree, node: KubeletNode
) -> tuple[list[Pinned], dict[str, IdSet]]:
    """What is pinned, and the CPUs that each of the rest may use."""
    everyones = (
        procfs.affinity(1, tree) or cgroups.effective("/", "cpus", tree)
    ) - machine.isolated
    pinned, free = [], {}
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
            continue
        groups = vfio_groups(cgroups.pids(cgroup, tree), tree)
        devices = tuple(
            d.pci_address
            for d in machine.devices
            if str(d.iommu_group) in groups and not d.is_bridge
        )
        shared = node.is_shared(cgroup) or bool(re.search(SHARED, cgroup))
        kind = next(kind for kind, pattern in KINDS if re.search(pattern, cgroup))
        pinned.append(Pinned(subject._replace(devices=devices, exclusive=not shared), kind, by))
    return pinned, free


def _from_check(name: str, check: Check, severity: Severity) -> Iterator[Finding]:
    if check.verdict != "ok":
        level: Severity = severity if check.verdict == "failed" else "unknown"
        yield Finding(level, name, check.name, check.summary, check.remedy)


def _alignment(subject: Subject, machine: Machine) -> Iterator[Finding]:
    nodes, local = machine.nodes_of(subject.cpus), machine.local_memory(subject.cpus)
    remedy = f"set its memory nodes to {local} (AllowedMemoryNodes= or --cpuset-mems)"
    apart = f"its CPUs are on {nodes.named('node')}, but its memory"
    if subject.mems and local - subject.mems:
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
    yield from _alignment(subject, machine)
    for check in memory.residency(subject, machine, read_mappings(subject, tree), limits):
        yield from _from_check(name, check, "error")
    if subject.devices:
        yield from _from_check(name, traffic.locality(subject, machine), "error")
    if not subject.exclusive:
        return
    masks = cpus.thread_masks(subject, tree)
    check = cpus.threads(subject, masks, subject.cpus, [])
    seen = some(sorted({str(mask) for mask in masks.values()}))
    yield from _from_check(
        name, check._replace(summary=f"{check.summary} (thread masks: {seen})"), "warning"
    )
    throttled = cpus.activity(subject, {}, tree).throttled
    check = cpus.quota(subject, 0, tree)
    summary = check.summary.rpartition(";")[0] + "; it has been throttled" * bool(throttled)
    yield from _from_check(name, check._replace(summary=summary), "warning")
    state = cgroups.read(subject.cgroup, "cpuset.cpus.partition", tree) or ""
    if "invalid" in state:
        yield Finding(
            "error",
            name,
            "partition",
            f"is {state}",
            "take its CPUs off its siblings' lists, then write the partition again",
        )
    if guests := sorted(other for other, mask in free.items() if mask & subject.cpus):
        services = sorted(guests, key=lambda other: not other.endswith(".service"))
        text = f"may also run on its CPUs {subject.cpus}: {some(services, 12)}"
        yield Finding(
            "warning",
            name,
            "neighbours",
            text,
            "make its cpuset a partition, as numapin place does",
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
    for unmovable in (False, True):
        if listed := [irq for irq in reaching if quiet.is_unmovable(irq) == unmovable]:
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
        nested = cgroups.inside(first.cgroup, second.cgroup) or cgroups.inside(
            second.cgroup, first.cgroup
        )
        if (
            (both := first.cpus & second.cpus)
            and (first.exclusive or second.exclusive)
            and not nested
        ):
            text = f"shares {both.named('CPU')} with {second.name}"
            findings.append(Finding("error", first.name, "overlap", text, "give each its own CPUs"))
    findings += _quiet_cpus(pinned, machine, tree)
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Audit(pinned, findings, node.summary())
