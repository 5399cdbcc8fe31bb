"""Every check of one workload, from the host as it is and from what a window gathered."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property

from numapin.host import cgroups, irqs
from numapin.host.tree import LIVE
from numapin.model.config import Thresholds
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.verify import (
    access,
    cpus,
    devices,
    guest,
    intruders,
    memory,
    noise,
    quiet,
    ranks,
    resident,
    tiers,
    traffic,
)
from numapin.verify.check import UNSEEN, Check, Result, Subject, Verification, some, unmeasured
from numapin.verify.probes import Probes, Sample
from numapin.verify.window import MOST_SOCKETS, RESTARTED, Window

BUSY_SHARE = 0.1  # of a CPU, from which a thread counts as busy
NO_SAMPLE = Sample(0, ())


class Examination:
    def __init__(
        self, subject: Subject, window: Window, limits: Thresholds, refused: Collection[int] = ()
    ) -> None:
        """`refused` are the interrupts that the kernel would not let us move."""
        self.subject, self.window, self.limits, self._refused = subject, window, limits, refused
        self.machine, self.owner = window.machine, window.subjects.index(subject) + 1
        self.sample = window.sample if isinstance(window.sample, Sample) else NO_SAMPLE
        self.masks = cpus.thread_masks(subject, LIVE)
        self._after = cpus.activity(subject, self.machine, self.masks, LIVE)
        self._before = window.activity.get(subject.name, self._after)

    @cached_property
    def _managed(self) -> set[int]:
        return {*self._refused, *quiet.storage_queues(self.machine, LIVE)}

    @cached_property
    def _ticks(self) -> dict[int, int]:
        """Of the threads that ran during the window."""
        before, after = self._before.stats, self._after.stats
        used = {t: stat.ticks - before[t].ticks for t, stat in after.items() if t in before}
        return {thread: ticks for thread, ticks in used.items() if ticks}

    @cached_property
    def _areas(self) -> resident.Areas:
        return resident.areas_of(self.subject, LIVE)

    @cached_property
    def resident(self) -> resident.Resident:
        stats = (self._before.stats, self._after.stats)
        ran_on = {thread: IdSet.of(one[thread].last_cpu for one in stats) for thread in self._ticks}
        subject, machine = self.subject, self.machine
        homes = resident.homes_of(
            subject, machine, self.masks, ran_on if self.window.seconds else None
        )
        return resident.resident(subject, machine, self._areas, LIVE, homes)

    def _if_it_stayed(self, check: Check) -> Check:
        if moved := self.window.moved.get(self.subject.name):
            reason = f"during the window it was moved to another node: thread {some(moved)}"
            return check.unless_failed(reason, "sample it again, once its pins are left alone")
        return check

    def limited(self, check: Check) -> Check:
        """By whatever kept the probes from seeing all of the workload."""
        if isinstance(lack := self.window.sample, HostCannot):
            return check._replace(coverage=UNSEEN).unless_failed(lack.message, lack.hint)
        if missing := self.sample.lacks(check.name):
            return check.unless_failed(missing)
        if self.sample.dropped:
            reason = f"the probes dropped {self.sample.dropped} events"
            return check.unless_failed(reason, "verify fewer workloads at once, for a shorter time")
        if self.subject.name in self.window.restarted:
            return check.unless_failed(RESTARTED, "sample it again")
        return self._if_it_stayed(check)

    def _sampled(self, name: str, check: Callable[[], Check]) -> Check:
        return self.limited(unmeasured(name, "") if self.sample is NO_SAMPLE else check())

    def _threads(self) -> Check:
        subject, least = self.subject, BUSY_SHARE * self.window.seconds * os.sysconf("SC_CLK_TCK")
        busy = [t for t, ticks in self._ticks.items() if ticks >= least and len(self.masks[t]) == 1]
        allowed = (
            subject.cpus if subject.by_hand else cgroups.effective(subject.cgroup, "cpus", LIVE)
        )
        return self._if_it_stayed(
            self.with_escaped(cpus.threads(subject, self.masks, allowed, busy))
        )

    def with_escaped(self, check: Check) -> Check:
        if escaped := cpus.escaped(self.subject, self.masks, LIVE):
            reason = f"a child has left its cgroup, and no check sees it: {some(escaped, 3)}"
            return check.unless_failed(reason, "verify that one with --pid")
        return check

    def settings(self) -> Iterator[Check]:
        subject = self.subject
        if subject.cells:
            yield guest.vcpus(subject, self.masks)
            yield guest.cells(subject, self._areas)
        else:
            yield cpus.cpuset(subject, self.machine, LIVE)
        if subject.exclusive:
            yield cpus.partition(subject, LIVE)
        if not subject.cells:
            yield self._threads()
        yield self.quota()

    def quota(self) -> Check:
        return cpus.quota(
            self.subject, max(self._after.throttled - self._before.throttled, 0), LIVE
        )

    def memory(self) -> Iterator[Check]:
        subject, machine, limits, window = self.subject, self.machine, self.limits, self.window
        found = access.Evidence(
            self.resident,
            window.touched.get(subject.name),
            self.sample,
            self.owner,
            window.counters,
            window.bytes_read.get(subject.name, 0),
            {area.inode for own in self._areas.values() for area in own or () if area.is_code},
        )
        reads = access.file_reads(subject, machine, found, limits)
        for check in memory.residency(self.resident, limits):
            # Those are files that it opens only for a moment, and that are not charged to it.
            is_contradicted = check.name == "memory" and reads.obstacle
            check = (
                check.unless_failed(f"not all is seen: {reads.finding}", reads.cure)
                if is_contradicted
                else check
            )
            yield self._if_it_stayed(check)
        if subject.weights:
            yield self._if_it_stayed(tiers.shares(self.resident, subject.weights))
        pages, growth = self.sample.of("pages", self.owner), window.growth.get(subject.name, 0)
        yield self._sampled(
            "allocations", lambda: memory.allocations(subject, machine, pages, growth, limits)
        )
        yield self.limited(access.access(subject, machine, found, limits))
        migrated = window.totals.migrated_pages
        yield self._sampled(
            "migrations", lambda: memory.migrations(self.sample, self.owner, migrated, limits)
        )

    def ranks(self) -> Iterator[Check]:
        return map(
            self._if_it_stayed,
            ranks.ranks(self.subject, self.machine, self._areas, self.limits, LIVE),
        )

    @property
    def packets(self) -> traffic.Evidence:
        window, own = self.window, self.subject.devices
        protocols = set(window.sockets.get(self.subject.name, {}).values())
        counts = [text for address, text in window.vf_packets.items() if address in own]
        return traffic.Evidence(self.sample, self.owner, window.totals, protocols, counts)

    def network(self) -> Iterator[Check]:
        subject, machine = self.subject, self.machine
        if subject.devices or subject.near:
            yield devices.locality(subject, machine)
        check = self._sampled(
            "traffic", lambda: traffic.traffic(subject, machine, self.packets, self.limits)
        )
        if sum(map(len, self.window.sockets.values())) > MOST_SOCKETS:
            check = check.unless_failed(f"the probes follow at most {MOST_SOCKETS} open sockets")
        yield check

    @property
    def time(self) -> intruders.Evidence:
        names = [subject.name for subject in self.window.subjects]
        return intruders.Evidence(self.sample, self.owner, self.window.totals, self._managed, names)

    def quiet(self, active: Sequence[irqs.Irq]) -> Iterator[Check]:
        subject, machine = self.subject, self.machine
        if subject.exclusive or subject.devices:
            yield quiet.interrupts(subject, machine, active, self._managed, LIVE)
        if subject.exclusive:
            yield quiet.workqueues(subject.cpus, LIVE)
            yield self._sampled(
                "intruders",
                lambda: intruders.intruders(subject, machine, self.masks, self.time, self.limits),
            )

    def _noise(self) -> Check:
        most = self.limits.max_noise_us
        return self._sampled(
            "noise", lambda: noise.noise(self.subject, self.machine, self.masks, self.time, most)
        )

    def with_noise(self, result: Result) -> Result:
        """It is judged only against a limit."""
        if not (self.subject.exclusive and result.pids):
            return result
        if self.limits.max_noise_us is not None:
            return result._replace(checks=[*result.checks, self._noise()])
        return (
            result._replace(notes=[*result.notes, self._noise()]) if self.window.seconds else result
        )

    def result(self, checks: Sequence[Check], notes: Sequence[Check] = ()) -> Result:
        if not (pids := self.subject.pids(LIVE)):
            checks, notes = [unmeasured("running", "it ended while it was checked")], []
        return Result(self.subject, self.masks, pids, checks, notes)


def verification(results: Sequence[Result], window: Window, probes: Probes) -> Verification:
    found = Verification(results, window.seconds)
    if isinstance(sample := window.sample, HostCannot):
        return found._replace(probe_error=sample.message if window.seconds else None)
    dropped = sample.dropped + sum(sample.missed.values())
    return found._replace(dropped_events=dropped, loader=probes.loader)
