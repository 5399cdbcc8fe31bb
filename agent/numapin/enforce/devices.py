"""Creates VFs, sets up a granted device as its pool asks, and puts it back."""

import hashlib
import subprocess
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from numapin.enforce import files
from numapin.host.netlink import Link, read_links, read_vfs, route_socket
from numapin.host.sysfs import PCI, netdevs_of
from numapin.host.tree import LIVE, link
from numapin.model.config import Config, Pool
from numapin.model.errors import BadInput, HostCannot
from numapin.model.machine import Machine
from numapin.model.placement import DeviceGrant, Placement


def create_vfs(machine: Machine, config: Config) -> bool:
    """Only on a PF that has none: any other change of the count destroys the VFs in use."""
    created = False
    for pool in config.pools:
        for pf in filter(None, map(machine.find_device, pool.pfs if pool.create_vfs else ())):
            count = f"{PCI}/{pf.pci_address}/sriov_numvfs"
            if LIVE.read(count) == "0":
                files.write(f"/{count}", min(pool.create_vfs, pf.total_vfs))
                created = True
    if created:
        await_udev()  # it is still renaming their interfaces
    return created


def await_udev() -> None:
    _run("udevadm", "settle", "--timeout=30")


def _run(*command: str) -> None:
    with suppress(OSError):
        subprocess.run(command, check=False, capture_output=True)


def _mac(pool: Pool, grant: DeviceGrant, workload: str, nth: int) -> str:
    if pool.macs == ("stable",):
        seed = f"{LIVE.read('etc/machine-id')} {workload} {nth}".encode()
        return "02:" + hashlib.sha256(seed).digest()[:5].hex(":")
    if (grant.vf_index or 0) >= len(pool.macs):
        raise BadInput(f"pool {pool.name} lists no MAC for VF {grant.vf_index}", "add one to mac")
    return pool.macs[grant.vf_index or 0]


def wanted(placement: Placement, config: Config) -> dict[str, dict[str, Any]]:
    """For each granted device, the changes that its pool asks for."""
    pools, changes = {pool.name: pool for pool in config.pools}, {}
    for nth, grant in enumerate(placement.devices):
        pool = pools.get(grant.pool, Pool(""))
        change: dict[str, Any] = {"driver": pool.bind} if pool.bind else {}
        if grant.pf and pool.macs:
            change["mac"] = _mac(pool, grant, placement.name, nth)
        if grant.pf and pool.vlan is not None:
            change["vlan"] = pool.vlan
        changes[grant.pci_address] = change
    return changes


def _link(links: Mapping[str, Link], pci_address: str | None) -> Link | None:
    names = netdevs_of(LIVE, pci_address) if pci_address else ()
    return next((links[name] for name in names if name in links), None)


def _pf_link(links: Mapping[str, Link], grant: DeviceGrant) -> Link:
    if interface := _link(links, grant.pf):
        return interface
    raise HostCannot(f"PF {grant.pf} has no interface to set its VF through", "bind its driver")


def previous(placement: Placement, changes: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    undo = {}
    with route_socket() as route:
        links = read_links(route)
        for grant in placement.devices:
            at, change = f"{PCI}/{grant.pci_address}", changes[grant.pci_address]
            before: dict[str, Any] = {}
            if interface := _link(links, grant.pci_address):
                before = {"up": interface.up, "addresses": list(interface.addresses)}
            if "driver" in change:
                before["driver"] = link(LIVE, f"{at}/driver")
                before["override"] = (LIVE.read(f"{at}/driver_override") or "").replace(
                    "(null)", ""
                )
            if change.keys() & {"mac", "vlan"}:
                state = read_vfs(route, _pf_link(links, grant)).get(grant.vf_index or 0)
                if state is None:
                    raise HostCannot(f"the PF does not list VF {grant.vf_index}", "bring the PF up")
                before |= {key: getattr(state, key) for key in ("mac", "vlan") if key in change}
            undo[grant.pci_address] = before
    return undo


def _bind(pci_address: str, driver: str | None, override: str, anew: bool) -> None:
    at = f"{PCI}/{pci_address}"
    if driver and not LIVE.names(f"sys/bus/pci/drivers/{driver}"):
        _run("modprobe", driver)
    files.write(f"/{at}/driver_override", override)
    if anew or link(LIVE, f"{at}/driver") != driver:
        if link(LIVE, f"{at}/driver"):
            files.write(f"/{at}/driver/unbind", pci_address)
        if driver:
            files.write("/sys/bus/pci/drivers_probe", pci_address)
    if link(LIVE, f"{at}/driver") != driver:
        raise HostCannot(
            f"{pci_address} did not bind to {driver}",
            "vfio-pci needs its module and an IOMMU (intel_iommu=on); see dmesg",
        )


def _set_vf(
    route: Any, links: Mapping[str, Link], grant: DeviceGrant, state: Mapping[str, Any]
) -> None:
    if values := {key: state[key] for key in ("mac", "vlan") if key in state}:
        pf = _pf_link(links, grant)
        route.link("set", index=pf.ifindex, vf={"vf": grant.vf_index, **values})
        now = read_vfs(route, pf)[grant.vf_index or 0]
        if any(getattr(now, key) != value for key, value in values.items()):
            raise HostCannot(f"VF {grant.pci_address} did not take {values}", "see dmesg")


def apply(placement: Placement, changes: Mapping[str, Mapping[str, Any]]) -> None:
    for grant in placement.devices:
        change = changes[grant.pci_address]
        if change.keys() & {"mac", "vlan"}:
            with route_socket() as route:
                _set_vf(route, read_links(route), grant, change)
        driver = link(LIVE, f"{PCI}/{grant.pci_address}/driver")
        if "driver" in change:
            _bind(grant.pci_address, change["driver"], change["driver"], anew=False)
        elif "mac" in change and driver:  # a VF's driver reads its address only as it binds
            _bind(grant.pci_address, driver, "", anew=True)
            await_udev()


def move_into_namespace(placement: Placement, pid: int) -> None:
    """The kernel brings a physical interface back when its namespace ends."""
    with route_socket() as route:
        links = read_links(route)
        for grant in placement.devices:
            if interface := _link(links, grant.pci_address):
                route.link("set", index=interface.ifindex, net_ns_pid=pid)


def await_interfaces(saved: Mapping[str, Any]) -> None:
    """A namespace ends a little after its container does."""
    away = [
        address for address, before in saved.items() if "up" in before and "driver" not in before
    ]
    files.wait_until(lambda: all(netdevs_of(LIVE, address) for address in away), 10)


def undo(placement: Placement, saved: Mapping[str, Any], in_use: set[str]) -> list[str]:
    """Returns warnings. A device that something still uses is left exactly as it is."""
    warnings = []
    for grant in placement.devices:
        address, before = grant.pci_address, saved.get(grant.pci_address)
        if not before or not LIVE.names(f"{PCI}/{address}"):
            continue
        if address in in_use:
            warnings.append(f"{address} is still in use, so it was left as it is")
            continue
        try:
            _put_back(grant, before)
        except HostCannot as error:
            warnings.append(f"{address} was not put back: {error.message}")
    return warnings


def _put_back(grant: DeviceGrant, before: Mapping[str, Any]) -> None:
    address = grant.pci_address
    with route_socket() as route:
        links = read_links(route)
        _set_vf(route, links, grant, before)
        if "driver" in before or "mac" in before:
            driver = before.get("driver", link(LIVE, f"{PCI}/{address}/driver"))
            _bind(address, driver, before.get("override", ""), anew="mac" in before)
            await_udev()
            links = read_links(route)
        if "up" in before and (interface := _link(links, address)):
            # Deleting a primary IPv4 address takes its secondaries along, so those go first.
            for entry in reversed(interface.addresses):
                if entry not in before["addresses"]:
                    ip, _, length = entry.partition("/")
                    route.addr("del", index=interface.ifindex, address=ip, prefixlen=int(length))
            if interface.up != before["up"]:
                route.link("set", index=interface.ifindex, state="up" if before["up"] else "down")
