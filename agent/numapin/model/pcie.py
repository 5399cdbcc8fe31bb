"""How far apart two devices are in the PCIe tree, in the words of nvidia-smi topo -m."""

from collections.abc import Hashable, Sequence
from enum import IntEnum
from itertools import combinations, permutations

from numapin.model.machine import Device


class Distance(IntEnum):
    PIX = 0
    PXB = 1
    PHB = 2
    NODE = 3
    SYS = 4


MEANINGS = {
    Distance.PIX: "under one switch",
    Distance.PXB: "under one root port, through several switches",
    Distance.PHB: "through a host bridge",
    Distance.NODE: "between host bridges of one node",
    Distance.SYS: "between nodes",
}
LIMITS = {"switch": Distance.PXB, "root": Distance.PHB}  # of a request's `closeness`


def places(device: Device) -> tuple[Hashable, ...]:
    """For each distance below SYS: what all devices within that distance of it have in common.

    A switch shows as two bridges, so those on one switch differ only in their last.
    """
    root, path = device.pcie_root or device.pci_address, device.pcie_path
    port = path[0] if path else device.pf or device.pci_address
    return (path[-2] if len(path) > 1 else port), port, root, device.node


def distance(one: Device, other: Device) -> Distance:
    shared = (
        level
        for level, a, b in zip(Distance, places(one), places(other), strict=False)
        if a == b and a is not None
    )
    return next(shared, Distance.SYS)


def spread(kinds: Sequence[Sequence[Device]]) -> Distance:
    """How far any device is from its closest of another kind. With one kind, from any other."""
    if len(kinds) == 1:
        return max((distance(*pair) for pair in combinations(kinds[0], 2)), default=Distance.PIX)
    return max(
        (
            min(distance(one, other) for other in theirs)
            for ours, theirs in permutations(kinds, 2)
            for one in ours
        ),
        default=Distance.PIX,
    )
