"""A cgroup that was there before us, whether it is a unit's or not."""

import posixpath

from numapin.host import cgroups
from numapin.host.seam import Host
from numapin.host.units import unit_of
from numapin.model.claim import Claim, Target
from numapin.model.errors import BadInput, quoted
from numapin.workloads.kind import Kind


class AdoptedCgroup(Kind):
    name = "adopted"

    def is_expected_back(self, host: Host, claim: Claim) -> bool:
        if host.systemd and (unit := claim.request.unit or claim.unit):
            return host.systemd.is_busy(unit)
        return claim.cgroup_id == cgroups.id_of(claim.cgroup or "", host.tree)  # it may fill again


def of_path(host: Host, path: str) -> Target:
    cgroup = posixpath.normpath("/" + path.removeprefix(f"/{cgroups.ROOT}").lstrip("/"))
    if cgroup in ("/", "/init.scope"):
        raise BadInput(f"cgroup {cgroup} cannot be placed", "name the workload's own cgroup")
    if "\0" in cgroup or cgroups.read(cgroup, "cgroup.type", host.tree) is None:
        raise BadInput(f"no cgroup {quoted(cgroup)}", "give the path that /proc/PID/cgroup shows")
    return Target(AdoptedCgroup.name, unit=unit_of(host, cgroup), cgroup=cgroup)
