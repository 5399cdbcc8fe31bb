"""CPUs and devices that something other than numapin already uses."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from numapin.host import cgroups
from numapin.host.procfs import affinity
from numapin.host.tree import LIVE, Tree
from numapin.integrations.kubernetes import kubelet
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import Holding

HOST_CGROUPS = ("/init.scope", "/system.slice", "/user.slice")
WITHOUT_NETDEV = ("vfio-pci", "uio_pci_generic", "igb_uio", "pci-stub")


def _kubelet(tree: Tree) -> Iterator[Holding]:
    if (manager := kubelet.read_manager(tree, "cpu")) and manager.policy == "static":
        cpus = manager.pool | IdSet.union(manager.assignments.values())
        yield Holding(f"the kubelet's static policy, by {manager.path}", cpus, ours=False)


def _pinned_by_affinity(cgroup: str, everyones: IdSet) -> IdSet:
    """CPUAffinity= or taskset: a mask on the unit's oldest process that PID 1 did not hand down."""
    pids = cgroups.members(cgroup) if cgroup.endswith(".service") else []
    mask = affinity(min(pids)) if pids else EMPTY
    if everyones <= mask or mask == cgroups.effective(cgroup, "cpus"):
        return EMPTY
    return mask


def pinned_cpus(
    machine: Machine, ours: Collection[str], released: Collection[str], tree: Tree = LIVE
) -> list[Holding]:
    """`ours` are passed over with all inside them. `released` have a list that we left there."""
    holdings = list(_kubelet(tree))
    if cgroups.read("/", "cgroup.controllers", tree) is None:
        return holdings
    everyones = affinity(1) - machine.isolated if tree is LIVE else EMPTY
    for cgroup in cgroups.walk("/", tree, skip=(*ours, *cgroups.SHARED_HOMES)):
        cpus = cgroups.ids(cgroup, "cpuset.cpus", tree)
        if machine.cpus <= cpus or cgroup in released:  # a list of everything pins nothing
            cpus = EMPTY
        if fenced := cgroups.read(cgroup, "cpuset.cpus.partition", tree) not in (None, "member"):
            cpus |= cgroups.ids(cgroup, "cpuset.cpus.exclusive", tree)
        if not cpus and everyones:
            cpus = _pinned_by_affinity(cgroup, everyones)
        if cpus:
            sharable = cgroup in HOST_CGROUPS and not fenced
            holdings.append(
                Holding(f"{cgroup[1:]}, pinned by hand", cpus, ours=False, sharable=sharable)
            )
    return holdings


def vfio_groups(pids: Iterable[int], tree: Tree = LIVE) -> set[str]:
    """The IOMMU groups, and the vfioN or uioN devices, that these processes hold open."""
    targets = (
        tree.target(f"proc/{p}/fd/{n}") or "" for p in pids for n in tree.names(f"proc/{p}/fd")
    )
    return {
        target.rpartition("/")[2].removeprefix("noiommu-")
        for target in targets
        if target.startswith(("/dev/vfio/", "/dev/uio"))
    }


def devices_in_use(devices: Sequence[Device], preconfigured: Collection[str]) -> list[Holding]:
    """No interface does not mean free: it may be in a namespace, or driven from user space."""
    from numapin.host.netlink import read_links, route_socket

    links = {}
    if any(device.netdevs for device in devices):
        with route_socket() as route:
            links = read_links(route)
    opened = (
        vfio_groups(int(pid) for pid in LIVE.names("proc") if pid.isdecimal())
        if any(d.driver in WITHOUT_NETDEV for d in devices)
        else set()
    )
    users: dict[str, list[str]] = {}
    for device in devices:
        at, user = f"sys/bus/pci/devices/{device.pci_address}", None
        own = [links[name] for name in device.netdevs if name in links]
        if device.driver in WITHOUT_NETDEV:
            files = {
                str(device.iommu_group),
                *LIVE.names(f"{at}/vfio-dev"),
                *LIVE.names(f"{at}/uio"),
            }
            user = "a user-space driver" if files & opened else None
        elif device.is_nic and not device.netdevs and "net" in LIVE.names(at):
            user = "another network namespace"
        elif any(link.enslaved for link in own):
            user = "a bond, bridge or VLAN"
        elif any(link.addresses for link in own) and device.pci_address not in preconfigured:
            user = "the host, which gave it an IP address"
        if user:
            users.setdefault(user, []).append(device.pci_address)
    return [Holding(user, devices=tuple(held), ours=False) for user, held in users.items()]
