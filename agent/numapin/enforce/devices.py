"""Sets up each granted device as its pool asks: its driver, and a VF's MAC and VLAN."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from numapin.enforce import pci
from numapin.enforce.effect import Effect, Scene, Sight, record_of, with_record
from numapin.host import device_use
from numapin.host.links import link_of
from numapin.host.seam import Host, Link, VfState
from numapin.host.sysfs import PCI, netdevs_of
from numapin.host.tree import Tree
from numapin.model.claim import Claim
from numapin.model.config import Config, DeviceSetup, Pool
from numapin.model.errors import BadInput, HostCannot
from numapin.model.placement import DeviceGrant, Placement
from numapin.model.request import NOTHING

NAMESPACE_SECONDS = 10  # a namespace ends a little after its container does


class DeviceBefore(NamedTuple):
    """None where there is nothing to restore. With an override, a driver of None is unbound."""

    up: bool | None = None
    addresses: tuple[str, ...] | None = None
    driver: str | None = None
    override: str | None = None
    mac: str | None = None
    vlan: int | None = None


class DeviceRecords(NamedTuple):
    """By PCI address. The set-ups are kept, so that a new config changes nothing."""

    devices: Mapping[str, DeviceBefore] = NOTHING
    device_setups: Mapping[str, DeviceSetup] = NOTHING


def _mac(tree: Tree, pool: Pool, grant: DeviceGrant, workload: str, nth: int) -> str:
    if pool.macs == ("stable",):
        import hashlib

        seed = f"{tree.read('etc/machine-id')} {workload} {nth}".encode()
        return "02:" + hashlib.sha256(seed).digest()[:5].hex(":")
    if (grant.vf_index or 0) >= len(pool.macs):
        raise BadInput(f"pool {pool.name} lists no MAC for VF {grant.vf_index}", "add one to mac")
    return pool.macs[grant.vf_index or 0]


def setups_for(tree: Tree, placement: Placement, config: Config) -> dict[str, DeviceSetup]:
    pools, setups = {pool.name: pool for pool in config.pools}, {}
    for nth, grant in enumerate(placement.devices):
        pool = pools.get(grant.pool, Pool(""))
        mac = _mac(tree, pool, grant, placement.name, nth) if grant.pf and pool.macs else None
        setups[grant.pci_address] = DeviceSetup(pool.bind, mac, pool.vlan if grant.pf else None)
    return setups


def move_into_namespace(host: Host, placement: Placement, pid: int) -> None:
    """It needs no undoing: the kernel brings a physical interface back when its namespace ends."""
    links = host.network.links()
    for grant in placement.devices:
        if interface := link_of(host.tree, links, grant.pci_address):
            host.network.move_to_namespace(interface, pid)


def _at_pf(host: Host, grant: DeviceGrant) -> tuple[Link, VfState]:
    """The PF's interface, and how it has this VF set."""
    if (pf := link_of(host.tree, host.network.links(), grant.pf)) is None:
        raise HostCannot(f"PF {grant.pf} has no interface to set its VF through", "bind its driver")
    if (state := host.network.vfs(pf).get(grant.vf_index or 0)) is None:
        raise HostCannot(f"the PF does not list VF {grant.vf_index}", "bring the PF up")
    return pf, state


def _set_at_pf(host: Host, grant: DeviceGrant, wanted: DeviceSetup) -> bool:
    """Returns whether the MAC changed."""
    if not wanted.needs_pf:
        return False
    pf, now = _at_pf(host, grant)
    mac = None if wanted.mac == now.mac else wanted.mac
    vlan = None if wanted.vlan == now.vlan else wanted.vlan
    if mac is not None or vlan is not None:
        host.network.set_vf(pf, grant.vf_index or 0, mac, vlan)
    return mac is not None


def _differences(host: Host, grant: DeviceGrant, wanted: DeviceSetup) -> Iterator[str]:
    address = grant.pci_address
    if wanted.driver and (driver := pci.driver_of(host.tree, address)) != wanted.driver:
        yield f"{address} is bound to {driver or 'no driver'}, not {wanted.driver}"
    if wanted.needs_pf:
        _, now = _at_pf(host, grant)
        if wanted.mac not in (None, now.mac):
            yield f"{address} has the MAC {now.mac}, not {wanted.mac}"
        if wanted.vlan not in (None, now.vlan):
            yield f"{address} has VLAN {now.vlan}, not {wanted.vlan}"


def _before(
    host: Host, grant: DeviceGrant, interface: Link | None, setup: DeviceSetup
) -> DeviceBefore:
    before, address = DeviceBefore(), grant.pci_address
    if interface:
        before = before._replace(up=interface.up, addresses=interface.addresses)
    if setup.driver or setup.mac:  # a new MAC takes binding anew, which a crash may cut short
        driver, override = pci.driver_of(host.tree, address), pci.override_of(host.tree, address)
        before = before._replace(driver=driver, override=override)
    if setup.needs_pf:
        _, now = _at_pf(host, grant)
        before = before._replace(
            mac=now.mac if setup.mac else None, vlan=None if setup.vlan is None else now.vlan
        )
    return before


def _put_back(host: Host, grant: DeviceGrant, before: DeviceBefore) -> None:
    address, at_pf = grant.pci_address, DeviceSetup(mac=before.mac, vlan=before.vlan)
    _set_at_pf(host, grant, at_pf)
    if wrong := list(_differences(host, grant, at_pf)):
        raise HostCannot("; ".join(wrong))
    if before.override is not None:
        pci.bind(host, address, before.driver, before.override, anew=before.mac is not None)
    elif before.mac is not None:  # a record of version 0.1.0 has no driver beside a MAC
        pci.bind(host, address, pci.driver_of(host.tree, address), "", anew=True)
    if before.up is not None and (interface := link_of(host.tree, host.network.links(), address)):
        # Deleting a primary IPv4 address takes its secondaries along, so those go first.
        for entry in reversed(interface.addresses):
            if entry not in (before.addresses or ()):
                host.network.remove_address(interface, entry)
        if interface.up != before.up:
            host.network.set_up(interface, before.up)


def _in_use(scene: Scene, grants: list[DeviceGrant], addresses_count: bool) -> set[str]:
    scene.look_again()
    present = [d for grant in grants if (d := scene.machine.by_address.get(grant.pci_address))]
    trusted = () if addresses_count else [grant.pci_address for grant in grants]
    uses = device_use.devices_in_use(scene.host, present, trusted)
    return {address for holding in uses for address in holding.devices}


def _setups(scene: Sight, claim: Claim) -> Iterator[tuple[DeviceGrant, DeviceSetup]]:
    """Of the devices that are still there. The hardware's own change is no drift."""
    setups = record_of(claim, DeviceRecords).device_setups
    for grant in claim.placement.devices:
        if grant.pci_address in setups and scene.host.tree.inode(f"{PCI}/{grant.pci_address}"):
            yield grant, setups[grant.pci_address]


def _restore(scene: Scene, claim: Claim, kept: Collection[str], running: bool) -> None:
    """A device that something still uses is left exactly as it is."""
    host, before = scene.host, record_of(claim, DeviceRecords).devices
    grants = [
        grant
        for grant in claim.placement.devices
        if before.get(grant.pci_address, DeviceBefore()) != DeviceBefore()
        and grant.pci_address not in kept
        and host.tree.inode(f"{PCI}/{grant.pci_address}")
    ]
    if not grants:
        return
    if scene.ownership(claim).namespace and not running:
        with_interface = [
            address
            for address in (grant.pci_address for grant in grants)
            if before[address].up is not None
            and pci.driver_of(host.tree, address) not in (None, *device_use.WITHOUT_NETDEV)
        ]
        host.wait_until(
            lambda: all(netdevs_of(host.tree, one) for one in with_interface), NAMESPACE_SECONDS
        )
    # An address that an ended workload left behind is no use of the device.
    busy = _in_use(scene, grants, addresses_count=running)
    for grant in grants:
        if (address := grant.pci_address) in busy:
            scene.warn(claim, f"{address} is still in use, so it was left as it is")
            continue
        try:
            _put_back(host, grant, before[address])
        except HostCannot as error:
            scene.warn(claim, f"{address} was not put back: {error.message}")
    scene.look_again()


class Devices(Effect):
    record = DeviceRecords

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return bool(claim.cgroup and claim.placement.devices) and scene.ownership(claim).devices

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        if not self.concerns(scene, claim):
            return claim
        host, earlier = scene.host, record_of(claim.replaces, DeviceRecords)
        links, setups = host.network.links(), setups_for(host.tree, claim.placement, scene.config)
        before = {}
        for grant in claim.placement.devices:
            if (address := grant.pci_address) in earlier.devices:
                before[address] = earlier.devices[address]
                setups[address] = earlier.device_setups.get(address, DeviceSetup())
            else:
                interface = link_of(host.tree, links, address)
                before[address] = _before(host, grant, interface, setups[address])
        return with_record(claim, DeviceRecords(before, setups))

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        host, repairing = scene.host, claim.state == "active"
        for grant, setup in _setups(scene, claim):
            address, new_mac = grant.pci_address, _set_at_pf(host, grant, setup)
            driver = pci.driver_of(host.tree, address)
            if setup.driver and setup.driver != driver:
                if not (repairing and _in_use(scene, [grant], addresses_count=True)):
                    pci.bind(host, address, setup.driver, setup.driver, anew=False)
                    scene.look_again()
            elif new_mac and driver and not repairing:
                # A VF's driver reads its address only as it binds.
                pci.bind(host, address, driver, pci.override_of(host.tree, address), anew=True)
                scene.look_again()
        return claim

    def drift(self, scene: Sight, claim: Claim) -> list[str]:
        return [text for pair in _setups(scene, claim) for text in _differences(scene.host, *pair)]

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        _restore(scene, claim, record_of(successor, DeviceRecords).devices, scene.is_running(claim))

    def end_run(self, scene: Scene, claim: Claim) -> Claim:
        _restore(scene, claim, (), running=False)
        rest = {key: one for key, one in claim.undo.items() if key not in DeviceRecords._fields}
        return claim._replace(undo=rest)
