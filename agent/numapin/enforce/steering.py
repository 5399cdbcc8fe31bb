"""Where the host's own work goes while CPUs are exclusive, and the masks that we changed."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from numapin.enforce.effect import Scene
from numapin.integrations.kubernetes import kubelet
from numapin.ledger.saved import Saved
from numapin.model.claim import Claim, cpus_in_force, exclusive_cpus
from numapin.model.errors import WriteFailed
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.model.request import NOTHING


class Goal(NamedTuple):
    machine: Machine
    exclusive: IdSet  # none of the host's work should run here
    housekeeping: IdSet  # where that goes which has nowhere else

    def beside(self, cpus: IdSet) -> IdSet:
        """The housekeeping CPUs on their nodes."""
        return self.housekeeping & self.machine.cpus_of(self.machine.nodes_of(cpus))

    def mask_for(self, original: IdSet) -> IdSet:
        """It leaves its nodes only if they have no housekeeping CPU."""
        if not original & self.exclusive:
            return original
        if original & self.housekeeping:
            return original - self.exclusive
        return (original - self.exclusive) | (self.beside(original) or self.housekeeping)


def steering(claims: Sequence[Claim]) -> list[Claim]:
    return [claim for claim in claims if claim.in_force and claim.steers_irqs]


def goal_for(scene: Scene, claims: Sequence[Claim], to_clear: Sequence[Claim]) -> Goal:
    machine, inventory = scene.machine, scene.planner.inventory
    unheld = machine.cpus - cpus_in_force(claims)
    if not to_clear:
        return Goal(machine, IdSet(), unheld)
    held = (*(pin.holding(machine) for pin in scene.pins), *kubelet.static_cpus(scene.host.tree))
    theirs = IdSet.union(one.cpus for one in held if not one.sharable)
    housekeeping = (unheld - inventory.tuned - theirs) or (unheld & inventory.reserved) or unheld
    return Goal(machine, exclusive_cpus(to_clear), housekeeping)


class Steered(NamedTuple):
    original: IdSet
    ours: tuple[IdSet, ...]  # each mask that we may have left there


class SavedMasks:
    """One section of saved.json. A mask that someone else has set since is the new original."""

    SEEN = "seen"

    def __init__(self, saved: Saved, section: str) -> None:
        self._saved, self._section = saved, section
        texts = saved.get(section)
        self.seen: list[str] | None = texts.pop(self.SEEN, None)  # the keys that there were
        lists = {key: tuple(map(IdSet.parse, one)) for key, one in texts.items()}
        self.earlier = {key: Steered(masks[0], masks[1:]) for key, masks in lists.items()}

    def is_ours(self, key: str, current: IdSet) -> bool:
        return key in self.earlier and current in self.earlier[key].ours

    def own_fallbacks(self, current: Mapping[str, IdSet], online: IdSet) -> None:
        """The kernel gives an interrupt every other CPU when its mask has gone offline.

        If that mask was ours, the result is no new original.
        """
        for key, (original, ours) in self.earlier.items():
            now = current.get(key)
            if now and any(not now & left and online <= now | left for left in ours):
                self.earlier[key] = Steered(original, (*ours, now))

    def original(self, key: str, current: IdSet) -> IdSet:
        return self.earlier[key].original if self.is_ours(key, current) else current

    def _save(self, masks: Mapping[str, Steered]) -> None:
        section = {
            key: [str(one.original), *map(str, one.ours)]
            for key, one in masks.items()
            if set(one.ours) != {one.original}
        }
        self._saved.put(self._section, section | {self.SEEN: list(masks)} if section else {})

    def bring(
        self,
        current: Mapping[str, IdSet],
        originals: Mapping[str, IdSet],
        wanted: Mapping[str, IdSet],
        write: Callable[[str, IdSet], None],
        passing: Mapping[str, IdSet] = NOTHING,
    ) -> dict[str, WriteFailed]:
        """Saves, and then writes each mask that differs. Returns the kernel's refusals.

        `passing` has the masks that `write` sets for a moment, on its way.
        """
        masks = {key: Steered(originals[key], (now,)) for key, now in current.items()}
        changes = {key: cpus for key, cpus in wanted.items() if cpus != current[key]}
        for key, cpus in changes.items():
            masks[key] = Steered(originals[key], (cpus, current[key], passing.get(key, cpus)))
        if changes:
            self._save(masks)
        refused = {}
        for key, cpus in changes.items():
            try:
                write(key, cpus)
                masks[key] = Steered(originals[key], (cpus,))
            except WriteFailed as error:
                refused[key] = error
                masks[key] = Steered(originals[key], (current[key], passing.get(key, current[key])))
        self._save(masks)
        return refused

    def drifted(self, current: Mapping[str, IdSet], wanted: Mapping[str, IdSet]) -> list[str]:
        """The keys that we had steered, and that someone has steered back since."""
        changed = (key for key in self.earlier if key in current and wanted[key] != current[key])
        return [key for key in changed if not self.is_ours(key, current[key])]
