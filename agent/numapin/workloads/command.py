"""The command of a `numapin run` that is a service's main process. It stays in that service."""

from numapin.host import cgroups, procfs
from numapin.host.seam import Host
from numapin.host.units import unit_of
from numapin.model.claim import Target
from numapin.workloads.kind import Kind


class ServiceCommand(Kind):
    name = "command"


def of_launcher(host: Host, pid: int) -> Target | None:
    """None unless the launcher is such a process. It is to become the command itself."""
    stat, cgroup = procfs.stat(pid, host.tree), cgroups.of_pid(pid, host.tree) or "/"
    if not (host.systemd and stat and stat.parent == 1 and cgroup.endswith(".service")):
        return None
    if not (unit := unit_of(host, cgroup)) or host.systemd.main_pid(unit) != pid:
        return None
    process = (pid, stat.started)
    return Target(ServiceCommand.name, unit=unit, cgroup=cgroup, launcher=pid, process=process)
