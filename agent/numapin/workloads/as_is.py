"""Something that was pinned by hand. Its pin is recorded, and nothing is changed for it."""

from numapin.enforce.effect import Ownership
from numapin.host import cgroups, procfs
from numapin.host.seam import Host
from numapin.model.claim import Claim, Target
from numapin.model.idset import IdSet
from numapin.workloads import process
from numapin.workloads.cgroup import AdoptedCgroup, of_path


def pids_of(host: Host, held: Claim | Target) -> list[int]:
    if held.cgroup:
        return cgroups.pids(held.cgroup, host.tree)
    return list(process.family(host, held.process[0]))


class AsItIs(AdoptedCgroup):
    name = "as-is"
    ownership = Ownership(cpuset=False, memory_nodes=False, limits=False, devices=False)
    fixed_because = "its pin was made by hand, and is only recorded"

    def departure(self, host: Host, claim: Claim) -> str:
        threads = procfs.threads_of(pids_of(host, claim), host.tree)
        now = IdSet.union(procfs.threads_by_mask(threads, host.tree))
        return (
            f"its pin has changed to {now.named('CPU')}"
            if now and now != claim.placement.cpus
            else ""
        )


def of_cgroup(target: Target) -> Target:
    return target._replace(kind=AsItIs.name)


def of_pid(host: Host, pid: int) -> Target:
    """It stays in its cgroup, which is the claim's too if nothing else is in there."""
    cgroup = process.cgroup_of(host, pid)
    if cgroup != "/" and set(cgroups.pids(cgroup, host.tree)) == set(process.family(host, pid)):
        return of_cgroup(of_path(host, cgroup))
    return Target(AsItIs.name, process=(pid, procfs.started(pid, host.tree)))
