"""One sampling window over any number of workloads: all that is gathered while it is open."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

from numapin.host import cgroups, open_files
from numapin.host.netlink import vf_packet_counts
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.verify import accessed, cpus, intruders, memory, resident, totals, traffic
from numapin.verify.check import Subject
from numapin.verify.counters import Counters
from numapin.verify.probes import Job, Probes, Sample
from numapin.verify.repinning import watching_masks

NOT_SAMPLED = HostCannot("nothing was sampled", "give --for a time")
RESTARTED = "it restarted, or has a cgroup that the probes did not see"
MOST_SOCKETS = 25_000  # of the 32,768 in bpf/owners.c, which also holds those to come

# Told what is going on, and for how many seconds, where that is known. It must take that long.
Progress = Callable[[str, float], None]


def _cgroup_ids(subject: Subject) -> set[int]:
    below = () if subject.only else cgroups.walk(subject.cgroup, LIVE)
    return {cgroups.id_of(one, LIVE) for one in below} - {0}


class Window:
    """What is kept for each workload is under its name."""

    def __init__(self, machine: Machine, subjects: Sequence[Subject]) -> None:
        self.machine, self.subjects, self.seconds = machine, subjects, 0.0
        self.sample: Sample | HostCannot = NOT_SAMPLED
        self.counters: Counters | None = None
        self.totals = totals.HostTotals(0, {}, {}, {}, 0)
        self.activity: dict[str, cpus.Activity] = {}  # as the window opened
        self.growth: dict[str, int] = {}
        self.bytes_read: dict[str, int] = {}
        self.sockets: dict[str, dict[int, str]] = {}
        self.touched: dict[str, accessed.Touched | str] = {}
        self.vf_packets: dict[str, str] = {}  # by PCI address
        self.restarted: set[str] = set()
        self.moved: dict[str, list[str]] = {}  # the threads that went to another node

    def _pages_to_watch(self) -> dict[str, list[accessed.Page]]:
        """Only a workload on one node that maps remote memory needs them."""
        pages = {}
        for subject in (s for s in self.subjects if s.on_one_node(self.machine)):
            areas, local = resident.areas_of(subject, LIVE), subject.local_nodes(self.machine)
            data = (a.mapping for own in areas.values() for a in own or () if not a.is_code)
            sizes = (
                size for one in data for n, size in one.bytes_by_node.items() if n not in local
            )
            if sum(sizes) >= memory.LEAST_REMOTE_BYTES:
                pages[subject.name] = accessed.choose_pages(areas, local)
        return pages

    def _job(self) -> Job:
        numbered, online = list(enumerate(self.subjects, 1)), self.machine.cpus
        for subject in self.subjects:
            found = open_files.sockets(subject.pids(LIVE))
            self.sockets[subject.name] = {i: p for i, p in found.items() if "UNIX" not in p}
        sockets = [(inode, owner) for owner, s in numbered for inode in self.sockets[s.name]]
        timed = IdSet.union(s.cpus for s in self.subjects if s.exclusive)
        return Job(
            {one: owner for owner, s in numbered for one in _cgroup_ids(s)},
            {pid: owner for owner, s in numbered if s.only for pid in s.pids(LIVE)},
            dict(sockets[:MOST_SOCKETS]),
            timed & online | intruders.siblings(timed, self.machine),
            IdSet.union(subject.cpus for subject in self.subjects) & online,
        )

    def _with_totals(self, seconds: float, progress: Progress) -> None:
        """They are read while the probes run, so the probes can have seen more, but never less."""
        machine, subjects = self.machine, self.subjects
        pids = [pid for subject in subjects for pid in subject.pids(LIVE)]
        own, host = list(map(totals.of_workload, subjects)), totals.of_host(machine, pids)
        began = time.monotonic()
        progress("sampling", seconds)
        self.seconds = time.monotonic() - began
        self.totals = totals.of_host(machine, pids).since(host)
        for subject, before in zip(subjects, own, strict=True):
            after = totals.of_workload(subject)
            self.growth[subject.name] = after.growth(before)
            self.bytes_read[subject.name] = after.read - before.read

    def _with_probes(self, seconds: float, probes: Probes, progress: Progress) -> None:
        if self.sample is NOT_SAMPLED:
            try:
                probes.start(self._job())
            except HostCannot as error:
                self.sample = error
        self._with_totals(seconds, progress)
        if self.sample is NOT_SAMPLED:
            now = {subject.name: _cgroup_ids(subject) for subject in self.subjects}
            try:
                self.sample = probes.stop()
            except HostCannot as error:
                self.sample = error
            else:
                watched = set(self.sample.watched)
                self.restarted = {name for name, ids in now.items() if not ids <= watched}

    def _with_vf_counts(self, seconds: float, probes: Probes, progress: Progress) -> None:
        owned = (device for subject in self.subjects for device in subject.owned(self.machine))
        unseen = [device for device in owned if device.pf and traffic.bypasses_kernel(device)]
        counts = vf_packet_counts(self.machine, unseen)
        self._with_probes(seconds, probes, progress)
        for address, after in vf_packet_counts(self.machine, unseen).items():
            first = counts.get(address)
            self.vf_packets[address] = (
                f"{address} sent {after[0] - first[0]} packets, received {after[1] - first[1]}"
                if after and first and any(after)
                else f"{address} has no packet counts at its PF"
            )

    def _with_threads(self, seconds: float, probes: Probes, progress: Progress) -> None:
        masks = {subject.name: cpus.thread_masks(subject, LIVE) for subject in self.subjects}
        for subject in self.subjects:
            own = masks[subject.name]
            self.activity[subject.name] = cpus.activity(subject, self.machine, own, LIVE)
        everyones = {thread: mask for own in masks.values() for thread, mask in own.items()}
        with watching_masks(self.machine, everyones) as moved:
            self._with_vf_counts(seconds, probes, progress)
        self.moved = {name: [str(t) for t in own if t in moved] for name, own in masks.items()}

    def watch(self, seconds: float, probes: Probes, progress: Progress) -> None:
        self.counters = probes.counters
        try:
            probes.load(lambda: progress("compiling the probes", 0))
        except HostCannot as error:
            self.sample = error
        with ExitStack() as stack:
            watcher, pages = None, self._pages_to_watch()
            try:
                if everything := [page for some in pages.values() for page in some]:
                    watcher = stack.enter_context(closing(accessed.Watcher(everything, seconds)))
                    watcher.keep_off(IdSet.union(subject.cpus for subject in self.subjects))
            except HostCannot as error:
                self.touched = dict.fromkeys(pages, error.message)
            self._with_threads(seconds, probes, progress)
            try:
                if watcher:
                    hits = watcher.read()
                    self.touched = {name: accessed.estimate(p, hits) for name, p in pages.items()}
            except HostCannot as error:
                self.touched = dict.fromkeys(pages, error.message)
