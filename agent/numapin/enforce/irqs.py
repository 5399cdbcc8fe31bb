"""Steers interrupts off exclusive CPUs, and a granted device's own onto its node."""

import re
import socket
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from numapin.enforce import files
from numapin.enforce.files import WriteFailed
from numapin.host import irqs
from numapin.host.tree import LIVE
from numapin.model.errors import BadInput
from numapin.model.idset import EMPTY, IdSet

DEFAULT, SEEN = "default", "seen"
# Masks that are steered like an interrupt's: the one that new interrupts get, and unbound work's.
MASKS = {DEFAULT: "proc/irq/default_smp_affinity", "workqueues": f"{irqs.WORKQUEUES}/cpumask"}

Save = Callable[[dict[str, Any]], None]


def _read(key: str) -> IdSet | None:
    if key not in MASKS:
        return irqs.affinity_of(int(key))
    # Since Linux 6.8 the workqueues' cpumask reads back less any isolated partitions.
    return IdSet.parse_hex(LIVE.read(f"{MASKS[key]}_requested") or LIVE.read(MASKS[key]) or "0")


def _write(key: str, cpus: IdSet) -> None:
    if key in MASKS:
        shifts = range((cpus.mask.bit_length() - 1) // 32 * 32, -1, -32)
        files.write(f"/{MASKS[key]}", ",".join(f"{cpus.mask >> n & 0xFFFFFFFF:x}" for n in shifts))
    else:
        files.write(f"/proc/irq/{key}/smp_affinity_list", cpus)


def steer(
    exclusive: IdSet,
    owned: Mapping[int, IdSet],
    housekeeping: IdSet,
    saved: dict[str, Any],
    save: Save,
) -> list[irqs.Irq]:
    """Brings every mask in line, and returns the interrupts that stay on exclusive CPUs.

    `saved` has, for each mask that we changed, the original and what we may have left there.
    """
    changes, keep = {}, {}
    keys = [*MASKS, *map(str, irqs.numbers())]
    default, seen = saved.get(DEFAULT), set(saved.get(SEEN, keys))
    for key in keys:
        if not (current := _read(key)):
            continue
        # An interrupt that appeared meanwhile was born with our default mask.
        first, *ours = saved.get(key) or (key not in seen and default) or [str(current)]
        original = IdSet.parse(first) if str(current) in ours else current
        own = None if key in MASKS else owned.get(int(key))
        if own:
            wanted = original if original <= own else own
        elif original & exclusive:
            wanted = original - exclusive if original & housekeeping else housekeeping
        else:
            wanted = original
        if wanted != current:
            changes[key] = wanted
        if wanted != original:
            keep[key] = [str(original), str(wanted)]
        if key in changes or key in keep:
            saved[key] = [str(original), str(wanted), str(current)]
    if changes:
        save(saved | {SEEN: keys})
    stuck = []
    for key, cpus in changes.items():
        try:
            _write(key, cpus)
        except WriteFailed:  # the kernel manages it, or it has gone
            keep.pop(key, None)
            irq = None if key in MASKS else irqs.read_irq(int(key))
            if irq and irq.effective & exclusive:
                stuck.append(irq)
    save(keep | {SEEN: keys} if keep else {})
    return stuck


def _ask_irqbalance(path: str, command: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2)
        # It insists on credentials, which this option makes the kernel attach.
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        connection.connect(path)
        connection.sendall(command.encode())
        return connection.recv(1 << 20).decode(errors="replace")


def tell_irqbalance(exclusive: IdSet, owned: list[int], saved: dict[str, Any], save: Save) -> None:
    """Each ban replaces the one before, so the operator's own is read first and kept in it."""
    sockets = [f"/run/irqbalance/{n}" for n in LIVE.names("run/irqbalance") if n.endswith(".sock")]
    saved = {path: saved[path] for path in sockets if path in saved}
    ours = [str(exclusive), owned]
    for path in sockets:
        if saved.get(path, {}).get("told", ["", []]) == ours:
            continue
        with suppress(OSError, BadInput):  # a socket that outlived its daemon
            if path not in saved:
                setup = _ask_irqbalance(path, "setup")
                banned = re.search(r"BANNED ([0-9a-f,]+)", setup)
                saved[path] = {
                    "cpus": str(IdSet.parse_hex(banned[1]) if banned else EMPTY),
                    "irqs": [int(number) for number in re.findall(r"IRQ (\d+)", setup)],
                    "told": None,
                }
                save(saved)
            before = saved[path]
            _ask_irqbalance(
                path, f"settings cpus {IdSet.parse(before['cpus']) | exclusive or 'NULL'}"
            )
            numbers = " ".join(map(str, before["irqs"] + owned))
            _ask_irqbalance(path, f"settings ban irqs {numbers or 'NONE'}")
            saved[path] = {**before, "told": ours}
    save(saved)
