"""Declares a machine, and writes it out as sysfs."""

from pathlib import Path

from numapin.model.idset import IdSet

GI = 1 << 30


class Sysfs:
    """Threads of a core are numbered next to each other, and nodes one after another."""

    def __init__(self, root):
        self.root = Path(root)
        self.cpus = self.cores = 0
        self.nodes = []

    def put(self, path, value):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{value}\n")
        return self

    def node(self, cores=4, threads=1, memory=8 * GI, pages=None, socket=None, l3_cores=None):
        """`pages` maps a page size to the total, or to (total, free)."""
        node, first = len(self.nodes), self.cpus
        self.nodes.append(node if socket is None else socket)
        for core in range(cores):
            siblings = IdSet.of(range(self.cpus, self.cpus + threads))
            size = (l3_cores or cores) * threads
            start = first + core * threads // size * size
            for cpu in siblings:
                at = f"sys/devices/system/cpu/cpu{cpu}"
                self.put(f"{at}/topology/thread_siblings_list", siblings)
                self.put(f"{at}/topology/physical_package_id", self.nodes[-1])
                self.put(f"{at}/cache/index3/level", 3)
                self.put(f"{at}/cache/index3/shared_cpu_list", f"{start}-{start + size - 1}")
            self.cpus += threads
        at = f"sys/devices/system/node/node{node}"
        self.put(f"{at}/cpulist", IdSet.of(range(first, self.cpus)))
        self.put(f"{at}/meminfo", f"Node {node} MemTotal: {memory >> 10} kB")
        for size, counts in (pages or {}).items():
            total, free = counts if isinstance(counts, tuple) else (counts, counts)
            self.put(f"{at}/hugepages/hugepages-{size >> 10}kB/nr_hugepages", total)
            self.put(f"{at}/hugepages/hugepages-{size >> 10}kB/free_hugepages", free)
        for a, home in enumerate(self.nodes if len(self.nodes) < 70 else ()):
            row = (
                10 if a == b else 12 if home == other else 21 for b, other in enumerate(self.nodes)
            )
            self.put(f"sys/devices/system/node/node{a}/distance", " ".join(map(str, row)))
        return self

    def times(self, count, **node):
        for _ in range(count):
            self.node(**node)
        return self

    def device(self, address, node, pci_class=0x030200, netdev=None, group=None, driver=None):
        at = f"sys/bus/pci/devices/{address}"
        self.put(f"{at}/numa_node", node).put(f"{at}/class", f"{pci_class:#08x}")
        self.put(f"{at}/vendor", "0x8086" if pci_class >> 16 == 2 else "0x10de")
        if netdev:
            self.put(f"{at}/net/{netdev}/mtu", 1500)
        for name, target in (("iommu_group", group), ("driver", driver)):
            if target is not None:
                (self.root / at / name).symlink_to(f"../../{target}")
        return self

    def switch(self, bus, node, gpus=1, vfs=1, root=None):
        """A root port with a switch. Under it are the GPUs, and a NIC named after the bus."""
        above = f"sys/devices/pci0000:{root or bus:02x}/0000:{root or bus:02x}:{bus % 32:02x}.0/0000:{bus:02x}:00.0"
        links = self.root / "sys/bus/pci/devices"
        links.mkdir(parents=True, exist_ok=True)

        def plug(port, address):
            folder = f"{above}/0000:{bus + 1:02x}:{port:02x}.0/{address}"
            (self.root / folder).mkdir(parents=True)
            (links / address).symlink_to(f"../../../../{folder}")
            return address

        for n in range(gpus):
            self.device(plug(n + 1, f"0000:{bus + 3 + n:02x}:00.0"), node, driver="nvidia")
        if vfs:
            for function in ("00.0", *(f"{1 + n // 8:02x}.{n % 8}" for n in range(vfs))):
                plug(0, f"0000:{bus + 2:02x}:{function}")
            self.nic(f"net{bus}", bus + 2, node, vfs)
        return self

    def gpus(self, *nodes):
        for index, node in enumerate(nodes):
            self.device(f"0000:c{index:x}:00.0", node, driver="nvidia")
        return self

    def nic(self, name, bus, node, vfs=0, groups=None):
        pf = f"0000:{bus:02x}:00.0"
        self.device(pf, node, 0x020000, name).put(f"sys/bus/pci/devices/{pf}/sriov_totalvfs", 64)
        for index in range(vfs):
            vf = f"0000:{bus:02x}:{1 + index // 8:02x}.{index % 8}"
            self.device(vf, node, 0x020000, group=groups[index] if groups else None, driver="iavf")
            (self.root / f"sys/bus/pci/devices/{pf}/virtfn{index}").symlink_to(f"../{vf}")
            (self.root / f"sys/bus/pci/devices/{vf}/physfn").symlink_to(f"../{pf}")
        return self
