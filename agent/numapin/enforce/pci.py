"""Makes VFs, and binds PCI devices to drivers."""

from numapin.host.seam import Host
from numapin.host.sysfs import PCI
from numapin.host.tree import Tree, link
from numapin.model.config import Config
from numapin.model.errors import HostCannot
from numapin.model.machine import Device, Machine


def await_udev(host: Host) -> None:
    """It loads drivers, and renames their interfaces."""
    host.run("udevadm", "settle", "--timeout=30")


def vfs_to_create(tree: Tree, machine: Machine, config: Config) -> dict[Device, int]:
    """Only on a PF that has none: any other change of the count destroys the VFs in use."""
    counts: dict[Device, int] = {}
    for pool in (pool for pool in config.pools if pool.create_vfs):
        for pf in filter(None, (machine.find_device(name) for name, _ in pool.vf_ranges)):
            if tree.read(f"{PCI}/{pf.pci_address}/sriov_numvfs") == "0":
                counts.setdefault(pf, min(pool.create_vfs, pf.total_vfs))
    return counts


def create_vfs(host: Host, counts: dict[Device, int]) -> None:
    for pf, count in counts.items():
        host.write(f"{PCI}/{pf.pci_address}/sriov_numvfs", count)
    await_udev(host)


def driver_of(tree: Tree, pci_address: str) -> str | None:
    return link(tree, f"{PCI}/{pci_address}/driver")


def override_of(tree: Tree, pci_address: str) -> str:
    return (tree.read(f"{PCI}/{pci_address}/driver_override") or "").replace("(null)", "")


def bind(host: Host, pci_address: str, driver: str | None, override: str, anew: bool) -> None:
    tree, at = host.tree, f"{PCI}/{pci_address}"
    if driver and not tree.names(f"sys/bus/pci/drivers/{driver}"):
        host.run("modprobe", driver)
    host.write(f"{at}/driver_override", override)
    if anew or driver_of(tree, pci_address) != driver:
        if driver_of(tree, pci_address):
            host.write(f"{at}/driver/unbind", pci_address)
        if driver:
            host.write("sys/bus/pci/drivers_probe", pci_address)
            await_udev(host)
    if driver_of(tree, pci_address) != driver:
        raise HostCannot(
            f"{pci_address} did not bind to {driver}",
            "vfio-pci needs its module and an IOMMU (intel_iommu=on); see dmesg",
        )
