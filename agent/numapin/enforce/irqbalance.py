"""Bans irqbalance from exclusive CPUs, and from the interrupts of granted devices."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene, Sight
from numapin.enforce.steering import steering
from numapin.host import irqs
from numapin.host.seam import Host
from numapin.model.claim import Claim, exclusive_cpus
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet

SECTION, SOCKETS = "irqbalance", "run/irqbalance"
LONGEST_COMMAND = 499  # up to version 1.9.4 it reads no more, and would ban half a number
BAN_CPUS, BAN_IRQS = "settings cpus ", "settings ban irqs "


class Bans(NamedTuple):
    cpus: IdSet = EMPTY
    irqs: tuple[int, ...] = ()


class Told(NamedTuple):
    """Each ban replaces the one before, so the operator's own is read first and kept in it."""

    operators: Bans
    ours: Bans | None  # None until it has been told


def _load(scene: Scene) -> dict[str, Told]:
    def bans(cpus: str, numbers: list[int]) -> Bans:
        return Bans(IdSet.parse(cpus), tuple(numbers))

    return {
        path: Told(bans(one["cpus"], one["irqs"]), bans(*one["told"]) if one["told"] else None)
        for path, one in scene.saved.get(SECTION).items()
    }


def _save(scene: Scene, told: dict[str, Told]) -> None:
    section = {
        path: {
            "cpus": str(theirs.cpus),
            "irqs": list(theirs.irqs),
            "told": None if ours is None else [str(ours.cpus), list(ours.irqs)],
        }
        for path, (theirs, ours) in told.items()
    }
    scene.saved.put(SECTION, section)


def _read_bans(host: Host, path: str) -> Bans:
    setup = host.ask_irqbalance(path, "setup")
    banned = re.search(r"BANNED ([0-9a-f,]+)", setup)
    numbers = tuple(map(int, re.findall(r"IRQ (\d+)", setup)))
    return Bans(IdSet.parse_hex(banned[1]) if banned else EMPTY, numbers)


def _fitting(theirs: Bans, wanted: Bans) -> Bans:
    """As much as fits into a command beside the operator's own."""
    numbers = [number for number in wanted.irqs if number not in theirs.irqs]
    room = LONGEST_COMMAND - len(BAN_IRQS) - len(" ".join(map(str, theirs.irqs)))
    lengths = accumulate(len(f" {number}") for number in numbers)
    fits = len(f"{BAN_CPUS}{theirs.cpus | wanted.cpus}") <= LONGEST_COMMAND
    kept = (number for number, length in zip(numbers, lengths, strict=True) if length <= room)
    return Bans(wanted.cpus if fits else EMPTY, tuple(kept))


def _ban(host: Host, path: str, theirs: Bans, wanted: Bans) -> None:
    ours = _fitting(theirs, wanted)
    numbers = " ".join(map(str, theirs.irqs + ours.irqs))
    for command in (
        f"{BAN_CPUS}{(theirs.cpus | ours.cpus) or 'NULL'}",
        BAN_IRQS + (numbers or "NONE"),
    ):
        if len(command) <= LONGEST_COMMAND:  # or the operator's own ban would be cut short
            host.ask_irqbalance(path, command)


def _left_out(told: Told) -> Iterator[str]:
    wanted = told.ours or Bans()
    banned = _fitting(told.operators, wanted)
    if cpus := wanted.cpus - banned.cpus:
        yield f"irqbalance takes no list this long: add {cpus} to IRQBALANCE_BANNED_CPULIST"
    if numbers := IdSet.of(wanted.irqs) - IdSet.of(banned.irqs + told.operators.irqs):
        yield f"irqbalance takes no list this long, so it may move {numbers.named('IRQ')}"


class Irqbalance(HostWideEffect):
    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.steers_irqs

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        super().apply(scene, claim)
        return claim.warned(*(text for told in _load(scene).values() for text in _left_out(told)))

    def converge(self, scene: Scene, claims: Sequence[Claim]) -> list[str]:
        host = scene.host
        sockets = [
            f"/{SOCKETS}/{name}" for name in host.tree.names(SOCKETS) if name.endswith(".sock")
        ]
        told = {path: one for path, one in _load(scene).items() if path in sockets}
        devices = [d.pci_address for claim in steering(claims) for d in claim.placement.devices]
        for path in sockets:
            numbers = sorted(n for address in devices for n in irqs.of_device(address, host.tree))
            wanted = Bans(exclusive_cpus(steering(claims)), tuple(numbers))
            if wanted == (told[path].ours if path in told else Bans()):
                continue
            with suppress(OSError, BadInput):  # a socket that outlived its daemon
                theirs = told[path].operators if path in told else _read_bans(host, path)
                _save(scene, told := told | {path: Told(theirs, None)})
                _ban(host, path, theirs, wanted)
                told[path] = Told(theirs, wanted)
        _save(scene, told)
        return []
