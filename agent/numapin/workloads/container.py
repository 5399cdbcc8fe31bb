"""A container of podman or Docker."""

import re

from numapin.enforce.effect import Ownership
from numapin.host import cgroups
from numapin.host.seam import Host
from numapin.model.claim import Target
from numapin.workloads.cgroup import of_path
from numapin.workloads.kind import Kind


class Container(Kind):
    name = "container"
    ownership = Ownership(namespace=True, has_own_mounts=True)
    kept_by_folder = True
    may_be_in_a_pod = True


def of_bundle(bundle: str) -> Target:
    """One that is yet to be created. The folder, podman's bundle or Docker's own, goes with it."""
    return Target(Container.name, keep=bundle)


def of_pid(host: Host, pid: int) -> Target:
    """crun keeps the processes one level below the container's own cgroup."""
    cgroup = cgroups.of_pid(pid, host.tree) or "/"
    own = (one for one in (*cgroups.ancestors(cgroup), cgroup) if re.search(cgroups.CONTAINED, one))
    return of_path(host, next(own, cgroup))
