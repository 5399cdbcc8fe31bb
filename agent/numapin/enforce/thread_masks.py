"""Keeps other processes' own CPU pinning through a change of cpusets.

Before Linux commit da019032819a (6.2), any such change resets every thread's mask.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numapin.enforce.effect import Scene
from numapin.host import cgroups, procfs
from numapin.model.idset import IdSet

SECTION = "thread masks"


class Pin(NamedTuple):
    started: int  # which tells the thread from a later one of the same id
    cpus: IdSet


def _pins(scene: Scene, changing: str | None) -> dict[int, Pin]:
    """With those that a partition has cut short, or that a killed command could not restore."""
    tree, saved, pins = scene.host.tree, scene.saved.get(SECTION), {}
    kernels = set(procfs.kernel_threads(tree))  # kernel_threads.py has those
    for cgroup in cgroups.walk("/", tree, skip=(changing or "",)):
        threads = set(cgroups.members(cgroup, "cgroup.threads", tree)) - kernels
        allowed = cgroups.effective(cgroup, "cpus", tree) if threads else IdSet()
        for mask, alike in procfs.threads_by_mask(threads, tree).items():
            is_reset = allowed <= mask
            for thread in (one for one in alike if not is_reset or str(one) in saved):
                started, own = procfs.started(thread, tree), saved.get(str(thread), (None, ""))
                if own[0] == started and (is_reset or mask == IdSet.parse(own[1]) & allowed):
                    pins[thread] = Pin(started, IdSet.parse(own[1]))
                elif not is_reset:
                    pins[thread] = Pin(started, mask)
    return pins


def _save(scene: Scene, pins: dict[int, Pin]) -> None:
    scene.saved.put(SECTION, {str(t): [pin.started, str(pin.cpus)] for t, pin in pins.items()})


@contextmanager
def pinning_kept(scene: Scene, changing: str | None) -> Iterator[None]:
    host = scene.host
    if cgroups.has_remote_partitions(host.tree):  # which are younger than that commit
        yield
        return
    pins = _pins(scene, changing)
    _save(scene, pins)
    try:
        yield
    finally:
        for thread, pin in pins.items():
            if procfs.affinity(thread, host.tree) != pin.cpus:
                host.set_affinity(thread, pin.cpus)
        _save(
            scene, {t: pin for t, pin in pins.items() if procfs.affinity(t, host.tree) != pin.cpus}
        )
