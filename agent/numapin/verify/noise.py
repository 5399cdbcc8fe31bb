"""For how long, how often and by what each exclusive CPU was interrupted."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from numapin.host import symbols
from numapin.model.machine import Machine
from numapin.model.quantity import counted, format_duration
from numapin.verify import intruders
from numapin.verify.check import Check, Coverage, Subject, some
from numapin.verify.probes import Interruptions, Row, Sample

FIRMWARE = "firmware's interruptions (SMIs) pass no hook, and are not in here"
TICK_KEEPERS = {
    1: "a POSIX CPU timer",
    2: "perf events",
    4: "the scheduler, for a second runnable task or a quota",
    8: "an unstable clock",
    16: "RCU",
    32: "RCU",
}
FLUSHES = ("flush_tlb", "do_flush_tlb", "do_kernel_range_flush")
TICKS_WHEN_STOPPED = 5  # a second. Even a stopped tick leaves a few timers
LEAST_SHARE_RUN = 0.01
CPUS_IN_TEXT = 8

Report = dict[str, Any]


def _tick(cpu: int, machine: Machine, causes: Sequence[Report], sample: Sample) -> str | None:
    """Why it is not stopped."""
    ticks = sum(
        one["count"] for one in causes if "timer" in one["name"] and one["kind"] != "softirq"
    )
    if ticks <= TICKS_WHEN_STOPPED * sample.seconds:
        return None
    if cpu not in machine.nohz_full:
        return "this CPU is not in nohz_full, which numapin prepare sets"
    masks = [row.detail for row in sample.of("tick_kept") if row.cpu == cpu]
    keepers = dict.fromkeys(
        text for bit, text in TICK_KEEPERS.items() if any(m & bit for m in masks)
    )
    return f"it is kept by {' and '.join(keepers)}" if keepers else "timers are due on this CPU"


def _senders(cpu: int, sample: Sample, functions: Mapping[int, str]) -> list[Report]:
    calls = Counter[tuple[str, str]]()
    for sender in (one for one in sample.senders if one.cpu == cpu):
        function = functions.get(sender.function, "a function")
        calls[sender.name, "TLB flush" if function.startswith(FLUSHES) else function] += (
            sender.calls
        )
    return [{"sender": name, "purpose": why, "count": n} for (name, why), n in calls.most_common()]


def _longest(
    found: Interruptions, rows: Sequence[Row], unended: Sequence[Row], blamer: intruders.Blamer
) -> tuple[int, str]:
    """An NMI, or a task that still has the CPU, is in no interruption that the probes timed."""
    cause = found.name
    if found.longest and found.kind != "task":
        cause = blamer(Row(found.kind, 0, found.cpu, found.detail, 0, 1, 0, ""))[0]
    nmis = ((row.id, "NMI") for row in rows if row.kind == "nmi")
    tasks = ((row.sum, row.name) for row in unended if not row.owner)
    return max((found.longest, cause), *nmis, *tasks, (0, ""))


def _reports(
    subject: Subject, machine: Machine, threads: Collection[int], found: intruders.Evidence
) -> Iterator[Report]:
    sample, blamer = found.sample, intruders.Blamer(subject, machine, found)
    functions = symbols.names_of(
        {one.function for one in sample.senders if one.cpu in subject.cpus}
    )
    unended = list(intruders.still_running(subject.cpus, threads, found))
    for one in (own for own in sample.noise if own.cpu in subject.cpus & machine.cpus):
        last = [row for row in unended if row.cpu == one.cpu]
        rows = [*(row for row in sample.rows if row.cpu == one.cpu), *last]
        timed = [row for row in rows if row.kind in intruders.TIME_KINDS]
        own = [row for row in timed if (row.kind, row.owner) == ("task", found.owner)]
        ranked = intruders.by_cause((row for row in timed if row not in own), blamer)
        causes = [
            {key: entry[key] for key in ("name", "kind", "count", "seconds")} for entry in ranked
        ]
        for row in (nmi for nmi in rows if nmi.kind == "nmi"):
            causes.append(
                {"name": "NMI", "kind": "nmi", "count": row.events, "seconds": row.sum / 1e9}
            )
        longest, cause = _longest(one, rows, last, blamer)
        yield {
            "cpu": one.cpu,
            "ran_seconds": sum(row.sum for row in own) / 1e9,
            "interruptions": sum(one.histogram),
            "longest_seconds": longest / 1e9,
            "longest_cause": cause or None,
            "histogram": [
                {"below_seconds": 2**n / 1e6, "count": count}
                for n, count in enumerate(one.histogram)
                if count
            ],
            "causes": causes,
            "ipis": _senders(one.cpu, sample, functions),
            "tick": _tick(one.cpu, machine, causes, sample),
        }


def _longest_text(report: Report) -> str:
    if not report["longest_cause"]:
        return "no interruption"
    return f"longest {format_duration(report['longest_seconds'])}, by {report['longest_cause']}"


def _details(report: Report) -> Iterator[str]:
    count = counted(report["interruptions"], "interruption")
    yield f"CPU {report['cpu']}: {count}; {_longest_text(report)}"
    if buckets := [
        f"<{format_duration(b['below_seconds'])}: {b['count']}" for b in report["histogram"]
    ]:
        yield f"lengths: {', '.join(buckets)}"
    if causes := [f"{one['name']} x{one['count']}" for one in report["causes"]]:
        yield f"causes: {some(causes)}"
    if ipis := [f"{one['purpose']} from {one['sender']} x{one['count']}" for one in report["ipis"]]:
        yield f"IPIs: {some(ipis, 3)}"
    if report["tick"]:
        yield f"the tick runs: {report['tick']}"


def noise(
    subject: Subject,
    machine: Machine,
    threads: Collection[int],
    found: intruders.Evidence,
    most_us: int | None,
) -> Check:
    reports = sorted(
        _reports(subject, machine, threads, found), key=lambda one: -one["longest_seconds"]
    )
    cpus, sample, totals = subject.cpus, found.sample, found.totals
    seen = sum(
        row.events for row in sample.rows if row.kind in ("irq", "vector") and row.cpu in cpus
    )
    fired = sum(n for (_, cpu), n in totals.interrupts.items() if cpu in cpus)
    fired += sum(totals.vectors.get(cpu, 0) for cpu in cpus)
    summary = (
        f"{_longest_text(reports[0])}, on CPU {reports[0]['cpu']}"
        if reports
        else "no CPU was timed"
    )
    shown = reports[: 1 if most_us is None else CPUS_IN_TEXT]
    details = [line for report in shown for line in _details(report)]
    if rest := len(reports) - len(shown):
        details.append(f"--json and --html have {counted(rest, 'more CPU')}")
    if lack := sample.lacks("senders"):
        details.append(f"who sent the IPIs is not known: {lack}")
    check = Check.judged(
        "noise",
        Coverage(seen, fired, "the interrupts on its CPUs", intruders.IRQS_IN_FLIGHT),
        most_us is not None and any(one["longest_seconds"] > most_us / 1e6 for one in reports),
        summary + (f" (the limit is {most_us}us)" if most_us is not None else ""),
        "remove the causes above; numapin prepare says what this host lacks",
        [*details, FIRMWARE],
        cpus=sorted(reports, key=lambda one: one["cpu"]),
    )
    ran = {one["cpu"] for one in reports if one["ran_seconds"] >= LEAST_SHARE_RUN * sample.seconds}
    if most_us is not None and (unused := [str(cpu) for cpu in cpus if cpu not in ran]):
        reason = f"it hardly ran on CPU {some(unused)}, and an idle CPU is quieter than a busy one"
        return check.unless_failed(reason, "sample it under load")
    return check
