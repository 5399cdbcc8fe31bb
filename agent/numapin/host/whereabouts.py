"""Where running processes are now: their masks, their memory and their memory policy."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from numapin.host import pins, procfs
from numapin.host.tree import Tree
from numapin.model.idset import EMPTY, IdSet
from numapin.model.machine import Machine

WORTH_STAYING_FOR = 16 << 20  # bytes of memory


class Found(NamedTuple):
    masks: Mapping[IdSet, Sequence[int]]  # with the threads that have each
    cpus: IdSet  # what all of them are pinned to. Empty if any is not
    memory: Mapping[int, int]  # private bytes, by node
    bound_to: IdSet  # the nodes to which a policy binds all of it. Empty if none does
    has_policy: bool  # for any of it

    def favourite_cpus(self, machine: Machine) -> IdSet:
        """Those on which the least would have to move."""
        if self.bound_to:
            beside = machine.cpus_of(self.bound_to)
            return (self.cpus & beside) or beside
        node = max(self.memory, key=self.memory.__getitem__, default=0)
        if self.cpus or self.memory.get(node, 0) < WORTH_STAYING_FOR:
            return self.cpus
        return machine.cpus_of(IdSet.of([node]))


def _nodes_of(policy: str) -> IdSet:
    """numa_maps has "bind:1", or with flags "bind=static:0-1"."""
    return IdSet.parse(policy.partition(":")[2]) if policy.startswith("bind") else EMPTY


def bound_nodes(policies: Collection[str]) -> IdSet:
    """Empty unless each of them binds."""
    bound = [_nodes_of(policy) for policy in policies]
    return IdSet.union(bound) if all(bound) else EMPTY


def find(tree: Tree, machine: Machine, pids: Sequence[int]) -> Found:
    masks = procfs.threads_by_mask(procfs.threads_of(pids, tree), tree)
    cpus = IdSet.union(masks)
    mappings = [mapping for pid in pids for mapping in procfs.mappings(pid, tree) or ()]
    policies = {mapping.policy for mapping in mappings}
    return Found(
        masks,
        EMPTY if pins.unpinned_mask(tree, machine) <= cpus else cpus,
        procfs.private_bytes(mappings),
        bound_nodes(policies),
        any(map(_nodes_of, policies)),
    )
