"""A cgroup of ours, for processes that have none to themselves."""

import errno
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from numapin.enforce import cgroupfs
from numapin.enforce.effect import Effect, Scene, Sight, is_its_cgroup, record_of, with_record
from numapin.host import cgroups, limits
from numapin.host.seam import Host
from numapin.host.units import owning_unit
from numapin.model.claim import SHARED_HOMES, Claim, own_slice
from numapin.model.errors import HostCannot, Refused, WriteFailed
from numapin.model.placement import Placement
from numapin.model.request import NOTHING

MAX_ROUNDS = 100  # of moving processes out of a cgroup in which they fork


class Origin(NamedTuple):
    origin: str | None = None  # the cgroup that the processes came from
    origin_limits: Mapping[str, str] = NOTHING  # which they take along


def _home_for(host: Host, placement: Placement) -> str:
    with_systemd, without = SHARED_HOMES
    if not placement.exclusive:
        parent = with_systemd if host.systemd else without
    elif cgroups.has_remote_partitions(host.tree):
        parent = "/numapin.slice" if host.systemd else "/numapin"
    else:
        # An older kernel makes partitions only at the top. A slice outlives its processes,
        # so that the partition ends when we end it, with our neighbours' pinning kept.
        return "/" + own_slice("run", placement.name)
    escaped = placement.name.replace("@", r"\x40")
    return f"{parent}/numapin-{escaped}.scope"


def _move(host: Host, pids: Iterable[int], cgroup: str) -> None:
    for pid in pids:
        try:
            cgroupfs.write(host, cgroup, "cgroup.procs", pid)
        except WriteFailed as error:
            if error.errno != errno.ESRCH:
                raise


def _empty(host: Host, cgroup: str, origin: str) -> None:
    for _ in range(MAX_ROUNDS):
        if not (pids := cgroups.pids(cgroup, host.tree)):
            return
        try:
            _move(host, pids, origin)
        except WriteFailed as error:
            # That cgroup has ended meanwhile, or has children and so takes no processes.
            if error.errno not in (errno.ENOENT, errno.ENODEV, errno.EBUSY, errno.EOPNOTSUPP):
                raise
            _move(host, pids, "/")
    raise HostCannot(f"processes keep appearing in {cgroup}", "stop the workload")


def _remove(host: Host, cgroup: str, is_unit: bool) -> None:
    if host.systemd and is_unit:
        host.systemd.stop(cgroup.rpartition("/")[2])
        return
    for one in reversed(list(cgroups.walk(cgroup, host.tree))):
        try:
            host.remove_folder(cgroups.ROOT + one)
        except WriteFailed as error:
            if error.errno not in (errno.ENOENT, errno.EBUSY):  # gone, or in another's use again
                raise


class Scope(Effect):
    record = Origin
    changes_cpusets = True

    def concerns(self, scene: Sight, claim: Claim) -> bool:
        return claim.cgroup is not None and scene.ownership(claim).cgroup

    def capture(self, scene: Scene, claim: Claim) -> Claim:
        host = scene.host
        if not claim.pids:
            return with_record(claim, record_of(claim.replaces, Origin))
        cgroup = _home_for(host, claim.placement)
        if cgroups.populated(cgroup, host.tree):
            raise Refused(f"{cgroup} is in use, under another ledger", "choose another name")
        unit = cgroup.rpartition("/")[2] if host.systemd else None
        came_from = cgroups.of_pid(claim.pids[0], host.tree)
        origin = Origin(came_from, limits.in_force(host.tree, came_from or "/"))
        return with_record(claim._replace(cgroup=cgroup, unit=unit), origin)

    def apply(self, scene: Scene, claim: Claim) -> Claim:
        host, cgroup, pids = scene.host, claim.cgroup, claim.pids
        if not (cgroup and pids):
            return claim
        if host.systemd and claim.unit:
            # Its settings go along, which saves the cpuset effect a call.
            settings = cgroupfs.through_systemd(claim.unit, claim.settings)
            owner = owning_unit(record_of(claim, Origin).origin or "/")
            host.systemd.start_around(pids, cgroup, settings, owner)
        else:
            host.make_folder(cgroups.ROOT + cgroup)
            _move(host, pids, cgroup)
        if not cgroups.inside(cgroups.of_pid(pids[0], host.tree) or "/", cgroup):
            raise HostCannot(f"process {pids[0]} did not enter {cgroup}", "has it ended?")
        return claim._replace(cgroup_id=cgroups.id_of(cgroup, host.tree), pids=())

    def restore(self, scene: Scene, claim: Claim, successor: Claim | None) -> None:
        """Whatever still runs goes back to where it came from."""
        host, cgroup = scene.host, claim.cgroup
        if successor or not cgroup:
            return
        if is_its_cgroup(scene, claim):
            _empty(host, cgroup, record_of(claim, Origin).origin or "/")
            _remove(host, cgroup, bool(claim.unit))
        for parent in cgroups.ancestors(cgroup):
            if cgroups.keyed(parent, "cgroup.stat", host.tree).get("nr_descendants") == 0:
                _remove(host, parent, bool(claim.unit))
