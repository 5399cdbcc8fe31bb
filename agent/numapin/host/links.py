"""The network interfaces of PCI devices."""

from collections.abc import Mapping
from contextlib import suppress

from numapin.host.seam import Host, Link
from numapin.host.sysfs import netdevs_of
from numapin.host.tree import Tree
from numapin.model.errors import HostCannot
from numapin.model.machine import LinkState, Machine


def link_of(tree: Tree, links: Mapping[str, Link], pci_address: str | None) -> Link | None:
    names = netdevs_of(tree, pci_address) if pci_address else ()
    return next((links[name] for name in names if name in links), None)


def link_states(host: Host, machine: Machine) -> dict[str, LinkState]:
    """By PCI address. Empty where netlink is not to be had, as in some sandboxes."""
    states: dict[str, LinkState] = {}
    nics = [device for device in machine.devices if device.netdevs]
    with suppress(HostCannot):
        links = host.network.links() if nics else {}
        own = {device: links[device.name] for device in nics if device.name in links}
        for device, link in own.items():
            states[device.pci_address] = LinkState(link.state, link.mac)
        for device, link in own.items():
            vfs = machine.vfs_of(device)
            listed = host.network.vfs(link) if vfs else {}
            for vf in (vf for vf in vfs if vf.vf_index in listed):
                mac, vlan = listed[vf.vf_index or 0]
                state = states.get(vf.pci_address, LinkState(mac=mac))
                states[vf.pci_address] = state._replace(vlan=vlan)
    return states
