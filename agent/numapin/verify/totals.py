"""The kernel's own counts, which owe nothing to the probes and are held against theirs."""

import os
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numapin.host import cgroups, memory_use
from numapin.host.sysfs import netdevs_of
from numapin.host.tree import LIVE, Folder
from numapin.model.machine import Machine
from numapin.model.request import NOTHING
from numapin.verify.check import Subject

DIRECTIONS = {"sent": "tx_packets", "received": "rx_packets"}
VECTORS = ("LOC", "RES", "CAL", "IWI")


class HostTotals(NamedTuple):
    seconds: float
    idle: Mapping[int, float]  # each CPU's seconds
    interrupts: Mapping[tuple[int, int], int]  # by number and CPU
    packets: Mapping[tuple[str, str], int]  # by PCI address and direction
    migrated_pages: int
    vectors: Mapping[int, int] = NOTHING  # by CPU: x86's timer interrupts and IPIs

    def since(self, before: "HostTotals") -> "HostTotals":
        fired = {key: n - before.interrupts.get(key, 0) for key, n in self.interrupts.items()}
        return HostTotals(
            self.seconds - before.seconds,
            {cpu: idle - before.idle[cpu] for cpu, idle in self.idle.items() if cpu in before.idle},
            {key: count for key, count in fired.items() if count > 0},
            {k: n - before.packets[k] for k, n in self.packets.items() if k in before.packets},
            self.migrated_pages - before.migrated_pages,
            {cpu: count - before.vectors.get(cpu, 0) for cpu, count in self.vectors.items()},
        )

    def busy(self, cpu: int) -> float:
        return max(self.seconds - self.idle.get(cpu, 0), 0)


class OwnTotals(NamedTuple):
    """A workload's, in bytes."""

    resident: Mapping[int, int]  # by process, or under 0 for its whole cgroup
    read: int  # by read() and its like, less what came from a disk

    def growth(self, before: "OwnTotals") -> int:
        return sum(size - before.resident.get(key, size) for key, size in self.resident.items())


def _interrupts() -> dict[tuple[str, int], int]:
    heading, *lines = (LIVE.read("proc/interrupts") or "").split("\n")
    cpus = [int(word[3:]) for word in heading.split()]
    return {
        (label[:-1], cpu): int(count)
        for label, *counts in map(str.split, lines)
        if label[:-1].isdecimal() or label[:-1] in VECTORS
        for cpu, count in zip(cpus, counts, strict=False)
        if count != "0"
    }


def _packets(machine: Machine, pids: Sequence[int]) -> dict[tuple[str, str], int]:
    """An interface of another namespace shows in the sysfs of the processes there."""
    by_namespace = {LIVE.target(f"proc/{pid}/ns/net"): pid for pid in pids}
    by_namespace.pop(LIVE.target("proc/self/ns/net"), None)
    counts = {}
    for tree in (LIVE, *(Folder(f"/proc/{pid}/root") for pid in by_namespace.values())):
        for address in (device.pci_address for device in machine.devices if device.is_nic):
            folders = [f"sys/class/net/{name}/statistics" for name in netdevs_of(tree, address)]
            for direction, file in DIRECTIONS.items() if folders else ():
                texts = (tree.read(f"{folder}/{file}") or "" for folder in folders)
                counts[address, direction] = sum(int(text) for text in texts if text.isdecimal())
    return counts


def of_host(machine: Machine, pids: Sequence[int]) -> HostTotals:
    migrated = re.search(r"pgmigrate_success (\d+)", LIVE.read("proc/vmstat") or "")
    fired, packets, vectors = _interrupts(), _packets(machine, pids), Counter[int]()
    interrupts = {(int(label), cpu): n for (label, cpu), n in fired.items() if label.isdecimal()}
    for (label, cpu), count in fired.items():
        vectors[cpu] += count * (label in VECTORS)
    times = re.findall(r"(?m)^cpu(\d+) \d+ \d+ \d+ (\d+) (\d+)", LIVE.read("proc/stat") or "")
    ticks = os.sysconf("SC_CLK_TCK")
    idle = {int(cpu): (int(free) + int(waiting)) / ticks for cpu, free, waiting in times}
    return HostTotals(
        time.monotonic(), idle, interrupts, packets, int(migrated[1] if migrated else 0), vectors
    )


def of_workload(subject: Subject) -> OwnTotals:
    pids, read = subject.pids(LIVE), 0
    for pid in pids:
        counts = dict(re.findall(r"(\w+): (\d+)", LIVE.read(f"proc/{pid}/io") or ""))
        read += int(counts.get("rchar", 0)) - int(counts.get("read_bytes", 0))
    if charged := {} if subject.only else cgroups.keyed(subject.cgroup, "memory.stat", LIVE):
        return OwnTotals({0: charged.get("anon", 0) + charged.get("file", 0)}, read)
    return OwnTotals({pid: memory_use.anonymous_bytes(LIVE, pid) for pid in pids}, read)
