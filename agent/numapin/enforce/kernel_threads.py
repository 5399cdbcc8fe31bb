"""Keeps unbound kernel threads off exclusive CPUs, and each of them on its own node.

Up to Linux 6.12 at least, a partition's start and end give them all every shared CPU, kswapd and
the threads of interrupts included. On Linux 7.3 a `root` partition does not move them at all.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene, Sight, claims_after
from numapin.enforce.steering import goal_for
from numapin.host import cgroups, procfs
from numapin.model.claim import Claim
from numapin.model.idset import IdSet
from numapin.model.machine import Machine

SECTION = "kernel threads"


class Masks(NamedTuple):
    original: IdSet
    current: IdSet
    asked_for: IdSet  # by us, when we last set it


def _by_mask(scene: Scene) -> dict[IdSet, list[int]]:
    tree, found = scene.host.tree, dict[IdSet, list[int]]()
    if not scene.machine.offline:
        return procfs.threads_by_mask(procfs.kernel_threads(tree), tree)
    for thread in procfs.kernel_threads(tree):
        if mask := procfs.listed_affinity(thread, tree):
            found.setdefault(mask, []).append(thread)
    return found


def _masks(machine: Machine, steady: IdSet, current: IdSet, saved: Sequence[str]) -> Masks:
    """A mask that is neither ours nor the kernel's doing is a new original.

    From Linux 6.2 on, the kernel resets a mask that was once set to its part of the shared CPUs.
    Hotplug changes masks too, so they are compared only on the `steady` CPUs, which were online
    and shared all the time that we looked.
    """
    is_reset, known = steady <= current, [IdSet.parse(text) for text in saved]
    is_known = any(current & steady == one & steady for one in known)
    if is_known or (known and is_reset):
        return Masks(known[0], current, known[-1])
    original, of_its_nodes = current, machine.cpus_of(machine.nodes_of(current))
    if is_reset:
        original = machine.cpus | machine.offline
    elif current & steady and of_its_nodes & steady == current & steady:
        original = current | of_its_nodes  # first seen while a partition has the rest
    return Masks(original, current, original)


def _read(scene: Scene) -> dict[int, Masks]:
    tree, saved = scene.host.tree, scene.saved.get(SECTION)
    steady = scene.machine.cpus & cgroups.effective("/", "cpus", tree)
    by_mask = _by_mask(scene)
    steady &= cgroups.effective("/", "cpus", tree)
    masks = cache(partial(_masks, scene.machine, steady))  # hundreds of threads have a few masks
    return {
        thread: masks(mask, tuple(saved.get(str(thread), ())))
        for mask, threads in by_mask.items()
        for thread in threads
    }


def _save(scene: Scene, threads: dict[int, Masks]) -> None:
    texts = {masks: list(map(str, masks)) for masks in set(threads.values())}
    scene.saved.put(SECTION, {str(thread): texts[masks] for thread, masks in threads.items()})


def remember(scene: Scene) -> None:
    """Before a partition changes."""
    _save(scene, _read(scene))


def _can_move(scene: Scene, thread: int) -> bool:
    stat = procfs.stat(thread, scene.host.tree)
    return stat is not None and not stat.flags & procfs.FIXED_MASK


def _steer(scene: Scene, claims: Sequence[Claim]) -> list[int]:
    """Returns the threads that were told to leave exclusive CPUs, and may still use them."""
    fenced = [claim for claim in claims if claim.in_force and claim.fenced_by != "none"]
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
        asking = {t: threads[t]._replace(asked_for=cpus) for t, cpus in wanted.items()}
        _save(scene, threads | asking)
    for thread, cpus in wanted.items():
        scene.host.set_affinity(thread, cpus)
    if not fenced:
        scene.saved.put(SECTION, {})
    return [
        thread for thread in wanted if procfs.affinity(thread, scene.host.tree) & goal.exclusive
    ]


class KernelThreads(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.fenced_by != "none"

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        _steer(scene, claims)
        return []

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        if stuck := _steer(scene, claims_after(scene, claim, claim)):
            pids = ", ".join(map(str, stuck))
            return claim.warned(f"these kernel threads could not be moved: pid {pids}")
        return claim
