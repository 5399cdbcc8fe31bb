"""Bans irqbalance from exclusive CPUs, and from the interrupts of granted devices."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from numapin.enforce.effect import HostWideEffect, Scene
from numapin.enforce.interrupts import steering
from numapin.host import irqs
from numapin.host.seam import Host
from numapin.model.claim import Claim, exclusive_cpus
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet

SECTION, SOCKETS = "irqbalance", "run/irqbalance"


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


def _ban(host: Host, path: str, theirs: Bans, ours: Bans) -> None:
    host.ask_irqbalance(path, f"settings cpus {(theirs.cpus | ours.cpus) or 'NULL'}")
    numbers = " ".join(map(str, theirs.irqs + ours.irqs))
    host.ask_irqbalance(path, f"settings ban irqs {numbers or 'NONE'}")


class Irqbalance(HostWideEffect):
    def concerns(self, scene: Scene, claim: Claim) -> bool:
        return claim.steers_irqs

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
