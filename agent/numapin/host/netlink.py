"""Link and VF state that sysfs does not have. sysfs enumerates; this only adds."""

import os
import re
import socket
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec, module_from_spec
from typing import Any, TypeVar

from numapin.host.seam import Link, VfState
from numapin.host.tree import LIVE
from numapin.model.errors import HostCannot
from numapin.model.machine import Device, Machine

IFF_UP, CLONE_NEWNET = 1, 0x40000000
VFS, SKIP_STATISTICS = 1, 8  # with statistics, the list overflows past 222 VFs
LISTING_TRIES = 50

T = TypeVar("T")


@contextmanager
def route_socket() -> Iterator[Any]:
    # The package's own __init__ loads every protocol that it knows, for 7 MB and four times
    # the time. Registered without being run, it still lets its modules be imported.
    if "pyroute2" not in sys.modules and (spec := find_spec("pyroute2")):
        sys.modules["pyroute2"] = module_from_spec(spec)
    from pyroute2.iproute.linux import IPRoute
    from pyroute2.netlink.exceptions import NetlinkError

    try:
        with IPRoute() as route:
            yield route
    except (NetlinkError, OSError) as error:
        raise HostCannot(f"netlink failed: {error}", "see the kernel's log (dmesg)") from error


def _listed(dump: Callable[[Any], T]) -> T:
    """The kernel calls a listing off when any link or address changes meanwhile."""
    for _ in range(LISTING_TRIES):
        with route_socket() as route:
            from pyroute2.netlink.exceptions import NetlinkDumpInterrupted

            with suppress(NetlinkDumpInterrupted):
                return dump(route)
    raise HostCannot("the network's interfaces keep changing while they are listed", "try again")


def _links_and_our_id(route: Any) -> tuple[list[Any], int]:
    return list(route.get_links()), route.get_netnsid(pid=os.getpid())["nsid"]


def _read_links(route: Any) -> dict[str, Link]:
    addresses: dict[int, list[str]] = {}
    for entry in route.get_addr():
        address = entry.get_attr("IFA_LOCAL") or entry.get_attr("IFA_ADDRESS")
        if entry["family"] != socket.AF_INET6 or not address.startswith("fe80:"):
            addresses.setdefault(entry["index"], []).append(f"{address}/{entry['prefixlen']}")
    links = list(route.get_links())
    lower = {
        link.get_attr("IFLA_LINK") for link in links if link.get_attr("IFLA_LINK_NETNSID") is None
    }
    return {
        link.get_attr("IFLA_IFNAME"): Link(
            ifindex=link["index"],
            up=bool(link["flags"] & IFF_UP),
            state=str(link.get_attr("IFLA_OPERSTATE")).lower(),
            mac=link.get_attr("IFLA_ADDRESS"),
            enslaved=bool(link.get_attr("IFLA_MASTER")) or link["index"] in lower,
            addresses=tuple(addresses.get(link["index"], ())),
            has_xdp=link.get_nested("IFLA_XDP", "IFLA_XDP_PROG_ID") is not None,
        )
        for link in links
    }


def _unescaped(mount_point: str) -> str:
    return re.sub(r"\\(\d{3})", lambda octal: chr(int(octal[1], 8)), mount_point)


def _other_namespaces() -> list[str]:
    """A file for each: one that is mounted, or that of a process."""
    mounts = (line.split() for line in (LIVE.read("proc/1/mountinfo") or "").splitlines())
    files = {w[3]: f"/proc/1/root{_unescaped(w[4])}" for w in mounts if w[3].startswith("net:")}
    for path in (f"proc/{name}/ns/net" for name in LIVE.names("proc") if name.isdecimal()):
        if namespace := LIVE.target(path):
            files.setdefault(namespace, f"/{path}")
    files.pop(LIVE.target("proc/self/ns/net") or "", None)
    return list(files.values())


def _stacked_on_ours(found: dict[int, str]) -> None:
    """Leaves the calling thread in another namespace. Ours knows nothing of such devices."""
    import ctypes

    for path in _other_namespaces():
        # It may have ended since, and only root can enter it.
        with suppress(OSError), open(path) as namespace:
            if ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET):
                continue
            links, ours = _listed(_links_and_our_id)
            for link in (one for one in links if one.get_attr("IFLA_LINK_NETNSID") == ours):
                kind = link.get_nested("IFLA_LINKINFO", "IFLA_INFO_KIND")
                found[link.get_attr("IFLA_LINK")] = f"{kind} {link.get_attr('IFLA_IFNAME')}"


def _vf_list(route: Any, pf: Link, mask: int) -> list[Any]:
    # get_links() of pyroute2 before 0.9.1 never sends the mask.
    reply = next(iter(route.link("get", index=pf.ifindex, ext_mask=mask)))
    listed = reply.get_attr("IFLA_VFINFO_LIST")
    return list(listed.get_attrs("IFLA_VF_INFO")) if listed else []


def read_vfs(route: Any, pf: Link) -> dict[int, VfState]:
    found = {}
    for vf in _vf_list(route, pf, VFS | SKIP_STATISTICS):
        mac, vlan = vf.get_attr("IFLA_VF_MAC"), vf.get_attr("IFLA_VF_VLAN")
        found[mac["vf"]] = VfState(mac["mac"], vlan["vlan"] if vlan else 0)
    return found


class Netlink:
    """The seam's Network, on a real host."""

    def links(self) -> dict[str, Link]:
        return _listed(_read_links)

    def stacked_elsewhere(self) -> dict[int, str]:
        from concurrent.futures import ThreadPoolExecutor

        found: dict[int, str] = {}
        with ThreadPoolExecutor(1) as own_thread:
            own_thread.submit(_stacked_on_ours, found).result()
        return found

    def vfs(self, pf: Link) -> dict[int, VfState]:
        with route_socket() as route:
            return read_vfs(route, pf)

    def set_vf(self, pf: Link, index: int, mac: str | None, vlan: int | None) -> None:
        values = {"vf": index, "mac": mac, "vlan": vlan}
        with route_socket() as route:
            given = {key: value for key, value in values.items() if value is not None}
            route.link("set", index=pf.ifindex, vf=given)

    def set_up(self, link: Link, up: bool) -> None:
        with route_socket() as route:
            route.link("set", index=link.ifindex, state="up" if up else "down")

    def remove_address(self, link: Link, address: str) -> None:
        ip, _, length = address.partition("/")
        with route_socket() as route:
            route.addr("del", index=link.ifindex, address=ip, prefixlen=int(length))

    def move_to_namespace(self, link: Link, pid: int) -> None:
        with route_socket() as route:
            route.link("set", index=link.ifindex, net_ns_pid=pid)


def vf_packet_counts(machine: Machine, vfs: Sequence[Device]) -> dict[str, tuple[int, int] | None]:
    """Packets sent and received, as each VF's PF counts them. Not every driver does."""
    counts: dict[str, tuple[int, int] | None] = {vf.pci_address: None for vf in vfs}
    if not vfs:
        return counts
    with suppress(HostCannot), route_socket() as route:
        links = _listed(_read_links)
        for vf in vfs:
            pf = links.get(machine.by_address[vf.pf or ""].name)
            for entry in _vf_list(route, pf, VFS) if pf else ():
                stats = entry.get_attr("IFLA_VF_STATS")
                if stats and entry.get_attr("IFLA_VF_MAC")["vf"] == vf.vf_index:
                    sent, received = (
                        stats.get_attr(f"IFLA_VF_STATS_{way}_PACKETS") for way in ("TX", "RX")
                    )
                    counts[vf.pci_address] = sent or 0, received or 0
    return counts
