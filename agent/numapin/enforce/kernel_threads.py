"""Keeps unbound kernel threads off exclusive CPUs, and each of them on its own node.

Up to Linux 6.12 at least, a partition's start and end give them all every shared CPU, kswapd and
the threads of interrupts included. On Linux 7.3 a `root` partition does not move them at all.
"""

from collections.abc import Sequence
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene, Sight
from numapin.enforce.steering import goal_for
from numapin.host import cgroups, procfs
from numapin.model.claim import Claim
from numapin.model.idset import IdSet

SECTION = "kernel threads"


class Masks(NamedTuple):
    original: IdSet
    current: IdSet


def _by_mask(scene: Scene) -> dict[IdSet, list[int]]:
    tree, found = scene.host.tree, dict[IdSet, list[int]]()
    if not scene.machine.offline:
        return procfs.threads_by_mask(procfs.kernel_threads(tree), tree)
    for thread in procfs.kernel_threads(tree):
        if mask := procfs.listed_affinity(thread, tree):
            found.setdefault(mask, []).append(thread)
    return found


def _read(scene: Scene) -> dict[int, Masks]:
    """A mask that is neither ours nor the kernel's reset is a new original."""
    tree, saved, found = scene.host.tree, scene.saved.get(SECTION), {}
    everything = scene.machine.cpus | scene.machine.offline
    shared = cgroups.effective("/", "cpus", tree)
    for mask, threads in _by_mask(scene).items():
        is_reset, text = shared <= mask, str(mask)
        for thread in threads:
            original, *ours = saved.get(str(thread), ("",))
            if original and (is_reset or text in ours):
                found[thread] = Masks(IdSet.parse(original), mask)
            else:
                found[thread] = Masks(everything if is_reset else mask, mask)
    return found


def _save(scene: Scene, threads: dict[int, Masks], wanted: dict[int, IdSet]) -> None:
    texts = {mask: str(mask) for one in set(threads.values()) for mask in one}
    section = {
        str(thread): [texts[one.original], texts[one.current]] for thread, one in threads.items()
    }
    for thread, cpus in wanted.items():
        section[str(thread)].append(str(cpus))
    scene.saved.put(SECTION, section)


def remember(scene: Scene) -> None:
    """Before a partition changes."""
    _save(scene, _read(scene), {})


def _can_move(scene: Scene, thread: int) -> bool:
    stat = procfs.stat(thread, scene.host.tree)
    return stat is not None and not stat.flags & procfs.FIXED_MASK


class KernelThreads(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.fenced_by != "none"

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        fenced = [claim for claim in claims if claim.in_force and self.concerns(scene, claim)]
        if not fenced and not scene.saved.get(SECTION):
            return []
        threads, goal = _read(scene), goal_for(scene, claims, fenced)
        masks = {one: goal.mask_for(one.original) for one in set(threads.values())}
        wanted = {
            thread: masks[one]
            for thread, one in threads.items()
            if masks[one] != one.current and _can_move(scene, thread)
        }
        if wanted:
            _save(scene, threads, wanted)
        for thread, cpus in wanted.items():
            scene.host.set_affinity(thread, cpus)
        if not fenced:
            scene.saved.put(SECTION, {})
        return []
