"""Which CPU of a new grant takes the place of which CPU of the old one."""

from numapin.model.idset import IdSet
from numapin.model.machine import Machine


def _by_core(machine: Machine, cpus: IdSet) -> list[int]:
    """So that two threads of one core go to two threads of one core."""
    online = [cpu for core in machine.cores for cpu in core.cpus & cpus]
    return [*online, *(cpus - machine.cpus)]


def successors(machine: Machine, old: IdSet, new: IdSet) -> dict[int, int]:
    """A CPU that is kept stands for itself. In a smaller grant, some have no successor."""
    pairs = zip(_by_core(machine, old - new), _by_core(machine, new - old), strict=False)
    return {cpu: cpu for cpu in old & new} | dict(pairs)
