"""One sampling window over any number of workloads, and every check on each of them."""

import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial

from numapin.host import cgroups, irqs, procfs
from numapin.host.netlink import vf_packet_counts
from numapin.host.tree import LIVE, Tree
from numapin.model.config import Thresholds
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.verify import accessed, cpus, guest, memory, quiet, traffic
from numapin.verify.check import Check, Result, Subject, unmeasured
from numapin.verify.probes import Probes, Sample

BUSY_SHARE = 0.1  # of a CPU, from which a thread counts as busy
NO_WINDOW = HostCannot("nothing was sampled", "give --for a time")
RESTARTED = "it restarted, or has a cgroup that the probes did not see"

# Told what is going on, and for how many seconds, where that is known.
Progress = Callable[[str, float], None]


def read_mappings(subject: Subject, tree: Tree = LIVE) -> memory.Mappings:
    found = {pid: procfs.mappings(pid, tree) for pid in subject.pids(tree)}
    return {pid: maps for pid, maps in found.items() if maps is not None or procfs.stat(pid, tree)}


def _cgroup_ids(subject: Subject) -> set[int]:
    return {cgroups.id_of(one, LIVE) for one in cgroups.walk(subject.cgroup, LIVE)} - {0}


class Examination:
    def __init__(self, machine: Machine, limits: Thresholds, unmovable: Collection[int]) -> None:
        self.machine, self.limits, self.unmovable = machine, limits, unmovable
        self.sample: Sample | HostCannot = NO_WINDOW
        self.seconds = 0.0
        self.before: dict[str, cpus.Activity] = {}
        self.touched: dict[str, accessed.Touched | str] = {}
        self.vf_packets: dict[str, str] = {}
        self.partly_seen: dict[str, str] = {}  # with the reason

    def _pages_to_watch(self, subjects: Sequence[Subject]) -> dict[str, list[accessed.Page]]:
        """Only a workload on one node that has remote memory needs them."""
        pages = {}
        for subject in (s for s in subjects if s.on_one_node(self.machine)):
            mappings, local = read_mappings(subject), subject.local_nodes(self.machine)
            if any(
                node not in local
                for m in memory.data_mappings(mappings)
                for node in m.bytes_by_node
            ):
                pages[subject.name] = accessed.choose_pages(mappings, local)
        return pages

    def _start_probes(self, subjects: Sequence[Subject], probes: Probes) -> None:
        probes.load()  # it takes seconds, in which cgroups come and go
        numbered = list(enumerate(subjects, 1))
        probes.start(
            {one: owner for owner, s in numbered for one in _cgroup_ids(s)},
            {
                cpu: owner
                for owner, s in numbered
                if s.exclusive
                for cpu in s.cpus & self.machine.cpus
            },
        )

    def _stop_probes(self, subjects: Sequence[Subject], probes: Probes) -> None:
        now = {s.name: _cgroup_ids(s) for s in subjects}
        self.sample = probes.stop()
        watched = set(self.sample.watched)
        if no_hook := self.sample.missing.get("new cgroups"):
            self.partly_seen = dict.fromkeys(now, no_hook)
        else:
            self.partly_seen = {name: RESTARTED for name, ids in now.items() if not ids <= watched}

    def watch(
        self, subjects: Sequence[Subject], seconds: float, probes: Probes, progress: Progress
    ) -> None:
        """`progress` must take the seconds that it is given to return."""
        try:
            if not probes.loaded:
                progress("compiling the probes", 0)
            self._start_probes(subjects, probes)
        except HostCannot as error:
            self.sample = error
        with ExitStack() as stack:
            watcher, pages = None, self._pages_to_watch(subjects)
            try:
                if everything := [page for some in pages.values() for page in some]:
                    watcher = stack.enter_context(closing(accessed.Watcher(everything, seconds)))
            except HostCannot as error:
                self.touched = dict.fromkeys(pages, error.message)
            unseen = [
                d
                for s in subjects
                for d in s.owned(self.machine)
                if d.pf and traffic.bypasses_kernel(d)
            ]
            counts = vf_packet_counts(self.machine, unseen)
            self.before = {
                s.name: cpus.activity(s, cpus.thread_masks(s, LIVE), LIVE) for s in subjects
            }
            began = time.monotonic()
            progress("sampling", seconds)
            self.seconds = time.monotonic() - began
            try:
                if probes.loaded:
                    self._stop_probes(subjects, probes)
            except HostCannot as error:
                self.sample = error
            for address, after in vf_packet_counts(self.machine, unseen).items():
                first = counts.get(address)
                self.vf_packets[address] = (
                    f"sent {after[0] - first[0]} packets, received {after[1] - first[1]}"
                    if after and first and any(after)
                    else "has no packet counts at its PF"
                )
            try:
                if watcher:
                    hits = watcher.read()
                    self.touched = {
                        name: accessed.estimate(some, hits) for name, some in pages.items()
                    }
            except HostCannot as error:
                self.touched = dict.fromkeys(pages, error.message)

    def _sampled(self, subject: Subject, name: str, check: Callable[[Sample], Check]) -> Check:
        if isinstance(self.sample, HostCannot):
            return unmeasured(name, self.sample.message, self.sample.hint)
        found = check(self.sample)
        if name in self.sample.missing:
            return found.unless_failed(self.sample.missing[name])
        if self.sample.dropped:
            return found.unless_failed(
                f"the probes dropped {self.sample.dropped} events",
                "verify fewer workloads at once, for a shorter time",
            )
        if reason := self.partly_seen.get(subject.name):
            return found.unless_failed(reason, "sample it again")
        return found

    def _checks(
        self, subject: Subject, owner: int, masks: Mapping[int, IdSet], active: Sequence[irqs.Irq]
    ) -> Iterator[Check]:
        machine, limits = self.machine, self.limits
        after = cpus.activity(subject, masks, LIVE)
        before = self.before.get(subject.name, after)
        least = max(BUSY_SHARE * self.seconds * os.sysconf("SC_CLK_TCK"), 1)
        busy = [
            t for t, ticks in after.ticks.items() if ticks - before.ticks.get(t, ticks) >= least
        ]
        mappings, sampled = read_mappings(subject), partial(self._sampled, subject)

        if subject.cells:
            yield guest.vcpus(subject, masks)
            yield guest.cells(subject, mappings)
        else:
            yield cpus.cpuset(subject, machine, LIVE)
        if subject.exclusive:
            yield cpus.partition(subject, LIVE)
        if not subject.cells:
            allowed = cgroups.effective(subject.cgroup, "cpus", LIVE)
            yield cpus.threads(subject, masks, subject.cpus if subject.by_hand else allowed, busy)
        yield cpus.quota(subject, max(after.throttled - before.throttled, 0), LIVE)
        yield from memory.residency(subject, machine, mappings, limits)
        yield sampled(
            "allocations",
            lambda s: memory.allocations(subject, machine, s.of("pages", owner), limits),
        )
        sample = self.sample if isinstance(self.sample, Sample) else None
        touched = self.touched.get(subject.name)
        if reason := self.partly_seen.get(subject.name):
            sample, touched = None, reason
        yield memory.access(subject, machine, mappings, sample, owner, touched, limits)
        yield sampled(
            "migrations", lambda s: memory.migrations(s.of("migrated", owner), s.seconds, limits)
        )
        if subject.devices or subject.near:
            yield traffic.locality(subject, machine)
        counters = {a: text for a, text in self.vf_packets.items() if a in subject.devices}
        yield sampled(
            "traffic", lambda s: traffic.traffic(subject, machine, s, owner, counters, limits)
        )
        if subject.exclusive or subject.devices:
            yield quiet.interrupts(subject, machine, active, self.unmovable, LIVE)
        if subject.exclusive:
            yield quiet.workqueues(subject.cpus, LIVE)
            yield sampled(
                "intruders",
                lambda s: quiet.intruders(subject, machine, s, owner, self.unmovable, limits),
            )

    def results(self, subjects: Sequence[Subject]) -> list[Result]:
        """The subjects must be those that were watched, in the same order."""
        active, results = irqs.read_irqs(LIVE), []
        for owner, subject in enumerate(subjects, 1):
            masks = cpus.thread_masks(subject, LIVE)
            checks = list(self._checks(subject, owner, masks, active))
            if not cgroups.populated(subject.cgroup, LIVE):
                checks = [unmeasured("running", "it ended while it was checked")]
            results.append(Result(subject, masks, subject.pids(LIVE), checks))
        return results
