"""Which of the CPU's counters tell local loads from remote ones, and what each of them counts.

Linux gives node-loads and node-load-misses their meaning for each family of Intel's, in
arch/x86/events/intel/core.c. AMD's Zen and Arm's cores have neither event.
"""

from collections.abc import Mapping
from typing import NamedTuple

from numapin.host.tree import Tree

# perf's type, config and sampling period, by the probe that each runs.
Events = Mapping[str, tuple[int, int, int]]
NODE_EVENTS: Events = {
    "on_node_load": (3, 6, 10_007),
    "on_node_load_miss": (3, 6 | 1 << 16, 10_007),
}
LOADS_ARE_ALL = ("nehalem", "westmere", "sandybridge", "ivybridge")
LOADS_ARE_LOCAL = ("haswell", "broadwell", "skylake", "icelake")


class Counters(NamedTuple):
    events: Events
    loads_include_remote: bool = False
    # From Sapphire Rapids on, "local" is the whole socket, with its other sub-NUMA nodes.
    can_acquit: bool = True

    def local(self, loads: int, remote: int) -> int:
        return max(loads - remote, 0) if self.loads_include_remote else loads


def of_this_cpu(tree: Tree) -> Counters | None:
    """Only Intel's driver names its family, and most virtual machines show no counters at all."""
    family = tree.read("sys/bus/event_source/devices/cpu/caps/pmu_name")
    if not family or family.startswith("generic"):
        return None
    return Counters(NODE_EVENTS, family in LOADS_ARE_ALL, family in LOADS_ARE_ALL + LOADS_ARE_LOCAL)
