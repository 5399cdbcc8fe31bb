"""Is it alone? What could reach its CPUs, and what did."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from numapin.host import cgroups, irqs, procfs
from numapin.host.irqs import Irq
from numapin.host.tree import LIVE, Tree
from numapin.model.config import Thresholds
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.verify.check import Check, Subject, percent, some, unmeasured
from numapin.verify.probes import Row, Sample

SOFTIRQS = "hi timer net_tx net_rx block irq_poll tasklet sched hrtimer rcu".split()
# The kernel ties these to their CPUs. A disk's queue fires only for I/O begun on that CPU.
TIED_TO_CPU = r"nvme\d+q[1-9]\d*|virtio\d+-req\S*|timer|cascade|arch_timer|IPI"


def is_unmovable(irq: Irq, refused: Collection[int] = ()) -> bool:
    return irq.number in refused or bool(re.fullmatch(TIED_TO_CPU, irq.name))


def irq_label(irq: Irq) -> str:
    return f"IRQ {irq.number}" + f" ({irq.name})" * bool(irq.name)


def steered_onto(cpus: IdSet, own_links: Collection[str], tree: Tree) -> list[str]:
    """The receive queues that RPS has send their packets to these CPUs."""
    return [
        f"RPS of {irqs.link_of_queue(file)} {file.split('/')[-2]} uses {(mask & cpus).named('CPU')}"
        for file, mask in irqs.queue_masks(tree).items()
        if file.endswith("rps_cpus") and mask & cpus and irqs.link_of_queue(file) not in own_links
    ]


def interrupts(
    subject: Subject, machine: Machine, active: Sequence[Irq], refused: Collection[int], tree: Tree
) -> Check:
    if not active:
        return unmeasured("irqs", "/proc/irq cannot be read", "run as root")
    homes = {
        n: machine.home_of(d)
        for d in subject.owned(machine)
        for n in irqs.of_device(d.pci_address, tree)
    }
    faults, unmovable, numbers = [], [], []
    for irq in active:
        # An interrupt changes CPU when it next fires, so one whose mask has moved is on its way.
        cpus = irq.effective & irq.allowed or irq.allowed
        fault = None
        if irq.number in homes:
            if (home := homes[irq.number]) is not None and not cpus & machine.node(home).cpus:
                fault = f"its own {irq_label(irq)} is on {cpus.named('CPU')}, off node {home}"
        elif subject.exclusive and irq.effective & irq.allowed & subject.cpus:
            if is_unmovable(irq, refused):
                unmovable.append(irq_label(irq))
            else:
                fault = f"{irq_label(irq)} fires on {(cpus & subject.cpus).named('CPU')}"
        if fault:
            faults.append(fault)
            numbers.append(irq.number)
    if subject.exclusive:
        own_links = [name for device in subject.owned(machine) for name in device.netdevs]
        faults += steered_onto(subject.cpus, own_links, tree)
    fine = ["no stray IRQ on its CPUs"] * subject.exclusive + [
        "its devices' IRQs are on their node"
    ] * bool(homes)
    return Check.judged(
        "irqs",
        faults,
        some(faults) or "; ".join(fine) or "its devices have none",
        "set /proc/irq/N/smp_affinity_list or rps_cpus, or run numapin serve, which steers them",
        [f"unmovable: {some(unmovable)}"] if unmovable else [],
        stray=numbers,
    )


def workqueues(cpus: IdSet, tree: Tree) -> Check:
    mask = tree.read(f"{irqs.WORKQUEUES}/cpumask")
    if not mask:
        return unmeasured("workqueues", "the kernel shows no workqueue mask")
    allowed = IdSet.parse_hex(mask)
    return Check.judged(
        "workqueues",
        allowed & cpus,
        f"unbound kernel work may run on {(allowed & cpus or allowed).named('CPU')}"
        + " only" * (not allowed & cpus),
        f"take those CPUs out of /{irqs.WORKQUEUES}/cpumask",
        cpus=str(allowed),
    )


def _still_running(subject: Subject, sample: Sample, owner: int) -> Iterator[Row]:
    """A task that holds on to a CPU is never switched out, so the probe has not charged it."""
    runnable = None
    for cpu, thread, nanoseconds in (entry for entry in sample.running if entry[0] in subject.cpus):
        if thread is None and subject.cpus & cgroups.effective("/", "cpus", LIVE):
            if runnable is None:
                threads = (
                    t
                    for one in cgroups.walk("/", LIVE)
                    for t in cgroups.members(one, "cgroup.threads", LIVE)
                )
                runnable = {
                    s.last_cpu: t for t in threads if (s := procfs.stat(t, LIVE)) and s.state == "R"
                }
            thread = runnable.get(cpu)
        if (
            thread
            and (stat := procfs.stat(thread, LIVE))
            and (cgroup := cgroups.of_pid(thread, LIVE))
        ):
            tied = stat.flags & procfs.KERNEL_THREAD and len(procfs.affinity(thread, LIVE)) == 1
            yield Row(
                "per_cpu_thread" if tied else "task",
                owner,
                cpu,
                0,
                cgroups.id_of(cgroup, LIVE),
                1,
                nanoseconds,
                stat.name,
            )


def intruders(
    subject: Subject,
    machine: Machine,
    sample: Sample,
    owner: int,
    refused: Collection[int],
    limits: Thresholds,
) -> Check:
    inside = {cgroups.id_of(one, LIVE) for one in cgroups.walk(subject.cgroup, LIVE)}
    own_irqs = {number for address in subject.devices for number in irqs.of_device(address, LIVE)}
    paths: Mapping[int, str] | None = None
    found: dict[str, dict[str, Any]] = {}
    rows = [
        row
        for kind in ("task", "per_cpu_thread", "irq", "softirq")
        for row in sample.of(kind, owner)
    ]
    for row in (*rows, *_still_running(subject, sample, owner)):
        name, avoidable = row.name, False
        if row.kind == "task":
            if row.id in inside:
                continue
            paths = paths or {cgroups.id_of(one, LIVE): one for one in cgroups.walk("/", LIVE)}
            place = paths.get(row.id, "/").rpartition("/")[2]
            name, avoidable = row.name + f" of {place}" * bool(place), True
        elif row.kind == "irq":
            irq = irqs.read_irq(row.detail, LIVE) or Irq(row.detail, "", IdSet(), IdSet())
            name, avoidable = (
                irq_label(irq),
                irq.number not in own_irqs and not is_unmovable(irq, refused),
            )
        elif row.kind == "softirq":
            name = f"softirq {SOFTIRQS[row.detail] if row.detail < len(SOFTIRQS) else row.detail}"
        entry = found.setdefault(
            name,
            {
                "name": name,
                "kind": row.kind,
                "avoidable": avoidable,
                "count": 0,
                "seconds": 0.0,
                "cpus": "",
            },
        )
        entry["count"] += row.events
        entry["seconds"] += row.sum / 1e9
        entry["cpus"] = str(IdSet.parse(entry["cpus"]) | IdSet.of([row.cpu]))
    ranked = sorted(found.values(), key=lambda entry: -entry["seconds"])
    foreign = [entry for entry in ranked if entry["avoidable"]]
    taken = sum(entry["seconds"] for entry in foreign)
    details = [
        f"{e['name']}: {e['seconds'] * 1000:.1f} ms on CPU {e['cpus']}, {e['count']} times"
        for e in foreign[:5]
    ]
    if rest := [f"{e['name']} {e['seconds'] * 1000:.1f} ms" for e in ranked if not e["avoidable"]]:
        details.append(f"unavoidable: {some(rest, 3)}")
    return Check.judged(
        "intruders",
        taken > limits.intrusion * sample.seconds,
        f"{some([e['name'] for e in foreign], 3)} took {percent(taken, sample.seconds)} of a CPU"
        if foreign
        else "no other task or IRQ ran on its CPUs",
        "restore its partition, and steer those IRQs away",
        details,
        intruders=ranked,
    )
