"""Lets a tool into a workload's grant."""

from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.environment import memory_policy, variables_of
from numapin.host import abilities, cgroups
from numapin.integrations.gpus.names import rdma_variable
from numapin.lifecycle.preview import named
from numapin.lifecycle.view import View
from numapin.model.claim import Claim, cpus_in_force
from numapin.model.errors import Refused
from numapin.model.idset import EMPTY, IdSet
from numapin.model.placement import Placement, Rank
from numapin.model.quantity import counted
from numapin.model.request import ACROSS_NODES

RANK, DPDK_ARGS = "NUMAPIN_RANK", "NUMAPIN_DPDK_ARGS"


class Joined(NamedTuple):
    variables: dict[str, str]
    cpus: IdSet = EMPTY  # where it is bound to fewer than all


def _enter(view: View, claim: Claim, pid: int) -> None:
    """Only a cgroup that has processes can take another. One that is inside needs no root."""
    tree, name = view.host.tree, claim.name
    if not view.ownership(claim).cpuset:
        hint = f"use taskset -c {claim.placement.cpus}"
        raise Refused(f"{name} is pinned by hand, and has no cpuset to join", hint)
    below = cgroups.walk(claim.cgroup, tree) if claim.cgroup and claim.state == "active" else ()
    if not (
        home := next((one for one in below if cgroups.members(one, "cgroup.procs", tree)), None)
    ):
        raise Refused(f"{name} is not running", "start it first")
    if not cgroups.inside(cgroups.of_pid(pid, tree) or "/", claim.cgroup or home):
        abilities.require_enforcement(view.host)
        cgroupfs.write(view.host, home, "cgroup.procs", pid)


def _rank(placement: Placement, number: int) -> Rank:
    name, ranks = placement.name, placement.ranks
    if number >= len(ranks):
        hint = "start one worker for each GPU; numapin status shows them"
        raise Refused(f"{name} has no rank {number}: it has {counted(len(ranks), 'rank')}", hint)
    if not ranks[number].cpus:
        raise Refused(
            f"rank {number} of {name} has no CPU on its node", f"add the option {ACROSS_NODES}"
        )
    return ranks[number]


def from_outside(view: View, name: str) -> Joined:
    """For a tool that stays where it is. DPDK's own tools choose their CPU, and refuse another."""
    claims = view.claims()
    (claim,) = named(claims, name)
    variables = variables_of(view, claim, claim.placement.without(cpus_in_force(claims)))
    _, _, without_cpus = variables[DPDK_ARGS].split(" ", 2)
    return Joined(variables | {DPDK_ARGS: without_cpus})


def join(
    view: View, name: str, pid: int, rank: int | None, if_it_has_ranks: bool = False
) -> Joined:
    claims = view.claims()
    (claim,) = named(claims, name)
    placement = claim.placement.without(cpus_in_force(claims))
    is_bound = rank is not None and (placement.ranks or not if_it_has_ranks)
    own = _rank(placement, rank) if is_bound and rank is not None else None
    _enter(view, claim, pid)
    if own is None:
        return Joined(variables_of(view, claim, placement))
    policy = memory_policy(claim.request, own.mems, view.machine) or f"bind:{own.mems}"
    variables = variables_of(view, claim, placement._replace(cpus=own.cpus, mems=own.mems))
    variables |= {RANK: str(rank), "NUMAPIN_DEVICE": own.device, "NUMAPIN_MEMORY_POLICY": policy}
    return Joined(variables | rdma_variable(view.host.tree, [own]), own.cpus)
