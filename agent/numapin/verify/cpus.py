"""Is the grant in force? Its cpuset, its partition, each thread's mask, and any quota."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from numapin.enforce.fence import in_root_cgroup
from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.quantity import counted
from numapin.verify.check import SETTING, Check, Subject, some, unmeasured

REPAIR = "run numapin serve, which repairs drift, or place it again"


class Activity(NamedTuple):
    """Counters to compare across a window."""

    throttled: int
    stats: Mapping[int, procfs.Stat]  # of the threads for which it matters where they run


def thread_masks(subject: Subject, tree: Tree) -> dict[int, IdSet]:
    below = () if subject.only else cgroups.walk(subject.cgroup, tree)
    threads = procfs.threads_of(subject.only, tree)
    threads += (thread for one in below for thread in cgroups.members(one, "cgroup.threads", tree))
    return {thread: mask for thread in threads if (mask := procfs.affinity(thread, tree))}


def _with_cpu_limits(subject: Subject, tree: Tree) -> list[str]:
    return [*cgroups.ancestors(subject.cgroup), *cgroups.walk(subject.cgroup, tree)]


def throttled(subject: Subject, tree: Tree) -> int:
    levels = _with_cpu_limits(subject, tree)
    return sum(cgroups.keyed(level, "cpu.stat", tree).get("nr_throttled", 0) for level in levels)


def activity(
    subject: Subject, machine: Machine, masks: Mapping[int, IdSet], tree: Tree
) -> Activity:
    """Threads can pile up on one CPU, or stray from their memory where there are several nodes."""
    spans = len(machine.local_memory(IdSet.union(set(masks.values())))) > 1
    chosen = (t for t, mask in masks.items() if spans or len(mask) == 1 < len(subject.cpus))
    stats = {thread: stat for thread in chosen if (stat := procfs.stat(thread, tree))}
    return Activity(throttled(subject, tree), stats)


def escaped(subject: Subject, threads: Iterable[int], tree: Tree) -> list[str]:
    """Its children that are in another cgroup now, and so out of every check's sight."""
    own = set(subject.pids(tree))
    found = (pid for t in threads for pid in procfs.children(t, tree) if pid not in own)
    return [
        f"pid {pid} in {cgroup}"
        for pid in found
        if procfs.started(pid, tree) >= 0 and (cgroup := cgroups.of_pid(pid, tree))
        if not cgroups.inside(cgroup, subject.cgroup)
    ]


def cpuset(subject: Subject, machine: Machine, tree: Tree) -> Check:
    cpus, mems = (cgroups.effective(subject.cgroup, kind, tree) for kind in ("cpus", "mems"))
    if subject.by_hand and (cpus, mems) != (subject.cpus, subject.mems):
        return unmeasured("cpuset", "no cpuset holds it to its pin", "place it without --as-is")
    faults = []
    if cpus - subject.shared != subject.cpus if subject.exclusive else not cpus <= subject.cpus:
        offline = subject.cpus - machine.cpus
        faults.append(
            f"CPUs are {cpus}, not {subject.cpus}" + f" ({offline} offline)" * bool(offline)
        )
    if mems != subject.mems & machine.memory_nodes:
        faults.append(f"memory nodes are {mems}, not {subject.mems}")
    summary = "; ".join(faults) or f"CPUs {cpus}, memory {mems.named('node')}"
    return Check.judged("cpuset", SETTING, faults, summary, REPAIR, cpus=str(cpus), mems=str(mems))


def _narrowed(subject: Subject, tree: Tree) -> Check:
    others = [one[1:] for one in cgroups.sharing(subject.cgroup, subject.cpus, tree)]
    summary = "none, but every other cgroup is narrowed to other CPUs"
    if others:
        summary = f"it has none, and {some(others)} may use its CPUs"
    check = Check.judged("partition", SETTING, others, summary, REPAIR, state="narrowed")
    if loose := in_root_cgroup(tree):
        pids = some(list(map(str, loose)))
        return check.unless_failed(f"it has none, and the root cgroup has processes: pid {pids}")
    return check


def partition(subject: Subject, tree: Tree) -> Check:
    if subject.narrows:
        return _narrowed(subject, tree)
    state = cgroups.read(subject.cgroup, "cpuset.cpus.partition", tree) or "missing"
    if subject.fence == "none":
        reason = "it has none, so only the intruders check can tell who else runs there"
        remedy = "numapin status says why" + "; an idle VM needs place --domain" * bool(
            subject.cells
        )
        return unmeasured("partition", reason, remedy)
    leaked = subject.cpus & cgroups.effective("/", "cpus", tree)
    broken = state != subject.fence or leaked
    summary = f"{state}: no other process can use these CPUs"
    cure = REPAIR
    if broken:
        summary = f"is {state}, not {subject.fence}; the host may use {leaked.named('CPU')}"
        if rivals := cgroups.pinned_to(subject.cgroup, subject.cpus, tree):
            cure = f"pin {some([one[1:] for one in rivals])} to other CPUs, or move this workload"
    return Check.judged("partition", SETTING, broken, summary, cure, state=state)


def threads(
    subject: Subject, masks: Mapping[int, IdSet], allowed: IdSet, busy: Sequence[int]
) -> Check:
    """Threads may pin themselves, as long as they stay inside the grant and use all of it."""
    if not masks:
        return unmeasured("threads", "no thread could be seen")
    outside = [str(t) for t, mask in masks.items() if not mask <= subject.cpus | subject.shared]
    allowed -= subject.shared
    unused = allowed - IdSet.union(masks.values())
    piles: dict[int, list[str]] = {}
    for thread in busy:
        piles.setdefault(masks[thread].first, []).append(str(thread))
    spare = allowed - IdSet.of(piles)
    piled = [
        f"CPU {cpu} has busy threads {some(on)}"
        for cpu, on in piles.items()
        if len(on) > 1 and spare
    ]
    summary, remedy = f"{counted(len(masks), 'thread')}, all inside the grant", ""
    if outside:
        summary, remedy = f"may run outside the grant: thread {some(outside)}", REPAIR
    elif unused and subject.exclusive:
        summary = f"masks are narrowed: no thread may use {unused.named('CPU')} of {allowed}"
        remedy = "remove the CPUAffinity= or taskset that it inherited, or ask for fewer CPUs"
    elif piled:
        summary = f"piled up: {'; '.join(piled)}, while none is pinned to {spare}"
        remedy = "pin each busy thread to a CPU of its own"
    return Check.judged(
        "threads", SETTING, remedy, summary, remedy, threads=len(masks), unused_cpus=str(unused)
    )


def quota(subject: Subject, throttled: int, tree: Tree) -> Check:
    """A quota is how a shared workload is sized. On exclusive CPUs it can only do harm."""
    limits = {
        level: limit
        for level in _with_cpu_limits(subject, tree)
        if not (limit := cgroups.read(level, "cpu.max", tree) or "max").startswith("max")
    }
    found = some([f"cpu.max is {limit} on {level}" for level, limit in limits.items()])
    summary = f"{found or 'none'}; throttled {counted(throttled, 'time')}"
    failed = subject.exclusive and (limits or throttled)
    remedy = "remove the quota (CPUQuota=, --cpus, or the pod's CFS quota)"
    return Check.judged(
        "quota", SETTING, failed, summary, remedy, limits=limits, throttled=throttled
    )
