"""Which pages a workload touches: DAMON watches a random sample, whose nodes are known.

Local and remote memory are sampled apart and then weighted by their sizes, so that a small
remote buffer is not lost beside a large local one.
"""

import atexit
import ctypes
import fcntl
import os
import random
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from numapin.host import procfs, syscalls
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.idset import IdSet
from numapin.verify.resident import Areas

ADMIN = "/sys/kernel/mm/damon/admin/kdamonds"
CONTEXT = "0/contexts/0"
PAGES_PER_SIDE = 200
DRAWS = 20_000
CHECKS = 10  # of each page, in a window
OURS = 86_400_000_017  # as the update interval, which fvaddr ignores, this marks a setup as ours


class Touched(NamedTuple):
    local: float  # bytes touched in one interval, estimated
    remote: float
    samples: int
    hits: int
    remote_hugepages: bool
    remote_bytes_sampled: float = 0  # what the remote pages that were watched stand for


class Page(NamedTuple):
    pid: int
    address: int
    remote: bool
    weight: float  # the bytes that it stands for
    huge: bool


def _nodes_of(pid: int, addresses: Sequence[int]) -> list[int]:
    """Negative for a page that is not resident. With no target nodes, move_pages moves nothing."""
    count = len(addresses)
    pages, nodes = (ctypes.c_void_p * count)(*addresses), (ctypes.c_int * count)()
    known = syscalls.call("move_pages", pid, count, pages, None, nodes, 0) >= 0
    return list(nodes) if known else [-1] * count


def _bytes_on_side(mapping: procfs.Mapping, local: IdSet, remote: bool) -> int:
    return sum(s for node, s in mapping.bytes_by_node.items() if (node not in local) == remote)


def choose_pages(areas: Areas, local: IdSet) -> list[Page]:
    chosen = []
    for remote in (False, True):
        sized = [
            (pid, area, size)
            for pid, own in areas.items()
            for area in own or ()
            if area.end and not area.is_code
            if (size := _bytes_on_side(area.mapping, local, remote))
        ]
        total = sum(size for _, _, size in sized)
        picks = (
            random.choices(range(len(sized)), [size for _, _, size in sized], k=PAGES_PER_SIDE)
            if sized
            else []
        )
        for index in set(picks):
            pid, area, size = sized[index]
            mapping = area.mapping
            wanted, span = picks.count(index), area.end - mapping.start
            slots = range(mapping.start, mapping.start + span, mapping.page_bytes)
            drawn = random.sample(slots, min(len(slots), DRAWS, 4 * wanted * span // size + 8))
            nodes = _nodes_of(pid, drawn)
            hits = [
                a
                for a, node in zip(drawn, nodes, strict=True)
                if node >= 0 and (node not in local) == remote
            ][:wanted]
            weight = total / PAGES_PER_SIDE * wanted / (len(hits) or 1)
            chosen += [
                Page(pid, address, remote, weight, mapping.kind == "huge") for address in hits
            ]
    return chosen


def _write(path: str, value: object) -> None:
    with open(f"{ADMIN}/{path}", "w") as file:
        file.write(str(value))


def _read(path: str) -> str | None:
    return LIVE.read(f"{ADMIN[1:]}/{path}")


def obstacle() -> HostCannot | None:
    if not os.path.isdir(ADMIN):
        remedy = "use a kernel with CONFIG_DAMON_SYSFS"
        return HostCannot("this kernel has no DAMON to read accessed bits with", remedy)
    for module in ("damon_stat", "damon_reclaim", "damon_lru_sort"):
        if LIVE.read(file := f"sys/module/{module}/parameters/enabled") == "Y":
            return HostCannot(
                f"{module} has DAMON to itself", f"if it is not needed: echo N > /{file}"
            )
    return None


class Watcher:
    """DAMON's sysfs interface serves one user at a time, so it is taken only when it is free."""

    def __init__(self, pages: Sequence[Page], seconds: float) -> None:
        if found := obstacle():
            raise found
        if _read("nr_kdamonds") is None:
            raise HostCannot("only root can use DAMON")
        self._lock = os.open(ADMIN, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _read("nr_kdamonds") != "0":
                if _read(f"{CONTEXT}/monitoring_attrs/intervals/update_us") != str(OURS):
                    raise BlockingIOError
                self._dismantle()  # a verify that was killed left it
        except OSError:
            os.close(self._lock)
            raise HostCannot("DAMON is in use by something else") from None
        atexit.register(self.close)  # the daemon does not wait for its sampling thread
        try:
            self._set_up(pages, seconds)
        except OSError as error:
            self.close()
            raise HostCannot(f"DAMON refused its setup: {error.strerror}") from error

    def _set_up(self, pages: Sequence[Page], seconds: float) -> None:
        _write("nr_kdamonds", 1)
        _write("0/contexts/nr_contexts", 1)
        interval = int(min(max(seconds / 2 / CHECKS, 0.05), 0.5) * 1e6)
        pids = sorted({page.pid for page in pages})
        settings: dict[str, object] = {
            "monitoring_attrs/intervals/update_us": OURS,
            "operations": "fvaddr",
            "monitoring_attrs/intervals/sample_us": interval,
            "monitoring_attrs/intervals/aggr_us": interval * CHECKS,
            # More than there are, so that DAMON never merges two of them.
            "monitoring_attrs/nr_regions/max": 2 * len(pages) + 4,
            "monitoring_attrs/nr_regions/min": 2 * len(pages) + 3,
            "schemes/nr_schemes": 1,
            "schemes/0/action": "stat",
            **{
                f"schemes/0/access_pattern/{what}/max": (1 << 32) - 1
                for what in ("sz", "nr_accesses", "age")
            },
            "targets/nr_targets": len(pids),
        }
        self._order = sorted({(page.pid, page.address) for page in pages})
        for target, pid in enumerate(pids):
            addresses = [address for owner, address in self._order if owner == pid]
            settings[f"targets/{target}/pid_target"] = pid
            settings[f"targets/{target}/regions/nr_regions"] = len(addresses)
            for index, address in enumerate(addresses):
                settings[f"targets/{target}/regions/{index}/start"] = address
                settings[f"targets/{target}/regions/{index}/end"] = address + procfs.PAGE_BYTES
        for path, value in settings.items():
            _write(f"{CONTEXT}/{path}", value)
        _write("0/state", "on")

    def keep_off(self, cpus: IdSet) -> None:
        """DAMON's thread would take time from a workload that no fence guards."""
        thread = int(_read("0/pid") or 0)
        if thread > 0 and (others := os.sched_getaffinity(0) - set(cpus)):
            with suppress(OSError):  # it has ended already
                os.sched_setaffinity(thread, others)

    def read(self) -> dict[tuple[int, int], int]:
        """How many of the CHECKS found each page touched. Waits for the round under way to end."""
        folder = f"{CONTEXT}/schemes/0/tried_regions"
        try:
            _write("0/state", "update_schemes_tried_regions")
        except OSError as error:
            raise HostCannot(f"DAMON gave no regions (Linux 6.2 does): {error.strerror}") from error
        indexes = sorted(int(n) for n in LIVE.names(f"{ADMIN[1:]}/{folder}") if n.isdecimal())
        # A region does not name its process, but they come in the order in which they were given.
        starts = [int(_read(f"{folder}/{index}/start") or 0) for index in indexes]
        if starts != [address for _, address in self._order]:
            raise HostCannot("one of its processes ended while its pages were watched")
        return {
            page: int(_read(f"{folder}/{i}/nr_accesses") or 0)
            for page, i in zip(self._order, indexes, strict=True)
        }

    def _dismantle(self) -> None:
        with suppress(OSError):  # it stops by itself when its processes end
            _write("0/state", "off")
        _write("nr_kdamonds", 0)

    def close(self) -> None:
        atexit.unregister(self.close)
        with suppress(OSError):
            self._dismantle()
        os.close(self._lock)


def estimate(pages: Sequence[Page], counts: Mapping[tuple[int, int], int]) -> Touched:
    touched = [0.0, 0.0]
    for page in pages:
        touched[page.remote] += page.weight * counts[page.pid, page.address] / CHECKS
    hits = sum(counts[page.pid, page.address] for page in pages)
    remote = [page for page in pages if page.remote]
    is_huge, sampled = any(page.huge for page in remote), sum(page.weight for page in remote)
    return Touched(touched[0], touched[1], len(pages) * CHECKS, hits, is_huge, sampled)
