"""CPUs, hugepages and devices that something other than numapin already uses."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from numapin.host import cgroups, procfs
from numapin.host.seam import Host
from numapin.host.tree import Tree
from numapin.model.claim import SHARED_HOMES
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Device, Machine
from numapin.model.placement import Holding, MemoryGrant

HOST_CGROUPS = ("/init.scope", "/system.slice", "/user.slice")
WITHOUT_NETDEV = ("vfio-pci", "uio_pci_generic", "igb_uio", "pci-stub")


def _pinned_by_affinity(tree: Tree, cgroup: str, everyones: IdSet) -> IdSet:
    """CPUAffinity= or taskset: a mask on the unit's oldest process that PID 1 did not hand down."""
    pids = cgroups.members(cgroup, "cgroup.procs", tree) if cgroup.endswith(".service") else []
    mask = procfs.affinity(min(pids), tree) if pids else EMPTY
    if not mask or everyones <= mask or mask == cgroups.effective(cgroup, "cpus", tree):
        return EMPTY
    return mask


def pinned_cpus(
    tree: Tree, machine: Machine, ours: Collection[str], leftovers: Collection[str]
) -> list[Holding]:
    """`ours` are passed over with all inside them. `leftovers` have a list that we left there."""
    if cgroups.read("/", "cgroup.controllers", tree) is None:
        return []
    holdings, everyones = [], procfs.affinity(1, tree) - machine.isolated
    for cgroup in cgroups.walk("/", tree, skip=(*ours, *SHARED_HOMES)):
        listed = cgroups.read(cgroup, "cpuset.cpus", tree)
        cpus = IdSet.parse(listed or "")
        if machine.cpus <= cpus or cgroup in leftovers:  # a list of everything pins nothing
            cpus = EMPTY
        state = None if listed is None else cgroups.read(cgroup, "cpuset.cpus.partition", tree)
        if fenced := state not in (None, "member"):
            cpus |= cgroups.ids(cgroup, "cpuset.cpus.exclusive", tree)
        if not cpus and everyones:
            cpus = _pinned_by_affinity(tree, cgroup, everyones)
        if cpus:
            sharable = cgroup in HOST_CGROUPS and not fenced
            holdings.append(
                Holding(f"{cgroup[1:]}, pinned by hand", cpus, ours=False, sharable=sharable)
            )
    return holdings


def hugepages_taken(
    tree: Tree, cgroup: str | None, granted: Sequence[MemoryGrant]
) -> Sequence[MemoryGrant]:
    """How much of its grant a workload has taken so far. A pool's other used pages are others'."""
    taken: Counter[tuple[int, int]] = Counter()
    for pid in cgroups.pids(cgroup, tree) if cgroup and granted else ():
        mappings = procfs.mappings(pid, tree)
        if mappings is None and procfs.stat(pid, tree):  # another user's, so only root can tell
            return granted
        for mapping in (one for one in mappings or () if one.kind == "huge"):
            for node, size in mapping.bytes_by_node.items():
                taken[node, mapping.page_bytes] += -(-size // mapping.sharers)
    return [
        MemoryGrant(node, page, min(size, taken[node, page] // page * page))
        for node, page, size in granted
    ]


def vfio_groups(pids: Iterable[int], tree: Tree) -> set[str]:
    """The IOMMU groups, and the vfioN or uioN devices, that these processes hold open."""
    targets = (
        tree.target(f"proc/{p}/fd/{n}") or "" for p in pids for n in tree.names(f"proc/{p}/fd")
    )
    return {
        target.rpartition("/")[2].removeprefix("noiommu-")
        for target in targets
        if target.startswith(("/dev/vfio/", "/dev/uio"))
    }


def devices_in_use(
    host: Host,
    devices: Sequence[Device],
    preconfigured: Collection[str] = (),
    own_pids: Collection[int] = (),
) -> list[Holding]:
    """No interface does not mean free: it may be in a namespace, or driven from user space.

    An IP address is no use of a `preconfigured` device, and neither is any use by `own_pids`.
    """
    tree, opened = host.tree, set[str]()
    links = host.network.links() if any(device.netdevs for device in devices) else {}
    if any(device.driver in WITHOUT_NETDEV for device in devices):
        pids = {int(pid) for pid in tree.names("proc") if pid.isdecimal()}
        opened = vfio_groups(pids.difference(own_pids), tree)
    users: dict[str, list[str]] = {}
    for device in devices:
        at, user = f"sys/bus/pci/devices/{device.pci_address}", None
        own = [links[name] for name in device.netdevs if name in links]
        if device.driver in WITHOUT_NETDEV:
            files = {
                str(device.iommu_group),
                *tree.names(f"{at}/vfio-dev"),
                *tree.names(f"{at}/uio"),
            }
            user = "a user-space driver" if files & opened else None
        elif device.is_nic and not device.netdevs and "net" in tree.names(at):
            # A container's own sysfs shows the interfaces of its namespace.
            if not any(tree.names(f"proc/{pid}/root/{at}/net") for pid in own_pids):
                user = "another network namespace"
        elif any(link.enslaved for link in own):
            user = "a bond, bridge or VLAN"
        elif any(link.addresses for link in own) and device.pci_address not in preconfigured:
            user = "the host, which gave it an IP address"
        if user:
            users.setdefault(user, []).append(device.pci_address)
    return [Holding(user, devices=tuple(held), ours=False) for user, held in users.items()]
