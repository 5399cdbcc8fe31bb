"""The guests that the lab can boot, and the QEMU arguments that give each its hardware."""

from dataclasses import dataclass
from itertools import product


@dataclass(frozen=True)
class Shape:
    name: str
    suite: str  # of its image
    nodes: int
    cores_per_node: int
    threads: int
    node_mib: int
    nic_nodes: tuple = ()
    kernel_arguments: str = ""
    reaches_api_server: bool = False
    lived_in: bool = False  # it has the neighbours of neighbours.py, and a disk and a NIC for them
    counts_instructions: bool = False  # its clock then advances a nanosecond for each
    is_fresh: bool = False  # no VF is made, and it can restart with other arguments
    gpus_per_switch: int = 0  # with any, it also has a node of slow memory

    @property
    def has_gpus(self):
        return self.gpus_per_switch > 0

    @property
    def is_arm(self):
        return self.suite == "arm64"

    @property
    def has_remote_partitions(self):
        return self.suite not in ("bookworm", "clean_bookworm", "linux5")

    @property
    def systemd(self):
        return "init=" not in self.kernel_arguments

    def _switches(self):
        """Two on each node, each with displays that stand for GPUs, and a NIC."""
        last = self.gpus_per_switch + 1
        for node in range(self.nodes):
            yield f"-device pxb-pcie,id=pxb{node},bus_nr={64 * (node + 1)},numa_node={node},bus=pcie.0"
            for n in (2 * node, 2 * node + 1):
                yield f"-device pcie-root-port,id=rp{n},bus=pxb{node},chassis={n + 1},slot=0"
                yield f"-device x3130-upstream,id=up{n},bus=rp{n}"
                for slot in range(1, last + 1):
                    yield f"-device xio3130-downstream,id=down{n}{slot},bus=up{n},chassis={n + 1},slot={slot}"
                for slot in range(1, last):
                    yield f"-device bochs-display,bus=down{n}{slot},romfile="
                yield f"-netdev hubport,id=n{n},hubid=0 -device igb,bus=down{n}{last},netdev=n{n},romfile="

    def _slow_node(self):
        """It belongs to the last node with CPUs."""
        slow = self.nodes
        yield f"-machine hmat=on -object memory-backend-ram,id=slow,size={self.node_mib}M"
        yield f"-numa node,nodeid={slow},memdev=slow,initiator={slow - 1}"
        for source, target in product(range(self.nodes), range(slow + 1)):
            worse = 1 + (target == slow) * 2 + (source != min(target, slow - 1))
            pair = f"-numa hmat-lb,initiator={source},target={target},hierarchy=memory"
            yield f"{pair},data-type=access-latency,latency={100 * worse}"
            yield f"{pair},data-type=access-bandwidth,bandwidth={24 // worse}G"

    def hardware(self):
        per_node = self.cores_per_node * self.threads
        args = [
            f"-m {(self.nodes + self.has_gpus) * self.node_mib}M",
            f"-smp {self.nodes * per_node},sockets={self.nodes},"
            f"cores={self.cores_per_node},threads={self.threads}",
            "" if self.is_arm or self.has_gpus else "-device intel-iommu",
        ]
        for node in range(self.nodes):
            cpus = f"{node * per_node}-{(node + 1) * per_node - 1}"
            args += [
                f"-object memory-backend-ram,id=m{node},size={self.node_mib}M",
                f"-numa node,nodeid={node},memdev=m{node},cpus={cpus}",
            ]
        # The bus number names the NIC: the first is enp65s0, the second enp129s0. Those two
        # share a hub.
        for i, node in enumerate(self.nic_nodes):
            args += [
                f"-device pxb-pcie,id=pxb{i},bus_nr={64 * (i + 1)},numa_node={node},bus=pcie.0",
                f"-device pcie-root-port,id=rp{i},bus=pxb{i},chassis={i + 1},slot=0",
                f"-netdev hubport,id=n{i},hubid={i // 2}",
                f"-device igb,bus=rp{i},netdev=n{i},romfile=",
            ]
        if self.has_gpus:
            args += [*self._switches(), *self._slow_node()]
        if self.lived_in:
            args += [
                "-blockdev null-co,node-name=zeroes,size=67108864,read-zeroes=on",
                "-device nvme,drive=zeroes,serial=lab,bus=pcie.0",
            ]
        return " ".join(args).split()


NO_TUNED = "systemd.mask=tuned.service"
SHAPES = {
    shape.name: shape
    for shape in (
        Shape("two-node", "trixie", 2, 4, 2, 2048, nic_nodes=(0, 1)),
        Shape("lived-in", "trixie", 2, 4, 2, 2048, nic_nodes=(0, 1, 0), lived_in=True),
        Shape("tools", "tools", 2, 4, 2, 2048, (0, 1), NO_TUNED),
        Shape("fresh", "tools", 2, 4, 2, 3072, (0, 1), NO_TUNED, is_fresh=True),
        Shape("fresh-three", "tools", 3, 4, 1, 3072, (0, 2), NO_TUNED, is_fresh=True),
        Shape("gpus", "mpi", 2, 4, 1, 1024, gpus_per_switch=1),
        Shape("eight-gpus", "mpi", 2, 5, 1, 1024, gpus_per_switch=2),
        Shape("docker", "docker", 2, 4, 1, 2048),
        Shape("cluster", "trixie", 2, 4, 2, 2048, nic_nodes=(0, 1), reaches_api_server=True),
        Shape("eight-node", "trixie", 8, 2, 1, 768),
        Shape("debian12", "bookworm", 3, 4, 1, 1024, nic_nodes=(0, 2)),
        Shape("linux5.10", "linux5", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape("linux7.3", "backports", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape("real-time", "realtime", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape("arm64", "arm64", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape("counting", "trixie", 1, 1, 1, 1024, nic_nodes=(0, 0), counts_instructions=True),
        Shape("counting-docker", "docker", 1, 2, 1, 2048, counts_instructions=True),
        Shape("clean13", "clean_trixie", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape("clean12", "clean_bookworm", 2, 4, 1, 1024, nic_nodes=(0, 1)),
        Shape(
            "ten-node",
            "trixie",
            10,
            1,
            1,
            384,
            kernel_arguments="init=/usr/local/sbin/bare-init isolcpus=8,9",
        ),
    )
}
