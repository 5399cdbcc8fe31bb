"""The PCIe tree above the GPUs and NICs, and how far each is from the others."""

from collections.abc import Iterator, Sequence

from numapin.model.machine import Device, Machine
from numapin.model.pcie import MEANINGS, distance
from numapin.reports.layout import WIDTH, wrapped

COLUMN = 5


def _labels(machine: Machine) -> dict[Device, str]:
    """Nothing where there is no GPU, or no tree."""
    own = [device for device in machine.devices if device.pcie_path and not device.pf]
    gpus = [device for device in own if device.is_accelerator]
    nics = [device for device in own if device.is_nic and gpus]
    return {
        d: f"{kind}{n}" for kind, all_ in (("GPU", gpus), ("NIC", nics)) for n, d in enumerate(all_)
    }


def _branches(device: Device) -> tuple[str, ...]:
    """A switch shows as two bridges, of which the upper one stands for it."""
    port, *below = device.pcie_path
    node = "no known node" if device.node is None else f"node {device.node}"
    return (
        f"{device.pcie_root} of {node}",
        f"port {port}",
        *(f"switch {one}" for one in below[:-1:2]),
    )


def tree(machine: Machine) -> Iterator[str]:
    drawn: Sequence[str] = ()
    for device, label in sorted(_labels(machine).items(), key=lambda pair: _branches(pair[0])):
        branches = _branches(device)
        for depth, branch in enumerate(branches):
            if branches[: depth + 1] != drawn[: depth + 1]:
                yield "  " * depth + branch
        yield "  " * len(branches) + "  ".join((label, device.pci_address, *device.netdevs[:1]))
        drawn = branches


def matrix(machine: Machine) -> Iterator[str]:
    """In as many blocks as it takes to fit."""
    labels, across, used = _labels(machine), (WIDTH - 6) // (COLUMN + 1), set()
    gpus = [device for device in labels if device.is_accelerator]
    for start in range(0, len(labels) if len(labels) > 1 else 0, across):
        columns = list(labels)[start : start + across]
        yield " ".join(label.ljust(COLUMN) for label in ("", *(labels[one] for one in columns)))
        for gpu in gpus:
            used |= {distance(gpu, other) for other in columns if other != gpu}
            cells = ("X" if other == gpu else distance(gpu, other).name for other in columns)
            yield " ".join(cell.ljust(COLUMN) for cell in (labels[gpu], *cells))
    if used:
        yield from wrapped("", "; ".join(f"{far.name}: {MEANINGS[far]}" for far in sorted(used)))
