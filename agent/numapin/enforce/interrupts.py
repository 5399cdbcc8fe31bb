"""Steers interrupts off exclusive CPUs, and a granted device's own onto its node."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numapin.enforce import shared_lists
from numapin.enforce.effect import HostWideEffect, Scene
from numapin.host import irqs, neighbours
from numapin.host.seam import Host
from numapin.host.tree import Tree
from numapin.integrations.kubernetes import kubelet
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim, cpus_in_force, exclusive_cpus
from numapin.model.errors import WriteFailed
from numapin.model.idset import EMPTY, IdSet

SECTION, UNMOVABLE, SEEN = "irqs", "unmovable", "seen"
DEFAULT = "default"
# Masks that are steered like an interrupt's: the one that new interrupts get, and unbound work's.
MASKS = {DEFAULT: "proc/irq/default_smp_affinity", "workqueues": f"{irqs.WORKQUEUES}/cpumask"}


class Steered(NamedTuple):
    original: IdSet
    ours: tuple[IdSet, ...]  # each mask that we may have left there


class Goal(NamedTuple):
    exclusive: IdSet  # no interrupt should fire here
    housekeeping: IdSet  # where those go that have nowhere else
    owned: Mapping[int, IdSet]  # where the interrupts of granted devices belong

    def mask_for(self, key: str, original: IdSet) -> IdSet:
        if key not in MASKS and (own := self.owned.get(int(key))):
            return original if original <= own else own
        if not original & self.exclusive:
            return original
        return original - self.exclusive if original & self.housekeeping else self.housekeeping


def unmovable_irqs(saved: Saved) -> list[int]:
    """Those that the kernel kept on exclusive CPUs when we last tried."""
    return list(saved.get(UNMOVABLE).get("irqs", ()))


def steering(claims: Sequence[Claim]) -> list[Claim]:
    return [claim for claim in claims if claim.in_force and claim.steers_irqs]


def _goal(scene: Scene, claims: Sequence[Claim]) -> Goal:
    tree, machine, inventory = scene.host.tree, scene.machine, scene.planner.inventory
    if not steering(claims):
        return Goal(EMPTY, machine.cpus, {})
    ours = [claim.cgroup for claim in claims if claim.cgroup]
    pinned = neighbours.pinned_cpus(tree, machine, ours, shared_lists.leftovers(tree, scene.saved))
    theirs = IdSet.union(
        one.cpus for one in (*pinned, *kubelet.static_cpus(tree)) if not one.sharable
    )
    unheld = machine.cpus - cpus_in_force(claims)
    housekeeping = (unheld - inventory.tuned - theirs) or (unheld & inventory.reserved) or unheld
    owned: dict[int, IdSet] = {}
    for claim in steering(claims):
        for grant in claim.placement.devices:
            device = machine.by_address.get(grant.pci_address)
            if device and (home := machine.home_of(device)) is not None:
                local = machine.node(home).cpus
                if cpus := (local & housekeeping) or (local & exclusive_cpus([claim])):
                    owned |= dict.fromkeys(irqs.of_device(grant.pci_address, tree), cpus)
    return Goal(exclusive_cpus(steering(claims)), housekeeping, owned)


def _read(tree: Tree, key: str) -> IdSet | None:
    return irqs.default_mask(MASKS[key], tree) if key in MASKS else irqs.affinity_of(int(key), tree)


def _write(host: Host, key: str, cpus: IdSet) -> None:
    if key in MASKS:
        host.write(MASKS[key], cpus.to_hex())
    else:
        host.write(f"proc/irq/{key}/smp_affinity_list", cpus)


def _load(saved: Saved) -> tuple[dict[str, Steered], list[str] | None]:
    """The masks that we changed, and which interrupts there were at the time."""
    section = saved.get(SECTION)
    seen = section.pop(SEEN, None)
    lists = {key: tuple(map(IdSet.parse, texts)) for key, texts in section.items()}
    return {key: Steered(masks[0], masks[1:]) for key, masks in lists.items()}, seen


def _save(saved: Saved, steered: Mapping[str, Steered], seen: list[str]) -> None:
    section = {key: [str(one.original), *map(str, one.ours)] for key, one in steered.items()}
    saved.put(SECTION, section | {SEEN: seen} if section else {})


def _original(key: str, current: IdSet, earlier: Mapping[str, Steered], is_new: bool) -> IdSet:
    """An interrupt is born with our default mask, and again whenever its driver binds anew."""
    own, default = earlier.get(key), earlier.get(DEFAULT)
    has_our_default = key not in MASKS and default is not None and current in default.ours
    if own and (current in own.ours or has_our_default):
        return own.original
    return default.original if default and has_our_default and is_new else current


class Interrupts(HostWideEffect):
    def concerns(self, scene: Scene, claim: Claim) -> bool:
        return claim.steers_irqs

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        has_any = claim.placement.exclusive or bool(claim.placement.devices)
        return claim._replace(steers_irqs=scene.config.steer_irqs and has_any)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        super().apply(scene, claim)
        stuck = (irqs.read_irq(number, scene.host.tree) for number in unmovable_irqs(scene.saved))
        own = (irq.number for irq in stuck if irq and irq.effective & claim.placement.cpus)
        return claim._replace(unmovable_irqs=tuple(own))

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        host, (earlier, seen) = scene.host, _load(scene.saved)
        if not steering(claims) and not earlier:
            scene.saved.put(UNMOVABLE, {})
            return []
        goal, keys = _goal(scene, claims), [*MASKS, *map(str, irqs.numbers(host.tree))]
        appeared = set(keys).difference(keys if seen is None else seen)
        steered, changes, drifted = dict[str, Steered](), dict[str, IdSet](), set[str]()
        for key in keys:
            if not (current := _read(host.tree, key)):
                continue
            original = _original(key, current, earlier, key in appeared)
            if (wanted := goal.mask_for(key, original)) != current:
                changes[key] = wanted
                if key in earlier and original == current and current not in earlier[key].ours:
                    drifted.add(key)
            steered[key] = Steered(original, tuple(dict.fromkeys((wanted, current))))

        def changed_by_us() -> dict[str, Steered]:
            return {key: one for key, one in steered.items() if set(one.ours) != {one.original}}

        if changes:
            _save(scene.saved, changed_by_us(), keys)
        stuck = []
        for key, wanted in changes.items():
            try:
                _write(host, key, wanted)
                left = wanted
            except WriteFailed:  # the kernel manages it, or it has gone
                left = steered[key].ours[-1]
                drifted.discard(key)
                irq = None if key in MASKS else irqs.read_irq(int(key), host.tree)
                if irq and irq.effective & goal.exclusive:
                    stuck.append(irq.number)
            steered[key] = steered[key]._replace(ours=(left,))
        _save(scene.saved, changed_by_us(), keys)
        scene.saved.put(UNMOVABLE, {"irqs": stuck} if stuck else {})
        return (
            [f"these masks of interrupts had changed: {', '.join(sorted(drifted))}"]
            if drifted
            else []
        )
