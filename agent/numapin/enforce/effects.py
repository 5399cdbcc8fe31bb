"""The effects, in the order in which they are applied, and what is done with all of them."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import groupby

from numapin.enforce.controller import Controller
from numapin.enforce.cpu_power import CpuPower
from numapin.enforce.cpuset import Cpuset
from numapin.enforce.devices import Devices
from numapin.enforce.dpdk_files import DpdkFiles
from numapin.enforce.effect import Effect, HostWideEffect, Scene, Sight
from numapin.enforce.environment import EnvironmentFile
from numapin.enforce.fence import Fence
from numapin.enforce.hugepages import HugepagePools
from numapin.enforce.idle_siblings import IdleSiblings
from numapin.enforce.interrupts import Interrupts
from numapin.enforce.irqbalance import Irqbalance
from numapin.enforce.kernel_threads import KernelThreads
from numapin.enforce.label import Label
from numapin.enforce.own_pins import OwnPins
from numapin.enforce.pages import Pages
from numapin.enforce.pod_quota import PodQuota
from numapin.enforce.queues import Queues
from numapin.enforce.scheduler import Scheduler
from numapin.enforce.scope import Scope
from numapin.enforce.shared_lists import SharedLists
from numapin.enforce.thread_masks import pinning_kept
from numapin.enforce.weights import Weights
from numapin.enforce.whereabouts import Return
from numapin.model.claim import Claim
from numapin.model.errors import HostCannot

EFFECTS: tuple[Effect, ...] = (
    HugepagePools(),
    Return(),
    Scope(),
    Controller(),
    Cpuset(),
    # Restored before the cpuset, whose end may make systemd turn the controller off. Linux 6.12
    # can then leave the threads of a cgroup with the mask that its list last gave them.
    SharedLists(),
    Fence(),
    IdleSiblings(),
    OwnPins(),
    CpuPower(),
    Weights(),
    PodQuota(),
    Devices(),
    Irqbalance(),
    Interrupts(),
    Queues(),
    KernelThreads(),
    Scheduler(),
    DpdkFiles(),
    EnvironmentFile(),
    Label(),
    Pages(),
)
HOST_WIDE = [effect for effect in EFFECTS if isinstance(effect, HostWideEffect)]
PER_CLAIM = [effect for effect in EFFECTS if effect not in HOST_WIDE]
IN_CGROUP = [effect for effect in EFFECTS if effect.shows_in_cgroup]
# These follow from what the others have left, so they are restored last.
FOLLOWING = [effect for effect in HOST_WIDE if not effect.changes_cpusets]
RESTORING = (*(effect for effect in reversed(EFFECTS) if effect not in FOLLOWING), *FOLLOWING)
MORE_TRIES = 3


def concerning(scene: Sight, claim: Claim, among: Iterable[Effect] = EFFECTS) -> list[Effect]:
    return [effect for effect in among if effect.concerns(scene, claim)]


def _groups(effects: Iterable[Effect]) -> Iterator[tuple[bool, list[Effect]]]:
    """Those that change cpusets make sense only together, so they are read back together."""
    for changes_cpusets, group in groupby(effects, lambda effect: effect.changes_cpusets):
        yield changes_cpusets, list(group)


def capture(scene: Scene, claim: Claim) -> Claim:
    for effect in EFFECTS:
        claim = effect.capture(scene, claim)
    return claim


def _apply_group(scene: Scene, claim: Claim, group: list[Effect]) -> Claim:
    with pinning_kept(scene, claim.cgroup) if group[0].changes_cpusets else nullcontext():
        for effect in group:
            claim = effect.apply(scene, claim)
    return claim


def apply(scene: Scene, claim: Claim, among: Iterable[Effect] = EFFECTS) -> Claim:
    for changes_cpusets, group in _groups(concerning(scene, claim, among)):
        claim = _apply_group(scene, claim, group)
        for _ in range(MORE_TRIES):
            if not (overtaken := [one for one in group if one.was_overtaken(scene, claim)]):
                break
            claim = _apply_group(scene, claim, overtaken)
        if wrong := drift(scene, claim, group):
            rival = f"look for a cpuset above or beside {claim.cgroup} that overlaps or excludes it"
            raise HostCannot(
                f"the kernel did not grant {claim.name} its placement: {'; '.join(wrong)}",
                rival if changes_cpusets else "see the kernel's log (dmesg)",
            )
    return claim


def drift(scene: Sight, claim: Claim, among: Iterable[Effect] = EFFECTS) -> list[str]:
    return [text for one in concerning(scene, claim, among) for text in one.drift(scene, claim)]


def restore(scene: Scene, claim: Claim, successor: Claim | None) -> None:
    for changes_cpusets, group in _groups(concerning(scene, claim, RESTORING)):
        with pinning_kept(scene, claim.cgroup) if changes_cpusets else nullcontext():
            for effect in group:
                goes_on = successor is not None and effect.concerns(scene, successor)
                effect.restore(scene, claim, successor if goes_on else None)
    known = {field for effect in EFFECTS if effect.record for field in effect.record._fields}
    if unknown := sorted(claim.undo.keys() - known):
        scene.warn(claim, f"what a later numapin changed is not restored: {', '.join(unknown)}")


def end_run(scene: Scene, claim: Claim) -> Claim:
    for effect in concerning(scene, claim, RESTORING):
        claim = effect.end_run(scene, claim)
    return claim


def converge(scene: Scene, among: Iterable[HostWideEffect] = HOST_WIDE) -> list[str]:
    """Brings all that claims share in line with the ledger. Returns the drift that this mended."""
    claims, mended = scene.ledger.heavy_claims(), []
    for effect in among:
        with pinning_kept(scene, None) if effect.changes_cpusets else nullcontext():
            mended += effect.converge(scene, claims)
    return mended
