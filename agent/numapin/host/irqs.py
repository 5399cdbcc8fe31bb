"""Reads interrupts and where they may fire."""

from typing import NamedTuple

from numapin.host.tree import Tree
from numapin.model.idset import IdSet

NET = "sys/class/net"
WORKQUEUES = "sys/devices/virtual/workqueue"


class Irq(NamedTuple):
    number: int
    name: str
    allowed: IdSet
    effective: IdSet


def default_mask(path: str, tree: Tree) -> IdSet:
    """Since Linux 6.8 the workqueues' cpumask reads back less any isolated partitions."""
    return IdSet.parse_hex(tree.read(f"{path}_requested") or tree.read(path) or "0")


def affinity_of(number: int, tree: Tree) -> IdSet | None:
    if (listed := tree.read(f"proc/irq/{number}/smp_affinity_list")) is not None:
        return IdSet.parse(listed)
    mask = tree.read(f"proc/irq/{number}/smp_affinity")
    return IdSet.parse_hex(mask) if mask else None


def effective(number: int, tree: Tree) -> IdSet:
    """Empty for one that is not in use."""
    return IdSet.parse(tree.read(f"proc/irq/{number}/effective_affinity_list") or "")


def read_irq(number: int, tree: Tree) -> Irq | None:
    """None for one that no driver has asked for."""
    allowed = affinity_of(number, tree)
    name = tree.read(f"sys/kernel/irq/{number}/actions")
    if allowed is None or name == "":
        return None
    return Irq(number, name or "", allowed, effective(number, tree) or allowed)


def numbers(tree: Tree) -> list[int]:
    return sorted(int(name) for name in tree.names("proc/irq") if name.isdecimal())


def read_irqs(tree: Tree) -> list[Irq]:
    return [irq for number in numbers(tree) if (irq := read_irq(number, tree))]


def of_device(pci_address: str, tree: Tree) -> list[int]:
    names = tree.names(f"sys/bus/pci/devices/{pci_address}/msi_irqs")
    return sorted(int(name) for name in names if name.isdecimal())


def queue_masks(tree: Tree) -> dict[str, IdSet]:
    """By file: the RPS and XPS masks that are set, in the host's own network namespace."""
    files = (
        f"{NET}/{link}/queues/{queue}/{'rps' if queue.startswith('rx') else 'xps'}_cpus"
        for link in tree.names(NET)
        for queue in tree.names(f"{NET}/{link}/queues")
    )
    return {file: mask for file in files if (mask := IdSet.parse_hex(tree.read(file) or "0"))}


def link_of_queue(file: str) -> str:
    return file.split("/")[-4]
