"""Lets a tool into a workload's grant."""

from numapin.enforce import cgroupfs
from numapin.enforce.environment import variables_of
from numapin.host import abilities, cgroups
from numapin.lifecycle.preview import named
from numapin.lifecycle.view import View
from numapin.model.claim import cpus_in_force
from numapin.model.errors import Refused


def join(view: View, name: str, pid: int) -> dict[str, str]:
    """Returns the workload's variables. Only a cgroup that has processes can take another."""
    abilities.require_enforcement(view.host)
    claims, tree = view.claims(), view.host.tree
    (claim,) = named(claims, name)
    if not view.ownership(claim).cpuset:
        hint = f"use taskset -c {claim.placement.cpus}"
        raise Refused(f"{name} is pinned by hand, and has no cpuset to join", hint)
    below = cgroups.walk(claim.cgroup, tree) if claim.cgroup and claim.state == "active" else ()
    if not (
        home := next((one for one in below if cgroups.members(one, "cgroup.procs", tree)), None)
    ):
        raise Refused(f"{name} is not running", "start it first")
    cgroupfs.write(view.host, home, "cgroup.procs", pid)
    return variables_of(view, claim, claim.placement.without(cpus_in_force(claims)))
