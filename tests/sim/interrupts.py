"""Interrupts, the default masks, and irqbalance's socket."""

import errno

from numapin.model.idset import EMPTY, IdSet
from tests.sim.files import refuse

MANAGED = {30: 2, 31: 9}  # a disk's queues, and the CPU that the kernel has tied each one to


class Interrupts:
    def __init__(self, hardware):
        self.hardware = hardware
        self.default = self.workqueues = hardware.cpus
        self.masks = {4: hardware.cpus, 24: IdSet.parse("2-3"), 25: IdSet.parse("8-15")}
        self.masks |= {number: IdSet.of([cpu]) for number, cpu in MANAGED.items()}
        self.fires_on = {}  # where that is not the first CPU of its mask
        self.out_of_vectors = EMPTY

    def checked(self, cpus):
        return cpus if cpus & self.hardware.online else refuse(errno.EINVAL)

    def steer(self, number, cpus):
        if number not in self.masks:
            refuse(errno.ENOENT)
        if number in MANAGED:
            refuse(errno.EPERM)
        now, usable = self.effective(number), self.checked(cpus) & self.hardware.online
        if now not in usable:  # x86 picks by free vectors, on whichever node
            now = max(usable - self.out_of_vectors or refuse(errno.ENOSPC))
        self.masks[number], self.fires_on[number] = cpus, now

    def effective(self, number):
        usable = self.masks[number] & self.hardware.online or self.hardware.online
        return (
            self.fires_on[number] if self.fires_on.get(number, 1 << 10) in usable else usable.first
        )

    def _files(self, number):
        return {
            "smp_affinity_list": self.masks[number],
            "effective_affinity_list": self.effective(number),
        }

    def folder(self):
        numbered = {str(number): lambda n=number: self._files(n) for number in self.masks}
        return numbered | {"default_smp_affinity": self.default.to_hex}


class Irqbalance:
    """Each ban replaces the one before."""

    def __init__(self, banned=EMPTY):
        self.cpus, self.irqs = banned, []

    def answer(self, command):
        match command[:500].split():
            case ["settings", "cpus", cpus]:
                self.cpus = EMPTY if cpus == "NULL" else IdSet.parse(cpus)
            case ["settings", "ban", "irqs", *numbers]:
                self.irqs = [int(number) for number in numbers if number != "NONE"]
            case ["setup"]:
                irqs = "".join(f"IRQ {number} LOAD 0 DIFF 0 CLASS 0 " for number in self.irqs)
                return f"SLEEP 10 {irqs}BANNED {self.cpus.to_hex()}"
        return ""
