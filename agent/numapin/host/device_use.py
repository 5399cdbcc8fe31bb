"""Who uses a PCI device. One with no interface is not thereby free, and neither is an idle one."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from numapin.host import procfs
from numapin.host.seam import Host, Link
from numapin.host.sysfs import PCI
from numapin.host.tree import Tree
from numapin.model.machine import Device
from numapin.model.placement import Holding

WITHOUT_NETDEV = ("vfio-pci", "uio_pci_generic", "igb_uio", "pci-stub")
DEVICE_FILES = ("/dev/vfio/", "/dev/uio", "/dev/infiniband/uverbs")
EVERY_PROTOCOL = "0003"  # ETH_P_ALL


def open_files(tree: Tree, pids: Iterable[int]) -> dict[str, int]:
    """What these processes hold open, each with one of its holders."""
    return {
        target.replace("/noiommu-", "/"): pid
        for pid in pids
        for number in tree.names(f"proc/{pid}/fd")
        if (target := tree.target(f"proc/{pid}/fd/{number}"))
    }


def files_of(tree: Tree, device: Device) -> list[str]:
    """Through which a program drives it. With RDMA, the device keeps its driver and interface."""
    at = f"{PCI}/{device.pci_address}"
    files = [f"/dev/infiniband/{name}" for name in tree.names(f"{at}/infiniband_verbs")]
    if device.driver in WITHOUT_NETDEV:
        files.append(f"/dev/vfio/{device.iommu_group}")
        files += [f"/dev/vfio/devices/{name}" for name in tree.names(f"{at}/vfio-dev")]
        files += [f"/dev/{name}" for name in tree.names(f"{at}/uio")]
    return files


def driven_by(tree: Tree, devices: Iterable[Device], pids: Iterable[int]) -> list[Device]:
    opened = {file for file in open_files(tree, pids) if file.startswith(DEVICE_FILES)}
    if not opened:
        return []
    return [
        device
        for device in devices
        if not device.is_bridge
        and opened.intersection((*files_of(tree, device), f"/dev/vfio/{device.iommu_group}"))
    ]


class _Users:
    """Each source is slow to read, so it is read once, and only if some device calls for it."""

    def __init__(self, host: Host, own_pids: Collection[int]) -> None:
        self.host, self.tree, self.own_pids = host, host.tree, own_pids

    @cached_property
    def links(self) -> Mapping[str, Link]:
        return self.host.network.links()

    @cached_property
    def stacked_elsewhere(self) -> Mapping[int, str]:
        return self.host.network.stacked_elsewhere()

    @cached_property
    def opened(self) -> dict[str, int]:
        pids = {int(name) for name in self.tree.names("proc") if name.isdecimal()}
        return open_files(self.tree, pids.difference(self.own_pids))

    @cached_property
    def packet_sockets(self) -> list[list[str]]:
        rows = (line.split() for line in (self.tree.read("proc/net/packet") or "").splitlines())
        return [row for row in rows if len(row) > 8 and row[3] == EVERY_PROTOCOL]

    def holder_of(self, files: Iterable[str]) -> str | None:
        for pid in filter(None, (self.opened.get(file) for file in files)):
            stat = procfs.stat(pid, self.tree)
            return f"{stat.name if stat else 'a process'} (pid {pid})"
        return None

    def of_disk(self, device: Device) -> str | None:
        tree = self.tree
        for controller in tree.names(f"{PCI}/{device.pci_address}/nvme"):
            disks = [n for n in tree.names("sys/class/block") if n.startswith(f"{controller}n")]
            mounted = f"{tree.read('proc/1/mounts')}\n{tree.read('proc/swaps')}"
            if re.search(rf"(?m)^/dev/{re.escape(controller)}n", mounted):
                return "a mounted file system or swap"
            if any(tree.names(f"sys/class/block/{disk}/holders") for disk in disks):
                return "a RAID array or logical volume"
            if holder := self.holder_of(f"/dev/{disk}" for disk in disks):
                return holder
        return None

    def of_link(self, link: Link, preconfigured: bool) -> str | None:
        if link.enslaved:
            return "a bond, bridge or VLAN"
        if upper := self.stacked_elsewhere.get(link.ifindex):
            return f"{upper} of another network namespace"
        if preconfigured:
            return None
        if link.addresses:
            return "the host, which gave it an IP address"
        if link.has_xdp and not self.own_pids:
            return "an XDP program"
        bound = (row[8] for row in self.packet_sockets if row[4] == str(link.ifindex))
        reader = self.holder_of(f"socket:[{inode}]" for inode in bound)
        return reader and f"a packet socket of {reader}"

    def of(self, device: Device, preconfigured: bool) -> str | None:
        tree, at = self.tree, f"{PCI}/{device.pci_address}"
        if holder := self.holder_of(files_of(tree, device)):
            how = "a user-space driver" if device.driver in WITHOUT_NETDEV else "RDMA"
            return f"{how} in {holder}"
        if not device.is_nic:
            return self.of_disk(device)
        if not device.netdevs and "net" in tree.names(at):
            # A container's own sysfs shows the interfaces of its namespace.
            is_own = any(tree.names(f"proc/{pid}/root/{at}/net") for pid in self.own_pids)
            return None if is_own else "another network namespace"
        links = (self.links[name] for name in device.netdevs if name in self.links)
        return next(filter(None, (self.of_link(link, preconfigured) for link in links)), None)


def devices_in_use(
    host: Host,
    devices: Sequence[Device],
    preconfigured: Collection[str] = (),
    own_pids: Collection[int] = (),
) -> list[Holding]:
    """A `preconfigured` device may have an address, and any use by `own_pids` is none."""
    users, held = _Users(host, own_pids), dict[str, list[str]]()
    for device in devices:
        if user := users.of(device, device.pci_address in preconfigured):
            held.setdefault(user, []).append(device.pci_address)
    return [Holding(user, devices=tuple(own), ours=False) for user, own in held.items()]
