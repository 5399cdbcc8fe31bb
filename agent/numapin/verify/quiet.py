"""What could reach its CPUs: interrupts, steered packets and the kernel's unbound work."""

import re
from collections.abc import Collection, Sequence

from numapin.host import irqs
from numapin.host.irqs import Irq
from numapin.host.tree import Tree
from numapin.model.idset import IdSet
from numapin.model.machine import Machine
from numapin.verify.check import SETTING, Check, Subject, some, unmeasured

# The kernel ties these to their CPUs, as it does the queues of any storage controller.
TIED_TO_CPU = r"nvme\d+q[1-9]\d*|virtio\d+-req\S*|timer|cascade|arch_timer|IPI"
STORAGE = 0x01


def storage_queues(machine: Machine, tree: Tree) -> set[int]:
    """A controller's first interrupt is for its commands, and one with a single queue can move."""
    controllers = (device for device in machine.devices if device.pci_class >> 16 == STORAGE)
    vectors = (irqs.of_device(device.pci_address, tree) for device in controllers)
    return {number for own in vectors if len(own) > 2 for number in own[1:]}


def is_unmovable(irq: Irq, managed: Collection[int]) -> bool:
    return irq.number in managed or bool(re.fullmatch(TIED_TO_CPU, irq.name))


def irq_label(irq: Irq) -> str:
    return f"IRQ {irq.number}" + f" ({irq.name})" * bool(irq.name)


def steered_onto(cpus: IdSet, own_links: Collection[str], tree: Tree) -> list[str]:
    """The receive queues that RPS has send their packets to these CPUs."""
    return [
        f"RPS of {irqs.link_of_queue(file)} {file.split('/')[-2]} uses {(mask & cpus).named('CPU')}"
        for file, mask in irqs.queue_masks(tree).items()
        if file.endswith("rps_cpus") and mask & cpus and irqs.link_of_queue(file) not in own_links
    ]


def interrupts(
    subject: Subject, machine: Machine, active: Sequence[Irq], managed: Collection[int], tree: Tree
) -> Check:
    if not active:
        return unmeasured("irqs", "/proc/irq cannot be read", "run as root")
    homes = {
        n: machine.home_of(d)
        for d in subject.owned(machine)
        for n in irqs.of_device(d.pci_address, tree)
    }
    faults, unmovable, numbers = [], [], []
    for irq in active:
        # An interrupt changes CPU when it next fires, so one whose mask has moved is on its way.
        cpus = irq.effective & irq.allowed or irq.allowed
        fault = None
        if irq.number in homes:
            if (home := homes[irq.number]) is not None and not cpus & machine.node(home).cpus:
                fault = f"its own {irq_label(irq)} is on {cpus.named('CPU')}, off node {home}"
        elif subject.exclusive and irq.effective & irq.allowed & subject.cpus:
            if is_unmovable(irq, managed):
                unmovable.append(irq_label(irq))
            else:
                fault = f"{irq_label(irq)} fires on {(cpus & subject.cpus).named('CPU')}"
        if fault:
            faults.append(fault)
            numbers.append(irq.number)
    if subject.exclusive:
        own_links = [name for device in subject.owned(machine) for name in device.netdevs]
        faults += steered_onto(subject.cpus, own_links, tree)
    fine = ["no stray IRQ on its CPUs"] * subject.exclusive + [
        "its devices' IRQs are on their node"
    ] * bool(homes)
    return Check.judged(
        "irqs",
        SETTING,
        faults,
        some(faults) or "; ".join(fine) or "its devices have none",
        "set /proc/irq/N/smp_affinity_list or rps_cpus, or run numapin serve, which steers them",
        [f"unmovable: {some(unmovable)}"] if unmovable else [],
        stray=numbers,
    )


def workqueues(cpus: IdSet, tree: Tree) -> Check:
    mask = tree.read(f"{irqs.WORKQUEUES}/cpumask")
    if not mask:
        return unmeasured("workqueues", "the kernel shows no workqueue mask")
    allowed = IdSet.parse_hex(mask)
    return Check.judged(
        "workqueues",
        SETTING,
        allowed & cpus,
        f"unbound kernel work may run on {(allowed & cpus or allowed).named('CPU')}"
        + " only" * (not allowed & cpus),
        f"take those CPUs out of /{irqs.WORKQUEUES}/cpumask",
        cpus=str(allowed),
    )
