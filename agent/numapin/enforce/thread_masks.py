"""Keeps other processes' own CPU pinning through a change of cpusets.

Before Linux commit da019032819a (6.2), any such change resets every thread's mask.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from numapin.enforce.effect import Scene
from numapin.host import cgroups, procfs
from numapin.host.tree import Tree
from numapin.model.idset import IdSet

SECTION = "thread masks"


class Pin(NamedTuple):
    started: int  # which tells the thread from a later one of the same id
    cpus: IdSet


def _started(tree: Tree, thread: int) -> int:
    return stat.started if (stat := procfs.stat(thread, tree)) else -1


def _pins(scene: Scene, changing: str | None) -> dict[int, Pin]:
    """With those that were reset by a command that was killed before it could restore them."""
    tree, saved, pins = scene.host.tree, scene.saved.get(SECTION), {}
    for cgroup in cgroups.walk("/", tree, skip=(changing or "",)):
        allowed = cgroups.effective(cgroup, "cpus", tree)
        for thread in cgroups.members(cgroup, "cgroup.threads", tree):
            if (mask := procfs.affinity(thread, tree)) and not allowed <= mask:
                pins[thread] = Pin(_started(tree, thread), mask)
            elif (lost := saved.get(str(thread))) and lost[0] == _started(tree, thread):
                pins[thread] = Pin(lost[0], IdSet.parse(lost[1]))
    return pins


@contextmanager
def pinning_kept(scene: Scene, changing: str | None) -> Iterator[None]:
    host = scene.host
    if cgroups.has_remote_partitions(host.tree):  # which are younger than that commit
        yield
        return
    pins = _pins(scene, changing)
    scene.saved.put(SECTION, {str(t): [pin.started, str(pin.cpus)] for t, pin in pins.items()})
    try:
        yield
    finally:
        for thread, pin in pins.items():
            if procfs.affinity(thread, host.tree) != pin.cpus:
                host.set_affinity(thread, pin.cpus)
        scene.saved.put(SECTION, {})
