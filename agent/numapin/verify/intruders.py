"""Is it alone? Who else used its CPUs, or the other threads of their cores."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from numapin.host import cgroups, irqs, procfs
from numapin.host.tree import LIVE
from numapin.model.config import Thresholds
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import counted
from numapin.verify import quiet, traffic
from numapin.verify.check import Check, Coverage, Subject, percent, some
from numapin.verify.probes import Row, Sample
from numapin.verify.totals import HostTotals

SOFTIRQS = "hi timer net_tx net_rx block irq_poll tasklet sched hrtimer rcu".split()
OWN_IO = ("net_tx", "block", "irq_poll", "tasklet")  # these follow I/O that began on their CPU
TIME_KINDS = ("task", "per_cpu_thread", "irq", "softirq", "vector")
VECTORS = {
    0xEC: "timer tick",
    0xF6: "IPI for deferred work",
    0xFB: "IPI to call a function",
    0xFC: "IPI to call a function",
    0xFD: "IPI to reschedule",
}
NOTABLE_SIBLING = 0.05
TICK_SECONDS, IRQS_IN_FLIGHT = 0.03, 10  # by which the kernel's counts may differ from the probes'

# Whose time it was: another's that need not be there, the kernel's, or the workload's own.
Blame = Literal["avoidable", "kernel", "own"]


class Evidence(NamedTuple):
    sample: Sample
    owner: int
    totals: HostTotals
    managed: Collection[int] = ()  # interrupts that only the kernel can move
    names: Sequence[str] = ()  # of all the workloads, in the order of their numbers


def siblings(cpus: IdSet, machine: Machine) -> IdSet:
    return machine.whole_cores(cpus) - cpus


def _runnable(threads: Iterable[int]) -> dict[int, int]:
    stats = ((thread, procfs.stat(thread, LIVE)) for thread in threads)
    return {stat.last_cpu: thread for thread, stat in stats if stat and stat.state == "R"}


def still_running(cpus: IdSet, own: Collection[int], found: Evidence) -> Iterator[Row]:
    """A task that holds on to a CPU is never switched out, so the probe has not charged it."""
    held = {cpu: (thread, time) for cpu, thread, time in found.sample.running if cpu in cpus}
    threads = {cpu: thread for cpu, (thread, _) in held.items() if thread is not None}
    half = found.totals.seconds / 2
    unknown = {cpu for cpu in held.keys() - threads.keys() if found.totals.busy(cpu) > half}
    cgroup_threads = (cgroups.members(c, "cgroup.threads", LIVE) for c in cgroups.walk("/", LIVE))
    for candidates in (own, (thread for members in cgroup_threads for thread in members)):
        if unknown - threads.keys():
            threads = {c: t for c, t in _runnable(candidates).items() if c in unknown} | threads
    for cpu, thread in threads.items():
        if thread in own:
            yield Row("task", found.owner, cpu, 0, 0, 1, held[cpu][1], "")
        elif thread and (stat := procfs.stat(thread, LIVE)):
            tied = stat.flags & procfs.KERNEL_THREAD and len(procfs.affinity(thread, LIVE)) == 1
            cgroup = cgroups.id_of(cgroups.of_pid(thread, LIVE) or "/", LIVE)
            kind = "per_cpu_thread" if tied else "task"
            yield Row(kind, 0, cpu, 0, cgroup, 1, held[cpu][1], stat.name)


class Blamer:
    """Names each total of time, and says whose it was."""

    def __init__(self, subject: Subject, machine: Machine, found: Evidence) -> None:
        self.subject, self.found = subject, found
        self.devices = traffic.devices_by_id(machine, found.sample)
        self.own_irqs = {n for address in subject.devices for n in irqs.of_device(address, LIVE)}

    @cached_property
    def _cgroups(self) -> dict[int, str]:
        return {cgroups.id_of(one, LIVE): one for one in cgroups.walk("/", LIVE)}

    def _irq(self, number: int) -> tuple[str, Blame]:
        irq = irqs.read_irq(number, LIVE) or irqs.Irq(number, "", EMPTY, EMPTY)
        blame: Blame = "own" if number in self.own_irqs else "avoidable"
        if blame != "own" and quiet.is_unmovable(irq, self.found.managed):
            # A disk's queue fires for the I/O of the CPUs in its mask.
            blame = "own" if irq.allowed <= self.subject.cpus else "kernel"
        return quiet.irq_label(irq), blame

    def _is_its_traffic(self, row: Row) -> bool:
        """On a shared NIC, flow steering may bring a CPU little but the workload's own packets."""
        sample, device = self.found.sample, self.devices.get(row.id)
        if device and device.pci_address in self.subject.devices:
            return True
        reads = sample.of("socket_read", self.found.owner)
        read = sum(one.events for one in reads if (one.id, one.detail) == (row.id, row.cpu))
        arrived = (one for one in sample.of("received") if (one.id, one.cpu) == (row.id, row.cpu))
        return 2 * read > sum(one.events for one in arrived)

    def _softirq(self, row: Row) -> tuple[str, Blame]:
        kind, irq = SOFTIRQS[(row.detail & 0xFF) % len(SOFTIRQS)], (row.detail >> 8) - 1
        name = f"softirq {kind}"
        if row.id == traffic.NO_DEVICE:
            return name, "own" if row.owner == self.found.owner else "kernel"
        if row.id:
            name += f" of {self.devices[row.id].name}" if row.id in self.devices else ""
            return name, "own" if self._is_its_traffic(row) else "avoidable"
        if irq >= 0:
            label, blame = self._irq(irq)
            return f"{name} of {label}", blame
        return name, "own" if kind in OWN_IO else "kernel"

    def __call__(self, row: Row) -> tuple[str, Blame]:
        if row.kind == "irq":
            return self._irq(row.detail)
        if row.kind == "vector":
            return VECTORS.get(row.detail, f"vector {row.detail}"), "kernel"
        if row.kind == "softirq":
            return self._softirq(row)
        if row.owner:
            return f"workload {self.found.names[row.owner - 1]}", "avoidable"
        place = self._cgroups.get(row.id, "/").rpartition("/")[2]
        if not place and (thread := re.match(r"irq/(\d+)-", row.name)):
            return row.name, self._irq(int(thread[1]))[1]
        if row.kind == "per_cpu_thread":
            return row.name, "kernel"
        return row.name + f" of {place}" * bool(place), "avoidable"


def by_cause(rows: Iterable[Row], blamer: Blamer) -> list[dict[str, Any]]:
    grouped: dict[tuple[str, Blame], list[Row]] = {}
    for row in rows:
        grouped.setdefault(blamer(row), []).append(row)
    entries = [
        {
            "name": name,
            "kind": own[0].kind,
            "avoidable": blame == "avoidable",
            "blame": blame,
            "count": sum(row.events for row in own),
            "seconds": sum(row.sum for row in own) / 1e9,
            "cpus": str(IdSet.of(row.cpu for row in own)),
        }
        for (name, blame), own in grouped.items()
    ]
    return sorted(entries, key=lambda entry: -entry["seconds"])


def _coverages(cpus: IdSet, rows: Sequence[Row], found: Evidence) -> Iterator[Coverage]:
    totals, seen = found.totals, Counter[int]()
    for row in rows:
        seen[row.cpu] += row.sum
    for cpu in cpus:
        unseen = max(totals.busy(cpu) - seen[cpu] / 1e9, 0)
        yield Coverage(totals.seconds - unseen, totals.seconds, "its CPUs' time", TICK_SECONDS)
    handled = sum(row.events for row in rows if row.kind == "irq")
    fired = sum(count for (_, cpu), count in totals.interrupts.items() if cpu in cpus)
    yield Coverage(handled, fired, "the interrupts on its CPUs", IRQS_IN_FLIGHT)


def _busy_siblings(
    cpus: IdSet, rows: Sequence[Row], blamer: Blamer, totals: HostTotals
) -> Mapping[str, float]:
    """Each in words, with the share of the window for which it was busy."""
    found = {}
    for cpu in cpus:
        if (share := totals.busy(cpu) / totals.seconds) >= NOTABLE_SIBLING:
            users = by_cause((row for row in rows if row.cpu == cpu), blamer)
            text = f"CPU {cpu}, a sibling thread of its core, was {percent(share, 1)} busy"
            found[text + (f" with {users[0]['name']}" if users else "")] = share
    return found


def _in_words(entries: Sequence[Mapping[str, Any]], seconds: float) -> str:
    taken = percent(sum(entry["seconds"] for entry in entries), seconds)
    return f"{some([entry['name'] for entry in entries], 3)} took {taken} of a CPU"


def intruders(
    subject: Subject,
    machine: Machine,
    threads: Collection[int],
    found: Evidence,
    limits: Thresholds,
) -> Check:
    cpus, seconds = subject.cpus & machine.cpus, found.sample.seconds
    beside, blamer = siblings(cpus, machine), Blamer(subject, machine, found)
    rows = [row for row in found.sample.rows if row.kind in TIME_KINDS]
    rows += still_running(cpus | beside, threads, found)
    here = [row for row in rows if row.cpu in cpus]
    # Ticks and IPIs are for the noise check to judge.
    others = [r for r in rows if (r.kind, r.owner) != ("task", found.owner) and r.kind != "vector"]
    ranked = by_cause((row for row in others if row.cpu in cpus), blamer)
    foreign, kernels, own = (
        [entry for entry in ranked if entry["blame"] == blame]
        for blame in ("avoidable", "kernel", "own")
    )
    on_each = Counter[int]()
    for row in (one for one in others if one.cpu in cpus and blamer(one)[1] == "kernel"):
        on_each[row.cpu] += row.sum
    busy = _busy_siblings(beside, others, blamer, found.totals)

    faults = {}  # with their remedies
    if sum(entry["seconds"] for entry in foreign) > limits.intrusion * seconds:
        faults[_in_words(foreign, seconds)] = "restore its partition, and steer IRQs and RPS away"
    if max(on_each.values(), default=0) / 1e9 > limits.kernel_intrusion * seconds:
        faults[_in_words(kernels, seconds)] = "find what keeps the kernel busy on those CPUs"
    for text in (one for one, share in busy.items() if share > limits.busy_sibling):
        faults[text] = "give it whole cores, with the option full-pcpus-only or idle-siblings"
    fine = _in_words(foreign, seconds) if foreign else "no other task or stray IRQ ran on its CPUs"
    details = [
        f"{e['name']}: {e['seconds'] * 1000:.1f} ms on CPU {e['cpus']}, "
        + counted(e["count"], "time")
        for e in foreign[:5]
    ]
    for label, entries in (("unavoidable", kernels), ("its own I/O", own)):
        if listed := [f"{e['name']} {e['seconds'] * 1000:.1f} ms" for e in entries]:
            details.append(f"{label}: {some(listed, 3)}")
    first, *more = _coverages(cpus, here, found)
    return Check.judged(
        "intruders",
        first,
        faults,
        "; ".join(faults) or fine,
        "; ".join(dict.fromkeys(faults.values())),
        [*details, *(text for text in busy if text not in faults)],
        intruders=ranked,
        siblings={
            str(cpu): round(found.totals.busy(cpu) / found.totals.seconds, 3) for cpu in beside
        },
    ).also_covering(*more)
