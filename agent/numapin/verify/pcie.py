"""What an audit finds in the PCIe tree: far pairs, slow links and redirected peer traffic."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress

from numapin.host.sysfs import PCI
from numapin.host.tree import Folder, Tree
from numapin.model.machine import Device, Machine
from numapin.model.pcie import MEANINGS, Distance, distance
from numapin.verify.check import Finding

CONSOLES = (0x1A03, 0x102B)  # the vendors of servers' own little display chips
NVME = 0x0108
EXTENDED_SPACE, ACS, REDIRECTS = 0x100, 0x0D, 0b1100  # of requests, and of completions


def _far_pairs(gpus: list[Device], nics: list[Device]) -> Iterator[Finding]:
    for gpu in gpus:
        far, _, nic = min((distance(gpu, nic), nic.pci_address, nic) for nic in nics)
        if far > Distance.PXB:
            text = f"its closest NIC, {nic.name}, is {far.name}: {MEANINGS[far]}"
            remedy = "for GPUDirect RDMA, put a NIC under its PCIe switch"
            yield Finding(
                "warning" if far == Distance.SYS else "note", gpu.name, "pcie", text, remedy
            )


def _link(device: Device, tree: Tree) -> Iterator[Finding]:
    def figure(file: str) -> float:
        found = re.match(r"\d{1,3}(\.\d)?", tree.read(f"{PCI}/{device.pci_address}/{file}") or "")
        return float(found[0]) if found else 0

    for what, unit in (("width", " lanes"), ("speed", " GT/s")):
        now, rated = figure(f"current_link_{what}"), figure(f"max_link_{what}")
        if 0 < now < rated < 255:
            text = f"its link has {now:g}{unit}, and is rated for {rated:g}"
            if what == "speed" and device.is_accelerator:
                yield Finding(
                    "note",
                    device.name,
                    "link",
                    text,
                    "look again under load: an idle GPU slows its link",
                )
            else:
                yield Finding(
                    "warning",
                    device.name,
                    "link",
                    text,
                    "move it to a better slot, or seat it again",
                )


def redirects(config: bytes) -> bool:
    """Whether a bridge's configuration space sends its peers' traffic up to the root port."""
    at = EXTENDED_SPACE
    for _ in range(len(config)):  # its list of capabilities might be a loop
        if not EXTENDED_SPACE <= at <= len(config) - 8:
            break
        header, _, control = struct.unpack_from("<IHH", config, at)
        if header & 0xFFFF == ACS:
            return bool(control & REDIRECTS)
        at = header >> 20 & 0xFFC
    return False


def _redirecting(gpus: list[Device], tree: Tree) -> Iterator[Finding]:
    """Only root can read that far, and a snapshot does not hold it."""
    for bridge in dict.fromkeys(port for gpu in gpus for port in gpu.pcie_path[2:]):
        with suppress(OSError):
            if isinstance(tree, Folder) and redirects(tree.read_bytes(f"{PCI}/{bridge}/config")):
                text = "ACS sends traffic between the devices of this switch up to the root port"
                remedy = (
                    f"unless VMs need them kept apart, boot with pci=disable_acs_redir={bridge}"
                )
                yield Finding("warning", bridge, "acs", text, remedy)


def findings(machine: Machine, tree: Tree) -> Iterator[Finding]:
    own = [device for device in machine.devices if not device.pf]
    gpus = [d for d in own if d.is_accelerator and d.pcie_path and d.vendor not in CONSOLES]
    nics = [device for device in own if device.is_nic]
    if known := [nic for nic in nics if nic.pcie_root]:
        yield from _far_pairs(gpus, known)
    for device in (*gpus, *nics, *(one for one in own if one.pci_class >> 8 == NVME)):
        yield from _link(device, tree)
    yield from _redirecting(gpus, tree)
