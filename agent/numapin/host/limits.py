"""A cgroup's limits, in the form of its files. An empty value is no limit."""

from numapin.host import cgroups
from numapin.host.tree import Tree

PERIOD = 100_000  # of a quota, in microseconds
INHERITED = ("cpu.max", "memory.max", "memory.high", "memory.swap.max", "pids.max")


def amount(value: str) -> float:
    number, _, period = value.partition(" ")
    if not number.isdecimal():
        return float("inf")
    return int(number) * PERIOD // int(period) if period else int(number)


def in_force(tree: Tree, cgroup: str) -> dict[str, str]:
    """The tightest of each, at the cgroup or above it."""
    limits = {}
    for file in INHERITED:
        levels = (*cgroups.ancestors(cgroup), cgroup)
        least = min(amount(cgroups.read(level, file, tree) or "") for level in levels)
        if isinstance(least, int):
            limits[file] = f"{max(least, 1000)} {PERIOD}" if file == "cpu.max" else str(least)
    return limits


def overrides(file: str, owners: str, ours: str) -> bool:
    """Whether the owner's setting stands against one that a grant would bring."""
    if file == "cpu.weight":
        return owners not in ("", "100")
    return amount(owners) < amount(ours)
