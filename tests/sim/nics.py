"""Two SR-IOV NICs: their files in sysfs, their drivers, and what netlink does to them."""

import errno
from dataclasses import dataclass, field

from numapin.host.seam import Link, VfState
from numapin.host.sysfs import PCI
from numapin.model.errors import HostCannot
from tests.sim.files import Symlink, refuse

PFS = {"enp65s0": (0x41, 0), "enp129s0": (0x81, 1)}  # the bus and the node of each
TOTAL_VFS, OFFSET, STRIDE = 7, 128, 2
NO_MAC = "00:00:00:00:00:00"
DRIVERS = ("igb", "igbvf", "vfio-pci")


@dataclass
class Interface:
    name: str
    up: bool = False
    addresses: list = field(default_factory=list)
    namespace: object = None  # the process that has it
    queues: dict = field(default_factory=dict)  # their masks, by file
    stacked: str = ""  # what another namespace has on it


@dataclass
class Function:
    address: str
    node: int
    number: int  # of its interface, its interrupt and its IOMMU group
    name: str
    driver: str | None = None
    override: str = ""
    interface: Interface | None = None
    pf: str | None = None
    vfs: list = field(default_factory=list)
    mac: str = NO_MAC  # these two as its PF has set them
    vlan: int = 0
    more_files: dict = field(default_factory=dict)


class Nics:
    def __init__(self, interrupts, processes, step):
        self._interrupts, self._processes, self._step = interrupts, processes, step
        self.functions = {}
        for name, (bus, node) in PFS.items():
            pf = Function(f"0000:{bus:02x}:00.0", node, 100 + 10 * node, name)
            self.functions[pf.address] = pf
            self.probe(pf.address)
            self.set_vf_count(pf.address, 4)

    def named(self, name):
        return next(one for one in self.functions.values() if one.name == name)

    def set_vf_count(self, address, count):
        pf = self.functions[address]
        if count > TOTAL_VFS:
            refuse(errno.ERANGE)
        if count == len(pf.vfs):
            return
        if count and pf.vfs:
            refuse(errno.EBUSY)
        for vf in pf.vfs:
            self.unbind(vf.address)
            del self.functions[vf.address]
        pf.vfs = []
        for index in range(count):
            routing = OFFSET + STRIDE * index
            at = f"{address[:8]}{routing >> 3:02x}.{routing & 7}"
            vf = Function(at, pf.node, pf.number + 1 + index, f"{pf.name}v{index}", pf=address)
            self.functions[at] = vf
            pf.vfs.append(vf)
            self.probe(at)

    def unbind(self, address):
        function = self.functions[address]
        function.driver = function.interface = None
        self._interrupts.masks.pop(function.number, None)
        self._interrupts.fires_on.pop(function.number, None)

    def probe(self, address):
        function = self.functions[address]
        driver = function.override or ("igbvf" if function.pf else "igb")
        if function.driver is None and driver in DRIVERS:
            function.driver = driver
            if driver != "vfio-pci":
                function.interface = Interface(function.name)
                self._interrupts.masks[function.number] = self._interrupts.default

    def write(self, address, file, text):
        function = self.functions.get(address) or refuse(errno.ENOENT)
        if file == "sriov_numvfs":
            self.set_vf_count(address, int(text))
        elif file == "driver_override":
            function.override = text
        elif file == "driver/unbind" and function.driver:
            self.unbind(address)
        else:
            refuse(errno.ENOENT)

    def bring_back(self, process):
        """The end of a namespace brings its interfaces back, down and without addresses."""
        for function in self.functions.values():
            if function.interface and function.interface.namespace is process:
                function.interface = Interface(function.name)

    def _files(self, function):
        files = {
            "numa_node": function.node,
            "class": "0x020000",
            "vendor": "0x8086",
            "device": "0x10ca" if function.pf else "0x10c9",
            "driver_override": function.override or "(null)",
            "iommu_group": Symlink(f"sys/kernel/iommu_groups/{function.number}"),
        }
        if function.driver:
            files["driver"] = Symlink(f"sys/bus/pci/drivers/{function.driver}")
        if interface := function.interface:
            files["net"] = {} if interface.namespace else {interface.name: {}}
            files["msi_irqs"] = {str(function.number): "msix"}
        files |= function.more_files
        if function.pf:
            return files | {"physfn": Symlink(f"{PCI}/{function.pf}")}
        files |= {f"virtfn{n}": Symlink(f"{PCI}/{vf.address}") for n, vf in enumerate(function.vfs)}
        sriov = {"totalvfs": TOTAL_VFS, "numvfs": len(function.vfs), "offset": OFFSET}
        sriov |= {"stride": STRIDE, "vf_device": "10ca"}
        return files | {f"sriov_{name}": value for name, value in sriov.items()}

    def folder(self):
        return {address: lambda f=one: self._files(f) for address, one in self.functions.items()}

    def _own_interfaces(self):
        return [
            (f, f.interface)
            for f in self.functions.values()
            if f.interface and not f.interface.namespace
        ]

    def links_folder(self):
        def queues(interface):
            masks = ([*file.split("/"), mask.to_hex()] for file, mask in interface.queues.items())
            return {"queues": {queue: {name: mask} for queue, name, mask in masks}}

        return {own.name: queues(own) for _, own in self._own_interfaces() if own.queues}

    # The seam's Network.

    def stacked_elsewhere(self):
        return {f.number: own.stacked for f, own in self._own_interfaces() if own.stacked}

    def _of(self, link):
        for function in self.functions.values():
            if function.number == link.ifindex and function.interface:
                return function
        raise HostCannot("netlink failed: (19, 'No such device')")

    def links(self):
        return {
            own.name: Link(
                f.number, own.up, "up" if own.up else "down", f.mac, False, tuple(own.addresses)
            )
            for f in self.functions.values()
            if (own := f.interface) and not own.namespace
        }

    def vfs(self, pf):
        return {index: VfState(vf.mac, vf.vlan) for index, vf in enumerate(self._of(pf).vfs)}

    def set_vf(self, pf, index, mac, vlan):
        self._step(f"set VF {index}")
        vf = self._of(pf).vfs[index]
        vf.mac, vf.vlan = vf.mac if mac is None else mac, vf.vlan if vlan is None else vlan

    def set_up(self, link, up):
        self._step("set a link's state")
        self._of(link).interface.up = up

    def remove_address(self, link, address):
        self._step(f"remove {address}")
        self._of(link).interface.addresses.remove(address)

    def move_to_namespace(self, link, pid):
        self._step("move a link")
        function, process = self._of(link), self._processes[pid]
        function.interface = Interface(function.name, namespace=process)
        process.sysfs = {
            "bus": {"pci": {"devices": {function.address: {"net": {function.name: {}}}}}}
        }
