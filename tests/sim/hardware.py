"""CPUs, memory nodes and hugepage pools, shaped like the lab's two-node guest."""

import errno

from numapin.model.idset import IdSet
from tests.sim.files import refuse
from tests.sim.processes import HUGEPAGE

CPUS_PER_NODE, NODE_BYTES = 8, 2 << 30
MOST_HUGEPAGES = 512  # a node gives no more, however many are asked for
LATENCY, GOVERNOR = "pm_qos_resume_latency_us", "scaling_governor"
CPU_FILES = {LATENCY: "0", GOVERNOR: "powersave"}


class Hardware:
    def __init__(self, processes):
        self._processes = processes
        self.nodes = IdSet.parse("0-1")
        self.cpus = self.online = IdSet.of(range(2 * CPUS_PER_NODE))
        self.cpu_files = {
            (cpu, file): value for cpu in self.cpus for file, value in CPU_FILES.items()
        }
        self.nohz_full = ""
        self.pools = dict.fromkeys(self.nodes, 0)

    def cpus_of(self, node):
        return IdSet.of(range(node * CPUS_PER_NODE, (node + 1) * CPUS_PER_NODE)) & self.online

    def used_hugepages(self, node):
        return sum(process.hugepages.get(node, 0) for process in self._processes.values())

    def hugepages(self, node):
        """Pages in use above the pool's size are a surplus, which goes when they are freed."""
        return max(self.pools[node], self.used_hugepages(node))

    def resize_pool(self, node, count):
        self.pools[node] = min(count, MOST_HUGEPAGES)

    def write_cpu_file(self, cpu, file, text):
        if file == LATENCY and not (text.isdecimal() or text == "n/a"):
            refuse(errno.EINVAL)
        for one in (cpu & ~1, cpu | 1) if file == GOVERNOR else (cpu,):
            self.cpu_files[one, file] = text

    def _cpu(self, cpu):
        siblings = IdSet.of([cpu & ~1, cpu | 1]) & self.online
        return {
            "power": {LATENCY: self.cpu_files[cpu, LATENCY]},
            "cpufreq": {  # one policy for each core
                GOVERNOR: self.cpu_files[cpu, GOVERNOR],
                "scaling_available_governors": "performance powersave",
                "related_cpus": f"{cpu & ~1} {cpu | 1}",
            },
            "topology": {
                "thread_siblings_list": siblings,
                "physical_package_id": cpu // CPUS_PER_NODE,
            },
        }

    def cpu_folder(self):
        return {
            "online": self.online,
            "present": self.cpus,
            "offline": self.cpus - self.online,
            "nohz_full": self.nohz_full,
        } | {f"cpu{cpu}": lambda c=cpu: self._cpu(c) for cpu in self.cpus}

    def _node(self, node):
        total = self.hugepages(node)
        used = sum(process.size for process in self._processes.values() if process.node == node)
        free = max(NODE_BYTES - total * HUGEPAGE - used, 0)
        pool = {"nr_hugepages": total, "free_hugepages": total - self.used_hugepages(node)}
        return {
            "cpulist": self.cpus_of(node),
            "meminfo": f"Node {node} MemTotal: {NODE_BYTES >> 10} kB\nNode {node} MemFree: {free >> 10} kB",
            "distance": " ".join("10" if other == node else "20" for other in self.nodes),
            "hugepages": {f"hugepages-{HUGEPAGE >> 10}kB": pool},
        }

    def node_folder(self):
        return {f"node{node}": lambda n=node: self._node(n) for node in self.nodes}
