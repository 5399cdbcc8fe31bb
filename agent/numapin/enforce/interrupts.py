"""Steers interrupts off exclusive CPUs, and a granted device's own onto its node."""

import errno
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene, Sight, claims_after
from numapin.enforce.steering import Goal, SavedMasks, goal_for, steering
from numapin.host import irqs
from numapin.host.tree import Tree
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim, exclusive_cpus
from numapin.model.errors import WriteFailed
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine

SECTION, UNMOVABLE, HOMES = "irqs", "unmovable", "irq homes"
DEFAULT = "default"
# Masks that are steered like an interrupt's: the one that new interrupts get, and unbound work's.
MASKS = {DEFAULT: "proc/irq/default_smp_affinity", "workqueues": f"{irqs.WORKQUEUES}/cpumask"}
MANAGED = (errno.EPERM, errno.EIO, errno.EACCES)  # by the kernel, which alone moves such a one


class Outcome(NamedTuple):
    drift: Sequence[str] = ()
    warnings: Sequence[str] = ()


def unmovable_irqs(saved: Saved) -> list[int]:
    """Those that the kernel kept on exclusive CPUs when we last tried."""
    return list(saved.get(UNMOVABLE).get("irqs", ()))


def _owned(tree: Tree, goal: Goal, claims: Sequence[Claim]) -> dict[str, IdSet]:
    """Where the interrupts of granted devices belong."""
    machine, owned = goal.machine, dict[str, IdSet]()
    for claim in steering(claims):
        for grant in claim.placement.devices:
            device = machine.by_address.get(grant.pci_address)
            if device and (home := machine.home_of(device)) is not None:
                local = machine.node(home).cpus
                if cpus := (local & goal.housekeeping) or (local & exclusive_cpus([claim])):
                    owned |= dict.fromkeys(map(str, irqs.of_device(grant.pci_address, tree)), cpus)
    return owned


def _read(tree: Tree, key: str) -> IdSet | None:
    return irqs.default_mask(MASKS[key], tree) if key in MASKS else irqs.affinity_of(int(key), tree)


def _born_without_us(current: IdSet, saved: SavedMasks, machine: Machine) -> IdSet | None:
    """None unless the mask is our default one, or the part of that on one node."""
    default = saved.earlier.get(DEFAULT)
    if default is None:
        return None
    if current in default.ours:
        return default.original
    for node in machine.nodes:
        if any(current == ours & node.cpus for ours in default.ours):
            return default.original & node.cpus
    return None


def _original(key: str, current: IdSet, saved: SavedMasks, machine: Machine) -> IdSet:
    """An interrupt is born with our default mask, and again whenever its driver binds anew."""
    born = None if key in MASKS else _born_without_us(current, saved, machine)
    if not born:
        return saved.original(key, current)
    if key in saved.earlier:
        return saved.earlier[key].original
    is_new = saved.seen is not None and key not in saved.seen
    return born if is_new else current


class _Round:
    """One pass over every interrupt.

    Within its mask an interrupt fires on one CPU, its home. Once that is out of the mask, x86
    picks another by its free vectors, on any node. So we pick, and later send it home again.
    """

    def __init__(self, scene: Scene, claims: Sequence[Claim], saved: SavedMasks) -> None:
        self.scene, self.tree, self.saved = scene, scene.host.tree, saved
        self.goal = goal_for(scene, claims, steering(claims))
        self.owned = _owned(self.tree, self.goal, claims)
        keys = (*MASKS, *map(str, irqs.numbers(self.tree)))
        self.current = {key: mask for key in keys if (mask := _read(self.tree, key))}
        saved.own_fallbacks(self.current, self.goal.machine.cpus)
        self.homes = {
            key: IdSet.parse(cpus)
            for key, cpus in scene.saved.get(HOMES).items()
            if key in self.current and saved.is_ours(key, self.current[key])
        }
        self.off_node: list[str] = []
        self.not_home: list[str] = []

    @cached_property
    def fires_on(self) -> dict[str, IdSet]:
        numbered = (key for key in self.current if key not in MASKS)
        return {key: irqs.effective(int(key), self.tree) for key in numbered}

    @cached_property
    def queues(self) -> dict[str, list[str]]:
        """For each interrupt, all those of its device."""
        devices = self.goal.machine.devices
        groups = ([str(n) for n in irqs.of_device(d.pci_address, self.tree)] for d in devices)
        return {key: group for group in groups for key in group}

    def _load(self, keys: Sequence[str]) -> Counter[int]:
        return Counter(cpu for key in keys for cpu in self.fires_on.get(key, EMPTY))

    def _new_home(self, key: str, original: IdSet, home: IdSet) -> IdSet:
        """On its node, and as far as can be on a CPU with no other queue of its device."""
        goal, current = self.goal, self.current[key]
        allowed = goal.beside(home) or goal.housekeeping
        allowed = (allowed & original) or allowed
        if len(current) == 1 and current <= allowed:
            return current
        if not goal.beside(home):
            self.off_node.append(key)
        own, all_ = self._load(self.queues.get(key, ())), self._load(list(self.fires_on))
        self.fires_on[key] = IdSet.of([min(allowed, key=lambda cpu: (own[cpu], all_[cpu]))])
        return self.fires_on[key]

    def _wanted(self, key: str, original: IdSet) -> IdSet:
        own = self.owned.get(key)
        plain = self.goal.mask_for(original) if own is None else own
        if own is not None and original <= own:
            plain = original
        if key in MASKS or (plain == original and key not in self.homes):
            return plain
        home = self.homes.get(key) or self.fires_on[key] & original & self.current[key]
        if len(home) != 1 or home <= plain:
            return plain
        self.homes[key] = home
        return plain if own else self._new_home(key, original, home)

    def _homeward(self, wanted: Mapping[str, IdSet]) -> dict[str, IdSet]:
        return {key: home for key, home in self.homes.items() if home <= wanted[key]}

    def _write(self, key: str, cpus: IdSet) -> None:
        host, file = self.scene.host, f"proc/irq/{key}/smp_affinity_list"
        if key in MASKS:
            host.write(MASKS[key], cpus.to_hex())
            return
        if (home := self.homes.get(key, cpus)) != cpus and home <= cpus:
            try:
                host.write(file, home)
            except WriteFailed as error:
                if error.errno not in (errno.EINVAL, errno.ENOSPC):  # offline, or out of vectors
                    raise
        host.write(file, cpus)

    def _save_homes(self, homes: Mapping[str, IdSet]) -> None:
        self.scene.saved.put(HOMES, {key: str(home) for key, home in homes.items()})

    def _warnings(self, refused: Mapping[str, WriteFailed]) -> list[str]:
        failed: dict[str, list[str]] = {}
        for key, error in refused.items():
            if error.errno == errno.ENOSPC:
                failed.setdefault("could not be moved, as no vector is free", []).append(key)
            elif error.errno not in (*MANAGED, errno.ENOENT):
                failed.setdefault("could not be moved", []).append(key)
        moved = [key for key in self.off_node if key not in refused]
        failed["left their node, which has no CPU to spare"] = moved
        failed["have their masks back, but fire on other CPUs than before"] = self.not_home
        return [f"these IRQs {what}: {', '.join(keys)}" for what, keys in failed.items() if keys]

    def run(self) -> Outcome:
        current, saved = self.current, self.saved
        machine = self.goal.machine
        originals = {key: _original(key, mask, saved, machine) for key, mask in current.items()}
        wanted = {key: self._wanted(key, original) for key, original in originals.items()}
        drifted = saved.drifted(current, wanted)
        self._save_homes(self.homes)
        refused = saved.bring(current, originals, wanted, self._write, self._homeward(wanted))
        now = wanted | {key: current[key] for key in refused}
        # Without interrupt remapping a move waits for the interrupt, and the next write ends it.
        self.not_home = [
            key
            for key, home in self.homes.items()
            if home <= now[key] != home and irqs.effective(int(key), self.tree) != home
        ]
        self._save_homes({key: home for key, home in self.homes.items() if not home <= now[key]})
        managed = (key for key, e in refused.items() if e.errno in MANAGED and key not in MASKS)
        found = (irqs.read_irq(int(key), self.tree) for key in managed)
        stuck = [irq.number for irq in found if irq and irq.effective & self.goal.exclusive]
        self.scene.saved.put(UNMOVABLE, {"irqs": stuck} if stuck else {})
        mended = sorted(key for key in drifted if key not in refused)
        drift = [f"these masks of interrupts had changed: {', '.join(mended)}"] if mended else []
        return Outcome(drift, self._warnings(refused))


def _steer(scene: Scene, claims: Sequence[Claim]) -> Outcome:
    saved = SavedMasks(scene.saved, SECTION)
    if steering(claims) or saved.earlier:
        return _Round(scene, claims, saved).run()
    scene.saved.put(UNMOVABLE, {})
    return Outcome()


class Interrupts(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.steers_irqs

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        has_any = claim.placement.exclusive or bool(claim.placement.devices)
        may_move = scene.config.steer_irqs and scene.ownership(claim).cpuset
        return claim._replace(steers_irqs=may_move and has_any)

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        return list(_steer(scene, claims).drift)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        warnings = _steer(scene, claims_after(scene, claim, claim)).warnings
        stuck = (irqs.read_irq(number, scene.host.tree) for number in unmovable_irqs(scene.saved))
        own = (irq.number for irq in stuck if irq and irq.effective & claim.placement.cpus)
        return claim.warned(*warnings)._replace(unmovable_irqs=tuple(own))

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        if not (successor and successor.in_force):
            for warning in _steer(scene, claims_after(scene, claim, successor)).warnings:
                scene.warn(claim, warning)
