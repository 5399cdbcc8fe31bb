"""Reads the machine from sysfs, as any kernel since 2.6 lays it out."""

import re
from collections.abc import Callable
from typing import TypeVar

from numapin.host import tiers
from numapin.host.tree import Tree, link
from numapin.model.errors import BadInput, quoted
from numapin.model.idset import EMPTY, MAX_ID, IdSet
from numapin.model.machine import Core, Device, Machine, Node, NodeKind, PagePool

CPUS = "sys/devices/system/cpu"
NODES = "sys/devices/system/node"
PCI = "sys/bus/pci/devices"
MAX_NODES = 1024

T = TypeVar("T")


def _value(tree: Tree, path: str, parse: Callable[[str], T]) -> T | None:
    text = tree.read(path)
    if text is None:
        return None
    try:
        return parse(text)
    except (ValueError, BadInput) as error:
        raise BadInput(
            f"{tree.name}: {path} holds {quoted(text)}, which no kernel writes",
            "take the snapshot again",
        ) from error


def _natural(text: str) -> int:
    if not 0 <= (number := int(text)) < 1 << 40:
        raise ValueError(text)
    return number


def _id_list(text: str) -> IdSet:
    return EMPTY if text == "(null)" else IdSet.parse(text)


def _ids(tree: Tree, list_path: str, mask_path: str) -> IdSet | None:
    found = _value(tree, list_path, _id_list)
    return _value(tree, mask_path, IdSet.parse_hex) if found is None else found


def _numbered(names: list[str], prefix: str, most: int = MAX_ID) -> list[int]:
    tails = (name[len(prefix) :] for name in names if name.startswith(prefix))
    numbers = {int(tail) for tail in tails if tail.isascii() and tail.isdigit()}
    return sorted(number for number in numbers if number <= most)


def read_machine(tree: Tree) -> Machine:
    present = IdSet.of(_numbered(tree.names(CPUS), "cpu"))
    online = _value(tree, f"{CPUS}/online", _id_list)
    if online is None:
        online = IdSet.of(cpu for cpu in present if tree.read(f"{CPUS}/cpu{cpu}/online") != "0")
    if not online:
        raise BadInput(f"{tree.name}: no CPU in {CPUS}", "give a snapshot that holds sys/")
    gpu_memory = _gpu_memory_nodes(tree)
    nodes = _read_nodes(tree, online, set(gpu_memory.values()))
    machine = Machine(
        nodes=nodes,
        cores=_read_cores(tree, online, nodes),
        distances=_read_distances(tree, nodes),
        devices=_read_devices(tree, nodes, gpu_memory),
        isolated=(_value(tree, f"{CPUS}/isolated", _id_list) or EMPTY) & online,
        nohz_full=(_value(tree, f"{CPUS}/nohz_full", _id_list) or EMPTY) & online,
        offline=present - online,
    )
    return machine._replace(nodes=tuple(tiers.with_tiers(tree, machine)))


def _total_bytes(meminfo: str) -> int:
    found = re.search(r"MemTotal:\s*(\d+)", meminfo)
    return _natural(found[1]) * 1024 if found else 0


def _read_hugepages(tree: Tree, folder: str) -> dict[int, PagePool]:
    pools = {}
    for name in tree.names(folder):
        if size := re.fullmatch(r"hugepages-([1-9]\d{0,9})kB", name):
            total = _value(tree, f"{folder}/{name}/nr_hugepages", _natural) or 0
            free = _value(tree, f"{folder}/{name}/free_hugepages", _natural) if total else 0
            pools[int(size[1]) * 1024] = PagePool(total, total if free is None else free)
    return dict(sorted(pools.items()))


def _read_nodes(tree: Tree, online: IdSet, gpu_nodes: set[int]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    unassigned = online
    for node in _numbered(tree.names(NODES), "node", MAX_NODES - 1):
        at = f"{NODES}/node{node}"
        listed = (_ids(tree, f"{at}/cpulist", f"{at}/cpumap") or EMPTY) & online
        cpus = listed & unassigned
        unassigned -= cpus
        memory = _value(tree, f"{at}/meminfo", _total_bytes) or 0
        kind: NodeKind = "ram" if memory else "memoryless"
        first = next((n for n in nodes if n.kind == "ram" and n.cpus == listed), None)
        if not cpus and not (first and memory):
            kind = "empty" if not memory else "gpu" if node in gpu_nodes else "far"
        found = Node(node, kind, cpus, memory, _read_hugepages(tree, f"{at}/hugepages"))
        found = tiers.rated(tree, at, found) if memory else found
        nodes.append(found._replace(initiators=IdSet.of([first.id])) if first else found)
    if not nodes:  # a kernel built without NUMA
        memory = _value(tree, "proc/meminfo", _total_bytes) or 0
        return (Node(0, "ram", online, memory, _read_hugepages(tree, "sys/kernel/mm/hugepages")),)
    return tuple(nodes)


def _distance_row(text: str) -> tuple[int, ...]:
    return tuple(bytes(map(int, text.split())))  # bytes() refuses what is outside 0 to 255


def _read_distances(tree: Tree, nodes: tuple[Node, ...]) -> tuple[tuple[int, ...], ...] | None:
    rows = tuple(_value(tree, f"{NODES}/node{n.id}/distance", _distance_row) or () for n in nodes)
    return rows if all(len(row) == len(nodes) for row in rows) else None


def _read_l3(tree: Tree, cpu: int) -> IdSet | None:
    folder = f"{CPUS}/cpu{cpu}/cache"
    for index in reversed(_numbered(tree.names(folder), "index")):
        at = f"{folder}/index{index}"
        if tree.read(f"{at}/level") == "3":
            return _ids(tree, f"{at}/shared_cpu_list", f"{at}/shared_cpu_map")
    return None


def _read_cores(tree: Tree, online: IdSet, nodes: tuple[Node, ...]) -> tuple[Core, ...]:
    """Opening files is the cost here, so a package or a cache is read once, not once per CPU."""
    node_of = {cpu: node for node in nodes for cpu in node.cpus}
    efficient = _value(tree, "sys/devices/cpu_atom/cpus", _id_list)
    socket_of: dict[int, int] = {}
    l3_of: dict[int, int] = {}
    cores, speeds, seen = [], [], 0
    has_capacity = tree.read(f"{CPUS}/cpu{online.first}/cpu_capacity") is not None
    has_frequency = tree.read(f"{CPUS}/cpu{online.first}/cpufreq/base_frequency") is not None
    for cpu in online:
        if seen >> cpu & 1:
            continue
        at, node = f"{CPUS}/cpu{cpu}/topology", node_of.get(cpu)
        threads = _ids(tree, f"{at}/thread_siblings_list", f"{at}/thread_siblings") or EMPTY
        threads = IdSet(threads.mask & (node.cpus if node else online).mask & ~seen | 1 << cpu)
        seen |= threads.mask
        if cpu not in socket_of:
            package = _ids(tree, f"{at}/core_siblings_list", f"{at}/core_siblings") or EMPTY
            socket = _value(tree, f"{at}/physical_package_id", int) or 0
            if socket < 0:  # POWER, s390 and SPARC number no packages
                socket = len(set(socket_of.values())) if package else 0
            socket_of.update(dict.fromkeys(package | threads, socket))
        if cpu not in l3_of:
            sharing = _read_l3(tree, cpu)
            l3_of.update(dict.fromkeys((sharing or EMPTY) | threads, cpu if sharing else -1))
        cores.append(Core(threads, node.id if node else None, socket_of[cpu], l3_of[cpu]))
        if efficient:
            speeds.append(1 if cpu in efficient else 2)
        elif has_capacity or has_frequency:
            file = "cpu_capacity" if has_capacity else "cpufreq/base_frequency"
            speeds.append(_value(tree, f"{CPUS}/cpu{cpu}/{file}", int) or 0)
    if len(set(speeds)) > 1:
        kinds = _kinds(speeds)
        cores = [core._replace(kind=kinds[s]) for core, s in zip(cores, speeds, strict=True)]
    return tuple(cores)


def _kinds(speeds: list[int]) -> dict[int, int]:
    """Cores within 15% of the fastest of a kind belong to it: binning is not a kind."""
    kinds, kind, fastest = {}, 0, max(speeds)
    for speed in sorted(set(speeds), reverse=True):
        if speed < 0.85 * fastest:
            kind, fastest = kind + 1, speed
        kinds[speed] = kind
    return kinds


def _gpu_memory_nodes(tree: Tree) -> dict[str, int]:
    found = {}
    for address in tree.names("proc/driver/nvidia/gpus"):
        status = tree.read(f"proc/driver/nvidia/gpus/{address}/numa_status") or ""
        if node := re.search(r"^Node:\s*(\d{1,3})$", status, re.M):
            found[address.lower()] = int(node[1])
    return found


def _device_node(tree: Tree, at: str, nodes: tuple[Node, ...]) -> int | None:
    node = _value(tree, f"{at}/numa_node", int)
    if any(node == known.id for known in nodes):
        return node
    if len(nodes) == 1:
        return nodes[0].id
    # local_cpus derives from numa_node, so it adds something only where that file is missing.
    if node is None and (local := _ids(tree, f"{at}/local_cpulist", f"{at}/local_cpus")):
        near = [known.id for known in nodes if known.cpus & local]
        return near[0] if len(near) == 1 else None
    return None


def netdevs_of(tree: Tree, pci_address: str) -> tuple[str, ...]:
    at = f"{PCI}/{pci_address}"
    names = tree.names(f"{at}/net")
    for child in () if names else tree.names(at):
        if child.startswith("virtio"):
            names += tree.names(f"{at}/{child}/net")

    def is_representor(name: str) -> bool:
        return bool(re.search(r"[vs]f\d+$", tree.read(f"{at}/net/{name}/phys_port_name") or ""))

    # In switchdev mode a PF lists an interface for each of its VFs. Its own comes first.
    return tuple(sorted(sorted(names), key=is_representor) if len(names) > 1 else names)


def _place_in_tree(target: str) -> tuple[str | None, tuple[str, ...]]:
    """A device's link leads through its host bridge, and then through each of its bridges."""
    if not (root := re.search(r"/(pci[0-9a-f]+:[0-9a-f]+)(/.*)/", target + "/")):
        return None, ()
    return root[1], tuple(re.findall(r"/([0-9a-f]+:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])", root[2])[:-1])


def _read_devices(
    tree: Tree, nodes: tuple[Node, ...], gpu_memory: dict[str, int]
) -> tuple[Device, ...]:
    def hexadecimal(path: str) -> int:
        return _value(tree, path, lambda text: int(text, 16)) or 0

    devices: dict[str, Device] = {}
    functions: dict[str | None, tuple[str, int]] = {}
    for address in sorted(tree.names(PCI), key=lambda address: (len(address), address)):
        at = f"{PCI}/{address}"
        entries = tree.names(at)
        for index in _numbered(entries, "virtfn"):
            functions[link(tree, f"{at}/virtfn{index}")] = (address, index)
        group = link(tree, f"{at}/iommu_group") or ""
        has_netdev = any(entry.startswith(("net", "virtio")) for entry in entries)
        root, path = _place_in_tree(tree.target(at) or "")
        devices[address] = Device(
            pci_address=address,
            node=_device_node(tree, at, nodes),
            pci_class=hexadecimal(f"{at}/class"),
            vendor=hexadecimal(f"{at}/vendor"),
            product=hexadecimal(f"{at}/device"),
            driver=link(tree, f"{at}/driver"),
            netdevs=netdevs_of(tree, address) if has_netdev else (),
            iommu_group=int(group) if group.isdecimal() else None,
            total_vfs=_value(tree, f"{at}/sriov_totalvfs", _natural) or 0,
            pf=link(tree, f"{at}/physfn") if "physfn" in entries else None,
            memory_node=gpu_memory.get(address),
            pcie_root=root,
            pcie_path=path,
        )
    for vf, (pf, index) in functions.items():
        if vf in devices:
            devices[vf] = devices[vf]._replace(pf=pf, vf_index=index)
    return tuple(devices.values())


def vfs_to_come(tree: Tree, pf: Device, count: int) -> list[Device]:
    """The VFs that writing this count to sriov_numvfs would make, as far as the PF tells."""
    at = f"{PCI}/{pf.pci_address}"
    offset, stride = (_value(tree, f"{at}/sriov_{n}", _natural) or 0 for n in ("offset", "stride"))
    product = _value(tree, f"{at}/sriov_vf_device", lambda text: int(text, 16)) or 0
    domain, bus, slot, function = re.split("[:.]", pf.pci_address)
    first = (int(bus, 16) << 8 | int(slot, 16) << 3 | int(function)) + offset
    ids = (first + index * stride for index in range(count if offset else 0))
    addresses = (f"{domain}:{n >> 8:02x}:{n >> 3 & 31:02x}.{n & 7}" for n in ids)
    like = Device(
        "",
        pf.node,
        pf.pci_class,
        pf.vendor,
        product,
        pf=pf.pci_address,
        pcie_root=pf.pcie_root,
        pcie_path=pf.pcie_path,
    )
    return [like._replace(pci_address=address, vf_index=n) for n, address in enumerate(addresses)]
